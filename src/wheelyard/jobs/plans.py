"""A plan: the matrix with everything resolved, set against the store."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from wheelyard.jobs.jobs import Job, build_jobs_in
from wheelyard.model.cells import Cell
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
    is_blocked: bool = False  # by a need that will have no wheel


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
    with_needs: bool = False  # whether building one of its jobs also builds what that needs

    @property
    def cpu_hours(self) -> float:
        return round(sum(job.cpu_hours for job in build_jobs_in(self.jobs)), 2)


def needed_cells(job: Job) -> list[Cell]:
    """The cells that must get their wheels before this job can run."""
    return [need.cell_for(cell) for cell in job.cells for need in job.needs_of(cell) if need.is_missing]


def edges_among(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """For each job's id, the ids of those among `jobs` that it runs after."""
    edges = {job.id: [cell.job_id for cell in needed_cells(job)] for job in jobs}
    for job in build_jobs_in(jobs):
        if job.follows:
            edges[job.id].append(job.follows)
    return {name: [other for other in dict.fromkeys(earlier) if other in edges] for name, earlier in edges.items()}


def in_running_order(jobs: Sequence[Job]) -> list[Job]:
    """As they are, but each after those that it needs or follows."""
    by_id = {job.id: job for job in jobs}
    return [by_id[name] for name in with_earlier_jobs(by_id, edges_among(jobs))]


def with_earlier_jobs(ids: Iterable[str], edges: Mapping[str, Sequence[str]]) -> list[str]:
    """The ids in their order, each after all that it needs."""
    ordered: dict[str, None] = {}
    seen = set()

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for earlier in edges[name]:
                visit(earlier)
            ordered[name] = None

    for name in ids:
        visit(name)
    return list(ordered)


def with_only(jobs: Sequence[Job], cells: Set[Cell], with_needs: bool) -> list[Job]:
    """The jobs cut down to these cells and, if asked, to the missing ones that those need."""

    def cut(job: Job, kept: Set[Cell]) -> Job:
        return replace(job, pythons=tuple(cell.python for cell in job.cells if cell in kept))

    needed = {other for job in jobs if with_needs for other in needed_cells(cut(job, cells))}
    kept = {*cells, *needed}
    return [
        replace(cut(job, kept), is_selected=not cells.isdisjoint(job.cells))
        for job in jobs
        if not kept.isdisjoint(job.cells)
    ]
