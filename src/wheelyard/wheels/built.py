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
_GPU_TEST = ".gpu-test.json"
_FAILED = ".failure.json"
_UNFINISHED = ".unfinished"
_UNTRUSTED = "UNTRUSTED"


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

    def is_build_output(self) -> bool:
        """Returns whether `build` wrote this folder. A CI artifact may have lost the hidden marker that says so."""
        patterns = (OUTPUT_MARKER, "*.whl", f"*{_FAILED}", f"*{_UNFINISHED}", "objects/**/*.obj")
        return any(any(self.path.glob(pattern)) for pattern in patterns)

    def names(self) -> list[str]:
        """Returns a name for each thing that was built, which starts with its package and holds its channel's label.

        The folders of objects count too, since a shard leaves nothing else.
        """
        object_folders = ["-".join(path.relative_to(self.objects).parts) for path in self.objects.glob("*/*/*/*/*")]
        return [path.name for path in self.path.iterdir()] + object_folders

    def digest(self) -> str:
        """Returns a digest of all that `build` left for `publish`, or an empty string if it left nothing."""
        left_out = {*self.path.glob("logs/*.log"), *self.path.glob(f"*{_GPU_TEST}")}
        return self._digest_of(path for path in self.path.rglob("*") if path not in left_out)

    def tests_digest(self) -> str:
        """Returns a digest of what `gpu-test` added, or an empty string if it added nothing."""
        return self._digest_of(self.path.glob(f"*{_GPU_TEST}"))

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
        """Returns a checked wheel that fills this cell, if the folder has one."""
        for record in self.wheel_records():
            if record.cell.job_id == cell.job_id and record.fills(cell, build_number):
                return self.path / record.filename
        return None

    def wheel_records(self) -> list[WheelRecord]:
        return [record for record in self._records(self.path.glob("*.whl.json")) if isinstance(record, WheelRecord)]

    def failure_of(self, cell: Cell) -> FailureRecord | None:
        records = self._records(self.path / f"{cell.id}{suffix}" for suffix in (_FAILED, _UNFINISHED))
        return next((record for record in records if isinstance(record, FailureRecord)), None)

    def wheels_of(self, channel: Channel) -> list[Path]:
        """Returns the wheels that the channel's index would offer, going by their records or else by their labels."""
        labels = {offered.label for offered in channel.offered}
        wheels = {self.path / record.filename for record in self.wheel_records() if record.channel.label in labels}
        for path in self.path.glob("*.whl"):
            name = WheelName.find(path.name)
            if name and name.built_for and name.built_for.label in labels:
                wheels.add(path)
        return sorted(wheels)

    def record_files_of(self, wheel: Path) -> list[Path]:
        """Returns a wheel's record files. The first is that of the channel that it was built for."""
        name = glob.escape(f"{wheel.name}.json")
        return [*self.path.glob(name), *sorted(self.path.glob(f"cu*.{name}"))]

    def record_files(self) -> list[Path]:
        suffixes = (".whl.json", _GPU_TEST, _FAILED, _UNFINISHED)
        return sorted(file for suffix in suffixes for file in self.path.glob(f"*{suffix}"))

    def read(self, file: Path) -> BuildRecord:
        """Reads a record, and raises CellError unless it is valid and has the file name that its content gives it.

        The folder may come from a machine that ran strangers' code.
        """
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
        """Yields the records in these files, and skips any file that is missing or damaged."""
        for file in files:
            with suppress(CellError):
                yield self.read(file)

    def _file_of(self, record: BuildRecord) -> Path:
        if isinstance(record, FailureRecord):
            suffix = _UNFINISHED if record.is_unfinished else _FAILED
            return self.path / f"{record.cell.id}{suffix}"
        if "/" in record.filename:
            return self.path  # which is no record's file, so that `read` refuses it
        if isinstance(record, GpuTestRecord):
            return self.path / f"{record.filename}{_GPU_TEST}"
        prefix = f"{record.channel.label}." if record.is_reused else ""
        return self.path / f"{prefix}{record.filename}.json"
