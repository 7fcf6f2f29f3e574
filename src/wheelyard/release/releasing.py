"""Builds jobs and publishes each as soon as it is done."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.build.cells import BuildOptions
from wheelyard.build.container import find_engine
from wheelyard.build.jobs import Outcome, build_job, can_build_here, require_sources
from wheelyard.config.matrix import Matrix
from wheelyard.diagnose.blame import blame
from wheelyard.model.errors import MachineError, ProgramError, StoreError, WheelyardError
from wheelyard.model.events import Notice, Reporter
from wheelyard.model.plans import Job, Plan
from wheelyard.model.records import WheelRecord
from wheelyard.publish.folders import Publication, publish_folder
from wheelyard.publish.pages import update_pages
from wheelyard.release.gpu_tests import run_gpu_test
from wheelyard.release.siblings import sibling_pages
from wheelyard.store.ledger import Ledger
from wheelyard.store.listings import listings_of
from wheelyard.system.context import Context
from wheelyard.system.resources import Limits
from wheelyard.wheels.built import BuiltFolder

_RUNS_KEPT_SECONDS = 30 * 24 * 3600


@dataclass
class ReleaseResult:
    outcomes: list[Outcome] = field(default_factory=list)
    publication: Publication = field(default_factory=Publication)


def buildable_jobs(jobs: Sequence[Job], context: Context, report: Reporter) -> list[Job]:
    """Those that this machine can build, once their sources are known to exist."""
    here = [job for job in jobs if can_build_here(job)]
    if others := sorted({job.arch for job in jobs if not can_build_here(job)}):
        message = f"{len(jobs) - len(here)} job(s) need a Linux machine with an {others[0]} CPU"
        if not here:
            raise MachineError(f"{message}; run this there")
        report(Notice(f"{message}, and are left out"))
    for container in {job.container for job in here if job.builder == "cibuildwheel"}:
        find_engine(container)
    require_sources(here, context.mirrors)
    return here


def release(jobs: Sequence[Job], ledger: Ledger, limits: Limits, context: Context, report: Reporter) -> ReleaseResult:
    result = ReleaseResult()
    jobs = buildable_jobs(jobs, context, report)
    for job in jobs:
        out = BuiltFolder(_new_run_folder(job, context))
        outcomes = build_job(job, BuildOptions(out, limits, sibling_pages(job.channel, ledger)), context, report)
        result.outcomes += outcomes
        if job.require_gpu_test:
            _test_on_gpu(job, out, context, report)
        try:
            publication = publish_folder(out, [job], ledger, context, report)
        except StoreError as error:
            raise StoreError(f"{error}. The wheels are kept; go on with `wheelyard publish {out.path}`") from None
        result.publication.wheels += publication.wheels
        result.publication.refusals += [f"{refusal}. It is kept in {out.path}" for refusal in publication.refusals]
        for record, _ in publication.wheels:
            out.remove_wheel(record)
    if not jobs:
        update_pages(ledger)  # the last run may have died between its records and its pages
    return result


def published_wheels(matrix: Matrix, plan: Plan, ledger: Ledger) -> list[WheelRecord]:
    """The store's wheels for the plan's cells, the newest build last."""
    cells = {one.cell for one in plan.cells}
    names = {cell.package for cell in cells}
    records = [
        one
        for package in matrix.packages
        if package.name in names
        for one in ledger.of_project(package.rules.distribution)
    ]
    wheels = [one.wheel for one in listings_of(records) if one.wheel.cell in cells and one.yanked is None]
    return sorted(wheels, key=lambda wheel: wheel.inputs.build_number)


def _new_run_folder(job: Job, context: Context) -> Path:
    """Logs, and any wheel that could not be published, stay here for a month."""
    runs = context.cache.root / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    with context.cache.lock("runs"):
        for old in runs.iterdir():
            if time.time() - old.stat().st_mtime > _RUNS_KEPT_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"{job.package}-{time.strftime('%Y%m%d')}-", dir=runs))


def _test_on_gpu(job: Job, out: BuiltFolder, context: Context, report: Reporter) -> None:
    for wheel in sorted(out.path.glob("*.whl")):
        try:
            run_gpu_test(wheel, lambda cell: job.recipe, None, context, report)
        except WheelyardError as error:  # the wheel is then held back, and kept
            report(Notice(str(blame(error) if isinstance(error, ProgramError) else error)))
