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
        channel = self.channel
        versions = torch_order(channel.torch), as_version(channel.cuda)
        return as_version(self.version), channel.runtime.is_known_by_version, *versions, self.arch, channel.name


@dataclass(frozen=True)
class CellStatus:
    state: str  # built, yanked or failed
    python: str  # that it was built with; an abi3 wheel serves others too
    anchor: str
    reason: str = ""
    wheel: WheelRecord | None = None
    has_yanked_build: bool = False


Coverage = dict[Row, dict[str, CellStatus]]  # by Python


def coverage_of(inventory: Inventory) -> Coverage:
    """What each cell of one project has: a live wheel, a yanked one, or a failure. The newest rows come first."""
    rows: Coverage = defaultdict(dict)
    for cell, failure in inventory.open_failures.items():
        rows[Row.of(cell)][cell.python] = CellStatus("failed", cell.python, cell.id, failure.cause or failure.phase)
    yanked = {Row.of(published.wheel.cell) for published in inventory.wheels if not published.is_live}
    for cell in (cell for published in inventory.wheels for cell in _cells_served_by(published.wheel)):
        if published := inventory.wheel_for(cell):
            row, wheel, state = Row.of(cell), published.wheel, "built" if published.is_live else "yanked"
            reason = published.yanked or ""
            rows[row][cell.python] = CellStatus(
                state, wheel.cell.python, published.anchor, reason, wheel, row in yanked
            )
    return {row: rows[row] for row in sorted(rows, key=lambda row: row.order, reverse=True)}


def _cells_served_by(wheel: WheelRecord) -> Iterator[Cell]:
    cell, tags = wheel.cell, wheel.wheel_name.tags
    yield cell
    if "-abi3-" in tags or "-none-" in tags:
        for python in known_platforms().build_for(cell.channel, cell.arch).pythons:
            if tags_serve(tags, python, cell.arch) and python_allowed(wheel.requires_python, python):
                yield replace(cell, python=python)


def impossible_pythons(row: Row, statuses: dict[str, CellStatus], pythons: Sequence[str]) -> set[str]:
    """The Pythons that torch or the package does not support. A torch that the table lacks rules out none."""
    table = known_platforms()
    supported = pythons if table.lacks(row.channel, row.arch) else table.build_for(row.channel, row.arch).pythons
    limits = {status.wheel.requires_python for status in statuses.values() if status.wheel}
    return {
        python
        for python in set(pythons) - statuses.keys()
        if python not in supported or not all(python_allowed(limit, python) for limit in limits)
    }


def picker_data(coverage: Coverage) -> dict[str, Any]:
    """A row is version, torch, CUDA and arch, then the positions of its Pythons and of its outcome in shared lists."""
    outcomes: dict[tuple[Any, ...], tuple[int, CellStatus]] = {}
    pythons: dict[tuple[str, ...], int] = {}
    rows = []
    for row, by_python in coverage.items():
        alike = defaultdict(list)
        for python in sorted(by_python, key=python_order):
            one = by_python[python]
            of_wheel = one.wheel and (one.wheel.gpu_code, repr(one.wheel.usage), "+" in one.wheel.filename)
            key = (one.state, one.reason, one.has_yanked_build, of_wheel)
            alike[outcomes.setdefault(key, (len(outcomes), one))[0]].append(python)
        for torch, possible in _torches_served_by(row, list(by_python)).items():
            axes = row.version, torch, row.channel.cuda, row.arch
            both = ((one, tuple(python for python in served if python in possible)) for one, served in alike.items())
            rows += [[*axes, pythons.setdefault(served, len(pythons)), one] for one, served in both if served]
    return {"rows": rows, "pythons": list(pythons), "outcomes": [_described(one) for _, one in outcomes.values()]}


def _torches_served_by(row: Row, pythons: Sequence[str]) -> dict[str, Sequence[str]]:
    """The torches whose indexes offer the row's wheels, each with the Pythons that it has."""
    builds = (build for build in known_platforms().builds.values() if build.cuda == row.channel.cuda)
    offering = {
        build.torch: build.pythons for build in builds if build.arch == row.arch and build.channel.offers(row.channel)
    }
    return {**offering, row.channel.torch: pythons}


def _described(outcome: CellStatus) -> dict[str, Any]:
    described: dict[str, Any] = {"state": outcome.state, "reason": outcome.reason}
    if wheel := outcome.wheel:
        has_label = "+" in wheel.filename
        described["gpus"] = [one for one in known_platforms().gpu_names if wheel.gpu_code.runs_on(one)]
        described["blanks"] = site_blanks(
            wheel.project, wheel.usage, has_label, outcome.has_yanked_build and not has_label
        )
    return described


def picker_settings() -> bytes:
    """What the picker needs for every project: the commands with their blanks, and which torches exist."""
    table = known_platforms()
    builds = [[one.torch, one.cuda, one.arch, one.on_pypi, " ".join(one.pythons)] for one in table.builds.values()]
    document = {
        "texts": {
            "onPypi": site_texts(on_pypi=True),
            "offPypi": site_texts(on_pypi=False),
            "noTorch": site_texts(on_pypi=True, runtime=NoTorch()),
        },
        "notes": SITE_NOTES,
        "builds": builds,
        "unsupportedGpus": {
            cuda: [one for one in table.gpu_names if not toolkit.runs_on(one)]
            for cuda, toolkit in table.toolkits.items()
        },
    }
    return json.dumps(document, separators=(",", ":")).encode()
