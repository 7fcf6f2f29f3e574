"""Compares a store's records, files and pages."""

from collections.abc import Iterator
from dataclasses import replace

from wheelyard.jobs.records import NEWER
from wheelyard.model.reports import Finding
from wheelyard.publish.page_writer import PageWriter
from wheelyard.publish.rebuilds import outranked_rebuilds, partial_rebuilds
from wheelyard.store.interface import ListedFile, Store
from wheelyard.store.inventory import Inventory, PublishedWheel
from wheelyard.store.layout import FILES, OBJECTS, sha256_in_key
from wheelyard.store.losses import LostRecord, find_disagreements, find_losses, linked_files
from wheelyard.store.objects import objects_in
from wheelyard.store.record_log import RecordLog

_REINDEX = "run `wheelyard index`"
_NO_COPY = "restore the record from a backup, or publish that wheel again"
_RESTORE = (
    "copy it from a backup, or `publish` the folder that it was built in. Failing that, yank it, "
    "and run `release --rebuild` for its cell"
)
_REPLACED = "it is yanked and replaced, so only a lock file can miss it. Copy it from a backup, if you have one"


class StoreAudit:
    def __init__(self, store: Store, deep: bool) -> None:
        """A `deep` audit also reads every file, and compares its hash."""
        self._store = store
        self._deep = deep
        self._log = RecordLog(store.records, trust_snapshots=False)
        self._pages = PageWriter(self._log, store)

    def findings(self) -> list[Finding]:
        """Returns what is wrong with the store. A publish that is under way shows as a page that is behind."""
        linked = linked_files(self._store)
        if losses := find_losses(self._store):  # files and pages cannot be judged without their records
            return [Finding(loss.key, loss.problem, _fix_for(loss)) for loss in losses]
        if disagreements := find_disagreements(self._log.originals(), self._store):
            return [Finding(disagreement.key, disagreement.problem, disagreement.fix) for disagreement in disagreements]
        inventory = self._log.inventory()
        findings = list(self._check_files(inventory, linked))
        if self._deep:
            findings += self._check_objects(inventory)
        findings += partial_rebuilds(inventory.live_wheels)
        findings += outranked_rebuilds(inventory.live_wheels)
        for key, expected in self._pages.expected_pages():
            stored = self._store.site.read(key)
            if not stored or stored.content != expected:
                findings.append(Finding(key, "it differs from the records" if stored else "it is missing", _REINDEX))
        return findings

    def _check_files(self, inventory: Inventory, linked: dict[str, str]) -> Iterator[Finding]:
        wheels = {published.key: published for published in inventory.wheels if not published.wheel.link}
        files = {entry.key: entry for entry in self._store.files.entries(FILES)}
        live_cells = {wheel.cell for wheel in inventory.live_wheels}
        for published in wheels.values():
            is_replaced = not published.is_live and published.wheel.cell in live_cells
            for finding in self._check_wheel(published, files):
                yield replace(finding, fix=_REPLACED, harmless=True) if is_replaced else finding
        recorded = self._log.known_files()
        unrecorded = {sha256: page for sha256, page in linked.items() if sha256 not in recorded}
        for sha256, page in unrecorded.items():
            yield Finding(f"{FILES}{sha256}/", f"{page} links it, but its record is gone", _NO_COPY)
        for key in files:
            if key.removesuffix(".metadata") not in wheels and sha256_in_key(key) not in unrecorded:
                yield Finding(key, "no live wheel's record names it", "`wheelyard prune` deletes it", harmless=True)

    def _check_objects(self, inventory: Inventory) -> Iterator[Finding]:
        fix = "the next build that needs it compiles it again"
        objects = objects_in(self._store.files, OBJECTS)
        for stored in objects:
            if not stored.is_whole(self._store.files):
                yield Finding(stored.entry.key, "this object is damaged or gone", fix, harmless=True)
        stored_ids = {stored.name.id for stored in objects}
        for wheel in inventory.live_wheels:
            if wheel.channel in inventory.retired or wheel.has_obsolete_objects:
                continue
            if absent := set(wheel.objects) - stored_ids:
                yield Finding(wheel.filename, f"the store lacks its object {min(absent)}", fix, harmless=True)

    def _check_wheel(self, published: PublishedWheel, files: dict[str, ListedFile]) -> Iterator[Finding]:
        wheel = published.wheel
        for key, sha256 in ((published.key, wheel.sha256), (f"{published.key}.metadata", wheel.metadata_sha256)):
            if key not in files or not files[key].is_readable:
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
