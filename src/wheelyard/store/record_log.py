"""Reads and adds records.

Records never change, so a snapshot can stand in for them: with one, reading ten thousand records takes one request, and
one more for each that it lacks. Each record is in two snapshots, and nothing goes on if what was read disagrees.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from wheelyard.jobs.records import (
    Record,
    WheelRecord,
    record_from_json,
    record_to_json,
    snapshot_from_json,
    snapshot_to_json,
)
from wheelyard.model.channels import Channel
from wheelyard.model.errors import StoreError
from wheelyard.store.interface import Documents
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import RECORDS, SNAPSHOTS, Listing, by_project_channel, is_about_a_channel, record_key
from wheelyard.store.losses import keys_in_snapshot, parsed_record, require_records

SAMPLES = "samples"  # the snapshot with one record of each project
_READ_AT_ONCE = 1000


class UnequalCopiesError(StoreError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the record {key} and its copies differ. Nothing was overwritten; run `wheelyard audit`")


class RecordLog:
    def __init__(self, documents: Documents, trust_snapshots: bool = True) -> None:
        self._documents = documents
        self._trust_snapshots = trust_snapshots
        self._known: dict[str, Record] = {}
        self._stored_snapshots: dict[str, set[str]] = {}
        self._wanted_snapshots: dict[str, Sequence[str]] = {}
        self._copied: dict[str, set[str]] = {}  # the keys in each snapshot, even in one that is damaged
        self._added: set[str] = set()

    def record_keys(self, project: str | None = None) -> Listing:
        """A fresh listing of the records' keys."""
        prefix = f"{RECORDS}{project}/" if project else RECORDS
        keys = self._documents.keys(prefix)
        if unlisted := {key for key in self._added if key.startswith(prefix)}.difference(keys):
            raise StoreError(
                f"the store's listing lacks {min(unlisted)}, which was just written; run `wheelyard index`"
            )
        return by_project_channel(keys)

    def known_files(self) -> set[str]:
        """The hashes in the wheels' records that have been read."""
        return {record.sha256 for record in self._known.values() if isinstance(record, WheelRecord)}

    def inventory(self) -> Inventory:
        """Reads every record."""
        return self.inventory_in(self.record_keys())

    def inventory_in(self, listing: Listing) -> Inventory:
        """Reads the records of a listing, which must hold all or none of each project's."""
        keys: dict[str, list[str]] = defaultdict(list)
        for group, group_keys in listing.items():
            keys[group.project] += group_keys
        return Inventory(record for project in keys for record in self.read(keys[project], f"projects/{project}"))

    def inventory_of(self, *projects: str) -> Inventory:
        """Reads every record of these projects."""
        records = []
        for project in dict.fromkeys(projects):
            keys = [key for keys in self.record_keys(project).values() for key in keys]
            records += self.read(keys, f"projects/{project}")
        return Inventory(records)

    def inventory_of_channels(self, listing: Listing) -> Inventory:
        """Reads the few records that say which channels are retired, and which each environment's index lists."""
        keys = [key for keys in listing.values() for key in keys if is_about_a_channel(key)]
        # An index can have several channels. One of them is current even if no record says which.
        by_path: dict[str, dict[Channel, str]] = defaultdict(dict)
        for group, group_keys in listing.items():
            by_path[group.channel.path][group.channel] = group_keys[0]
        keys += [key for samples in by_path.values() if len(samples) > 1 for key in samples.values()]
        return Inventory(self.read(keys))

    def originals(self) -> dict[str, Record]:
        """Every record by its key, read from its own file and from no snapshot."""
        log = RecordLog(self._documents, trust_snapshots=False) if self._trust_snapshots else self
        keys = [key for keys in log.record_keys().values() for key in keys]
        return dict(zip(keys, log.read(keys), strict=True))

    def read(self, keys: Sequence[str], snapshot: str | None = None) -> list[Record]:
        """`snapshot` names the set, if it is read again and again. Raises StoreError if the set has lost a record."""
        if snapshot:
            self._load_snapshot(snapshot)
            if snapshot != SAMPLES:
                require_records(self._copied[snapshot].difference(keys), self._documents)
            if keys:
                self._wanted_snapshots[snapshot] = keys
        missing = [key for key in keys if key not in self._known]
        for start in range(0, len(missing), _READ_AT_ONCE):
            batch = missing[start : start + _READ_AT_ONCE]
            self._known.update(zip(batch, map(parsed_record, batch, self._documents.read_many(batch)), strict=True))
        return [self._known[key] for key in keys]

    def add(self, record: Record) -> Record:
        """Returns the record that now holds the key: this one, or an earlier writer's."""
        key = record_key(record)
        document = record_to_json(record)
        try:
            record_from_json(document)
            if not by_project_channel([key]):
                raise ValueError("that is not a record's key")
        except ValueError as error:
            raise StoreError(f"the record {key} was not written, as nobody could read it: {error}") from None
        self._documents.write_if(key, document, None)
        # Read back even after a refusal: a retried request can be refused by its own first try.
        holder = parsed_record(key, self._documents.read(key))
        self._learn({key: holder})
        self._added.add(key)
        return holder

    def has_snapshot(self, name: str) -> bool:
        """Whether the store has a usable copy of a snapshot that `read` has been asked for."""
        return bool(self._stored_snapshots[name])

    def save_snapshots(self) -> None:
        for name, keys in self._wanted_snapshots.items():
            if not self._stored_snapshots[name].issuperset(keys):
                self._documents.write(_snapshot_key(name), snapshot_to_json({key: self._known[key] for key in keys}))
                self._stored_snapshots[name] = set(keys)

    def _load_snapshot(self, name: str) -> None:
        if name in self._stored_snapshots:
            return
        records: dict[str, Record] = {}
        stored = self._documents.read(_snapshot_key(name))
        self._copied[name] = keys_in_snapshot(stored.content) if stored else set()
        if self._trust_snapshots and stored:
            with suppress(ValueError):  # the records themselves will be read
                records = snapshot_from_json(stored.content)
        self._learn(records)
        self._stored_snapshots[name] = set(records)

    def _learn(self, records: Mapping[str, Record]) -> None:
        for key in records.keys() & self._known.keys():
            if records[key] != self._known[key]:
                raise UnequalCopiesError(key)
        self._known.update(records)


def _snapshot_key(name: str) -> str:
    return f"{SNAPSHOTS}{name}.json"
