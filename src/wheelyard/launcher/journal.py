"""What the launcher tells the builder: one line for each thing that happened."""

import errno
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Kind = Literal["started", "deferred", "compiled", "cached", "failed", "linked", "note"]


@dataclass(frozen=True)
class Entry:
    kind: Kind
    text: str = ""  # a source's name, a note, or for "started" the working folder
    objects: list[str] = field(default_factory=list)
    cuda: bool = False
    peak_memory: int = 0


class Journal:
    def __init__(self, state: Path) -> None:
        self._path = state / "journal.jsonl"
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
        """All entries so far. Only the new ones are read."""
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    if line.endswith(b"\n"):
                        self._offset += len(line)
                        with suppress(ValueError):  # torn by a full disk, which its writer has reported
                            self._entries.append(Entry(**json.loads(line)))
        return self._entries
