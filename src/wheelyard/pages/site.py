"""The pages for people, and the catalog."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from wheelyard.model import SCHEMA
from wheelyard.model.axes import as_version, python_order
from wheelyard.model.cells import Channel, tags_of, tags_serve
from wheelyard.model.records import FailureRecord, Record, record_to_data, records_to_data
from wheelyard.pages.instructions import snippets
from wheelyard.pages.templates import render
from wheelyard.platforms.table import known_platforms
from wheelyard.store.published import PublishedWheel, open_failures, published_wheels_in

ASSETS = ("site.css", "picker.js")
# A project with more wheels than this is fetched only once the visitor picks it.
_MOST_WHEELS_UNASKED = 2000


@dataclass(frozen=True)
class Overview:
    """One project, as the home page shows it."""

    project: str
    sample: PublishedWheel
    wheels: int
    channels: Sequence[Channel]

    @property
    def package(self) -> str:
        return self.sample.wheel.cell.package

    @property
    def auto(self) -> str:
        return snippets(self.project, self.sample.wheel.usage)["auto"]


def asset(name: str) -> bytes:
    return resources.files("wheelyard").joinpath("index_site", name).read_bytes()


def home_html(overviews: Sequence[Overview], digest: str) -> bytes:
    by_torch: dict[str, list[Channel]] = defaultdict(list)
    for channel in _newest_first({channel for one in overviews for channel in one.channels}):
        by_torch[channel.torch].append(channel)
    first = next((one.project for one in overviews if one.wheels <= _MOST_WHEELS_UNASKED), "")
    gpus = known_platforms().gpu_names
    return render("home.html", overviews=overviews, by_torch=by_torch, first=first, gpus=gpus, root="", digest=digest)


def channel_html(channel: Channel, wheels: Sequence[PublishedWheel], digest: str) -> bytes:
    return render("channel.html", channel=channel, wheels=wheels, root="../../", digest=digest)


def package_html(project: str, records: Sequence[Record], digest: str) -> bytes:
    wheels, failures = published_wheels_in(records), open_failures(records)
    cells = [published.wheel.cell for published in wheels] + [failure.cell for failure in failures]
    pythons = sorted({cell.python for cell in cells}, key=python_order)
    return render(
        "package.html",
        package=cells[0].package if cells else project,
        project=project,
        pythons=pythons,
        grid=_grid(wheels, failures, pythons),
        wheels=wheels[::-1],
        failures=failures,
        root="../",
        digest=digest,
    )


def catalog_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """URLs are relative to the catalog."""
    published = published_wheels_in(records)
    wheels = [
        data | {"url": one.url("../"), "yanked": one.yanked, "gpu_tests": list(map(record_to_data, one.gpu_tests))}
        for one, data in zip(published, records_to_data([one.wheel for one in published]), strict=True)
    ]
    failures = records_to_data(list(open_failures(records)))
    return json.dumps(
        {"schema": SCHEMA, "project": project, "records": digest, "wheels": wheels, "failures": failures}
    ).encode()


def projects_json(overviews: Sequence[Overview], digest: str) -> bytes:
    names = {name: one.project for one in overviews for name in (one.package, one.project)}
    return json.dumps({"schema": SCHEMA, "records": digest, "projects": names}).encode()


def _grid(
    wheels: Sequence[PublishedWheel], failures: Sequence[FailureRecord], pythons: Sequence[str]
) -> Mapping[str, list[tuple[Channel, str, dict[str, Any]]]]:
    """For each version, its rows; in a row, the best that each Python has: a live wheel, a yanked one, or a failure."""
    rows: dict[tuple[str, str, str, str], dict[str, Any]] = defaultdict(dict)
    for failure in failures:
        cell = failure.cell
        rows[cell.version, cell.torch, cell.cuda, cell.arch][cell.python] = ("failed", cell.id)
    for published in sorted(wheels, key=lambda one: (one.yanked is None, one.wheel.inputs.build_number)):
        cell, tags = published.wheel.cell, tags_of(published.wheel.filename)
        mark = ("built" if published.yanked is None else "yanked", published.anchor)
        rows[cell.version, cell.torch, cell.cuda, cell.arch] |= {
            one: mark for one in pythons if tags_serve(tags, one, cell.arch)
        }
    grid = defaultdict(list)
    for key in sorted(rows, key=lambda key: [*map(as_version, key[:3]), key[3]], reverse=True):
        version, torch, cuda, arch = key
        grid[version].append((Channel(cuda, torch), arch, rows[key]))
    return grid


def _newest_first(channels: Iterable[Channel]) -> list[Channel]:
    return sorted(channels, key=lambda one: (as_version(one.torch), as_version(one.cuda)), reverse=True)


def picker_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """What the home page's picker knows of one project. It is fetched only when that project is picked.

    A row is version, torch, CUDA, arch, whether PyPI has that torch, and its positions in the three shared lists.
    """
    table = known_platforms()
    newest_builds = sorted(
        (one.wheel for one in published_wheels_in(records) if one.yanked is None),
        key=lambda one: one.inputs.build_number,
    )
    by_cell = {}
    for wheel in newest_builds:
        cell, tags = wheel.cell, tags_of(wheel.filename)
        others = table.build(cell.torch, cell.cuda, cell.arch).pythons if "-abi3-" in tags or "-none-" in tags else ()
        for python in {cell.python, *(one for one in others if tags_serve(tags, one, cell.arch))}:
            by_cell[cell.version, cell.torch, cell.cuda, cell.arch, python] = wheel

    usages: dict[str, tuple[int, Any]] = {}
    codes: dict[Any, int] = {}
    groups: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for (*axes, python), wheel in by_cell.items():
        usage = usages.setdefault(repr(wheel.usage), (len(usages), wheel.usage))[0]
        groups[*axes, usage, codes.setdefault((wheel.gpu_code, wheel.cell.cuda), len(codes))].append(python)

    pythons: dict[tuple[str, ...], int] = {}
    rows = []
    for key in sorted(groups, key=lambda key: [*map(as_version, key[:3]), key[3]], reverse=True):
        version, torch, cuda, arch, usage, code = key
        served = pythons.setdefault(tuple(sorted(groups[key], key=python_order)), len(pythons))
        rows.append([version, torch, cuda, arch, int(table.build(torch, cuda, arch).on_pypi), served, code, usage])
    document = {
        "records": digest,
        "rows": rows,
        "pythons": list(pythons),
        "gpus": [
            [one for one in table.gpu_names if code.runs_on(one) and table.toolkit(cuda).runs_on(one)]
            for code, cuda in codes
        ],
        "snippets": [snippets(project, usage) for _, usage in usages.values()],
    }
    return json.dumps(document, separators=(",", ":")).encode()
