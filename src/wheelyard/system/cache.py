"""The cache folder, which any number of builds may share at once."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from wheelyard.model.errors import InputError
from wheelyard.model.text import parse_size
from wheelyard.system.files import absolute, file_lock, naming, remove_tree, write_whole

OWNER_LOCK = "owner.lock"
CACHE_TAG = "CACHEDIR.TAG"
_OWN_CACHE = "wheelyard-cache"
_OWN_COMPILER_CACHE = "wheelyard-objects"
_OWNERSHIP_MARKER = ".made-by-wheelyard"
_IN_USE_LOCK = "locks/in-use.lock"


@dataclass(frozen=True)
class Cache:
    root: Path
    objects: Path  # the compiler cache
    objects_limit: int

    @property
    def projects(self) -> Path:
        """Returns the part of the compiler cache that builds read and fill."""
        return self.objects / "projects"

    @property
    def obsolete_objects(self) -> list[Path]:
        """Returns the folders in which wheelyard 0.1.0 kept objects. They may also hold the user's files."""
        objects = self.objects.parent if self.objects.name == _OWN_COMPILER_CACHE else self.objects
        if self.root.name == _OWN_CACHE and objects == self.root / "objects":
            objects = self.root.parent / "objects"
        return [*objects.glob("compiled/*/"), objects / "downloaded"]

    @classmethod
    def from_environment(cls) -> "Cache":
        root = _own_folder_in(Path(os.environ.get("WHEELYARD_CACHE") or _default_folder()), _OWN_CACHE)
        named = os.environ.get("WHEELYARD_COMPILER_CACHE")
        objects = _own_folder_in(Path(named), _OWN_COMPILER_CACHE) if named else root / "objects"
        try:
            limit = parse_size(os.environ.get("WHEELYARD_COMPILER_CACHE_SIZE") or "20GB")
        except ValueError as error:
            raise InputError(f"WHEELYARD_COMPILER_CACHE_SIZE: {error}") from None
        return cls(absolute(root), absolute(objects), limit)

    def lock(self, name: str) -> AbstractContextManager[object]:
        self.tag()
        (self.root / "locks").mkdir(exist_ok=True)
        _share_until_exit(self.root / _IN_USE_LOCK)
        return file_lock(self.root / "locks" / f"{name}.lock")

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Yields whether no other command is using the cache. If none is, any that starts waits for the block."""
        (self.root / _IN_USE_LOCK).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / _IN_USE_LOCK).open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                is_alone = False
            else:
                is_alone = True
            yield is_alone

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a temporary folder on the cache's disk, where hard links work. Removes those of killed runs first."""
        work = self.root / "work"
        with self.lock("work"):
            work.mkdir(exist_ok=True)
            for abandoned in filter(_is_abandoned, work.iterdir()):
                remove_tree(abandoned)
            folder = Path(tempfile.mkdtemp(prefix="w", dir=work))
            owner = (folder / OWNER_LOCK).open("w")
            fcntl.flock(owner, fcntl.LOCK_EX)
        with owner, naming(folder):
            try:
                yield folder
            finally:
                remove_tree(folder)

    def tag(self) -> None:
        """Marks the cache's folders, so that backups and copies of a source folder around them leave them out."""
        for folder in (self.root, self.objects):
            if not (folder / _OWNERSHIP_MARKER).exists():
                write_whole(folder / _OWNERSHIP_MARKER, b"")
            if not (folder / CACHE_TAG).exists():
                write_whole(folder / CACHE_TAG, b"Signature: 8a477f597d28d172789f06886806bc55\n")


def _default_folder() -> Path:
    return platformdirs.user_cache_path("wheelyard")


def _own_folder_in(folder: Path, name: str) -> Path:
    """Returns `folder` if it is ours alone, and otherwise its subfolder `name`.

    A folder that a variable names, or that a link leads to, may hold the user's files.
    """
    is_default = folder == _default_folder() and not folder.is_symlink()
    if is_default or (absolute(folder) / _OWNERSHIP_MARKER).exists():
        return folder
    return folder / name


@cache
def _share_until_exit(path: Path) -> None:
    fcntl.flock(os.open(path, os.O_RDONLY | os.O_CREAT, 0o666), fcntl.LOCK_SH)


def _is_abandoned(folder: Path) -> bool:
    try:
        with (folder / OWNER_LOCK).open() as owner:
            fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return True
    except OSError:
        return False
    return True
