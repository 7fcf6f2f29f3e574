"""Puts one wheel in the store."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from wheelyard.model.records import WheelRecord, now
from wheelyard.store.layout import Shelf, file_key, record_key
from wheelyard.store.ledger import Ledger
from wheelyard.wheels.archive import open_wheel


class Result(StrEnum):
    PUBLISHED = "published"
    UNCHANGED = "already published"
    LOST = "not published: another build has this file name for good; raise build_number to replace it"


def publish_wheel(path: Path, record: WheelRecord, ledger: Ledger) -> Result:
    """The file goes first and the record second, so that a page never links to what is not there."""
    key = record_key(record)
    if key in ledger.shelves(record.project).get(Shelf(record.project, record.cell.channel), ()):
        holder, if_ours = ledger.read([key])[0], Result.UNCHANGED
    else:
        place = file_key(record.sha256, record.filename)
        with open_wheel(path) as wheel:
            metadata = wheel.dist_info_file("METADATA")
        ledger.store.upload(place, path, record.sha256)
        ledger.store.write(f"{place}.metadata", metadata)
        holder, if_ours = ledger.add(replace(record, time=now())), Result.PUBLISHED
    return if_ours if isinstance(holder, WheelRecord) and holder.sha256 == record.sha256 else Result.LOST
