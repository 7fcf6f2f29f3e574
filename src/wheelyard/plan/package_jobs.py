"""Turns one package's axes into jobs, and says why each other cell is skipped."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from wheelyard.config.matrix import Matrix, Package
from wheelyard.jobs.jobs import Builder, BuildJob, Job, VendorJob
from wheelyard.jobs.plans import Skip, State
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.sources import WheelsSource
from wheelyard.model.axes import Selection
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.platforms import Table
from wheelyard.plan.expansion import Platform, buildable_gpus
from wheelyard.plan.history import History
from wheelyard.plan.resolution import Targets
from wheelyard.plan.versions import Release, Releases
from wheelyard.sources.facts import SourceFacts
from wheelyard.system.processes import Context

if TYPE_CHECKING:
    pass

_RETIRED = "its channel is retired; `wheelyard retire --undo`, with its --torch and --cuda, opens it again"
ReasonsInRequirements = Callable[[Sequence[Cell], Recipe, "SourceFacts"], list[str | None]]


@dataclass(frozen=True)
class PlanOptions:
    selection: Selection = field(default_factory=Selection)
    gpus: tuple[str, ...] | None = None
    retry_failed: bool = False
    rebuild: bool = False
    builder: Builder | None = None
    max_jobs: int | None = None
    with_needs: bool = False
    share_objects: bool = True  # False where neither the store's objects nor another job's can reach a builder
    reads_sdists: bool = False  # even of pinned versions, as the command is about to build them
    judges_sources: bool = True  # whether to skip what its source and its requirements rule out
    supplied: tuple[str, ...] = ()  # projects whose wheels the builder will have, beside the matrix's and the store's
    every_cell: bool = False  # whatever its state
    every_package: bool = False  # an index that cannot be reached is then an error, and no warning

    @property
    def states_to_build(self) -> set[State]:
        if self.every_cell:
            return set(State)
        return {State.MISSING, State.FAILED} if self.retry_failed or self.rebuild else {State.MISSING}


class PackageJobs:
    def __init__(
        self,
        package: Package,
        matrix: Matrix,
        options: PlanOptions,
        table: Table,
        targets: Targets,
        retired: Set[Channel],
        history: History,
        reasons_in_requirements: ReasonsInRequirements,
        context: Context,
    ) -> None:
        self.package = package
        self.releases = _releases_of(package, table, context)
        self._retired, self._history, self._reasons_in_requirements = retired, history, reasons_in_requirements
        self.skipped: list[Skip] = []
        self._unresolvable: set[Cell] = set()
        self._notes: list[str] = []
        self._first_steps_back: dict[str, tuple[str, str]] = {}  # by channel and arch: the version, and why
        self._matrix, self._options, self._table, self._targets = matrix, options, table, targets

    def jobs_on(self, platform: Platform, selection: Selection) -> Iterator[Job]:
        """Oldest version first. The cells that cannot be built are added to `skipped`."""

        def fits_platform(release: Release) -> bool:
            return not all(reason for _, reason in self._cells(release, platform))

        for release in self.releases.for_platform(fits_platform, lambda release: self._can_work(release, platform)):
            if not selection.admits({"version": release.version}):
                continue
            cells = self._judged_cells(release, platform, selection)
            self.skipped += [Skip(cell, reason, cell in self._unresolvable) for cell, reason in cells.items() if reason]
            if wanted := [cell for cell, reason in cells.items() if not reason]:
                yield self._job(release, platform, wanted)

    def _can_work(self, release: Release, platform: Platform) -> bool:
        """For `latest`, which no selector may change. Notes why not."""
        if not self._options.judges_sources or self.package.vendor:
            return True
        cells = self._judged_cells(release, platform, Selection())
        why = None
        if not (wanted := [cell for cell, reason in cells.items() if not reason]):
            if platform.channel in self._retired:
                return True
            why = next(cells[cell] for cell, earlier in self._cells(release, platform) if not earlier)
        elif self._history.has_failures and State.FAILED not in self._options.states_to_build:
            job = self._job(release, platform, wanted)
            assert isinstance(job, BuildJob)
            job = replace(job, build_number=self._history.build_number_for(job, rebuild=False))
            if failure := self._history.own_failure(job):
                why = f"it has failed there: {failure.error}"
        if why:
            self._first_steps_back.setdefault(f"{platform.channel.path} on {platform.arch}", (release.version, why))
        return not why

    def unresolvable_beside(self, other: Cell) -> list[Skip]:
        """Its cells that would serve another package's, were they not skipped for their requirements."""

        def serves(cell: Cell) -> bool:
            return (cell.python, cell.arch) == (other.python, other.arch) and other.channel.offers(cell.channel)

        return [skip for skip in self.skipped if skip.is_unresolvable and serves(skip.cell)]

    @property
    def notes(self) -> list[str]:
        """`latest` may step back past many versions, and only the first in each channel is worth a note."""
        places_by_step = defaultdict(list)
        for place, step in self._first_steps_back.items():
            places_by_step[step].append(place)
        notes = [*self.releases.notes, *self._notes]
        for (version, why), (first, *others) in places_by_step.items():
            more = f" and {len(others)} more" if others else ""
            notes.append(f"`latest` steps back past {self.package.name} {version} in {first}{more}, as {why}")
        return notes

    def _judged_cells(self, release: Release, platform: Platform, selection: Selection) -> dict[Cell, str | None]:
        """The selected ones, each with the reason to skip it, if there is one. The dearer questions come last."""
        recipe, (gpus, dropped) = self._recipe(release, platform), self._gpus(release, platform)
        cells: dict[Cell, str | None] = {}
        for cell, reason in self._cells(release, platform):
            if selection.choices and not selection.admits(cell.axes):
                continue
            if self._retired and cell.channel in self._retired:
                reason = _RETIRED
            cells[cell] = reason or (None if gpus else "; ".join(dropped))
        if not self._options.judges_sources:
            return cells
        unbuilt = [cell for cell, reason in cells.items() if not (reason or self._history.has_wheel(cell))]
        cells |= {cell: self.releases.reason_in_source(release, cell, recipe) for cell in unbuilt}
        if (unbuilt := [cell for cell in unbuilt if not cells[cell]]) and (facts := self.releases.facts_of(release)):
            cells.update(zip(unbuilt, self._reasons_in_requirements(unbuilt, recipe, facts), strict=True))
            self._unresolvable |= {cell for cell in unbuilt if cells[cell]}
        return cells

    def _recipe(self, release: Release, platform: Platform) -> Recipe:
        return self.package.rules.recipe_for(
            {"package": self.package.name, "version": release.version, **platform.axes}
        )

    def _gpus(self, release: Release, platform: Platform) -> tuple[tuple[str, ...], list[str]]:
        wanted, supported = self._options.gpus or self.package.gpus, self._recipe(release, platform).supported_gpus
        return buildable_gpus(wanted, self._table.toolkit(platform.channel.cuda), supported)

    def _job(self, release: Release, platform: Platform, cells: Sequence[Cell]) -> Job:
        package, recipe, (gpus, dropped) = self.package, self._recipe(release, platform), self._gpus(release, platform)
        pythons = tuple(cell.python for cell in cells)
        shared: dict[str, Any] = {
            "package": package.name,
            "version": release.version,
            "channel": platform.channel,
            "arch": platform.arch,
            "pythons": pythons,
            "gpus": gpus,
            "recipe": recipe,
            "build_number": package.build_number,
            "origin": release.origin,
        }
        source = self.releases.source_of(release, cells)
        if isinstance(source, WheelsSource):
            return VendorJob(**shared, source=source)
        if recipe.kernels is not False:
            self._notes += [f"{package.name}: {why}, so it is left out" for why in dropped]
        return BuildJob(
            **shared,
            source=source,
            target=self._targets.resolve(platform.channel, platform.arch, pythons, recipe, gpus),
            require_gpu_test=package.require_gpu_test,
            builder=self._options.builder or package.builder,
            container=package.container,
            runner=package.runners[platform.arch],
            gpu_runner=package.gpu_runners.get(platform.arch, ()),
        )

    def _cells(self, release: Release, platform: Platform) -> Iterator[tuple[Cell, str | None]]:
        """Each with the reason to skip it, if there is one."""
        for python, gap in platform.pythons.items():
            cell = Cell(self.package.name, release.version, platform.channel, python, platform.arch)
            reason = gap or self._matrix.reason_to_skip(self.package, cell.axes)
            yield cell, reason or self.releases.reason_against(release, cell)


def _releases_of(package: Package, table: Table, context: Context) -> Releases:
    if not package.vendor:
        return Releases(package, context)
    from wheelyard.plan.vendor_releases import VendorReleases  # slow to import

    return VendorReleases(package, package.vendor, table, context)
