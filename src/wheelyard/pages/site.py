"""The pages for people, and the catalog."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from wheelyard.model import SCHEMA
from wheelyard.model.axes import as_version, python_order
from wheelyard.model.cells import Channel
from wheelyard.model.documents import record_to_data, records_to_data
from wheelyard.model.records import FailureRecord, Record
from wheelyard.model.wheel_names import tags_of, tags_serve
from wheelyard.pages.snippets import snippets
from wheelyard.pages.templates import render
from wheelyard.platforms.table import known_platforms
from wheelyard.store.listings import Listing, listings_of, open_failures

ASSETS = ("site.css", "picker.js")
# A project with more wheels than this is fetched only once the visitor picks it.
_MOST_WHEELS_UNASKED = 2000


@dataclass(frozen=True)
class Overview:
    """One project, as the home page shows it."""

    project: str
    sample: Listing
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


def channel_html(channel: Channel, listings: Sequence[Listing], digest: str) -> bytes:
    return render("channel.html", channel=channel, listings=listings, root="../../", digest=digest)


def package_html(project: str, records: Sequence[Record], digest: str) -> bytes:
    listings, failures = listings_of(records), open_failures(records)
    cells = [listing.wheel.cell for listing in listings] + [failure.cell for failure in failures]
    pythons = sorted({cell.python for cell in cells}, key=python_order)
    return render(
        "package.html",
        package=cells[0].package if cells else project,
        project=project,
        pythons=pythons,
        grid=_grid(listings, failures, pythons),
        listings=listings[::-1],
        failures=failures,
        root="../",
        digest=digest,
    )


def catalog_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """URLs are relative to the catalog."""
    listings = listings_of(records)
    wheels = [
        data | {"url": one.url("../"), "yanked": one.yanked, "gpu_tests": list(map(record_to_data, one.gpu_tests))}
        for one, data in zip(listings, records_to_data([one.wheel for one in listings]), strict=True)
    ]
    failures = records_to_data(list(open_failures(records)))
    return json.dumps(
        {"schema": SCHEMA, "project": project, "records": digest, "wheels": wheels, "failures": failures}
    ).encode()


def projects_json(overviews: Sequence[Overview], digest: str) -> bytes:
    names = {name: one.project for one in overviews for name in (one.package, one.project)}
    return json.dumps({"schema": SCHEMA, "records": digest, "projects": names}).encode()


def _grid(
    listings: Sequence[Listing], failures: Sequence[FailureRecord], pythons: Sequence[str]
) -> Mapping[str, list[tuple[Channel, str, dict[str, Any]]]]:
    """For each version, its rows; in a row, the best that each Python has: a live wheel, a yanked one, or a failure."""
    rows: dict[tuple[str, str, str, str], dict[str, Any]] = defaultdict(dict)
    for failure in failures:
        cell = failure.cell
        rows[cell.version, cell.torch, cell.cuda, cell.arch][cell.python] = ("failed", cell.id)
    for listing in sorted(listings, key=lambda one: (one.yanked is None, one.wheel.inputs.build_number)):
        cell, tags = listing.wheel.cell, tags_of(listing.wheel.filename)
        mark = ("built" if listing.yanked is None else "yanked", listing.anchor)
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
