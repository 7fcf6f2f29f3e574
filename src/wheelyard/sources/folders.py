"""Hashes and copies a source folder, without what earlier builds and tools left in it."""

import fnmatch
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelyard.system.cache import CACHE_TAG
from wheelyard.system.files import OUTPUT_MARKER, digest_of_files, is_written_aside

FETCH_SUBMODULES = "run `git submodule update --init --recursive`"
_LEFTOVERS = (".git", ".hg", ".nox", ".tox", "__pycache__", "*.egg-info", "*.o", "*.cpython-*.so", "*.abi3.so")
# A project may keep its own matrix in its top folder. An edit to that must not make every wheel stale.
_OUR_FILES = ("matrix.yaml", "plan.json")
_PROJECT_LEFTOVERS = ("build", "dist")
_PROJECT_FILES = ("setup.py", "pyproject.toml")
_MARKERS = ("pyvenv.cfg", CACHE_TAG, OUTPUT_MARKER)


def folder_digest(root: Path) -> str:
    return digest_of_files((path for path in source_files(root) if not _is_foreign_file(path, root)), root)


def copy_folder(root: Path, tree: Path) -> list[str]:
    """Copies the source in `root` to `tree`, and returns the links that it leaves out.

    Those lead to a folder outside `root`, which no digest covers, or to a file that is not the project's.
    """
    tree.mkdir()
    left_out = []
    for path in source_files(root):
        target = tree / path.relative_to(root)
        if path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(root.resolve()):
            target.symlink_to(os.path.relpath(os.path.realpath(path), path.parent.resolve()))
        elif (path.is_dir() and path.is_symlink()) or _is_foreign_file(path, root):
            left_out.append(str(path.relative_to(root)))
        elif path.is_file():
            shutil.copyfile(path, target)
            target.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        elif path.is_dir():
            target.mkdir()
    return left_out


def remove_links_out(tree: Path) -> list[str]:
    """Deletes the links that are absolute or lead out of the tree, and returns their paths.

    We read a source's files from outside the sandbox, where such a link could lead to any file.
    """
    real_tree = tree.resolve()
    outward = [
        link
        for link in _links_in(tree)
        if link.readlink().is_absolute() or not Path(os.path.realpath(link)).is_relative_to(real_tree)
    ]
    for link in outward:
        link.unlink()
    return sorted(str(link.relative_to(tree)) for link in outward)


def _links_in(tree: Path) -> Iterator[Path]:
    paths = (f"{top}/{name}" for top, folders, names in os.walk(tree) for name in (*folders, *names))
    return map(Path, filter(os.path.islink, paths))


def _is_foreign_file(path: Path, root: Path) -> bool:
    """Returns whether the path is a link to a file that is not the project's.

    A link may lead to a file of the repository around the folder, such as its README, but not to a hidden one.
    """
    if not (path.is_symlink() and path.is_file()):
        return False
    target = path.resolve()
    if target.is_relative_to(root.resolve()):
        return False
    around = (folder for folder in root.resolve().parents if (folder / ".git").exists() and folder != Path.home())
    repository = next(around, None)
    if not repository or not target.is_relative_to(repository):
        return True
    return any(part.startswith(".") for part in target.relative_to(repository).parts)


def source_files(root: Path) -> Iterator[Path]:
    ours = {root / name for name in _OUR_FILES}
    return (path for path in _contents(root) if path not in ours)


def _contents(folder: Path) -> Iterator[Path]:
    """Yields every path but the leftovers in a fixed order, each folder before what is in it."""
    for path in sorted(folder.iterdir()):
        if not is_leftover(path):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _contents(path)


def is_leftover(path: Path) -> bool:
    if is_written_aside(path.name) or any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _LEFTOVERS):
        return True
    if path.is_symlink() or not path.is_dir():
        return False
    is_output = path.name in _PROJECT_LEFTOVERS and any(path.with_name(name).exists() for name in _PROJECT_FILES)
    return is_output or any((path / marker).exists() for marker in _MARKERS)


def empty_submodules(repository: Path) -> list[Path]:
    listing = repository / ".gitmodules"
    text = listing.read_text("utf-8", "replace") if listing.is_file() and not listing.is_symlink() else ""
    folders = (repository / name for name in re.findall(r"^\s*path\s*=\s*(.+?)\s*$", text, re.MULTILINE))
    return [folder for folder in folders if folder.is_dir() and not any(folder.iterdir())]
