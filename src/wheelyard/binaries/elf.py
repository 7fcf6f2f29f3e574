"""Reads the libraries and symbols that an ELF file needs and defines, and the GPU code that it holds."""

import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from packaging.version import Version

from wheelyard.model.gpus import GpuCode, GpuTarget, parse_gpu

ELF_MAGIC = b"\x7fELF"
_ARCHS = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_UNVERSIONED = {"VER_NDX_LOCAL", "VER_NDX_GLOBAL"}
_VERSION_INDEX_MASK = 0x7FFF  # the top bit marks a version that is not the symbol's default
# A `.nv_fatbin` section is a run of containers, one for each CUDA source. Each holds one entry for each target.
_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, SM number, flags
_CONTAINER_MAGIC = 0xBA55ED50
_PTX, _CUBIN = 1, 2
KERNEL_SECTION = ".text."
_CODE_AND_DATA = (KERNEL_SECTION, ".nv.constant", ".nv.global", ".nv.shared")
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}


@dataclass(frozen=True)
class Elf:
    arch: str
    is_program: bool
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    needed_versions: tuple[tuple[str, str], ...]  # library, and a version such as GLIBC_2.17
    unversioned_needs: tuple[str, ...]  # symbols that any library may supply
    module_inits: frozenset[str]  # NAME for each PyInit_NAME
    gpu_code: GpuCode

    @property
    def relative_rpath(self) -> tuple[str, ...]:
        return tuple(folder for folder in self.rpath if folder.startswith(("$ORIGIN", "${ORIGIN}")))


def read_elf(path: Path, only_if_needs: re.Pattern[str] | None = None) -> Elf | None:
    """Describes a shared library or program. Raises ValueError for a damaged file.

    Returns None for object files and GPU code, which the loader never sees, and for a file that needs no library which
    matches `only_if_needs`.
    """
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            if elf["e_type"] not in {"ET_DYN", "ET_EXEC"} or elf["e_machine"] in {"EM_CUDA", "EM_AMDGPU"}:
                return None
            if only_if_needs and not any(map(only_if_needs.match, _needed_libraries(_tags(elf)))):
                return None
            return _describe(elf)
    except (ELFError, OverflowError, UnicodeError) as error:
        raise ValueError(str(error)) from None


def arch_of(path: Path) -> str:
    """Returns a library's CPU arch. Raises ValueError for a file that is not ELF, or is truncated."""
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            if any(segment["p_offset"] + segment["p_filesz"] > elf.stream_len for segment in elf.iter_segments()):
                raise ValueError("it is cut short")
            return _arch(elf)
    except (ELFError, OverflowError) as error:
        raise ValueError(str(error)) from None


def glibc_versions_needed_by(path: Path) -> list[Version]:
    """Returns the glibc versions that a library needs, or [] for any other file. It reads no symbols, to be quick."""
    with suppress(OSError, ELFError, OverflowError, UnicodeError), path.open("rb") as file:
        matches = (re.fullmatch(r"GLIBC_(\d+(?:\.\d+)+)", name) for _, name in _needed_versions(ELFFile(file)))
        return [Version(match[1]) for match in matches if match]
    return []


def versions_of(library: Path, symbol: str) -> list[str]:
    """Returns the versions under which a library defines a symbol."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        names = {
            definition["vd_ndx"]: next(auxiliaries).name
            for section in _sections(elf, "SHT_GNU_verdef")
            for definition, auxiliaries in section.iter_versions()
        }
        indexes = [
            index & _VERSION_INDEX_MASK
            for entry, index in _symbols(elf)
            if entry.name == symbol and isinstance(index, int)
        ]
        return [names[index] for index in indexes if index in names]


def undefined_in(libraries: Iterable[Path], symbols: set[str]) -> set[str]:
    """Returns the symbols that none of the libraries defines.

    They are looked up in the hash tables, because torch's libraries have a hundred thousand symbols.
    """
    for library in libraries:
        with suppress(OSError, ELFError), library.open("rb") as file:  # a damaged one defines nothing
            elf = ELFFile(file)
            for table in _sections(elf, "SHT_GNU_HASH") or _sections(elf, "SHT_HASH"):
                symbols = {name for name in symbols if not _is_defined(table.get_symbol(name))}
    return symbols


def _is_defined(symbol: Any) -> bool:
    return symbol is not None and symbol["st_shndx"] != "SHN_UNDEF"


def _arch(elf: ELFFile) -> str:
    return _ARCHS.get(elf["e_machine"], str(elf["e_machine"]))


def _describe(elf: ELFFile) -> Elf:
    tags = _tags(elf)
    rpaths = [getattr(tag, "rpath", None) or getattr(tag, "runpath", None) for tag in tags]
    unversioned_needs = []
    module_inits = set()
    for symbol, version in _symbols(elf):
        if _is_defined(symbol):
            if symbol.name.startswith("PyInit_"):
                module_inits.add(symbol.name.removeprefix("PyInit_"))
        elif symbol.name and version in _UNVERSIONED and symbol["st_info"]["bind"] != "STB_WEAK":
            unversioned_needs.append(symbol.name)
    fatbins = elf.get_section_by_name(".nv_fatbin")
    return Elf(
        arch=_arch(elf),
        is_program=elf["e_type"] == "ET_EXEC" or elf.get_section_by_name(".interp") is not None,
        needed=_needed_libraries(tags),
        rpath=tuple(folder for rpath in rpaths if rpath for folder in rpath.split(":")),
        needed_versions=_needed_versions(elf),
        unversioned_needs=tuple(unversioned_needs),
        module_inits=frozenset(module_inits),
        gpu_code=_gpu_code_in(elf.stream, fatbins["sh_offset"], fatbins["sh_size"]) if fatbins else GpuCode(),
    )


def _needed_libraries(tags: list[Any]) -> tuple[str, ...]:
    return tuple(tag.needed for tag in tags if hasattr(tag, "needed"))


def _needed_versions(elf: ELFFile) -> tuple[tuple[str, str], ...]:
    return tuple(
        (library.name, version.name)
        for section in _sections(elf, "SHT_GNU_verneed")
        for library, versions in section.iter_versions()
        for version in versions
    )


def _tags(elf: ELFFile) -> list[Any]:
    return [tag for section in _sections(elf, "SHT_DYNAMIC") for tag in section.iter_tags()]


def _sections(elf: ELFFile, kind: str) -> list[Any]:
    return list(elf.iter_sections(kind))


def _symbols(elf: ELFFile) -> list[tuple[Any, int | str]]:
    """Returns each dynamic symbol, with the index of its version."""
    versions = next(iter(_sections(elf, "SHT_GNU_versym")), None)
    return [
        (symbol, versions.get_symbol(number)["ndx"] if versions else "VER_NDX_GLOBAL")
        for table in _sections(elf, "SHT_DYNSYM")
        for number, symbol in enumerate(table.iter_symbols())
    ]


def _gpu_code_in(file: IO[bytes], start: int, size: int) -> GpuCode:
    """Returns the targets in a `.nv_fatbin` section. Only its headers are read, so no toolkit is needed."""
    entries = sorted({(kind, target) for kind, target, _ in _entries(file, start, start + size)})
    return GpuCode(
        cubins=tuple(str(target) for kind, target in entries if kind == _CUBIN),
        ptx=tuple(str(target) for kind, target in entries if kind == _PTX),
    )


def machine_code_in(object_file: bytes, target: GpuTarget) -> dict[str, bytes]:
    """Returns the sections with a target's kernels and their data, from an object that nvcc made with --no-compress."""
    fatbins = ELFFile(BytesIO(object_file)).get_section_by_name(".nv_fatbin")
    content = fatbins.data() if fatbins else b""
    return {
        section.name: section.data()
        for kind, entry_target, payload in _entries(BytesIO(content), 0, len(content))
        if kind == _CUBIN and entry_target == target
        for section in ELFFile(BytesIO(content[payload])).iter_sections()
        if section.name.startswith(_CODE_AND_DATA)
    }


def merged_gpu_code(codes: Iterable[GpuCode]) -> GpuCode:
    codes = list(codes)
    cubins = {name for code in codes for name in code.cubins}
    ptx = {name for code in codes for name in code.ptx}
    return GpuCode(tuple(sorted(cubins, key=parse_gpu)), tuple(sorted(ptx, key=parse_gpu)))


def _entries(file: IO[bytes], position: int, end: int) -> Iterator[tuple[int, GpuTarget, slice]]:
    """Yields the kind, the target and the payload's position for each entry of a `.nv_fatbin` section."""
    while position + _CONTAINER.size <= end:
        magic, _, header_size, size = _read(file, position, _CONTAINER)
        if magic != _CONTAINER_MAGIC:
            position += 8  # padding
            continue
        position += max(header_size, _CONTAINER.size)
        container_end = min(position + size, end)
        while position + _ENTRY.size <= container_end:
            kind, header_size, payload_size, sm_number, flags = _read(file, position, _ENTRY)
            suffix = next((letter for flag, letter in _SUFFIX_FLAGS.items() if flags & flag), "")
            if 10 <= sm_number < 1000:
                start = position + header_size
                yield kind, GpuTarget(sm_number // 10, sm_number % 10, suffix), slice(start, start + payload_size)
            position += max(header_size + payload_size, _ENTRY.size)
        position = max(position, container_end)


def _read(file: IO[bytes], position: int, layout: struct.Struct) -> tuple[int, ...]:
    file.seek(position)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise ValueError("its GPU code is cut short")
    return layout.unpack(data)
