"""Says at import if this wheel was built for another torch or CPU, which would otherwise fail with no useful message.

wheelyard adds this module to the wheel, and the line that imports it to the package's __init__.py.
"""

from __future__ import annotations

import importlib
import os
import re
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO

SWITCH = "WHEELYARD_SKIP_CHECK"
_LIBRARIES = ("libtorch_cpu.so", "libc10.so", "libc10_cuda.so", "libtorch_cuda.so", "libtorch_python.so")
_BLOCK = 65536


def check(requirement: str, torch: dict[str, Any] | None, cpu: dict[str, Any] | None) -> None:
    if os.environ.get(SWITCH, "0") not in {"", "0"}:
        return
    problem = (cpu and _cpu_problem(requirement, **cpu)) or (torch and _torch_problem(requirement, **torch))
    if problem:
        raise ImportError(f"{requirement.replace('==', ' ')} {problem} ({SWITCH}=1 turns this check off).")


def _cpu_problem(requirement: str, level: str, flags: list[str]) -> str | None:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
            present = next((line.split() for line in lines if line.startswith("flags")), flags)
    except OSError:
        return None
    lacking = [flag for flag in flags if flag not in present]
    if not lacking:
        return None
    return (
        f"was built for a CPU of level {level}, but this one lacks {lacking[0]}, "
        "so use a newer CPU, or a wheel that was built with no `cpu_level`"
    )


def _torch_problem(requirement: str, minor: str, or_later: bool, cuda: str, binaries: str | None) -> str | None:
    one_build = "one particular build of " if binaries else ""
    built_for = f"was built for {one_build}torch {minor}{' or later' if or_later else ''} with CUDA {cuda}"
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return f"{built_for}, but torch is not installed, so install that torch"
    version, found_cuda = str(torch.__version__), torch.version.cuda
    if not found_cuda:
        return f"{built_for}, but this is torch {version} with no CUDA, so install that torch"
    wanted, found = _numbers(minor), _numbers(version)
    fits = (found >= wanted if or_later else found == wanted) and _numbers(found_cuda)[0] == _numbers(cuda)[0]
    if fits and (not binaries or binaries == fingerprint(Path(str(torch.__file__)).parent)):
        return None
    fix = f"build it for this torch with `wheelyard install {requirement} --build`"
    if not binaries and re.fullmatch(r"[\d.]+(\+cu\d+)?", version):
        channel = f"cu{found_cuda.replace('.', '')}/torch{found[0]}.{found[1]}"
        fix = (
            f"run `pip install --force-reinstall --no-deps {requirement} --index-url STORE/{channel}/simple/`, "
            f"where STORE is the site that it came from, or {fix}"
        )
    another_build = "another build of " if fits else ""
    return f"{built_for}, but this is {another_build}torch {version} with CUDA {found_cuda}, so {fix}"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def fingerprint(torch_folder: Path) -> str:
    """Tells builds of torch apart as a label's id does, but without hashing the gigabytes that have no build id."""
    parts = []
    for name in _LIBRARIES:
        try:
            with (torch_folder / "lib" / name).open("rb") as file:
                parts.append(_build_id(file) or _size_and_end(file))
        except OSError:
            parts.append(b"")
    return f"{zlib.crc32(b' '.join(parts)):08x}"


def _build_id(file: BinaryIO) -> bytes | None:
    header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\x02\x01"):
        return None
    table_offset, entry_size, count = struct.unpack("<32xQ14xHH6x", header)
    for number in range(count):
        file.seek(table_offset + number * entry_size)
        kind, offset, size = struct.unpack("<I4xQ16xQ", file.read(40).ljust(40, b"\0"))
        if kind == 4:  # PT_NOTE
            file.seek(offset)
            note = re.search(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0(.*)", file.read(min(size, _BLOCK)), re.DOTALL)
            if note:
                return note[2][: ord(note[1])]
    return None


def _size_and_end(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _BLOCK))
    return b"%d %b" % (size, file.read())
