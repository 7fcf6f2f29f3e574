"""Copies a store to another of any kind. A copy that was stopped goes on from where it was."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from wheelyard.jobs.records import Record, WheelRecord
from wheelyard.model.errors import CellError, StoreError
from wheelyard.model.reports import Phase, Reporter
from wheelyard.publish.page_writer import PageWriter
from wheelyard.store.interface import NewFile, Store, Write
from wheelyard.store.inventory import Inventory, PublishedWheel
from wheelyard.store.layout import FILES, OBJECTS, by_project_channel, is_obsolete_object, record_key
from wheelyard.store.losses import find_losses, require_agreement
from wheelyard.store.objects import objects_in
from wheelyard.store.record_log import RecordLog
from wheelyard.store.recorded_matrix import change_matrix, read_matrix
from wheelyard.system.cache import Cache
from wheelyard.system.files import sha256_of


@dataclass
class CopyResult:
    records: int = 0
    wheels: int = 0
    objects: int = 0
    problems: list[str] = field(default_factory=list)  # each is a wheel that was left out
    notes: list[str] = field(default_factory=list)


class _LostFileError(CellError):
    pass


class StoreCopy:
    def __init__(self, source: Store, destination: Store, cache: Cache, report: Reporter) -> None:
        self._source = source
        self._destination = destination
        self._cache = cache
        self._report = report
        self._result = CopyResult()
        self._sizes: dict[str, int] = {}  # of the destination's files

    def run(self, url: str | None) -> CopyResult:
        """Adds to the destination whatever it lacks, and deletes nothing. `url` is where users will reach it."""
        records, present = _true_records(self._source, "source"), _true_records(self._destination, "destination")
        if differing := sorted(key for key in records.keys() & present.keys() if records[key] != present[key]):
            raise _differs(differing[0])
        pages = PageWriter(RecordLog(self._destination.records, trust_snapshots=False), self._destination, url)
        pages.require_readable([])
        inventory = Inventory(records.values())
        wheels = {record_key(published.wheel): published for published in inventory.wheels if not published.wheel.link}
        self._sizes = {entry.key: entry.size for entry in self._destination.files.entries(FILES) if entry.is_readable}
        for keys in by_project_channel(list(records)).values():
            # A yank comes before its wheel, so that a copy that is stopped between them offers no yanked wheel.
            self._copy_records(
                [key for key in keys if key not in present and not isinstance(records[key], WheelRecord)]
            )
            for key in keys:
                has_file = key not in wheels or self._copy_wheel(wheels[key])
                if has_file and key not in present and isinstance(records[key], WheelRecord):
                    self._copy_records([key])
        if groups := read_matrix(self._source.records).groups:
            change_matrix(self._destination.records, lambda matrix: replace(matrix, groups=groups))
        pages.update(everything=True)
        self._copy_objects(inventory)
        pages.update_manifests(inventory.by_project)
        return self._result

    def _copy_records(self, keys: Sequence[str]) -> None:
        """Copies them byte for byte."""
        documents = self._source.records.read_many(keys)
        writes = [Write(key, document.content, None) for key, document in zip(keys, documents, strict=True) if document]
        for write, is_written in zip(writes, self._destination.records.write_many_if(writes), strict=True):
            holder = None if is_written else self._destination.records.read(write.key)
            if holder and holder.content != write.content:
                raise _differs(write.key)
            self._result.records += is_written

    def _copy_wheel(self, published: PublishedWheel) -> bool:
        """Returns whether the wheel's record may be copied now."""
        wheel, key, metadata_key = published.wheel, published.key, f"{published.key}.metadata"
        if self._sizes.get(key) == wheel.size and self._sizes.get(metadata_key):
            return True
        self._report(Phase(wheel.filename, "copying"))
        hashes = {key: wheel.sha256, metadata_key: str(wheel.metadata_sha256)}
        with self._cache.scratch() as scratch:
            try:
                files = [self._download(key, sha256, scratch) for key, sha256 in hashes.items()]
                self._destination.files.upload_many(files)
            except CellError as error:
                # A yanked wheel that the source has lost is lost in the copy too, and its name stays taken.
                is_as_in_source = isinstance(error, _LostFileError) and not published.is_live
                (self._result.notes if is_as_in_source else self._result.problems).append(str(error))
                return is_as_in_source
            self._sizes |= {file.key: file.path.stat().st_size for file in files}
        self._result.wheels += 1
        return True

    def _copy_objects(self, inventory: Inventory) -> None:
        present = {stored.entry.key for stored in objects_in(self._destination.files, OBJECTS)}
        wanted = [
            stored
            for stored in objects_in(self._source.files, OBJECTS)
            if stored.entry.key not in present
            and stored.name.id not in inventory.withdrawn_objects
            and not is_obsolete_object(stored.entry.key)
        ]
        for folder, objects in groupby(wanted, key=lambda stored: stored.folder):
            self._report(Phase(folder, "copying"))
            with self._cache.scratch() as scratch:
                files = []
                for stored in objects:
                    try:
                        files.append(self._download(stored.entry.key, stored.name.sha256, scratch))
                    except _LostFileError as error:
                        self._result.notes.append(str(error))
                self._destination.files.upload_many(files)
            self._result.objects += len(files)

    def _download(self, key: str, sha256: str, folder: Path) -> NewFile:
        """Raises _LostFileError if the source has lost or damaged the file, and StoreError if it cannot be asked."""
        path = folder / key.rpartition("/")[2]
        with self._source.files.stream(key) as stream:
            if stream is None:
                raise _LostFileError(f"{key} is left out, as the source lacks it")
            with path.open("wb") as file:
                file.writelines(stream.chunks)
        if sha256_of(path) != sha256:
            raise _LostFileError(f"{key} is left out, as the source's copy is damaged")
        return NewFile(key, path, sha256)


def _true_records(store: Store, role: str) -> dict[str, Record]:
    if losses := find_losses(store):
        raise StoreError(
            f"nothing was copied, as the {role} has lost a record: {losses[0].key}: {losses[0].problem}",
            "run `wheelyard restore` on it",
        )
    records = RecordLog(store.records).originals()
    require_agreement(records, store)
    return records


def _differs(key: str) -> StoreError:
    return StoreError(
        f"the destination has another {key} than the source, and no record is ever replaced", "copy to an empty store"
    )
