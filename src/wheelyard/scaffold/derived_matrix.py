"""`init --from`: derives a matrix of the packages that need compiling from requirements, or from an environment."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.direct_url import DirectUrl, DirectUrlValidationError
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import VERSION_PATTERN

from wheelyard.config.recipe_book import RecipeBook, namesake_warning
from wheelyard.installer.inspection import Distribution, Environment, read_environment
from wheelyard.installer.requirement_files import Line, RequirementSet, pinned_version
from wheelyard.jobs.sources import GitSource
from wheelyard.model.axes import LATEST
from wheelyard.model.errors import InputError, MachineError, WheelyardError
from wheelyard.model.labels import RELEASE_IN_LABEL
from wheelyard.model.libraries import PART_OF_TORCH
from wheelyard.model.urls import Mirrors, masked, path_of, without_credentials
from wheelyard.model.wheel_names import WheelName
from wheelyard.requirements.classifier import Classifier, Project, source_of
from wheelyard.requirements.dependencies import Dependencies
from wheelyard.requirements.files import read_whole
from wheelyard.requirements.repositories import projects_in
from wheelyard.requirements.user_indexes import indexes_of, is_torchs_index, main_index_of
from wheelyard.scaffold.clues import ARCH, clues_in
from wheelyard.scaffold.derived_axes import USUAL_PYTHON, axes_of_clues, axes_of_environment
from wheelyard.sources.facts import Compiles
from wheelyard.sources.indexes import files_in, files_of, indexes_in, pypi_url
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

_MAX_NAMES_SHOWN = 12
_ANY_PURE_WHEEL = "installed-0-py3-none-any.whl"


@dataclass
class DerivedMatrix:
    axes: dict[str, object] = field(default_factory=dict)
    packages: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_of_environment: bool = False  # if so, it is worth writing for its axes, even with no package
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # for the terminal only: they may quote a URL with its token
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names, by reason

    def remarks(self, with_errors: bool = False) -> list[str]:
        """Returns the notes and the lists of what was left out, each as one line that is safe to print."""
        lines = self.errors + self.notes if with_errors else list(self.notes)
        lines += [_left_out_remark(why, list(dict.fromkeys(names))) for why, names in self.left_out.items()]
        return [_printable(without_credentials(line)) for line in lines]

    def text(self) -> str:
        lines = [
            "# `wheelyard plan` shows the cells; `wheelyard release` builds and publishes the missing ones.",
            "store: wheelhouse",
            "# url: https://wheels.example.com      # where your users will reach it",
            "",
            *(f"{key}: {json.dumps(value)}" for key, value in self.axes.items()),
            "# gpus: [8.0, 9.0]      # each target costs a compile of every kernel",
            "",
            "packages:",
        ]
        for name, keys in self.packages.items():
            lines.append(f"  {name}:")
            lines += [f"    {key}: {json.dumps(value)}" for key, value in keys.items()]
        if not self.packages:
            lines += ["  # flash-attn:", "  #   versions: [2.8.3]"]
        lines.append("")
        lines += [f"# {remark}" for remark in self.remarks()]
        return "\n".join(lines) + "\n"


def _left_out_remark(why: str, names: list[str]) -> str:
    subject = "each" if len(names) > 1 else "it"
    remark = f"Left out, as {subject} {why}: {', '.join(names[:_MAX_NAMES_SHOWN])}"
    if len(names) > _MAX_NAMES_SHOWN:
        remark += f" and {len(names) - _MAX_NAMES_SHOWN:,} more"
    return remark


def _printable(text: str) -> str:
    """Returns the text on one line and without control characters, so that it cannot break out of a YAML comment."""
    return " ".join("".join(filter(str.isprintable, word)) for word in text.split())


def derive_matrix(origin: Path, matrix_folder: Path) -> DerivedMatrix:
    matrix = DerivedMatrix(is_of_environment=_is_environment(origin))
    book = RecipeBook()
    if matrix.is_of_environment:
        environment = read_environment(str(origin.absolute()))
        requirements = RequirementSet(list(_lines_for(environment, origin)))
        classifier = _classifier_for(requirements, book, matrix_folder)
        classifier = replace(classifier, python=environment.python, arch=environment.arch)
        matrix.axes = axes_of_environment(environment, matrix_folder)
        pythons = [environment.python]
    else:
        dependencies = _read_file(origin)
        requirements = dependencies.requirements
        classifier = _classifier_for(requirements, book, matrix_folder)
        axes = axes_of_clues(clues_in(dependencies, str(origin), classifier), matrix.notes)
        matrix.axes = dict(axes)
        pythons = axes["python"]
        classifier = replace(classifier, python=pythons[-1])  # the likeliest to lack a wheel
        _add_notes_on(dependencies, matrix)
    _PackageFinder(matrix, requirements, pythons, classifier).add_all()
    _name_the_index(matrix, requirements, book, classifier.context)
    return matrix


def _classifier_for(requirements: RequirementSet, book: RecipeBook, matrix_folder: Path) -> Classifier:
    indexes = indexes_of(requirements, sys.executable if find_spec("pip") else None)
    mirrors = Mirrors(pypi=main_index_of(indexes))
    context = Context(Cache.from_environment(), mirrors, matrix_folder=matrix_folder, indexes=indexes)
    return Classifier(USUAL_PYTHON, ARCH, book, context)


def _add_notes_on(dependencies: Dependencies, matrix: DerivedMatrix) -> None:
    matrix.notes += dependencies.notes
    names = [package.name for package in dependencies.conda_packages]
    if names:
        matrix.left_out["comes from conda"] += names
    if {"pytorch", "pytorch-gpu"} & set(names):
        matrix.notes.append(
            "These wheels will fit the torch that pip installs. For conda's, give --from the environment itself"
        )


def _is_environment(origin: Path) -> bool:
    """Returns whether the path is an environment's folder, or its Python."""
    return (origin / "bin/python").exists() or (origin.is_file() and bool(re.fullmatch(r"python[\d.]*t?", origin.name)))


def _read_file(path: Path) -> Dependencies:
    if path.is_dir():
        raise InputError(f"{path} is a folder, but no environment; name its requirements, pyproject.toml or lock file")
    return read_whole(path)


def _name_the_index(matrix: DerivedMatrix, requirements: RequirementSet, book: RecipeBook, context: Context) -> None:
    """Makes the requirements' own index the matrix's mirror, and adds a note for each package that is on another.

    A matrix takes its sdists from one index. For a package that is elsewhere, it would build a stranger's package of
    the same name from PyPI.
    """
    mirror = _mirror_of(requirements, context)
    if mirror:
        matrix.axes["mirrors"] = {"pypi": mirror}
    index = pypi_url(Mirrors(pypi=mirror))
    for name, keys in matrix.packages.items():
        if "source" not in keys and _has_sdist_outside(index, book.rules_for(name).distribution, context):
            matrix.notes.append(
                f"{name} is on an index or in a folder that this matrix does not name, so PyPI's would be built. "
                "Set `mirrors: {pypi: URL}`, or give it a `source:`"
            )


def _mirror_of(requirements: RequirementSet, context: Context) -> str | None:
    """Returns the index that the requirements name in place of PyPI, unless its URL may hold a secret."""
    url = context.mirrors.pypi
    stated = [index.rstrip("/") for index in requirements.values_of("--index-url") if not is_torchs_index(index)]
    if url is None or url not in stated or url == pypi_url(Mirrors()).rstrip("/"):
        return None
    may_hold_secret = masked(url) != url or requirements.without_secrets(url) != url
    return None if may_hold_secret else url


def _has_sdist_outside(index: str, project: str, context: Context) -> bool:
    """Returns whether the project has an sdist in a local folder, or on the host of one of the other indexes."""
    indexes = indexes_in(context)
    try:
        files = files_in(indexes, project, context.mirrors)
    except MachineError:
        return False
    other_hosts = {_host_of(url) for url in indexes.urls if url.rstrip("/") != index.rstrip("/")}
    sdist_hosts = [_host_of(file.url) for file in files if not file.is_wheel]
    return any(not host or host in other_hosts for host in sdist_hosts)


def _host_of(url: str) -> str:
    return urlsplit(without_credentials(url)).netloc


def _lines_for(environment: Environment, origin: Path) -> Iterator[Line]:
    """Yields a requirement that pins each installed distribution whose version is valid."""
    for distribution in environment.distributions.values():
        if re.fullmatch(VERSION_PATTERN, distribution.version, re.VERBOSE | re.IGNORECASE):
            requirement = Requirement(f"{distribution.name}=={distribution.version.partition('+')[0]}")
            location = _location_of(distribution)
            is_pure = not (location or distribution.libraries)
            yield Line(str(origin), requirement, location, wheels=[_ANY_PURE_WHEEL] if is_pure else [])


def _location_of(distribution: Distribution) -> str | None:
    """Returns the repository or folder that pip installed a distribution from, if its direct_url.json names one."""
    installed = next(iter(metadata.distributions(name=distribution.name, path=[distribution.folder])), None)
    if not installed or distribution.installer == "conda":
        return None
    text = installed.read_text("direct_url.json") or ""
    with suppress(ValueError, DirectUrlValidationError):
        source = DirectUrl.from_dict(json.loads(text))
        if source.vcs_info:
            fragment = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
            return f"{source.vcs_info.vcs}+{source.url}@{source.vcs_info.commit_id}{fragment}"
        if source.dir_info:
            return str(path_of(source.url) / (source.subdirectory or ""))
    return None


@dataclass(frozen=True)
class _ToBuild:
    name: str
    version: str
    source: dict[str, str] | None = None  # the keys of the matrix's `source`


@dataclass(frozen=True)
class _LeftOut:
    why: str  # completes "it ..."


@dataclass(frozen=True)
class _PackageFinder:
    """Decides for each requirement whether it needs compiling, and records the verdict in the matrix."""

    matrix: DerivedMatrix
    requirements: RequirementSet
    pythons: Sequence[str]
    classifier: Classifier

    def add_all(self) -> None:
        lines = [
            self._with_constraints(line) for line in self.requirements.lines if not PART_OF_TORCH.match(line.name or "")
        ]
        with ThreadPoolExecutor(8) as pool:
            verdicts = list(pool.map(self._verdict, lines))
        applying = {line.name for line in lines if line.name and self._applies(line)}
        for line, verdict in zip(lines, verdicts, strict=True):
            if line.name in applying and not self._applies(line):
                continue
            warning = None if line.location else namesake_warning(str(line.name))
            if warning:
                self.matrix.notes.append(f"Mind that {warning}")
            if isinstance(verdict, _LeftOut):
                self.matrix.left_out[verdict.why].append(_display_name(line))
            else:
                self._add(verdict)

    def _add(self, wanted: _ToBuild) -> None:
        """Adds a version of a package. One with its own source replaces any versions from the index."""
        keys = self.matrix.packages.setdefault(self.classifier.book.package_named(wanted.name), {"versions": []})
        if wanted.source:
            keys.update(versions=[wanted.version], source=wanted.source)
        elif "source" not in keys and wanted.version not in keys["versions"]:
            keys["versions"].append(wanted.version)

    def _applies(self, line: Line) -> bool:
        return any(line.applies_to(python, self.classifier.arch) for python in self.pythons)

    def _with_constraints(self, line: Line) -> Line:
        specifiers = [
            constraint.requirement.specifier
            for constraint in self.requirements.constraints
            if constraint.name == line.name and constraint.requirement and self._applies(constraint)
        ]
        if not specifiers or not line.requirement:
            return line
        requirement = Requirement(str(line.requirement))
        for specifier in specifiers:
            requirement.specifier &= specifier
        return replace(line, requirement=requirement)

    def _verdict(self, line: Line) -> _ToBuild | _LeftOut:
        if not self._applies(line):
            return _LeftOut(f"is not for Python {', '.join(self.pythons)} on Linux, by its marker")
        has_recipe = line.name in self.classifier.book.names
        if has_recipe and (wheel := line.wheel):  # it is for only one torch, so its version is built again
            return _ToBuild(str(line.name), wheel.public_version)
        try:
            if line.location:  # for its error, which names the extensions in a repository that is no project itself
                projects_in(line, False, self.classifier.context, lambda event: None)
            project = self.classifier.project_of(line)
            if project.wheel and _is_for_one_channel(project.wheel, line):
                return self._in_place_of(project.wheel)
            if project.compiles is Compiles.CUDA and not project.source and line.requirement:
                return self._from_index(str(line.name), line.requirement)
        except WheelyardError as error:
            if not (has_recipe and str(line.location).startswith("git+")):
                # Some of the classifier's errors start with the origin, and some do not.
                cause = self.requirements.without_secrets(str(error).removeprefix(f"{line.origin}: "))
                self.matrix.errors.append(f"{line.origin}: {cause}")
                return _LeftOut("could not be read")
            # The repository cannot be read, but having a recipe shows that it compiles.
            project = Project(Compiles.CUDA, line.name, source=source_of(line, self.classifier.context))
        if project.compiles is not Compiles.CUDA:
            return _LeftOut(project.compiles)
        return self._from_source(line, project)

    def _in_place_of(self, wheel: WheelName) -> _ToBuild | _LeftOut:
        """Takes a wheel that someone has compiled for one torch, as the project's own store may have."""
        mirrors = self.classifier.context.mirrors
        sdists = (file for file in files_of(wheel.project, pypi_url(mirrors), mirrors) if not file.is_wheel)
        if any(file.version.public == wheel.public_version for file in sdists):
            return _ToBuild(wheel.project, wheel.public_version)
        return _LeftOut("has a wheel for one torch, and no sdist of that version; add it by hand, with `source:`")

    def _from_index(self, name: str, requirement: Requirement) -> _ToBuild | _LeftOut:
        if pin := pinned_version(requirement):
            return _ToBuild(name, pin)
        rules = self.classifier.book.rules_for(name)
        if not requirement.specifier or rules.source:
            return _ToBuild(name, LATEST)
        context = self.classifier.context
        files = files_in(indexes_in(context), rules.distribution, context.mirrors)
        sdist_versions = {file.version for file in files if not (file.is_wheel or file.yanked)}
        newest_allowed = max(requirement.specifier.filter(sdist_versions), default=None)
        if not newest_allowed:
            return _LeftOut(Compiles.UNKNOWN)
        latest = max(SpecifierSet().filter(sdist_versions))  # the filter drops pre-releases, as pip does
        return _ToBuild(name, LATEST if newest_allowed == latest else str(newest_allowed))

    def _from_source(self, line: Line, project: Project) -> _ToBuild | _LeftOut:
        source = project.source
        if isinstance(source, GitSource):
            if self.requirements.without_secrets(source.url) != without_credentials(source.url):
                return _LeftOut("compiles, but its URL may hold a token; add it by hand, with `source:`")
            keys = {"git": without_credentials(source.url), "ref": source.ref}
        elif source and "://" not in str(line.location) and Path(str(line.location)).is_dir():
            keys = {"path": os.path.relpath(source.path, self.classifier.context.matrix_folder)}
        else:
            return _LeftOut("compiles, but a matrix takes no archive; unpack it, and add it with `source: {path: DIR}`")
        if not project.name:
            return _LeftOut("compiles, but computes its name; add it by hand, with `source:`")
        if source.subdirectory:
            keys["subdirectory"] = source.subdirectory
        pin = pinned_version(line.requirement) if line.requirement else None
        version = pin or project.version or _version_in_tag(keys.get("ref", ""))
        if not version:
            version = "0"
            self.matrix.notes.append(
                f"{project.name} computes its version, so it has 0; put in the one to give its wheel"
            )
        return _ToBuild(project.name, version, keys)


def _is_for_one_channel(wheel: WheelName, line: Line) -> bool:
    """A label such as +cu128 alone may be the authors' own, as torchvision's is."""
    is_from_a_store = wheel.built_for and re.search(r"/cu\d+/([^/]+/)?simple", line.index or "")
    return bool(is_from_a_store or RELEASE_IN_LABEL.search(f"{wheel.label} {wheel.build_tag}"))


def _display_name(line: Line) -> str:
    """Returns a name for a requirement in a remark. A URL is not shown, because it may hold a token."""
    if line.name:
        return line.name
    return f"the URL at {line.origin}" if "://" in str(line.location) else str(line.location)


def _version_in_tag(ref: str) -> str | None:
    match = re.fullmatch(r"v?(\d+(\.\d+)+(\.post\d+)?)", ref)
    return match[1] if match else None
