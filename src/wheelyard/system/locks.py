"""Locks between processes. One is freed when its holder dies."""

from contextlib import AbstractContextManager
from pathlib import Path


def file_lock(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock  # it imports asyncio, which `plan` should not wait for

    return FileLock(path)
