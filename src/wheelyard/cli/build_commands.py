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
@click.option("--cells", "every_cell", is_flag=True, help="List every cell, and not only each package's totals.")
@json_option
def plan(config: CommandConfig, options: "PlanOptions", every_cell: bool, as_json: bool) -> None:
    """Show what is missing, and what building it would cost.

    A cell is one version of a package for one torch, CUDA, Python and CPU architecture. It is missing, published,
    failed, stale or skipped. Nothing is built. With --json, the output is a saved plan for `build --plan` and
    `publish --plan`.
    """
    from wheelyard.cli.plan_tables import describe_plan
    from wheelyard.plan.plan_file import plan_to_json
    from wheelyard.plan.resolution import solved_plan

    planned = config.plan(options)
    click.echo(plan_to_json(solved_plan(planned, config.context())) if as_json else describe_plan(planned, every_cell))


@click.command()
@config_options
@plan_options
@saved_plan_options
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="built",
    help="The folder to write the wheels, their records and the logs to. Default: built.",
)
@click.option(
    "--probe",
    is_flag=True,
    help="Find out quickly whether the selected cells would fail, whatever their state: "
    "do all of a build except compile the device code, and keep no wheel.",
)
@click.option(
    "--shard",
    type=Parsed("I/N", parse_shard),
    help="Compile only part I of N of each job's files, such as 1/3, and make no wheel. "
    "A later build takes the objects from the compiler cache or the store.",
)
@click.option(
    "--merge-cache",
    "shard_caches",
    multiple=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Before building, take the compiled objects from a shard's cache, or from a folder of caches. Repeatable.",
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
    """Build, repair and check the missing cells into a folder.

    Nothing is written to the store, so this needs no credential. `wheelyard publish` uploads the folder.
    """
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
    summary = Summary()
    folder = BuiltFolder(out.resolve())
    with showing_progress() as report:
        if plan_file:
            jobs, context = config.saved_jobs(plan_file, job_ids, options)
            jobs = runnable_jobs(jobs, context, report)
        else:
            names = (WheelName.find(wheel.name) for wheel in folder.path.glob("*.whl"))
            supplied = tuple(name.project for name in names if name)
            with_needs = options.with_needs or probe
            options = replace(options, reads_sdists=True, supplied=supplied, every_cell=probe, with_needs=with_needs)
            planned = config.plan(options)
            context = config.context()
            summary.add_left_alone(planned)
            for note in planned.notes:
                report(Notice(note))
            jobs, _ = with_solved_targets(runnable_jobs(planned.jobs, context, report), context)

        to_build = build_jobs_in(jobs)
        if shard_caches:
            merged = merge_caches(shard_caches, to_build, context)
            report(Notice(f"{merged} shard cache(s) were merged"))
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
    """Plan, build and publish, and print the pip command.

    This does the work of `build` and `publish` job by job, so what is finished is in the store even if the run is
    stopped.
    """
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
    summary.add_instructions(result.live, result.publication.in_store, config)
    summary.finish(as_json)


@click.command("gpu-test")
@click.argument(
    "paths", metavar="[WHEEL_OR_FOLDER]...", nargs=-1, default=["built"], type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--python",
    metavar="PATH",
    help="Test in the environment that has this Python or folder, and download nothing. "
    "The wheel must be installed there. Default: a new environment for each wheel.",
)
@config_options
@sandbox_options
@json_option
def gpu_test(paths: tuple[Path, ...], python: str | None, config: CommandConfig, as_json: bool) -> None:
    """Run the smoke tests of built wheels on this machine's GPU.

    Each WHEEL_OR_FOLDER is a wheel that `wheelyard build` wrote, or a folder of them. The default is the folder built.
    The result is written beside each wheel, for `publish` to record.
    """
    from wheelyard.environments.sandbox import require_sandbox
    from wheelyard.installer.inspection import find_interpreter
    from wheelyard.jobs.records import record_to_data
    from wheelyard.plan.named_environments import NamedEnvironments
    from wheelyard.plan.resolution import target_of
    from wheelyard.wheels.gpu_tests import run_gpu_test

    wheels = wheels_in(paths)
    context = config.context()
    context = replace(context, sandbox=replace(context.sandbox, may_download=not python))
    interpreter = Path(find_interpreter(python)) if python else None

    def recipe_for(cell: "Cell") -> "Recipe":
        return config.rules_for(cell.package).recipe_for(cell.axes)

    def target_for(cell: "Cell") -> "Target":
        environments = config.matrix.environments if config.has_matrix else {}
        return target_of(cell, context, NamedEnvironments(environments, context))

    with showing_progress() as report:
        require_sandbox(context, report)
        tests = [run_gpu_test(wheel, recipe_for, target_for, interpreter, context, report) for wheel in wheels]
    lines = [f"{test.filename} on {test.gpu}, driver {test.driver}: {test.error or 'passed'}" for test in tests]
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
    help="A group of GPU targets, such as 8.0,9.0, to assemble from the PTX of the oldest. Repeatable. "
    "Default: the groups in the recipe's `shared_ptx`.",
)
@click.option(
    "--file",
    "patterns",
    multiple=True,
    default=["*.cu"],
    metavar="PATTERN",
    help="Compare only the CUDA files whose paths match this glob pattern. Repeatable. Default: `*.cu`.",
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
    """Check that several GPU targets can share one PTX.

    This tests a recipe's `shared_ptx`. It compiles the CUDA files of the selected packages both ways, and fails unless
    each target gets the same machine code from the shared PTX as from its own.
    """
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
    sources = dict.fromkeys(
        f"{comparison.package} {comparison.version}: `checked_on: {comparison.checked_on}`"
        for comparison in comparisons
    )
    print_result(as_json, [*map(str, comparisons), *sources], comparisons=list(map(vars, comparisons)))
    if not all(comparison.is_identical for comparison in comparisons):
        raise SystemExit(1)
