"""Reads the metadata of a wheel on an index without downloading gigabytes."""

import gzip
import hashlib
import io
import re
import zipfile
import zlib
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import requests
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.model.cells import applies
from wheelyard.model.errors import MachineError
from wheelyard.model.text import MB, digest_of
from wheelyard.sources.downloads import TIMEOUT, download, new_session, reaching
from wheelyard.sources.indexes import IndexFile
from wheelyard.system.files import write_whole
from wheelyard.system.processes import Context

_MAX_METADATA = 16 * MB


def metadata_of(file: IndexFile, context: Context) -> RawMetadata:
    """Reads a wheel's metadata in the cheapest way that the host allows: .metadata file, ranges or whole download."""
    cached = context.cache.root / "metadata" / f"{digest_of(file.sha256 or file.url)}.gz"  # for gzip's checksum
    with suppress(OSError, EOFError, zlib.error):
        if content := gzip.decompress(cached.read_bytes()):
            return parse_email(content)[0]
    with new_session() as session, reaching(f"read the requirements of {file.filename}", context.mirrors):
        content = _from_metadata_file(file, session) if file.metadata_sha256 else _from_wheel(file, session, context)
    write_whole(cached, gzip.compress(content))
    return parse_email(content)[0]


def requirements_for(metadata: RawMetadata, python: str, arch: str) -> list[Requirement]:
    requirements = []
    for text in metadata.get("requires_dist", []):
        with suppress(InvalidRequirement):  # it says nothing of torch or CUDA that we could read
            requirements.append(Requirement(text))
    return [requirement for requirement in requirements if applies(requirement, python, arch)]


def _from_metadata_file(file: IndexFile, session: requests.Session) -> bytes:
    response = session.get(f"{file.url}.metadata", timeout=TIMEOUT)
    response.raise_for_status()
    if hashlib.sha256(response.content).hexdigest() != file.metadata_sha256:
        raise MachineError(f"{file.filename}.metadata does not have the sha256 that the index gives")
    return response.content


def _from_wheel(file: IndexFile, session: requests.Session, context: Context) -> bytes:
    stream: io.BufferedIOBase
    if size := size_by_range(file.url, session):
        stream = io.BufferedReader(_RangeReader(file.url, size, session), MB // 4)
    else:
        stream = download(file, context).open("rb")
    try:
        with stream, zipfile.ZipFile(stream) as archive:
            (name,) = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            with archive.open(name) as member:
                return member.read(_MAX_METADATA)
    except (zipfile.BadZipFile, ValueError):
        raise MachineError(f"{file.filename} on the vendor's index is not a whole wheel") from None


def size_by_range(url: str, session: requests.Session) -> int | None:
    """Returns a remote file's size by asking for one byte of it, or None if the host serves no ranges."""
    with session.get(url, headers={"Range": "bytes=0-0"}, stream=True, timeout=TIMEOUT) as response:
        response.raise_for_status()
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
    return int(total) if response.status_code == HTTPStatus.PARTIAL_CONTENT and total.isdigit() else None


class _RangeReader(io.RawIOBase):
    def __init__(self, url: str, size: int, session: requests.Session) -> None:
        self._url = url
        self._size = size
        self._session = session
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = max(0, start + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        last = min(self._position + len(buffer), self._size) - 1
        if last < self._position:
            return 0
        response = self._session.get(self._url, headers={"Range": f"bytes={self._position}-{last}"}, timeout=TIMEOUT)
        response.raise_for_status()
        size = len(response.content)
        buffer[:size] = response.content
        self._position += size
        return size
