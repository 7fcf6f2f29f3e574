"""Pins a folder or a git ref to its present content."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from wheelyard.jobs.sources import BuildSource, FolderSource, GitSource, located
from wheelyard.model.errors import InputError
from wheelyard.sources.folders import folder_digest
from wheelyard.sources.git import resolve_ref
from wheelyard.system.processes import Context

_Source = TypeVar("_Source", bound=BuildSource)


def pinned_source(source: _Source, origin: str, context: Context) -> _Source:
    """Returns the source with a folder's digest or a ref's commit filled in. `origin` starts any error message."""
    changes: dict[str, Any] = {}
    match located(source, context.matrix_folder):
        case FolderSource(path=path):
            context.cache.tag()  # the cache may lie in the folder, and another thread may be filling it
            changes["digest"] = folder_digest(Path(path))
        case GitSource(url=url, ref=ref):
            try:
                changes["commit"] = resolve_ref(url, ref, context)
            except LookupError as error:
                raise InputError(f"{origin}: {error}") from None
    return replace(source, **changes)
