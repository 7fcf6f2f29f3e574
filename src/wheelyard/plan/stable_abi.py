"""Orders the jobs whose wheels are expected to use only torch's stable ABI, so that one build serves them all.

Such a wheel fits the torch that it was built against and later ones, so the oldest torch goes first. The expectation
only sets the order and the estimate. The builder goes by the wheel's symbols.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from wheelyard.jobs.jobs import BuildJob, Job, build_jobs_in
from wheelyard.jobs.plans import in_running_order
from wheelyard.model.axes import as_version
from wheelyard.plan.history import History


def with_stable_abi_edges(
    jobs: Sequence[Job], histories: Mapping[str, History], source_suggests_it: Callable[[BuildJob], bool]
) -> list[Job]:
    alike: dict[object, list[BuildJob]] = defaultdict(list)
    for job in build_jobs_in(jobs):
        if job.allows_stable_abi:
            alike[job.package, job.version, job.arch, job.inputs].append(job)
    reusing: dict[str, Job] = {}
    for group in alike.values():
        history = histories[group[0].recipe.distribution]
        is_known = group[0].recipe.stable_abi or history.has_stable_abi(group[0])
        if is_known or (len(group) > 1 and source_suggests_it(group[0])):
            reusing |= _reusing_jobs(group, history)
    return in_running_order([reusing.get(job.id, job) for job in jobs]) if reusing else list(jobs)


def _reusing_jobs(group: Sequence[BuildJob], history: History) -> dict[str, Job]:
    """Returns, by id, the group's jobs that can reuse a wheel which is published or which an earlier job builds."""
    builders: list[BuildJob] = []
    reusing: dict[str, Job] = {}
    for job in sorted(group, key=lambda job: (as_version(job.channel.torch), as_version(job.channel.cuda))):
        older = (other for other in builders if other.channel.stable_abi_serves(job.channel))
        builder = next((other for other in older if set(other.pythons) >= set(job.pythons)), None)
        if history.times_unfinished(job):  # the wheel may not have imported, so it gets the shards of a whole build
            continue
        if all(history.has_reusable_wheel(job, cell) for cell in job.cells):
            reusing[job.id] = replace(job, reuses_wheel=True)
        elif builder:
            reusing[job.id] = replace(job, reuses_wheel=True, follows=builder.id)
        else:
            builders.append(job)
    return reusing
