"""What the store's records say about each cell."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell
from wheelyard.model.plans import Job, PlannedCell, State
from wheelyard.model.records import FailureRecord, Record, WheelRecord, now
from wheelyard.model.wheel_names import tags_of, tags_serve

FAILURE_LIFE = timedelta(days=30)
_INPUT_NAMES = {"source": "source", "recipe": "recipe", "gpus": "GPU list"}


class History:
    """One project's records."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._wheels: dict[object, list[WheelRecord]] = defaultdict(list)
        self._failures: dict[Cell, list[FailureRecord]] = defaultdict(list)
        for record in records:
            if isinstance(record, WheelRecord):
                self._wheels[_all_pythons(record.cell)].append(record)
            elif isinstance(record, FailureRecord) and now() - record.time < FAILURE_LIFE:
                self._failures[record.cell].append(record)

    def state_of(self, cell: Cell, job: Job) -> PlannedCell:
        wheels = [
            wheel
            for wheel in self._wheels.get(_all_pythons(cell), ())
            if wheel.inputs.build_number >= job.build_number
            and tags_serve(tags_of(wheel.filename), cell.python, cell.arch)
        ]
        if wheels:
            return _published(cell, job, max(wheels, key=lambda wheel: wheel.inputs.build_number))
        if failures := [failure for failure in self._failures.get(cell, ()) if failure.attempt == job.attempt]:
            return PlannedCell(cell, State.FAILED, max(failures, key=lambda failure: failure.time).error)
        return PlannedCell(cell, State.MISSING)


def _published(cell: Cell, job: Job, wheel: WheelRecord) -> PlannedCell:
    wanted = job.inputs
    changed = [words for name, words in _INPUT_NAMES.items() if getattr(wheel.inputs, name) != getattr(wanted, name)]
    if not changed:
        return PlannedCell(cell, State.PUBLISHED)
    mend = f"set build_number to {wheel.inputs.build_number + 1} to replace it"
    return PlannedCell(cell, State.STALE, f"published from another {' and '.join(changed)}; {mend}")


def _all_pythons(cell: Cell) -> object:
    """One abi3 wheel serves several Pythons."""
    return as_version(cell.version), cell.cuda, cell.torch, cell.arch
