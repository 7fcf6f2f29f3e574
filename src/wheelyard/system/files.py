"""Files that appear whole or not at all, and locks on them."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wheelyard.model.errors import MachineError
from wheelyard.model.text import format_size

PARTIAL_SUFFIX = ".partial"
# Marks a store or a folder of built wheels, so that a copy of a source folder around it can leave it out.
OUTPUT_MARKER = ".wheelyard"
_DISK_FULL = {errno.ENOSPC, errno.EDQUOT}


def is_written_aside(name: str) -> bool:
    return bool(re.fullmatch(rf"\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}", name))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to a write error that names no file, so that the user learns which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in {*_DISK_FULL, errno.EFBIG, errno.EIO}:
            error.filename = error.filename or str(path)
        raise


@contextmanager
def written_aside(target: Path) -> Iterator[Path]:
    """Yields a path to write; it becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with naming(target):
            yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(target: Path, content: bytes) -> None:
    with written_aside(target) as partial:
        partial.write_bytes(content)


def open_beneath(root: Path, path: Path) -> BinaryIO:
    """Opens a regular file in a folder that a package's code can write. Raises OSError if a link is on the way."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    if not parts or ".." in parts:
        raise OSError(errno.EPERM, "it is outside the build's folder", str(path))
    with ExitStack() as opened:
        descriptor = os.open(root, os.O_RDONLY)
        opened.callback(os.close, descriptor)
        for part in parts:
            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            opened.callback(os.close, descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EPERM, "it is not a regular file", str(path))
        return os.fdopen(os.dup(descriptor), "rb")


def remove_tree(root: Path) -> None:
    """Removes a tree, including the folders that a build has made read-only."""
    shutil.rmtree(root, ignore_errors=True)
    for top, names, _ in os.walk(root):
        for folder in (Path(top, name) for name in names):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def absolute(path: str | Path, folder: Path = Path()) -> Path:
    """Resolves a path as a shell in `folder` would, expanding `~`."""
    return Path(folder, os.path.expanduser(path)).resolve()  # noqa: PTH111 (pathlib's raises for an unknown user)


def is_address(location: str) -> bool:
    return bool(re.match(r"\w+:", location))


def is_on_github(location: str) -> bool:
    return location.lower().startswith("github:")


def resolve_location(location: str, folder: Path = Path()) -> str:
    """Returns the canonical form of a store's location. A relative path starts at `folder`."""
    return location.rstrip("/") if is_address(location) else str(absolute(location, folder))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_os_error(error: OSError) -> str:
    problem = f"{error.strerror}: {error.filename}" if error.filename else error.strerror or str(error)
    if error.errno in _DISK_FULL:
        return f"{problem}. Free some space on that disk, and run again"
    return problem


def require_disk(folder: Path, needed: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise MachineError(
            f"too little disk: {purpose} needs about {format_size(needed)} in {folder}, which has "
            f"{format_size(free)} free. Free some space, or set WHEELYARD_CACHE to a folder on a larger disk"
        )


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Holds an exclusive lock on a file, whose folder must exist.

    Unlike the filelock package, this waits without polling and does not import asyncio.
    """
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def digest_of_files(paths: Iterable[Path], root: Path) -> str:
    """Returns a digest of the files' contents and of their paths relative to `root`."""
    digest = hashlib.sha256()
    for path in paths:
        if path.is_file() or path.is_symlink():
            content = sha256_of(path) if path.is_file() else path.readlink()
            digest.update(os.fsencode(f"{path.relative_to(root)}\0{content}\0"))
    return digest.hexdigest()
