"""A plan's jobs in the form that the workflows take."""

import json
import shlex
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from wheelyard.ci.job_sessions import JobSession, job_sessions
from wheelyard.config.matrix import Matrix
from wheelyard.model.axes import as_version
from wheelyard.model.errors import InputError
from wheelyard.model.plans import Job, Plan, PlannedCell, State
from wheelyard.model.sources import WheelsSource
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
    return {
        "id": job.id,
        "runner": job.runner,
        "gpu_runner": job.gpu_runner or job.runner,
        "gpu_test": bool(job.gpu_runner and job.recipe.smoke),
        "shard_count": job.shards,
        "shards": list(range(1, job.shards + 1)),
        "session": session,
        "by_hand": shlex.join(["scripts/nox", "-s", session, "--", *selectors, "--retry-failed"]),
    }


def require_gpu_runners(jobs: Sequence[Job]) -> None:
    """Else every run would build these wheels, and hold them back."""
    required = (job for job in jobs if job.require_gpu_test and not isinstance(job.source, WheelsSource))
    if problems := [
        f"{job.origin}: {job.package} has `require_gpu_test`, so it needs a smoke test and `gpu_runners` for {job.arch}"
        for job in required
        if not (job.gpu_runner and job.recipe.smoke)
    ]:
        raise InputError(*problems)


def batches(jobs: Sequence[Job], matrix: Matrix, plan_sha256: str) -> list[dict[str, str]]:
    described = [job | {"plan_sha256": plan_sha256} for job in workflow_jobs(jobs, matrix)]
    groups = [described[start : start + BATCH_SIZE] for start in range(0, len(jobs), BATCH_SIZE)]
    return [{"name": f"batch {number}", "jobs": json.dumps(group)} for number, group in enumerate(groups, start=1)]


def preview(changed: Plan, base: Sequence[Job]) -> Plan:
    """What `changed` has that `base` has not, with one job of one cell for each package among that.

    Both were planned against an empty store. A sample never runs on a GPU runner, which is usually self-hosted.
    """
    attempts = {cell: job.attempt for job in base for cell in job.cells}
    added = [(job, cell) for job in changed.jobs for cell in job.cells if attempts.get(cell) != job.attempt]
    samples = {
        job.package: replace(job, pythons=(cell.python,), gpu_runner=())
        for job, cell in sorted(added, key=lambda pair: _fitness_as_sample(pair[0]))
    }
    cells = tuple(PlannedCell(cell, State.MISSING, "changed" if cell in attempts else "new") for _, cell in added)
    return replace(changed, cells=cells, skipped=(), jobs=tuple(samples.values()))


def _fitness_as_sample(job: Job) -> tuple[Any, ...]:
    on_pypi = known_platforms().build(job.torch, job.cuda, job.arch).on_pypi
    return job.arch == "x86_64", on_pypi, as_version(job.version), as_version(job.torch)
