"""The matrix and the store that a command works on."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.model.errors import InputError

if TYPE_CHECKING:
    from wheelyard.config.matrix import Matrix
    from wheelyard.config.recipes import RecipeRules
    from wheelyard.model.plans import Plan
    from wheelyard.plan.planner import PlanOptions
    from wheelyard.store.ledger import Ledger
    from wheelyard.system.context import Context

DEFAULT_MATRIX = Path("matrix.yaml")


@dataclass
class Project:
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
    def ledger(self) -> "Ledger":
        from wheelyard.store.ledger import Ledger
        from wheelyard.store.places import open_store

        if self.store_place or not self.has_matrix:
            return Ledger(open_store(self.store_place or "wheelhouse", self.single_writer))
        return Ledger(open_store(self.matrix.store, self.single_writer or self.matrix.single_writer))

    def existing_ledger(self) -> "Ledger":
        """A mistyped place must not pass for a healthy, empty store."""
        if not (self.ledger.store.keys("records/") or self.ledger.store.keys("files/")):
            raise InputError(f"nothing is published at {self.ledger.store.url}; check --store or the matrix's `store`")
        return self.ledger

    def rules_for(self, name: str) -> "RecipeRules":
        """The matrix's rules for a package, or for one that it lacks, the recipe's."""
        from wheelyard.config.recipes import RecipeBook

        package = self.matrix.package_named(name) if self.has_matrix else None
        return package.rules if package else RecipeBook().rules_for(name)

    @property
    def store_url(self) -> str:
        """The matrix's `url` is that of the matrix's store, and of no other."""
        own_store = self.has_matrix and (not self.store_place or self.store_place == self.matrix.store)
        stated = os.environ.get("WHEELYARD_URL", "").rstrip("/") or (self.matrix.url if own_store else None)
        return stated or self.ledger.store.url

    def context(self) -> "Context":
        from wheelyard.model.sources import Mirrors
        from wheelyard.system.cache import Cache
        from wheelyard.system.context import Context

        return Context(Cache.from_environment(), self.matrix.mirrors if self.has_matrix else Mirrors())

    def plan(self, options: "PlanOptions") -> "Plan":
        from wheelyard.plan.planner import make_plan

        plan = make_plan(self.matrix, self.ledger.of_project, options, self.context())
        for problem in plan.unreachable:
            click.echo(f"warning: {problem}", err=True)
        return plan

    def plan_of_everything(self) -> "Plan":
        """As if the store were empty."""
        from wheelyard.plan.planner import PlanOptions, make_plan

        return make_plan(self.matrix, lambda project: (), PlanOptions(), self.context())
