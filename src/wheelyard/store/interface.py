"""A store's three parts: its records, its files and its site. A folder or a bucket holds all three.

Every method raises StoreError when it fails, so a failed read never looks like an empty answer.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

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
    is_readable: bool = True  # on GitHub, a file is not until its publisher has listed it on the branch


@dataclass(frozen=True)
class Stream:
    size: int
    chunks: Iterator[bytes]

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks:
            digest.update(chunk)
        return digest.hexdigest()


class Write(NamedTuple):
    key: str
    content: bytes
    etag: str | None


class NewFile(NamedTuple):
    key: str
    path: Path
    sha256: str


class Pack(NamedTuple):
    """A public file that holds many objects end to end."""

    url: str
    start: int  # of the object that was asked for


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

    def write_many(self, contents: Mapping[str, bytes]) -> None:
        """Writes the keys in order, or all at once where that is cheaper."""
        for key, content in contents.items():
            self.write(key, content)

    def write_many_if(self, writes: Sequence[Write]) -> list[bool]:
        """Does the same for conditional writes. Each stands or falls by its own ETag."""
        return [self.write_if(*write) for write in writes]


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

    def upload_many(self, files: Sequence[NewFile]) -> None:
        """Uploads the files in order, or packed together where that is cheaper."""
        for file in files:
            self.upload(*file)

    def pack_with(self, key: str) -> Pack | None:
        """Returns where anyone can read an object, if that is not under its key on the site."""
        return None

    def flush(self) -> None:
        """Makes what was uploaded readable, where that would otherwise wait for the next record."""
        return

    def delete_many(self, entries: Sequence[ListedFile]) -> None:
        for entry in entries:
            self.delete(entry)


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

    def deployed_links(self) -> dict[str, str]:
        """Maps the sha256 of each file that users' pages link to a name for them, where those pages can lag."""
        return {}

    @property
    def needs_deployment(self) -> bool:
        """Whether pages have been written that will not reach users by themselves."""
        return False

    def request_deployment(self) -> str | None:
        """Has the pages that were written reach users, where that takes a step. Returns a note on when they will."""
        return None

    def find_links(self, channel: Channel) -> list[str]:
        """Returns the channel's page as a --find-links URL, if it is local. A bucket's page may not be public."""
        page = f"{channel.folder}/index.html"
        is_readable = self.hosting.is_local and self.site.read(page)
        return [f"{self.hosting.url}/{page}"] if is_readable else []
