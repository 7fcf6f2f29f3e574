"""Which cells of a project have a wheel, and why the others have none: for the grid and for the home page's picker."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wheelyard.model.axes import NO_TORCH, as_version, python_order, torch_order
from wheelyard.model.cells import Cell, Channel, python_allowed, tags_of, tags_serve
from wheelyard.model.records import FailureRecord, WheelRecord
from wheelyard.pages.site_texts import SITE_NOTES, site_blanks, site_texts
from wheelyard.platforms.table import known_platforms
from wheelyard.store.published import PublishedWheel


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
        return as_version(self.version), not channel.environment, *versions, self.arch, channel.name


@dataclass(frozen=True)
class Outcome:
    state: str  # built, yanked or failed
    python: str  # that it was built with; an abi3 wheel serves others too
    anchor: str
    reason: str = ""
    wheel: WheelRecord | None = None
    has_yanked_build: bool = False


Coverage = dict[Row, dict[str, Outcome]]  # by Python


def coverage_of(wheels: Sequence[PublishedWheel], failures: Sequence[FailureRecord]) -> Coverage:
    """The best that each cell has: a live wheel, a yanked one, or a failure. The newest rows come first."""
    rows: Coverage = defaultdict(dict)
    for failure in failures:
        cell = failure.cell
        rows[Row.of(cell)][cell.python] = Outcome("failed", cell.python, cell.id, failure.cause or failure.phase)
    yanked = {Row.of(one.wheel.cell) for one in wheels if one.yanked is not None}
    for published in sorted(wheels, key=lambda one: (one.yanked is None, one.wheel.inputs.build_number)):
        wheel, state = published.wheel, "built" if published.yanked is None else "yanked"
        row = Row.of(wheel.cell)
        outcome = Outcome(state, wheel.cell.python, published.anchor, published.yanked or "", wheel, row in yanked)
        rows[row].update(dict.fromkeys(_pythons_served_by(wheel), outcome))
    return {row: rows[row] for row in sorted(rows, key=lambda row: row.order, reverse=True)}


def _pythons_served_by(wheel: WheelRecord) -> Iterator[str]:
    cell, tags = wheel.cell, tags_of(wheel.filename)
    yield cell.python
    if ("-abi3-" in tags or "-none-" in tags) and not cell.environment:
        for python in known_platforms().build(cell.torch, cell.cuda, cell.arch).pythons:
            if tags_serve(tags, python, cell.arch) and python_allowed(wheel.requires_python, python):
                yield python


def impossible_pythons(row: Row, outcomes: dict[str, Outcome], pythons: Sequence[str]) -> set[str]:
    """Those that torch or the package does not support. Nothing is ruled out for a torch that the table lacks."""
    build = known_platforms().builds.get((row.channel.torch, row.channel.cuda, row.arch))
    if row.channel.environment:
        return set(pythons) - outcomes.keys()
    limits = {one.wheel.requires_python for one in outcomes.values() if one.wheel}
    return {
        python
        for python in pythons
        if (build and python not in build.pythons) or not all(python_allowed(limit, python) for limit in limits)
    }


def picker_data(coverage: Coverage) -> dict[str, Any]:
    """A row is version, torch, CUDA and arch, then the positions of its Pythons and of its outcome in shared lists."""
    outcomes: dict[tuple[Any, ...], tuple[int, Outcome]] = {}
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
    """Each with the Pythons that it has."""
    builds = () if row.channel.has_torch else known_platforms().builds.values()
    beside = {one.torch: one.pythons for one in builds if (one.cuda, one.arch) == (row.channel.cuda, row.arch)}
    return {row.channel.torch: pythons, **beside}


def _described(outcome: Outcome) -> dict[str, Any]:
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
            "noTorch": site_texts(on_pypi=True, torch=NO_TORCH),
        },
        "notes": SITE_NOTES,
        "builds": builds,
        "unsupportedGpus": {
            cuda: [one for one in table.gpu_names if not toolkit.runs_on(one)]
            for cuda, toolkit in table.toolkits.items()
        },
    }
    return json.dumps(document, separators=(",", ":")).encode()
