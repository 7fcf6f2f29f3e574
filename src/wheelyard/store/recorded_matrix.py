"""The store's copy of what its site needs from the matrix: the store's own URL, and the cells that are wanted.

Unlike a record, it is replaced when the matrix changes. If it is lost, the next release writes it again.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from pydantic import TypeAdapter

from wheelyard.jobs.wanted import WantedCells
from wheelyard.model.errors import StoreError
from wheelyard.model.text import digest_of
from wheelyard.store.interface import Document, Documents
from wheelyard.store.layout import snapshot_key

_KEY = snapshot_key("matrix")
_TRIES = 100


@dataclass(frozen=True)
class RecordedMatrix:
    schema: Literal[1] = 1
    url: str | None = None
    is_url_stated: bool = False  # if not, it follows the store when that is renamed
    groups: tuple[WantedCells, ...] = ()

    @cached_property
    def by_project(self) -> dict[str, list[WantedCells]]:
        by_project: dict[str, list[WantedCells]] = {}
        for group in self.groups:
            by_project.setdefault(group.project, []).append(group)
        return by_project

    @cached_property
    def digest(self) -> str:
        return digest_of(_adapter().dump_json(self).decode())


def read_matrix(records: Documents) -> RecordedMatrix:
    return _parsed(records.read(_KEY))


def change_matrix(
    records: Documents, change: Callable[[RecordedMatrix], RecordedMatrix]
) -> tuple[RecordedMatrix, RecordedMatrix]:
    """Applies a change without losing another writer's. Returns the matrix before and after it."""
    for _ in range(_TRIES):
        stored = records.read(_KEY)
        before = _parsed(stored)
        after = change(before)
        if after == before or records.write_if(_KEY, _adapter().dump_json(after), stored.etag if stored else None):
            return before, after
    raise StoreError(f"other writers kept changing {_KEY}; run the command again")


def _parsed(stored: Document | None) -> RecordedMatrix:
    if stored:
        with suppress(ValueError):
            return _adapter().validate_json(stored.content)
    return RecordedMatrix()


@cache
def _adapter() -> TypeAdapter[RecordedMatrix]:
    return TypeAdapter(RecordedMatrix)
