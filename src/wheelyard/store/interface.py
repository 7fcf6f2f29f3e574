"""What every kind of store can do. Each method raises StoreError; a failed read is never an empty answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Stored:
    content: bytes
    etag: str


class Store(Protocol):
    @property
    def is_remote(self) -> bool:
        """Whether requests are slow enough to be worth making side by side."""

    @property
    def url(self) -> str:
        """Where pip can reach it, when the matrix names no better place."""

    def read(self, key: str) -> Stored | None: ...

    def keys(self, prefix: str) -> list[str]:
        """In order. `prefix` ends in a slash."""

    def write_if(self, key: str, content: bytes, etag: str | None) -> bool:
        """Write only if the key still has this ETag, or for None, does not exist. Returns whether it did."""

    def write(self, key: str, content: bytes) -> None: ...

    def upload(self, key: str, file: Path, sha256: str) -> None:
        """The key appears whole and with that hash, or not at all."""
