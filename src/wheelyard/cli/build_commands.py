"""The commands that plan and build the matrix's cells."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.cli.config import CommandConfig
from wheelyard.cli.options import (
    Parsed,
    config_options,
    json_option,
    limit_options,
    parse_shard,
    plan_options,
    sandbox_options,
    saved_plan_options,
    wheels_in,
)
from wheelyard.cli.output import print_result, showing_progress
from wheelyard.model.errors import InputError
from wheelyard.model.gpus import parse_gpus
from wheelyard.model.reports import Notice
from wheelyard.model.wheel_names import WheelName

if TYPE_CHECKING:
    from wheelyard.jobs.recipes import Recipe
    from wheelyard.jobs.targets import Target
    from wheelyard.model.cells import Cell
    from wheelyard.plan.package_jobs import PlanOptions
    from wheelyard.system.resources import Limits


@click.command()
@config_options
@plan_options
@json_option
def plan(config: CommandConfig, options: "PlanOptions", as_json: bool) -> None:
    """Show which cells are missing, published, failed, stale or skipped."""
    from wheelyard.cli.summaries import describe_plan
    from wheelyard.plan.plan_file import plan_to_json
    from wheelyard.plan.resolution import solved_plan

    planned = config.plan(options)
    click.echo(plan_to_json(solved_plan(planned, config.context())) if as_json else describe_plan(planned))


@click.command()
@config_options
@plan_options
@saved_plan_options
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="built", help="Default: built.")
@click.option("--probe", is_flag=True, help="Do all but compile device code, to see if each selected cell would fail.")
@click.option("--shard", type=Parsed("I/N", parse_shard), help="Only compile this slice into the compiler cache.")
@click.option(
    "--merge-cache",
    "shard_caches",
    multiple=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A shard's cache, or a folder of them, to take objects from; repeatable.",
)
@limit_options
@sandbox_options
@json_option
def build(
    config: CommandConfig,
    options: "PlanOptions",
    plan_file: Path | None,
    job_ids: tuple[str, ...],
    out: Path,
    probe: bool,
    shard: tuple[int, int] | None,
    shard_caches: tuple[Path, ...],
    limits: "Limits",
    as_json: bool,
) -> None:
    """Build, repair and check the missing cells into a folder."""
    from wheelyard.builder.compiler_cache import merge_caches
    from wheelyard.builder.workspace import Shard
    from wheelyard.cli.summaries import Summary
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.plan.resolution import with_solved_targets
    from wheelyard.releasing import LocalRunner
    from wheelyard.supply.job_runner import compile_shard, runnable_jobs, supply_job
    from wheelyard.wheels.built import BuiltFolder

    if probe and (shard or shard_caches):
        raise InputError("a probe compiles no kernels, so it takes neither --shard nor --merge-cache")
    summary, folder = Summary(), BuiltFolder(out.resolve())
    with showing_progress() as report:
        if plan_file:
            jobs, context = config.saved_jobs(plan_file, job_ids, options)
            jobs = runnable_jobs(jobs, context, report)
        else:
            supplied = tuple(
                name.project for wheel in folder.path.glob("*.whl") if (name := WheelName.find(wheel.name))
            )
            options = replace(options, reads_sdists=True, supplied=supplied, every_cell=probe)
            planned, context = config.plan(replace(options, with_needs=options.with_needs or probe)), config.context()
            summary.add_left_alone(planned)
            for note in planned.notes:
                report(Notice(note))
            jobs, _ = with_solved_targets(runnable_jobs(planned.jobs, context, report), context)
        if shard_caches:
            report(Notice(f"{merge_caches(shard_caches, build_jobs_in(jobs), context)} shard cache(s) were merged"))

        to_build = build_jobs_in(jobs)
        for package in sorted({job.package for job in jobs} - {job.package for job in to_build}):
            report(Notice(f"{package} has its vendor's wheels, which `release` or `publish --plan` lists"))
        runner = LocalRunner(lambda: config.store, limits, context, report, searches_store=not plan_file)
        if probe:
            summary.add_probes(runner.probe(to_build, folder))
        else:
            outcomes = []
            for job in to_build:
                if shard and job.is_selected:
                    summary.add_shard(job, shard, compile_shard(runner.work_on(job, folder), Shard(*shard)))
                else:
                    outcomes += supply_job(runner.work_on(job, folder))
            folder.create()
            summary.add_outcomes(outcomes)
    summary.finish(as_json)


@click.command()
@config_options
@plan_options
@limit_options
@sandbox_options
@json_option
def release(config: CommandConfig, options: "PlanOptions", limits: "Limits", as_json: bool) -> None:
    """Plan, build and publish, and print the pip command."""
    from wheelyard.cli.summaries import Summary
    from wheelyard.releasing import LocalRunner, release

    summary = Summary()
    with showing_progress() as report:
        planned = config.plan(replace(options, reads_sdists=True))
        for note in planned.notes:
            report(Notice(note))
        result = release(planned, config.publisher, LocalRunner(lambda: config.store, limits, config.context(), report))
    summary.add_left_alone(planned)
    summary.add_outcomes(result.outcomes)
    summary.add_publication(result.publication)
    summary.add_instructions(result.live, config.url_for_users)
    summary.finish(as_json)


@click.command("gpu-test")
@click.argument(
    "paths", metavar="[WHEEL_OR_FOLDER]...", nargs=-1, default=["built"], type=click.Path(exists=True, path_type=Path)
)
@click.option("--python", metavar="PATH", help="Use this environment, which has the wheel, and download nothing.")
@config_options
@sandbox_options
@json_option
def gpu_test(paths: tuple[Path, ...], python: str | None, config: CommandConfig, as_json: bool) -> None:
    """Run each built wheel's smoke test on this machine's GPU, and note the result for `publish`."""
    from wheelyard.environments.sandbox import require_sandbox
    from wheelyard.installer.inspection import find_interpreter
    from wheelyard.jobs.records import record_to_data
    from wheelyard.plan.named_environments import NamedEnvironments
    from wheelyard.plan.resolution import target_of
    from wheelyard.wheels.gpu_tests import run_gpu_test

    def recipe_for(cell: "Cell") -> "Recipe":
        return config.rules_for(cell.package).recipe_for(cell.axes)

    def target_for(cell: "Cell") -> "Target":
        return target_of(
            cell, context, NamedEnvironments(config.matrix.environments if config.has_matrix else {}, context)
        )

    wheels, context = wheels_in(paths), config.context()
    interpreter = Path(find_interpreter(python)) if python else None
    context = replace(context, sandbox=replace(context.sandbox, may_download=not python))
    with showing_progress() as report:
        require_sandbox(context, report)
        tests = [run_gpu_test(wheel, recipe_for, target_for, interpreter, context, report) for wheel in wheels]
    lines = [f"{one.filename} on {one.gpu}, driver {one.driver}: {one.error or 'passed'}" for one in tests]
    print_result(as_json, lines, tests=[record_to_data(test) for test in tests])
    if not all(test.passed for test in tests):
        raise SystemExit(1)


@click.command("check-ptx")
@config_options
@plan_options
@click.option(
    "--targets",
    "groups",
    multiple=True,
    type=Parsed("A,B", parse_gpus),
    help="GPU targets to assemble from the oldest one's PTX; repeatable. Default: those of the recipe's `shared_ptx`.",
)
@click.option(
    "--file", "patterns", multiple=True, default=["*.cu"], metavar="PATTERN", help="Only these CUDA files; repeatable."
)
@limit_options
@sandbox_options
@json_option
def check_ptx(
    config: CommandConfig,
    options: "PlanOptions",
    groups: tuple[tuple[str, ...], ...],
    patterns: tuple[str, ...],
    limits: "Limits",
    as_json: bool,
) -> None:
    """Check that GPU targets get the same machine code from one PTX as each does from its own."""
    from wheelyard.builder.ptx_check import Comparison, compare_code, jobs_to_check
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.plan.planner import make_plan
    from wheelyard.plan.resolution import with_solved_targets
    from wheelyard.supply.job_runner import runnable_jobs

    context = config.context()
    comparisons: list[Comparison] = []
    with showing_progress() as report:
        planned = runnable_jobs(make_plan(config.matrix, options, context).jobs, context, report)
        jobs, _ = with_solved_targets(jobs_to_check(build_jobs_in(planned), groups), context)
        for job in build_jobs_in(jobs):
            comparisons += compare_code(job, patterns, limits, context, report)
    sources = dict.fromkeys(f"{one.package} {one.version}: `checked_on: {one.checked_on}`" for one in comparisons)
    print_result(as_json, [*map(str, comparisons), *sources], comparisons=list(map(vars, comparisons)))
    if not all(one.is_identical for one in comparisons):
        raise SystemExit(1)


COMMANDS = (plan, build, release, gpu_test, check_ptx)
