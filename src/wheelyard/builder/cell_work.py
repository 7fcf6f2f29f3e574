"""The work on one cell: what its suppliers are handed, and how they say what they are doing."""

import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from wheelyard.builder.advice import SetupScript, Stage
from wheelyard.builder.compiler_cache import ObjectExchange
from wheelyard.builder.known_breaks import Break, breaks_noted_in
from wheelyard.environments.venvs import LocalWheels
from wheelyard.installer.inspection import Environment
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.records import Cost, WheelRecord
from wheelyard.model.cells import Cell
from wheelyard.model.reports import Notice, Phase, Reporter
from wheelyard.model.wheel_names import WheelName
from wheelyard.system.processes import Context, Log
from wheelyard.system.resources import Limits, cpu_seconds
from wheelyard.wheels.built import BuiltFolder
from wheelyard.wheels.recording import Check, SuppliedWheel, check_and_record, import_check


@dataclass(frozen=True)
class JobInputs:
    """All that a job takes from a store or from earlier jobs, as files on this machine."""

    needed: Mapping[Cell, Sequence[Path]] = field(default_factory=dict)  # the wheels of other packages
    blocked: Mapping[Cell, str] = field(default_factory=dict)  # why one of those is missing
    reusable: Mapping[Cell, tuple[Path, WheelRecord]] = field(default_factory=dict)  # an older torch's stable-ABI wheel
    objects: Sequence[Path] = ()
    withdrawn_objects: Set[str] = frozenset()
    find_links: Sequence[str] = ()  # pages with more of the channel's wheels
    users_environment: Environment | None = None  # into which the wheel will be installed
    earlier_notes: Sequence[str] = ()  # of the last wheel from the same place, which spare this one its failed tries


@dataclass(frozen=True)
class JobWork:
    """What the cells of one job share."""

    job: BuildJob
    inputs: JobInputs
    out: BuiltFolder
    limits: Limits
    context: Context
    report: Reporter

    @cached_property
    def fixed_breaks(self) -> list[Break]:
        """What earlier tries have met. Each cell adds to it."""
        return breaks_noted_in(self.inputs.earlier_notes)

    @cached_property
    def objects(self) -> ObjectExchange:
        exchange = ObjectExchange(self.job, self.out, self.context)
        exchange.receive(self.inputs.objects, self.inputs.withdrawn_objects, self.report)
        return exchange


class CellWork:
    def __init__(self, shared: JobWork, cell: Cell) -> None:
        self.shared = shared
        self.job = shared.job
        self.cell = cell
        self.report = shared.report
        log = Log(shared.out.log_of(cell), shared.context.mirrors)
        self.context = replace(shared.context.for_recipe(self.job.recipe), log=log)
        self.phase = "starting"  # shown to the user, and stored in a failure's record
        self.stage = Stage.OTHER
        self.is_probing = False
        self.notes: list[str] = []
        self.script = SetupScript()  # for advice, should the work fail
        self.compile_cost = Cost()
        self.target_weight = self.job.target_weight
        self._start_time = time.monotonic()
        self._start_cpu_seconds = cpu_seconds()

    def enter(self, phase: str, stage: Stage = Stage.OTHER) -> None:
        self.phase = phase
        self.stage = stage
        self.report(Phase(f"probe of {self.cell.id}" if self.is_probing else self.cell.id, phase))

    def note(self, text: str) -> None:
        """Shows a note to the user once, and keeps it for the wheel's record."""
        if text not in self.notes:
            self.notes.append(text)
            self.report(Notice(text))

    def cost(self) -> Cost:
        return replace(
            self.compile_cost,
            target_weight=self.target_weight,
            cpu_seconds=round(cpu_seconds() - self._start_cpu_seconds, 1),
            wall_seconds=round(time.monotonic() - self._start_time, 1),
        )

    def local_wheels(self, folder: Path) -> LocalWheels:
        """Returns the wheels that the cell needs, and where to find others. Links this run's wheels into `folder`."""
        inputs = self.shared.inputs
        folder.mkdir()
        for wheel in self.shared.out.wheels_of(self.job.channel):
            if WheelName.parse(wheel.name).project != self.job.recipe.distribution:
                (folder / wheel.name).symlink_to(wheel.resolve())
        return LocalWheels(inputs.needed.get(self.cell, ()), [folder.as_uri(), *inputs.find_links])

    def import_check(self, local: LocalWheels) -> Check:
        job = self.job
        enter = partial(self.enter, stage=Stage.IMPORTING)
        return import_check(job.cells, job.target, job.recipe.usage, local, self.context, enter)

    def accept(self, supplied: SuppliedWheel, out: BuiltFolder | None = None) -> WheelRecord:
        """Checks a wheel, and moves it with its record into `out`, by default the job's output folder."""
        self.enter("checking")
        record = check_and_record(replace(supplied, notes=[*supplied.notes, *self.notes]), self.context.cache)
        record = replace(record, cost=self.cost())
        assert isinstance(supplied.file, Path)
        (out or self.shared.out).add_wheel(supplied.file, record)
        return record
