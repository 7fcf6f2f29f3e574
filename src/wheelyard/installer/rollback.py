"""Puts an environment back as it was if pip or uv does not finish changing it.

The installed files get hard links in a hidden folder of site-packages, beside
a journal. If the install fails or is stopped, they are put back. If we are killed, the next run finds the journal.
"""

from __future__ import annotations

import csv
import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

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
    def guarding(self, projects: Mapping[str, str]) -> Iterator[None]:
        """If the block raises, puts these projects back as they are now, or removes them if they are new.

        Each has the version that it is to get, which is empty if that is not known.
        """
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
            for leftover in set(self._leftovers()) - set(journal["leftovers"]):
                _remove(Path(leftover))
            projects = [name for name in journal["projects"] if not self._has_moved_on(name, journal)]
            # A new distribution may have overwritten the files of one that was not to change.
            bystanders = [name for name, listing in journal["bystanders"].items() if self._is_as_saved(Path(listing))]
            files = [Path(file) for name in (*projects, *bystanders) for file in journal["files"].get(name, ())]
            self._remove_new_files(projects, set(files))
            for path in files:
                if not self._is_as_saved(path):
                    _remove(path)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    _link(self._saved(path), path)
        self._discard()

    def _has_moved_on(self, project: str, journal: Mapping[str, Any]) -> bool:
        """Returns whether the user has installed yet another version since a killed run."""
        intended = journal["projects"][project]
        versions = {_version_of(folder) for folder in self._metadata_folders() if _project_of(folder) == project}
        return bool(intended and versions - {intended, *journal["versions"].get(project, ())})

    def _saved(self, path: Path) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]

    def _is_as_saved(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(path.lstat(), self._saved(path).lstat())
        return False

    def _save(self, projects: Mapping[str, str]) -> None:
        self._folder.mkdir()
        files: dict[str, list[Path]] = defaultdict(list)
        versions: dict[str, list[str]] = defaultdict(list)
        bystanders = {}
        for folder in self._metadata_folders():
            project = _project_of(folder)
            versions[project].append(_version_of(folder))
            is_safe = project == "torch" and project not in projects  # nothing else writes to its 12,000 files
            for path in () if is_safe else _files_of(folder):
                saved = self._saved(path)
                with suppress(OSError):
                    os.link(path, saved, follow_symlinks=False)
                if project in projects and not os.path.lexists(saved):  # only these are worth a copy
                    _link(path, saved)
                if os.path.lexists(saved):
                    files[project].append(path)
            if project not in projects:
                bystanders[project] = folder / "RECORD"
        for link in (link for site in self._sites for link in site.glob("*.egg-link") if _project_of(link) in projects):
            for path in filter(Path.exists, (link, link.with_name("easy-install.pth"))):
                shutil.copy2(path, self._saved(path))  # pip edits the second in place
                files[_project_of(link)].append(path)
        journal = {
            "projects": dict(sorted(projects.items())),
            "versions": versions,
            "bystanders": bystanders,
            "files": files,
            "leftovers": self._leftovers(),
        }
        partial = self._folder / "journal.partial"
        partial.write_text(json.dumps(journal, default=str), encoding="utf-8")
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
    name = metadata_folder.stem
    return canonicalize_name(name if metadata_folder.suffix == ".egg-link" else name.partition("-")[0])


def _version_of(metadata_folder: Path) -> str:
    return metadata_folder.stem.partition("-")[2].partition("-")[0]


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
