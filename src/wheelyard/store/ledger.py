"""Reads and adds records.

Records never change, so a copy of some is never wrong, only short. A snapshot is such a copy: with one, reading ten
thousand records takes one request, and one more for each that it lacks.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from wheelyard.model.documents import record_from_json, record_to_json, snapshot_from_json, snapshot_to_json
from wheelyard.model.errors import StoreError
from wheelyard.model.records import Record
from wheelyard.store.interface import Store
from wheelyard.store.layout import RECORDS, Shelf, by_shelf, record_key

_READERS = 16


class UnreadableRecordError(StoreError):
    def __init__(self, key: str, why: str) -> None:
        super().__init__(f"the record {key} cannot be read: {why}")
        self.why = why


class Ledger:
    def __init__(self, store: Store, trust_snapshots: bool = True) -> None:
        self.store = store
        self._trust_snapshots = trust_snapshots
        self._known: dict[str, Record] = {}
        self._stored_snapshots: dict[str, set[str]] = {}
        self._wanted_snapshots: dict[str, Sequence[str]] = {}

    def shelves(self, project: str | None = None) -> dict[Shelf, list[str]]:
        """A fresh listing of the records' keys."""
        return by_shelf(self.store.keys(f"{RECORDS}{project}/" if project else RECORDS))

    def of_project(self, project: str) -> list[Record]:
        return self.read([key for keys in self.shelves(project).values() for key in keys], f"projects/{project}")

    def everything(self) -> list[Record]:
        keys: dict[str, list[str]] = defaultdict(list)
        for shelf, shelf_keys in self.shelves().items():
            keys[shelf.project] += shelf_keys
        return [record for project in keys for record in self.read(keys[project], f"projects/{project}")]

    def read(self, keys: Sequence[str], snapshot: str | None = None) -> list[Record]:
        """`snapshot` names a set of keys that is read together again and again."""
        if snapshot and keys:
            self._wanted_snapshots[snapshot] = keys
            self._load_snapshot(snapshot)
        missing = [key for key in keys if key not in self._known]
        if self.store.is_bucket and len(missing) > 1:
            with ThreadPoolExecutor(_READERS) as pool:
                self._known.update(zip(missing, pool.map(self._fetch, missing), strict=True))
        else:
            self._known.update((key, self._fetch(key)) for key in missing)
        return [self._known[key] for key in keys]

    def add(self, record: Record) -> Record:
        """Returns the record that now holds the key: this one, or an earlier writer's."""
        key = record_key(record)
        document = record_to_json(record)
        try:
            record_from_json(document)
        except ValueError as error:
            raise StoreError(f"the record {key} was not written, as nobody could read it: {error}") from None
        self.store.write_if(key, document, None)
        # Read back even after a refusal: a retried request can be refused by its own first try.
        holder = self._known[key] = self._fetch(key)
        for keys in self._stored_snapshots.values():
            keys.discard(key)  # a snapshot may have outlived a store that was emptied by hand
        return holder

    def save_snapshots(self) -> None:
        for name, keys in self._wanted_snapshots.items():
            if not self._stored_snapshots[name].issuperset(keys):
                self.store.write(_snapshot_key(name), snapshot_to_json({key: self._known[key] for key in keys}))
                self._stored_snapshots[name] = set(keys)

    def false_snapshots(self) -> list[str]:
        """Of the snapshots that were asked for, those that say something other than the records that were read."""
        false = []
        for key in map(_snapshot_key, self._wanted_snapshots):
            with suppress(ValueError):  # nobody would believe it
                copies = snapshot_from_json(stored.content) if (stored := self.store.read(key)) else {}
                false += [key] * any(self._known.get(name, copy) != copy for name, copy in copies.items())
        return false

    def _load_snapshot(self, name: str) -> None:
        if name in self._stored_snapshots:
            return
        records: dict[str, Record] = {}
        if self._trust_snapshots and (stored := self.store.read(_snapshot_key(name))):
            with suppress(ValueError):  # the records themselves will be read
                records = snapshot_from_json(stored.content)
        # A record that was really read outranks its copy.
        false = {key for key in records.keys() & self._known.keys() if records[key] != self._known[key]}
        self._known = records | self._known
        self._stored_snapshots[name] = records.keys() - false

    def _fetch(self, key: str) -> Record:
        stored = self.store.read(key)
        if stored is None:
            raise StoreError(f"the record {key} is gone; records must never be deleted")
        try:
            return record_from_json(stored.content)
        except ValueError as error:
            raise UnreadableRecordError(key, str(error)) from None


def _snapshot_key(name: str) -> str:
    return f"snapshots/{name}.json"
