"""`init --from`: a matrix for the packages that need compiling in a project's requirements, or in an environment."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.direct_url import DirectUrl, DirectUrlValidationError
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import VERSION_PATTERN

from wheelyard.config.recipe_book import RecipeBook, namesake_warning
from wheelyard.installer.inspection import Distribution, read_environment
from wheelyard.installer.requirement_files import Line, RequirementSet, pinned_version, read_requirements
from wheelyard.jobs.sources import GitSource
from wheelyard.model.axes import LATEST
from wheelyard.model.errors import InputError, MachineError, WheelyardError
from wheelyard.model.libraries import PART_OF_TORCH
from wheelyard.model.urls import Mirrors, masked, path_of, without_credentials
from wheelyard.model.wheel_names import WheelName
from wheelyard.requirements.classifier import Classifier, Project, source_of
from wheelyard.requirements.toml_files import read_toml_requirements
from wheelyard.requirements.user_indexes import indexes_of, is_torchs_index, main_index_of
from wheelyard.scaffold.derived_axes import axes_of_environment, axes_of_requirements
from wheelyard.sources.facts import Compiles
from wheelyard.sources.indexes import files_in, indexes_in, pypi_url
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

_MOST_NAMES = 12


@dataclass
class DerivedMatrix:
    axes: dict[str, object] = field(default_factory=dict)
    packages: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_of_environment: bool = False  # its axes are worth having before it holds a package
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # for the terminal alone, as one may quote a URL with its token
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by why

    def remarks(self, with_errors: bool = False) -> list[str]:
        """The notes, and what was left out."""
        lines = [*(self.errors if with_errors else ()), *self.notes]
        for why, repeated in self.left_out.items():
            names = list(dict.fromkeys(repeated))
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            lines.append(
                f"Left out, as {'each' if len(names) > 1 else 'it'} {why}: {', '.join(names[:_MOST_NAMES])}{more}"
            )
        return [
            " ".join("".join(filter(str.isprintable, word)) for word in without_credentials(line).split())
            for line in lines
        ]

    def text(self) -> str:
        lines = ["# `wheelyard plan` shows the cells; `wheelyard release` builds and publishes the missing ones."]
        lines += ["store: wheelhouse", "", *(f"{key}: {json.dumps(value)}" for key, value in self.axes.items())]
        lines += ["# gpus: [8.0, 9.0]      # each target costs a compile of every kernel", "", "packages:"]
        for name, keys in self.packages.items():
            lines += [f"  {name}:", *(f"    {key}: {json.dumps(value)}" for key, value in keys.items())]
        if not self.packages:
            lines += ["  # flash-attn:", "  #   versions: [2.8.3]"]
        return "\n".join([*lines, "", *(f"# {remark}" for remark in self.remarks())]) + "\n"


def derive_matrix(origin: Path, matrix_folder: Path) -> DerivedMatrix:
    matrix = DerivedMatrix()
    if (origin / "bin/python").exists() or (origin.is_file() and re.fullmatch(r"python[\d.]*t?", origin.name)):
        environment = read_environment(str(origin.absolute()))
        found = RequirementSet([line for one in environment.distributions.values() for line in _installed(one, origin)])
        matrix.axes, matrix.is_of_environment = axes_of_environment(environment, matrix_folder), True
        python, arch = environment.python, environment.arch
    elif origin.is_dir():
        raise InputError(
            f"{origin} is a folder, but no environment; name its requirements, pyproject.toml or lock file"
        )
    else:
        found = (
            read_toml_requirements(origin)
            if origin.suffix.lower() in {".toml", ".lock"} and not origin.name.startswith("requirements")
            else read_requirements([origin])
        )
        matrix.notes += found.notes
        axes = axes_of_requirements(found, matrix.notes)
        matrix.axes, python, arch = dict(axes), axes["python"][-1], "x86_64"
    indexes = indexes_of(found, sys.executable if find_spec("pip") else None)
    context = Context(
        Cache.from_environment(), Mirrors(pypi=main_index_of(indexes)), matrix_folder=matrix_folder, indexes=indexes
    )
    _Packages(matrix, found, Classifier(python, arch, RecipeBook(), context)).add_all()
    _name_the_index(matrix, found, context)
    return matrix


def _name_the_index(matrix: DerivedMatrix, found: RequirementSet, context: Context) -> None:
    """A matrix takes its sdists from one index. If the file's go unsaid, a stranger's namesake on PyPI is built."""
    own = [url.rstrip("/") for url in found.values_of("--index-url") if not is_torchs_index(url)]
    main, indexes = context.mirrors.pypi, indexes_in(context)
    is_named = main in own and main != pypi_url(Mirrors()).rstrip("/") and masked(str(main)) == main
    if is_named and found.without_secrets(str(main)) == main:
        matrix.axes["mirrors"] = {"pypi": main}
    default = str(main) if "mirrors" in matrix.axes else pypi_url(Mirrors())
    for name, keys in matrix.packages.items():
        project = RecipeBook().rules_for(name).distribution
        with suppress(MachineError):
            files = [] if "source" in keys else files_in(indexes, project, context.mirrors)
            hosts = {
                urlsplit(without_credentials(url)).netloc
                for url in indexes.urls
                if url.rstrip("/") != default.rstrip("/")
            }
            if any(
                not file.is_wheel and urlsplit(without_credentials(file.url)).netloc in {"", *hosts} for file in files
            ):
                matrix.notes.append(
                    f"{name} is on an index or in a folder that this matrix does not name, so PyPI's would be built. "
                    "Set `mirrors: {pypi: URL}`, or give it a `source:`"
                )


def _installed(distribution: Distribution, origin: Path) -> Iterator[Line]:
    """Where pip took it from a repository or a folder, it says so."""
    installed = next(iter(metadata.distributions(name=distribution.name, path=[distribution.folder])), None)
    text = installed and distribution.installer != "conda" and installed.read_text("direct_url.json")
    location = None
    with suppress(ValueError, DirectUrlValidationError):
        source = DirectUrl.from_dict(json.loads(text or ""))
        if source.vcs_info:
            location = f"{source.vcs_info.vcs}+{source.url}@{source.vcs_info.commit_id}"
            location += f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
        elif source.dir_info:
            location = str(path_of(source.url) / (source.subdirectory or ""))
    if re.fullmatch(VERSION_PATTERN, distribution.version, re.VERBOSE | re.IGNORECASE):
        requirement = Requirement(f"{distribution.name}=={distribution.version.partition('+')[0]}")
        yield Line(str(origin), requirement, location, has_wheel=not (location or distribution.libraries))


@dataclass(frozen=True)
class _ToBuild:
    name: str
    version: str
    source: dict[str, str] | None = None  # the keys of the matrix's `source`


@dataclass(frozen=True)
class _LeftOut:
    why: str  # completes "it ..."


class _Packages:
    def __init__(self, matrix: DerivedMatrix, found: RequirementSet, classifier: Classifier) -> None:
        self._matrix, self._found, self._classifier = matrix, found, classifier
        self._python, self._arch, self._book, self._context = (
            classifier.python,
            classifier.arch,
            classifier.book,
            classifier.context,
        )

    def add_all(self) -> None:
        lines = [self._constrained(line) for line in self._found.lines if not PART_OF_TORCH.match(line.name or "")]
        with ThreadPoolExecutor(8) as pool:
            verdicts = list(pool.map(self._verdict, lines))
        for line, verdict in zip(lines, verdicts, strict=True):
            if not line.location and (warning := namesake_warning(str(line.name))):
                self._matrix.notes.append(f"Mind that {warning}")
            if isinstance(verdict, _LeftOut):
                self._matrix.left_out[verdict.why].append(line.name or self._place_of(line))
            else:
                self._add(verdict)

    def _add(self, wanted: _ToBuild) -> None:
        """A source takes the place of any versions from the index."""
        keys = self._matrix.packages.setdefault(self._book.package_named(wanted.name), {"versions": []})
        if wanted.source:
            keys.update(versions=[wanted.version], source=wanted.source)
        elif "source" not in keys:
            keys["versions"] = list(dict.fromkeys([*keys["versions"], wanted.version]))

    def _place_of(self, line: Line) -> str:
        return f"the URL at {line.origin}" if "://" in str(line.location) else str(line.location)

    def _constrained(self, line: Line) -> Line:
        own = (one for one in self._found.constraints if one.name == line.name)
        limits = [one.requirement for one in own if one.requirement and one.applies_to(self._python, self._arch)]
        if not (limits and line.requirement):
            return line
        requirement = Requirement(str(line.requirement))
        for limit in limits:
            requirement.specifier &= limit.specifier
        return replace(line, requirement=requirement)

    def _verdict(self, line: Line) -> _ToBuild | _LeftOut:
        if not line.applies_to(self._python, self._arch):
            return _LeftOut(f"is not for Python {self._python} on Linux, by its marker")
        has_recipe = line.name in self._book.names
        if has_recipe and (wheel := WheelName.find(unquote(urlsplit(line.location or "").path).rpartition("/")[2])):
            return _ToBuild(str(line.name), wheel.public_version)  # that wheel is for one torch alone
        try:
            project = self._classifier.project_of(line)
            if project.compiles is Compiles.CUDA and not project.source and line.requirement:
                return self._from_index(str(line.name), line.requirement)
        except WheelyardError as error:
            if not (has_recipe and str(line.location).startswith("git+")):
                cause = self._found.without_secrets(str(error).removeprefix(f"{line.origin}: "))
                self._matrix.errors.append(f"{line.origin}: {cause}")
                return _LeftOut("could not be read")
            project = Project(Compiles.CUDA, line.name, None, source_of(line, self._context))
        return self._from_source(line, project) if project.compiles is Compiles.CUDA else _LeftOut(project.compiles)

    def _from_index(self, name: str, requirement: Requirement) -> _ToBuild | _LeftOut:
        if pin := pinned_version(requirement):
            return _ToBuild(name, pin)
        rules = self._book.rules_for(name)
        if not requirement.specifier or rules.source:
            return _ToBuild(name, LATEST)
        files = files_in(indexes_in(self._context), rules.distribution, self._context.mirrors)
        listed = {file.version for file in files if not (file.is_wheel or file.yanked)}
        if not (newest := max(requirement.specifier.filter(listed), default=None)):
            return _LeftOut(Compiles.UNKNOWN)
        return _ToBuild(name, LATEST if newest == max(SpecifierSet().filter(listed)) else str(newest))

    def _from_source(self, line: Line, project: Project) -> _ToBuild | _LeftOut:
        source = project.source
        if isinstance(source, GitSource):
            if self._found.without_secrets(source.url) != without_credentials(source.url):
                return _LeftOut("compiles, but its URL may hold a token; add it by hand, with `source:`")
            keys = {"git": without_credentials(source.url), "ref": source.ref}
        elif source and "://" not in str(line.location) and Path(str(line.location)).is_dir():
            keys = {"path": os.path.relpath(source.path, self._context.matrix_folder)}
        else:
            return _LeftOut("compiles, but a matrix takes no archive; unpack it, and add it with `source: {path: DIR}`")
        if not project.name:
            return _LeftOut("compiles, but computes its name; add it by hand, with `source:`")
        if source.subdirectory:
            keys["subdirectory"] = source.subdirectory
        tag = re.fullmatch(r"v?(\d+(\.\d+)+(\.post\d+)?)", keys.get("ref", ""))
        version = (line.requirement and pinned_version(line.requirement)) or project.version or (tag and tag[1])
        if not version:
            self._matrix.notes.append(
                f"{project.name} computes its version, so it has 0; put in the one to give its wheel"
            )
        return _ToBuild(project.name, version or "0", keys)
