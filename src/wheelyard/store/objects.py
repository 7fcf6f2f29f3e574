"""The compiled objects in a store. They only save time, so any of them may be missing."""

from dataclasses import dataclass

from wheelyard.jobs.jobs import BuildJob
from wheelyard.launcher.object_files import ObjectName
from wheelyard.store.interface import Files, ListedFile
from wheelyard.store.layout import objects_folder


@dataclass(frozen=True)
class StoredObject:
    name: ObjectName
    entry: ListedFile

    @property
    def folder(self) -> str:
        return self.entry.key.removesuffix(str(self.name))


def objects_in(files: Files, prefix: str) -> list[StoredObject]:
    return [
        StoredObject(name, entry)
        for entry in files.entries(prefix)
        if (name := ObjectName.parse(entry.key.rpartition("/")[2]))
    ]


def folders_of(job: BuildJob) -> list[str]:
    return [objects_folder(job, sees_torch) for sees_torch in (False, True)]
