"""Finds the records that a store has lost or changed, and puts them back.

A record leaves three traces: its copies in the snapshots, its entry in the catalog, and the links to its file. The
`require_` functions are the guards on the ordinary path, each for the case in which the traces before it are gone too.
The `find_` functions compare everything, for `audit`, `restore` and `prune`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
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
    files_linked_by,
    is_key_of,
    record_key,
    status_key,
)

_KEY_IN_SNAPSHOT = re.compile(r'"(records/[^"]+\.json)":(?=\{)')
_READ_AT_ONCE = 1000
_CATALOG_HEAD = 1000  # its digest comes before its wheels
_PAGE_WITH_LINKS = re.compile(rf"(?:.*/simple/[^/]+/(?:index\.\w+)?|{CATALOG}.*|(?:cu\d+|env)/(?:.*/)?index\.html)")


class UnreadableRecordError(StoreError):
    def __init__(self, key: str, why: str) -> None:
        self.why = why
        super().__init__(f"the record {key} cannot be read: {why}{'' if why == NEWER else '. Run `wheelyard restore`'}")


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
    """Either may be the true one, so nothing is written until a person has chosen."""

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
    """Finds them even in a snapshot that is damaged."""
    return set(_KEY_IN_SNAPSHOT.findall(content.decode(errors="replace")))


def require_records(unlisted: Iterable[str], records: Documents) -> None:
    """For keys that a copy has and a listing lacks. The copy may only be newer, so each is read before it counts."""
    keys = sorted(unlisted)
    if lost := [key for key, stored in zip(keys, records.read_many(keys), strict=True) if not stored]:
        raise LostRecordsError(lost)


def require_records_of_catalog(project: str, keys: Sequence[str], store: Store) -> None:
    """`keys` are those of all the project's records."""
    stored = store.site.read(f"{CATALOG}{project}.json")
    if stored and digest_of(keys).encode() not in stored.content[:_CATALOG_HEAD]:
        require_records(_copies_in_catalog(stored.content, set(keys)).keys() - set(keys), store.records)


def require_records_of_projects(listing: Listing, paged: Set[str], store: Store) -> None:
    """Finds a whole folder of records that is gone. `paged` are the folders that the pages were last made from."""
    vanished = {path.partition("/")[0] for path in paged - {group.path for group in listing}}
    if not paged:
        copies = [*store.records.keys(f"{SNAPSHOTS}projects/"), *store.site.keys(CATALOG)]
        vanished = {PurePosixPath(key).stem for key in copies} - {group.project for group in listing}
    for project in sorted(vanished):
        listed = store.records.keys(f"{RECORDS}{project}/")
        if snapshot := store.records.read(f"{SNAPSHOTS}projects/{project}.json"):
            require_records(keys_in_snapshot(snapshot.content).difference(listed), store.records)
        require_records_of_catalog(project, listed, store)


def require_records_of_links(key: str, page: bytes, recorded: Set[str], store: Store) -> None:
    """For a page that is about to be replaced. `recorded` are the hashes of the wheels that have records."""
    for sha256 in sorted(files_linked_by(page) - recorded):
        if store.files.keys(f"{FILES}{sha256}/"):
            raise StoreError(
                f"{key} links files/{sha256}/, whose record is gone. Run `wheelyard restore`, "
                "or publish that wheel again; to give it up, delete the pages that link it"
            )


def require_agreement(originals: Mapping[str, Record], store: Store) -> None:
    for found in find_disagreements(originals, store):
        raise StoreError(f"the record {found.key} is in doubt: {found.problem}. Nothing was overwritten; {found.fix}")


def find_disagreements(originals: Mapping[str, Record], store: Store) -> list[Disagreement]:
    """Compares all the records, as read from their own files, with their copies."""
    differing = defaultdict(list)
    for place in store.records.keys(SNAPSHOTS):
        if stored := store.records.read(place):
            for key, copy in _records_in_snapshot(stored.content):
                if originals.get(key, copy) != copy:
                    differing[key].append(place)
    for place in store.site.keys(CATALOG):
        project = PurePosixPath(place).stem
        if stored := store.site.read(place):
            own = {key: record for key, record in originals.items() if record.project == project}
            for key in _contradicted_by_catalog(stored.content, own):
                differing[key].append(place)
    return [Disagreement(key, places) for key, places in sorted(differing.items())]


def _contradicted_by_catalog(content: bytes, records: Mapping[str, Record]) -> list[str]:
    """A catalog has each wheel's hash, and whether it was yanked when the catalog was made."""
    listed = Inventory(records.values()).wheels_ever
    wheels = {(one.wheel.filename, one.wheel.channel): one for one in listed}
    contradicted = []
    with suppress(ValueError, LookupError, TypeError):
        catalog = json.loads(content)
        is_current = catalog["records"] == digest_of(list(records))
        for entry in wheels_in_catalog(catalog):
            if not (published := wheels.get((entry["filename"], Channel.from_axes(entry["cell"])))):
                continue
            if entry["sha256"] != published.wheel.sha256:
                contradicted.append(record_key(published.wheel))
            elif is_current and (entry["yanked"] != published.yanked or published.removed):
                contradicted.append(record_key(published.status or published.wheel))
    return contradicted


def find_losses(store: Store) -> list[LostRecord]:
    """The records that are gone or cannot be read."""
    # Copies before records: one that is published in between must not look lost.
    catalogs = {PurePosixPath(key).stem: store.site.read(key) for key in store.site.keys(CATALOG)}
    snapshots = filter(None, map(store.records.read, store.records.keys(SNAPSHOTS)))
    copies = dict(pair for stored in snapshots for pair in _records_in_snapshot(stored.content))
    listed = [key for keys in by_project_channel(store.records.keys(RECORDS)).values() for key in keys]
    for project, stored in catalogs.items():
        known = {key for key in (*listed, *copies) if key.startswith(f"{RECORDS}{project}/")}
        copies = _copies_in_catalog(stored.content if stored else b"", known) | copies
    losses = [LostRecord(key, "this record is gone", copies[key]) for key in copies.keys() - set(listed)]
    for start in range(0, len(listed), _READ_AT_ONCE):
        batch = listed[start : start + _READ_AT_ONCE]
        for key, document in zip(batch, store.records.read_many(batch), strict=True):
            try:
                parsed_record(key, document)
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
    """The hash of each file that a page links, with one such page. It goes by the pages alone, however damaged."""
    pages = list(filter(_PAGE_WITH_LINKS.fullmatch, store.site.keys("")))
    return {
        sha256: key
        for key, stored in zip(pages, store.site.read_many(pages), strict=True)
        for sha256 in (files_linked_by(stored.content) if stored else ())
    }


def _copies_in_catalog(content: bytes, known: Set[str]) -> dict[str, Record]:
    """Its wheels' records, and the statuses that it implies beside the `known` keys."""
    copies: dict[str, Record] = {}
    with suppress(ValueError, LookupError, TypeError):
        catalog = json.loads(content)
        for entry in wheels_in_catalog(catalog):
            wheel = record_from_json(json.dumps(entry))
            if isinstance(wheel, WheelRecord):
                copies[record_key(wheel)] = wheel
                copies |= _implied_status(wheel, entry["yanked"], catalog["records"], known)
    return copies


def _implied_status(wheel: WheelRecord, yanked: str | None, digest: str, known: Set[str]) -> dict[str, Record]:
    """A catalog says whether a wheel is yanked, but has no copy of the record that said so. This makes that again.

    If the wheel has no status record, a yank in the catalog proves that the first is lost. If it has some, one more is
    lost only if its key completes `digest`, the catalog's digest of the keys that it was made from.
    """
    sequence = next(number for number in count(1) if status_key(wheel, number) not in known)
    key = status_key(wheel, sequence)
    is_lost = yanked is not None if sequence == 1 else digest_of(sorted([*known, key])) == digest
    if not is_lost:
        return {}
    status = StatusRecord(
        project=wheel.project,
        cell=wheel.cell,
        filename=wheel.filename,
        sequence=sequence,
        status="restored" if yanked is None else "yanked",
        reason=yanked or "",
    )
    return {key: status}


def _records_in_snapshot(content: bytes) -> Iterator[tuple[str, Record]]:
    """A snapshot that is cut short still gives those before the cut."""
    with suppress(ValueError):
        yield from ((key, one) for key, one in snapshot_from_json(content).items() if is_key_of(key, one))
        return
    text, decoder = content.decode(errors="replace"), json.JSONDecoder()
    for match in _KEY_IN_SNAPSHOT.finditer(text):
        with suppress(ValueError):
            end = decoder.raw_decode(text, match.end())[1]
            if is_key_of(match[1], record := record_from_json(text[match.end() : end])):
                yield match[1], record
