"""Plans. A plan is the matrix with every version resolved, compared with what the store already has."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from wheelyard.jobs.jobs import Job, build_jobs_in
from wheelyard.jobs.wanted import Wanted
from wheelyard.model.cells import Cell
from wheelyard.model.text import GB
from wheelyard.model.urls import Mirrors


class State(StrEnum):
    MISSING = "missing"
    PUBLISHED = "published"
    FAILED = "failed"
    STALE = "stale"


@dataclass(frozen=True)
class PlannedCell:
    cell: Cell
    state: State
    reason: str | None = None  # why it failed, waits or is stale, that it is yanked, or which build it replaces
    is_blocked: bool = False  # it needs a package that will have no wheel, or waits for a person
    is_yanked: bool = False
    prebuilt: str | None = None  # the first source that lists a wheel for it


@dataclass(frozen=True)
class Skip:
    """A combination that cannot exist or is not wanted."""

    cell: Cell
    reason: str
    is_unresolvable: bool = False  # its requirements have no wheels


@dataclass(frozen=True)
class Plan:
    cells: tuple[PlannedCell, ...]
    skipped: tuple[Skip, ...]
    jobs: tuple[Job, ...]  # each with only the Pythons that are still to build, and after those that it needs
    notes: tuple[str, ...]
    mirrors: Mirrors
    unreachable: tuple[str, ...] = ()  # indexes that could not be asked
    unplanned: tuple[str, ...] = ()  # packages that are left out because their index could not be reached
    projects: tuple[str, ...] = ()  # the distributions of its cells
    matrix: Path = Path("matrix.yaml")  # as it was named; relative sources start at its folder
    hours_saved: float = 0  # by prebuilt wheels, if they all pass their checks
    with_needs: bool = False  # whether building one of its jobs also builds what that needs
    find_wanted: Callable[[], Wanted | None] = lambda: None  # it is slow, and only the store needs it

    @property
    def cpu_hours(self) -> float:
        return round(sum(job.cpu_hours for job in build_jobs_in(self.jobs)), 2)

    @property
    def gigabytes(self) -> float:
        """The estimated size of the wheels that the jobs will build."""
        return round(sum(job.wheel_size * len(job.pythons) for job in build_jobs_in(self.jobs)) / GB, 3)


def needed_cells(job: Job) -> list[Cell]:
    """Returns the cells that must get their wheels before this job can run."""
    return [need.cell_for(cell) for cell in job.cells for need in job.needs_of(cell) if need.is_missing]


def edges_among(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """Maps each job's id to the ids of the jobs, among those given, that must run before it."""
    edges = {job.id: [cell.job_id for cell in needed_cells(job)] for job in jobs}
    for job in build_jobs_in(jobs):
        if job.follows:
            edges[job.id].append(job.follows)
    return {
        job_id: [earlier_id for earlier_id in dict.fromkeys(earlier_ids) if earlier_id in edges]
        for job_id, earlier_ids in edges.items()
    }


def in_running_order(jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs in their given order, except that each comes after those that it needs or follows."""
    by_id = {job.id: job for job in jobs}
    return [by_id[job_id] for job_id in with_earlier_jobs(by_id, edges_among(jobs))]


def with_earlier_jobs(ids: Iterable[str], edges: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns the ids in their given order, each preceded by the ids of all the jobs that must run before it."""
    ordered = []
    seen = set()

    def visit(job_id: str) -> None:
        if job_id not in seen:
            seen.add(job_id)
            for earlier_id in edges[job_id]:
                visit(earlier_id)
            ordered.append(job_id)

    for job_id in ids:
        visit(job_id)
    return ordered


def with_only(jobs: Sequence[Job], cells: Set[Cell], with_needs: bool) -> list[Job]:
    """Returns the jobs cut down to these cells and, if `with_needs`, to the missing cells that they need."""

    def cut(job: Job, kept: Set[Cell]) -> Job:
        return replace(job, pythons=tuple(cell.python for cell in job.cells if cell in kept))

    kept = set(cells)
    if with_needs:
        for job in jobs:
            kept.update(needed_cells(cut(job, cells)))
    return [
        replace(cut(job, kept), is_selected=not cells.isdisjoint(job.cells))
        for job in jobs
        if not kept.isdisjoint(job.cells)
    ]
