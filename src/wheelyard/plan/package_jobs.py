"""Turns one package's axes into jobs, and says why each other cell is skipped."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from wheelyard.config.matrix import Matrix, Package
from wheelyard.jobs.jobs import Builder, BuildJob, Job, VendorJob
from wheelyard.jobs.plans import Skip, State
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.sources import CodeFiles, WheelsSource
from wheelyard.model.axes import Selection
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.platforms import Table
from wheelyard.plan.expansion import Platform, buildable_gpus
from wheelyard.plan.history import History
from wheelyard.plan.resolution import Targets
from wheelyard.plan.vendor_releases import VendorReleases
from wheelyard.plan.versions import Release, Releases
from wheelyard.sources.facts import SourceFacts
from wheelyard.system.processes import Context

_RETIRED = "its channel is retired; `wheelyard retire --undo`, with its --torch and --cuda, opens it again"
ReasonsInRequirements = Callable[[Sequence[Cell], Recipe, SourceFacts], list[str | None]]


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
    reads_sdists: bool = False  # even those of pinned versions, as the command is about to build them
    judges_sources: bool = True  # skip the cells that their source or their requirements rule out
    supplied: tuple[str, ...] = ()  # projects whose wheels the builder will have, beside the matrix's and the store's
    is_scheduled: bool = False  # nobody is watching, so a new version that has become costly is held back
    every_cell: bool = False  # build each cell, whatever its state
    every_package: bool = False  # fail if a package's index cannot be reached, instead of leaving it out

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
        self.releases = (
            VendorReleases(package, package.vendor, table, context) if package.vendor else Releases(package, context)
        )
        self.skipped: list[Skip] = []
        self._matrix = matrix
        self._options = options
        self._table = table
        self._targets = targets
        self._retired = retired
        self._history = history
        self._reasons_in_requirements = reasons_in_requirements
        self._code_files: dict[str, CodeFiles | None] = {}  # by version
        self._unresolvable: set[Cell] = set()
        self._notes: list[str] = []
        self._passed_over: list[tuple[Release, Platform, str | None]] = []  # by `latest`, and why, if it fits there
        self._first_steps_back: dict[str, tuple[str, str]] = {}  # by channel and arch: the version, and why

    def jobs_on(self, platform: Platform, selection: Selection) -> Iterator[Job]:
        """Yields the platform's jobs, oldest version first. The cells that cannot be built are added to `skipped`."""

        def fits_platform(release: Release) -> bool:
            fits = not all(reason for _, reason in self._cells(release, platform))
            if not fits:
                self._passed_over.append((release, platform, None))
            return fits

        def can_work(release: Release) -> bool:
            why = self._reason_to_step_back(release, platform)
            if why:
                self._passed_over.append((release, platform, why))
                self._first_steps_back.setdefault(f"{platform.channel.path} on {platform.arch}", (release.version, why))
            return not why

        for release in self.releases.for_platform(fits_platform, can_work):
            if not selection.admits({"version": release.version}):
                continue
            cells = self._judged_cells(release, platform, selection)
            self.skipped += [Skip(cell, reason, cell in self._unresolvable) for cell, reason in cells.items() if reason]
            if wanted := [cell for cell, reason in cells.items() if not reason]:
                yield self._job(release, platform, wanted)

    def _reason_to_step_back(self, release: Release, platform: Platform) -> str | None:
        """Returns why `latest` should pass over this release, if it should. No selector may change the answer."""
        if not self._options.judges_sources or self.package.vendor:
            return None
        cells = self._judged_cells(release, platform, Selection())
        wanted = [cell for cell, reason in cells.items() if not reason]
        if not wanted:
            if platform.channel in self._retired:
                return None
            first_fitting = next(cell for cell, reason in self._cells(release, platform) if not reason)
            return cells[first_fitting]
        if not self._history.has_failures or State.FAILED in self._options.states_to_build:
            return None
        job = self._job(release, platform, wanted)
        assert isinstance(job, BuildJob)
        job = replace(job, build_number=self._history.build_number_for(job, rebuild=False))
        failure = self._history.own_failure(job)
        return f"it has failed there: {failure.error}" if failure else None

    def passed_over(self, versions: Set[str]) -> Iterator[Skip]:
        """Yields the cells of these versions that `latest` has stepped back from, with the reasons."""
        for release, platform, why in self._passed_over:
            if release.version in versions:
                yield from (Skip(cell, str(reason or why)) for cell, reason in self._cells(release, platform))

    def unresolvable_beside(self, other: Cell) -> list[Skip]:
        """Returns the cells that would serve another package's cell, were they not skipped for their requirements."""

        def serves(cell: Cell) -> bool:
            return (cell.python, cell.arch) == (other.python, other.arch) and other.channel.offers(cell.channel)

        return [skip for skip in self.skipped if skip.is_unresolvable and serves(skip.cell)]

    @property
    def notes(self) -> list[str]:
        """Returns the package's notes. Of the versions that `latest` passes over, only a channel's first gets one."""
        places_by_step = defaultdict(list)
        for place, step in self._first_steps_back.items():
            places_by_step[step].append(place)
        notes = [*self.releases.notes, *self._notes]
        for (version, why), (first, *others) in places_by_step.items():
            more = f" and {len(others)} more" if others else ""
            notes.append(f"`latest` steps back past {self.package.name} {version} in {first}{more}, as {why}")
        return notes

    def _judged_cells(self, release: Release, platform: Platform, selection: Selection) -> dict[Cell, str | None]:
        """Returns the selected cells, each with the reason to skip it, if there is one. The slow checks come last."""
        recipe = self._recipe(release, platform)
        gpus, dropped = self._gpus(recipe, platform)
        cells: dict[Cell, str | None] = {}
        for cell, reason in self._cells(release, platform):
            if selection.choices and not selection.admits(cell.axes):
                continue
            if self._retired and cell.channel in self._retired:
                reason = _RETIRED
            elif not reason and not gpus:
                reason = "; ".join(dropped)
            cells[cell] = reason
        if not self._options.judges_sources:
            return cells
        unbuilt = [cell for cell, reason in cells.items() if not (reason or self._history.has_wheel(cell))]
        cells |= {cell: self.releases.reason_in_source(release, cell, recipe) for cell in unbuilt}
        unbuilt = [cell for cell in unbuilt if not cells[cell]]
        facts = self.releases.facts_of(release) if unbuilt else None
        if facts:
            self._code_files[release.version] = facts.code_files
            cells.update(zip(unbuilt, self._reasons_in_requirements(unbuilt, recipe, facts), strict=True))
            self._unresolvable |= {cell for cell in unbuilt if cells[cell]}
        return cells

    def _recipe(self, release: Release, platform: Platform) -> Recipe:
        return self.package.rules.recipe_for(
            {"package": self.package.name, "version": release.version, **platform.axes}
        )

    def _gpus(self, recipe: Recipe, platform: Platform) -> tuple[tuple[str, ...], list[str]]:
        wanted = self._options.gpus or self.package.gpus
        return buildable_gpus(wanted, self._table.toolkit(platform.channel.cuda), recipe.supported_gpus)

    def _job(self, release: Release, platform: Platform, cells: Sequence[Cell]) -> Job:
        package = self.package
        recipe = self._recipe(release, platform)
        gpus, dropped = self._gpus(recipe, platform)
        pythons = tuple(cell.python for cell in cells)
        common_fields: dict[str, Any] = {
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
            return VendorJob(**common_fields, source=source)
        if recipe.kernels is not False:
            self._notes += [f"{package.name}: {why}, so it is left out" for why in dropped]
        return BuildJob(
            **common_fields,
            source=source,
            target=self._targets.resolve(platform.channel, platform.arch, pythons, recipe, gpus),
            code_files=self._code_files.get(release.version),
            require_gpu_test=package.require_gpu_test,
            builder=self._options.builder or package.builder,
            container=package.container,
            runner=package.runners[platform.arch],
            gpu_runner=package.gpu_runners.get(platform.arch, ()),
        )

    def _cells(self, release: Release, platform: Platform) -> Iterator[tuple[Cell, str | None]]:
        """Yields each cell with any reason to skip it that the platform, the matrix or the release's metadata gives."""
        for python, platform_reason in platform.pythons.items():
            cell = Cell(self.package.name, release.version, platform.channel, python, platform.arch)
            reason = platform_reason or self._matrix.reason_to_skip(self.package, cell.axes)
            yield cell, reason or self.releases.reason_against(release, cell)
