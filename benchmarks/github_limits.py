"""Publishes every cell of the shipped matrix to the stand-in for GitHub, by a simulated clock.

It is the hardest case for the limits: builds take no time, and each run starts as the one before it ends.
"""

import os
import shutil
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from support.clock import Clock
from support.commands import REPOSITORY
from support.github import GitHub, Limits
from support.stores import deploy, publish
from support.wheels import add_built_wheel, add_object

from benchmarks.builds import CONTEXT
from wheelyard.ci.postponed import PostponedBuild, postponed_unless_finished
from wheelyard.jobs.jobs import BuildJob, build_jobs_in
from wheelyard.model.text import format_size
from wheelyard.plan.expansion import confirmed_matrix
from wheelyard.plan.package_jobs import PlanOptions
from wheelyard.plan.planner import make_plan
from wheelyard.publish.publisher import Publisher
from wheelyard.scaffold.github_check import check_github_store
from wheelyard.store.github.api import Api
from wheelyard.store.github.branch import Branch
from wheelyard.store.github.store import open_repository

_JOBS_AT_ONCE = 20  # on GitHub's Free plan
_SECONDS_TO_START = 40  # a runner, and wheelyard on it
_SECONDS = {(Api, "_send"): 0.5, (Api, "upload"): 3, (Branch, "fetch"): 1, (Branch, "_push"): 2}


def shipped_matrix(scratch: Path) -> dict[str, bool]:
    matrix = confirmed_matrix(REPOSITORY / "matrix.yaml")
    plan = make_plan(matrix, PlanOptions(), CONTEXT)
    jobs, wanted = build_jobs_in(plan.jobs), plan.find_wanted()
    runs = [jobs[start : start + matrix.max_jobs] for start in range(0, len(jobs), matrix.max_jobs)]
    with GitHub(scratch).serving() as github, chdir(scratch), Clock().installed() as clock, _taking_time():
        os.environ.update(github.variables, GITHUB_ACTIONS="true")
        repository = github.new_repository()
        github.limits = limits = Limits()
        opened = partial(open_repository, repository.location, lambda event: None)
        longest = 0.0
        for number, run in enumerate(runs, start=1):
            assert not list(check_github_store(opened()))
            runner = partial(_runner, _jobs_and_shards(run), repository.location, limits)
            longest = max(longest, *clock.run_all([runner] * _JOBS_AT_ONCE))
            Publisher(opened()).pages.update(wanted=wanted)
            deploy(repository.location, github).ok()
            print(f"  run {number} of {len(runs)} ends after {clock.elapsed / 3600:.1f} hours", flush=True)
        published = len(Publisher(opened()).log.inventory().live_wheels)
    site = sum(path.stat().st_size for path in (scratch / "pages").rglob("*") if path.is_file())
    repository.git("gc", "--quiet")
    history = sum(path.stat().st_size for path in repository.folder.rglob("*.pack"))
    assets = list(map(len, repository.assets().values()))
    print(f"  {len(limits.requests):,} requests, at most {_peak(limits.requests, 3600)} in an hour")
    peaks = f"{_peak(limits.creations, 3600)} in an hour and {_peak(limits.creations, 60)} in a minute"
    print(f"  {len(limits.creations):,} of them create content, at most {peaks}")
    print(f"  {len(github.pushes):,} pushes, at most {_peak(github.pushes, 3600) / 60:.1f} a minute over an hour")
    print(f"  {sum(assets):,} assets in {len(assets)} releases, at most {max(assets)} in one")
    print(f"  the site has {format_size(site)}, and the branch's history {format_size(history)}")
    cells = sum(len(job.pythons) for job in jobs)
    return {
        f"all {cells:,} cells are published: {published:,}": published == cells,
        f"no request breaks a limit: {dict(limits.refusals)}": not limits.refusals,
        f"no job takes five hours to publish: {longest / 3600:.1f}": longest < 5 * 3600,
    }


def _jobs_and_shards(jobs: Sequence[BuildJob]) -> Iterator[tuple[BuildJob, int]]:
    for job in jobs:
        if job.shards > 1:
            yield from ((job, shard) for shard in range(1, job.shards + 1))
        yield job, 0


def _runner(queue: Iterator[tuple[BuildJob, int]], location: str, limits: Limits) -> float:
    """Publishes jobs and shards until none is left. Returns the seconds that the longest took."""
    longest = 0.0
    for job, shard in queue:
        started = time.time()
        time.sleep(_SECONDS_TO_START)
        folder = Path(f"{job.id}.{shard}")
        objects = [add_object(folder, job, f"{folder} {number}", sees_torch=not shard) for number in range(5)]
        for cell in () if shard else job.cells:
            add_built_wheel(folder, job, cell, objects=objects, requires=job.identity.pins)
        store = open_repository(location, lambda event: None)
        with postponed_unless_finished(PostponedBuild("1", job.id, folder.name, bool(shard), "", "", ""), store):
            assert publish(folder, [job], store).refusals == []
        if not shard:
            limits.refusal("POST")  # its attestation
        shutil.rmtree(folder)
        longest = max(longest, time.time() - started)
    return longest


@contextmanager
def _taking_time() -> Iterator[None]:
    def slowed(method: Callable[..., Any], seconds: float) -> Callable[..., Any]:
        def slow(*arguments: Any) -> Any:
            time.sleep(seconds)
            return method(*arguments)

        return slow

    with ExitStack() as stack:
        # Python 3.11 has one lock for all instances, which a publisher would hold while it sleeps.
        stack.enter_context(mock.patch.object(Api.description, "lock", nullcontext(), create=True))
        for (kind, name), seconds in _SECONDS.items():
            stack.enter_context(mock.patch.object(kind, name, slowed(getattr(kind, name), seconds)))
        yield


def _peak(times: Sequence[float], period: float) -> int:
    return max(bisect_left(times, start + period) - position for position, start in enumerate(times))
