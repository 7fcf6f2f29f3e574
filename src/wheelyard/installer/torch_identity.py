"""Identifies an environment's torch: whether it is one of PyTorch's own releases, and an id from its binaries.

NGC's, conda's, nightly and source builds all satisfy a release's version pin, and none has the release's ABI.
"""

from __future__ import annotations

import hashlib
import re
import struct
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from wheelyard.installer.inspection import Environment
from wheelyard.model.channels import cuda_tag
from wheelyard.model.text import MB, digest_of

# libc10 alone is not enough: two patch releases can have the same one.
_ESSENTIAL_LIBRARY = "libtorch_cpu.so"
_LIBRARIES = (_ESSENTIAL_LIBRARY, "libc10.so", "libc10_cuda.so", "libtorch_cuda.so", "libtorch_python.so")

_ELF_HEADER = struct.Struct("<6s26xQ14xHH")  # magic, and the offset, entry size and count of the program headers
_PROGRAM_HEADER = struct.Struct("<I4xQ16xQ")  # type, offset, size
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_NOTE = 4
_BUILD_ID_NOTE = re.compile(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)


def origin_of_torch(environment: Environment) -> str | None:
    """Returns the words that complete "torch VERSION is ...", or None for one of PyTorch's own releases.

    It goes by the version, its label and the INSTALLER file.
    """
    torch = environment.torch
    installed = environment.distributions["torch"]
    assert torch
    if ".nv" in torch.version or (environment.is_ngc and "a0" in torch.version):
        return "NVIDIA's own build, from an NGC container"
    release = rf"\d+\.\d+\.\d+(\+{cuda_tag(torch.cuda or '')})?"
    if not all(re.fullmatch(release, version) for version in (torch.version, installed.version)):
        return "a nightly, source or custom build"
    return "conda's build" if installed.installer == "conda" else None


def torch_id_of(environment: Environment) -> str | None:
    """Returns a digest of torch's binaries, or None if they cannot be read. Such a torch matches no wheel."""
    if not environment.torch or environment.torch.error:
        return None
    folder = Path(environment.torch.folder, "torch", "lib")
    try:
        paths = [folder / name for name in _LIBRARIES if name == _ESSENTIAL_LIBRARY or (folder / name).exists()]
        ids = [_library_id(path, path.stat().st_ctime_ns) for path in paths]
    except OSError:
        return None
    # A release's binaries under another name may have been given other headers.
    return digest_of([origin_of_torch(environment) is None, ids])[:10]


@lru_cache(maxsize=None)
def _library_id(path: Path, ctime: int) -> str:
    """Returns a library's GNU build id, or its hash if it has none, as with conda-forge's.

    `ctime` only keys the cache, so that a file which has changed is read again.
    """
    with path.open("rb") as file:
        if build_id := _build_id(file):
            return build_id.hex()
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(MB):
            digest.update(chunk)
        return digest.hexdigest()


def _build_id(file: BinaryIO) -> bytes | None:
    """Reads an ELF file's build id by hand, since install.py has only the standard library."""
    try:
        magic, table_offset, entry_size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
        if magic != _ELF_64_LITTLE_ENDIAN:
            return None
        for number in range(count):
            file.seek(table_offset + number * entry_size)
            kind, offset, size = _PROGRAM_HEADER.unpack(file.read(_PROGRAM_HEADER.size))
            if kind == _PT_NOTE:
                file.seek(offset)
                notes = file.read(min(size, MB))
                if note := _BUILD_ID_NOTE.search(notes):
                    return notes[note.end() : note.end() + ord(note[1])]
    except (struct.error, OverflowError, ValueError):
        pass
    return None
