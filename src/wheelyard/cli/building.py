"""The commands that start from the matrix."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.cli.options import (
    Parsed,
    json_option,
    limit_options,
    parse_shard,
    plan_options,
    saved_plan_options,
    wheels_in,
    yard_options,
)
from wheelyard.cli.progress import showing_progress
from wheelyard.cli.text import print_result
from wheelyard.cli.yard import DEFAULT_MATRIX, Yard
from wheelyard.model.events import Notice
from wheelyard.model.sources import WheelsSource

if TYPE_CHECKING:
    from wheelyard.model.cells import Cell
    from wheelyard.model.recipes import Recipe
    from wheelyard.plan.planner import PlanOptions
    from wheelyard.system.resources import Limits


@click.command()
@click.option(
    "--matrix", type=click.Path(path_type=Path), default=DEFAULT_MATRIX, metavar="FILE", help="Default: matrix.yaml."
)
@click.option("--github", is_flag=True, help="Also write the workflows, the noxfile and scripts/nox.")
@click.option("--source", metavar="URL", help="Where runners get wheelyard. Default: where this one came from.")
def init(matrix: Path, github: bool, source: str | None) -> None:
    """Write a starter matrix, and with --github all that builds it on GitHub Actions."""
    from wheelyard.ci.starter import write_starter

    for path in write_starter(matrix, github, source):
        click.echo(f"Wrote {path}")
        if path.name == "requirements.txt" and "file://" in path.read_text():
            click.echo("  It names a file of this machine. Change that to a URL that GitHub's runners can reach.")
    click.echo(
        "Next: name a bucket, as docs/github.md shows."
        if github
        else "Next: `wheelyard plan`, then `wheelyard release`."
    )


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix.yaml, for an editor."""
    from wheelyard.config.json_schema import matrix_schema

    click.echo(matrix_schema())


@click.command()
@yard_options
@plan_options
@json_option
def plan(yard: Yard, options: "PlanOptions", as_json: bool) -> None:
    """Show which cells are missing, published, failed, stale or skipped."""
    from wheelyard.cli.plan_view import describe_plan
    from wheelyard.plan.documents import plan_to_json

    click.echo((plan_to_json if as_json else describe_plan)(yard.plan(options)))


@click.command()
@yard_options
@plan_options
@saved_plan_options
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="built", help="Default: built.")
@click.option("--shard", type=Parsed("I/N", parse_shard), help="Only compile this slice into the compiler cache.")
@click.option(
    "--merge-cache",
    "shard_caches",
    multiple=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A shard's cache, or a folder of them, to take objects from; repeatable.",
)
@limit_options
@json_option
def build(
    yard: Yard,
    options: "PlanOptions",
    plan_file: Path | None,
    job_ids: tuple[str, ...],
    out: Path,
    shard: tuple[int, int] | None,
    shard_caches: tuple[Path, ...],
    limits: "Limits",
    as_json: bool,
) -> None:
    """Build, repair and check the missing cells into a folder."""
    from wheelyard.build.cells import BuildOptions
    from wheelyard.build.jobs import build_job, build_shard
    from wheelyard.build.shard_caches import merge_caches
    from wheelyard.cli.summaries import Summary
    from wheelyard.plan.documents import read_plan
    from wheelyard.plan.narrowing import selected_jobs
    from wheelyard.release.releasing import buildable_jobs
    from wheelyard.release.siblings import sibling_pages
    from wheelyard.wheels.built import BuiltFolder

    summary, folder = Summary(), BuiltFolder(out.resolve())
    with showing_progress() as report:
        if plan_file:
            saved, context = read_plan(plan_file, job_ids), yard.context()
            jobs = selected_jobs(saved.jobs, options)
            context = replace(context, mirrors=saved.mirrors.with_credentials_of(context.mirrors))
        else:
            planned, context = yard.plan(options), yard.context()
            jobs = list(planned.jobs)
            summary.add_left_alone(planned, jobs)
            for note in planned.notes:
                report(Notice(note))
        if shard_caches:
            report(Notice(f"{merge_caches(shard_caches, context.cache)} shard cache(s) were merged"))
        outcomes = []
        for job in buildable_jobs(jobs, context, report):
            build_options = BuildOptions(folder, limits, [] if plan_file else sibling_pages(job.channel, yard.ledger))
            if shard and not isinstance(job.source, WheelsSource):
                summary.add_shard(job, shard, build_shard(job, shard, build_options, context, report))
            else:
                outcomes += build_job(job, build_options, context, report)
    folder.create()
    summary.add_outcomes(outcomes)
    summary.finish(as_json)


@click.command()
@yard_options
@plan_options
@limit_options
@json_option
def release(yard: Yard, options: "PlanOptions", limits: "Limits", as_json: bool) -> None:
    """Plan, build and publish, and print the pip command."""
    from wheelyard.cli.summaries import Summary
    from wheelyard.release.releasing import published_wheels, release

    summary = Summary()
    with showing_progress() as report:
        planned = yard.plan(options)
        for note in planned.notes:
            report(Notice(note))
        result = release(planned.jobs, yard.ledger, limits, yard.context(), report)
    summary.add_left_alone(planned, planned.jobs)
    summary.add_outcomes(result.outcomes)
    summary.add_publication(result.publication)
    summary.add_instructions(published_wheels(yard.matrix, planned, yard.ledger), yard.store_url)
    summary.finish(as_json)


@click.command("gpu-test")
@click.argument(
    "places", metavar="[WHEEL_OR_FOLDER]...", nargs=-1, default=["built"], type=click.Path(exists=True, path_type=Path)
)
@click.option("--python", metavar="PATH", help="Use this environment, which has the wheel, and download nothing.")
@yard_options
@json_option
def gpu_test(places: tuple[Path, ...], python: str | None, yard: Yard, as_json: bool) -> None:
    """Run each built wheel's smoke test on this machine's GPU, and note the result for `publish`."""
    from wheelyard.client.environment import find_interpreter
    from wheelyard.model.documents import record_to_data
    from wheelyard.release.gpu_tests import run_gpu_test

    def recipe_for(cell: "Cell") -> "Recipe":
        return yard.rules_for(cell.package).recipe_for(vars(cell))

    wheels = wheels_in(places)
    interpreter = Path(find_interpreter(python)) if python else None
    with showing_progress() as report:
        tests = [run_gpu_test(wheel, recipe_for, interpreter, yard.context(), report) for wheel in wheels]
    lines = [f"{one.filename} on {one.gpu}, driver {one.driver}: {one.error or 'passed'}" for one in tests]
    print_result(as_json, lines, tests=[record_to_data(test) for test in tests])
    if not all(test.passed for test in tests):
        raise SystemExit(1)


COMMANDS = (init, schema, plan, build, release, gpu_test)
