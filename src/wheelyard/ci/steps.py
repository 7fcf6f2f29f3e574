"""Carries out the steps of a workflow run, which pass plan.json and built/ between them, each with its digest."""

from dataclasses import replace
from pathlib import Path

from wheelyard.ci.fan_out import WorkflowJob, in_stages, preview, require_gpu_runners, within_output_limit
from wheelyard.ci.run_summaries import results_of, run_summary
from wheelyard.ci.sessions import job_sessions
from wheelyard.config.matrix import Matrix
from wheelyard.jobs.jobs import BuildJob, Job, build_jobs_in
from wheelyard.jobs.plans import Plan
from wheelyard.jobs.records import WheelRecord
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.plan.expansion import confirmed_matrix
from wheelyard.plan.package_jobs import PlanOptions
from wheelyard.plan.plan_file import jobs_named, plan_to_json, read_plan
from wheelyard.plan.planner import all_jobs, make_plan
from wheelyard.plan.resolution import solved_plan
from wheelyard.publish.built_folders import FolderPublisher
from wheelyard.publish.object_uploads import upload_objects
from wheelyard.publish.publisher import Publication
from wheelyard.store.record_log import RecordLog
from wheelyard.supply.inputs import why_blocked
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

PLAN, BUILT = Path("plan.json"), Path("built")
_REPLACED = "is not what its job made; another job of this run may have replaced it"


def staged(plan: Plan, matrix: Matrix, stages: int) -> tuple[Plan, list[list[WorkflowJob]]]:
    """Returns the plan without the jobs that this run has no room for, and the jobs of each stage."""
    require_gpu_runners(plan.jobs)
    fitting = within_output_limit(plan.jobs, stages, set(job_sessions(matrix)))
    by_stage = in_stages(fitting, stages)
    jobs = tuple(workflow_job.job for stage in by_stage for workflow_job in stage if not workflow_job.shard)
    left_out = {
        "GitHub passes on no more jobs and shards": len(plan.jobs) - len(fitting),
        "they need jobs of this run's last stage": len(fitting) - len(jobs),
    }
    notes = [f"{count:,} job(s) are left for later runs, because {why}" for why, count in left_out.items() if count]
    return replace(plan, jobs=jobs, notes=(*plan.notes, *notes)), by_stage


def changes_since(base: Path, matrix: Matrix, context: Context) -> Plan:
    """Returns a preview plan of what the matrix adds to the one at `base`."""
    try:
        before = all_jobs(confirmed_matrix(base), PlanOptions(), context)
    except InputError:
        before = []  # the change may be the very one that adds or fixes it
    return preview(make_plan(matrix, PlanOptions(share_objects=False), context), before)


def save_plan(plan: Plan, context: Context) -> Plan:
    plan = solved_plan(plan, context)
    PLAN.write_text(plan_to_json(plan))
    return plan


def plan_of_this_run(plan_sha256: str) -> Plan:
    if sha256_of(PLAN) != plan_sha256:
        raise WheelyardError(f"{PLAN} is not the plan that this run made, so nothing was done")
    return read_plan(PLAN)


def job_of_this_run(job_id: str, plan_sha256: str) -> Job:
    return jobs_named(plan_of_this_run(plan_sha256), [job_id], PLAN)[0]


def require_digest(path: Path, sha256: str) -> None:
    actual = BuiltFolder(path).digest() if path.is_dir() else sha256_of(path)
    if actual != sha256:
        raise WheelyardError(f"{path} {_REPLACED}")


def publish_job(job: Job, digests: tuple[str, str], is_shard: bool, publisher: FolderPublisher) -> Publication:
    """Publishes built/ if it matches `digests`, which the job reported for its build and for its GPU tests."""
    built = BuiltFolder(BUILT)
    if (built.digest(), built.tests_digest()) != digests:
        publication = Publication(refusals=[f"{BUILT} {_REPLACED}"])
    elif is_shard:
        log, store = publisher.publisher.log, publisher.publisher.store
        publication = Publication(objects=upload_objects(built, build_jobs_in([job]), set(), log, store.files))
    else:
        publication = publisher.publish(built, [job])
    if isinstance(job, BuildJob) and not is_shard:
        publisher.record_unfinished(job, publication)
    return publication


def summary_of_run(plan: Plan, log: RecordLog, store_url: str) -> tuple[str, list[str]]:
    """Returns the run's summary as Markdown, and the problems that make the run a failure."""
    results = results_of(plan.jobs, log.inventory_of(*(job.recipe.distribution for job in plan.jobs)))
    problems = list(plan.unreachable)
    blocked = {}
    for job in plan.jobs:
        for cell in job.cells:
            if isinstance(results[cell], WheelRecord):
                continue
            problems.append(f"{cell.id} has no wheel")
            if why := why_blocked(job, cell, log):
                blocked[cell] = why
    return run_summary(results, blocked, log, store_url), problems
