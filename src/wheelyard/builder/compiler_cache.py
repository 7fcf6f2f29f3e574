"""The compiler cache on this machine, and the objects that pass between it and the store.

Objects are shared within one project and origin, which has the folder projects/PROJECT/ORIGIN:

    compiled/NAME               objects that this machine or its shards compiled
    downloaded/NAME             objects from a store. A build is offered only those that its store lists for it
    preprocessed/, memory/      what the launcher remembers of each file

A build can only read that folder. What it leaves in its outbox is taken there from outside the sandbox.
"""

import os
import re
import shutil
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.sources import FolderSource, GitSource, RemoteFile, SdistSource, located
from wheelyard.launcher import object_files
from wheelyard.launcher.object_files import ObjectName, is_whole
from wheelyard.launcher.state import Entry
from wheelyard.model.errors import StoreError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.text import digest_of
from wheelyard.model.urls import without_credentials
from wheelyard.store.layout import objects_folder
from wheelyard.store.objects import folders_of
from wheelyard.system.files import open_beneath, written_aside
from wheelyard.system.processes import Context
from wheelyard.system.trust import is_untrusted
from wheelyard.wheels.built import BuiltFolder

_NOTE_NAME = re.compile(r"[0-9a-f-]{32,33}")
_DEEPEST_SHARD = 3  # a folder of shards, a shard, its cache, and its compiler cache


def cache_folder(job: BuildJob, context: Context) -> Path:
    match located(job.source, context.matrix_folder):
        case FolderSource(path=path):
            origin = [path]
        case GitSource() as repository:
            origin = [repository.origin]
        case SdistSource(file=RemoteFile(url=url)):
            address = urlsplit(without_credentials(url))
            origin = [address.netloc or str(PurePosixPath(address.path).parent)]
        case _:
            origin = [without_credentials(context.mirrors.pypi or "")]
    return context.cache.projects / job.recipe.distribution / f"{_origin_kind(job)}-{digest_of(origin)}"


def _origin_kind(job: BuildJob) -> str:
    return f"untrusted-{job.source.kind}" if is_untrusted() else job.source.kind


class ObjectExchange:
    """Offers one job the objects that it was handed, and keeps its new ones: in the cache, and in the output folder."""

    def __init__(self, job: BuildJob, out: BuiltFolder, context: Context) -> None:
        self.offered: list[Path] = []
        self.folder = cache_folder(job, context)
        self._job = job
        self._out = out
        self._exported: set[str] = set()
        self._in_own_folders: list[Path] = []  # those offered objects that were not borrowed from another version
        self.recalled_ids: set[str] = set()

    def receive(self, objects: Iterable[Path], withdrawn: Set[str], report: Reporter) -> None:
        """Moves a store's objects into the cache, and takes out those of yanked wheels."""
        for path in self.folder.glob("compiled/*.obj"):
            name = ObjectName.parse(path.name)
            if name and name.id in withdrawn:
                path.unlink(missing_ok=True)
        for path in objects:
            name = ObjectName.parse(path.name)
            if name and is_whole(path, name):
                target = self.folder / "downloaded" / path.name
                self.offered.append(target)
                if f"{path.parent}/".endswith(tuple(folders_of(self._job))):
                    self._in_own_folders.append(target)
                _copy(path, target)
            else:
                report(Notice(f"the store's object {path.name} is damaged, and will be compiled again"))
            path.unlink()

    def path_of(self, name: ObjectName) -> Path | None:
        paths = (self.folder / part / str(name) for part in ("compiled", "downloaded"))
        return next((path for path in paths if path.exists()), None)

    def keep_objects(self, entries: Iterable[Entry], workspace: Path) -> None:
        """Copies the entries' objects into the cache and the output folder.

        It is called while the build runs, so that one that times out still hands on what it has compiled.
        """
        for entry in entries:
            name = ObjectName.parse(entry.object_file or "")
            if not name or str(name) in self._exported:
                continue
            self._exported.add(str(name))
            if entry.kind in {"compiled", "preprocessed"}:
                self._take(workspace, "compiled", str(name))
            if path := self.path_of(name):
                self._export(path, name, entry.sees_torch)

    def remember(self, key: str, text: str) -> None:
        """Keeps a finding about the source as an object that fits any torch."""
        object_files.save(self.folder / "compiled", key, text.encode(), b"", cpu_seconds=0)

    def recall(self, key: str) -> str | None:
        found = object_files.find(key, [*self.offered, *self.folder.glob(f"compiled/{key}-*")])
        name = ObjectName.parse(found.path.name) if found else None
        if not (found and name):
            return None
        self.recalled_ids.add(name.id)
        self._export(found.path, name, sees_torch=False)
        return found.code.decode(errors="replace")

    def _export(self, path: Path, name: ObjectName, sees_torch: bool) -> None:
        with suppress(FileNotFoundError):
            os.utime(path)  # the cache is trimmed by age
        is_in_store = any(own.name.startswith(name.key) and own.exists() for own in self._in_own_folders)
        if not (is_in_store or is_untrusted()):
            _copy(path, self._out.path / objects_folder(self._job, sees_torch) / path.name)

    def keep_notes(self, workspace: Path) -> None:
        """Copies into the cache what the launcher remembers of each file."""
        for part in ("preprocessed", "memory"):
            for path in (workspace / "outbox" / part).glob("*"):
                if _NOTE_NAME.fullmatch(path.name):
                    self._take(workspace, part, path.name)

    def _take(self, workspace: Path, part: str, filename: str) -> None:
        """Copies a file from the outbox to the cache. Skipping a missing, linked or damaged one costs only time."""
        with (
            suppress(OSError, StoreError),
            open_beneath(workspace, workspace / "outbox" / part / filename) as file,
            written_aside(self.folder / part / filename) as partial,
        ):
            with partial.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            name = ObjectName.parse(filename)
            if name and not is_whole(partial, name):
                raise StoreError("it is damaged")


def merge_caches(folders: Iterable[Path], jobs: Iterable[BuildJob], context: Context) -> int:
    """Takes the objects that shards compiled, and returns how many caches it found. A lost one costs only time.

    Each folder is a cache, its compiler cache, or holds several of those. Another machine may have a local source at
    another path, so for such a source only the kind of origin must be the same.
    """
    depths = range(_DEEPEST_SHARD + 1)
    caches = {found for top in folders for depth in depths for found in top.glob("*/" * depth + "projects")}
    for own, job in {cache_folder(job, context): job for job in jobs}.items():
        is_local = located(job.source, context.matrix_folder) is not job.source
        origin = f"{_origin_kind(job)}-*" if is_local else own.name
        for pattern in ("compiled/*.obj", "memory/*"):
            paths = (path for cache in caches for path in cache.glob(f"{job.recipe.distribution}/{origin}/{pattern}"))
            for path in paths:
                if path.is_file() and not path.is_symlink():
                    _copy(path, own / path.parent.name / path.name)
    return len(caches)


def _copy(path: Path, target: Path) -> None:
    with suppress(FileNotFoundError), written_aside(target) as partial:  # another build may have trimmed the cache
        shutil.copyfile(path, partial)
