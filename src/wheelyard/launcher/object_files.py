"""The files that hold compiled objects, in the compiler cache and in a store.

A file is named KEY-SHA256-MILLISECONDS.obj: the object's key, the file's own hash, and the CPU time that it took. So a
listing is enough to find an object, to verify it, and to add up what it saves. Inside is one line of JSON, and then the
object, compressed.
"""

import hashlib
import json
import os
import re
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{64})-(\d{1,9})\.obj", re.ASCII)
_LONGEST_MESSAGES = 64 * 1024


@dataclass(frozen=True, order=True)
class ObjectName:
    key: str
    sha256: str
    milliseconds: str

    @classmethod
    def parse(cls, name: str) -> "ObjectName | None":
        match = _NAME.fullmatch(name)
        return cls(*match.groups()) if match else None

    @property
    def id(self) -> str:
        """Returns the short name by which a wheel's record lists the object."""
        return self.sha256[:16]

    @property
    def cpu_seconds(self) -> float:
        return int(self.milliseconds) / 1000

    def __str__(self) -> str:
        return f"{self.key}-{self.sha256}-{self.milliseconds}.obj"


@dataclass(frozen=True)
class CachedObject:
    path: Path
    code: bytes
    messages: bytes  # the compiler's warnings


def save(folder: Path, key: str, code: bytes, messages: bytes, cpu_seconds: float) -> Path:
    # The time makes an object that is compiled again differ from the one that a yank withdrew.
    header = {"key": key, "time": time.time(), "messages": messages[:_LONGEST_MESSAGES].decode(errors="replace")}
    content = json.dumps(header).encode() + b"\n" + zlib.compress(code)
    path = folder / str(ObjectName(key, hashlib.sha256(content).hexdigest(), str(round(cpu_seconds * 1000))))
    write_whole(path, content)
    return path


def find(key: str, paths: Iterable[Path]) -> CachedObject | None:
    return next(find_all(key, paths), None)


def find_all(key: str, paths: Iterable[Path]) -> Iterator[CachedObject]:
    """Yields the files that have this key and are not damaged."""
    for path in paths:
        name = ObjectName.parse(path.name)
        if not name or name.key != key:
            continue
        with suppress(OSError):  # another build may have trimmed the cache
            if is_whole(path, name) and (cached := read(path)):
                yield cached


def is_whole(path: Path, name: ObjectName) -> bool:
    """Returns whether the file has the hash and the key that its name gives."""
    start = json.dumps({"key": name.key}).removesuffix("}").encode()
    with path.open("rb") as file:
        has_key = file.read(len(start)) == start
        file.seek(0)
        return has_key and hashlib.file_digest(file, "sha256").hexdigest() == name.sha256


def read(path: Path) -> CachedObject | None:
    header, _, code = path.read_bytes().partition(b"\n")
    with suppress(ValueError, LookupError, zlib.error):
        return CachedObject(path, zlib.decompress(code), str(json.loads(header)["messages"]).encode())
    return None


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{os.getpid()}-{threading.get_native_id()}-{time.time_ns()}.partial")
    try:
        aside.write_bytes(content)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
