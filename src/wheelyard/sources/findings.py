"""Caches what was read from a source, which cannot change while its content stays the same."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter

from wheelyard import __version__
from wheelyard.model.text import digest_of
from wheelyard.system.files import write_whole
from wheelyard.system.processes import Context

_Found = TypeVar("_Found")


def cached(kind: type[_Found], key: object, read: Callable[[], _Found], context: Context) -> _Found:
    """Returns the cached dataclass, or reads and caches it. `key` must identify all that `read` depends on."""
    name = digest_of([__version__, list(kind.__annotations__), key])
    path = context.cache.root / "requirements" / f"{kind.__name__.lower()}-{name}.json"
    adapter = TypeAdapter(kind)
    with suppress(OSError, ValueError):
        return adapter.validate_json(path.read_bytes())
    found = read()
    write_whole(path, adapter.dump_json(found))
    return found
