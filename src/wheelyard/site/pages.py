"""The pages for people, and the catalog."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from importlib import resources

from pydantic_core import to_json

from wheelyard.installer.catalog import CATALOG_SCHEMA
from wheelyard.jobs.records import FailureRecord, WheelRecord, record_to_data, records_to_data
from wheelyard.jobs.wanted import WantedCells
from wheelyard.model.axes import as_version, python_order, torch_order
from wheelyard.model.channels import Channel
from wheelyard.model.platforms import known_platforms
from wheelyard.site.coverage import Coverage, Problem, State, coverage_of, impossible_pythons, problems_in
from wheelyard.site.instructions import script_command
from wheelyard.site.picker_data import picker_data
from wheelyard.site.templates import render
from wheelyard.store.inventory import Inventory, PublishedWheel

ASSETS = ("site.css", "address.js", "picker.js", "wheels.js")
# A project with more wheels than this is fetched only once the visitor picks it.
_MOST_WHEELS_UNASKED = 2000
_PROBLEMS: tuple[State, ...] = ("failed", "yanked", "missing")
_UNKNOWN_ADDRESS = "ADDRESS"  # address.js puts the page's own in its place


@dataclass(frozen=True)
class Overview:
    """One project, as the home page shows it."""

    project: str
    package: str
    wheels: int
    channels: Sequence[Channel]  # that have wheels of it

    @property
    def is_in_picker(self) -> bool:
        return not self.channels or any(channel.runtime.is_known_by_version for channel in self.channels)


class ProjectRecords:
    """What one project's records amount to, worked out once for all its pages."""

    def __init__(self, project: str, inventory: Inventory, digest: str, wanted: Sequence[WantedCells]) -> None:
        self.project = project
        self.digest = digest
        self.package = wanted[0].package if wanted else _package_name(project, inventory)
        self.inventory = inventory
        self.wheels = inventory.wheels
        self.failures = list(inventory.open_failures.values())
        self.is_in_matrix = bool(wanted)
        self.coverage = coverage_of(inventory, wanted)


def asset(name: str) -> bytes:
    return resources.files("wheelyard").joinpath("index_site", name).read_bytes()


def home_html(overviews: Sequence[Overview], retired: Set[Channel], store_url: str | None, digest: str) -> bytes:
    channels = {channel for overview in overviews for channel in overview.channels}
    by_torch: dict[str, list[Channel]] = defaultdict(list)
    environments = []
    for channel in _newest_first(channels):
        if channel.runtime.is_known_by_version:
            by_torch[channel.torch].append(channel)
        else:
            environments.append(channel)
    pickable = [overview for overview in overviews if overview.is_in_picker]
    first = next((overview.project for overview in pickable if 0 < overview.wheels <= _MOST_WHEELS_UNASKED), "")
    return render(
        "home.html",
        overviews=overviews,
        pickable=pickable,
        by_torch=by_torch,
        retired=retired,
        retired_paths=sorted(channel.path for channel in retired),
        environments=sorted(environments, key=lambda channel: channel.environment),
        first=first,
        gpus=known_platforms().gpu_names,
        store_url=store_url or "",
        script=_script(store_url),
        root="",
        digest=digest,
    )


def _script(store_url: str | None) -> str:
    if store_url:
        return script_command("PACKAGE", store_url)
    return f"{script_command('PACKAGE', _UNKNOWN_ADDRESS)} --index {_UNKNOWN_ADDRESS}"


def channel_html(
    channel: Channel, wheels: Sequence[PublishedWheel], folder: str, is_retired: bool, digest: str
) -> bytes:
    """Renders a channel's page. It holds no URL of the store, so that it stays as it is when the store moves."""
    by_project = defaultdict(list)
    for published in wheels:
        by_project[published.wheel.project].append(published)
    return render(
        "channel.html",
        channel=channel,
        by_project=by_project,
        is_retired=is_retired,
        script=_script(None),
        root="../" * len(folder.split("/")),
        digest=digest,
    )


def package_html(records: ProjectRecords) -> bytes:
    """Renders a project's problems and its coverage. To keep the page small, each cell links to its details."""
    coverage = records.coverage
    shown = {
        row: statuses
        for row, statuses in coverage.items()
        if any(status.state != "skipped" for status in statuses.values())
    }
    pythons = sorted({python for statuses in shown.values() for python in statuses}, key=python_order)
    grid = defaultdict(list)
    counts_by_version: dict[str, Counter[State]] = defaultdict(Counter)
    for row, statuses in shown.items():
        grid[row.version].append((row, statuses, impossible_pythons(row, statuses, pythons)))
        counts_by_version[row.version].update(status.state for status in statuses.values())
    skips: dict[str, list[Problem]] = defaultdict(list)
    for skip in problems_in(coverage, "skipped"):
        skips[skip.status.reason].append(skip)
    return render(
        "package.html",
        **vars(records),
        pythons=pythons,
        grid=grid,
        counts=sum(counts_by_version.values(), Counter()),
        counts_by_version=counts_by_version,
        problems={state: problems_in(coverage, state) for state in _PROBLEMS},
        skips=skips,
        skip_numbers={reason: number for number, reason in enumerate(skips, start=1)},
        is_in_picker=bool(_picker_coverage(records)),
        root="../",
    )


def details_html(project: str, channel: Channel, inventory: Inventory, digest: str) -> bytes:
    return render(
        "details.html",
        package=_package_name(project, inventory),
        project=project,
        channel=channel,
        wheels=inventory.wheels[::-1],
        failures=list(inventory.open_failures.values()),
        root="../../",
        digest=digest,
    )


def picker_json(records: ProjectRecords) -> bytes:
    """Renders what the home page's picker knows of one project. It is fetched only when that project is picked."""
    data = {"records": records.digest} | picker_data(_picker_coverage(records))
    return json.dumps(data, separators=(",", ":")).encode()


def _picker_coverage(records: ProjectRecords) -> Coverage:
    return {row: statuses for row, statuses in records.coverage.items() if row.channel.runtime.is_known_by_version}


def catalog_json(records: ProjectRecords) -> bytes:
    """Renders a project's catalog, which install.py reads. Its URLs are relative to itself."""
    entries = records_to_data([published.wheel for published in records.wheels])
    for published, entry in zip(records.wheels, entries, strict=True):
        del entry["objects"]  # they would double what an installer downloads
        tests = list(map(record_to_data, published.gpu_tests))
        entry.update(url=published.url("../"), yanked=published.yanked, gpu_tests=tests)
    head = {"schema": CATALOG_SCHEMA, "project": records.project, "records": records.digest}
    return to_json({**head, "wheels": entries, "failures": records_to_data(list(records.failures))})


def projects_json(overviews: Sequence[Overview], digest: str) -> bytes:
    published = [overview for overview in overviews if overview.wheels]
    names = {name: overview.project for overview in published for name in (overview.package, overview.project)}
    return json.dumps({"schema": CATALOG_SCHEMA, "records": digest, "projects": names}).encode()


def _package_name(project: str, inventory: Inventory) -> str:
    for record in inventory.records:
        if isinstance(record, WheelRecord | FailureRecord):
            return record.cell.package
    return project


def _newest_first(channels: Iterable[Channel]) -> list[Channel]:
    return sorted(channels, key=lambda channel: (torch_order(channel.torch), as_version(channel.cuda)), reverse=True)
