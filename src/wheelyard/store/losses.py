"""Finds the records that a store has lost or changed, and puts them back.

A record leaves three traces: its copies in the snapshots, its entry in the catalog, and the pages' links to its file.
The `require_` functions guard every publish. Each checks one trace, in case the traces before it are gone too.
The `find_` functions compare everything, for `audit`, `restore` and `prune`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from wheelyard.installer.catalog import wheels_in_catalog
from wheelyard.jobs.records import (
    NEWER,
    Record,
    StatusRecord,
    WheelRecord,
    record_from_json,
    record_to_json,
    snapshot_from_json,
)
from wheelyard.model.channels import Channel
from wheelyard.model.errors import StoreError
from wheelyard.model.text import counted, digest_of
from wheelyard.store.interface import Document, Documents, Store
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import (
    CATALOG,
    FILES,
    RECORDS,
    SNAPSHOTS,
    Listing,
    by_project_channel,
    catalog_key,
    files_linked_by,
    is_key_of,
    keys_in,
    record_key,
    snapshot_key,
    status_key,
)

_KEY_IN_SNAPSHOT = re.compile(r'"(records/[^"]+\.json)":(?=\{)')
_READ_AT_ONCE = 1000
_CATALOG_HEAD = 1000  # a catalog's digest is within this many bytes of its start, before its wheels
_PAGE_WITH_LINKS = re.compile(rf"(?:.*/simple/[^/]+/(?:index\.\w+)?|{CATALOG}.*|(?:cu\d+|env)/(?:.*/)?index\.html)")


class UnreadableRecordError(StoreError):
    def __init__(self, key: str, why: str) -> None:
        self.why = why
        advice = "" if why == NEWER else ". Run `wheelyard restore`"
        super().__init__(f"the record {key} cannot be read: {why}{advice}")


class LostRecordsError(StoreError):
    def __init__(self, keys: Sequence[str]) -> None:
        more = f", and {counted(len(keys) - 1, 'other')}" if len(keys) > 1 else ""
        super().__init__(
            f"the record {keys[0]} is gone{more}. Run `wheelyard restore`; records must never be deleted. "
            "To start afresh, use an empty store"
        )


@dataclass(frozen=True)
class LostRecord:
    key: str
    problem: str
    copy: Record | None


@dataclass(frozen=True)
class Disagreement:
    """A record that differs from its copies. Either may be right, so nothing is written until a person has chosen."""

    key: str  # of the record
    copies: Sequence[str]  # the keys of the snapshots and catalogs that say something else

    @property
    def problem(self) -> str:
        return f"it differs from its copy in {', '.join(self.copies)}"

    @property
    def fix(self) -> str:
        return (
            "compare them. If the record was changed, move it out of the store and run `wheelyard restore`. "
            f"If it is true, move {', '.join(self.copies)} out of the store and run `wheelyard index`"
        )


def read_in_batches(keys: Sequence[str], documents: Documents) -> Iterator[tuple[str, Document | None]]:
    for start in range(0, len(keys), _READ_AT_ONCE):
        batch = keys[start : start + _READ_AT_ONCE]
        yield from zip(batch, documents.read_many(batch), strict=True)


def parsed_record(key: str, stored: Document | None) -> Record:
    if stored is None:
        raise LostRecordsError([key])
    try:
        record = record_from_json(stored.content)
    except ValueError as error:
        raise UnreadableRecordError(key, str(error)) from None
    if not is_key_of(key, record):
        raise UnreadableRecordError(key, "it is damaged (it is not what its name says)")
    return record


def keys_in_snapshot(content: bytes) -> set[str]:
    """Returns the keys of the records in a snapshot, even if it is damaged."""
    return set(_KEY_IN_SNAPSHOT.findall(content.decode(errors="replace")))


def require_records(unlisted: Iterable[str], records: Documents) -> None:
    """Raises LostRecordsError unless the records exist that a copy names and a listing lacks.

    The copy may only be newer than the listing, so each key is read before it counts as lost.
    """
    keys = sorted(unlisted)
    if lost := [key for key, stored in zip(keys, records.read_many(keys), strict=True) if not stored]:
        raise LostRecordsError(lost)


def require_records_of_catalog(project: str, keys: Sequence[str], store: Store) -> None:
    """Raises LostRecordsError if a project's catalog shows a record that is gone. `keys` are all that it has now."""
    catalog = store.site.read(catalog_key(project))
    if catalog and digest_of(keys).encode() not in catalog.content[:_CATALOG_HEAD]:
        listed = set(keys)
        require_records(_copies_in_catalog(catalog.content, listed).keys() - listed, store.records)


def require_records_of_projects(listing: Listing, earlier_folders: Set[str], store: Store) -> None:
    """Raises LostRecordsError if a whole folder of records is gone.

    `earlier_folders` are those that the pages were last made from, and is empty if that is not known.
    """
    if earlier_folders:
        vanished = {path.partition("/")[0] for path in earlier_folders - {group.path for group in listing}}
    else:
        copies = [*store.records.keys(f"{SNAPSHOTS}projects/"), *store.site.keys(CATALOG)]
        vanished = {PurePosixPath(key).stem for key in copies} - {group.project for group in listing}
    for project in sorted(vanished):
        listed = store.records.keys(f"{RECORDS}{project}/")
        if snapshot := store.records.read(snapshot_key(f"projects/{project}")):
            require_records(keys_in_snapshot(snapshot.content).difference(listed), store.records)
        require_records_of_catalog(project, listed, store)


def require_records_of_links(key: str, page: bytes, recorded_hashes: Set[str], store: Store) -> None:
    """Raises StoreError if a page that is about to be replaced links to a stored file that has no record."""
    for sha256 in sorted(files_linked_by(page) - recorded_hashes):
        if store.files.keys(f"{FILES}{sha256}/"):
            raise StoreError(
                f"{key} links files/{sha256}/, whose record is gone. Run `wheelyard restore`, "
                "or publish that wheel again; to give it up, delete the pages that link it"
            )


def require_agreement(originals: Mapping[str, Record], store: Store) -> None:
    if disagreements := find_disagreements(originals, store):
        first = disagreements[0]
        raise StoreError(f"the record {first.key} is in doubt: {first.problem}. Nothing was overwritten; {first.fix}")


def find_disagreements(originals: Mapping[str, Record], store: Store) -> list[Disagreement]:
    """Compares all the records, as read from their own files, with their copies."""
    differing = defaultdict(list)
    for copy_key in store.records.keys(SNAPSHOTS):
        if snapshot := store.records.read(copy_key):
            for key, copy in _records_in_snapshot(snapshot.content):
                if key in originals and originals[key] != copy:
                    differing[key].append(copy_key)
    for copy_key in store.site.keys(CATALOG):
        project = PurePosixPath(copy_key).stem
        if catalog := store.site.read(copy_key):
            records = {key: record for key, record in originals.items() if record.project == project}
            for key in _contradicted_by_catalog(catalog.content, records):
                differing[key].append(copy_key)
    return [Disagreement(key, copy_keys) for key, copy_keys in sorted(differing.items())]


def _contradicted_by_catalog(content: bytes, records: Mapping[str, Record]) -> list[str]:
    """Returns the keys of a project's records that disagree with its catalog about a wheel's hash or yank."""
    wheels = {
        (published.wheel.filename, published.wheel.channel): published
        for published in Inventory(records.values()).wheels_ever
    }
    contradicted = []
    with suppress(ValueError, LookupError, TypeError):
        catalog = json.loads(content)
        is_current = catalog["records"] == digest_of(list(records))  # an older catalog may predate a yank
        for entry in wheels_in_catalog(catalog):
            published = wheels.get((entry["filename"], Channel.from_axes(entry["cell"])))
            if not published:
                continue
            if entry["sha256"] != published.wheel.sha256:
                contradicted.append(record_key(published.wheel))
            elif is_current and (entry["yanked"] != published.yanked or published.removed):
                contradicted.append(record_key(published.status or published.wheel))
    return contradicted


def find_losses(store: Store) -> list[LostRecord]:
    """Returns the records that are gone or cannot be read."""
    # Read the copies before the records, so that a record that is published in between does not look lost.
    catalogs = {PurePosixPath(key).stem: store.site.read(key) for key in store.site.keys(CATALOG)}
    copies: dict[str, Record] = {}
    for key in store.records.keys(SNAPSHOTS):
        if snapshot := store.records.read(key):
            copies.update(_records_in_snapshot(snapshot.content))
    listed = keys_in(by_project_channel(store.records.keys(RECORDS)))
    for project, catalog in catalogs.items():
        if catalog:
            known_keys = {key for key in (*listed, *copies) if key.startswith(f"{RECORDS}{project}/")}
            copies = _copies_in_catalog(catalog.content, known_keys) | copies  # a snapshot's copy is more complete
    losses = [LostRecord(key, "this record is gone", copies[key]) for key in copies.keys() - set(listed)]
    for key, stored in read_in_batches(listed, store.records):
        try:
            parsed_record(key, stored)
        except UnreadableRecordError as error:
            losses.append(LostRecord(key, error.why, copies.get(key)))
    return sorted(losses, key=lambda loss: loss.key)


def restore(losses: list[LostRecord], store: Store) -> list[LostRecord]:
    """Writes back each lost record that has a copy, and returns those."""
    restored = []
    for loss in losses:
        if loss.copy:
            damaged = store.records.read(loss.key)
            store.records.write_if(loss.key, record_to_json(loss.copy), damaged.etag if damaged else None)
            restored.append(loss)
    return restored


def linked_files(store: Store) -> dict[str, str]:
    """Maps the sha256 of each linked file to a page that links it. It reads only the pages, however damaged."""
    pages = [key for key in store.site.keys("") if _PAGE_WITH_LINKS.fullmatch(key)]
    linked = store.deployed_links()
    for key, page in zip(pages, store.site.read_many(pages), strict=True):
        if page:
            linked.update(dict.fromkeys(files_linked_by(page.content), key))
    return linked


def _copies_in_catalog(content: bytes, known_keys: Set[str]) -> dict[str, Record]:
    """Returns the records that a project's catalog can restore: its wheels, and any status that `known_keys` lack."""
    copies: dict[str, Record] = {}
    with suppress(ValueError, LookupError, TypeError):
        catalog = json.loads(content)
        for entry in wheels_in_catalog(catalog):
            wheel = record_from_json(json.dumps(entry))
            if isinstance(wheel, WheelRecord):
                copies[record_key(wheel)] = wheel
                if status := _lost_status(wheel, entry["yanked"], catalog["records"], known_keys):
                    copies[record_key(status)] = status
    return copies


def _lost_status(
    wheel: WheelRecord, yank_reason: str | None, catalog_digest: str, known_keys: Set[str]
) -> StatusRecord | None:
    """Rebuilds a wheel's lost status record, if the catalog proves that there was one.

    Each yank, and each undoing of one, is a numbered record: WHEEL.status-1.json, WHEEL.status-2.json and so on. A
    catalog has no copy of these. It has only their outcome, `yank_reason`, which is None if the wheel is not yanked,
    and `catalog_digest`, the digest of the keys of all the records that it was made from.
    """
    sequence = 1
    while status_key(wheel, sequence) in known_keys:
        sequence += 1
    if sequence == 1:
        # The wheel has no first status, so a yank in the catalog proves that it is lost.
        is_lost = yank_reason is not None
    else:
        # The outcome proves nothing here, as the catalog may just be older than the last status. But the numbers have
        # no gaps, so a lost status has the first unused one. If adding that key gives the catalog's digest, then the
        # catalog was made from it. The digests match only if this key is all that the two sets differ by.
        keys_before_the_loss = sorted([*known_keys, status_key(wheel, sequence)])
        is_lost = digest_of(keys_before_the_loss) == catalog_digest
    if not is_lost:
        return None
    return StatusRecord(
        project=wheel.project,
        cell=wheel.cell,
        filename=wheel.filename,
        sequence=sequence,
        status="restored" if yank_reason is None else "yanked",
        reason=yank_reason or "",
    )


def _records_in_snapshot(content: bytes) -> list[tuple[str, Record]]:
    """Returns a snapshot's records with their keys. A damaged snapshot still gives those that are whole."""
    try:
        records = list(snapshot_from_json(content).items())
    except ValueError:
        records = list(_salvaged_records(content.decode(errors="replace")))
    return [(key, record) for key, record in records if is_key_of(key, record)]


def _salvaged_records(snapshot: str) -> Iterator[tuple[str, Record]]:
    decoder = json.JSONDecoder()
    for match in _KEY_IN_SNAPSHOT.finditer(snapshot):
        with suppress(ValueError):
            _, end = decoder.raw_decode(snapshot, match.end())
            yield match[1], record_from_json(snapshot[match.end() : end])
