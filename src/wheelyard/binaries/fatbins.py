"""The GPU code in a `.nv_fatbin` section, read from its headers alone, so that no toolkit is needed.

The section is a run of containers, one for each CUDA source. Each holds one entry for each target.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import IO

from wheelyard.model.gpus import GpuCode, GpuTarget, parse_gpu

_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, SM number, flags
_MAGIC = 0xBA55ED50
_PTX, _CUBIN = 1, 2
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}


def gpu_code_in(file: IO[bytes], start: int, size: int) -> GpuCode:
    found = set(_entries(file, start, start + size))
    return GpuCode(*(tuple(str(t) for k, t in sorted(found) if k == kind) for kind in (_CUBIN, _PTX)))


def merged(codes: Iterable[GpuCode]) -> GpuCode:
    codes = list(codes)
    cubins = {name for code in codes for name in code.cubins}
    ptx = {name for code in codes for name in code.ptx}
    return GpuCode(tuple(sorted(cubins, key=parse_gpu)), tuple(sorted(ptx, key=parse_gpu)))


def _entries(file: IO[bytes], position: int, end: int) -> Iterator[tuple[int, GpuTarget]]:
    while position + _CONTAINER.size <= end:
        magic, _, header_size, size = _read(file, position, _CONTAINER)
        if magic != _MAGIC:
            position += 8  # padding
            continue
        position += max(header_size, _CONTAINER.size)
        container_end = min(position + size, end)
        while position + _ENTRY.size <= container_end:
            kind, header_size, payload_size, number, flags = _read(file, position, _ENTRY)
            suffix = next((letter for flag, letter in _SUFFIX_FLAGS.items() if flags & flag), "")
            if 10 <= number < 1000:
                yield kind, GpuTarget(number // 10, number % 10, suffix)
            position += max(header_size + payload_size, _ENTRY.size)
        position = max(position, container_end)


def _read(file: IO[bytes], position: int, layout: struct.Struct) -> tuple[int, ...]:
    file.seek(position)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise ValueError("its GPU code is cut short")
    return layout.unpack(data)
