"""The pages for people, and the catalog."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

from wheelyard.model import SCHEMA
from wheelyard.model.axes import as_version, python_order
from wheelyard.model.cells import Channel
from wheelyard.model.records import Record, VoidRecord, record_to_data, records_to_data
from wheelyard.pages.coverage import coverage_of, impossible_pythons, picker_data
from wheelyard.pages.instructions import script_command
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


def asset(name: str) -> bytes:
    return resources.files("wheelyard").joinpath("index_site", name).read_bytes()


def home_html(overviews: Sequence[Overview], digest: str) -> bytes:
    by_torch: dict[str, list[Channel]] = defaultdict(list)
    for channel in _newest_first({channel for one in overviews for channel in one.channels}):
        by_torch[channel.torch].append(channel)
    first = next((one.project for one in overviews if one.wheels <= _MOST_WHEELS_UNASKED), "")
    return render(
        "home.html",
        overviews=overviews,
        by_torch=by_torch,
        first=first,
        gpus=known_platforms().gpu_names,
        script=script_command("PACKAGE", "ADDRESS"),
        root="",
        digest=digest,
    )


def channel_html(channel: Channel, wheels: Sequence[PublishedWheel], digest: str) -> bytes:
    return render("channel.html", channel=channel, wheels=wheels, root="../../", digest=digest)


def package_html(project: str, records: Sequence[Record], digest: str) -> bytes:
    """Only the grid, so that it stays small. Each cell links to the details."""
    wheels, failures = published_wheels_in(records), open_failures(records)
    coverage = coverage_of(wheels, failures)
    pythons = sorted({python for outcomes in coverage.values() for python in outcomes}, key=python_order)
    grid = defaultdict(list)
    for row, outcomes in coverage.items():
        grid[row.version].append((row, outcomes, impossible_pythons(row, outcomes, pythons)))
    return render(
        "package.html",
        package=_package_name(project, records),
        project=project,
        pythons=pythons,
        grid=grid,
        wheels=wheels,
        failures=failures,
        root="../",
        digest=digest,
    )


def details_html(project: str, channel: Channel, records: Sequence[Record], digest: str) -> bytes:
    return render(
        "details.html",
        package=_package_name(project, records),
        project=project,
        channel=channel,
        wheels=published_wheels_in(records)[::-1],
        failures=open_failures(records),
        root="../../",
        digest=digest,
    )


def picker_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """What the home page's picker knows of one project. It is fetched only when that project is picked."""
    data = picker_data(coverage_of(published_wheels_in(records), open_failures(records)))
    return json.dumps({"records": digest} | data, separators=(",", ":")).encode()


def catalog_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """URLs are relative to the catalog."""
    published = published_wheels_in(records)
    wheels = [
        data | {"url": one.url("../"), "yanked": one.yanked, "gpu_tests": list(map(record_to_data, one.gpu_tests))}
        for one, data in zip(published, records_to_data([one.wheel for one in published]), strict=True)
    ]
    for wheel in wheels:
        del wheel["objects"]  # they would double what an installer downloads
    failures = records_to_data(list(open_failures(records)))
    return json.dumps(
        {"schema": SCHEMA, "project": project, "records": digest, "wheels": wheels, "failures": failures}
    ).encode()


def projects_json(overviews: Sequence[Overview], digest: str) -> bytes:
    names = {name: one.project for one in overviews for name in (one.package, one.project)}
    return json.dumps({"schema": SCHEMA, "records": digest, "projects": names}).encode()


def _package_name(project: str, records: Sequence[Record]) -> str:
    return next((one.cell.package for one in records if not isinstance(one, VoidRecord)), project)


def _newest_first(channels: Iterable[Channel]) -> list[Channel]:
    return sorted(channels, key=lambda one: (as_version(one.torch), as_version(one.cuda)), reverse=True)
