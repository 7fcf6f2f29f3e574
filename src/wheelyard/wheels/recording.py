"""Checks a wheel and makes its record. Every wheel ends with this step, however it was supplied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from wheelyard.environments.venvs import LocalWheels
from wheelyard.jobs.records import Cost, Inputs, WheelRecord
from wheelyard.jobs.targets import Target
from wheelyard.model.cells import Cell
from wheelyard.model.gpus import GpuCode
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelIdentity, WheelName
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import Binary, Wheel, WheelFacts, open_wheel
from wheelyard.wheels.checks import CONTENT_CHECKS, check_contents, gpu_code_of, require_gpu_code
from wheelyard.wheels.imports import IMPORT_CHECKS, check_import
from wheelyard.wheels.self_checks import usage_of


@dataclass(frozen=True)
class Check:
    names: tuple[str, ...]  # as the record lists them
    # Raises CellError or ProgramError. It may return versions for the record's `toolchain`.
    run: Callable[[Wheel, Sequence[Binary]], Mapping[str, str] | None]


@dataclass(frozen=True, kw_only=True)
class SuppliedWheel:
    """A wheel for a cell, with what only its supplier knows of it."""

    file: Path | WheelFacts  # the facts alone, for a file that stays at `link`
    cell: Cell
    inputs: Inputs
    usage: Usage
    source: Mapping[str, str]  # where it came from
    checks: Sequence[Check]
    passed: Sequence[str] = ()  # the names of the checks that it has passed elsewhere
    toolchain: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    objects: Sequence[str] = ()
    link: str | None = None


def check_and_record(supplied: SuppliedWheel, cache: Cache) -> WheelRecord:
    """Runs the wheel's checks and returns its record. Raises CellError or ProgramError if a check fails."""
    toolchain = dict(supplied.toolchain)
    gpu_code = GpuCode()
    usage = supplied.usage
    if isinstance(supplied.file, Path):
        with open_wheel(supplied.file) as wheel, cache.scratch() as scratch:
            facts = wheel.facts()
            usage = usage_of(wheel, usage)
            if supplied.checks:  # a vendor's binaries are gigabytes that we have no reason to unpack
                binaries = wheel.binaries(scratch)
                gpu_code = gpu_code_of(binaries)
                for check in supplied.checks:
                    toolchain.update(check.run(wheel, binaries) or {})
    else:
        facts = supplied.file
    names = [*supplied.passed, *(name for check in supplied.checks for name in check.names)]
    return WheelRecord(
        project=WheelName.parse(facts["filename"]).project,
        cell=supplied.cell,
        **facts,
        inputs=supplied.inputs,
        source=dict(supplied.source),
        toolchain=toolchain,
        gpu_code=gpu_code,
        checks=tuple(dict.fromkeys(names)),
        usage=usage,
        cost=Cost(),
        notes=tuple(dict.fromkeys(supplied.notes)),
        objects=tuple(supplied.objects),
        link=supplied.link,
    )


def contents_check(cell: Cell, identity: WheelIdentity) -> Check:
    return Check(CONTENT_CHECKS, partial(check_contents, cell=cell, identity=identity))


def gpu_code_check(gpus: Sequence[str], expected: bool) -> Check:
    return Check(("gpu-code",), partial(require_gpu_code, gpus=gpus, expected=expected))


def import_check(
    cells: Sequence[Cell],
    target: Target,
    usage: Usage,
    local: LocalWheels,
    context: Context,
    enter: Callable[[str], None],
) -> Check:
    """Returns a check that imports a wheel under the Python of each cell that it serves: several, if it is abi3.

    `enter` is called with the name of each phase.
    """

    def run(wheel: Wheel, binaries: Sequence[Binary]) -> dict[str, str]:
        versions = {}
        for cell in filter(wheel.name.serves, cells):
            enter(f"importing on Python {cell.python}")
            versions["checked_with_torch"] = check_import(wheel, binaries, cell, target, usage, local, context)
        return versions

    return Check(IMPORT_CHECKS, run)
