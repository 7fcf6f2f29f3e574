"""Sets up the pipeline for `wheelyard install`. The builder's libraries are slow, so they load only if needed."""

import importlib
import os
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from wheelyard.installer.catalog import Catalog, NoStoreError
from wheelyard.installer.gpu_detection import NO_GPU, has_driver
from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.pipeline import Sources
from wheelyard.installer.requests import COMMAND_LINE, is_project_folder, parse_argument
from wheelyard.installer.requirement_files import Line, RequirementSet
from wheelyard.installer.supplier import Candidate, Request, Supplier
from wheelyard.jobs.prebuilt import NONE
from wheelyard.model.errors import InputError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.text import counted
from wheelyard.model.urls import Mirrors
from wheelyard.requirements.files import read_to_install

if TYPE_CHECKING:
    from wheelyard.install.plain_index import PlainIndex
    from wheelyard.install.sorting import SourceSorter
    from wheelyard.system.processes import SandboxOptions


@dataclass(frozen=True)
class BuildOptions:
    is_allowed: bool
    recipes: Path | None
    config_settings: Sequence[str]  # each as KEY=VALUE, for the packages on the command line
    variables: Sequence[str]  # each as NAME=VALUE, or NAME for the user's own value
    cores: int | None
    memory: int | None
    sandbox: "SandboxOptions"


def requirements_of(
    packages: Sequence[str], editables: Sequence[str], files: Sequence[Path], build: BuildOptions, report: Reporter
) -> RequirementSet:
    variables = dict(map(_variable, build.variables))
    options = " ".join(f"--config-settings={shlex.quote(setting)}" for setting in build.config_settings)
    if (variables or options) and not ((packages or editables) and build.is_allowed):
        raise InputError("--env and --config-settings are for the packages on the command line, with --build")
    named = []
    for package in packages:
        line = parse_argument(package)
        if build.is_allowed and not line.location and is_project_folder(package):
            # Either guess could build code that the user did not mean to run.
            raise InputError(
                f"{package} is both a folder here and a package's name. "
                f"Write ./{package} for the folder, or '{package}>0' for the package"
            )
        named.append(line)
    named += [parse_argument(editable, is_editable=True) for editable in editables]
    named = [replace(line, options=f"{line.options} {options}".strip(), variables=variables) for line in named]
    found = RequirementSet(named)
    for path in files:
        dependencies = read_to_install(path)
        found += dependencies.requirements
        if for_conda := dependencies.conda_packages:
            count = counted(len(for_conda), "package")
            report(Notice(f"only the `pip:` list of {path} is installed. It leaves {count} to conda"))
    return found


def require_gpu_for_builds(requirements: RequirementSet) -> None:
    """Refuses at once what is sure to need a build for an unknown GPU. Reading the environment takes seconds."""
    recipes = {folder.name for folder in (resources.files("wheelyard") / "recipes").iterdir()}
    if any(line.name in recipes and line.origin == COMMAND_LINE for line in requirements.lines) and not has_driver():
        raise InputError(NO_GPU)


def loading_meanwhile(sources: Callable[[Environment], Sources]) -> Callable[[Environment], Sources]:
    """Starts to import the suppliers' libraries, so that they load while another process reads the environment."""
    loading = threading.Thread(target=importlib.import_module, args=["wheelyard.install.prebuilt_wheels"])
    loading.start()

    def once_loaded(environment: Environment) -> Sources:
        loading.join()
        return sources(environment)

    return once_loaded


@dataclass(frozen=True)
class Places:
    """Where the user has said to look for wheels."""

    index: str | None
    prebuilt: Sequence[str]


def sources_for(
    found: RequirementSet,
    places: Places,
    build: BuildOptions,
    dry_run: bool,
    report: Reporter,
    environment: Environment,
) -> Sources:
    catalog, plain_index = _open_index(places.index, found, report)
    named = [*([plain_index.url] if plain_index else []), *(source for source in places.prebuilt if source != NONE)]
    takes_prebuilt = bool(named) or NONE not in places.prebuilt
    sorter = _LazySorter(found, environment, build, takes_prebuilt, plain_index, report)
    private = set(catalog.projects.values()) if catalog else set(plain_index.wheels if plain_index else ())

    def prebuilt_wheels() -> Supplier:
        from wheelyard.install.prebuilt_search import PrebuiltChoice
        from wheelyard.install.prebuilt_trials import PrebuiltTrial
        from wheelyard.install.prebuilt_wheels import PrebuiltWheels

        context = sorter.loaded.context
        # Someone with an index of their own may have private names, which no public source must hear.
        choice = PrebuiltChoice(named, private=private) if places.index else PrebuiltChoice.of(named, context)
        trial = PrebuiltTrial(environment, not dry_run, context, report)
        return PrebuiltWheels(choice, trial, sorter.loaded.book, build.is_allowed, report)

    suppliers: list[Supplier] = [_LazySupplier(prebuilt_wheels)] if takes_prebuilt else []
    if not build.is_allowed:
        return Sources(catalog, sorter, suppliers, advice=". Add --build to build it here")
    from wheelyard.install.local_builds import LocalBuilds
    from wheelyard.system.resources import limits_of

    limits = limits_of(build.cores, build.memory)
    store_url = catalog.url if catalog else None
    local_builds = LocalBuilds(environment, sorter.loaded.book, store_url, limits, sorter.loaded.context, report)
    return Sources(catalog, sorter, [*suppliers, local_builds])


def _open_index(
    index: str | None, found: RequirementSet, report: Reporter
) -> "tuple[Catalog | None, PlainIndex | None]":
    """Returns the store that `--index` names, or else the plain index."""
    if not index:
        return None, None
    try:
        return Catalog(index), None
    except NoStoreError as error:
        from wheelyard.install.plain_index import PlainIndex

        plain = PlainIndex.listing(index if "://" in index else Path(index).absolute().as_uri(), found.lines)
        # With a mistyped URL, a private name would be left to the installer, which could find a stranger's package.
        if not plain.wheels:
            raise InputError(f"{error}. Nor is it an index with any of these packages. Check --index") from None
        report(Notice(f"{error}. It is read as a plain index"))
        return None, plain


@dataclass(frozen=True)
class _LazySupplier(Supplier):
    """Loads a supplier when it is first asked for a wheel. It must have nothing left to do after `offer`."""

    load: Callable[[], Supplier]

    @cached_property
    def _loaded(self) -> Supplier:
        return self.load()

    def offer(self, requests: Sequence[Request], machine: Machine, supplied: Set[str]) -> Mapping[str, Candidate | str]:
        return self._loaded.offer(requests, machine, supplied) if requests else {}


@dataclass(frozen=True)
class _LazySorter:
    """Loads the SourceSorter on first use, which an install of only the store's wheels never needs."""

    requirements: RequirementSet
    environment: Environment
    build: BuildOptions
    takes_prebuilt: bool
    plain_index: "PlainIndex | None"
    report: Reporter

    @cached_property
    def loaded(self) -> "SourceSorter":
        from wheelyard.config.recipe_book import RecipeBook
        from wheelyard.install.sorting import SourceSorter
        from wheelyard.requirements.user_indexes import indexes_of, main_index_of
        from wheelyard.system.cache import Cache
        from wheelyard.system.processes import Context

        python_with_pip = self.environment.interpreter if self.environment.pip_version else None
        indexes = indexes_of(self.requirements, python_with_pip)
        mirrors = Mirrors(pypi=main_index_of(indexes))
        context = Context(Cache.from_environment(), mirrors, sandbox=self.build.sandbox, indexes=indexes)
        book = RecipeBook(self.build.recipes)
        listed = set(self.plain_index.wheels if self.plain_index else ())
        may_build = self.build.is_allowed
        return SourceSorter(self.environment, book, may_build, self.takes_prebuilt, listed, context, self.report)

    def request_for(self, lines: Sequence[Line], machine: Machine) -> list[Request | None]:
        return self.loaded.request_for(lines, machine)

    def projects_in(self, line: Line) -> Sequence[Line]:
        if line.location:
            return self.loaded.projects_in(line)
        if self.plain_index and line.name not in self.loaded.compiled_names():
            return [self.plain_index.pinned(line, self.environment)]
        return [line]

    def compiled_names(self) -> Set[str]:
        return self.loaded.compiled_names()


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name.isidentifier() or not (has_value or name in os.environ):
        raise InputError(f"--env {name} is not a variable that is set; write it like NAME=VALUE")
    return name, value if has_value else os.environ[name]
