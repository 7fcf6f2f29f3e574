"""Explains where a plan's CPU-hours go, and what would cut them most."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter

from wheelyard.jobs.jobs import BuildJob, Job, build_jobs_in
from wheelyard.model.text import counted
from wheelyard.plan.costs import HOURS_FOR_EACH_PYTHON
from wheelyard.store.hosting import Hosting

_HOURS_WORTH_EXPLAINING = 10
_MOST_LINES = 3


def explain_hours(jobs: Sequence[Job]) -> list[str]:
    """Returns a few lines on the costliest packages and the largest savings, or none for a small plan."""
    by_package: dict[str, list[BuildJob]] = defaultdict(list)
    for job in build_jobs_in(jobs):
        by_package[job.package].append(job)
    hours = Counter({package: sum(job.cpu_hours for job in group) for package, group in by_package.items()})
    if hours.total() < _HOURS_WORTH_EXPLAINING:
        return []
    lines = [
        f"{package} takes {total:,.0f} CPU-hours: {', '.join(_parts_of(by_package[package]))}"
        for package, total in hours.most_common(_MOST_LINES)
    ]
    savings = Counter(dict(saving for group in by_package.values() for saving in _savings_in(group)))
    largest = [f"{saved:,.0f} by {how}" for how, saved in savings.most_common(_MOST_LINES) if saved >= 1]
    if largest:
        lines.append(f"the most hours to save: {'; '.join(largest)}")
    return lines


def describe_backlog(jobs: Sequence[Job], jobs_per_run: int, hosting: Hosting) -> list[str]:
    """Returns a note on how long the jobs will take to reach a store that limits its uploads, or none."""
    if not (jobs and hosting.uploads_per_hour):
        return []
    runs = math.ceil(len(jobs) / jobs_per_run)
    cells = sum(len(job.pythons) for job in jobs)
    # A wheel and its metadata for each cell, and a pack of objects for each job and each of its shards.
    uploads = sum(2 * len(job.pythons) + 1 + (job.shards if job.shards > 1 else 0) for job in build_jobs_in(jobs))
    hours = uploads / hosting.uploads_per_hour
    note = f"the backlog of {counted(cells, 'cell')} takes {counted(runs, 'workflow run')} of up to {jobs_per_run} jobs"
    return [f"{note}, and {hours:.0f} hours of uploads at GitHub's pace" if hours >= 1.5 else note]


def _parts_of(jobs: Sequence[BuildJob]) -> Iterator[str]:
    shared = [job.shared_hours for job in jobs if job.shared_hours]
    unshared = sum(job.unshared_hours for job in jobs)
    if shared:
        yield f"{sum(shared):,.0f} for {counted(len(shared), 'set')} of kernels that torches share"
    if unshared:
        yield f"{unshared:,.0f} for files that {counted(len(jobs), 'job')} each compile"
    cells = sum(len(job.pythons) for job in jobs)
    yield f"{cells * HOURS_FOR_EACH_PYTHON:,.0f} for the bindings and checks of {counted(cells, 'cell')}"


def _savings_in(jobs: Sequence[BuildJob]) -> Iterator[tuple[str, float]]:
    """Yields each way to cut the cost of one package's jobs, with the hours that it would save."""
    package, recipe = jobs[0].package, jobs[0].recipe
    if recipe.kernels is not False and not recipe.torch_free_kernels:
        once = {(job.version, job.target.toolkit, job.arch, job.gpus): job.unshared_hours for job in jobs}
        repeated = sum(job.unshared_hours for job in jobs) - sum(once.values())
        yield f"patching torch out of {package}'s kernels (`torch_free_kernels`)", repeated
    by_version: dict[str, float] = defaultdict(float)
    by_arch: dict[str, float] = defaultdict(float)
    for job in jobs:
        by_version[f"leaving out {package} {job.version}"] += job.cpu_hours
        by_arch[f"leaving out {package} on {job.arch}"] += job.cpu_hours
    for savings in (by_version, by_arch):
        if len(savings) > 1:
            yield max(savings.items(), key=itemgetter(1))
