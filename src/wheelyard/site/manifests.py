"""A project's manifest lists the objects that fit any torch, so that they can be fetched from a plain web server."""

import json
from collections import defaultdict
from typing import Any

from wheelyard.store.interface import Files
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import objects_for_any_torch, version_in_folder
from wheelyard.store.objects import StoredObject, objects_in

MANIFEST_SCHEMA = 1
_NEARLY_ALL = 0.9


def manifest_json(project: str, inventory: Inventory, files: Files) -> bytes | None:
    """Lists only objects of live wheels, as those have passed the checks. Returns None if there never were any."""
    if not any(published.wheel.cost.shared_cpu_seconds for published in inventory.wheels_ever):
        return None
    stored_by_id = {
        (version_in_folder(stored.folder), stored.name.id): stored
        for stored in objects_in(files, objects_for_any_torch(project))
        if stored.name.id not in inventory.withdrawn_objects
    }
    sets: dict[tuple[str, str, tuple[str, ...]], dict[str, StoredObject]] = defaultdict(dict)
    for wheel in inventory.live_wheels:
        own = [stored for object_id in wheel.objects if (stored := stored_by_id.get((wheel.cell.version, object_id)))]
        # With much of a set gone, a user would compile the rest for GPUs that they do not have.
        if sum(stored.name.cpu_seconds for stored in own) >= _NEARLY_ALL * wheel.cost.shared_cpu_seconds:
            for stored in own:
                sets[stored.folder, wheel.inputs.recipe, wheel.inputs.gpus][stored.entry.key] = stored
    listed = [
        {
            "folder": folder,
            "recipe": recipe,
            "gpus": gpus,
            "objects": [_entry(stored, files) for _, stored in sorted(objects.items())],
        }
        for (folder, recipe, gpus), objects in sorted(sets.items())
    ]
    return json.dumps({"schema": MANIFEST_SCHEMA, "sets": listed}, separators=(",", ":")).encode()


def _entry(stored: StoredObject, files: Files) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": str(stored.name), "size": stored.entry.size}
    if pack := files.pack_with(stored.entry.key):
        entry |= {"pack": pack.url, "start": pack.start}
    return entry
