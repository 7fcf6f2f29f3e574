"""Compares a store's records, files and pages."""

from collections.abc import Iterator

from wheelyard.jobs.records import NEWER
from wheelyard.model.reports import Finding
from wheelyard.publish.page_writer import PageWriter
from wheelyard.publish.rebuilds import outranked_rebuilds, partial_rebuilds
from wheelyard.store.interface import ListedFile, Store
from wheelyard.store.inventory import Inventory, PublishedWheel
from wheelyard.store.layout import FILES, OBJECTS
from wheelyard.store.losses import LostRecord, find_disagreements, find_losses, linked_files
from wheelyard.store.objects import objects_in
from wheelyard.store.record_log import RecordLog

_REINDEX = "run `wheelyard index`"
_NO_COPY = "restore the record from a backup, or publish that wheel again"
_RESTORE = "publish that wheel again or restore it from a backup; failing that, yank it and --rebuild its cell"


class StoreAudit:
    def __init__(self, store: Store, deep: bool) -> None:
        """`deep` reads every file again."""
        self._store, self._deep = store, deep
        self._log = RecordLog(store.records, trust_snapshots=False)
        self._pages = PageWriter(self._log, store)

    def findings(self) -> list[Finding]:
        """A publish that is under way shows as a page that is behind."""
        linked = linked_files(self._store)
        if losses := find_losses(self._store):  # files and pages cannot be judged without them
            return [Finding(one.key, one.problem, _fix_for(one)) for one in losses]
        if disagreements := find_disagreements(self._log.originals(), self._store):
            return [Finding(one.key, one.problem, one.fix) for one in disagreements]
        inventory = self._log.inventory()
        wheels = {one.key: one for one in inventory.wheels if not one.wheel.link}
        live = inventory.live_wheels
        files = {entry.key: entry for entry in self._store.files.entries(FILES)}
        findings = [finding for published in wheels.values() for finding in self._files_of(published, files)]
        recorded = self._log.known_files()
        unrecorded = {sha256: page for sha256, page in linked.items() if sha256 not in recorded}
        findings += [
            Finding(f"{FILES}{sha256}/", f"{page} links it, but its record is gone", _NO_COPY)
            for sha256, page in unrecorded.items()
        ]
        findings += [
            Finding(key, "no live wheel's record names it", "`wheelyard prune` deletes it", harmless=True)
            for key in files
            if key.removesuffix(".metadata") not in wheels and key.split("/")[1] not in unrecorded
        ]
        if self._deep:
            findings += self._objects_of(inventory)
        findings += [*partial_rebuilds(live), *outranked_rebuilds(live)]
        for key, expected in self._pages.expected_pages():
            stored = self._store.site.read(key)
            if not stored or stored.content != expected:
                findings.append(Finding(key, "it differs from the records" if stored else "it is missing", _REINDEX))
        return findings

    def _objects_of(self, inventory: Inventory) -> Iterator[Finding]:
        objects, fix = objects_in(self._store.files, OBJECTS), "the next build that needs it compiles it again"
        for one in objects:
            if self._store.files.sha256(one.entry.key) != one.name.sha256:
                yield Finding(one.entry.key, "this object is damaged", fix, harmless=True)
        stored, retired = {one.name.id for one in objects}, inventory.retired
        for wheel in inventory.live_wheels:
            if (
                wheel.channel not in retired
                and not wheel.may_hold_stale_objects
                and (absent := set(wheel.objects) - stored)
            ):
                yield Finding(wheel.filename, f"the store lacks its object {min(absent)}", fix, harmless=True)

    def _files_of(self, published: PublishedWheel, files: dict[str, ListedFile]) -> Iterator[Finding]:
        wheel = published.wheel
        for key, sha256 in ((published.key, wheel.sha256), (f"{published.key}.metadata", wheel.metadata_sha256)):
            if key not in files:
                yield Finding(key, "it is missing", _RESTORE)
            elif key == published.key and files[key].size != wheel.size:
                yield Finding(key, f"it has {files[key].size:,} bytes, and its record says {wheel.size:,}", _RESTORE)
            elif not files[key].size:
                yield Finding(key, "it is empty", _RESTORE)
            elif self._deep and self._store.files.sha256(key) != sha256:
                yield Finding(key, "its sha256 differs from its record's", f"delete it, then {_RESTORE}")


def _fix_for(loss: LostRecord) -> str:
    if loss.copy:
        return "`wheelyard restore` puts it back, from its copy in snapshots/ or catalog/"
    return "do not restore an older copy" if loss.problem == NEWER else "no copy is left, so restore it from a backup"
