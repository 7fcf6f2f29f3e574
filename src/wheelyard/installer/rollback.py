"""Puts an environment back as it was if pip or uv does not finish changing it.

The files of the distributions that are about to be replaced get hard links in a hidden folder of site-packages, beside
a journal. If the install fails or is stopped, they are put back. If we are killed, the next run finds the journal.
"""

from __future__ import annotations

import csv
import json
import os
import shutil
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelyard.installer.inspection import Environment

_FOLDER = ".wheelyard-install"


class Rollback:
    def __init__(self, environment: Environment) -> None:
        sites = [Path(site) for site in (environment.site_packages, environment.user_site) if site]
        # pip turns to the user's site-packages if it may not write to the environment's.
        self._sites = [site for site in sites if os.access(site, os.W_OK) or not site.exists()]
        self._folder = (self._sites or sites)[0] / _FOLDER
        self._journal = self._folder / "journal.json"

    def unfinished_projects(self) -> list[str]:
        """Returns the projects that an install was changing, if that install has not ended."""
        try:
            return list(json.loads(self._journal.read_bytes())["projects"])
        except FileNotFoundError:
            return []

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Waits for any other install into this environment to end. Yields the descriptor of the lock."""
        import fcntl  # Windows lacks it, and must get as far as its error message

        self._folder.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(self._folder.parent, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS cannot lock a folder
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock
        finally:
            os.close(lock)

    @contextmanager
    def guarding(self, projects: Collection[str]) -> Iterator[None]:
        """If the block raises, puts these projects back as they are now, or removes them if they are new."""
        self._discard()
        try:
            self._save(projects)
            yield
        except BaseException:
            self.restore()
            raise
        self._discard()

    def restore(self) -> None:
        """Undoes the install that the journal records, if any. It can be stopped at any point, and run again."""
        if self._journal.exists():
            journal = json.loads(self._journal.read_bytes())
            files = [Path(file) for file in journal["files"]]
            for leftover in set(self._leftovers()) - set(journal["leftovers"]):
                _remove(Path(leftover))
            self._remove_new_files(journal["projects"], set(files))
            for number, path in enumerate(files):
                saved = self._folder / str(number)
                if not (path.exists() and saved.exists() and path.samefile(saved)):
                    _remove(path)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    _link(saved, path)
        self._discard()

    def _save(self, projects: Collection[str]) -> None:
        folders = [folder for folder in self._metadata_folders() if _project_of(folder) in projects]
        files = sorted({path for folder in folders for path in _files_of(folder)})
        self._folder.mkdir()
        for number, path in enumerate(files):
            _link(path, self._folder / str(number))
        journal = {"projects": sorted(projects), "files": list(map(str, files)), "leftovers": self._leftovers()}
        partial = self._folder / "journal.partial"
        partial.write_text(json.dumps(journal), encoding="utf-8")
        partial.rename(self._journal)

    def _remove_new_files(self, projects: Collection[str], saved: Set[Path]) -> None:
        changed = [folder for folder in self._metadata_folders() if _project_of(folder) in projects]
        # Some distributions share files, such as a namespace's __init__.py.
        files_of_others = {
            path for folder in set(self._metadata_folders()) - set(changed) for path in _files_of(folder)
        }
        for folder in changed:
            new_files = _files_of(folder) - saved - files_of_others
            for path in sorted(new_files, key=lambda path: folder in path.parents):  # its RECORD goes last
                path.unlink()
            for parent in sorted({folder, *(parent for path in new_files for parent in path.parents)}, reverse=True):
                if folder.parent in parent.parents and parent.is_dir() and _holds_only_bytecode(parent):
                    _remove(parent)

    def _metadata_folders(self) -> list[Path]:
        return [
            path for site in self._sites for path in site.glob("*-info") if path.suffix in {".dist-info", ".egg-info"}
        ]

    def _leftovers(self) -> list[str]:
        """Returns the paths that start with ~, which is how pip renames what it is replacing."""
        return [str(path) for site in self._sites for pattern in ("~*", "*/~*") for path in site.glob(pattern)]

    def _discard(self) -> None:
        _remove(self._journal)
        _remove(self._folder)


def _project_of(metadata_folder: Path) -> str:
    return canonicalize_name(metadata_folder.stem.partition("-")[0])


def _files_of(metadata_folder: Path) -> set[Path]:
    """Returns the files that a distribution lists as its own, and that exist."""
    paths = [metadata_folder, *metadata_folder.rglob("*")]
    for listing, start in (("RECORD", metadata_folder.parent), ("installed-files.txt", metadata_folder)):
        if (metadata_folder / listing).is_file():
            rows = csv.reader(os.fsdecode((metadata_folder / listing).read_bytes()).splitlines())
            paths += [Path(os.path.normpath(start / row[0])) for row in rows if row]
    return {path for path in paths if path.is_symlink() or path.is_file()}


def _holds_only_bytecode(folder: Path) -> bool:
    return all(path.name == "__pycache__" for path in folder.iterdir())


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # it is on another disk, or on one that has no hard links
        shutil.copy2(source, target, follow_symlinks=False)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
