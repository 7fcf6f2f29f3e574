"""Which cells of a project have a wheel, and why the others have none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any, Literal, NamedTuple

from wheelyard.jobs.records import MOST_UNFINISHED_RUNS, FailureRecord, WheelRecord
from wheelyard.jobs.wanted import WantedCells
from wheelyard.model.axes import as_version, python_order, torch_order
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.channels import Channel
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import tags_serve
from wheelyard.store.inventory import Inventory, PublishedWheel

State = Literal["built", "yanked", "failed", "missing", "skipped"]
_LONGEST_REASON = 300


class Row(NamedTuple):
    version: str
    channel: Channel
    arch: str

    @classmethod
    def of(cls, cell: Cell) -> "Row":
        return cls(cell.version, cell.channel, cell.arch)

    @property
    def order(self) -> tuple[Any, ...]:
        return (
            as_version(self.version),
            self.channel.runtime.is_known_by_version,
            torch_order(self.channel.torch),
            as_version(self.channel.cuda),
            self.arch,
            self.channel.name,
        )


@dataclass(frozen=True)
class CellStatus:
    state: State
    reason: str = ""
    anchor: str | None = None  # of its wheel or failure, on the page of details
    wheel: WheelRecord | None = None  # the one that installers get; a missing cell may have an earlier build


Coverage = dict[Row, dict[str, CellStatus]]  # each row's statuses, by Python


def coverage_of(inventory: Inventory, wanted: Sequence[WantedCells]) -> Coverage:
    """Returns the status of each cell that the matrix or the records of a project name. The newest rows come first."""
    rows: Coverage = defaultdict(dict)
    if not wanted:  # otherwise a failure counts only while the matrix still asks for that build
        for cell, failure in inventory.open_failures.items():
            rows[Row.of(cell)][cell.python] = _status_of_failure(failure)
    for published in inventory.wheels:
        for cell in _cells_served_by(published.wheel):
            if filling := inventory.wheel_for(cell):
                rows[Row.of(cell)][cell.python] = _status_of_wheel(filling)
    for group in wanted:
        for cell in group.cells:
            if group.skip_reason:
                rows[Row.of(cell)].setdefault(cell.python, CellStatus("skipped", _shortened(group.skip_reason)))
            else:
                rows[Row.of(cell)][cell.python] = _status_of_wanted(cell, group, inventory)
    return {row: rows[row] for row in sorted(rows, key=lambda row: row.order, reverse=True)}


def _status_of_wanted(cell: Cell, group: WantedCells, inventory: Inventory) -> CellStatus:
    """Returns the status that agrees with the state that `plan` gives the cell."""
    if published := inventory.wheel_for(cell, group.build_number):
        return _status_of_wheel(published)
    earlier = inventory.wheel_for(cell)
    wheel = earlier.wheel if earlier and earlier.is_live else None
    attempts = [failure for failure in inventory.failures.get(cell, ()) if failure.attempt == group.attempt]
    if len(attempts) >= MOST_UNFINISHED_RUNS or not all(failure.is_unfinished for failure in attempts):
        return replace(_status_of_failure(attempts[-1]), wheel=wheel)
    if failure := inventory.open_failures.get(cell):
        return CellStatus("missing", _shortened(f"it will be tried again, after: {failure.error}"), cell.id, wheel)
    reason = f"build {wheel.inputs.build_number} is still to be replaced" if wheel else "it has not been built yet"
    return CellStatus("missing", reason, wheel=wheel)


def _status_of_wheel(published: PublishedWheel) -> CellStatus:
    if published.is_live:
        return CellStatus("built", anchor=published.anchor, wheel=published.wheel)
    return CellStatus(
        "yanked", published.yanked or "no reason was given", None if published.removed else published.anchor
    )


def _status_of_failure(failure: FailureRecord) -> CellStatus:
    return CellStatus("failed", _shortened(failure.error), failure.cell.id)


def _shortened(reason: str) -> str:
    return shorten(reason[: 2 * _LONGEST_REASON], _LONGEST_REASON, placeholder=" …").rstrip(".")


def _cells_served_by(wheel: WheelRecord) -> Iterator[Cell]:
    cell = wheel.cell
    tags = wheel.wheel_name.tags
    yield cell
    if "-abi3-" in tags or "-none-" in tags:
        for python in known_platforms().build_for(cell.channel, cell.arch).pythons:
            if tags_serve(tags, python, cell.arch) and python_allowed(wheel.requires_python, python):
                yield replace(cell, python=python)


def impossible_pythons(row: Row, statuses: dict[str, CellStatus], pythons: Sequence[str]) -> set[str]:
    """Returns the Pythons that torch or the package does not support. A torch that the table lacks rules out none."""
    table = known_platforms()
    supported = pythons if table.lacks(row.channel, row.arch) else table.build_for(row.channel, row.arch).pythons
    limits = {status.wheel.requires_python for status in statuses.values() if status.wheel}
    return {
        python
        for python in set(pythons) - statuses.keys()
        if python not in supported or not all(python_allowed(limit, python) for limit in limits)
    }


class Problem(NamedTuple):
    """The cells of one row that are in one state for one reason."""

    row: Row
    pythons: Sequence[str]
    status: CellStatus  # of the first


def problems_in(coverage: Coverage, state: State) -> list[Problem]:
    problems = []
    for row, statuses in coverage.items():
        by_reason = defaultdict(list)
        for python, status in statuses.items():
            if status.state == state:
                by_reason[status.reason].append(python)
        for pythons in by_reason.values():
            pythons.sort(key=python_order)
            problems.append(Problem(row, pythons, statuses[pythons[0]]))
    return problems
