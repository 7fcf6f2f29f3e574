"""A source folder, without what earlier builds and tools left in it."""

import fnmatch
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelyard.system.cache import CACHE_TAG
from wheelyard.system.files import OUTPUT_MARKER, digest_of_files

_LEFTOVERS = (".git", ".hg", ".nox", ".tox", "__pycache__", "*.egg-info", "*.o", "*.cpython-*.so", "*.abi3.so")
# At the top, where a project keeps its own matrix. An edit to that must not make every wheel stale.
_OUR_FILES = ("matrix.yaml", "plan.json")
_PROJECT_LEFTOVERS = ("build", "dist")
_PROJECT_FILES = ("setup.py", "pyproject.toml")
_MARKERS = ("pyvenv.cfg", CACHE_TAG, OUTPUT_MARKER)


def folder_digest(root: Path) -> str:
    return digest_of_files(_sources(root), root)


def copy_folder(root: Path, tree: Path) -> list[str]:
    """Returns the links to folders outside. They are left out, as no digest covers what is behind them."""
    tree.mkdir()
    left_out = []
    for path in _sources(root):
        target = tree / path.relative_to(root)
        if path.is_symlink() and path.resolve().is_relative_to(root.resolve()):
            target.symlink_to(os.path.relpath(path.resolve(), path.parent.resolve()))
        elif path.is_file():
            shutil.copyfile(path, target)
            target.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        elif path.is_dir() and path.is_symlink():
            left_out.append(str(path.relative_to(root)))
        elif path.is_dir():
            target.mkdir()
    return left_out


def _sources(root: Path) -> Iterator[Path]:
    ours = {root / name for name in _OUR_FILES}
    return (path for path in _contents(root) if path not in ours)


def _contents(folder: Path) -> Iterator[Path]:
    """In a fixed order, each folder before what is in it."""
    is_project = any((folder / name).exists() for name in _PROJECT_FILES)
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _LEFTOVERS):
            continue
        if is_folder and is_project and path.name in _PROJECT_LEFTOVERS:
            continue
        if is_folder and any((path / marker).exists() for marker in _MARKERS):
            continue
        yield path
        if is_folder:
            yield from _contents(path)
