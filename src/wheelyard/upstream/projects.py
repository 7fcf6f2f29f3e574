"""What a requirement stands for, and whether installing it would compile. None of its code is run."""

import ast
import configparser
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.metadata import parse_email
from packaging.version import Version

from wheelyard.model.axes import parse_package
from wheelyard.model.cells import python_allowed, tags_of, tags_serve
from wheelyard.model.errors import InputError, MachineError
from wheelyard.model.locations import FolderSource, GitSource, Mirrors, without_credentials
from wheelyard.model.text import digest_of
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.upstream import git
from wheelyard.upstream.downloads import RemoteFile, download
from wheelyard.upstream.indexes import IndexFile, files_of, pypi_url
from wheelyard.upstream.requirement_files import Line, RequirementSet, without_label
from wheelyard.upstream.requirements import read_folder, read_sdist, setup_arguments
from wheelyard.upstream.sdists import unpack

BUILD_FILES = ("PKG-INFO", "pyproject.toml", "setup.cfg", "setup.py", "CMakeLists.txt", "meson.build")
_EXTENSION = re.compile(r"ext[_-]modules|Extension\(|cythonize|scikit[_-]build|skbuild|mesonpy|maturin")
_TORCH_EXTENSION = re.compile(r"cpp_extension|CUDAExtension|CppExtension")
_CUDA = re.compile(r"(?<![a-z])cuda|\bnvcc\b|\.cu\b|find_package\(\s*torch", re.IGNORECASE)


class Compiles(Enum):
    """Each value completes "it ..."."""

    WHEEL = "has a wheel"
    NOTHING = "has nothing to compile"
    PLAIN_CODE = "compiles without torch or CUDA"
    CUDA = "compiles against torch or CUDA"
    UNKNOWN = "is not on PyPI or an index that is named, or not in that version"


@dataclass(frozen=True)
class Project:
    compiles: Compiles
    name: str | None = None
    version: str | None = None
    source: FolderSource | GitSource | None = None  # None: it is on an index, or is a wheel


def indexes_of(found: RequirementSet) -> list[str]:
    """Those that pip would search. The first stands for PyPI, so it is never one of PyTorch's."""
    variables = map(os.environ.get, ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"))
    listed = [*found.values_of("--index-url")[-1:], *found.values_of("--extra-index-url")]
    general = [url for url in found.values_of("--index-url")[-1:] if "/whl" not in url]
    main = next(filter(None, [*general, *variables]), pypi_url(Mirrors()))
    return list(dict.fromkeys(url.rstrip("/") for url in [main, *listed] if url.startswith("http") or url == main))


def project_of_line(line: Line, python: str, arch: str, indexes: Sequence[str], context: Context) -> Project:
    """Raises InputError for what is not there, and MachineError or ProgramError for what cannot be reached."""
    if line.has_wheel:
        return Project(Compiles.WHEEL, line.name)
    if not line.location:
        project = _on_index(line, python, arch, indexes[0], context)
        for index in indexes[1:] if project.compiles in {Compiles.CUDA, Compiles.UNKNOWN} else ():
            with suppress(MachineError):  # pip also goes on without an extra index that fails
                other = _on_index(line, python, arch, index, context)
                project = other if other.compiles is Compiles.WHEEL else project
        return project
    if urlsplit(line.location).path.endswith(".whl"):
        return Project(Compiles.WHEEL, line.name)
    if re.match(r"(hg|svn|bzr)\+", line.location):
        return Project(Compiles.UNKNOWN, line.name)
    source = source_of(line, context)
    if isinstance(source, GitSource):
        try:
            source = replace(source, commit=git.resolve_ref(source.url, source.ref, context))
        except LookupError as error:
            raise InputError(f"{line.origin}: {error}") from None
        files = git.read_files(source, BUILD_FILES, context)
    else:
        files = read_folder(Path(source.path, source.subdirectory), BUILD_FILES)
    if not files.keys() & {"setup.py", "pyproject.toml"}:
        raise InputError(f"{line.origin}: {without_credentials(line.location)} has no setup.py or pyproject.toml")
    project = described_by(files)
    return replace(project, name=project.name or line.name, source=source)


def source_of(line: Line, context: Context) -> FolderSource | GitSource:
    """An archive is unpacked into the cache."""
    location = str(line.location)
    address = urlsplit(location.removeprefix("git+"))
    options = dict(parse_qsl(address.fragment)) if "://" in location else {}
    subdirectory = options.get("subdirectory", "").strip("/")
    if re.match(r"git(\+\w+)?://", location):
        path, _, ref = address.path.rpartition("@") if "@" in address.path else (address.path, "", "HEAD")
        return GitSource(address._replace(path=path, fragment="").geturl(), unquote(ref), subdirectory)
    if address.scheme == "file":
        archive = Path(unquote(address.path))
    elif "://" in location:
        name = unquote(address.path).rpartition("/")[2] or "source"
        sha256 = options.get("sha256") or next(iter(line.hashes), None)
        archive = download(RemoteFile(filename=name, url=location.partition("#")[0], sha256=sha256), context)
    elif not (archive := Path(location)).is_file():
        if not archive.is_dir():
            raise InputError(f"{line.origin}: there is no {location}")
        return FolderSource(location)
    tree = context.cache.root / "downloads" / digest_of(sha256_of(archive)) / "unpacked"
    with context.cache.lock(tree.parent.name), context.cache.scratch() as scratch:
        if not tree.exists():
            unpack(archive, scratch / "tree")
            tree.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch / "tree", tree)
    return FolderSource(str(tree), subdirectory)


def version_with_wheel(line: Line, python: str, arch: str, indexes: Sequence[str], context: Context) -> str | None:
    """The release that pip would take, if an index has a wheel of it. No sdist is downloaded."""
    for index in indexes:
        with suppress(MachineError):
            if wheels := [file for file in _newest_files(line, python, arch, index, context) if file.is_wheel]:
                return wheels[0].version.public
    return None


def _on_index(line: Line, python: str, arch: str, index: str, context: Context) -> Project:
    if not (newest := _newest_files(line, python, arch, index, context)):
        return Project(Compiles.UNKNOWN, line.name)
    has_wheel = any(file.is_wheel for file in newest)
    compiles = Compiles.WHEEL if has_wheel else described_by(read_sdist(newest[0], BUILD_FILES, context)).compiles
    return Project(compiles, line.name, newest[0].version.public)


def _newest_files(line: Line, python: str, arch: str, index: str, context: Context) -> list[IndexFile]:
    """Those of the release that pip would take."""
    assert line.requirement
    name, specifier = str(line.name), line.requirement.specifier
    files = [
        file
        for file in files_of(name, index, context.mirrors, probing=True)
        if python_allowed(file.requires_python, python)
        if not file.is_wheel or tags_serve(tags_of(file.filename), python, arch)
        if not file.yanked or any(one.operator == "==" for one in specifier)
    ]
    if not any(specifier.filter(file.version for file in files)):
        specifier, files = without_label(line.requirement).specifier, [one for one in files if not one.version.local]
    version = max(specifier.filter({file.version for file in files}), default=None)
    return [file for file in files if file.version == version]


def described_by(files: Mapping[str, bytes]) -> Project:
    texts = {name: files.get(name, b"").decode("utf-8-sig", "replace") for name in BUILD_FILES}
    code = {name: re.sub(r"(?m)^\s*#.*", "", text) for name, text in texts.items()}
    setup = code["setup.py"]
    compiles = Compiles.NOTHING
    if _EXTENSION.search(setup + code["pyproject.toml"]) or _TORCH_EXTENSION.search(setup):
        has_cuda = _TORCH_EXTENSION.search(setup) or _CUDA.search(setup + code["CMakeLists.txt"] + code["meson.build"])
        compiles = Compiles.CUDA if has_cuda else Compiles.PLAIN_CODE
    name = version = None
    with suppress(StopIteration, ValueError):
        name = parse_package(next(_stated("name", texts)))
    with suppress(StopIteration, ValueError):
        version = Version(next(_stated("version", texts))).public
    return Project(compiles, name, version)


def _stated(key: str, texts: Mapping[str, str]) -> Iterator[str]:
    """The project's name or version, wherever it is given as plain text."""
    with suppress(ValueError, LookupError, TypeError):
        yield str(tomllib.loads(texts["pyproject.toml"])["project"][key])
    if value := parse_email(texts["PKG-INFO"])[0].get(key):
        yield str(value)
    with suppress(configparser.Error):
        config = configparser.ConfigParser(interpolation=None)
        config.read_string(texts["setup.cfg"])
        yield config.get("metadata", key)
    with suppress(SyntaxError, ValueError, RecursionError):
        values = setup_arguments(texts["setup.py"], [key])
        # Anything else is computed.
        if all(isinstance(value, ast.Constant | ast.Name) for value in values):
            constants = [value.value for value in values if isinstance(value, ast.Constant)]
            yield from map(str, constants if len(constants) == 1 else ())
