"""Finds the prebuilt wheel that `doctor` and `explain` can offer as a fix."""

import os
import shlex
from typing import NamedTuple

from packaging.requirements import Requirement

from wheelyard.config.recipe_book import RecipeBook
from wheelyard.install.prebuilt_search import PrebuiltChoice, PrebuiltSearch
from wheelyard.installer.machine import Machine
from wheelyard.installer.requests import COMMAND_LINE
from wheelyard.installer.requirement_files import RequirementSet
from wheelyard.installer.supplier import Request
from wheelyard.jobs.prebuilt import NONE, PrebuiltWheel, parse_source
from wheelyard.model.errors import InputError
from wheelyard.model.urls import Mirrors
from wheelyard.requirements.user_indexes import indexes_of
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context


class Advice(NamedTuple):
    wheel: PrebuiltWheel
    command: str

    def __str__(self) -> str:
        return f"`{self.command}` checks and installs {self.wheel.filename}, from {self.wheel.owner}"


class PrebuiltAdviser:
    """Asks only about packages that have a built-in recipe, as any other name may be private."""

    def __init__(self, python_with_pip: str | None, glibc: str | None) -> None:
        try:
            self._named = [parse_source(source) for source in os.environ.get("WHEELYARD_PREBUILT", "").split()]
        except ValueError as error:
            raise InputError(f"WHEELYARD_PREBUILT: {error}") from None
        self._book = RecipeBook()
        self._python_with_pip = python_with_pip
        self._glibc = glibc

    def advice_for(self, name: str, machine: Machine) -> Advice | None:
        if NONE in self._named or name not in self._book.names:
            return None
        context = Context(
            Cache.from_environment(), Mirrors(), indexes=indexes_of(RequirementSet(), self._python_with_pip)
        )
        choice = PrebuiltChoice.of(self._named, context)
        rules = self._book.rules_for(name)
        request = Request(COMMAND_LINE, rules.distribution, Requirement(rules.package))
        for wanted, wheel in PrebuiltSearch(choice, self._book, self._glibc, context).wheels(request, machine):
            option = ["--prebuilt", wheel.source] if wheel.source in choice.on_request else []
            return Advice(
                wheel, shlex.join(["wheelyard", "install", f"{rules.package}=={wanted.cell.version}", *option])
            )
        return None
