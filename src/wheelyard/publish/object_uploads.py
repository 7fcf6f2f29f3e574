"""Adds a build's objects to the store, and takes them away again."""

from collections.abc import Sequence, Set
from contextlib import suppress

from wheelyard.jobs.jobs import BuildJob
from wheelyard.launcher.object_files import ObjectName, is_whole
from wheelyard.model.errors import StoreError
from wheelyard.store.interface import Files, NewFile
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import OBJECTS
from wheelyard.store.objects import StoredObject, folders_of, objects_in
from wheelyard.store.record_log import RecordLog
from wheelyard.system.trust import is_untrusted
from wheelyard.wheels.built import BuiltFolder


def upload_objects(
    built: BuiltFolder, jobs: Sequence[BuildJob], suspect_ids: Set[str], log: RecordLog, files: Files
) -> int:
    """Uploads the objects in these jobs' own folders whose hashes match their names. Returns how many were new."""
    if is_untrusted() or built.is_untrusted or not built.objects.is_dir():
        return 0
    new = []
    project_by_folder = {folder: job.recipe.distribution for job in jobs for folder in folders_of(job)}
    for folder, project in project_by_folder.items():
        paths = sorted((built.path / folder).glob("*.obj"))
        if not paths:
            continue
        unwanted_ids = log.inventory_of(project).withdrawn_objects | suspect_ids
        in_store = [stored for stored in objects_in(files, folder) if stored.name.id not in unwanted_ids]
        for path in paths:
            name = ObjectName.parse(path.name)
            if not name or name.id in unwanted_ids:
                continue
            if path.is_symlink() or not path.is_file() or not is_whole(path, name):
                continue
            if not any(_keep_if_whole(stored, files) for stored in in_store if stored.name.key == name.key):
                new.append(NewFile(folder + path.name, path, name.sha256))
    files.upload_many(new)
    return len(new)


def delete_withdrawn_objects(project: str, inventory: Inventory, files: Files) -> None:
    if withdrawn := inventory.withdrawn_objects:
        # The yank's record is what keeps builds from using them, so a credential that may not delete is no error.
        with suppress(StoreError):
            objects = objects_in(files, f"{OBJECTS}{project}/")
            files.delete_many([stored.entry for stored in objects if stored.name.id in withdrawn])


def _keep_if_whole(stored: StoredObject, files: Files) -> bool:
    """Returns whether a stored object's hash matches its name, and deletes the object if not."""
    with suppress(StoreError):
        if stored.is_whole(files):
            return True
        files.delete(stored.entry)
    return False
