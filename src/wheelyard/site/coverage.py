"""Which cells of a project have a wheel, and why the others have none: for the grid and for the home page's picker."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from wheelyard.jobs.records import WheelRecord
from wheelyard.model.axes import as_version, python_order, torch_order
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.channels import Channel, NoTorch
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import tags_serve
from wheelyard.site.picker_texts import SITE_NOTES, site_blanks, site_texts
from wheelyard.store.inventory import Inventory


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
    state: str  # built, yanked or failed
    python: str  # the one that it was built with; an abi3 wheel serves others too
    anchor: str
    reason: str = ""
    wheel: WheelRecord | None = None
    has_yanked_build: bool = False


Coverage = dict[Row, dict[str, CellStatus]]  # each row's statuses, by Python


def coverage_of(inventory: Inventory) -> Coverage:
    """Returns what each cell of a project has: a live wheel, a yanked one, or a failure. The newest rows come first."""
    rows: Coverage = defaultdict(dict)
    for cell, failure in inventory.open_failures.items():
        rows[Row.of(cell)][cell.python] = CellStatus("failed", cell.python, cell.id, failure.cause or failure.phase)
    yanked_rows = {Row.of(published.wheel.cell) for published in inventory.wheels if not published.is_live}
    served_cells = (cell for published in inventory.wheels for cell in _cells_served_by(published.wheel))
    for cell in served_cells:
        if published := inventory.wheel_for(cell):
            row = Row.of(cell)
            rows[row][cell.python] = CellStatus(
                state="built" if published.is_live else "yanked",
                python=published.wheel.cell.python,
                anchor=published.anchor,
                reason=published.yanked or "",
                wheel=published.wheel,
                has_yanked_build=row in yanked_rows,
            )
    return {row: rows[row] for row in sorted(rows, key=lambda row: row.order, reverse=True)}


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


def picker_data(coverage: Coverage) -> dict[str, Any]:
    """Returns a project's coverage in the compact form that picker.js reads.

    A row is [version, torch, CUDA, arch, an index into `pythons`, an index into `outcomes`]. Rows share those two
    lists, as most have the same Pythons and the same outcome.
    """
    rows = []
    outcomes: list[dict[str, Any]] = []
    outcome_indexes: dict[tuple[object, ...], int] = {}
    python_indexes: dict[tuple[str, ...], int] = {}
    for row, statuses in coverage.items():
        pythons_by_outcome = defaultdict(list)
        for python in sorted(statuses, key=python_order):
            key = _outcome_key(statuses[python])
            if key not in outcome_indexes:
                outcome_indexes[key] = len(outcomes)
                outcomes.append(_outcome(statuses[python]))
            pythons_by_outcome[outcome_indexes[key]].append(python)
        for torch, supported in _torches_served_by(row, list(statuses)).items():
            for outcome_index, pythons in pythons_by_outcome.items():
                if served := tuple(python for python in pythons if python in supported):
                    python_index = python_indexes.setdefault(served, len(python_indexes))
                    rows.append([row.version, torch, row.channel.cuda, row.arch, python_index, outcome_index])
    return {"rows": rows, "pythons": list(python_indexes), "outcomes": outcomes}


def _torches_served_by(row: Row, pythons: Sequence[str]) -> dict[str, Sequence[str]]:
    """Returns the torches whose indexes offer the row's wheels, each with the Pythons that it supports."""
    offering = {
        build.torch: build.pythons
        for build in known_platforms().builds.values()
        if build.cuda == row.channel.cuda and build.arch == row.arch and build.channel.offers(row.channel)
    }
    return {**offering, row.channel.torch: pythons}


def _outcome_key(status: CellStatus) -> tuple[object, ...]:
    """Returns a value that is equal for the cells of a project that the picker shows alike."""
    key = (status.state, status.reason, status.has_yanked_build)
    if wheel := status.wheel:
        return (*key, wheel.gpu_code, repr(wheel.usage), "+" in wheel.filename)
    return key


def _outcome(status: CellStatus) -> dict[str, Any]:
    outcome: dict[str, Any] = {"state": status.state, "reason": status.reason}
    if wheel := status.wheel:
        has_label = "+" in wheel.filename
        skip_yanked = status.has_yanked_build and not has_label
        outcome["gpus"] = [gpu for gpu in known_platforms().gpu_names if wheel.gpu_code.runs_on(gpu)]
        outcome["blanks"] = site_blanks(wheel.project, wheel.usage, has_label, skip_yanked)
    return outcome


def picker_settings() -> bytes:
    """Returns what the picker needs for every project: the commands with their blanks, and which torches exist."""
    table = known_platforms()
    builds = [
        [build.torch, build.cuda, build.arch, build.on_pypi, " ".join(build.pythons)] for build in table.builds.values()
    ]
    document = {
        "texts": {
            "onPypi": site_texts(on_pypi=True),
            "offPypi": site_texts(on_pypi=False),
            "noTorch": site_texts(on_pypi=True, runtime=NoTorch()),
        },
        "notes": SITE_NOTES,
        "builds": builds,
        "unsupportedGpus": {
            cuda: [gpu for gpu in table.gpu_names if not toolkit.runs_on(gpu)]
            for cuda, toolkit in table.toolkits.items()
        },
    }
    return json.dumps(document, separators=(",", ":")).encode()
