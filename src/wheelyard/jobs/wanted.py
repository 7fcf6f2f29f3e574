"""What a matrix asks for. A store keeps it, so that its site can show what is missing, and why a cell is not built."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from wheelyard.jobs.records import StoredChannel
from wheelyard.model.axes import Selection, as_version, torch_order
from wheelyard.model.cells import Cell

_PROJECT = re.compile(r"[a-z0-9-]+")


@dataclass(frozen=True, kw_only=True)
class WantedCells:
    """Cells that differ only in their Python, and that are either all wanted or all left out for one reason."""

    project: str
    package: str
    version: str
    channel: StoredChannel
    arch: str
    pythons: tuple[str, ...]
    skip_reason: str | None = None
    build_number: int = 1  # an earlier build does not fill them
    attempt: str = ""  # a failure of any other attempt will be tried again

    def __post_init__(self) -> None:
        """Rejects values that no page could be named after, or sorted by."""
        if not _PROJECT.fullmatch(self.project):
            raise ValueError(f"{self.project!r} is not a project's name")
        for value in (self.version, self.channel.cuda, *self.pythons):
            as_version(value)
        torch_order(self.channel.torch)

    @property
    def cells(self) -> list[Cell]:
        return [Cell(self.package, self.version, self.channel, python, self.arch) for python in self.pythons]


@dataclass(frozen=True)
class Wanted:
    """What one plan found of its matrix. It says nothing of the cells that its selectors left out."""

    groups: tuple[WantedCells, ...] = ()
    selectors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unplanned: tuple[str, ...] = ()  # packages whose index could not be reached

    def merged_with(self, earlier: Iterable[WantedCells]) -> tuple[WantedCells, ...]:
        """Returns these groups, and what an earlier plan said of the cells that this one did not look at."""
        selection = Selection(self.selectors)
        groups = list(self.groups)
        for group in earlier:
            kept = [cell for cell in group.cells if cell.package in self.unplanned or not selection.admits(cell.axes)]
            if kept:
                groups.append(replace(group, pythons=tuple(cell.python for cell in kept)))
        return tuple(sorted(groups, key=_order))


def _order(group: WantedCells) -> tuple[object, ...]:
    return group.project, group.version, group.channel.name, group.arch, group.pythons
