"""Gathers a job's inputs into its output folder, so that no supplier has to open a store.

Each input is looked for in the output folder, where an earlier job of this run leaves it, and then in the store. In a
workflow the builder cannot read the store. So an earlier step runs this too, and what it left is the last resort.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from wheelyard.builder.cell_work import JobInputs
from wheelyard.builder.compiler_cache import cache_folder
from wheelyard.jobs.jobs import BuildJob, Job, Need, WheelLink
from wheelyard.jobs.records import WheelRecord
from wheelyard.jobs.sources import RemoteFile
from wheelyard.launcher.object_files import ObjectName, is_whole
from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell
from wheelyard.model.errors import BlockedError, InputError, MachineError, StoreError, WheelyardError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.wheel_names import WheelName
from wheelyard.sources.downloads import download
from wheelyard.store.interface import Store
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import file_key
from wheelyard.store.objects import StoredObject, folders_of, objects_in
from wheelyard.store.record_log import RecordLog
from wheelyard.system.files import sha256_of, written_aside
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

OpenStore = Callable[[], Store]  # raises StoreError or InputError where the store is out of reach


def fetch_inputs(
    job: BuildJob, out: BuiltFolder, open_store: OpenStore, context: Context, report: Reporter
) -> JobInputs:
    fetcher = _Fetcher(job, out, open_store, context, report)
    needed = {}
    blocked = {}
    for cell in job.cells:
        try:
            needed[cell] = fetcher.needed_wheels(cell)
        except BlockedError as error:
            blocked[cell] = str(error)
    reusable = {cell: found for cell in job.cells if (found := fetcher.reusable_wheel(cell))}
    objects, withdrawn = fetcher.objects()
    return JobInputs(needed, blocked, reusable, objects, withdrawn)


def why_blocked(job: Job, cell: Cell, log: RecordLog) -> str | None:
    """Says which wheel the cell needs and the store lacks, if any."""
    for need in job.needs_of(cell):
        if why := log.inventory_of(need.project).why_no_live_wheel(need.cell_for(cell), need.build_number):
            return need.unmet(why)
    return None


class _Fetcher:
    def __init__(
        self, job: BuildJob, out: BuiltFolder, open_store: OpenStore, context: Context, report: Reporter
    ) -> None:
        self._job = job
        self._out = out
        self._context = context
        self._report = report
        self._open_store = cache(open_store)
        self._inventories: dict[str, Inventory | WheelyardError] = {}

    def needed_wheels(self, cell: Cell) -> list[Path]:
        """Returns the wheels that a cell needs, or raises BlockedError if one is missing.

        They stay in the output folder, where `gpu-test` finds them too.
        """
        wheels = [self._needed_wheel(need, cell) for need in self._job.needs_of(cell)]
        for earlier in set(self._out.needed_wheels(cell)) - set(wheels):
            earlier.unlink()
        return wheels

    def reusable_wheel(self, cell: Cell) -> tuple[Path, WheelRecord] | None:
        """Returns an older torch's stable-ABI wheel. One that is damaged or out of reach only costs a build."""
        job = self._job
        kept = BuiltFolder(self._out.needs / "stable-abi")
        if found := self._reusable_in(self._out, cell):
            return found
        with suppress(StoreError, InputError):
            inventory = self._inventory_of(job.recipe.distribution)
            if record := next((wheel for wheel in inventory.live_wheels if job.can_reuse(wheel, cell)), None):
                path = self._download(WheelLink(record.filename, record.sha256, None), kept.path)
                kept.add(record)
                return path, record
            if inventory.wheels_ever:
                return None  # what an earlier run fetched may have been yanked since
        return self._reusable_in(kept, cell)

    def objects(self) -> tuple[list[Path], set[str]]:
        """Returns the job's objects, and the ids of those that must not be used."""
        folders = [*folders_of(self._job), *self._job.borrows_from]
        withdrawn: set[str] = set()

        def fetched() -> list[Path]:
            return sorted(path for folder in folders for path in (self._out.needs / folder).glob("*.obj"))

        try:
            withdrawn = self._inventory_of(self._job.recipe.distribution).withdrawn_objects
            for folder in folders:
                for stored in objects_in(self._open_store().files, folder):
                    if stored.name.id not in withdrawn:
                        self._fetch_object(stored)
        except (StoreError, InputError) as error:
            if not fetched():
                self._report(Notice(f"the store's objects are out of reach, so they may be compiled again: {error}"))
        named = ((path, ObjectName.parse(path.name)) for path in fetched())
        return [path for path, name in named if name and name.id not in withdrawn], withdrawn

    def _needed_wheel(self, need: Need, cell: Cell) -> Path:
        wanted, folder = need.cell_for(cell), self._out.needs_folder(cell)
        if link := next((link for link in need.wheels if link.wheel_name.serves(wanted)), None):
            return self._fetch_needed(link, folder, need)
        if built := self._out.wheel_for(wanted, need.build_number):
            return _copy_into(built, folder)
        if failure := self._out.failure_of(wanted):
            raise BlockedError(need.unmet(f"failed: {failure.error}"))
        try:
            inventory = self._inventory_of(need.project)
            published = inventory.wheel_for(wanted, need.build_number)
            if published and published.is_live:
                wheel = published.wheel
                return self._fetch_needed(WheelLink(wheel.filename, wheel.sha256, wheel.link), folder, need)
            why = str(inventory.why_no_live_wheel(wanted, need.build_number))
        except (StoreError, InputError) as error:
            why = f"is out of reach: {error}"
        for path in reversed(self._out.needed_wheels(cell)):
            name = WheelName.parse(path.name)
            if (name.project, as_version(name.public_version)) == (need.project, as_version(need.version)):
                return path
        raise BlockedError(need.unmet(why))

    def _fetch_needed(self, link: WheelLink, folder: Path, need: Need) -> Path:
        try:
            return self._download(link, folder)
        except (StoreError, InputError) as error:
            if not link.url:
                raise BlockedError(need.unmet(f"is out of reach: {error}")) from None
        remote = RemoteFile(filename=link.filename, url=link.url, sha256=link.sha256)
        try:
            return _copy_into(download(remote, self._context), folder)
        except MachineError as error:
            raise BlockedError(need.unmet(f"is out of reach: {error}")) from None

    def _download(self, link: WheelLink, folder: Path) -> Path:
        path = folder / link.filename
        if not (path.exists() and sha256_of(path) == link.sha256):
            with written_aside(path) as partial:
                self._open_store().files.download(file_key(str(link.sha256), link.filename), partial)
                if sha256_of(partial) != link.sha256:
                    raise StoreError(f"the store's {link.filename} is damaged; run `wheelyard audit --deep`")
        return path

    def _reusable_in(self, folder: BuiltFolder, cell: Cell) -> tuple[Path, WheelRecord] | None:
        for record in folder.wheel_records():
            path = folder.path / record.filename
            if self._job.can_reuse(record, cell) and path.exists() and sha256_of(path) == record.sha256:
                return path, record
        return None

    def _fetch_object(self, stored: StoredObject) -> None:
        cached = cache_folder(self._job, self._context) / "downloaded" / str(stored.name)
        path = self._out.needs / stored.entry.key
        with suppress(FileNotFoundError):
            if is_whole(cached, stored.name):
                _copy_into(cached, path.parent)
                return
        try:
            with written_aside(path) as partial:
                self._open_store().files.download(stored.entry.key, partial)
        except StoreError as error:
            self._report(
                Notice(f"the store's object {stored.name.id} is left out, and will be compiled again: {error}")
            )

    def _inventory_of(self, project: str) -> Inventory:
        """Returns a project's inventory. An error is kept too, so that a store that is out of reach is asked once."""
        if project not in self._inventories:
            try:
                self._inventories[project] = RecordLog(self._open_store().records).inventory_of(project)
            except (StoreError, InputError) as error:
                self._inventories[project] = error
        inventory = self._inventories[project]
        if isinstance(inventory, WheelyardError):
            raise inventory
        return inventory


def _copy_into(file: Path, folder: Path) -> Path:
    with written_aside(folder / file.name) as partial:
        shutil.copyfile(file, partial)
    return folder / file.name
