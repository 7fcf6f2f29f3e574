"""Options that several commands share."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from wheelyard.cli.yard import Yard
from wheelyard.model.axes import AXIS_PARSERS
from wheelyard.model.choices import Selection, is_range, parse_choice
from wheelyard.model.errors import InputError
from wheelyard.model.gpus import parse_gpus
from wheelyard.model.sizes import parse_size

Function = Callable[..., Any]


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def yard_options(command: Function) -> Function:
    @click.option("--matrix", type=click.Path(path_type=Path), metavar="FILE", help="Default: matrix.yaml.")
    @click.option(
        "--store", envvar="WHEELYARD_STORE", metavar="PLACE", help="Default: the matrix's store, or wheelhouse."
    )
    @click.option("--single-writer", is_flag=True, help="Allow a bucket with no conditional writes.")
    @wraps(command)
    def with_yard(matrix: Path | None, store: str | None, single_writer: bool, **others: Any) -> Any:
        return command(yard=Yard(matrix, store, single_writer), **others)

    return with_yard


def selector_options(command: Function) -> Function:
    @wraps(command)
    def with_selection(**others: Any) -> Any:
        choices = {axis: tuple(one for group in others.pop(axis) for one in group) for axis in AXIS_PARSERS}
        return command(selection=Selection({axis: values for axis, values in choices.items() if values}), **others)

    for axis in reversed(AXIS_PARSERS):
        kind = Parsed(axis, partial(_selector, axis))
        option = click.option(f"--{axis}", multiple=True, type=kind, help=f"Only this {axis}; repeatable.")
        with_selection = option(with_selection)
    return with_selection


def plan_options(command: Function) -> Function:
    @click.option("--gpus", type=Parsed("targets", parse_gpus), help="GPU targets in place of the matrix's: 9.0,12.0.")
    @click.option("--retry-failed", is_flag=True, help="Also build the cells that failed before.")
    @click.option("--builder", type=click.Choice(["native", "cibuildwheel"]), help="In place of the matrix's.")
    @click.option("--max-jobs", type=click.IntRange(min=1), help="Only so many jobs, newest first.")
    @wraps(command)
    def with_options(**others: Any) -> Any:
        from wheelyard.plan.planner import PlanOptions

        options = PlanOptions(**{name: others.pop(name) for name in PlanOptions.__dataclass_fields__})
        return command(options=options, **others)

    return selector_options(with_options)


def limit_options(command: Function) -> Function:
    @click.option("--cores", type=click.IntRange(min=1), help="Default: all that this process may use.")
    @click.option("--memory", type=Parsed("size", parse_size), help="Such as 12GB. Default: all that is free.")
    @wraps(command)
    def with_limits(cores: int | None, memory: int | None, **others: Any) -> Any:
        from wheelyard.system.resources import Limits, machine_limits

        machine = machine_limits()
        return command(limits=Limits(cores or machine.cores, memory or machine.memory), **others)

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


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, alone on stdout.")


def wheels_in(places: Iterable[Path]) -> list[Path]:
    """A folder stands for the wheels in it."""
    wheels = [wheel for place in places for wheel in (sorted(place.glob("*.whl")) if place.is_dir() else [place])]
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
    if axis not in {"package", "arch"} and is_range(text.strip()):
        return (parse_choice(text, AXIS_PARSERS[axis]),)
    return tuple(map(AXIS_PARSERS[axis], text.replace(",", " ").split()))
