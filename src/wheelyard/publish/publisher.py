"""Adds wheels to a store, and yanks them (PEP 592)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Literal, TypeGuard

from wheelyard.jobs.records import (
    CurrentTorchRecord,
    FailureRecord,
    Record,
    RetirementRecord,
    StatusRecord,
    WheelRecord,
    now,
)
from wheelyard.model.axes import Selection
from wheelyard.model.channels import Channel
from wheelyard.model.errors import InputError
from wheelyard.model.wheel_names import WheelName, tags_serve
from wheelyard.publish.object_uploads import delete_withdrawn_objects
from wheelyard.publish.page_writer import PageWriter
from wheelyard.publish.rebuilds import outranked_rebuilds, partial_rebuilds
from wheelyard.store.interface import Store
from wheelyard.store.inventory import PublishedWheel
from wheelyard.store.layout import Listing, ProjectChannel, file_key, record_key, status_key
from wheelyard.store.record_log import RecordLog
from wheelyard.wheels.archive import open_wheel

MAX_REASON = 1000
_Status = Literal["yanked", "restored", "removed"]


class Result(StrEnum):
    PUBLISHED = "published"
    UNCHANGED = "already published"
    LOST = (
        "not published: this file name is taken for good by another or a pruned build; "
        "build it with --rebuild, or adopt it with a higher --build-number"
    )


@dataclass
class Publication:
    """How one command's publishing went."""

    wheels: list[tuple[WheelRecord, Result]] = field(default_factory=list)
    failures: list[FailureRecord] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    objects: int = 0  # how many were new to the store

    @property
    def in_store(self) -> list[WheelRecord]:
        return [wheel for wheel, result in self.wheels if result is not Result.LOST]


class Publisher:
    """Makes every change to a store, and holds the store's record log and page writer."""

    def __init__(self, store: Store, url: str | None = None) -> None:
        self.store = store
        self.log = RecordLog(store.records)
        self.pages = PageWriter(self.log, store, url)

    def add_wheel(self, path: Path | None, record: WheelRecord) -> Result:
        """Uploads a wheel, and then adds its record, so that a page never links to what is not there.

        A `path` of None lists a file that stays where it is. The caller updates the pages.
        """
        holder = self._read_record(record_key(record))
        if holder is None:
            self._upload(path, record, is_new=True)
            holder = self.log.add(replace(record, time=now()))
            return Result.PUBLISHED if _is_same(holder, record) else Result.LOST
        if not _is_same(holder, record) or self._is_removed(record):
            return Result.LOST
        self._upload(path, record, is_new=False)  # restores a file that was lost
        self.store.files.flush()
        return Result.UNCHANGED

    def stored_record_of(self, record: WheelRecord) -> WheelRecord | None:
        """Returns the store's record of this very file, if it has one."""
        holder = self._read_record(record_key(record))
        return holder if _is_same(holder, record) else None

    def require_readable(self, places: Iterable[tuple[str, Channel]]) -> Listing:
        """Raises unless these projects and channels can be read, and returns the store's listing.

        Call it before writing to them, so that a store that we cannot read stays as it is.
        """
        return self.pages.require_readable({ProjectChannel(*place) for place in places})

    def set_retired(self, selection: Selection, is_retired: bool) -> list[Channel]:
        """Retires or reopens the selected channels. Returns those that this changed."""
        listing = self.log.record_keys()
        chosen = {group.channel: group.project for group in listing if selection.admits(group.channel.axes)}
        if unmatched := selection.unmatched_in([channel.axes for channel in chosen]):
            raise InputError(
                *(f"{selector} matches no channel in the store, so nothing was changed" for selector in unmatched)
            )
        self.require_readable((project, channel) for channel, project in chosen.items())
        inventory = self.log.inventory_of_channels(listing)
        changed = []
        for channel, project in chosen.items():
            if (channel in inventory.retired) != is_retired:
                last = inventory.last_retirements.get(channel)
                sequence = last.sequence if last else 0
                kind: Literal["retired", "reopened"] = "retired" if is_retired else "reopened"
                self.log.add(RetirementRecord(project=project, kind=kind, channel=channel, sequence=sequence + 1))
                changed.append(channel)
        self.pages.update()
        return changed

    def make_current(self, wheels: Iterable[WheelRecord]) -> list[str]:
        """Points each environment's index at the torch that these wheels are for. The caller updates the pages.

        Returns a note for each index that was for another torch.
        """
        notes = []
        for channel, project in {wheel.channel: wheel.project for wheel in wheels}.items():
            if channel.runtime.is_known_by_version:
                continue  # its index can have no other
            current, sequence = self.log.inventory_of_channels(self.log.record_keys()).current(channel)
            if current != channel or not sequence:
                self.log.add(CurrentTorchRecord(project=project, channel=channel, sequence=sequence + 1))
            if current != channel and sequence:
                notes.append(f"{channel.path} now lists the wheels for {channel.label}, and not for {current.label}")
        return notes

    def find(self, filenames: Iterable[str], selection: Selection) -> list[PublishedWheel]:
        """Returns the selected wheels that have these file names, or all selected wheels if no name is given.

        One of our files comes with its listings in every channel, of which a stable-ABI wheel has several.
        """
        names = set(filenames)
        if names:
            projects = [name.project for name in map(WheelName.find, names) if name]
            wheels = self.log.inventory_of(*projects).wheels
            candidates = [published for published in wheels if published.wheel.filename in names]
        else:
            wheels = candidates = self.log.inventory().wheels
        found = [published for published in candidates if any(map(selection.admits, _cells_of(published, selection)))]
        if absent := sorted(names - {published.wheel.filename for published in found}):
            raise InputError(*(f"the store has no wheel {name}; give its whole file name" for name in absent))
        if not found:
            raise InputError("no wheel in the store matches the selectors")
        cells = [cell for published in found for cell in _cells_of(published, selection)]
        if unmatched := selection.unmatched_in(cells):
            raise InputError(
                *(f"{selector} matches no wheel in the store, so nothing was changed" for selector in unmatched)
            )
        our_files = {published.key for published in found if not published.wheel.is_vendors}
        return found + [published for published in wheels if published.key in our_files and published not in found]

    def set_yanked(self, wheels: Iterable[PublishedWheel], reason: str | None) -> list[PublishedWheel]:
        """Yanks the wheels, or takes their yank back if the reason is None. Returns the wheels that this changed."""
        if reason is not None:
            reason = " ".join(reason.split())
            if len(reason) > MAX_REASON:
                raise InputError(f"a reason is at most {MAX_REASON:,} characters; link to the rest")
            if not reason.isprintable():
                raise InputError("the reason has a character that is not text; type it again")
        status: _Status = "restored" if reason is None else "yanked"
        wheels = list(wheels)
        self.require_readable((published.wheel.project, published.wheel.channel) for published in wheels)
        changed = []
        for published in wheels:
            while published.yanked != reason and not published.removed:
                published, is_ours = self.add_status(published, status, reason or "")
                if is_ours:
                    changed.append(published)
        self.pages.update()
        for project in {published.wheel.project for published in changed}:
            delete_withdrawn_objects(project, self.log.inventory_of(project), self.store.files)
        return changed

    def notes_on(self, wheels: Sequence[WheelRecord]) -> list[str]:
        """Returns a note for each rebuild among these wheels that installers will not treat as expected."""
        rebuilt = {_release_of(wheel) for wheel in wheels if wheel.inputs.build_number > 1}
        live = self.log.inventory_of(*(project for project, _, _ in rebuilt)).live_wheels
        findings = [
            *partial_rebuilds(wheel for wheel in live if _release_of(wheel) in rebuilt),
            *outranked_rebuilds(live),
        ]
        return [f"{finding.subject}: {finding.problem}; {finding.fix}" for finding in findings]

    def wheels_sharing_objects(self, wheels: Sequence[WheelRecord]) -> list[WheelRecord]:
        """Returns the live wheels that hold an object of any of these wheels."""
        ids = {object_id for wheel in wheels for object_id in wheel.objects}
        live = self.log.inventory_of(*(wheel.project for wheel in wheels)).live_wheels
        return [wheel for wheel in live if not ids.isdisjoint(wheel.objects)]

    def add_status(self, published: PublishedWheel, status: _Status, reason: str) -> tuple[PublishedWheel, bool]:
        """Adds a wheel's next status. Returns the updated wheel, and False if another writer's status came first."""
        wheel = published.wheel
        sequence = published.status.sequence + 1 if published.status else 1
        ours = StatusRecord(
            project=wheel.project,
            cell=wheel.cell,
            filename=wheel.filename,
            sequence=sequence,
            status=status,
            reason=reason,
        )
        holder = self.log.add(ours)
        assert isinstance(holder, StatusRecord)
        return replace(published, status=holder), holder == ours

    def _read_record(self, key: str) -> Record | None:
        return self.log.read([key])[0] if self.store.records.read(key) else None

    def _is_removed(self, record: WheelRecord) -> bool:
        # A wheel's statuses are numbered from 1, so the last is found with no listing.
        last = None
        sequence = 1
        while status := self._read_record(status_key(record, sequence)):
            last = status
            sequence += 1
        return isinstance(last, StatusRecord) and last.status == "removed"

    def _upload(self, path: Path | None, record: WheelRecord, is_new: bool) -> None:
        if path is None:
            return
        key = file_key(record.sha256, record.filename)
        with self.store.files.stream(key) as stored:
            is_whole = stored is not None and stored.size == record.size
        if not is_whole:
            self.store.files.upload(key, path, record.sha256)
        with open_wheel(path) as wheel:
            metadata = wheel.dist_info_file("METADATA")
        stored_metadata = None if is_new else self.store.files.read(f"{key}.metadata")
        if not stored_metadata or stored_metadata.content != metadata:
            self.store.files.write(f"{key}.metadata", metadata)


def yanked_for_another_reason(wheels: Sequence[PublishedWheel], reason: str | None) -> list[PublishedWheel]:
    """Returns the wheels that a yank for this reason must leave alone, or an undo of the latest yank if it is None.

    Otherwise a yank of many wheels and its undo would bring back one that was yanked before, for a fault of its own.
    """
    yanks = [published.status for published in wheels if published.status and not published.is_live]
    if reason is None and yanks:
        reason = max(yanks, key=lambda yank: yank.time).reason
    return [published for published in wheels if published.yanked not in {None, reason}]


def _is_same(holder: Record | None, record: WheelRecord) -> TypeGuard[WheelRecord]:
    return isinstance(holder, WheelRecord) and holder.sha256 == record.sha256


def _release_of(wheel: WheelRecord) -> tuple[str, Channel, str]:
    return wheel.project, wheel.channel, wheel.cell.version


def _cells_of(published: PublishedWheel, selection: Selection) -> list[dict[str, str]]:
    """Returns the axes that select a wheel: either name of its package, and any Python that an abi3 wheel serves."""
    wheel = published.wheel
    cell = wheel.cell
    pythons = [choice for choice in selection.choices.get("python", ()) if choice[0].isdigit()]
    return [
        cell.axes | {"package": package, "python": python}
        for package in (cell.package, wheel.project)
        for python in (cell.python, *pythons)
        if tags_serve(wheel.wheel_name.tags, python, cell.arch)
    ]
