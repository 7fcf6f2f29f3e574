"""Tells whether installing a requirement would compile against torch or CUDA, without running any of its code."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from wheelyard.config.recipe_book import RecipeBook
from wheelyard.installer.requirement_files import Line, without_label
from wheelyard.jobs.sources import FolderSource, GitSource, RemoteFile
from wheelyard.model.cells import python_allowed
from wheelyard.model.errors import InputError, MachineError
from wheelyard.model.text import digest_of
from wheelyard.model.urls import without_credentials
from wheelyard.model.wheel_names import WheelName, tags_serve
from wheelyard.sources.downloads import download
from wheelyard.sources.facts import Compiles, facts_of, facts_of_sdist
from wheelyard.sources.indexes import IndexFile, files_in, indexes_in
from wheelyard.sources.pinning import pinned_source
from wheelyard.sources.sdists import unpack
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class Project:
    """The project that a requirement stands for, and what installing it would compile."""

    compiles: Compiles
    name: str | None = None
    version: str | None = None
    source: FolderSource | GitSource | None = None  # None: it is on an index, or is a wheel
    wheel: WheelName | None = None  # one that the installer could take


@dataclass(frozen=True)
class Classifier:
    python: str
    arch: str
    book: RecipeBook
    context: Context

    def project_of(self, line: Line) -> Project:
        """Returns the project that a line stands for.

        Raises InputError if it does not exist, and MachineError or ProgramError if it cannot be reached.
        """
        if not line.location and line.name in self.book.names:
            return Project(Compiles.CUDA, line.name)
        if line.filename.endswith(".whl"):
            return Project(Compiles.WHEEL, line.name, wheel=line.wheel)
        locked = filter(None, map(WheelName.find, line.wheels))
        if wheel := next((wheel for wheel in locked if tags_serve(wheel.tags, self.python, self.arch)), None):
            return Project(Compiles.WHEEL, line.name, wheel=wheel)
        if not line.location:
            return self._on_index(line)
        if re.match(r"(hg|svn|bzr)\+", line.location):
            return Project(Compiles.UNKNOWN, line.name)
        source = pinned_source(source_of(line, self.context), line.origin, self.context)
        facts = facts_of(source, "", "", self.context)
        if not (facts and facts.is_project):
            raise InputError(f"{line.origin}: {without_credentials(line.location)} has no setup.py or pyproject.toml")
        return Project(facts.compiles, facts.name or line.name, facts.version, source)

    def version_with_wheel(self, line: Line) -> str | None:
        """Returns the version that the installer would take, if that has a wheel. No sdist is downloaded."""
        with suppress(MachineError):
            return next((file.version.public for file in self.newest_files(line) if file.is_wheel), None)
        return None

    def _on_index(self, line: Line) -> Project:
        newest = self.newest_files(line)
        if not newest:
            return Project(Compiles.UNKNOWN, line.name)
        wheel = next((file.wheel_name for file in newest if file.is_wheel), None)
        compiles = Compiles.WHEEL if wheel else facts_of_sdist(newest[0], self.context).compiles
        return Project(compiles, line.name, newest[0].version.public, wheel=wheel)

    def newest_files(self, line: Line) -> list[IndexFile]:
        """Returns the files of the release that the installer would take."""
        assert line.requirement
        specifier = line.requirement.specifier
        files = [
            file
            for file in files_in(indexes_in(self.context), str(line.name), self.context.mirrors)
            if python_allowed(file.requires_python, self.python)
            if not file.is_wheel or tags_serve(file.wheel_name.tags, self.python, self.arch)
            if not file.yanked or any(clause.operator == "==" for clause in specifier)
        ]
        if not any(specifier.filter(file.version for file in files)):
            specifier = without_label(line.requirement).specifier
            files = [file for file in files if not file.version.local]
        version = max(specifier.filter({file.version for file in files}), default=None)
        return [file for file in files if file.version == version]


def source_of(line: Line, context: Context) -> FolderSource | GitSource:
    """Returns the repository or folder that a line names. An archive is unpacked into the cache."""
    location = str(line.location)
    address = urlsplit(location.removeprefix("git+"))
    options = dict(parse_qsl(address.fragment)) if "://" in location else {}
    subdirectory = options.get("subdirectory", "").strip("/")
    if re.match(r"git(\+\w+)?://", location):
        path, ref = address.path.rsplit("@", 1) if "@" in address.path else (address.path, "HEAD")
        return GitSource(address._replace(path=path, fragment="").geturl(), unquote(ref), subdirectory)
    if address.scheme == "file":
        archive = Path(unquote(address.path))
        if archive.is_dir():
            return FolderSource(str(archive), subdirectory)
    elif "://" in location:
        name = unquote(address.path).rpartition("/")[2] or "source"
        sha256 = options.get("sha256") or next(iter(line.hashes), None)
        archive = download(RemoteFile(filename=name, url=location.partition("#")[0], sha256=sha256), context)
    elif Path(location).is_file():
        archive = Path(location)
    elif Path(location).is_dir():
        return FolderSource(location)
    else:
        raise InputError(f"{line.origin}: there is no {location}")
    return FolderSource(str(_unpacked(archive, context)), subdirectory)


def _unpacked(archive: Path, context: Context) -> Path:
    tree = context.cache.root / "downloads" / digest_of(sha256_of(archive)) / "unpacked"
    with context.cache.lock(tree.parent.name), context.cache.scratch() as scratch:
        if not tree.exists():
            unpack(archive, scratch / "tree")
            tree.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch / "tree", tree)
    return tree
