"""The options that several commands share, and the matrix and store that they name."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wheelyard.cli.config import CommandConfig
from wheelyard.model.axes import AXIS_PARSERS, CHANNEL_AXES, Selection, is_range, parse_choice
from wheelyard.model.errors import InputError
from wheelyard.model.gpus import parse_gpus
from wheelyard.model.text import parse_size

if TYPE_CHECKING:
    pass

Function = Callable[..., Any]
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, alone on stdout.")


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def config_options(command: Function) -> Function:
    @click.option("--matrix", type=click.Path(path_type=Path), metavar="FILE", help="Default: matrix.yaml.")
    @click.option(
        "--store", envvar="WHEELYARD_STORE", metavar="LOCATION", help="Default: the matrix's store, or wheelhouse."
    )
    @click.option("--single-writer", is_flag=True, help="Allow a bucket with no conditional writes.")
    @wraps(command)
    def with_config(matrix: Path | None, store: str | None, single_writer: bool, **others: Any) -> Any:
        return command(config=CommandConfig(matrix, store, single_writer), **others)

    return with_config


def sandbox_options(command: Function) -> Function:
    """For a command that runs a package's code. Under `config_options`, they become part of its config."""

    @click.option("--allow-network", is_flag=True, help="Let the packages' code reach the network.")
    @click.option("--no-sandbox", is_flag=True, help="Let the packages' code do all that you can.")
    @wraps(command)
    def with_sandbox(allow_network: bool, no_sandbox: bool, **others: Any) -> Any:
        from wheelyard.system.processes import SandboxOptions

        sandbox = SandboxOptions(is_on=not no_sandbox, allows_network=allow_network or no_sandbox)
        if "config" in others:
            return command(**others | {"config": replace(others["config"], sandbox=sandbox)})
        return command(sandbox=sandbox, **others)

    return with_sandbox


def selector_options(command: Function, axes: Collection[str] = AXIS_PARSERS) -> Function:
    @wraps(command)
    def with_selection(**others: Any) -> Any:
        choices = {axis: tuple(one for group in others.pop(axis) for one in group) for axis in axes}
        return command(selection=Selection({axis: values for axis, values in choices.items() if values}), **others)

    for axis in (axis for axis in reversed(AXIS_PARSERS) if axis in axes):
        kind = Parsed(axis, partial(_selector, axis))
        option = click.option(f"--{axis}", multiple=True, type=kind, help=f"Only this {axis}; repeatable.")
        with_selection = option(with_selection)
    return with_selection


channel_options = partial(selector_options, axes=CHANNEL_AXES)


def plan_options(command: Function) -> Function:
    @click.option("--gpus", type=Parsed("targets", parse_gpus), help="GPU targets in place of the matrix's: 9.0,12.0.")
    @click.option("--retry-failed", is_flag=True, help="Also build the cells that failed before.")
    @click.option("--rebuild", is_flag=True, help="Give the selected cells their next build, to replace their wheels.")
    @click.option("--builder", type=click.Choice(["native", "cibuildwheel"]), help="In place of the matrix's.")
    @click.option("--max-jobs", type=click.IntRange(min=1), help="Only so many jobs, newest first.")
    @click.option("--with-needs", is_flag=True, help="Also the missing cells that the selected ones need.")
    @wraps(command)
    def with_options(**others: Any) -> Any:
        from wheelyard.plan.package_jobs import PlanOptions

        options = PlanOptions(**{name: others.pop(name) for name in PlanOptions.__dataclass_fields__.keys() & others})
        return command(options=options, **others)

    return selector_options(with_options)


cores_option = click.option("--cores", type=click.IntRange(min=1), help="Default: all that this process may use.")
memory_option = click.option(
    "--memory", type=Parsed("size", parse_size), help="Such as 12GB. Default: all that is free."
)


def limit_options(command: Function) -> Function:
    @cores_option
    @memory_option
    @wraps(command)
    def with_limits(cores: int | None, memory: int | None, **others: Any) -> Any:
        from wheelyard.system.resources import limits_of

        return command(limits=limits_of(cores, memory), **others)

    return with_limits


def saved_plan_options(command: Function) -> Function:
    @click.option(
        "--plan", "plan_file", type=click.Path(path_type=Path), metavar="FILE", help="Saved by `plan --json`."
    )
    @click.option("--job", "job_ids", multiple=True, metavar="ID", help="Only this job of the saved plan; repeatable.")
    @wraps(command)
    def checked(plan_file: Path | None, job_ids: tuple[str, ...], **others: Any) -> Any:
        if job_ids and not plan_file:
            raise InputError("--job names a job of a saved plan, so it needs --plan FILE")
        return command(plan_file=plan_file, job_ids=job_ids, **others)

    return checked


def wheels_in(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the wheels in it."""
    wheels = [wheel for path in paths for wheel in (sorted(path.glob("*.whl")) if path.is_dir() else [path])]
    if not wheels:
        raise InputError("there is no wheel in that folder")
    return wheels


def parse_shard(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise ValueError(f"{text!r} is not a shard; write it like 1/3, counting from 1")
    return int(number), int(count)


def _selector(axis: str, text: str) -> tuple[str, ...]:
    """An empty one, as from a workflow's blank input, selects everything."""
    if axis not in {"package", "arch", "environment"} and is_range(text.strip()):
        return (parse_choice(text, AXIS_PARSERS[axis]),)
    return tuple(map(AXIS_PARSERS[axis], text.replace(",", " ").split()))
