"""Makes the plan."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from wheelyard.config.matrix import Matrix, Package
from wheelyard.model.cells import Cell
from wheelyard.model.choices import Selection
from wheelyard.model.errors import InputError
from wheelyard.model.plans import Builder, Job, Plan, PlannedCell, Skip, State
from wheelyard.model.records import Record
from wheelyard.model.sources import WheelsSource
from wheelyard.model.words import nearest
from wheelyard.plan.platforms import Platform, buildable_gpus, platforms_of, table_for
from wheelyard.plan.scheduling import estimated_hours, in_order_of_need, shards_for
from wheelyard.plan.states import History
from wheelyard.plan.versions import Release, Releases
from wheelyard.system.context import Context

MAX_CELLS = 200_000


@dataclass(frozen=True)
class PlanOptions:
    selection: Selection = field(default_factory=Selection)
    gpus: tuple[str, ...] | None = None
    retry_failed: bool = False
    builder: Builder | None = None
    max_jobs: int | None = None


def make_plan(
    matrix: Matrix, records_of: Callable[[str], Iterable[Record]], options: PlanOptions, context: Context
) -> Plan:
    return _Planner(matrix, options, context).plan(records_of)


def plan_of_everything(matrix: Matrix, context: Context) -> Plan:
    """As if the store were empty."""
    return make_plan(matrix, lambda project: (), PlanOptions(), context)


class _Planner:
    def __init__(self, matrix: Matrix, options: PlanOptions, context: Context) -> None:
        self._matrix, self._options, self._context = matrix, options, context
        self._selection = _with_package_names(options.selection, matrix)
        self._table, self._unreachable = table_for(self._packages(), context)
        self._skipped: list[Skip] = []
        self._notes: dict[str, None] = {}

    def plan(self, records_of: Callable[[str], Iterable[Record]]) -> Plan:
        to_build = {State.MISSING, State.FAILED} if self._options.retry_failed else {State.MISSING}
        cells: list[PlannedCell] = []
        jobs = []
        for package, releases, platforms in self._resolved_packages():
            history = History(records_of(package.rules.distribution))
            for job in self._jobs(package, releases, platforms):
                planned = [history.state_of(cell, job) for cell in job.cells]
                cells += planned
                if pythons := tuple(one.cell.python for one in planned if one.state in to_build):
                    unfinished = history.times_unfinished(job)
                    jobs.append((_costed(job, pythons, package, history.hours_for_a_target, unfinished), unfinished))
        self._require_selectors_match([one.cell for one in cells] + [skip.cell for skip in self._skipped])
        chosen = in_order_of_need(jobs)[: self._options.max_jobs]
        if len(chosen) < len(jobs):
            self._notes[f"{len(jobs) - len(chosen):,} more job(s) are left for later runs, by the limit on jobs"] = None
        notes, mirrors = tuple(self._notes), self._matrix.places.mirrors
        return Plan(tuple(cells), tuple(self._skipped), tuple(chosen), notes, mirrors, self._unreachable)

    def _packages(self) -> list[Package]:
        return [package for package in self._matrix.packages if self._selection.admits({"package": package.name})]

    def _resolved_packages(self) -> list[tuple[Package, Releases, list[Platform]]]:
        resolved, problems, size = [], list[str](), 0
        for package in self._packages():
            platforms = list(platforms_of(package, self._selection, self._table))
            try:
                releases = _releases_of(package, self._context)
            except InputError as error:
                problems += error.problems
                continue
            resolved.append((package, releases, platforms))
            if (size := size + len(releases) * sum(len(platform.pythons) for platform in platforms)) > MAX_CELLS:
                raise InputError(f"{self._matrix.path}: has over {MAX_CELLS:,} cells; narrow its axes, or split it")
        if problems:
            raise InputError(*problems)
        return resolved

    def _jobs(self, package: Package, releases: Releases, platforms: list[Platform]) -> Iterator[Job]:
        for platform in platforms:

            def fits_platform(release: Release, platform: Platform = platform) -> bool:
                return not all(reason for _, reason in self._cells(package, releases, release, platform))

            for release in releases.for_platform(fits_platform):
                if self._selection.admits({"version": release.version}):
                    yield from self._job(package, releases, release, platform)

    def _job(self, package: Package, releases: Releases, release: Release, platform: Platform) -> Iterator[Job]:
        """None or one; the cells that cannot be built are noted as skipped."""
        axes = {"package": package.name, "version": release.version, **platform.axes}
        recipe = package.rules.recipe_for(axes)
        wanted_gpus = self._options.gpus or package.gpus
        gpus, dropped = buildable_gpus(wanted_gpus, self._table.toolkit(platform.cuda), recipe.supported_gpus)
        cells = []
        for cell, reason in self._cells(package, releases, release, platform):
            if self._selection.choices and not self._selection.admits(vars(cell)):
                continue
            if reason or not gpus:
                self._skipped.append(Skip(cell, reason or "; ".join(dropped)))
            else:
                cells.append(cell)
        if not cells:
            return
        if recipe.kernels is not False:
            self._notes |= dict.fromkeys(f"{package.name}: {why}, so it is left out" for why in dropped)
        yield Job(
            package=package.name,
            version=release.version,
            cuda=platform.cuda,
            torch=platform.torch,
            arch=platform.arch,
            pythons=tuple(cell.python for cell in cells),
            gpus=gpus,
            build_number=package.build_number,
            source=releases.source_of(release, cells),
            recipe=recipe,
            require_gpu_test=package.require_gpu_test,
            builder=self._options.builder or package.builder,
            container=package.container,
            runner=package.runners[platform.arch],
            gpu_runner=package.gpu_runners.get(platform.arch, ()),
            origin=release.origin,
        )

    def _cells(
        self, package: Package, releases: Releases, release: Release, platform: Platform
    ) -> Iterator[tuple[Cell, str | None]]:
        """Each with the reason to skip it, if there is one."""
        for python, gap in platform.pythons.items():
            cell = Cell(package.name, release.version, platform.cuda, platform.torch, python, platform.arch)
            reason = gap or self._matrix.reason_to_skip(package, vars(cell))
            yield cell, reason or releases.reason_against(release, cell)

    def _require_selectors_match(self, cells: list[Cell]) -> None:
        choices = self._selection.choices
        given = " ".join(f"--{axis} {choice}" for axis in choices for choice in choices[axis])
        if choices and not cells:
            raise InputError(f"{self._matrix.path}: no cell matches {given}; `wheelyard plan` lists them all")
        if choices and (idle := self._selection.idle_among(list(map(vars, cells)))):
            raise InputError(*(f"{self._matrix.path}: {selector} matches no cell" for selector in idle))


def _costed(job: Job, pythons: tuple[str, ...], package: Package, recorded: float | None, unfinished: int) -> Job:
    if isinstance(job.source, WheelsSource):
        return replace(job, pythons=pythons, runner=package.runners["x86_64"])
    hours = estimated_hours(job.recipe, len(job.gpus), len(pythons), recorded)
    return replace(job, pythons=pythons, cpu_hours=hours, shards=shards_for(hours, package.shard_hours, unfinished))


def _releases_of(package: Package, context: Context) -> Releases:
    source = package.rules.source
    if not source or not source.wheels:
        return Releases(package, context)
    from wheelyard.plan.vendor_releases import VendorReleases  # slow to import

    return VendorReleases(package, WheelsSource(source.wheels, source.copied), context)


def _with_package_names(selection: Selection, matrix: Matrix) -> Selection:
    if "package" not in selection.choices:
        return selection
    found = {name: matrix.package_named(name) for name in selection.choices["package"]}
    names = [package.name for package in matrix.packages]
    if unknown := [name for name, package in found.items() if not package]:
        raise InputError(*(f"{matrix.path}: has no package {name}{nearest(name, names)}" for name in unknown))
    return Selection({**selection.choices, "package": tuple(package.name for package in found.values() if package)})
