"""Measures the parts of the cache, and frees them without harming a running build."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelyard.environments.venvs import run_uv
from wheelyard.launcher.object_files import ObjectName
from wheelyard.system.cache import CACHE_TAG, Cache
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class Part:
    description: str
    folders: tuple[str, ...]
    is_disposable: bool = False  # losing it costs no compiling


PARTS = {
    "packages": Part(
        "torch, NVIDIA's libraries and other wheels", ("uv", "torches", "bytecode", "sdist-wheels"), is_disposable=True
    ),
    "toolchains": Part("compilers and Pythons", ("environments", "conda"), is_disposable=True),
    "sources": Part("sdists and checkouts", ("downloads", "checkouts", "metadata", "requirements"), is_disposable=True),
    "work": Part("builds that are running or were killed", ("work",), is_disposable=True),
    "objects": Part("compiled objects", ()),
    "obsolete": Part("objects of wheelyard 0.1.0, which no build uses", (), is_disposable=True),
    "wheels": Part("wheels from `install --build`", ("wheels",)),
    "runs": Part("the logs of `release`, and wheels that it could not publish", ("runs",)),
}


def sizes_of_parts(cache: Cache) -> dict[str, int]:
    """Returns the bytes that each part takes. A file with several hard links counts in the first part that has it."""
    seen_inodes: set[tuple[int, int]] = set()
    sizes = dict.fromkeys(PARTS, 0)
    for part in PARTS:
        for _, status in _files_under(_folders_of(part, cache)):
            inode = (status.st_dev, status.st_ino)
            if inode not in seen_inodes:
                seen_inodes.add(inode)
                sizes[part] += status.st_blocks * 512
    sizes["obsolete"] = sum(path.lstat().st_blocks * 512 for path in _obsolete_objects(cache))
    return sizes


def clean(parts: Sequence[str], context: Context) -> list[str]:
    """Frees these parts. Returns those that a running build may be using, which are freed only as far as is safe."""
    cache = context.cache
    if "objects" in parts or "obsolete" in parts:
        for path in _obsolete_objects(cache):
            path.unlink(missing_ok=True)
    if not (cache.root / CACHE_TAG).exists():
        return []  # no build has used this cache
    with cache.alone() as is_alone:
        if is_alone:
            for part in parts:
                for folder in _folders_of(part, cache):
                    shutil.rmtree(folder, ignore_errors=True)
            return []
    with cache.scratch():  # making a scratch folder removes those of killed builds
        if "packages" in parts:  # uv waits for its other processes, and a build keeps its own hard links
            run_uv("cleaning uv's cache", ["cache", "clean"], context, blameless=True)
    return list(parts)


def trim_objects(cache: Cache) -> None:
    """Deletes the least recently used files of the compiler cache, until the rest fit the limit."""
    statuses = dict(_files_under([cache.projects]))
    total = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
        total += statuses[path].st_size
        if total > cache.objects_limit:
            Path(path).unlink(missing_ok=True)


def _files_under(folders: Iterable[Path]) -> Iterator[tuple[str, os.stat_result]]:
    for folder in folders:
        for top, _, names in os.walk(folder):
            for name in names:
                path = f"{top}/{name}"
                with suppress(FileNotFoundError):  # a running build has deleted it
                    yield path, os.lstat(path)


def _folders_of(part: str, cache: Cache) -> list[Path]:
    if part == "objects":
        return [cache.projects]
    return [cache.root / folder for folder in PARTS[part].folders]


def _obsolete_objects(cache: Cache) -> list[Path]:
    """Lists the objects of wheelyard 0.1.0. Only a file's name shows that it is one of them."""
    return [path for folder in cache.obsolete_objects for path in folder.glob("*.obj") if ObjectName.parse(path.name)]
