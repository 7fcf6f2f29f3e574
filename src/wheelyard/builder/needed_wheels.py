"""Gets a cell the wheels of the other packages that it builds against or requires."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wheelyard.environments.venvs import LocalWheels
from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell, project_of, wheel_serves
from wheelyard.model.errors import BlockedError, InputError, StoreError
from wheelyard.model.plans import BuildJob, Need, WheelLink
from wheelyard.store.layout import file_key
from wheelyard.store.ledger import Ledger
from wheelyard.system.files import sha256_of, written_aside
from wheelyard.system.processes import Context
from wheelyard.upstream.downloads import RemoteFile, download
from wheelyard.wheels.built import BuiltFolder


@dataclass(frozen=True)
class NeededWheels:
    out: BuiltFolder
    open_ledger: Callable[[], Ledger]  # a builder need not be able to read the store
    context: Context

    def gather(self, job: BuildJob, cell: Cell) -> list[Path]:
        """Puts them in the output folder, where `gpu-test` finds them too. Raises BlockedError if one has no wheel."""
        wheels = [self._wheel_for(need, cell) for need in job.needs_of(cell)]
        for earlier in set(self.out.needed_wheels(cell)) - set(wheels):
            earlier.unlink()
        return wheels

    def _wheel_for(self, need: Need, cell: Cell) -> Path:
        wanted, folder = need.cell_for(cell), self.out.needs_folder(cell)
        link = next((one for one in need.wheels if wheel_serves(one.filename, wanted)), None)
        if link:
            return self._fetch(link, folder, need)
        if built := self.out.wheel_for(wanted, need.build_number):
            return _copied(built, folder)
        if failure := self.out.failure_of(wanted):
            raise BlockedError(need.unmet(f"failed: {failure.error}"))
        try:
            wheel = self.open_ledger().wheel_for(need, cell).wheel
        except (BlockedError, StoreError, InputError) as error:
            # In a workflow, a step that can read the store has put it here.
            if handed := [path for path in self.out.needed_wheels(cell) if _is_wheel_of(need, path)]:
                return handed[-1]
            if isinstance(error, BlockedError):
                raise
            raise BlockedError(need.unmet(f"is out of reach: {error}")) from None
        return self._fetch(WheelLink(wheel.filename, wheel.sha256, wheel.link), folder, need)

    def _fetch(self, link: WheelLink, folder: Path, need: Need) -> Path:
        path = folder / link.filename
        if path.exists() and sha256_of(path) == link.sha256:
            return path
        try:
            with written_aside(path) as partial:
                self.open_ledger().store.download(file_key(str(link.sha256), link.filename), partial)
                if sha256_of(partial) != link.sha256:
                    raise StoreError(f"the store's {link.filename} is damaged; run `wheelyard audit --deep`")
        except (StoreError, InputError) as error:
            if not link.url:
                raise BlockedError(need.unmet(f"is out of reach: {error}")) from None
            return _copied(
                download(RemoteFile(filename=link.filename, url=link.url, sha256=link.sha256), self.context), folder
            )
        return path


def local_wheels(
    job: BuildJob, needed: Sequence[Path], out: BuiltFolder, pages: Sequence[str], folder: Path
) -> LocalWheels:
    """A package that the matrix does not list is still found in the output folder, and on `pages`."""
    folder.mkdir()
    for wheel in out.wheels_of(job.channel):
        if project_of(wheel.name) != job.recipe.distribution:
            (folder / wheel.name).symlink_to(wheel.resolve())
    return LocalWheels(needed, [folder.as_uri(), *pages])


def _is_wheel_of(need: Need, path: Path) -> bool:
    project, version, _, _ = parse_wheel_filename(path.name)
    return project == need.project and as_version(version.public) == as_version(need.version)


def _copied(wheel: Path, folder: Path) -> Path:
    with written_aside(folder / wheel.name) as partial:
        shutil.copyfile(wheel, partial)
    return folder / wheel.name
