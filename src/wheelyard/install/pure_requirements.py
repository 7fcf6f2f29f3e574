"""Lets a local build have the requirements that exist only as an sdist with nothing to compile, as pip would."""

from collections.abc import Iterator, Set
from dataclasses import replace

from wheelyard.installer.requirement_files import parse_line
from wheelyard.jobs.recipes import Recipe
from wheelyard.model.cells import Cell
from wheelyard.model.platforms import known_platforms
from wheelyard.plan.requirements import RequirementResolver
from wheelyard.requirements.classifier import Classifier
from wheelyard.sources.facts import Compiles, SourceFacts, facts_of_sdist

_MOST_PURE_SDISTS = 32


def with_pure_sdists(
    cell: Cell, recipe: Recipe, facts: SourceFacts, supplied: Set[str], installed: Set[str], classifier: Classifier
) -> tuple[Recipe, str | None]:
    """Returns the recipe with those under `pure_sdists`, and why its requirements still cannot be met, if so."""
    build = known_platforms().build_for(cell.channel, cell.arch)
    while True:
        resolver = RequirementResolver(supplied, classifier.context)
        (reason,) = resolver.reasons_against([cell], recipe, facts, build, installed)
        known = recipe.usage.pure_sdists
        pure = {name: own for name, own in _pure_among(resolver.without_wheels, classifier) if name not in known}
        if not (reason and pure) or len(known) > _MOST_PURE_SDISTS:
            return recipe, reason
        recipe = replace(recipe, usage=replace(recipe.usage, pure_sdists=(*known, *pure)))
        theirs = (text for own in pure.values() for text in own.mentions if "extra" not in text)
        facts = replace(facts, requires=[*facts.requires, *theirs])


def _pure_among(requirements: list[str], classifier: Classifier) -> Iterator[tuple[str, SourceFacts]]:
    for line in (parse_line(text, "") for text in requirements):
        if sdist := next((file for file in classifier.newest_files(line) if not file.is_wheel), None):
            facts = facts_of_sdist(sdist, classifier.context)
            if facts.compiles is Compiles.NOTHING:
                yield str(line.name), facts
