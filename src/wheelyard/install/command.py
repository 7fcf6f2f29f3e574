"""Sets up the pipeline for `wheelyard install`. The builder's libraries are slow, so they load only if needed."""

import os
import shlex
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from wheelyard.installer.catalog import Catalog
from wheelyard.installer.gpu_detection import NO_GPU, has_driver
from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.pipeline import Sources
from wheelyard.installer.requests import COMMAND_LINE, is_project_folder, parse_argument
from wheelyard.installer.requirement_files import Line, RequirementSet, read_requirements
from wheelyard.installer.supplier import Request
from wheelyard.model.errors import InputError
from wheelyard.model.reports import Reporter
from wheelyard.model.urls import Mirrors

if TYPE_CHECKING:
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


def requirements_of(packages: Sequence[str], files: Sequence[Path], build: BuildOptions) -> RequirementSet:
    variables = dict(map(_variable, build.variables))
    options = " ".join(f"--config-settings={shlex.quote(setting)}" for setting in build.config_settings)
    if (variables or options) and not (packages and build.is_allowed):
        raise InputError("--env and --config-settings are for the packages on the command line, with --build")
    from_files = read_requirements(files)
    named = []
    for package in packages:
        line = parse_argument(package)
        if build.is_allowed and not line.location and is_project_folder(package):
            # Either guess could build code that the user did not mean to run.
            raise InputError(
                f"{package} is both a folder here and a package's name. "
                f"Write ./{package} for the folder, or '{package}>0' for the package"
            )
        named.append(replace(line, options=f"{line.options} {options}".strip(), variables=variables))
    return replace(from_files, lines=[*named, *from_files.lines])


def require_gpu_for_builds(requirements: RequirementSet) -> None:
    """Refuses at once what is sure to need a build for an unknown GPU. Reading the environment takes seconds."""
    recipes = {folder.name for folder in (resources.files("wheelyard") / "recipes").iterdir()}
    if any(line.name in recipes and line.origin == COMMAND_LINE for line in requirements.lines) and not has_driver():
        raise InputError(NO_GPU)


def sources_for(
    found: RequirementSet, index: str | None, build: BuildOptions, report: Reporter, environment: Environment
) -> Sources:
    catalog = Catalog(index) if index else None
    sorter = _LazySorter(found, environment, build, report)
    if not build.is_allowed:
        return Sources(catalog, sorter, advice=". Add --build to build it here")
    from wheelyard.install.local_builds import LocalBuilds
    from wheelyard.system.resources import limits_of

    limits = limits_of(build.cores, build.memory)
    local_builds = LocalBuilds(environment, sorter.loaded.book, limits, sorter.loaded.context, report)
    return Sources(catalog, sorter, [local_builds])


@dataclass(frozen=True)
class _LazySorter:
    """Loads the SourceSorter on first use, which an install of only the store's wheels never needs."""

    requirements: RequirementSet
    environment: Environment
    build: BuildOptions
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
        return SourceSorter(self.environment, book, self.build.is_allowed, context, self.report)

    def request_for(self, lines: Sequence[Line], machine: Machine) -> list[Request | None]:
        return self.loaded.request_for(lines, machine)

    def compiled_names(self) -> Set[str]:
        return self.loaded.compiled_names()


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name.isidentifier() or not (has_value or name in os.environ):
        raise InputError(f"--env {name} is not a variable that is set; write it like NAME=VALUE")
    return name, value if has_value else os.environ[name]
