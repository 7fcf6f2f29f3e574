"""The requirements of a wheel on an index, read without downloading gigabytes."""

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
    """From the .metadata file, by range requests, or from the whole wheel: the least that the host allows."""
    cached = context.cache.root / "metadata" / f"{digest_of(file.sha256 or file.url)}.gz"  # for gzip's checksum
    with suppress(OSError, EOFError, zlib.error):
        if content := gzip.decompress(cached.read_bytes()):
            return parse_email(content)[0]
    with new_session() as session, reaching(f"read the requirements of {file.filename}", context.mirrors):
        content = _beside(file, session) if file.metadata_sha256 else _inside(file, session, context)
    write_whole(cached, gzip.compress(content))
    return parse_email(content)[0]


def requirements_for(metadata: RawMetadata, python: str, arch: str) -> list[Requirement]:
    requirements = []
    for text in metadata.get("requires_dist", []):
        with suppress(InvalidRequirement):  # it says nothing of torch or CUDA that we could read
            requirements.append(Requirement(text))
    return [one for one in requirements if applies(one, python, arch)]


def _beside(file: IndexFile, session: requests.Session) -> bytes:
    answer = session.get(f"{file.url}.metadata", timeout=TIMEOUT)
    answer.raise_for_status()
    if hashlib.sha256(answer.content).hexdigest() != file.metadata_sha256:
        raise MachineError(f"{file.filename}.metadata does not have the sha256 that the index gives")
    return answer.content


def _inside(file: IndexFile, session: requests.Session, context: Context) -> bytes:
    size = size_by_range(file.url, session)
    stream = (
        io.BufferedReader(_RangeReader(file.url, size, session), MB // 4)
        if size
        else download(file, context).open("rb")
    )
    try:
        with stream, zipfile.ZipFile(stream) as archive:
            (name,) = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            with archive.open(name) as member:
                return member.read(_MAX_METADATA)
    except (zipfile.BadZipFile, ValueError):
        raise MachineError(f"{file.filename} on the vendor's index is not a whole wheel") from None


def size_by_range(url: str, session: requests.Session) -> int | None:
    """None if the host serves no ranges."""
    with session.get(url, headers={"Range": "bytes=0-0"}, stream=True, timeout=TIMEOUT) as answer:
        answer.raise_for_status()
        total = answer.headers.get("Content-Range", "").rpartition("/")[2]
    return int(total) if answer.status_code == HTTPStatus.PARTIAL_CONTENT and total.isdigit() else None


class _RangeReader(io.RawIOBase):
    def __init__(self, url: str, size: int, session: requests.Session) -> None:
        self._url, self._size, self._session, self._position = url, size, session, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        last = min(self._position + len(buffer), self._size) - 1
        if last < self._position:
            return 0
        answer = self._session.get(self._url, headers={"Range": f"bytes={self._position}-{last}"}, timeout=TIMEOUT)
        answer.raise_for_status()
        buffer[: len(answer.content)] = answer.content
        self._position += len(answer.content)
        return len(answer.content)
