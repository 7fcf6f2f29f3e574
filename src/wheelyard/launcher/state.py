"""What the builder and the launchers share through files: the settings, the journal, and what each file cost."""

import errno
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, Literal

Kind = Literal[
    "started", "deferred", "preprocessed", "compiled", "cached", "left out", "failed", "linked", "note", "advice"
]
_DEFAULT_ESTIMATE = 3 * 1024**3  # a little over what a file that includes torch's headers takes
_ENOUGH_SAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class Settings:
    workspace: str
    compilers: dict[str, str]  # gcc, g++ and nvcc, as paths inside the workspace
    toolchain: str  # a digest
    torch: str  # its whole version
    source: str  # a digest of the source and the recipe
    project: str
    cache: str  # this source's part of the compiler cache, which the build can only read
    offered: list[str]  # object files that came from the store
    path: str  # the PATH that compilers get
    aliases: list[list[str]]  # [real folder, its link in the workspace], the most specific first
    last_includes: list[str]  # searched after everything that the package asks for
    gpus: list[str]  # such as "80", "90a", "120+PTX"
    shared_ptx: list[list[str]]  # groups of those, each compiled from the PTX of its first
    torch_free_kernels: bool
    claimed_files: list[str] | None = None  # if given, those two claims hold only for these files
    cxx_standard: int
    names_cxx20: bool = False  # the package asks for C++20 or later itself, and not through torch
    compress: bool = False  # the machine code
    seeded_nvcc: bool  # whether nvcc has --frandom-seed
    cxx_flags: list[str]
    nvcc_flags: list[str]
    cpu_level: str | None = None
    debug: bool
    unity: int
    shard: list[int] | None = None  # its number, from 1, and how many there are
    only: list[str] | None = None  # patterns for the files that a shard may compile
    probe: bool = False
    probe_exclude: list[str] = field(default_factory=list)
    cores: int
    memory: int  # for all compilers together
    estimate: int | None  # for one compiler
    history: str  # equal for the builds in which a file needs the same memory
    owner_lock: str  # held for as long as the builder lives

    @property
    def state(self) -> Path:
        return Path(self.workspace, "state")

    @property
    def outbox(self) -> Path:
        """Returns the folder for what the build adds to the cache. The builder collects it from outside the sandbox."""
        return Path(self.workspace, "outbox")

    def cache_paths(self, name: str) -> list[Path]:
        """Returns the places where a cached file may be, the newer first."""
        return [self.outbox / name, Path(self.cache, name)]

    def object_paths(self, key: str) -> list[Path]:
        """Returns the files that may hold an object: the store's first, so that all wheels name the same one."""
        compiled = [path for folder in self.cache_paths("compiled") for path in folder.glob(f"{key}-*")]
        return [*(Path(path) for path in self.offered if key in path), *compiled]

    @property
    def source_tree(self) -> Path:
        return Path(self.workspace, "src")

    def for_files(self, labels: Iterable[str]) -> "Settings":
        if self.claimed_files is None or {*labels} <= {*self.claimed_files}:
            return self
        return replace(self, shared_ptx=[], torch_free_kernels=False)

    def original_files(self) -> list[str]:
        """Returns the source's files in order, without any that the build has added."""
        return list(json.loads((self.state / "sources.json").read_bytes()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Settings":
        return cls(**json.loads(path.read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Entry:
    kind: Kind
    text: str = ""  # a source's label or a note; for "started" the working folder, and for "linked" the output
    objects: list[str] = field(default_factory=list)
    cuda: bool = False
    peak_memory: int = 0
    cpu_seconds: float = 0
    sees_torch: bool = True
    object_file: str | None = None  # the name of the file that holds it, if it could be cached


class Journal:
    def __init__(self, state: Path, open_file: Callable[[Path], BinaryIO] = lambda path: path.open("rb")) -> None:
        self._path = state / "journal.jsonl"
        self._open = open_file
        self._offset = 0
        self._entries: list[Entry] = []

    def add(self, entry: Entry) -> None:
        line = json.dumps(asdict(entry)).encode() + b"\n"
        # One unbuffered append, so that lines from many launchers never mix.
        with self._path.open("ab", buffering=0) as file:
            if file.write(line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path))

    def note(self, text: str) -> None:
        self.add(Entry("note", text))

    def entries(self) -> list[Entry]:
        """Returns all entries so far, reading only the new ones from the file."""
        with suppress(FileNotFoundError), self._open(self._path) as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    with suppress(ValueError, TypeError):  # torn by a full disk, which its writer has reported
                        self._entries.append(Entry(**json.loads(line)))
        return self._entries


def estimate(label: str, cuda: bool, settings: Settings) -> int:
    """Returns the memory to reserve for compiling a file.

    That is a little over what it used before; or else the most that the recipe and the files compiled so far suggest.
    """
    if peak := _recall(label, settings):
        return peak * 11 // 10
    entries = Journal(settings.state).entries()
    peaks = [entry.peak_memory for entry in entries if entry.kind == "compiled" and entry.cuda == cuda]
    prior = settings.estimate or (_DEFAULT_ESTIMATE if len(peaks) < _ENOUGH_SAMPLES else 1)
    return max(prior, max(peaks, default=0) * 11 // 10)


def remember(label: str, peak: int, settings: Settings) -> None:
    path = settings.outbox / _history_file(label, settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(peak))


def _recall(label: str, settings: Settings) -> int:
    for path in settings.cache_paths(_history_file(label, settings)):
        with suppress(OSError, ValueError):
            return int(path.read_text())
    return 0


def _history_file(label: str, settings: Settings) -> str:
    return f"memory/{settings.history}-{hashlib.sha256(label.encode(errors='replace')).hexdigest()[:16]}"
