"""Arranges a plan's jobs in the stages and batches that the GitHub workflows take."""

import json
import shlex
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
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
    """The workflow runs one of these for each job of the plan, and for each of its shards."""

    job: Job
    shard: int | None = None
    # If False, the job fetches no objects, and its shards run just before it and pass theirs on as artifacts.
    shares_through_store: bool = False


def workflow_input(workflow_job: WorkflowJob, sessions: Set[JobSession]) -> dict[str, Any]:
    job, shard = workflow_job.job, workflow_job.shard
    if isinstance(job, VendorJob):  # only its publisher runs
        return {"id": job.id, "name": job.id, "build": False, "fetch": False, "shard": ""}
    pinned = JobSession(job.package, job.version, job.channel, job.arch)
    unpinned = replace(pinned, version=None)
    if pinned in sessions:
        session, selectors = pinned.name, []
    elif unpinned in sessions:
        session, selectors = unpinned.name, [f"--version={job.version}"]
    else:  # its torch was found on an index, and sessions are listed offline
        session, selectors = "build", pinned.selectors
    own_shards = 1 if workflow_job.shares_through_store else job.shards
    return {
        "id": job.id,
        "name": f"{job.id}.shard{shard}" if shard else job.id,
        "runner": job.runner,
        "build": True,
        "gpu_runner": job.gpu_runner or job.runner,
        "gpu_test": bool(job.gpu_runner and job.recipe.smoke and not shard),
        "fetch": bool(job.needs) or workflow_job.shares_through_store,
        "shard": f"{shard}/{job.shards}" if shard else "",
        "shard_count": own_shards,
        "shards": list(range(1, own_shards + 1)),
        "session": session,
        "by_hand": shlex.join(["scripts/nox", "-s", session, "--", *selectors, "--retry-failed"]),
    }


def require_gpu_runners(jobs: Sequence[Job]) -> None:
    """Refuses jobs that require a GPU test and cannot get one: every run would build their wheels and withhold them."""
    problems = [
        f"{job.origin}: {job.package} has `require_gpu_test`, so it needs a smoke test and `gpu_runners` for {job.arch}"
        for job in build_jobs_in(jobs)
        if job.require_gpu_test and not (job.gpu_runner and job.recipe.smoke)
    ]
    if problems:
        raise InputError(*problems)


def in_stages(jobs: Sequence[Job], count: int) -> list[list[WorkflowJob]]:
    """Sorts the jobs into `count` stages, each job in a later stage than its needs and its shards.

    GitHub cannot order the jobs of one matrix. A job that would need more than `count` stages is left out.
    """
    edges = edges_among(jobs)
    shard_counts = {job.id: job.shards for job in build_jobs_in(jobs) if job.shards > 1}
    stage_of: dict[str, int] = {}
    for job_id in with_earlier_jobs(edges, edges):
        earliest = max((stage_of[earlier] + 1 for earlier in edges[job_id]), default=0)
        stage_of[job_id] = earliest + 1 if job_id in shard_counts else earliest
    stages: list[list[WorkflowJob]] = [[] for _ in range(count)]
    for job in jobs:
        stage = stage_of[job.id]
        if stage >= count:
            continue
        stages[stage].append(WorkflowJob(job, shares_through_store=isinstance(job, BuildJob)))
        if job.id in shard_counts:
            shards = range(1, shard_counts[job.id] + 1)
            stages[stage - 1] += [WorkflowJob(job, shard, shares_through_store=True) for shard in shards]
    return stages


def within_output_limit(jobs: Sequence[Job], stages: int, sessions: Set[JobSession]) -> list[Job]:
    """Returns as many of the first jobs as GitHub can pass on. Each comes after its needs, so none loses a need."""
    size = 0
    for position, job in enumerate(jobs):
        with_shards = [workflow_job for stage in in_stages([job], stages) for workflow_job in stage]
        size += len(json.dumps(batches(with_shards, sessions, plan_sha256="0" * 64)))
        if size > MOST_OUTPUT_CHARACTERS:
            return list(jobs[:position])
    return list(jobs)


def batches(jobs: Sequence[WorkflowJob], sessions: Set[JobSession], plan_sha256: str) -> list[dict[str, str]]:
    inputs = [workflow_input(job, sessions) | {"plan_sha256": plan_sha256} for job in jobs]
    groups = [inputs[start : start + BATCH_SIZE] for start in range(0, len(jobs), BATCH_SIZE)]
    return [{"name": f"batch {number}", "jobs": json.dumps(group)} for number, group in enumerate(groups, start=1)]


def preview(changed: Plan, base: Sequence[Job]) -> Plan:
    """Returns a plan of the cells that are new or changed since `base`, with one sample of each package to build.

    Both were planned against an empty store, and nothing is published. So each sample builds its own needs.
    A sample never runs on a GPU runner, which is usually self-hosted.
    """
    before = {cell: _fingerprint(job) for job in base for cell in job.cells}
    added = [(job, cell) for job in changed.jobs for cell in job.cells if before.get(cell) != _fingerprint(job)]
    best_last = sorted(added, key=lambda job_and_cell: _fitness_as_sample(job_and_cell[0]))
    samples = {job.package: cell for job, cell in best_last}
    jobs = with_only(changed.jobs, set(samples.values()), with_needs=True)
    return replace(
        changed,
        cells=tuple(PlannedCell(cell, State.MISSING, "changed" if cell in before else "new") for _, cell in added),
        skipped=(),
        jobs=tuple(replace(job, gpu_runner=()) if isinstance(job, BuildJob) else job for job in jobs),
        with_needs=True,
    )


def corner_probes(previewed: Plan) -> list[dict[str, object]]:
    """Returns each package's two cells to probe: the one with the oldest torch and Python, and the newest."""

    def newness(cell: Cell) -> tuple[Any, ...]:
        return (
            torch_order(cell.channel.torch),
            python_order(cell.python),
            as_version(cell.version),
            as_version(cell.channel.cuda),
        )

    samples = {job.package: job for job in build_jobs_in(previewed.jobs) if job.is_selected}
    all_cells = [planned.cell for planned in previewed.cells]
    probes: dict[str, dict[str, object]] = {}
    for package, sample in samples.items():
        cells = [cell for cell in all_cells if (cell.package, cell.arch) == (package, sample.arch)]
        for cell in (min(cells, key=newness), max(cells, key=newness)):
            if cell not in sample.cells and cell.channel.runtime.is_known_by_version:
                probes[cell.id] = {"id": cell.id, "runner": sample.runner, **cell.to_data()}
    return list(probes.values())


def _fingerprint(job: Job) -> object:
    return job.attempt if isinstance(job, BuildJob) else (job.inputs, job.recipe.usage)


def _fitness_as_sample(job: Job) -> tuple[Any, ...]:
    on_pypi = known_platforms().build_for(job.channel, job.arch).on_pypi
    return job.arch == "x86_64", on_pypi, as_version(job.version), torch_order(job.channel.torch)
