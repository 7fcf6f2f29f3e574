"""The pages for people, and the catalog."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from importlib import resources

from pydantic_core import to_json

from wheelyard.model import SCHEMA
from wheelyard.model.axes import as_version, python_order, torch_order
from wheelyard.model.cells import Channel
from wheelyard.model.records import FailureRecord, Record, WheelRecord, record_to_data, records_to_data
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

    @property
    def is_in_picker(self) -> bool:
        """The picker asks for versions, which do not tell an environment."""
        return any(not channel.environment for channel in self.channels)


class ProjectRecords:
    """What one project's records amount to, worked out once for all its pages."""

    def __init__(self, project: str, records: Sequence[Record], digest: str) -> None:
        self.project, self.digest = project, digest
        self.package = _package_name(project, records)
        self.wheels, self.failures = published_wheels_in(records), open_failures(records)
        self.coverage = coverage_of(self.wheels, self.failures)


def asset(name: str) -> bytes:
    return resources.files("wheelyard").joinpath("index_site", name).read_bytes()


def home_html(overviews: Sequence[Overview], retired: Set[Channel], digest: str) -> bytes:
    by_torch: dict[str, list[Channel]] = defaultdict(list)
    channels = _newest_first({channel for one in overviews for channel in one.channels})
    for channel in channels:
        if not channel.environment:
            by_torch[channel.torch].append(channel)
    pickable = [one for one in overviews if one.is_in_picker]
    first = next((one.project for one in pickable if one.wheels <= _MOST_WHEELS_UNASKED), "")
    return render(
        "home.html",
        overviews=overviews,
        pickable=pickable,
        by_torch=by_torch,
        retired=retired,
        environments=sorted((one for one in channels if one.environment), key=lambda one: one.environment),
        first=first,
        gpus=known_platforms().gpu_names,
        script=script_command("PACKAGE", "ADDRESS"),
        root="",
        digest=digest,
    )


def channel_html(
    channel: Channel, wheels: Sequence[PublishedWheel], folder: str, is_retired: bool, digest: str
) -> bytes:
    return render(
        "channel.html",
        channel=channel,
        wheels=wheels,
        is_retired=is_retired,
        script=script_command("PACKAGE", "ADDRESS"),
        root="../" * len(folder.split("/")),
        digest=digest,
    )


def package_html(records: ProjectRecords) -> bytes:
    """Only the grid, so that it stays small. Each cell links to the details."""
    pythons = sorted({python for outcomes in records.coverage.values() for python in outcomes}, key=python_order)
    grid = defaultdict(list)
    for row, outcomes in records.coverage.items():
        grid[row.version].append((row, outcomes, impossible_pythons(row, outcomes, pythons)))
    return render(
        "package.html",
        **vars(records),
        pythons=pythons,
        grid=grid,
        is_in_picker=any(not row.channel.environment for row in records.coverage),
        root="../",
    )


def details_html(
    project: str, channel: Channel, records: Sequence[Record], wheels: Sequence[PublishedWheel], digest: str
) -> bytes:
    return render(
        "details.html",
        package=_package_name(project, records),
        project=project,
        channel=channel,
        wheels=wheels[::-1],
        failures=open_failures(records),
        root="../../",
        digest=digest,
    )


def picker_json(records: ProjectRecords) -> bytes:
    """What the home page's picker knows of one project. It is fetched only when that project is picked."""
    coverage = {row: outcomes for row, outcomes in records.coverage.items() if not row.channel.environment}
    return json.dumps({"records": records.digest} | picker_data(coverage), separators=(",", ":")).encode()


def catalog_json(records: ProjectRecords) -> bytes:
    """URLs are relative to the catalog."""
    # Apart, because an installer that knows of no environments would offer their wheels to a release of torch.
    lists: dict[str, list[object]] = {"wheels": [], "environment_wheels": []}
    for one, entry in zip(records.wheels, records_to_data([one.wheel for one in records.wheels]), strict=True):
        del entry["objects"]  # they would double what an installer downloads
        entry.update(url=one.url("../"), yanked=one.yanked, gpu_tests=list(map(record_to_data, one.gpu_tests)))
        lists["environment_wheels" if one.wheel.cell.environment else "wheels"].append(entry)
    head = {"schema": SCHEMA, "project": records.project, "records": records.digest}
    return to_json({**head, **lists, "failures": records_to_data(list(records.failures))})


def projects_json(overviews: Sequence[Overview], digest: str) -> bytes:
    names = {name: one.project for one in overviews for name in (one.package, one.project)}
    return json.dumps({"schema": SCHEMA, "records": digest, "projects": names}).encode()


def _package_name(project: str, records: Sequence[Record]) -> str:
    return next((one.cell.package for one in records if isinstance(one, WheelRecord | FailureRecord)), project)


def _newest_first(channels: Iterable[Channel]) -> list[Channel]:
    return sorted(channels, key=lambda one: (torch_order(one.torch), as_version(one.cuda)), reverse=True)
