"""A store's three parts: its records, its files and its site. A folder or a bucket holds all three.

Every method raises StoreError when it fails, so a failed read never looks like an empty answer.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from wheelyard.model.channels import Channel
from wheelyard.store.hosting import Hosting
from wheelyard.store.layout import CATALOG, FILES, OBJECTS, RECORDS, SNAPSHOTS


@dataclass(frozen=True)
class Document:
    content: bytes
    etag: str


@dataclass(frozen=True)
class ListedFile:
    key: str
    size: int
    modified: datetime
    upload_id: str | None = None  # of an unfinished upload to a bucket


@dataclass(frozen=True)
class Stream:
    size: int
    chunks: Iterator[bytes]


class Part(Protocol):
    """The operations that all three parts of a store have."""

    def keys(self, prefix: str) -> list[str]:
        """Lists the keys under a prefix that ends in a slash, in order."""

    def read(self, key: str) -> Document | None:
        """Returns a key's content and ETag, or None if the key does not exist."""

    def stream(self, key: str) -> AbstractContextManager[Stream | None]:
        """Gives the content as it arrives, or None if the key does not exist."""

    def write(self, key: str, content: bytes) -> None: ...


class Documents(Part, Protocol):
    """A part that holds small documents, which many writers may want to write at once."""

    def read_many(self, keys: Sequence[str]) -> list[Document | None]:
        """Reads the keys as quickly as this kind of store allows, and keeps their order."""

    def write_if(self, key: str, content: bytes, etag: str | None) -> bool:
        """Writes only if the key still has this ETag, or for None, does not exist. Returns whether it did."""


class Files(Part, Protocol):
    """A part that holds files of any size. They never change, and are never held in memory whole."""

    def entries(self, prefix: str) -> list[ListedFile]: ...

    def unfinished_uploads(self) -> list[ListedFile]: ...

    def sha256(self, key: str) -> str:
        """Reads a key that exists, and returns its hash."""

    def download(self, key: str, file: Path) -> None:
        """Saves a key that exists as this file."""

    def upload(self, key: str, file: Path, sha256: str) -> None:
        """Stores a file atomically: the key appears whole and with this hash, or not at all."""

    def delete(self, entry: ListedFile) -> None: ...


@dataclass(frozen=True)
class Store:
    records: Documents  # with their snapshots
    files: Files  # wheels, their metadata, and compiled objects
    site: Documents  # the indexes, the catalog and the pages for people
    hosting: Hosting

    def part_with(self, key: str) -> Part:
        if key.startswith((RECORDS, SNAPSHOTS)):
            return self.records
        return self.files if key.startswith((FILES, OBJECTS)) else self.site

    def is_empty(self) -> bool:
        return not any(self.part_with(prefix).keys(prefix) for prefix in (CATALOG, RECORDS, FILES))

    def find_links(self, channel: Channel) -> list[str]:
        """Returns the channel's page as a --find-links URL, if it is local. A bucket's page may not be public."""
        page = f"{channel.folder}/index.html"
        is_readable = self.hosting.is_local and self.site.read(page)
        return [f"{self.hosting.url}/{page}"] if is_readable else []
