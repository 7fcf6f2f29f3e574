"""Finds the records that a store has lost, from their copies in its snapshots and pages, and puts them back."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from wheelyard.model.records import Record, StatusRecord, WheelRecord, record_from_json, record_to_json
from wheelyard.store.interface import Store
from wheelyard.store.layout import (
    CATALOG,
    FILES,
    RECORDS,
    SNAPSHOTS,
    by_project_channel,
    file_key,
    files_linked_by,
    record_key,
)
from wheelyard.store.ledger import KEY_IN_SNAPSHOT, Ledger, UnreadableRecordError

_PAGE_WITH_LINKS = re.compile(rf"(?:.*/simple/[^/]+/(?:index\.\w+)?|{CATALOG}.*|(?:cu\d+|env)/(?:.*/)?index\.html)")


@dataclass(frozen=True)
class Loss:
    key: str
    problem: str
    copy: Record | None


def find_losses(store: Store) -> list[Loss]:
    """The records that are gone or cannot be read."""
    # Copies before records: one that is published in between must not look lost.
    copies, yanks = _copies_in(store)
    listed = [key for keys in by_project_channel(store.keys(RECORDS)).values() for key in keys]
    # A catalog says only that a wheel is yanked, so it counts if nothing better is left.
    with_status = {key.rpartition(".status-")[0] for key in [*listed, *copies]}
    copies |= {key: yank for key, yank in yanks.items() if key.rpartition(".status-")[0] not in with_status}
    losses = [Loss(key, "this record is gone", copies[key]) for key in copies.keys() - set(listed)]
    ledger = Ledger(store, trust_snapshots=False)
    with suppress(UnreadableRecordError):
        ledger.read(listed)
        listed = []
    for key in listed:
        try:
            ledger.read([key])
        except UnreadableRecordError as error:
            losses.append(Loss(key, error.why, None if error.is_newer else copies.get(key) or yanks.get(key)))
    return sorted(losses, key=lambda loss: loss.key)


def restore(losses: list[Loss], store: Store) -> list[Loss]:
    """Returns those that had a copy."""
    restored = []
    for loss in losses:
        if loss.copy:
            damaged = store.read(loss.key)
            store.write_if(loss.key, record_to_json(loss.copy), damaged.etag if damaged else None)
            restored.append(loss)
    return restored


def linked_files(store: Store) -> dict[str, str]:
    """The hash of each file that a page links, with one such page. It goes by the pages alone, however damaged."""
    pages = list(filter(_PAGE_WITH_LINKS.fullmatch, store.keys("")))
    return {
        sha256: key
        for key, stored in zip(pages, store.read_many(pages), strict=True)
        for sha256 in (files_linked_by(stored.content) if stored else ())
    }


def _copies_in(store: Store) -> tuple[dict[str, Record], dict[str, Record]]:
    """By key: copies of records, and the yanks that the catalog shows."""
    copies: dict[str, Record] = {}
    yanks: dict[str, Record] = {}
    catalogs, files = store.read_many(store.keys(CATALOG)), set(store.keys(FILES))
    for stored in filter(None, catalogs):
        for wheel, reason in _wheels_in_catalog(stored.content):
            if not (wheel.link or file_key(wheel.sha256, wheel.filename) in files):
                continue  # the page may have outlived a store that was started afresh
            copies[record_key(wheel)] = wheel
            if reason is not None:
                yank = StatusRecord(
                    project=wheel.project,
                    cell=wheel.cell,
                    filename=wheel.filename,
                    sequence=1,
                    status="yanked",
                    reason=reason,
                )
                yanks[record_key(yank)] = yank
    for stored in filter(None, map(store.read, store.keys(SNAPSHOTS))):
        copies.update(_records_in_snapshot(stored.content))
    return copies, yanks


def _wheels_in_catalog(content: bytes) -> Iterator[tuple[WheelRecord, str | None]]:
    with suppress(ValueError, LookupError, TypeError):
        catalog = json.loads(content)
        for entry in [*catalog["wheels"], *catalog.get("environment_wheels", ())]:
            if isinstance(wheel := record_from_json(json.dumps(entry)), WheelRecord):
                yield wheel, entry["yanked"]


def _records_in_snapshot(content: bytes) -> Iterator[tuple[str, Record]]:
    """One by one, so that a snapshot which is cut short still gives those before the cut."""
    text, decoder = content.decode(errors="replace"), json.JSONDecoder()
    for match in re.finditer(KEY_IN_SNAPSHOT.pattern.decode(), text):
        with suppress(ValueError):
            end = decoder.raw_decode(text, match.end())[1]
            yield match[1], record_from_json(text[match.end() : end])
