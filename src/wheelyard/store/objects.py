"""The compiled objects in a store. They only save time, so any of them may be missing."""

from collections.abc import Iterable
from dataclasses import dataclass

from wheelyard.launcher.object_files import ObjectName
from wheelyard.model.plans import BuildJob
from wheelyard.model.records import Record
from wheelyard.store.interface import Entry, Store
from wheelyard.store.layout import objects_folder
from wheelyard.store.published import published_wheels_in


@dataclass(frozen=True)
class StoredObject:
    name: ObjectName
    entry: Entry

    @property
    def folder(self) -> str:
        return self.entry.key.removesuffix(str(self.name))


def objects_in(store: Store, prefix: str) -> list[StoredObject]:
    named = ((ObjectName.parse(entry.key.rpartition("/")[2]), entry) for entry in store.entries(prefix))
    return [StoredObject(name, entry) for name, entry in named if name]


def folders_of(job: BuildJob) -> list[str]:
    return [objects_folder(job, sees_torch) for sees_torch in (False, True)]


def withdrawn_objects(records: Iterable[Record]) -> set[str]:
    """The ids of the objects in yanked wheels. One of them may be the reason for the yank."""
    yanked = (one.wheel for one in published_wheels_in(records, with_removed=True) if one.yanked is not None)
    return {object_id for wheel in yanked for object_id in wheel.objects}
