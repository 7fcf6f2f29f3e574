"""The matrix and the store that a command works on."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.model.errors import InputError
from wheelyard.model.sources import parse_url

if TYPE_CHECKING:
    from wheelyard.config.matrix import Matrix
    from wheelyard.config.recipes import RecipeRules
    from wheelyard.model.places import Places
    from wheelyard.model.plans import Plan
    from wheelyard.plan.planner import PlanOptions
    from wheelyard.store.ledger import Ledger
    from wheelyard.system.context import Context

DEFAULT_MATRIX = Path("matrix.yaml")


@dataclass
class Yard:
    """Each is opened only when asked for."""

    matrix_file: Path | None
    store_place: str | None
    single_writer: bool = False

    @property
    def has_matrix(self) -> bool:
        return bool(self.matrix_file) or DEFAULT_MATRIX.exists()

    @cached_property
    def matrix(self) -> "Matrix":
        from wheelyard.config.matrix import read_matrix

        return read_matrix(self.matrix_file or DEFAULT_MATRIX)

    @cached_property
    def places(self) -> "Places":
        """The matrix's `url` and `single_writer` are those of its own store, and of no other."""
        from wheelyard.model.places import Places
        from wheelyard.store.places import resolve_place

        places = Places()
        if "matrix" in vars(self):  # it has been read already
            places = self.matrix.places
        elif self.has_matrix:
            from wheelyard.config.matrix import read_places

            try:
                places = read_places(self.matrix_file or DEFAULT_MATRIX)
            except InputError:
                if self.matrix_file or not self.store_place:  # else it is only a file that lies in this folder
                    raise
        if self.store_place and resolve_place(self.store_place) != places.store:
            return Places(self.store_place, mirrors=places.mirrors)
        return places

    @cached_property
    def ledger(self) -> "Ledger":
        from wheelyard.store.ledger import Ledger
        from wheelyard.store.places import open_store

        _stated_url()  # a bad one is said before anything is written
        return Ledger(open_store(self.places.store, self.single_writer or self.places.single_writer))

    def existing_ledger(self) -> "Ledger":
        """A mistyped place must not pass for a healthy, empty store."""
        from wheelyard.store.layout import FILES, RECORDS

        if not (self.ledger.store.keys(RECORDS) or self.ledger.store.keys(FILES)):
            raise InputError(f"nothing is published at {self.ledger.store.url}; check --store or the matrix's `store`")
        return self.ledger

    def rules_for(self, name: str) -> "RecipeRules":
        """The matrix's rules for a package, or for one that it lacks, the recipe's."""
        from wheelyard.config.recipes import RecipeBook

        if not self.has_matrix:
            return RecipeBook().rules_for(name)
        package = self.matrix.package_named(name)
        return package.rules if package else self.matrix.book.rules_for(name)

    @property
    def store_url(self) -> str:
        return _stated_url() or self.places.url or self.ledger.store.url

    def context(self) -> "Context":
        from wheelyard.system.cache import Cache
        from wheelyard.system.context import Context

        return Context(Cache.from_environment(), self.places.mirrors)

    def plan(self, options: "PlanOptions") -> "Plan":
        from wheelyard.plan.planner import make_plan

        plan = make_plan(self.matrix, self.ledger.of_project, options, self.context())
        for problem in plan.unreachable:
            click.echo(f"warning: {problem}", err=True)
        return plan


def _stated_url() -> str | None:
    url = os.environ.get("WHEELYARD_URL", "").rstrip("/")
    try:
        return url if not url or url.startswith("file://") else parse_url(url)
    except ValueError as error:
        raise InputError(f"WHEELYARD_URL: {error}") from None
