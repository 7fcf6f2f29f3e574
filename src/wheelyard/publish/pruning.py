"""Frees space: long-yanked wheels, files that no record names, and uploads that never finished.

It is safe beside a publish. A file is deleted only once a record, which nobody can change, says that it is dead.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from wheelyard.model.records import Record, VoidRecord, WheelRecord, now
from wheelyard.model.wheel_names import channel_in, project_of
from wheelyard.publish.pages import update_pages
from wheelyard.publish.statuses import add_status
from wheelyard.store.interface import Entry
from wheelyard.store.layout import FILES
from wheelyard.store.ledger import Ledger
from wheelyard.store.listings import Listing, listings_of


@dataclass(frozen=True)
class Ages:
    yanked: timedelta
    orphan: timedelta  # also for unfinished uploads


@dataclass(frozen=True)
class Prunable:
    key: str
    size: int
    why: str
    entries: tuple[Entry, ...]
    listing: Listing | None = None  # to take off the pages first
    void: VoidRecord | None = None  # to claim first


def find_prunable(ages: Ages, ledger: Ledger) -> tuple[list[Prunable], list[str]]:
    """Also returns what is old enough but stays, and why."""
    # Files before records: a file that is published in between must not look like an orphan.
    files: dict[str, list[Entry]] = {}
    for entry in ledger.store.entries(FILES):
        files.setdefault(entry.key.removesuffix(".metadata"), []).append(entry)
    records = ledger.everything()
    listings = listings_of(records, with_removed=True)
    found, kept = _long_yanked(listings, files, ages.yanked)

    named = {listing.key for listing in listings if not listing.wheel.link}
    for key, entries in files.items():
        if key in named or now() - max(entry.modified for entry in entries) < ages.orphan:
            continue
        if orphan := _orphan(key, entries):
            found.append(orphan)
        else:
            kept.append(f"{key}: no record names it, but neither does its name say whose it is")
    found += [
        Prunable(entry.key, entry.size, "an unfinished upload", (entry,))
        for entry in ledger.store.unfinished_uploads()
        if now() - entry.modified >= ages.orphan
    ]
    return found, kept


def prune(found: list[Prunable], ledger: Ledger) -> list[Prunable]:
    """Returns those that were deleted. One that was published or restored meanwhile is not."""
    dead = [one for one in found if _condemn(one, ledger)]
    update_pages(ledger)
    for one in dead:
        for entry in one.entries:
            ledger.store.delete(entry)
    return dead


def _long_yanked(
    listings: list[Listing], files: dict[str, list[Entry]], age: timedelta
) -> tuple[list[Prunable], list[str]]:
    found, kept = [], []
    on_page = Counter((one.wheel.project, one.wheel.channel) for one in listings if not one.removed)
    for listing in listings:
        entries = tuple(files.get(listing.key, ()))
        page = listing.wheel.project, listing.wheel.channel
        if listing.removed:
            found += [Prunable(listing.key, listing.wheel.size, "removed by an earlier prune", entries)] * bool(entries)
        elif listing.yanked is None or not listing.status or now() - listing.status.time < age:
            continue
        elif listing.wheel.is_vendors:
            kept.append(f"{listing.wheel.filename}: a vendor's file may be in other channels too")
        elif on_page[page] == 1:
            kept.append(f"{listing.wheel.filename}: it is the last on its page, and uv fails on an empty page")
        else:
            on_page[page] -= 1
            why = f"yanked on {listing.status.time:%Y-%m-%d}"
            found.append(Prunable(listing.key, listing.wheel.size, why, entries, listing=listing))
    return found, kept


def _orphan(key: str, entries: list[Entry]) -> Prunable | None:
    filename = key.rpartition("/")[2]
    channel = channel_in(filename)
    if not channel or not filename.endswith(".whl"):
        return None
    void = VoidRecord(project=project_of(filename), channel=channel, filename=filename)
    return Prunable(key, sum(entry.size for entry in entries), "no record names it", tuple(entries), void=void)


def _condemn(one: Prunable, ledger: Ledger) -> bool:
    if one.listing:
        return add_status(one.listing, "removed", one.listing.yanked or "", ledger)[0].removed
    return not (one.void and _is_its_record(ledger.add(one.void), one.key))


def _is_its_record(record: Record, key: str) -> bool:
    return isinstance(record, WheelRecord) and Listing(record).key == key
