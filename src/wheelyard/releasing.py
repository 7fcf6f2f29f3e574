"""Runs a plan's jobs on this machine, for `build` and `release`. A release publishes each job as soon as it is done."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelyard.builder.cell_work import JobWork
from wheelyard.diagnose.blame import blame
from wheelyard.jobs.jobs import BuildJob, Job
from wheelyard.jobs.plans import Plan
from wheelyard.jobs.records import WheelRecord
from wheelyard.model.errors import ProgramError, StoreError, WheelyardError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.plan.resolution import with_solved_targets
from wheelyard.publish.built_folders import FolderPublisher
from wheelyard.publish.publisher import Publication, Publisher
from wheelyard.supply.inputs import OpenStore, fetch_inputs
from wheelyard.supply.job_runner import Outcome, probe_job, runnable_jobs, supply_job
from wheelyard.system.processes import Context
from wheelyard.system.resources import Limits
from wheelyard.wheels.built import BuiltFolder
from wheelyard.wheels.gpu_tests import run_gpu_test

_RUNS_KEPT_SECONDS = 30 * 24 * 3600


@dataclass
class ReleaseResult:
    outcomes: list[Outcome] = field(default_factory=list)
    publication: Publication = field(default_factory=Publication)
    live: list[WheelRecord] = field(default_factory=list)  # the wheels of the plan's cells, old and new


@dataclass(frozen=True)
class LocalRunner:
    """Fetches each job's inputs just before the job runs."""

    open_store: OpenStore
    limits: Limits
    context: Context
    report: Reporter
    searches_store: bool = True  # for requirements that the plan does not know of; a saved plan is complete

    def work_on(self, job: BuildJob, out: BuiltFolder) -> JobWork:
        out.create()
        inputs = fetch_inputs(job, out, self.open_store, self.context, self.report)
        if self.searches_store:
            inputs = replace(inputs, find_links=self.open_store().find_links(job.channel))
        return JobWork(job, inputs, out, self.limits, self.context, self.report)

    def probe(self, jobs: Sequence[BuildJob], logs: BuiltFolder) -> list[Outcome]:
        with self.context.cache.scratch() as scratch:
            out = BuiltFolder(scratch / "probes")
            return [outcome for job in jobs for outcome in probe_job(self.work_on(job, out), logs)]


def release(plan: Plan, publisher: Publisher, runner: LocalRunner) -> ReleaseResult:
    context, report = runner.context, runner.report
    result = ReleaseResult()
    jobs, _ = with_solved_targets(runnable_jobs(plan.jobs, context, report), context)
    publisher.pages.update()  # finishes the pages of a run that died
    for job in jobs:
        out = BuiltFolder(_new_run_folder(job, context))
        if isinstance(job, BuildJob):
            result.outcomes += supply_job(runner.work_on(job, out))
            if job.require_gpu_test:
                _test_on_gpu(job, out, context, report)
        try:
            publication = FolderPublisher(publisher, context, report).publish(out, [job])
        except StoreError as error:
            raise StoreError(f"{error}. The wheels are kept; go on with `wheelyard publish {out.path}`") from None
        for wheel, _ in publication.wheels:
            out.remove_wheel(wheel)
        shutil.rmtree(out.objects, ignore_errors=True)
        result.publication.wheels += publication.wheels
        result.publication.refusals += [f"{refusal}. It is kept in {out.path}" for refusal in publication.refusals]
        result.publication.notes += publication.notes
        result.publication.objects += publication.objects
    cells = {planned.cell for planned in plan.cells}
    result.live = [wheel for wheel in publisher.log.inventory_of(*plan.projects).live_wheels if wheel.cell in cells]
    result.publication.notes += publisher.make_current(result.live)  # an environment may go back to an earlier torch
    publisher.pages.update(wanted=plan.find_wanted())  # last, so that a first run that is stopped leaves no store
    return result


def _new_run_folder(job: Job, context: Context) -> Path:
    """Makes a folder for a job's logs and any wheel that cannot be published, and deletes those over a month old."""
    runs = context.cache.root / "runs"
    with context.cache.lock("runs"):
        runs.mkdir(exist_ok=True)
        for folder in runs.iterdir():
            if time.time() - folder.stat().st_mtime > _RUNS_KEPT_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"{job.package}-{time.strftime('%Y%m%d')}-", dir=runs))


def _test_on_gpu(job: BuildJob, out: BuiltFolder, context: Context, report: Reporter) -> None:
    for wheel in sorted(out.path.glob("*.whl")):
        try:
            run_gpu_test(wheel, lambda cell: job.recipe, lambda cell: job.target, None, context, report)
        except WheelyardError as error:  # the wheel is then held back, and kept
            report(Notice(str(blame(error) if isinstance(error, ProgramError) else error)))
