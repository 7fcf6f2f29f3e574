"""`wheelyard install`: sets the pipeline up. The builder's libraries are slow, so they load only if needed."""

import os
import shlex
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from wheelyard.installer.catalog import Catalog
from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.pipeline import Sources
from wheelyard.installer.requests import command_line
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
    options = shlex.join(f"--config-settings={setting}" for setting in build.config_settings)
    if (variables or options) and not (packages and build.is_allowed):
        raise InputError("--env and --config-settings are for the packages on the command line, with --build")
    found = read_requirements(files)
    named = map(command_line, packages)
    found.lines[:0] = [
        replace(line, options=f"{line.options} {options}".strip(), variables=variables) for line in named
    ]
    return found


def sources_for(
    found: RequirementSet, index: str | None, build: BuildOptions, report: Reporter, environment: Environment
) -> Sources:
    catalog, sorter = Catalog(index) if index else None, _LazySorter(found, environment, build, report)
    if not build.is_allowed:
        return Sources(catalog, sorter, advice=". Add --build to build it here")
    from wheelyard.install.local_builds import LocalBuilds
    from wheelyard.system.resources import limits_of

    limits = limits_of(build.cores, build.memory)
    return Sources(
        catalog, sorter, [LocalBuilds(environment, sorter.loaded.book, limits, sorter.loaded.context, report)]
    )


@dataclass(frozen=True)
class _LazySorter:
    found: RequirementSet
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

        environment, build = self.environment, self.build
        indexes = indexes_of(self.found, environment.interpreter if environment.pip_version else None)
        mirrors = Mirrors(pypi=main_index_of(indexes))
        context = Context(Cache.from_environment(), mirrors, sandbox=build.sandbox, indexes=indexes)
        return SourceSorter(environment, RecipeBook(build.recipes), build.is_allowed, context, self.report)

    def request_for(self, lines: Sequence[Line], machine: Machine) -> list[Request | None]:
        return self.loaded.request_for(lines, machine)

    def compiled_names(self) -> Set[str]:
        return self.loaded.compiled_names()


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name.isidentifier() or not (has_value or name in os.environ):
        raise InputError(f"--env {name} is not a variable that is set; write it like NAME=VALUE")
    return name, value if has_value else os.environ[name]
