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

    def is_whole(self, files: Files) -> bool:
        """Reads the object, and returns whether it is there with the hash in its name."""
        with files.stream(self.entry.key) as stream:
            return stream is not None and stream.sha256() == self.name.sha256


def objects_in(files: Files, prefix: str) -> list[StoredObject]:
    return [
        StoredObject(name, entry)
        for entry in files.entries(prefix)
        if (name := ObjectName.parse(entry.key.rpartition("/")[2]))
    ]


def folders_of(job: BuildJob) -> list[str]:
    return [objects_folder(job, sees_torch) for sees_torch in (False, True)]
