"""Adds a build's objects to the store, and takes them away again."""

from collections.abc import Sequence, Set
from contextlib import suppress

from wheelyard.jobs.jobs import BuildJob
from wheelyard.launcher.object_files import ObjectName, is_whole
from wheelyard.model.errors import StoreError
from wheelyard.store.interface import Files
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import OBJECTS
from wheelyard.store.objects import StoredObject, folders_of, objects_in
from wheelyard.store.record_log import RecordLog
from wheelyard.system.trust import is_untrusted
from wheelyard.wheels.built import BuiltFolder


def upload_objects(
    built: BuiltFolder, jobs: Sequence[BuildJob], suspect: Set[str], log: RecordLog, files: Files
) -> int:
    """Takes only what lies in these jobs' own folders, and is what its name says. Returns how many were new."""
    if is_untrusted() or built.is_untrusted or not built.objects.is_dir():
        return 0
    uploaded = 0
    for folder, project in {folder: job.recipe.distribution for job in jobs for folder in folders_of(job)}.items():
        if not (paths := sorted((built.path / folder).glob("*.obj"))):
            continue
        unwanted = log.inventory_of(project).withdrawn_objects | suspect
        stored = [one for one in objects_in(files, folder) if one.name.id not in unwanted]
        for path in paths:
            name = ObjectName.parse(path.name)
            if not name or name.id in unwanted or path.is_symlink() or not (path.is_file() and is_whole(path, name)):
                continue
            if not any(_keep_if_whole(one, files) for one in stored if one.name.key == name.key):
                files.upload(folder + path.name, path, name.sha256)
                uploaded += 1
    return uploaded


def delete_withdrawn_objects(project: str, inventory: Inventory, files: Files) -> None:
    """The yank's record is what keeps builds from using them, so a credential that may not delete is no error."""
    if withdrawn := inventory.withdrawn_objects:
        with suppress(StoreError):
            for one in objects_in(files, f"{OBJECTS}{project}/"):
                if one.name.id in withdrawn:
                    files.delete(one.entry)


def _keep_if_whole(one: StoredObject, files: Files) -> bool:
    """Returns whether it is whole, and deletes it if not."""
    with suppress(StoreError):
        if files.sha256(one.entry.key) == one.name.sha256:
            return True
        files.delete(one.entry)
    return False
