"""A store in a folder. A file lock and a rename stand in for a bucket's conditional writes."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from wheelyard.model.errors import InputError, StoreError
from wheelyard.model.text import MB
from wheelyard.store.hosting import Hosting
from wheelyard.store.interface import Document, Documents, Files, ListedFile, Store, Stream
from wheelyard.store.layout import FILES, RECORDS
from wheelyard.system.files import OUTPUT_MARKER, file_lock, is_written_aside, sha256_of, write_whole, written_aside


def open_folder(root: Path) -> Store:
    if root.exists() and not root.is_dir():
        raise InputError(f"the store {root} is a file; name a folder")
    if (root / "index.html").exists() and not any((root / name).exists() for name in (OUTPUT_MARKER, RECORDS)):
        raise InputError(f"{root} has an index.html that a store would overwrite; name a folder of its own")
    folder = FolderStore(root)
    return Store(records=folder, files=folder, site=folder, hosting=Hosting(root.as_uri()))


@dataclass(frozen=True)
class FolderStore(Documents, Files):
    root: Path

    def read(self, key: str) -> Document | None:
        # This avoids pathlib and `_doing`, which cost more than reading a record does.
        try:
            with open(f"{self.root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                content = file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self._failure("read", key, error) from None
        return Document(content, hashlib.sha256(content).hexdigest())

    def read_many(self, keys: Sequence[str]) -> list[Document | None]:
        return list(map(self.read, keys))

    def sha256(self, key: str) -> str:
        with self._doing("read", key):
            return sha256_of(self.root / key)

    def download(self, key: str, file: Path) -> None:
        with self._doing("read", key):
            shutil.copyfile(self.root / key, file)

    @contextmanager
    def stream(self, key: str) -> Iterator[Stream | None]:
        if not os.path.isfile(self.root / key):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            yield None
            return
        with self._doing("read", key):
            file = (self.root / key).open("rb")
        with file:
            yield Stream(os.fstat(file.fileno()).st_size, _chunks_of(file))

    def keys(self, prefix: str) -> list[str]:
        with self._doing("list", prefix):
            return sorted(key for key in self._walk(prefix) if not key.rpartition("/")[2].startswith("."))

    def entries(self, prefix: str) -> list[ListedFile]:
        return list(self._entries(self.keys(prefix)))

    def unfinished_uploads(self) -> list[ListedFile]:
        with self._doing("list", ""):
            return list(self._entries(key for key in self._walk("") if is_written_aside(key.rpartition("/")[2])))

    def write_if(self, key: str, content: bytes, etag: str | None) -> bool:
        with self._doing("write", key), self._lock():
            current = self.read(key)
            if (current.etag if current else None) != etag:
                return False
            with written_aside(self.root / key) as partial:
                # Pages can be made again after a power cut; records cannot.
                _write(partial, [content], durable=key.startswith(RECORDS))
            return True

    def write(self, key: str, content: bytes) -> None:
        with self._doing("write", key), written_aside(self.root / key) as partial:
            _write(partial, [content], durable=key.startswith(FILES))

    def upload(self, key: str, file: Path, sha256: str) -> None:
        with self._doing("write", key), file.open("rb") as source, written_aside(self.root / key) as partial:
            if _write(partial, _chunks_of(source), durable=True) != sha256:
                raise StoreError(f"{file.name} changed while it was being published; publish again")

    def delete(self, entry: ListedFile) -> None:
        with self._doing("delete", entry.key):
            (self.root / entry.key).unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty
            (self.root / entry.key).parent.rmdir()

    def _entries(self, keys: Iterable[str]) -> Iterator[ListedFile]:
        for key in keys:
            with self._doing("read", key), suppress(FileNotFoundError):
                status = (self.root / key).stat()
                yield ListedFile(key, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))

    def _lock(self) -> AbstractContextManager[object]:
        if not (self.root / OUTPUT_MARKER).exists():
            write_whole(self.root / OUTPUT_MARKER, b"")
        return file_lock(self.root / ".lock")

    def _walk(self, prefix: str) -> Iterator[str]:
        try:
            entries = list(os.scandir(self.root / prefix))
        except FileNotFoundError:
            return
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name

    @contextmanager
    def _doing(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(verb, key, error) from None

    def _failure(self, verb: str, key: str, error: OSError) -> StoreError:
        return StoreError(f"cannot {verb} {self.root / key}: {error.strerror}")


def _chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(MB):
        yield chunk


def _write(path: Path, chunks: Iterable[bytes], durable: bool) -> str:
    """Writes the chunks to a file, and returns their sha256."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    return digest.hexdigest()
