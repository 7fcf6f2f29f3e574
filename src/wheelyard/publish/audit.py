"""Compares a store's records, files and pages."""

from collections.abc import Iterator

from wheelyard.model.findings import Finding
from wheelyard.publish.page_set import View, pages_of
from wheelyard.store.interface import Entry, Store
from wheelyard.store.layout import FILES
from wheelyard.store.ledger import Ledger, UnreadableRecordError
from wheelyard.store.listings import Listing, listings_of

_REINDEX = "run `wheelyard index`"
_RESTORE = "publish that wheel again or restore it from a backup; failing that, yank it and raise build_number"


def audit_store(store: Store, deep: bool) -> list[Finding]:
    """`deep` reads every file again. A publish that is under way shows as a page that is behind."""
    ledger = Ledger(store, trust_snapshots=False)
    try:
        records = ledger.everything()
    except UnreadableRecordError:  # files and pages cannot be judged without them
        return list(_unreadable_records(ledger))
    listings = {one.key: one for one in listings_of(records) if not one.wheel.link}
    files = {entry.key: entry for entry in store.entries(FILES)}
    findings = [finding for listing in listings.values() for finding in _audit_files(listing, files, store, deep)]
    findings += [
        Finding(key, "no live wheel's record names it", "`wheelyard prune` deletes it", harmless=True)
        for key in files
        if key.removesuffix(".metadata") not in listings
    ]
    findings += _audit_pages(ledger)
    return findings + [Finding(key, "it differs from the records", _REINDEX) for key in ledger.false_snapshots()]


def _unreadable_records(ledger: Ledger) -> Iterator[Finding]:
    for shelf, keys in ledger.shelves().items():
        for key in keys:
            try:
                ledger.read([key])
            except UnreadableRecordError as error:
                snapshot = f"snapshots/projects/{shelf.project}.json"
                mend = f"if it is damaged, restore it from a backup or from its copy in {snapshot}, and audit again"
                yield Finding(key, error.why, mend)


def _audit_files(listing: Listing, files: dict[str, Entry], store: Store, deep: bool) -> Iterator[Finding]:
    wheel = listing.wheel
    for key, sha256 in ((listing.key, wheel.sha256), (f"{listing.key}.metadata", wheel.metadata_sha256)):
        if key not in files:
            yield Finding(key, "it is missing", _RESTORE)
        elif key == listing.key and files[key].size != wheel.size:
            yield Finding(key, f"it has {files[key].size:,} bytes, and its record says {wheel.size:,}", _RESTORE)
        elif deep and store.sha256(key) != sha256:
            yield Finding(key, "its sha256 differs from its record's", f"delete it, then {_RESTORE}")


def _audit_pages(ledger: Ledger) -> Iterator[Finding]:
    view = View(ledger)
    for page in pages_of(view.shelves, ledger.store) if view.shelves else []:
        if (expected := page.render(view)) is None:
            continue
        stored = ledger.store.read(page.key)
        if not stored or stored.content != expected:
            yield Finding(page.key, "it differs from the records" if stored else "it is missing", _REINDEX)
