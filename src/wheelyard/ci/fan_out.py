"""A plan's jobs in the form that the workflows take."""

import json
import shlex
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from wheelyard.ci.sessions import JobSession
from wheelyard.jobs.jobs import BuildJob, Job, VendorJob, build_jobs_in
from wheelyard.jobs.plans import Plan, PlannedCell, State, edges_among, with_earlier_jobs, with_only
from wheelyard.model.axes import as_version, python_order, torch_order
from wheelyard.model.cells import Cell
from wheelyard.model.errors import InputError
from wheelyard.model.platforms import known_platforms

# GitHub's limit for one matrix.
BATCH_SIZE = 256
# A job's outputs hold 1 MB, which GitHub counts in UTF-16.
MOST_OUTPUT_CHARACTERS = 490_000


@dataclass(frozen=True)
class WorkflowJob:
    """A job of the plan, or one of its shards."""

    job: Job
    shard: int | None = None
    # If not, it gets no objects, and its shards run just before it and hand theirs on as artifacts.
    shares_through_store: bool = False


def workflow_input(started: WorkflowJob, sessions: Set[JobSession]) -> dict[str, Any]:
    job, shard = started.job, started.shard
    if isinstance(job, VendorJob):  # only its publisher runs
        return {"id": job.id, "name": job.id, "build": False, "fetch": False, "shard": ""}
    pinned = JobSession(job.package, job.version, job.channel, job.arch)
    if pinned in sessions:
        session, selectors = pinned.name, []
    elif (unpinned := replace(pinned, version=None)) in sessions:
        session, selectors = unpinned.name, [f"--version={job.version}"]
    else:  # its torch was found on an index, and sessions are listed offline
        session, selectors = "build", pinned.selectors
    own_shards = 1 if started.shares_through_store else job.shards
    return {
        "id": job.id,
        "name": f"{job.id}.shard{shard}" if shard else job.id,
        "runner": job.runner,
        "build": True,
        "gpu_runner": job.gpu_runner or job.runner,
        "gpu_test": bool(job.gpu_runner and job.recipe.smoke and not shard),
        "fetch": bool(job.needs) or started.shares_through_store,
        "shard": f"{shard}/{job.shards}" if shard else "",
        "shard_count": own_shards,
        "shards": list(range(1, own_shards + 1)),
        "session": session,
        "by_hand": shlex.join(["scripts/nox", "-s", session, "--", *selectors, "--retry-failed"]),
    }


def require_gpu_runners(jobs: Sequence[Job]) -> None:
    """Without them, every run would build these wheels, and hold them back."""
    required = (job for job in build_jobs_in(jobs) if job.require_gpu_test)
    if problems := [
        f"{job.origin}: {job.package} has `require_gpu_test`, so it needs a smoke test and `gpu_runners` for {job.arch}"
        for job in required
        if not (job.gpu_runner and job.recipe.smoke)
    ]:
        raise InputError(*problems)


def in_stages(jobs: Sequence[Job], count: int) -> list[list[WorkflowJob]]:
    """GitHub has no edges between the jobs of a matrix, so each job runs a stage after its needs and its shards.

    A job that would need more than `count` stages is left out.
    """
    edges = edges_among(jobs)
    sharing = {job.id: job for job in build_jobs_in(jobs)}
    shards = {name: job.shards for name, job in sharing.items() if job.shards > 1}
    stage_of: dict[str, int] = {}
    for name in with_earlier_jobs(edges, edges):
        first = max((stage_of[earlier] + 1 for earlier in edges[name]), default=0)
        stage_of[name] = first + 1 if name in shards else first
    stages: list[list[WorkflowJob]] = [[] for _ in range(count)]
    for job in jobs:
        if (stage := stage_of[job.id]) < count:
            stages[stage].append(WorkflowJob(job, None, job.id in sharing))
            stages[stage - 1] += [WorkflowJob(job, number + 1, True) for number in range(shards.get(job.id, 0))]
    return stages


def within_output_limit(jobs: Sequence[Job], stages: int, sessions: Set[JobSession]) -> list[Job]:
    """Keeps as many of the first jobs as GitHub can pass on. Each comes after its needs, so none loses one."""

    def size_of(job: Job) -> int:
        started = [one for stage in in_stages([job], stages) for one in stage]
        return len(json.dumps(batches(started, sessions, "0" * 64)))

    return [
        job for job, total in zip(jobs, accumulate(map(size_of, jobs)), strict=True) if total <= MOST_OUTPUT_CHARACTERS
    ]


def batches(jobs: Sequence[WorkflowJob], sessions: Set[JobSession], plan_sha256: str) -> list[dict[str, str]]:
    described = [workflow_input(job, sessions) | {"plan_sha256": plan_sha256} for job in jobs]
    groups = [described[start : start + BATCH_SIZE] for start in range(0, len(jobs), BATCH_SIZE)]
    return [{"name": f"batch {number}", "jobs": json.dumps(group)} for number, group in enumerate(groups, start=1)]


def preview(changed: Plan, base: Sequence[Job]) -> Plan:
    """What `changed` has that `base` has not, with one selected cell for each package among that.

    Both were planned against an empty store, and nothing is published. So each sample builds its own needs.
    A sample never runs on a GPU runner, which is usually self-hosted.
    """
    before = {cell: _fingerprint(job) for job in base for cell in job.cells}
    added = [(job, cell) for job in changed.jobs for cell in job.cells if before.get(cell) != _fingerprint(job)]
    samples = {job.package: cell for job, cell in sorted(added, key=lambda pair: _fitness_as_sample(pair[0]))}
    jobs = with_only(changed.jobs, set(samples.values()), with_needs=True)
    return replace(
        changed,
        cells=tuple(PlannedCell(cell, State.MISSING, "changed" if cell in before else "new") for _, cell in added),
        skipped=(),
        jobs=tuple(replace(job, gpu_runner=()) if isinstance(job, BuildJob) else job for job in jobs),
        with_needs=True,
    )


def corner_probes(previewed: Plan) -> list[dict[str, object]]:
    """Of each package's cells, that with the oldest torch and Python, and that with the newest."""

    def age(cell: Cell) -> tuple[Any, ...]:
        return (
            torch_order(cell.channel.torch),
            python_order(cell.python),
            as_version(cell.version),
            as_version(cell.channel.cuda),
        )

    samples = {job.package: job for job in build_jobs_in(previewed.jobs) if job.is_selected}
    probes: dict[str, dict[str, object]] = {}
    for package, sample in samples.items():
        cells = [one.cell for one in previewed.cells if (one.cell.package, one.cell.arch) == (package, sample.arch)]
        for cell in (min(cells, key=age), max(cells, key=age)):
            if cell not in sample.cells and cell.channel.runtime.is_known_by_version:
                probes[cell.id] = {"id": cell.id, "runner": sample.runner, **cell.to_data()}
    return list(probes.values())


def _fingerprint(job: Job) -> object:
    return job.attempt if isinstance(job, BuildJob) else (job.inputs, job.recipe.usage)


def _fitness_as_sample(job: Job) -> tuple[Any, ...]:
    on_pypi = known_platforms().build_for(job.channel, job.arch).on_pypi
    return job.arch == "x86_64", on_pypi, as_version(job.version), torch_order(job.channel.torch)
