"""Reads and adds records.

Records never change, so a snapshot can stand in for them: with one, reading ten thousand records takes one request, and
one more for each that it lacks. Each record is in two snapshots. If two copies that were read differ, that is an error.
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
from wheelyard.store.layout import (
    RECORDS,
    Listing,
    by_project_channel,
    is_about_a_channel,
    keys_by_project,
    keys_in,
    record_key,
    snapshot_key,
)
from wheelyard.store.losses import keys_in_snapshot, parsed_record, read_in_batches, require_records

SAMPLES = "samples"  # the snapshot with one record of each project


class UnequalCopiesError(StoreError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the record {key} and its copies differ. Nothing was overwritten; run `wheelyard audit`")


class RecordLog:
    def __init__(self, documents: Documents, trust_snapshots: bool = True) -> None:
        self._documents = documents
        self._trust_snapshots = trust_snapshots
        self._known: dict[str, Record] = {}
        self._added_keys: set[str] = set()
        # These three hold records' keys, by the name of a snapshot.
        self._usable_keys: dict[str, set[str]] = {}  # those whose records the stored snapshot can stand in for
        self._named_keys: dict[str, set[str]] = {}  # those that it names, even if it is damaged
        self._wanted_keys: dict[str, Sequence[str]] = {}  # those that it should hold

    def record_keys(self, project: str | None = None) -> Listing:
        """Lists the records' keys afresh."""
        prefix = f"{RECORDS}{project}/" if project else RECORDS
        keys = self._documents.keys(prefix)
        if unlisted := {key for key in self._added_keys if key.startswith(prefix)}.difference(keys):
            raise StoreError(
                f"the store's listing lacks {min(unlisted)}, which was just written; run `wheelyard index`"
            )
        return by_project_channel(keys)

    def known_files(self) -> set[str]:
        """Returns the sha256 of each wheel whose record has been read."""
        return {record.sha256 for record in self._known.values() if isinstance(record, WheelRecord)}

    def inventory(self) -> Inventory:
        """Reads every record."""
        return self.inventory_in(self.record_keys())

    def inventory_in(self, listing: Listing) -> Inventory:
        """Reads the records of a listing, which must hold all or none of each project's."""
        records = []
        for project, keys in keys_by_project(listing).items():
            records += self.read(keys, f"projects/{project}")
        return Inventory(records)

    def inventory_of(self, *projects: str) -> Inventory:
        """Reads every record of these projects."""
        records = []
        for project in dict.fromkeys(projects):
            records += self.read(keys_in(self.record_keys(project)), f"projects/{project}")
        return Inventory(records)

    def inventory_of_channels(self, listing: Listing) -> Inventory:
        """Reads the few records that say which channels are retired, and which each environment's index lists."""
        keys = [key for key in keys_in(listing) if is_about_a_channel(key)]
        # An index can have several channels. One is current even if no record says which, so read a record of each.
        samples_by_path: dict[str, dict[Channel, str]] = defaultdict(dict)
        for group, group_keys in listing.items():
            samples_by_path[group.channel.path][group.channel] = group_keys[0]
        for samples in samples_by_path.values():
            if len(samples) > 1:
                keys += samples.values()
        return Inventory(self.read(keys))

    def originals(self) -> dict[str, Record]:
        """Returns every record by its key, read from its own file and from no snapshot."""
        log = RecordLog(self._documents, trust_snapshots=False) if self._trust_snapshots else self
        keys = keys_in(log.record_keys())
        return dict(zip(keys, log.read(keys), strict=True))

    def read(self, keys: Sequence[str], snapshot: str | None = None) -> list[Record]:
        """Returns the records with these keys.

        A set that is read again and again names its `snapshot`. Raises StoreError if that set has lost a record.
        """
        if snapshot:
            self._load_snapshot(snapshot)
            if snapshot != SAMPLES:
                require_records(self._named_keys[snapshot].difference(keys), self._documents)
            if keys:
                self._wanted_keys[snapshot] = keys
        missing = [key for key in keys if key not in self._known]
        for key, stored in read_in_batches(missing, self._documents):
            self._known[key] = parsed_record(key, stored)
        return [self._known[key] for key in keys]

    def add(self, record: Record) -> Record:
        """Writes a record unless its key is taken. Returns the record that now holds the key."""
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
        self._added_keys.add(key)
        return holder

    def has_snapshot(self, name: str) -> bool:
        """Whether the store has a usable copy of a snapshot that `read` has been asked for."""
        return bool(self._usable_keys[name])

    def save_snapshots(self, and_then: Mapping[str, bytes]) -> None:
        """Writes the snapshots that are behind, and these other keys after them."""
        behind = {
            name: keys for name, keys in self._wanted_keys.items() if not self._usable_keys[name].issuperset(keys)
        }
        snapshots = {
            snapshot_key(name): snapshot_to_json({key: self._known[key] for key in keys})
            for name, keys in behind.items()
        }
        self._documents.write_many({**snapshots, **and_then})
        self._usable_keys.update({name: set(keys) for name, keys in behind.items()})

    def _load_snapshot(self, name: str) -> None:
        if name in self._usable_keys:
            return
        records: dict[str, Record] = {}
        stored = self._documents.read(snapshot_key(name))
        self._named_keys[name] = keys_in_snapshot(stored.content) if stored else set()
        if self._trust_snapshots and stored:
            with suppress(ValueError):  # the records themselves will be read
                records = snapshot_from_json(stored.content)
        self._learn(records)
        self._usable_keys[name] = set(records)

    def _learn(self, records: Mapping[str, Record]) -> None:
        for key in records.keys() & self._known.keys():
            if records[key] != self._known[key]:
                raise UnequalCopiesError(key)
        self._known.update(records)
