"""`wheelyard ci`: the steps of the GitHub workflows. They pass plan.json between them."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.cli.options import plan_options, yard_options
from wheelyard.cli.progress import showing_progress
from wheelyard.cli.yard import Yard
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.model.words import counted
from wheelyard.system.files import sha256_of

if TYPE_CHECKING:
    from wheelyard.model.plans import Plan
    from wheelyard.plan.planner import PlanOptions

_PLAN = Path("plan.json")


@click.group()
def ci() -> None:
    """The steps of the GitHub workflows."""


@ci.command()
@yard_options
@plan_options
@click.option("--dry-run", is_flag=True, help="Show the plan, and start no job.")
def plan(yard: Yard, options: "PlanOptions", dry_run: bool) -> None:
    """Save the plan for this run, and give its jobs to the workflow."""
    from wheelyard.ci.fan_out import batches, require_gpu_runners

    if os.environ.get("GITHUB_ACTIONS") and not (dry_run or yard.ledger.store.is_bucket):
        raise InputError("a folder store would go with its runner; set the variable WHEELYARD_STORE to s3://BUCKET")
    planned = yard.plan(replace(options, max_jobs=options.max_jobs or yard.matrix.max_jobs))
    require_gpu_runners(planned.jobs)
    _save(planned, "Plan (dry run)" if dry_run else "Plan")
    started = [] if dry_run else batches(planned.jobs, yard.matrix, sha256_of(_PLAN))
    _append("GITHUB_OUTPUT", f"batches={json.dumps(started)}\n")


@ci.command()
@click.argument("base", type=click.Path(path_type=Path))
@yard_options
def preview(base: Path, yard: Yard) -> None:
    """Show what the matrix adds to the one at BASE, and pick one cell of each such package. Reads no store."""
    from wheelyard.ci import fan_out
    from wheelyard.config.matrix import read_matrix
    from wheelyard.plan.planner import plan_of_everything

    try:
        before = plan_of_everything(read_matrix(base), yard.context()).jobs
    except InputError:
        before = ()  # the change may be the very one that adds or mends it
    planned = fan_out.preview(plan_of_everything(yard.matrix, yard.context()), before)
    _save(planned, "What this change would add")
    _append("GITHUB_OUTPUT", f"jobs={json.dumps(fan_out.workflow_jobs(planned.jobs, yard.matrix))}\n")


@ci.command()
@click.option("--job", "job_id", required=True, metavar="ID")
@click.option("--plan-sha256", metavar="HASH", help="What `ci plan` said of plan.json.")
@yard_options
def publish(job_id: str, plan_sha256: str | None, yard: Yard) -> None:
    """Publish built/ for one job, and record the cells that it left unfinished."""
    from wheelyard.cli.summaries import print_publication
    from wheelyard.plan.documents import read_plan
    from wheelyard.publish.folders import publish_folder
    from wheelyard.publish.unfinished import record_unfinished
    from wheelyard.wheels.built import BuiltFolder

    if plan_sha256 and sha256_of(_PLAN) != plan_sha256:  # any job of a run can replace an artifact
        raise WheelyardError(f"{_PLAN} is not the plan that this run made, so nothing is published")
    (job,) = read_plan(_PLAN, (job_id,)).jobs
    with showing_progress() as report:
        publication = publish_folder(BuiltFolder(Path("built")), [job], yard.ledger, yard.context(), report)
    publication.failures += record_unfinished(job, publication, yard.ledger)
    if ours := [wheel for wheel in publication.in_store if not wheel.is_vendors]:
        Path("SHA256SUMS").write_text("".join(f"{wheel.sha256}  {wheel.filename}\n" for wheel in ours))
        _append("GITHUB_OUTPUT", "checksums=SHA256SUMS\n")
    print_publication(publication, yard.store_url, as_json=False)


@ci.command()
@yard_options
def summary(yard: Yard) -> None:
    """Sum up how the plan's jobs ended. Fails if a cell has no wheel, or an index could not be reached."""
    from wheelyard.ci.summaries import ends_of, run_summary
    from wheelyard.model.records import WheelRecord
    from wheelyard.plan.documents import read_plan

    planned = read_plan(_PLAN)
    projects = {job.recipe.distribution for job in planned.jobs}
    records = [record for name in projects for record in yard.ledger.of_project(name)]
    ends = ends_of(planned.jobs, records)
    _append("GITHUB_STEP_SUMMARY", run_summary(ends, yard.store_url))
    failed = [f"{cell.id} has no wheel" for cell, end in ends.items() if not isinstance(end, WheelRecord)]
    if problems := [*planned.unreachable, *failed]:
        raise WheelyardError(f"{counted(len(problems), 'problem')}, which the summary lists. The first: {problems[0]}")


def _save(planned: "Plan", heading: str) -> None:
    from wheelyard.ci.summaries import plan_summary
    from wheelyard.plan.documents import plan_to_json

    _PLAN.write_text(plan_to_json(planned))
    _append("GITHUB_STEP_SUMMARY", plan_summary(planned, heading))


def _append(variable: str, text: str) -> None:
    """To the file that GitHub names, and to the log."""
    click.echo(text, nl=False)
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)


COMMANDS = (ci,)
