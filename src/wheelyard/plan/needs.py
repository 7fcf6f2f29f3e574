"""Finds which other packages of the matrix each cell builds against or requires."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.config.matrix import Matrix, Package
from wheelyard.jobs.jobs import BuildJob, Job, Need, VendorJob, WheelLink, unmet_need
from wheelyard.jobs.plans import Skip, State
from wheelyard.jobs.recipes import DROP, Recipe, overridden
from wheelyard.jobs.sources import FolderSource
from wheelyard.model.cells import Cell, applies
from wheelyard.model.errors import InputError, MachineError, ProgramError
from wheelyard.model.urls import without_credentials
from wheelyard.plan.history import PlannedJob
from wheelyard.sources.facts import facts_of
from wheelyard.system.processes import Context

_LONGEST_CHAIN = 32


@dataclass(frozen=True)
class NeededJobs:
    """Holds the jobs whose wheels one cell needs, directly or through each other."""

    jobs: Mapping[str, PlannedJob] = field(default_factory=dict)  # by package
    blocked: str | None = None  # why one of them will have no wheel


_NO_NEEDS = NeededJobs()


class NeedFinder:
    def __init__(
        self,
        matrix: Matrix,
        jobs_beside: Callable[[Package, Job], Sequence[PlannedJob]],
        unresolvable_beside: Callable[[Package, Cell], Sequence[Skip]],
        to_build: Set[State],
        store_url: str,
        context: Context,
    ) -> None:
        """`jobs_beside` gives a package's jobs for another job's channel and arch, oldest version first."""
        self.notes: list[str] = []
        self._matrix = matrix
        self._jobs_beside = jobs_beside
        self._unresolvable_beside = unresolvable_beside
        self._to_build = to_build
        self._context = context
        self._public_url = without_credentials(store_url) if store_url.startswith("http") else None
        self._packages = {
            name: package for package in matrix.packages for name in (package.name, package.rules.distribution)
        }
        self._requirements: dict[object, list[tuple[Package, Requirement]]] = {}
        self._needed: dict[Cell, NeededJobs] = {}
        self._is_offline = False

    def jobs_needed_by(self, job: Job, python: str, chain: tuple[str, ...] = ()) -> NeededJobs:
        """Returns the jobs that one cell needs. `chain` lists the packages that led here; a cycle raises InputError."""
        if job.package in chain:
            cycle = " -> ".join([*chain[chain.index(job.package) :], job.package])
            raise InputError(f"{job.origin}: these packages need each other, so none can be built first: {cycle}")
        if len(chain) > _LONGEST_CHAIN:
            raise InputError(f"{job.origin}: {chain[0]} needs a chain of over {_LONGEST_CHAIN} packages")
        if not isinstance(job, BuildJob) or not self._requirements_of(job):
            return _NO_NEEDS
        cell = job.cell_for(python)
        if cell not in self._needed:
            self._needed[cell] = self._find(job, python, (*chain, job.package))
        return self._needed[cell]

    def needs_of(self, job: Job, pythons: Sequence[str]) -> tuple[Need, ...]:
        groups: dict[tuple[str, bool], tuple[PlannedJob, list[str]]] = {}
        for python in pythons:
            for needed in self.jobs_needed_by(job, python).jobs.values():
                is_missing = needed.cells[python].state in self._to_build
                _, served = groups.setdefault((needed.job.id, is_missing), (needed, []))
                served.append(python)
        return tuple(
            Need(
                package=needed.job.package,
                version=needed.job.version,
                project=needed.job.recipe.distribution,
                build_number=needed.job.build_number,
                pythons=tuple(served),
                is_missing=is_missing,
                channel=needed.job.channel,
                wheels=self._existing_wheels(needed, served),
            )
            for (_, is_missing), (needed, served) in groups.items()
        )

    def _find(self, job: BuildJob, python: str, chain: tuple[str, ...]) -> NeededJobs:
        wanted: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for package, requirement in self._requirements_of(job):
            if applies(requirement, python, job.arch):
                wanted[package.name] &= requirement.specifier
        direct: dict[str, PlannedJob] = {}
        indirect: dict[str, PlannedJob] = {}
        for name, specifier in wanted.items():
            # With no cell that fits, the matrix has no say, and the requirement is left to the indexes.
            newest_first = [
                (other, self._obstacle(other, python, chain))
                for other in reversed(self._jobs_beside(self._packages[name], job))
                if python in other.cells and specifier.contains(other.job.version, prereleases=True)
            ]
            usable = next((other for other, obstacle in newest_first if not obstacle), None)
            if usable:
                direct[name] = usable
                indirect = {**self.jobs_needed_by(usable.job, python, chain).jobs, **indirect}
            elif newest_first:
                other, obstacle = newest_first[0]
                return NeededJobs(blocked=unmet_need(name, other.job.version, str(obstacle)))
            else:
                for skip in self._unresolvable_beside(self._packages[name], job.cell_for(python)):
                    if specifier.contains(skip.cell.version, prereleases=True):
                        return NeededJobs(blocked=unmet_need(name, skip.cell.version, f"is skipped: {skip.reason}"))
        return NeededJobs(indirect | direct)

    def _obstacle(self, needed: PlannedJob, python: str, chain: tuple[str, ...]) -> str | None:
        """Returns why the needed cell has no usable wheel and will get none, in words that follow "which"."""
        if blocked := self.jobs_needed_by(needed.job, python, chain).blocked:
            return f"is blocked too: {blocked}"
        planned = needed.cells[python]
        if published := needed.history.wheel_of(planned.cell, needed.job):
            return None if published.yanked is None else "is yanked"
        if planned.state in self._to_build:
            return None
        return f"failed: {planned.reason}" if planned.state is State.FAILED else f"has no wheel: {planned.reason}"

    def _existing_wheels(self, needed: PlannedJob, pythons: Sequence[str]) -> tuple[WheelLink, ...]:
        links = []
        for cell in map(needed.job.cell_for, pythons):
            if published := needed.history.wheel_of(cell, needed.job):
                url = published.url(f"{self._public_url}/") if self._public_url else published.wheel.link
                links.append(WheelLink(published.wheel.filename, published.wheel.sha256, url))
            elif isinstance(needed.job, VendorJob):
                files = [file for file in needed.job.source.files if file.wheel_name.serves(cell)]
                links += [WheelLink(file.filename, file.sha256, file.url, needed.job.source.copy) for file in files]
        return tuple(dict.fromkeys(links))

    def _requirements_of(self, job: BuildJob) -> list[tuple[Package, Requirement]]:
        """Returns the job's requirements on other packages of the matrix, each with its package."""
        recipe = job.recipe
        key = job.package, job.version, recipe.digest, recipe.needs
        if key not in self._requirements:
            declared = recipe.needs
            if declared is None:
                declared = tuple(overridden(self._declared_by_source(job), _combined_overrides(recipe)))
            found = []
            for requirement in map(Requirement, [*recipe.build_requires, *recipe.requires, *declared]):
                package = self._packages.get(canonicalize_name(requirement.name))
                if package and package.name != job.package and not requirement.url:
                    found.append((package, requirement))
            self._requirements[key] = found
        return self._requirements[key]

    def _declared_by_source(self, job: BuildJob) -> Sequence[str]:
        """Returns the requirements that the job's source spells out.

        A source that cannot be fetched gives none, so that with pinned versions `plan` works offline.
        """
        is_remote = not isinstance(job.source, FolderSource)
        if len(self._matrix.packages) == 1 or (is_remote and self._is_offline):
            return ()
        try:
            facts = facts_of(job.source, job.recipe.distribution, job.version, self._context)
        except (MachineError, ProgramError) as error:
            self._is_offline = True
            self.notes.append(
                f"the source of {job.package} {job.version} could not be read, so it and later sources may need "
                f"packages that this plan does not know of. State those under `needs:`. The cause: {error}"
            )
            return ()
        return facts.mentions if facts else ()


def _combined_overrides(recipe: Recipe) -> dict[str, str]:
    """Merges the build and run-time overrides: a new range counts from either, but a drop only if both name it."""
    overrides = {**recipe.build_overrides, **recipe.overrides}
    in_both = recipe.build_overrides.keys() & recipe.overrides.keys()
    return {name: override for name, override in overrides.items() if override != DROP or name in in_both}
