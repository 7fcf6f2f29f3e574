"""The compiler cache on this machine, and the objects that pass between it and the store.

compiled/PROJECT/NAME       objects that this machine or its shards compiled
downloaded/NAME             objects from a store. A build is offered only those that its store lists for it
preprocessed/, memory/      what the launcher remembers of each file
"""

import shutil
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from pathlib import Path

from wheelyard.launcher.object_files import ObjectName, is_whole
from wheelyard.launcher.state import Entry
from wheelyard.model.errors import InputError, StoreError
from wheelyard.model.plans import BuildJob
from wheelyard.model.reports import Notice, Reporter
from wheelyard.store.folder import FolderStore
from wheelyard.store.interface import Store
from wheelyard.store.layout import objects_folder
from wheelyard.store.ledger import Ledger
from wheelyard.store.objects import StoredObject, folders_of, objects_in, withdrawn_objects
from wheelyard.system.cache import Cache
from wheelyard.system.files import written_aside
from wheelyard.system.processes import is_pull_request
from wheelyard.wheels.built import BuiltFolder

_SHARD_PARTS = {"compiled": "*/*.obj", "memory": "*/*"}
_SHARD_LAYOUTS = ("{part}", "objects/{part}", "*/{part}", "*/objects/{part}")


def own_objects(job: BuildJob, cache: Cache) -> Path:
    return cache.objects / "compiled" / job.recipe.distribution


class ObjectExchange:
    """Brings one job the store's objects, and leaves its new ones in the output folder for `publish`."""

    def __init__(self, job: BuildJob, out: BuiltFolder, cache: Cache) -> None:
        self.offered: list[Path] = []
        self._job, self._out, self._cache = job, out, cache
        self._exported: set[str] = set()

    def download(self, open_ledger: Callable[[], Ledger], report: Reporter) -> None:
        # In a workflow, a step that can read the store has put them in the output folder.
        handed = FolderStore(self._out.needs)
        for one in _objects_for(self._job, handed, withdrawn=set()):
            self._offer(one, handed, report)
            handed.delete(one.entry)
        try:
            ledger = open_ledger()
            withdrawn = withdrawn_objects(ledger.of_project(self._job.recipe.distribution))
            for path in own_objects(self._job, self._cache).glob("*.obj") if withdrawn else ():
                if (name := ObjectName.parse(path.name)) and name.id in withdrawn:
                    path.unlink(missing_ok=True)
            for one in _objects_for(self._job, ledger.store, withdrawn):
                self._offer(one, ledger.store, report)
        except (StoreError, InputError) as error:
            if not self.offered:
                report(Notice(f"the store's objects are out of reach, so they may be compiled again: {error}"))

    def export(self, entries: Iterable[Entry]) -> None:
        """Called while the build runs, so that one that times out still hands on what it has compiled."""
        for entry in () if is_pull_request() else entries:
            if entry.object_file and entry.object_file not in self._exported:
                self._exported.add(entry.object_file)
                path = Path(entry.object_file)
                key = path.name.partition("-")[0]
                if not any(one.name.startswith(key) and one.exists() for one in self.offered):
                    _copy(path, self._out.path / objects_folder(self._job, entry.sees_torch) / path.name)

    def _offer(self, one: StoredObject, store: Store, report: Reporter) -> None:
        path = self._cache.objects / "downloaded" / str(one.name)
        with suppress(FileNotFoundError):
            if is_whole(path, one.name):
                self.offered.append(path)
                return
        if problem := _download(one, store, path):
            report(Notice(f"the store's object {one.name.id} is left out, and will be compiled again: {problem}"))
        else:
            self.offered.append(path)


def hand_over(job: BuildJob, ledger: Ledger, out: BuiltFolder) -> None:
    """Copies the job's objects from the store into the output folder, for a builder that cannot read the store."""
    withdrawn = withdrawn_objects(ledger.of_project(job.recipe.distribution))
    for one in _objects_for(job, ledger.store, withdrawn):
        _download(one, ledger.store, out.needs / one.entry.key)


def merge_caches(folders: Iterable[Path], cache: Cache) -> int:
    """Takes the objects that shards compiled, and returns how many caches it found. A lost one costs only time.

    Each folder is a cache, its compiler cache, or holds several of those.
    """
    found = 0
    for part, pattern in _SHARD_PARTS.items():
        for source in (
            one for top in folders for layout in _SHARD_LAYOUTS for one in top.glob(layout.format(part=part))
        ):
            if part == "compiled":
                found += 1
            for path in source.glob(pattern):
                if path.is_file() and not path.is_symlink():
                    _copy(path, cache.objects / part / path.relative_to(source))
    return found


def _objects_for(job: BuildJob, store: Store, withdrawn: Set[str]) -> list[StoredObject]:
    return [one for folder in folders_of(job) for one in objects_in(store, folder) if one.name.id not in withdrawn]


def _download(one: StoredObject, store: Store, path: Path) -> str | None:
    """Returns what went wrong, if anything."""
    try:
        with written_aside(path) as partial:
            store.download(one.entry.key, partial)
            if not is_whole(partial, one.name):
                raise StoreError("it is damaged")
    except StoreError as error:
        return str(error)
    return None


def _copy(path: Path, target: Path) -> None:
    with suppress(FileNotFoundError), written_aside(target) as partial:  # another build may have trimmed the cache
        shutil.copyfile(path, partial)
