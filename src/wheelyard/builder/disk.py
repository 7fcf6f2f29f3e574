"""The disk that a build needs in the cache, and making room for it."""

import shutil
from pathlib import Path

from wheelyard.environments.toolchains import has_toolchain
from wheelyard.environments.venvs import run_uv
from wheelyard.jobs.targets import Target
from wheelyard.model.cells import Cell
from wheelyard.model.text import GB
from wheelyard.system.cache import Cache
from wheelyard.system.files import require_disk, write_whole
from wheelyard.system.processes import Context

_WORK = 2 * GB
_TOOLCHAIN = 2 * GB
_NVIDIA = 5 * GB
_TORCH = 2 * GB
# Each Python has its own torch, and is built with one release and imported with another.
JOB_SIZE = _WORK + _TOOLCHAIN + _NVIDIA + 2 * _TORCH


def require_room(cell: Cell, target: Target, context: Context) -> None:
    """Fails before the first download if the disk is too full, even once earlier cells' torches are removed."""
    cache = context.cache
    cache.root.mkdir(parents=True, exist_ok=True)
    torch_markers = _markers_folder(cache) / "torch"
    if shutil.disk_usage(cache.root).free < _needed_space(cell, target, cache) and torch_markers.exists():
        run_uv("making room", ["cache", "clean", "torch"], context, blameless=True)
        shutil.rmtree(torch_markers, ignore_errors=True)
    require_disk(cache.root, _needed_space(cell, target, cache), f"building {cell.id}")


def note_downloads(cell: Cell, cache: Cache) -> None:
    write_whole(_markers_folder(cache) / cell.channel.label, b"")
    write_whole(_torch_marker(cell, cache), b"")


def _needed_space(cell: Cell, target: Target, cache: Cache) -> int:
    needed = _WORK
    if not has_toolchain(target, cache):
        needed += _TOOLCHAIN
    if (target.torch.downloads or target.build_requires) and not (_markers_folder(cache) / cell.channel.label).exists():
        needed += _NVIDIA
    if not _torch_marker(cell, cache).exists():
        needed += _TORCH * target.torch.downloads
    return needed


def _torch_marker(cell: Cell, cache: Cache) -> Path:
    return _markers_folder(cache) / "torch" / f"{cell.channel.label}-{cell.python}"


def _markers_folder(cache: Cache) -> Path:
    """Returns the folder that records what was downloaded. It is in uv's cache, so that it goes with the downloads."""
    return cache.root / "uv" / "wheelyard"
