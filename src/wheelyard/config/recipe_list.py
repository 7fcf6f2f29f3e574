"""Summarises each recipe and the cells that the sweep has built with it, for `wheelyard recipes` and the docs."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from wheelyard.config.keys import RecipeFile
from wheelyard.config.recipe_book import RecipeBook, RecipeRules
from wheelyard.model.axes import NO_TORCH, as_version, python_order
from wheelyard.model.text import counted
from wheelyard.system.files import write_whole

HEADINGS = ("recipe", "version", "CPU-hours", "built for", "what has been run")
_SWEEP_FILE = "sweep.json"


@dataclass(frozen=True)
class SweptCell:
    version: str
    torch: str
    cuda: str
    python: str
    result: str
    attempt: str  # the digest of all that could change the result


def read_sweep(recipe_folder: Path) -> list[SweptCell]:
    path = recipe_folder / _SWEEP_FILE
    return [SweptCell(**cell) for cell in json.loads(path.read_bytes())] if path.exists() else []


def write_sweep(recipe_folder: Path, cells: Iterable[SweptCell]) -> None:
    lines = sorted(f"  {json.dumps(vars(cell))}" for cell in cells)
    write_whole(recipe_folder / _SWEEP_FILE, ("[\n" + ",\n".join(lines) + "\n]\n").encode())


class SweptVersion(TypedDict):
    version: str
    cpu_hours: float | None  # a rule may give a version its own
    built_for: str
    result: str


@dataclass(frozen=True)
class RecipeSummary:
    name: str
    distribution: str
    links_torch: bool
    cpu_hours: float | None  # for one GPU target
    has_smoke_test: bool
    verified: list[SweptVersion]

    @classmethod
    def of(cls, name: str, recipe: RecipeFile, swept: Iterable[SweptCell]) -> "RecipeSummary":
        groups = defaultdict(list)
        for cell in sorted(swept, key=lambda cell: (as_version(cell.version), cell.result)):
            groups[cell.version, cell.result].append(cell)
        rules = RecipeRules.of(name, [recipe])
        verified = [
            SweptVersion(
                version=version,
                cpu_hours=rules.recipe_for({"package": name, "version": version}).cpu_hours,
                built_for=_axes_of(cells),
                result=f"{result}: {counted(len(cells), 'cell')}",
            )
            for (version, result), cells in groups.items()
        ]
        return cls(
            name=name,
            distribution=recipe.distribution or name,
            links_torch=recipe.torch != NO_TORCH,
            cpu_hours=recipe.cpu_hours,
            has_smoke_test=bool(recipe.smoke),
            verified=verified,
        )

    @property
    def rows(self) -> list[tuple[str, ...]]:
        if not self.verified:
            return [(self.name, "", _hours_text(self.cpu_hours), "", "Not in a sweep yet")]
        return [
            (self.name, swept["version"], _hours_text(swept["cpu_hours"]), swept["built_for"], swept["result"])
            for swept in self.verified
        ]


def summaries_of(book: RecipeBook) -> list[RecipeSummary]:
    return [RecipeSummary.of(name, book.recipes[name], read_sweep(book.folders[name])) for name in sorted(book.recipes)]


def markdown_table(summaries: list[RecipeSummary]) -> list[str]:
    headings = [heading[0].upper() + heading[1:] for heading in HEADINGS]
    separator = "|---" * len(HEADINGS) + "|"
    rows = [_markdown_row(row) for summary in summaries for row in summary.rows]
    return [_markdown_row(headings), separator, *rows]


def _hours_text(hours: float | None) -> str:
    return f"{hours:g}" if hours else ""


def _markdown_row(columns: Iterable[str]) -> str:
    return f"| {' | '.join(columns)} |"


def _axes_of(cells: list[SweptCell]) -> str:
    torches = sorted({cell.torch for cell in cells} - {NO_TORCH}, key=as_version)
    cudas = sorted({cell.cuda for cell in cells}, key=as_version)
    pythons = sorted({cell.python for cell in cells}, key=python_order)
    channels = f"torch {', '.join(torches)}" if torches else f"CUDA {', '.join(cudas)}"
    return f"{channels}; Python {', '.join(pythons)}"
