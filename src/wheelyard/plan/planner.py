"""Makes a plan: the state of each cell of the matrix, and the jobs to run in their order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from wheelyard.config.matrix import Matrix, Package
from wheelyard.jobs.jobs import BuildJob, Job, VendorJob, build_jobs_in
from wheelyard.jobs.plans import Plan, PlannedCell, Skip, State
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import WheelRecord
from wheelyard.jobs.sources import FolderSource
from wheelyard.jobs.wanted import Wanted
from wheelyard.model.axes import LATEST, Selection, is_exact
from wheelyard.model.cells import Cell
from wheelyard.model.channels import names_an_environment
from wheelyard.model.errors import InputError, MachineError, ProgramError
from wheelyard.model.text import nearest
from wheelyard.plan.cost_summary import describe_backlog
from wheelyard.plan.costs import ProjectCosts
from wheelyard.plan.expansion import Platform, platforms_of, table_for
from wheelyard.plan.held_versions import is_too_costly, reason_to_hold, versions_found_on_indexes, with_dependents
from wheelyard.plan.history import History, PlannedJob, in_order_of_priority
from wheelyard.plan.job_kernels import JobKernels
from wheelyard.plan.named_environments import NamedEnvironments
from wheelyard.plan.needs import NeedFinder
from wheelyard.plan.package_jobs import PackageJobs, PlanOptions
from wheelyard.plan.resolution import Targets
from wheelyard.plan.stable_abi import with_stable_abi_edges
from wheelyard.plan.wanted_cells import wanted_cells
from wheelyard.sources.facts import SourceFacts, facts_of
from wheelyard.store.interface import Store
from wheelyard.store.inventory import Inventory
from wheelyard.store.record_log import RecordLog
from wheelyard.system.processes import Context

if TYPE_CHECKING:
    from wheelyard.plan.requirements import RequirementResolver

MAX_CELLS = 200_000
_VENDOR_UNREACHABLE = "its vendor's index cannot be reached; `wheelyard plan --package` with its name says why"


def make_plan(
    matrix: Matrix, options: PlanOptions, context: Context, store: Store | None = None, store_url: str = ""
) -> Plan:
    """Plans the matrix against the store, or against an empty store if none is given."""
    return _Planner(matrix, options, context, store).plan(store_url)


def all_jobs(matrix: Matrix, options: PlanOptions, context: Context) -> list[Job]:
    """Returns every selected job with all its Pythons, and without its needs."""
    planner = _Planner(matrix, options, context, None)
    return [planned.job for planned in planner.selected_jobs()]


def publishable_jobs(matrix: Matrix, filenames: Sequence[str], context: Context) -> list[Job]:
    """Returns the jobs of the packages that these files are named after.

    `latest` allows any release on the index, since a newer one may have come out during the build.
    """
    names = [name.replace("_", "-") for name in filenames]
    packages = []
    for package in matrix.packages:
        prefixes = f"{package.name}-", f"{package.rules.distribution}-"
        if not package.vendor and any(name.startswith(prefixes) for name in names):
            versions = {">=0" if choice == LATEST else choice: origin for choice, origin in package.versions.items()}
            packages.append(replace(package, versions=versions))
    has_environments = any(map(names_an_environment, filenames))
    has_environments |= any(not package.links_torch for package in packages)  # they may give it a CUDA and Python
    environments = matrix.environments if has_environments else {}  # a publisher need not have them
    options = PlanOptions(judges_sources=False, every_package=True)
    return all_jobs(replace(matrix, packages=tuple(packages), environments=environments), options, context)


def with_build_numbers_of(wheels: Sequence[WheelRecord], jobs: Sequence[Job], log: RecordLog) -> list[Job]:
    """Returns the jobs with the build numbers of their wheels, as far as a plan could have given them those."""
    oldest_first = sorted(wheels, key=lambda wheel: wheel.time)
    numbers = {wheel.cell.job_id: wheel.inputs.build_number for wheel in oldest_first}

    @cache
    def history_of(project: str) -> History:
        return History(log.inventory_of(project))

    def numbered(job: Job) -> Job:
        number = numbers.get(job.id, 0)
        if isinstance(job, VendorJob) or number <= job.build_number:
            return job
        return replace(job, build_number=min(number, history_of(job.recipe.distribution).next_build(job)))

    return list(map(numbered, jobs))


class _Planner:
    def __init__(self, matrix: Matrix, options: PlanOptions, context: Context, store: Store | None) -> None:
        self._matrix = matrix
        self._options = options
        self._store = store
        self._log = RecordLog(store.records) if store else None
        self._listing = self._log.record_keys() if self._log else {}
        self._context = replace(context, matrix_folder=matrix.folder)
        self._selection = _with_package_names(options.selection, matrix)
        self._packages = [package for package in matrix.packages if self._selection.admits({"package": package.name})]
        self._table, self._unreachable = table_for(self._packages, context)
        self._environments = NamedEnvironments(matrix.environments, self._context)
        self._targets = Targets(self._table, self._environments)
        self._to_build = options.states_to_build
        self._retired = self._log.inventory_of_channels(self._listing).retired if self._log else set()
        self._skipped: list[Skip] = []
        self._notes: list[str] = []
        self._unplanned: dict[str, str] = {}  # why each package is left out
        self._resolver: RequirementResolver | None = None
        self._histories: dict[str, History] = {}
        self._costs: dict[str, ProjectCosts] = {}
        self._kernels = JobKernels(matrix, self._context)
        self._resolved: dict[str, PackageJobs] = {}
        self._rebuilt: dict[str, PlannedJob] = {}
        self._needed_jobs: dict[object, list[PlannedJob]] = {}

    def plan(self, store_url: str) -> Plan:
        selected = self.selected_jobs()
        if self._options.rebuild:
            self._rebuilt = {planned.job.id: planned for planned in selected}
        cells = {planned_cell.cell: planned_cell for planned in selected for planned_cell in planned.cells.values()}
        self._require_selectors_match([*cells, *(skip.cell for skip in self._skipped)])
        finder = NeedFinder(
            self._matrix, self._jobs_beside, self._unresolvable_beside, self._to_build, store_url, self._context
        )
        to_run = self._cells_to_run(selected, cells, finder)
        jobs = [self._job_to_run(planned.job, pythons, finder) for planned, pythons in to_run]
        times_unfinished = {planned.job.id: planned.history.times_unfinished(planned.job) for planned, _ in to_run}
        jobs = in_order_of_priority(jobs, times_unfinished)
        if self._options.is_scheduled:
            jobs = self._without_held_versions(jobs, cells)
        chosen = jobs
        if self._options.share_objects:
            chosen = with_stable_abi_edges(chosen, self._histories, self._may_use_stable_abi)
        chosen, hours_saved = self._with_prebuilt_and_costs(chosen[: self._options.max_jobs], cells)
        notes = [*self._notes, *finder.notes, *self._offline_notes()]
        if self._store:
            backlog = list({job.id: job for job in (*jobs, *chosen)}.values())  # only the chosen have their shards
            notes[:0] = describe_backlog(backlog, self._options.max_jobs or self._matrix.max_jobs, self._store.hosting)
        if len(chosen) < len(jobs):
            notes.append(f"{len(jobs) - len(chosen):,} more job(s) are left for later runs, by the limit on jobs")
        return Plan(
            cells=tuple(cells.values()),
            skipped=tuple(self._skipped),
            jobs=tuple(chosen),
            notes=tuple(dict.fromkeys(notes)),
            mirrors=self._matrix.locations.mirrors,
            unreachable=(*self._unreachable, *(f"{name} is left out: {why}" for name, why in self._unplanned.items())),
            unplanned=tuple(self._unplanned),
            projects=tuple(self._histories),
            matrix=self._matrix.path,
            hours_saved=hours_saved,
            find_wanted=partial(self._wanted, [planned.job for planned in selected]),
        )

    def _wanted(self, jobs: Sequence[Job]) -> Wanted:
        groups = wanted_cells(jobs, self._resolved.values(), self._selection)
        return Wanted(groups, self._selection.choices, tuple(self._unplanned))

    def selected_jobs(self) -> list[PlannedJob]:
        planned: list[PlannedJob] = []
        for package_jobs, platforms in self._expanded_packages():
            jobs = [job for platform in platforms for job in package_jobs.jobs_on(platform, self._selection)]
            if self._options.rebuild:
                jobs = self._with_next_builds(jobs)
            planned += map(self._with_states, jobs)
            self._skipped += package_jobs.skipped
            self._notes += package_jobs.notes
        return planned

    def _expanded_packages(self) -> list[tuple[PackageJobs, list[Platform]]]:
        expanded = []
        problems: list[str] = []
        cell_count = 0
        for package in self._packages:
            platforms = self._platforms_of(package, self._selection)
            try:
                package_jobs = self._package_jobs(package)
            except InputError as error:
                problems += error.problems
                continue
            except MachineError as error:
                # A plan is passed around, and a vendor's URL may hold a token.
                self._unplanned[package.name] = _VENDOR_UNREACHABLE if package.vendor else str(error)
                if self._options.every_package or len(self._unplanned) == len(self._packages):
                    raise
                continue
            expanded.append((package_jobs, platforms))
            cell_count += len(package_jobs.releases) * sum(len(platform.pythons) for platform in platforms)
            if cell_count > MAX_CELLS:
                raise InputError(f"{self._matrix.path}: has over {MAX_CELLS:,} cells; narrow its axes, or split it")
        if problems:
            raise InputError(*problems)
        return expanded

    def _cells_to_run(
        self, selected: Sequence[PlannedJob], cells: dict[Cell, PlannedCell], finder: NeedFinder
    ) -> list[tuple[PlannedJob, list[str]]]:
        """Returns each job with its Pythons to build. Updates `cells` with those that are blocked or added as needs."""
        to_run: dict[str, tuple[PlannedJob, list[str]]] = {}
        needed_jobs = []
        for planned in selected:
            pythons = []
            for python, planned_cell in planned.cells.items():
                if planned_cell.state not in self._to_build:
                    continue
                found = finder.jobs_needed_by(planned.job, python)
                if found.blocked:
                    cell = planned_cell.cell
                    cells[cell] = PlannedCell(cell, State.MISSING, found.blocked, is_blocked=True)
                else:
                    pythons.append(python)
                    needed_jobs += [(needed, python) for needed in found.jobs.values()]
            if pythons:
                to_run[planned.job.id] = planned, pythons
        if not self._options.with_needs:
            return list(to_run.values())
        for needed, python in needed_jobs:
            planned_cell = needed.cells[python]
            if planned_cell.state in self._to_build and planned_cell.cell not in cells:
                cells[planned_cell.cell] = planned_cell
                added = replace(needed, job=replace(needed.job, is_selected=False))
                _, pythons = to_run.setdefault(needed.job.id, (added, []))
                pythons.append(python)
        return list(to_run.values())

    def _job_to_run(self, job: Job, pythons: Sequence[str], finder: NeedFinder) -> Job:
        """Returns the job with only these Pythons, and with their needs."""
        if isinstance(job, VendorJob):
            return replace(job, pythons=tuple(pythons))
        target = self._targets.resolve(job.channel, job.arch, pythons, job.recipe, job.gpus)
        return replace(job, pythons=tuple(pythons), target=target, needs=finder.needs_of(job, pythons))

    def _may_use_stable_abi(self, job: BuildJob) -> bool:
        package = self._matrix.package_named(job.package)
        assert package
        is_pinned = all(map(is_exact, package.versions))
        may_fetch = job.recipe.needs is None and (self._options.reads_sdists or not is_pinned)
        if not (may_fetch or isinstance(job.source, FolderSource)):
            return False
        try:
            facts = facts_of(job.source, job.recipe.distribution, job.version, self._context)
        except (MachineError, ProgramError):  # a source that cannot be fetched stops no plan
            return False
        return bool(facts and facts.may_use_stable_abi)

    def _without_held_versions(self, jobs: Sequence[Job], cells: dict[Cell, PlannedCell]) -> list[Job]:
        """Leaves out each new version that has become too costly. Updates `cells` with the reason."""
        reasons: dict[str, str] = {}
        for group in versions_found_on_indexes(jobs, self._matrix):
            first = group[0]
            hours = sum(job.cpu_hours for job in build_jobs_in(map(self._with_cost, group)))
            costs = self._costs.pop(first.recipe.distribution)
            hours_before = costs.hours_of_version_before(group)
            if is_too_costly(hours, hours_before):  # only then is it worth asking the sources of prebuilt wheels
                hours -= self._with_prebuilt_and_costs(group, dict(cells))[1]
                self._costs.clear()
            reason = None
            if is_too_costly(hours, hours_before):
                reason = reason_to_hold(first, hours, hours_before, costs.claims_of(first).refusals)
            elif first.package in self._kernels.unreachable:
                reason = f"{first.package} {first.version} waits for the next run, as its source could not be fetched"
            if reason:
                self._notes.insert(0, reason)
                reasons |= dict.fromkeys((job.id for job in group), reason)
        held = with_dependents(reasons.keys(), jobs)
        for job in jobs:
            if job.id in held:
                reason = reasons.get(job.id, "it needs a version that scheduled runs leave for you")
                cells |= {cell: PlannedCell(cell, State.MISSING, reason, is_blocked=True) for cell in job.cells}
        return [job for job in jobs if job.id not in held]

    def _with_prebuilt_and_costs(self, jobs: Sequence[Job], cells: dict[Cell, PlannedCell]) -> tuple[list[Job], float]:
        """Returns the jobs, and the hours that their prebuilt wheels save. Updates `cells` with those that have one."""
        compiled = list(map(self._with_cost, jobs))
        if self._options.every_cell or not any(package.prebuilt for package in self._matrix.packages):
            return compiled, 0
        from wheelyard.plan.prebuilt_cells import with_prebuilt_wheels  # slow to import

        found, notes = with_prebuilt_wheels(jobs, self._matrix, self._table, self._context)
        self._notes += notes
        self._costs.clear()
        found = [self._with_cost(self._without_yanked_prebuilt(job)) for job in found]
        for job in build_jobs_in(found):
            for cell in job.cells:
                for wheel in job.prebuilt_for(cell)[:1]:
                    cells[cell] = replace(cells[cell], prebuilt=wheel.source)
        hours = [sum(job.cpu_hours for job in build_jobs_in(planned)) for planned in (compiled, found)]
        return found, round(hours[0] - hours[1], 2)

    def _without_yanked_prebuilt(self, job: Job) -> Job:
        """A rebuild must not bring back the very binary that was yanked."""
        if not (isinstance(job, BuildJob) and job.prebuilt and self._log):
            return job
        wheels = self._log.inventory_of(job.recipe.distribution).wheels_ever
        sources = (published.wheel.source for published in wheels if published.yanked is not None)
        yanked = {value for source in sources for value in source.values()}
        mirrors = self._context.mirrors
        kept = (wheel for wheel in job.prebuilt if (wheel.sha256 or wheel.public_url(mirrors)) not in yanked)
        return replace(job, prebuilt=tuple(kept))

    def _with_cost(self, job: Job) -> Job:
        if isinstance(job, VendorJob):
            return job
        project = job.recipe.distribution
        package = self._matrix.package_named(job.package)
        assert package
        history = self._histories[project]
        if project not in self._costs:
            files = self._store.files if self._store else None
            self._costs[project] = ProjectCosts(
                project, history.inventory, files, self._options.share_objects, self._kernels.of
            )
        for refusal in self._costs[project].claims_of(job).refusals:
            self._notes.append(f"{job.package} {job.version} costs more than its recipe expects: {refusal}")
        return self._costs[project].estimated(job, package.shard_hours, history.times_unfinished(job))

    def _jobs_beside(self, package: Package, job: Job) -> list[PlannedJob]:
        """Returns a package's jobs for another job's channel and arch, whether or not the package is selected."""
        key = package.name, job.channel, job.arch
        if key not in self._needed_jobs:
            choices: dict[str, tuple[str, ...]] = {"cuda": (job.channel.cuda,), "arch": (job.arch,)}
            if package.links_torch:  # one with no torch takes its Pythons from every environment
                choices["environment"] = (job.channel.environment,)
            self._needed_jobs[key] = [
                self._rebuilt.get(other.id) or self._with_states(other)
                for platform in self._platforms_of(package, Selection(choices))
                if job.channel.offers(platform.channel)
                for other in self._package_jobs(package).jobs_on(platform, Selection())
            ]
        return self._needed_jobs[key]

    def _unresolvable_beside(self, package: Package, cell: Cell) -> list[Skip]:
        return self._package_jobs(package).unresolvable_beside(cell)

    def _platforms_of(self, package: Package, selection: Selection) -> list[Platform]:
        merged: dict[object, Platform] = {}
        for platform in [
            *platforms_of(package, selection, self._table),
            *self._environments.platforms_of(package, selection),
        ]:
            key = tuple(platform.axes.values())
            if key in merged:  # with no torch, an environment adds only a Python
                platform = replace(platform, pythons=merged[key].pythons | platform.pythons)
            merged[key] = platform
        return list(merged.values())

    def _package_jobs(self, package: Package) -> PackageJobs:
        """Resolves each package only once, so that a branch which moves during planning gives one commit."""
        if package.name not in self._resolved:
            self._resolved[package.name] = PackageJobs(
                package,
                self._matrix,
                self._options,
                self._table,
                self._targets,
                self._retired,
                self._history_of(package.rules.distribution),
                self._reasons_in_requirements,
                self._context,
            )
        return self._resolved[package.name]

    def _reasons_in_requirements(self, cells: Sequence[Cell], recipe: Recipe, facts: SourceFacts) -> list[str | None]:
        from wheelyard.plan.requirements import RequirementResolver  # slow to import

        if not self._resolver:
            ours = {name for package in self._matrix.packages for name in (package.name, package.rules.distribution)}
            stored = {group.project for group in self._listing}
            self._resolver = RequirementResolver({*ours, *stored, *self._options.supplied}, self._context)
        channel = cells[0].channel
        build = self._table.build_for(channel, cells[0].arch)
        return self._resolver.reasons_against(cells, recipe, facts, build, self._environments.projects_in(channel))

    def _offline_notes(self) -> list[str]:
        problems = [package_jobs.releases.problem for package_jobs in self._resolved.values()]
        if self._resolver:
            problems.append(self._resolver.problem)
        cause = next((problem for problem in problems if problem), None)
        if not cause:
            return []
        return [
            f"not all requirements could be resolved, so a cell may yet fail for want of a wheel. The cause: {cause}"
        ]

    def _with_next_builds(self, jobs: Sequence[Job]) -> list[Job]:
        """Numbers one package's jobs for a rebuild. All archs of a version and channel get the same number."""
        numbers: dict[object, int] = {}
        for job in build_jobs_in(jobs):
            number = self._history_of(job.recipe.distribution).build_number_for(job, rebuild=True)
            numbers[job.version, job.channel] = max(number, numbers.get((job.version, job.channel), 1))
        return [replace(job, build_number=numbers.get((job.version, job.channel), job.build_number)) for job in jobs]

    def _with_states(self, job: Job) -> PlannedJob:
        history = self._history_of(job.recipe.distribution)
        if isinstance(job, BuildJob):
            number = history.build_number_for(job, rebuild=False)
            if number != job.build_number:
                job = replace(job, build_number=number)
        return PlannedJob(job, {cell.python: self._state_of(cell, job, history) for cell in job.cells}, history)

    def _state_of(self, cell: Cell, job: Job, history: History) -> PlannedCell:
        """Returns the cell's state, which is also stale if a wheel that it was built against has been superseded."""
        planned = history.state_of(cell, job)
        if planned.state is not State.PUBLISHED or planned.reason:
            return planned
        published = history.wheel_of(cell, job)
        assert published
        for filename, name in published.wheel.built_with.items():
            if self._history_of(name.project).is_superseded(filename):
                why = f"built against {filename}, which has been replaced or yanked; --rebuild replaces it"
                return PlannedCell(cell, State.STALE, why)
        return planned

    def _history_of(self, project: str) -> History:
        if project not in self._histories:
            inventory = self._log.inventory_of(project) if self._log else Inventory(())
            self._histories[project] = History(inventory, self._context.sandbox.allows_network)
        return self._histories[project]

    def _require_selectors_match(self, cells: list[Cell]) -> None:
        choices = self._selection.choices
        if not choices or self._unplanned:  # a selector may match the cells of a package that is left out
            return
        if not cells:
            given = " ".join(f"--{axis} {choice or 'none'}" for axis in choices for choice in choices[axis])
            raise InputError(f"{self._matrix.path}: no cell matches {given}; `wheelyard plan --cells` lists them all")
        if unmatched := self._selection.unmatched_in([cell.axes for cell in cells]):
            raise InputError(*(f"{self._matrix.path}: {selector} matches no cell" for selector in unmatched))


def _with_package_names(selection: Selection, matrix: Matrix) -> Selection:
    if "package" not in selection.choices:
        return selection
    found = {name: matrix.package_named(name) for name in selection.choices["package"]}
    names = [package.name for package in matrix.packages]
    if unknown := [name for name, package in found.items() if not package]:
        raise InputError(*(f"{matrix.path}: has no package {name}{nearest(name, names)}" for name in unknown))
    return Selection({**selection.choices, "package": tuple(package.name for package in found.values() if package)})
