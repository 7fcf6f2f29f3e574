"""A plan's jobs in the form that the workflows take."""

import json
import shlex
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from wheelyard.ci.sessions import JobSession, job_sessions
from wheelyard.config.matrix import Matrix
from wheelyard.model.axes import as_version
from wheelyard.model.errors import InputError
from wheelyard.model.plans import (
    BuildJob,
    Job,
    Plan,
    PlannedCell,
    State,
    build_jobs_in,
    edges_among,
    with_earlier_jobs,
    with_only,
)
from wheelyard.platforms.table import known_platforms

# GitHub's limit for one matrix.
BATCH_SIZE = 256


def workflow_jobs(jobs: Sequence[Job], matrix: Matrix) -> list[dict[str, Any]]:
    sessions = set(job_sessions(matrix))
    return [_workflow_job(job, sessions) for job in jobs]


def _workflow_job(job: Job, sessions: Set[JobSession]) -> dict[str, Any]:
    pinned = JobSession(job.package, job.version, job.channel, job.arch)
    if pinned in sessions:
        session, selectors = pinned.name, []
    elif (unpinned := replace(pinned, version=None)) in sessions:
        session, selectors = unpinned.name, [f"--version={job.version}"]
    else:  # its torch was found on an index, and sessions are listed offline
        session, selectors = "build", pinned.selectors
    gpu_runner, shards, needs = (job.gpu_runner, job.shards, job.needs) if isinstance(job, BuildJob) else ((), 1, ())
    return {
        "id": job.id,
        "runner": job.runner,
        "gpu_runner": gpu_runner or job.runner,
        "gpu_test": bool(gpu_runner and job.recipe.smoke),
        "fetch": bool(needs),
        "shard_count": shards,
        "shards": list(range(1, shards + 1)),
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


def in_stages(jobs: Sequence[Job], count: int) -> list[list[Job]]:
    """GitHub has no edges between the jobs of a matrix, so each job runs a stage after those that it needs.

    A job that would need more than `count` stages is left out.
    """
    edges = edges_among(jobs)
    stage_of: dict[str, int] = {}
    for name in with_earlier_jobs(edges, edges):
        stage_of[name] = max((stage_of[earlier] + 1 for earlier in edges[name]), default=0)
    return [[job for job in jobs if stage_of[job.id] == stage] for stage in range(count)]


def batches(jobs: Sequence[Job], matrix: Matrix, plan_sha256: str) -> list[dict[str, str]]:
    described = [job | {"plan_sha256": plan_sha256} for job in workflow_jobs(jobs, matrix)]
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


def _fingerprint(job: Job) -> object:
    return job.attempt if isinstance(job, BuildJob) else (job.inputs, job.recipe.usage)


def _fitness_as_sample(job: Job) -> tuple[Any, ...]:
    on_pypi = known_platforms().build(job.torch, job.cuda, job.arch).on_pypi
    return job.arch == "x86_64", on_pypi, as_version(job.version), as_version(job.torch)
