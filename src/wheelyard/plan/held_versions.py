"""Keeps a scheduled run from starting on a new version that costs several times what the one before it did."""

from collections import defaultdict
from collections.abc import Sequence, Set

from wheelyard.config.matrix import Matrix
from wheelyard.jobs.jobs import BuildJob, Job, build_jobs_in
from wheelyard.jobs.plans import needed_cells
from wheelyard.model.axes import fits, is_exact

_SEVERAL_TIMES = 3
_LEAST_EXTRA_HOURS = 10


def versions_found_on_indexes(jobs: Sequence[Job], matrix: Matrix) -> list[list[BuildJob]]:
    """Groups by version the jobs that `latest` or a range has picked. Nobody has looked at those."""
    groups = defaultdict(list)
    for job in build_jobs_in(jobs):
        package = matrix.package_named(job.package)
        assert package
        if not any(is_exact(choice) and fits(job.version, choice) for choice in package.versions):
            groups[job.package, job.version].append(job)
    return list(groups.values())


def is_too_costly(hours: float, hours_before: float) -> bool:
    return hours >= max(_SEVERAL_TIMES * hours_before, hours_before + _LEAST_EXTRA_HOURS)


def reason_to_hold(job: BuildJob, hours: float, hours_before: float, causes: Sequence[str]) -> str:
    return (
        f"{job.package} {job.version} would take {hours:,.0f} CPU-hours, and the version before it {hours_before:,.0f}"
        + "".join(f"; {cause}" for cause in causes)
        + ". Scheduled runs leave it until you update its recipe, or add it to `versions`"
    )


def with_dependents(held: Set[str], jobs: Sequence[Job]) -> set[str]:
    """Adds to these ids those of the jobs that need one of their wheels. Each job comes after its needs."""
    ids = set(held)
    for job in jobs:
        if any(cell.job_id in ids for cell in needed_cells(job)):
            ids.add(job.id)
    return ids
