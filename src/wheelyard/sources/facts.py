"""Reads what a source says about itself before anything is installed or compiled. None of its code is run."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.sources import BuildSource, CodeFiles, FolderSource, GitSource, RemoteFile, SdistSource, located
from wheelyard.model.axes import parse_package
from wheelyard.model.cells import Cell
from wheelyard.model.errors import CellError
from wheelyard.model.libraries import is_on_torch
from wheelyard.model.text import MB
from wheelyard.model.urls import Mirrors, path_of
from wheelyard.sources import git
from wheelyard.sources.build_files import (
    BUILD_FILES,
    build_requirements_in,
    computes_requirements,
    fixed_requirements_in,
    modules_imported_by,
    read_folder,
    read_own_modules,
    requirements_in,
    stated_value,
)
from wheelyard.sources.downloads import download
from wheelyard.sources.findings import cached
from wheelyard.sources.includes import CODE_SUFFIXES, CXX_SUFFIXES, IncludeGraph
from wheelyard.sources.indexes import files_of, pypi_url
from wheelyard.sources.sdists import find_sdist, unpack
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context

NO_VERSION = "0.0.0"  # what setuptools gives a project that states none
_EXTENSION = re.compile(r"ext[_-]modules|Extension\(|cythonize|scikit[_-]build|skbuild|mesonpy|maturin")
_PROJECT_TABLE = re.compile(r"(?m)^\s*\[?\s*(project|build-system|tool\.(poetry|setuptools))\b")
_VERSION_FROM_TAGS = re.compile(r"setuptools[_-]scm|use_scm_version|hatch[_-]vcs")
_TORCH_EXTENSION = re.compile(r"cpp_extension|CUDAExtension|CppExtension")
_CUDA = re.compile(r"(?<![a-z])cuda|\bnvcc\b|\.cu\b|find_package\(\s*torch", re.IGNORECASE)
_VARIABLE = re.compile(r"""(?:environ(?:\.get)?[\[(]|getenv\()\s*["']([A-Z][A-Z0-9_]{1,80})["']""")
_GPU_QUERY = re.compile(r"cuda\.(is_available|device_count|get_device_capability|get_device_properties)\(")
CXX20 = re.compile(r"\+\+2\w|(?:CXX|CUDA)_STANDARD\W+2\d|_std_2\d")  # a request for C++20 or later
_STABLE_HEADER = re.compile(rb"#\s*include\s*[<\"]torch/csrc/(stable|inductor/aoti_torch/c)/")
_TORCH_HEADER = re.compile(r"#\s*include\s*[<\"](torch|ATen)/")
_CXX_HEADER = re.compile(rb"#\s*include\s*[<\"]torch/(extension|script|torch)\.h")
# Code in these folders is not the package's own.
_IGNORED_FOLDERS = {"third_party", "thirdparty", "vendor", "build", "test", "tests", "site-packages"}


class Compiles(StrEnum):
    """Says what a source compiles. Each value completes a message that starts with "it"."""

    WHEEL = "has a wheel"
    NOTHING = "has nothing to compile"
    PLAIN_CODE = "compiles without torch or CUDA"
    CUDA = "compiles against torch or CUDA"
    UNKNOWN = "was not found in that version on PyPI or the named indexes"


@dataclass(frozen=True, kw_only=True)
class SourceFacts:
    is_project: bool  # it has a setup.py, or a pyproject.toml with more than tools' settings
    compiles: Compiles
    name: str | None  # None if only its build backend can say
    version: str | None
    requires: Sequence[str]  # at run time, without those that it computes
    computes_requirements: bool
    build_requires: Sequence[str]
    mentions: Sequence[str]  # every requirement of either kind that its files spell out
    imports: Sequence[str]  # the top modules that its setup.py imports
    variables: Sequence[str]  # the environment variables that its setup.py reads
    asks_for_gpu: bool  # its setup.py queries the machine's GPUs
    names_cxx20: bool = False  # or a later standard, in its build files
    may_use_stable_abi: bool = False  # only the symbols of its wheel can tell
    code_files: CodeFiles | None = None  # None if its code was not read
    takes_version_from_tags: bool = False


def facts_of(source: BuildSource, project: str, version: str, context: Context) -> SourceFacts | None:
    """Returns the source's facts, or None for an sdist that the build will refuse.

    Raises MachineError or ProgramError if the source cannot be fetched.
    """
    match located(source, context.matrix_folder):
        case FolderSource(path=path, subdirectory=subdirectory):
            return _facts_with_code_scan(Path(path, subdirectory))
        case GitSource() as repository:
            return cached(
                SourceFacts,
                source.identity,
                lambda: _facts_of_files(git.read_files(repository, BUILD_FILES, context)),
                context,
            )
        case SdistSource() as sdist:
            with suppress(LookupError, CellError):
                return facts_of_sdist(find_sdist(sdist, project, version, context.mirrors), context)
    return None


def facts_of_folder(project: Path) -> SourceFacts:
    """Returns the facts that the folder's build files show, without reading its C++ or CUDA code."""
    return _facts_of_files(read_folder(project, BUILD_FILES), project)


def facts_of_sdist(file: RemoteFile, context: Context) -> SourceFacts:
    def read() -> SourceFacts:
        with context.cache.scratch() as scratch:
            unpack(download(file, context), scratch / "source")
            return _facts_with_code_scan(scratch / "source")

    if not file.sha256 and file.url.startswith("file:"):
        return cached(SourceFacts, sha256_of(path_of(file.url)), read, context)
    return cached(SourceFacts, file.sha256 or file.url, read, context)


def reason_not_to_build(facts: SourceFacts, cell: Cell, recipe: Recipe, index: Mirrors | None) -> str | None:
    """Returns why the source rules this cell out, if it does. `index` is where its sdist is from, if it has one."""
    name = f"{cell.package} {cell.version}"
    is_as_released = not (recipe.patches or recipe.env)
    if (
        is_as_released
        and facts.compiles is Compiles.NOTHING
        and index
        and _has_pure_wheel(recipe.distribution, cell.version, index)
    ):
        return f"{name} has nothing to compile, and the index has its wheel; leave it out, or name an older version"
    if "torch" in recipe.overrides or recipe.patches:
        return None  # they may change its requirement
    for requirement in map(Requirement, facts.requires):
        if not is_on_torch(requirement) or requirement.marker:
            continue
        if objection := cell.channel.objection_to(requirement.specifier):
            fix = "to build it all the same, set `overrides: {torch: drop}`"
            return f"{name} requires {requirement}, {objection}; {fix}"
    return None


def _facts_of_files(files: Mapping[str, bytes], folder: Path | None = None) -> SourceFacts:
    """`folder` has the rest of the source, if that has been fetched."""
    texts = {name: files.get(name, b"").decode("utf-8-sig", "replace") for name in BUILD_FILES}
    name = version = None  # unless they are stated and valid
    with suppress(ValueError):
        name = parse_package(stated_value("name", texts))
    with suppress(ValueError):
        version = Version(stated_value("version", texts)).public
    setup = texts["setup.py"]
    modules = modules_imported_by(setup)
    if name and not re.search(r"(?i)version|\*\*", setup + texts["setup.cfg"] + texts["pyproject.toml"]):
        version = version or NO_VERSION
    return SourceFacts(
        is_project="setup.py" in files or bool(_PROJECT_TABLE.search(texts["pyproject.toml"])),
        compiles=_what_it_compiles(texts),
        name=name,
        version=version,
        requires=fixed_requirements_in(texts, read_own_modules(folder, modules) if folder else ""),
        computes_requirements=computes_requirements(texts),
        build_requires=build_requirements_in(texts),
        mentions=requirements_in(texts),
        imports=sorted({module.partition(".")[0] for module in modules}),
        variables=list(dict.fromkeys(_VARIABLE.findall(setup))),
        asks_for_gpu=bool(_GPU_QUERY.search(setup)),
        takes_version_from_tags=bool(_VERSION_FROM_TAGS.search(setup + texts["pyproject.toml"])),
        names_cxx20=any(map(CXX20.search, texts.values())),
    )


def _what_it_compiles(texts: Mapping[str, str]) -> Compiles:
    code = {name: re.sub(r"(?m)^\s*#.*", "", text) for name, text in texts.items()}
    setup = code["setup.py"]
    if _TORCH_EXTENSION.search(setup):
        return Compiles.CUDA
    if not _EXTENSION.search(setup + code["pyproject.toml"]):
        return Compiles.NOTHING
    return Compiles.CUDA if _CUDA.search(setup + code["CMakeLists.txt"] + code["meson.build"]) else Compiles.PLAIN_CODE


def _facts_with_code_scan(project: Path) -> SourceFacts:
    files = list(_code_files_in(project))
    graph = IncludeGraph(project)
    compiled = [str(path.relative_to(project)) for path in files if path.suffix in CXX_SUFFIXES]
    sees_torch = cache(lambda name: bool(_TORCH_HEADER.search(graph.code(name))))
    with_torch = [name for name in compiled if any(map(sees_torch, graph.read_by(name)))]
    cuda, cuda_with_torch = (sum(name.endswith(".cu") for name in names) for names in (compiled, with_torch))
    code_files = CodeFiles(cuda - cuda_with_torch, cuda_with_torch, len(with_torch) - cuda_with_torch)
    return replace(facts_of_folder(project), may_use_stable_abi=_may_use_stable_abi(files), code_files=code_files)


def _code_files_in(project: Path) -> Iterator[Path]:
    for top, folders, names in os.walk(project):
        folders[:] = [name for name in folders if name not in _IGNORED_FOLDERS and not name.startswith(".")]
        for path in (Path(top, name) for name in names if name.endswith(tuple(CODE_SUFFIXES))):
            if path.is_file() and path.stat().st_size < MB:
                yield path


def _has_pure_wheel(project: str, version: str, mirrors: Mirrors) -> bool:
    files = files_of(project, pypi_url(mirrors), mirrors)
    return any(file.filename.endswith("-none-any.whl") and str(file.version) == version for file in files)


def _may_use_stable_abi(files: Sequence[Path]) -> bool:
    """Returns whether more files include torch's stable headers than its C++ ones.

    A majority is enough, because files for other hardware may use the C++ interface.
    """
    stable_files = cxx_files = 0
    for path in files:
        code = path.read_bytes()
        if _STABLE_HEADER.search(code):
            stable_files += 1
        if _CXX_HEADER.search(code):
            cxx_files += 1
    return stable_files > cxx_files
