"""The options that several commands share. Most decorators here gather their options into one argument."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial, wraps
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wheelyard.cli.config import CommandConfig
from wheelyard.model.axes import AXIS_PARSERS, CHANNEL_AXES, Selection, is_range, parse_choice
from wheelyard.model.errors import InputError
from wheelyard.model.gpus import parse_gpus
from wheelyard.model.text import parse_size

if TYPE_CHECKING:
    from wheelyard.jobs.jobs import Builder

Function = Callable[..., Any]

_SELECTOR_HELP = {
    "package": "Select only this package, such as flash-attn.",
    "version": "Select only this version of a package, such as 2.8.3, or a range, such as '>=2.8'.",
    "cuda": "Select only this CUDA version, such as 12.8, or a range, such as '<13'.",
    "torch": "Select only this torch version, such as 2.11, or a range, such as '>=2.9'. "
    "`none` selects what is built without torch.",
    "python": "Select only this Python version, such as 3.12, or a range, such as '>=3.11'.",
    "arch": "Select only this CPU architecture: x86_64 or aarch64.",
    "environment": "Select only the channel of this environment, by its name in the matrix. "
    "`none` selects the channels of PyTorch's own releases.",
}


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """Makes a parameter type out of a parser that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object, and nothing else on stdout."
)
single_writer_option = click.option(
    "--single-writer",
    is_flag=True,
    help="Allow writing to a bucket that has no conditional writes. "
    "This is safe only if no two publishers ever run at once.",
)
cores_option = click.option(
    "--cores",
    type=click.IntRange(min=1),
    help="The number of CPU cores that the compilers may use. Default: all that this process may use.",
)
memory_option = click.option(
    "--memory",
    type=Parsed("size", parse_size),
    help="The memory that the compilers may use between them, such as 12GB. Default: all that is free.",
)


def _parse_scope(text: str) -> object:
    from wheelyard.ci.scope import Scope

    return Scope.parse(text)


scope_option = click.option(
    "--scope",
    envvar="WHEELYARD_SCOPE",
    type=Parsed("scope", _parse_scope),
    default="all",
    help="The part of the matrix to plan: `all`, or how many of the newest torches and which archs, as in '2 x86_64'. "
    "Default: the variable WHEELYARD_SCOPE, or else all.",
)


def config_options(command: Function) -> Function:
    @click.option(
        "--matrix", type=click.Path(path_type=Path), metavar="FILE", help="The matrix to read. Default: matrix.yaml."
    )
    @click.option(
        "--store",
        envvar="WHEELYARD_STORE",
        metavar="LOCATION",
        help="The store to use: a folder, github://OWNER/REPO or s3://BUCKET/PREFIX. "
        "Default: the variable WHEELYARD_STORE, or else the matrix's `store`, or else the folder wheelhouse.",
    )
    @single_writer_option
    @wraps(command)
    def with_config(matrix: Path | None, store: str | None, single_writer: bool, **kwargs: Any) -> Any:
        return command(config=CommandConfig(matrix, store, single_writer), **kwargs)

    return with_config


def sandbox_options(command: Function) -> Function:
    """Adds the options of a command that runs a package's code. Below `config_options`, they go into its config."""

    @click.option("--allow-network", is_flag=True, help="Let the packages' code reach the network from its sandbox.")
    @click.option(
        "--no-sandbox",
        is_flag=True,
        help="Run the packages' code with no sandbox, so that it can reach your files and the network.",
    )
    @wraps(command)
    def with_sandbox(allow_network: bool, no_sandbox: bool, config: CommandConfig | None = None, **kwargs: Any) -> Any:
        from wheelyard.system.processes import SandboxOptions

        sandbox = SandboxOptions(is_on=not no_sandbox, allows_network=allow_network or no_sandbox)
        if config:
            return command(config=replace(config, sandbox=sandbox), **kwargs)
        return command(sandbox=sandbox, **kwargs)

    return with_sandbox


def selector_options(command: Function, axes: Collection[str] = AXIS_PARSERS) -> Function:
    @wraps(command)
    def with_selection(**kwargs: Any) -> Any:
        choices = {axis: tuple(chain.from_iterable(kwargs.pop(axis))) for axis in axes}
        return command(selection=Selection({axis: values for axis, values in choices.items() if values}), **kwargs)

    for axis in reversed(AXIS_PARSERS):  # click lists the last decorator's option first
        if axis in axes:
            kind = Parsed(axis, partial(_parse_selector, axis))
            option = click.option(f"--{axis}", multiple=True, type=kind, help=f"{_SELECTOR_HELP[axis]} Repeatable.")
            with_selection = option(with_selection)
    return with_selection


channel_options = partial(selector_options, axes=CHANNEL_AXES)


def plan_options(command: Function) -> Function:
    @click.option(
        "--gpus",
        type=Parsed("targets", parse_gpus),
        help="The GPU targets to compile for, such as 9.0,12.0. Default: the matrix's `gpus`.",
    )
    @click.option(
        "--retry-failed", is_flag=True, help="Also plan the cells that failed before, which are otherwise left alone."
    )
    @click.option(
        "--rebuild",
        is_flag=True,
        help="Plan the selected cells again with the next build number, to replace their published wheels.",
    )
    @click.option(
        "--builder",
        type=click.Choice(["native", "cibuildwheel"]),
        help="Whether to build directly on the machine, or with cibuildwheel in a container. "
        "Default: the matrix's `builder`, or else native.",
    )
    @click.option(
        "--max-jobs",
        type=click.IntRange(min=1),
        help="Plan at most this many jobs, newest first, and leave the rest for later runs. "
        "Default: no limit, or for `ci plan`, the matrix's `max_jobs`.",
    )
    @click.option(
        "--with-needs", is_flag=True, help="Also plan the missing cells of other packages that the selected cells need."
    )
    @wraps(command)
    def with_options(
        selection: Selection,
        gpus: tuple[str, ...] | None,
        retry_failed: bool,
        rebuild: bool,
        builder: "Builder | None",
        max_jobs: int | None,
        with_needs: bool,
        **kwargs: Any,
    ) -> Any:
        from wheelyard.plan.package_jobs import PlanOptions

        options = PlanOptions(
            selection=selection,
            gpus=gpus,
            retry_failed=retry_failed,
            rebuild=rebuild,
            builder=builder,
            max_jobs=max_jobs,
            with_needs=with_needs,
        )
        return command(options=options, **kwargs)

    return selector_options(with_options)


def limit_options(command: Function) -> Function:
    @cores_option
    @memory_option
    @wraps(command)
    def with_limits(cores: int | None, memory: int | None, **kwargs: Any) -> Any:
        from wheelyard.system.resources import limits_of

        return command(limits=limits_of(cores, memory), **kwargs)

    return with_limits


def saved_plan_options(command: Function) -> Function:
    @click.option(
        "--plan",
        "plan_file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Take the jobs from a file that `wheelyard plan --json` wrote, and not from the matrix.",
    )
    @click.option(
        "--job",
        "job_ids",
        multiple=True,
        metavar="ID",
        help="With --plan, take only the job that has this id. Repeatable. Default: all the plan's jobs.",
    )
    @wraps(command)
    def with_saved_plan(plan_file: Path | None, job_ids: tuple[str, ...], **kwargs: Any) -> Any:
        if job_ids and not plan_file:
            raise InputError("--job names a job of a saved plan, so it needs --plan FILE")
        return command(plan_file=plan_file, job_ids=job_ids, **kwargs)

    return with_saved_plan


def wheels_in(paths: Iterable[Path]) -> list[Path]:
    """Returns the paths, with each folder replaced by the wheels in it."""
    wheels = []
    for path in paths:
        if path.is_dir():
            wheels += sorted(path.glob("*.whl"))
        else:
            wheels.append(path)
    if not wheels:
        raise InputError("there is no wheel in that folder")
    return wheels


def parse_shard(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise ValueError(f"{text!r} is not a shard; write it like 1/3, counting from 1")
    return int(number), int(count)


def _parse_selector(axis: str, text: str) -> tuple[str, ...]:
    """Parses a range or a list of values. An empty text, as from a workflow's blank input, selects everything."""
    if axis not in {"package", "arch", "environment"} and is_range(text.strip()):
        return (parse_choice(text, AXIS_PARSERS[axis]),)
    return tuple(map(AXIS_PARSERS[axis], text.replace(",", " ").split()))
