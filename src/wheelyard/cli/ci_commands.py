"""`wheelyard ci`: the steps of the GitHub workflows. They pass plan.json between them."""

import json
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.cli.config import CommandConfig
from wheelyard.cli.options import config_options, plan_options, scope_option
from wheelyard.cli.output import printable, showing_progress
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.model.text import counted

if TYPE_CHECKING:
    from wheelyard.ci.scope import Scope
    from wheelyard.jobs.plans import Plan
    from wheelyard.plan.package_jobs import PlanOptions
    from wheelyard.store.github.store import GitHubStore

_job_option = click.option("--job", "job_id", required=True, metavar="ID", help="The id of the job in plan.json.")
_plan_sha256_option = click.option(
    "--plan-sha256",
    required=True,
    metavar="HASH",
    help="The SHA-256 of plan.json, as `ci plan` gave it to the job. Nothing is done if the file differs.",
)


@click.group()
def ci() -> None:
    """Run a step of the GitHub workflows.

    The workflows that `wheelyard init --github` writes call these commands. They pass plan.json and the folder built/
    between them, and write their results to GITHUB_OUTPUT and GITHUB_STEP_SUMMARY.
    """


@ci.command()
@config_options
@plan_options
@click.option("--dry-run", is_flag=True, help="Show the plan, but give the workflow no job to start.")
@click.option(
    "--stages",
    type=click.IntRange(2, 16),
    required=True,
    help="The number of stages that the workflow has. A job runs in a later stage than its shards and the jobs that it "
    "needs, and is left for a later run if there is none.",
)
@scope_option
def plan(config: CommandConfig, options: "PlanOptions", dry_run: bool, stages: int, scope: "Scope") -> None:
    """Save this run's plan, and give its jobs to the workflow."""
    from wheelyard.ci.fan_out import batches
    from wheelyard.ci.sessions import job_sessions
    from wheelyard.ci.steps import PLAN, staged
    from wheelyard.system.files import is_on_github, sha256_of

    if os.environ.get("GITHUB_ACTIONS") and config.store.hosting.is_local and not dry_run:
        raise InputError("a folder store would go with its runner; set the variable WHEELYARD_STORE to s3://BUCKET")
    max_jobs = options.max_jobs or config.matrix.max_jobs
    selection, notes = scope.narrowed(options.selection, config.matrix, config.context())
    is_scheduled = os.environ.get("GITHUB_EVENT_NAME") == "schedule"
    planned = config.plan(replace(options, max_jobs=max_jobs, selection=selection, is_scheduled=is_scheduled))
    planned, by_stage = staged(replace(planned, notes=(*notes, *planned.notes)), config.matrix, stages)
    _save(planned, "Plan (dry run)" if dry_run else "Plan", config)
    sessions = set(job_sessions(config.matrix))
    plan_sha256 = sha256_of(PLAN)
    for number, stage in enumerate(by_stage, start=1):
        output = "batches" if number == 1 else f"batches_{number}"
        started = [] if dry_run else batches(stage, sessions, plan_sha256)
        _append("GITHUB_OUTPUT", f"{output}={json.dumps(started)}\n")
    _append("GITHUB_OUTPUT", f"sha256={plan_sha256}\npages={json.dumps(is_on_github(config.locations.store))}\n")


@ci.command()
@click.argument("base", type=click.Path(path_type=Path))
@config_options
def preview(base: Path, config: CommandConfig) -> None:
    """Show what a pull request adds to the matrix.

    BASE is the matrix file as it was before the change. Of each package that has new or changed cells, this gives the
    workflow one cell to build, and the oldest and newest to probe. It reads no store.
    """
    from wheelyard.ci import fan_out
    from wheelyard.ci.sessions import job_sessions
    from wheelyard.ci.steps import changes_since
    from wheelyard.jobs.jobs import build_jobs_in

    planned = changes_since(base, config.matrix, config.context())
    _save(planned, "What this change would add", config)
    sessions = set(job_sessions(config.matrix))
    samples = [
        fan_out.workflow_input(fan_out.WorkflowJob(job), sessions)
        for job in build_jobs_in(planned.jobs)
        if job.is_selected
    ]
    _append("GITHUB_OUTPUT", f"jobs={json.dumps(samples)}\nprobes={json.dumps(fan_out.corner_probes(planned))}\n")


@ci.command()
@_job_option
@_plan_sha256_option
@config_options
def fetch(job_id: str, plan_sha256: str, config: CommandConfig) -> None:
    """Copy the wheels and objects that a job needs into built/.

    This is for a builder that cannot read the store.
    """
    from wheelyard.ci.steps import BUILT, job_of_this_run
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.supply.inputs import fetch_inputs
    from wheelyard.wheels.built import BuiltFolder

    out = BuiltFolder(BUILT)
    with showing_progress() as report:
        for job in build_jobs_in([job_of_this_run(job_id, plan_sha256)]):
            inputs = fetch_inputs(job, out, lambda: config.store, config.context(), report)
            for cell, reason in inputs.blocked.items():
                click.echo(f"blocked {cell.id}: {printable(reason)}")
    _append("GITHUB_OUTPUT", f"sha256={BuiltFolder(out.needs).digest()}\n")


@ci.command()
@config_options
def digest(config: CommandConfig) -> None:
    """Give the workflow the digests of built/.

    One digest covers the build, and one the GPU tests. Later steps check the artifact against them, since any job can
    replace an artifact, but not another job's outputs.
    """
    from wheelyard.ci.steps import BUILT
    from wheelyard.wheels.built import BuiltFolder

    built = BuiltFolder(BUILT)
    _append("GITHUB_OUTPUT", f"built={built.digest()}\ntests={built.tests_digest()}\n")


@ci.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.argument("sha256")
@config_options
def verify(path: Path, sha256: str, config: CommandConfig) -> None:
    """Fail unless a downloaded artifact is what its job made.

    PATH is the downloaded file or folder. SHA256 is the digest that `ci plan`, `ci fetch` or `ci digest` gave for it.
    """
    from wheelyard.ci.steps import require_digest

    require_digest(path, sha256)


@ci.command()
@_job_option
@_plan_sha256_option
@click.option(
    "--built-sha256",
    required=True,
    metavar="HASH",
    help="The digest that `ci digest` gave for the build. It is empty if the build left nothing.",
)
@click.option(
    "--tests-sha256",
    metavar="HASH",
    default="",
    help="The digest that `ci digest` gave for the GPU tests. Default: empty, for a job that ran none.",
)
@click.option("--shard", is_flag=True, help="Publish only compiled objects, because the build was a shard.")
@click.option(
    "--name",
    metavar="NAME",
    help="The job's name in its artifacts. "
    "With it, a build that a store on GitHub cannot take now is left for `ci resume`.",
)
@config_options
def publish(
    job_id: str,
    plan_sha256: str,
    built_sha256: str,
    tests_sha256: str,
    shard: bool,
    name: str | None,
    config: CommandConfig,
) -> None:
    """Publish built/ for one job, and record its unfinished cells."""
    from wheelyard.ci.postponed import PostponedBuild, postponed_unless_finished
    from wheelyard.ci.steps import job_of_this_run, publish_job
    from wheelyard.cli.summaries import print_publication
    from wheelyard.publish.built_folders import FolderPublisher
    from wheelyard.store.github.store import GitHubStore

    job = config.with_own_urls(job_of_this_run(job_id, plan_sha256))
    with showing_progress() as report, ExitStack() as stack:
        run_id = os.environ.get("GITHUB_RUN_ID")
        if isinstance(config.store, GitHubStore) and run_id and name and built_sha256:
            build = PostponedBuild(run_id, job_id, name, shard, plan_sha256, built_sha256, tests_sha256)
            stack.enter_context(postponed_unless_finished(build, config.store))
        publisher = FolderPublisher(config.publisher, config.context(), report)
        publication = publish_job(job, (built_sha256, tests_sha256), shard, publisher)
    if ours := [wheel for wheel in publication.in_store if not wheel.is_vendors]:
        Path("SHA256SUMS").write_text("".join(f"{wheel.sha256}  {wheel.filename}\n" for wheel in ours))
        _append("GITHUB_OUTPUT", "checksums=SHA256SUMS\n")
    print_publication(publication, config, as_json=False)


@ci.command()
@config_options
def resume(config: CommandConfig) -> None:
    """Publish the builds that earlier runs could not.

    They are taken from those runs' artifacts. This does nothing unless the store is on GitHub.
    """
    from wheelyard.ci.postponed import publish_postponed
    from wheelyard.publish.built_folders import FolderPublisher
    from wheelyard.store.github.store import GitHubStore

    if isinstance(config.store, GitHubStore):
        with showing_progress() as report:
            publisher = FolderPublisher(config.publisher, config.context(), report)
            for publication in publish_postponed(config.store, publisher):
                for line in (
                    *(f"{wheel.filename}: {result}" for wheel, result in publication.wheels),
                    *publication.refusals,
                ):
                    click.echo(printable(line))


@ci.command()
@_plan_sha256_option
@config_options
def summary(plan_sha256: str, config: CommandConfig) -> None:
    """Rebuild the pages with the plan's missing cells, and summarise how its jobs ended.

    This fails if a planned cell has no wheel, or if an index could not be reached.
    """
    from wheelyard.ci.steps import plan_of_this_run, summary_of_run
    from wheelyard.publish.page_writer import PageWriter
    from wheelyard.store.record_log import RecordLog

    planned = plan_of_this_run(plan_sha256)
    log = RecordLog(config.store.records, trust_snapshots=False)
    PageWriter(log, config.store, config.stated_url).update(everything=True, wanted=planned.find_wanted())
    text, problems = summary_of_run(planned, log, config.url_for_users)
    _append("GITHUB_STEP_SUMMARY", text)
    if problems:
        raise WheelyardError(f"{counted(len(problems), 'problem')}, which the summary lists. The first: {problems[0]}")


@ci.command()
@config_options
def site(config: CommandConfig) -> None:
    """Pack the site of a store on GitHub as artifact.tar, for Pages.

    This fails if a page would link a wheel that the releases lack.
    """
    from wheelyard.publish.deploying import pack_site

    _append("GITHUB_OUTPUT", f"commit={pack_site(_github_store(config), Path('artifact.tar')) or ''}\n")


@ci.command()
@click.option("--commit", required=True, metavar="HASH", help="The commit that `ci site` gave.")
@click.option("--artifact-id", required=True, type=int, help="The id of the artifact that holds artifact.tar.")
@config_options
def deploy(commit: str, artifact_id: int, config: CommandConfig) -> None:
    """Deploy the packed site to Pages, and read it back.

    This fails unless Pages then serves that very commit.
    """
    from wheelyard.publish import deploying

    _append("GITHUB_OUTPUT", f"url={deploying.deploy(_github_store(config), commit, artifact_id)}/\n")


def _github_store(config: CommandConfig) -> "GitHubStore":
    from wheelyard.store.github.store import GitHubStore

    if not isinstance(config.store, GitHubStore):
        raise InputError("only a store on GitHub is deployed to Pages; give --store github://OWNER/REPO")
    return config.store


def _save(planned: "Plan", heading: str, config: CommandConfig) -> None:
    from wheelyard.ci.run_summaries import plan_summary
    from wheelyard.ci.steps import save_plan

    _append("GITHUB_STEP_SUMMARY", plan_summary(save_plan(planned, config.context()), heading))


def _append(variable: str, text: str) -> None:
    """Appends text to the file that one of GitHub's variables names, and prints it for the log."""
    click.echo(text, nl=False)
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)
