"""Puts one wheel in the store."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from wheelyard.model.records import Record, WheelRecord, now
from wheelyard.store.interface import Store
from wheelyard.store.layout import Shelf, file_key, record_key
from wheelyard.store.ledger import Ledger
from wheelyard.store.listings import listings_of
from wheelyard.wheels.archive import open_wheel


class Result(StrEnum):
    PUBLISHED = "published"
    UNCHANGED = "already published"
    LOST = "not published: this file name is taken for good by another build; raise build_number to replace it"


def publish_wheel(path: Path | None, record: WheelRecord, ledger: Ledger) -> Result:
    """The file goes first and the record second, so that a page never links to what is not there.

    A `path` of None lists a file that stays where it is.
    """
    shelf = ledger.shelves(record.project).get(Shelf(record.project, record.channel), [])
    if (key := record_key(record)) not in shelf:
        _upload(path, record, ledger.store)
        return Result.PUBLISHED if _is_same(ledger.add(replace(record, time=now())), record) else Result.LOST
    if not _is_same(ledger.read([key])[0], record):
        return Result.LOST
    own = ledger.read([one for one in shelf if one.startswith(key.removesuffix("json"))])
    if any(not listing.wheel.link for listing in listings_of(own)):
        _upload(path, record, ledger.store)  # mends a file that was lost
    return Result.UNCHANGED


def _is_same(holder: Record, record: WheelRecord) -> bool:
    return isinstance(holder, WheelRecord) and holder.sha256 == record.sha256


def _upload(path: Path | None, record: WheelRecord, store: Store) -> None:
    if path is None:
        return
    key = file_key(record.sha256, record.filename)
    sizes = {entry.key: entry.size for entry in store.entries(key.removesuffix(record.filename))}
    if sizes.get(key) != record.size:
        store.upload(key, path, record.sha256)
    if f"{key}.metadata" not in sizes:
        with open_wheel(path) as wheel:
            store.write(f"{key}.metadata", wheel.dist_info_file("METADATA"))
