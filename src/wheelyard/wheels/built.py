"""The folder that `build` fills and `publish` reads.

WHEEL, WHEEL.json           a checked wheel and its record; the record is written last
LABEL.WHEEL.json            the record of a stable-ABI wheel in a further channel
WHEEL.gpu-test.json         what `gpu-test` found
CELL.failure.json           a cell that failed
CELL.unfinished             a cell that the machine failed
needs/CELL/WHEEL            the wheels of other packages that a cell is built and tested with
needs/objects/...           the store's objects, for a builder that cannot read the store
needs/stable-abi/...        and its stable-ABI wheels of the same package
objects/...                 new objects, under the keys that they will have in the store
UNTRUSTED                   something in it was built from a change that nobody may have reviewed
logs/CELL.log
"""

import glob
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelyard.jobs.records import (
    MAX_RECORD_SIZE,
    FailureRecord,
    GpuTestRecord,
    WheelRecord,
    record_from_json,
    record_to_json,
)
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.errors import CellError
from wheelyard.model.wheel_names import WheelName
from wheelyard.system.files import OUTPUT_MARKER, digest_of_files, write_whole, written_aside
from wheelyard.system.trust import is_untrusted

BuildRecord = WheelRecord | FailureRecord | GpuTestRecord
_GPU_TESTS = "*.gpu-test.json"
_UNTRUSTED = "UNTRUSTED"
_FAILED, _UNFINISHED = ".failure.json", ".unfinished"


@dataclass(frozen=True)
class BuiltFolder:
    path: Path

    def create(self) -> None:
        if not self.path.exists() or not any(self.path.iterdir()):
            write_whole(self.path / OUTPUT_MARKER, b"")
        if is_untrusted():
            write_whole(self.path / _UNTRUSTED, b"")

    @property
    def is_untrusted(self) -> bool:
        return (self.path / _UNTRUSTED).exists()

    def is_one(self) -> bool:
        """An artifact may have lost its hidden marker."""
        patterns = (OUTPUT_MARKER, "*.whl", f"*{_FAILED}", f"*{_UNFINISHED}", "objects/*/*/*/*/*.obj")
        return any(any(self.path.glob(pattern)) for pattern in patterns)

    def names(self) -> list[str]:
        """Each starts with a package's name, and holds a channel's label. A shard leaves only objects."""
        folders = (path.relative_to(self.objects).parts for path in self.objects.glob("*/*/*/*"))
        return [*(path.name for path in self.path.iterdir()), *map("-".join, folders)]

    def digest(self) -> str:
        """Of all that `build` left for `publish`. Empty if there is nothing."""
        left_out = {*self.path.glob("logs/*.log"), *self.path.glob(_GPU_TESTS)}
        return self._digest_of(path for path in self.path.rglob("*") if path not in left_out)

    def tests_digest(self) -> str:
        """Of what `gpu-test` added. Empty if there is nothing."""
        return self._digest_of(self.path.glob(_GPU_TESTS))

    def log_of(self, cell: Cell) -> Path:
        return self.path / "logs" / f"{cell.id}.log"

    def add_wheel(self, wheel: Path, record: WheelRecord) -> None:
        self._file_of(record).unlink(missing_ok=True)
        with written_aside(self.path / record.filename) as partial:
            shutil.move(wheel, partial)
        self.add(record)

    def remove_wheel(self, record: WheelRecord) -> None:
        self._file_of(record).unlink(missing_ok=True)
        (self.path / record.filename).unlink(missing_ok=True)
        shutil.rmtree(self.needs_folder(record.cell), ignore_errors=True)

    def add(self, record: BuildRecord) -> None:
        write_whole(self._file_of(record), record_to_json(record))

    def forget_failure(self, cell: Cell) -> None:
        for suffix in (_FAILED, _UNFINISHED):
            (self.path / f"{cell.id}{suffix}").unlink(missing_ok=True)

    @property
    def needs(self) -> Path:
        return self.path / "needs"

    @property
    def objects(self) -> Path:
        return self.path / "objects"

    def needs_folder(self, cell: Cell) -> Path:
        return self.needs / cell.id

    def needed_wheels(self, cell: Cell) -> list[Path]:
        return sorted(self.needs_folder(cell).glob("*.whl"))

    def wheel_for(self, cell: Cell, build_number: int) -> Path | None:
        """A checked wheel that fills this cell."""
        for record in self.wheel_records():
            if record.cell.job_id == cell.job_id and record.fills(cell, build_number):
                return self.path / record.filename
        return None

    def wheel_records(self) -> list[WheelRecord]:
        return [one for one in self._records(self.path.glob("*.whl.json")) if isinstance(one, WheelRecord)]

    def failure_of(self, cell: Cell) -> FailureRecord | None:
        records = self._records(self.path / f"{cell.id}{suffix}" for suffix in (_FAILED, _UNFINISHED))
        return next((record for record in records if isinstance(record, FailureRecord)), None)

    def wheels_of(self, channel: Channel) -> list[Path]:
        """The wheels that the channel's index would offer, by their records or else by their labels."""
        labels = {offered.label for offered in channel.offered}
        found = {self.path / record.filename for record in self.wheel_records() if record.channel.label in labels}
        for path in self.path.glob("*.whl"):
            name = WheelName.find(path.name)
            if name and name.built_for and name.built_for.label in labels:
                found.add(path)
        return sorted(found)

    def record_files_of(self, wheel: Path) -> list[Path]:
        """That of the channel that it was built for comes first."""
        name = glob.escape(f"{wheel.name}.json")
        return [*self.path.glob(name), *sorted(self.path.glob(f"cu*.{name}"))]

    def record_files(self) -> list[Path]:
        patterns = ("*.whl.json", _GPU_TESTS, f"*{_FAILED}", f"*{_UNFINISHED}")
        return sorted(file for pattern in patterns for file in self.path.glob(pattern))

    def read(self, file: Path) -> BuildRecord:
        """The folder may come from a machine that ran strangers' code, so a record must be where it says it is."""
        if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_RECORD_SIZE:
            raise CellError(f"{file.name!r} is refused: it is a link, a folder or too large for a record")
        try:
            record = record_from_json(file.read_bytes())
        except ValueError as error:
            raise CellError(f"{file.name!r} is refused: {error}") from None
        if not isinstance(record, BuildRecord) or self._file_of(record) != file:
            raise CellError(f"{file.name!r} is refused: it is not the record of a build under that name")
        return record

    def _digest_of(self, paths: Iterable[Path]) -> str:
        files = sorted(path for path in paths if path.is_symlink() or not path.is_dir())
        return digest_of_files(files, self.path) if files else ""

    def _records(self, files: Iterable[Path]) -> Iterator[BuildRecord]:
        """Leaves out those that are missing or damaged."""
        for file in files:
            with suppress(CellError):
                yield self.read(file)

    def _file_of(self, record: BuildRecord) -> Path:
        if isinstance(record, FailureRecord):
            return self.path / (record.cell.id + (_UNFINISHED if record.is_unfinished else _FAILED))
        suffix = ".json" if isinstance(record, WheelRecord) else ".gpu-test.json"
        prefix = f"{record.channel.label}." if isinstance(record, WheelRecord) and record.is_reused else ""
        return self.path / (prefix + Path(record.filename).name + suffix if "/" not in record.filename else "")
