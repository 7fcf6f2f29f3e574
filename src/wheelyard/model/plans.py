"""A plan: the matrix with everything resolved, set against the store."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

from wheelyard import __version__
from wheelyard.model.cells import Cell, Channel
from wheelyard.model.digests import digest_of
from wheelyard.model.recipes import Recipe
from wheelyard.model.records import Inputs
from wheelyard.model.sources import Mirrors, Source
from wheelyard.model.wheel_names import WheelIdentity


class State(StrEnum):
    MISSING = "missing"
    PUBLISHED = "published"
    FAILED = "failed"
    STALE = "stale"


Builder = Literal["native", "cibuildwheel"]


@dataclass(frozen=True)
class Container:
    """For the cibuildwheel builder."""

    engine: str | None = None
    image: str | None = None
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Job:
    """Cells that differ only in Python. One runner builds them, and compiles their kernels once."""

    package: str
    version: str
    cuda: str
    torch: str
    arch: str
    pythons: tuple[str, ...]
    gpus: tuple[str, ...]
    build_number: int
    source: Source
    recipe: Recipe
    require_gpu_test: bool = False
    builder: Builder = "native"
    container: Container = Container()
    runner: tuple[str, ...] = ()  # GitHub's labels
    gpu_runner: tuple[str, ...] = ()
    cpu_hours: float = 0  # an estimate
    shards: int = 1
    origin: str = ""  # the file and line that asked for this version

    @property
    def id(self) -> str:
        return self.cell_for(self.pythons[0]).job_id

    @property
    def channel(self) -> Channel:
        return Channel(self.cuda, self.torch)

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(map(self.cell_for, self.pythons))

    def cell_for(self, python: str) -> Cell:
        return Cell(self.package, self.version, self.cuda, self.torch, python, self.arch)

    @property
    def inputs(self) -> Inputs:
        gpus = () if self.recipe.kernels is False else self.gpus
        return Inputs(self.source.identity, self.recipe.digest, gpus, self.build_number)

    @property
    def attempt(self) -> str:
        """Wider than `inputs`: a new way to import, or a new wheelyard, stales no wheel but may mend a failure."""
        return digest_of([self.inputs, self.recipe.usage, self.recipe.kernels, self.recipe.smoke, __version__])

    @property
    def identity(self) -> WheelIdentity:
        recipe = self.recipe
        return WheelIdentity.of(recipe.distribution, self.version, self.channel, self.build_number, recipe.label)


@dataclass(frozen=True)
class PlannedCell:
    cell: Cell
    state: State
    reason: str | None = None  # why it failed or is stale, that it is yanked, or which build it replaces


@dataclass(frozen=True)
class Skip:
    """A combination that cannot exist or is not wanted."""

    cell: Cell
    reason: str


@dataclass(frozen=True)
class Plan:
    cells: tuple[PlannedCell, ...]
    skipped: tuple[Skip, ...]
    jobs: tuple[Job, ...]  # each with only the Pythons that are still to build
    notes: tuple[str, ...]
    mirrors: Mirrors
    unreachable: tuple[str, ...] = ()  # indexes that could not be asked for new torch builds
