"""Reads a wheel file that may be hostile. Members are streamed, so memory does not grow with the wheel."""

import hashlib
import re
import shutil
import stat
import zipfile
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email import message_from_bytes
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TypedDict

from installer.records import InvalidRecordEntry, parse_record_file
from installer.sources import WheelFile
from packaging.metadata import RawMetadata, parse_email
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelyard.binaries.elf import ELF_MAGIC, Elf, read_elf
from wheelyard.model.cpus import parse_cpu_level
from wheelyard.model.errors import CellError
from wheelyard.model.text import GB, MB, format_size
from wheelyard.model.wheel_names import WHEEL_NAME, WheelName
from wheelyard.system.files import sha256_of

MAX_SIZE = 16 * GB
MAX_UNPACKED = 64 * GB
MAX_MEMBERS = 250_000
_MAX_TEXT = 64 * MB


class WheelFacts(TypedDict):
    """The fields of a wheel's record that anyone can work out from the file."""

    filename: str
    sha256: str
    size: int
    metadata_sha256: str | None
    requires_python: str | None


def installed_path(member: str) -> PurePosixPath | None:
    """Returns a member's path under site-packages, or None for scripts and data."""
    top, *rest = PurePosixPath(member).parts
    if not (top.endswith(".data") and rest):
        return PurePosixPath(member)
    scheme, *parts = rest
    return PurePosixPath(*parts) if scheme in {"platlib", "purelib"} and parts else None


@dataclass(frozen=True)
class Binary:
    member: str
    path: Path  # where it was extracted
    elf: Elf

    @property
    def installed(self) -> PurePosixPath | None:
        return installed_path(self.member)

    @property
    def module(self) -> str | None:
        """The binary's dotted name if it is an extension module, or else None."""
        if self.installed is None:
            return None
        name = self.installed.name.partition(".")[0]
        parts = [*self.installed.parent.parts, name]
        return ".".join(parts) if name in self.elf.module_inits and all(map(str.isidentifier, parts)) else None


class _WheelWithRecord(WheelFile):
    """Hands `installer` a .dist-info folder and a RECORD that have been read already.

    Until a wheel is relabelled, its name need not match that folder.
    """

    def __init__(self, archive: zipfile.ZipFile, dist_info: str, record_lines: list[str]) -> None:
        super().__init__(archive)
        self._dist_info = dist_info
        self._record_lines = record_lines

    @cached_property
    def dist_info_dir(self) -> str:
        return self._dist_info

    def read_dist_info(self, filename: str) -> str:
        return "\n".join(self._record_lines) if filename == "RECORD" else super().read_dist_info(filename)


class Wheel:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self.name = WheelName.parse(path.name)
        self.archive = archive
        self.members = [info for info in archive.infolist() if not info.is_dir()]
        self._require_safe_members()

    def refuse(self, reason: str) -> CellError:
        return CellError(f"{self.path.name} is refused: {reason}")

    @cached_property
    def dist_info(self) -> str:
        tops = {info.filename.partition("/")[0] for info in self.members}
        folders = [top for top in tops if top.endswith(".dist-info")]
        if len(folders) != 1:
            raise self.refuse(f"it has {len(folders)} .dist-info folders, and a wheel has one")
        return folders[0]

    @cached_property
    def metadata(self) -> RawMetadata:
        return parse_email(self.dist_info_file("METADATA"))[0]

    @property
    def cpu_level(self) -> str | None:
        stated = message_from_bytes(self.dist_info_file("WHEEL"))["CPU-Level"]
        try:
            return parse_cpu_level(str(stated)) if stated else None
        except ValueError as error:
            raise self.refuse(str(error)) from None

    def dist_info_file(self, name: str) -> bytes:
        try:
            return self.read_text_member(f"{self.dist_info}/{name}")
        except KeyError:
            raise self.refuse(f"it has no {name}") from None

    def read_text_member(self, member: str) -> bytes:
        info = self.archive.getinfo(member)
        if info.file_size > _MAX_TEXT:
            raise self.refuse(f"its {PurePosixPath(member).name} is over {format_size(_MAX_TEXT)}")
        return self.archive.read(info)

    def default_imports(self, binaries: Sequence[Binary]) -> list[str]:
        """Returns the top-level packages that have compiled code or the project's name, or else all but the tests."""
        paths = [PurePosixPath(info.filename) for info in self.members]
        tops = {path.parts[0].removesuffix(".py") for path in paths if path.suffix == ".py"}
        packages = {top for top in tops if top.isidentifier()}
        compiled = {binary.installed.parts[0] for binary in binaries if binary.installed}
        project = self.name.project.replace("-", "_")
        chosen = {package for package in packages if package in compiled or package.lower() == project}
        return sorted(chosen or packages - {"test", "tests"} - self._packages_that_reach_above(paths))

    def _packages_that_reach_above(self, paths: Sequence[PurePosixPath]) -> set[str]:
        """Returns the folders that find_packages() took from inside a larger package, and that only import there."""
        return {
            path.parts[0]
            for path in paths
            if path.suffix == ".py"
            if re.search(rb"(?m)^from +\.{%d}" % len(path.parts), self.read_text_member(str(path)))
        }

    def facts(self) -> WheelFacts:
        return WheelFacts(
            filename=self.path.name,
            sha256=sha256_of(self.path),
            size=self.path.stat().st_size,
            metadata_sha256=hashlib.sha256(self.dist_info_file("METADATA")).hexdigest(),
            requires_python=self.metadata.get("requires_python"),
        )

    def require_true_record(self) -> None:
        try:
            lines = [line for line in self.dist_info_file("RECORD").decode().splitlines() if line]
            listed = {name: digest for name, digest, _ in parse_record_file(lines)}
            _WheelWithRecord(self.archive, self.dist_info, lines).validate_record()
        except (InvalidRecordEntry, UnicodeError) as error:
            raise self.refuse(f"its RECORD cannot be read: {error}") from None
        except WheelFile.validation_error as error:
            issue = getattr(error, "issues", [str(error)])[0].removeprefix(f"In {self.archive.filename}, ")
            raise self.refuse(f"its RECORD is wrong: {issue}") from None
        # installer looks only at the files that are there, and takes a hash of any strength.
        names = set(self.archive.namelist())
        for name, digest in listed.items():
            if name not in names and not name.endswith("/"):
                raise self.refuse(f"its RECORD lists {name!r}, which it does not hold")
            if digest and not digest.startswith(("sha256=", "sha384=", "sha512=")):
                raise self.refuse(f"its RECORD has a hash weaker than sha256 for {name!r}")

    def binaries(self, scratch: Path) -> list[Binary]:
        """Extracts the libraries and programs into `scratch`."""
        scratch.mkdir(parents=True, exist_ok=True)
        binaries = []
        for number, info in enumerate(self.members):
            path = scratch / str(number)
            with self.archive.open(info) as member:
                if member.read(len(ELF_MAGIC)) != ELF_MAGIC:
                    continue
                with path.open("wb") as output:
                    output.write(ELF_MAGIC)
                    shutil.copyfileobj(member, output)
            try:
                if elf := read_elf(path):
                    binaries.append(Binary(info.filename, path, elf))
            except ValueError as error:
                raise self.refuse(f"{info.filename!r} is a damaged binary: {error}") from None
        return binaries

    def _require_safe_members(self) -> None:
        if len(self.members) > MAX_MEMBERS or sum(info.file_size for info in self.members) > MAX_UNPACKED:
            raise self.refuse(f"it holds over {MAX_MEMBERS:,} files or {format_size(MAX_UNPACKED)}")
        seen = set()
        for info in self.members:
            name = info.filename
            if "\\" in name or not name.isprintable() or not {"", ".", ".."}.isdisjoint(name.split("/")):
                raise self.refuse(f"{name!r} would land outside its folder")
            if stat.S_ISLNK(info.external_attr >> 16) or name in seen:
                raise self.refuse(f"{name!r} is a link, or is in it twice")
            seen.add(name)


@contextmanager
def open_wheel(path: Path) -> Iterator[Wheel]:
    if not _is_wheel_filename(path.name):
        raise CellError(f"{path.name!r} is refused: that is not a wheel's file name, in ASCII and with no spaces")
    if path.stat().st_size > MAX_SIZE:
        raise CellError(f"{path.name} is refused: it is over {format_size(MAX_SIZE)}")
    try:
        with zipfile.ZipFile(path) as archive:
            yield Wheel(path, archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise CellError(f"{path.name} is refused: it is truncated or corrupt ({error})") from None


def _is_wheel_filename(name: str) -> bool:
    try:
        parse_wheel_filename(name)
    except InvalidWheelFilename:
        return False
    return bool(WHEEL_NAME.fullmatch(name))


def record_hash(sha256: bytes) -> str:
    return "sha256=" + urlsafe_b64encode(sha256).decode().rstrip("=")
