"""The recipes at a glance, for `wheelyard recipes` and the docs."""

from dataclasses import dataclass

from wheelyard.config.keys import RecipeFile
from wheelyard.config.recipe_book import RecipeBook

HEADINGS = ("recipe", "version", "CPU-hours", "built for", "what has been run")


@dataclass(frozen=True)
class RecipeSummary:
    name: str
    distribution: str
    links_torch: bool
    cpu_hours: float | None  # for one GPU target
    has_smoke_test: bool
    verified: list[dict[str, str]]

    @classmethod
    def of(cls, name: str, recipe: RecipeFile) -> "RecipeSummary":
        verified = [dict(entry) for entry in recipe.verified]
        return cls(name, recipe.distribution or name, not recipe.torch, recipe.cpu_hours, bool(recipe.smoke), verified)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        hours = f"{self.cpu_hours:g}" if self.cpu_hours else ""
        rows = [(self.name, one["version"], hours, one["built_for"], one["result"]) for one in self.verified]
        return [*rows] or [(self.name, "", hours, "", "Not run")]


def summaries_of(book: RecipeBook) -> list[RecipeSummary]:
    return [RecipeSummary.of(name, recipe) for name, recipe in sorted(book.recipes.items())]


def markdown_table(summaries: list[RecipeSummary]) -> list[str]:
    headings = [heading[0].upper() + heading[1:] for heading in HEADINGS]
    rows = [f"| {' | '.join(row)} |" for row in (headings, *(row for one in summaries for row in one.rows))]
    return [rows[0], "|---" * len(HEADINGS) + "|", *rows[1:]]
