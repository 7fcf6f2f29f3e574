"""Says before the first download whether the cache's disk has room for a cell."""

from pathlib import Path

from wheelyard.environments.toolchains import has_toolchain
from wheelyard.model.cells import Cell
from wheelyard.model.recipes import Recipe
from wheelyard.model.sizes import GB
from wheelyard.platforms.table import known_platforms
from wheelyard.system.cache import Cache
from wheelyard.system.files import require_disk, write_whole

_WORK, _TOOLCHAIN, _TORCH = 2 * GB, 2 * GB, 7 * GB


def require_room(cell: Cell, recipe: Recipe, cache: Cache) -> None:
    toolchain = has_toolchain(known_platforms().toolkit(cell.cuda), cell.arch, recipe.conda_requires, cache)
    needed = _WORK + (0 if toolchain else _TOOLCHAIN) + (0 if _torch_marker(cell, cache).exists() else _TORCH)
    require_disk(cache.root, needed, f"building {cell.id}")


def mark_torch_as_cached(cell: Cell, cache: Cache) -> None:
    write_whole(_torch_marker(cell, cache), b"")


def _torch_marker(cell: Cell, cache: Cache) -> Path:
    """Inside uv's cache, so that it goes when the downloads go."""
    return cache.root / "uv" / "wheelyard" / cell.channel.label
