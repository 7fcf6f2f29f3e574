"""What a store holds, worked out from its records alone. Plans, pages, prune, audit and summaries all ask here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cached_property
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from wheelyard.jobs.records import (
    CurrentTorchRecord,
    FailureRecord,
    GpuTestRecord,
    Record,
    RetirementRecord,
    StatusRecord,
    VoidRecord,
    WheelRecord,
)
from wheelyard.model.axes import ARCHS, as_version
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.store.layout import file_key

_Kind = TypeVar("_Kind")
_PLAIN_KEY = re.compile(r"[\w./+-]+", re.ASCII)  # nearly all are, and `quote` is slow


@dataclass(frozen=True)
class PublishedWheel:
    wheel: WheelRecord
    gpu_tests: tuple[GpuTestRecord, ...] = ()
    status: StatusRecord | None = None  # the last one

    @property
    def yanked(self) -> str | None:
        """The reason for the wheel's yank, which may be empty, or None if it is not yanked."""
        return self.status.reason if self.status and self.status.status != "restored" else None

    @property
    def is_live(self) -> bool:
        return self.yanked is None

    @property
    def removed(self) -> bool:
        return self.status is not None and self.status.status == "removed"

    @property
    def key(self) -> str:
        return file_key(self.wheel.sha256, self.wheel.filename)

    def url(self, root: str) -> str:
        """Returns the wheel's URL on a page from which `root` leads to the top of the store."""
        if self.wheel.link:
            return self.wheel.link
        key = self.key
        # `+` is escaped, as S3 reads it as a space.
        return root + (key.replace("+", "%2B") if _PLAIN_KEY.fullmatch(key) else quote(key))

    @property
    def anchor(self) -> str:
        return self.wheel.sha256[:12]

    @property
    def upload_time(self) -> str:
        return self.wheel.time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class CurrentChannel(NamedTuple):
    channel: Channel
    sequence: int  # of the record that made it current; 0 if none has


class Inventory:
    """Answers questions from records alone: all those of a store, or all those of some projects or channels."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = list(records)

    @cached_property
    def channels(self) -> list[Channel]:
        return list(dict.fromkeys(record.channel for record in self.records))

    @cached_property
    def by_project(self) -> "dict[str, Inventory]":
        by_project = defaultdict(list)
        for record in self.records:
            by_project[record.project].append(record)
        return {project: Inventory(records) for project, records in by_project.items()}

    @cached_property
    def wheels_ever(self) -> list[PublishedWheel]:
        """Every wheel, even one that `prune` has removed: its name stays taken."""
        tests = defaultdict(list)
        for test in sorted(self._of_kind(GpuTestRecord), key=lambda test: test.time):
            tests[test.sha256].append(test)
        in_sequence = sorted(self._of_kind(StatusRecord), key=lambda status: status.sequence)
        statuses = {(status.filename, status.channel.folder): status for status in in_sequence}
        wheels = self._of_kind(WheelRecord)
        wheels.sort(key=lambda wheel: (wheel.project, as_version(wheel.cell.version), wheel.filename))
        return [
            PublishedWheel(
                wheel, tuple(tests.get(wheel.sha256, ())), statuses.get((wheel.filename, wheel.channel.folder))
            )
            for wheel in wheels
        ]

    @cached_property
    def wheels(self) -> list[PublishedWheel]:
        """The wheels whose files are there, yanked or not."""
        return [published for published in self.wheels_ever if not published.removed]

    @cached_property
    def live_wheels(self) -> list[WheelRecord]:
        """The wheels that are not yanked, the newest build last."""
        live = [published.wheel for published in self.wheels if published.is_live]
        return sorted(live, key=lambda wheel: wheel.inputs.build_number)

    def wheels_of_job(self, version: str, channel: Channel, arch: str) -> Sequence[PublishedWheel]:
        """Returns every wheel ever published for a job, of any Python and build. The records must be one project's."""
        return self._by_job.get((as_version(version), channel, arch), ())

    def wheel_for(self, cell: Cell, build_number: int = 1) -> PublishedWheel | None:
        """Returns the wheel that fills a cell with this build or a later one, preferring a live one, then the newest.

        The records must be one project's: a cell names its package, and a matrix may rename that.
        """
        wheels = self.wheels_of_job(cell.version, cell.channel, cell.arch)
        filling = [published for published in wheels if published.wheel.fills(cell, build_number)]
        return max(filling, key=_preference, default=None)

    def wheels_needed_by(self, wheel: WheelRecord) -> list[WheelRecord]:
        """Returns the present builds of the wheels that this one needs. The records must include their projects'."""
        needed = []
        for name in wheel.built_with.values():
            project = self.by_project.get(name.project) or Inventory(())
            cells = (
                replace(wheel.cell, version=name.public_version, channel=channel) for channel in wheel.channel.offered
            )
            if published := next(filter(None, map(project.wheel_for, cells)), None):
                needed.append(published.wheel)
        return needed

    def builds_of(self, version: str, channel: Channel) -> list[PublishedWheel]:
        """Returns every wheel ever published of one project's version in one channel."""
        return [published for arch in ARCHS for published in self.wheels_of_job(version, channel, arch)]

    def present_build(self, version: str, channel: Channel) -> int:
        """Returns the build number for a new wheel. A lock file holds one label, so all Pythons and CPUs share it."""
        wheels = self.builds_of(version, channel)
        live = [published for published in wheels if published.is_live]
        return max((published.wheel.inputs.build_number for published in live or wheels), default=1)

    def why_no_live_wheel(self, cell: Cell, build_number: int) -> str | None:
        """Returns the end of the sentence "it needs a package, which ...", or None if the cell has a live wheel."""
        if published := self.wheel_for(cell, build_number):
            return None if published.is_live else "is yanked"
        failure = self.open_failures.get(cell)
        return f"failed: {failure.error}" if failure else "has no wheel yet"

    def offered_in(self, channel: Channel) -> dict[str, list[PublishedWheel]]:
        """Returns the wheels on a channel's index, by project. The list is empty if all a project's were removed."""
        by_project: dict[str, list[PublishedWheel]] = {}
        for offered in channel.offered:
            for published in self._by_channel.get(offered, ()):
                wheels = by_project.setdefault(published.wheel.project, [])
                if not published.removed:
                    wheels.append(published)
        return {project: _without_replaced_yanks(by_project[project]) for project in sorted(by_project)}

    @cached_property
    def failures(self) -> Mapping[Cell, Sequence[FailureRecord]]:
        """Every failure of each cell, the oldest first."""
        by_cell = defaultdict(list)
        for failure in sorted(self._of_kind(FailureRecord), key=lambda failure: failure.time):
            by_cell[failure.cell].append(failure)
        return dict(by_cell)

    @cached_property
    def open_failures(self) -> Mapping[Cell, FailureRecord]:
        """The last failure of each cell that has had no wheel of that build since."""
        last = {cell: failures[-1] for cell, failures in self.failures.items()}
        return {
            cell: failure for cell, failure in last.items() if not self.wheel_for(cell, failure.inputs.build_number)
        }

    @cached_property
    def void_names(self) -> list[str]:
        """The file names that `prune` has claimed, and that no wheel can have."""
        return [void.filename for void in self._of_kind(VoidRecord)]

    @cached_property
    def withdrawn_objects(self) -> set[str]:
        """The ids of the objects in yanked wheels. One of them may be the reason for the yank."""
        yanked = (published.wheel for published in self.wheels_ever if not published.is_live)
        return {object_id for wheel in yanked for object_id in wheel.objects}

    @cached_property
    def last_retirements(self) -> Mapping[Channel, RetirementRecord]:
        """For each channel that was ever retired, the last record that retired or reopened it."""
        in_sequence = sorted(self._of_kind(RetirementRecord), key=lambda record: (record.sequence, record.kind))
        return {record.channel: record for record in in_sequence}

    @cached_property
    def retired(self) -> set[Channel]:
        return {channel for channel, record in self.last_retirements.items() if record.kind == "retired"}

    def current(self, channel: Channel) -> CurrentChannel:
        """Returns the channel that this channel's index lists now. It differs once an environment has a new torch."""
        return self._current_by_path.get(channel.path) or CurrentChannel(channel, 0)

    @cached_property
    def _current_by_path(self) -> dict[str, CurrentChannel]:
        claims = [CurrentChannel(channel, 0) for channel in self.channels]
        claims += [CurrentChannel(record.channel, record.sequence) for record in self._of_kind(CurrentTorchRecord)]
        claims.sort(key=lambda claim: (claim.sequence, claim.channel.label))
        return {claim.channel.path: claim for claim in claims}

    @cached_property
    def _by_job(self) -> dict[object, list[PublishedWheel]]:
        by_job: dict[object, list[PublishedWheel]] = defaultdict(list)
        for published in self.wheels_ever:
            cell = published.wheel.cell
            by_job[as_version(cell.version), cell.channel, cell.arch].append(published)
        return by_job

    @cached_property
    def _by_channel(self) -> dict[Channel, list[PublishedWheel]]:
        by_channel = defaultdict(list)
        for published in self.wheels_ever:
            by_channel[published.wheel.channel].append(published)
        return by_channel

    def _of_kind(self, kind: type[_Kind]) -> list[_Kind]:
        return [record for record in self.records if isinstance(record, kind)]


def _preference(published: PublishedWheel) -> tuple[bool, bool, int]:
    return published.is_live, not published.removed, published.wheel.inputs.build_number


def _without_replaced_yanks(wheels: list[PublishedWheel]) -> list[PublishedWheel]:
    """Leaves out each yanked wheel that a live one replaces, as uv takes the highest build tag even if it is yanked."""

    def version_and_tags(published: PublishedWheel) -> tuple[str, str]:
        name = published.wheel.wheel_name
        return name.version, name.tags

    if all(published.is_live for published in wheels):
        return wheels
    live = {version_and_tags(published) for published in wheels if published.is_live}
    return [published for published in wheels if published.is_live or version_and_tags(published) not in live]
