"""What every kind of store can do. How its keys are served is in hosting.py.

Each method raises StoreError; a failed read is never an empty answer.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Stored:
    content: bytes
    etag: str


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: datetime
    upload_id: str | None = None  # of an unfinished upload to a bucket


@dataclass(frozen=True)
class Stream:
    size: int
    chunks: Iterator[bytes]


class Store(Protocol):
    def read(self, key: str) -> Stored | None: ...

    def read_many(self, keys: Sequence[str]) -> list[Stored | None]:
        """In the order of `keys`, as quickly as this kind of store allows."""

    def sha256(self, key: str) -> str:
        """Of a key that exists, however large."""

    def download(self, key: str, file: Path) -> None:
        """Of a key that exists, however large."""

    def stream(self, key: str) -> AbstractContextManager[Stream | None]:
        """For passing a key on as it arrives. None if it does not exist."""

    def keys(self, prefix: str) -> list[str]:
        """In order. `prefix` ends in a slash."""

    def entries(self, prefix: str) -> list[Entry]: ...

    def unfinished_uploads(self) -> list[Entry]: ...

    def write_if(self, key: str, content: bytes, etag: str | None) -> bool:
        """Write only if the key still has this ETag, or for None, does not exist. Returns whether it did."""

    def write(self, key: str, content: bytes) -> None: ...

    def upload(self, key: str, file: Path, sha256: str) -> None:
        """The key appears whole and with that hash, or not at all."""

    def delete(self, entry: Entry) -> None: ...
