"""Opens the store that a place names."""

from pathlib import Path

from wheelyard.model.errors import InputError
from wheelyard.store.folder import FolderStore
from wheelyard.store.interface import Store


def open_store(place: str) -> Store:
    if "://" in place:
        raise InputError(f"the store {place} is not a folder")
    root = Path(place).expanduser().resolve()
    if root.exists() and not root.is_dir():
        raise InputError(f"the store {root} is a file; name a folder")
    return FolderStore(root)
