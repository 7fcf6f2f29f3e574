"""Reads the known causes of failure, and the phrases that show each, from our causes.toml and the recipes' own."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

_WILDCARD_REACH = 160
_CHARACTER_PATTERNS = {" ": r"\s{1,200}+", "#": r"\d{1,12}+"}
START_OF_NAME = re.compile(r"(?<![\w-])")


@dataclass(frozen=True)
class Phrase:
    """A text to look for in a log, in the syntax that causes.toml describes."""

    text: str

    @cached_property
    def word(self) -> str:
        """A word that every match holds. Looking for it first is what makes a long log quick."""
        return str(max(re.split(r"\{.*?\}|[\s*#^]", self.text, flags=re.DOTALL), key=len))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        # Each wildcard is bounded and never tried twice, so the time is linear in the log.
        first, *rest = map(_as_regex, self.text.removeprefix("^").split("*"))
        return re.compile(first + "".join(f"(?>[^\\n]{{0,{_WILDCARD_REACH}}}?{part})" for part in rest))

    def matches(self, text: str) -> Iterator[re.Match[str]]:
        if self.word not in text:
            return
        for match in self.pattern.finditer(text):
            # `^` is not in the pattern, because one that opens with a lookbehind is tried at every character.
            if not self.text.startswith("^") or START_OF_NAME.match(text, match.start()):
                yield match

    def is_in(self, text: str) -> bool:
        return any(self.matches(text))


@dataclass(frozen=True)
class Cause:
    id: str
    meaning: str
    fix: str
    machine: bool


@dataclass(frozen=True, eq=False)
class Sign:
    """A phrase that points to a cause, with the conditions under which it counts."""

    cause: Cause
    phrase: Phrase
    kind: str  # says, while_building, while_compiling or hints
    unless: tuple[Phrase, ...]
    only_with: tuple[Phrase, ...]
    in_warnings: bool


@cache
def _entries() -> list[dict[str, Any]]:
    entries = _read(resources.files(__package__) / "causes.toml")
    for recipe in sorted(resources.files("wheelyard").joinpath("recipes").iterdir(), key=lambda folder: folder.name):
        for recipe_entry in _read(recipe / "causes.toml"):
            ids = [entry["id"] for entry in entries]
            entries.insert(ids.index(recipe_entry["before"]), recipe_entry)
    return entries


def _read(file: Traversable) -> list[dict[str, Any]]:
    return list(tomllib.loads(file.read_text(encoding="utf-8"))["cause"]) if file.is_file() else []


@cache
def causes() -> dict[str, Cause]:
    return {
        entry["id"]: Cause(entry["id"], entry["meaning"], entry["fix"], machine="machine" in entry)
        for entry in _entries()
        if "meaning" in entry
    }


@cache
def signs() -> list[Sign]:
    """Returns every sign, the most telling first: in the order of causes.toml, but with the hints last."""
    all_signs = [
        Sign(
            cause=causes()[entry["id"]],
            phrase=phrase,
            kind=kind,
            unless=_phrases(entry, "unless"),
            only_with=_phrases(entry, "only_with"),
            in_warnings="in_warnings" in entry,
        )
        for entry in _entries()
        for kind in ("says", "while_building", "while_compiling", "hints")
        for phrase in _phrases(entry, kind)
    ]
    return sorted(all_signs, key=lambda sign: sign.kind == "hints")


def _phrases(entry: dict[str, Any], key: str) -> tuple[Phrase, ...]:
    return tuple(Phrase(text) for text in entry.get(key, ()))


def _as_regex(text: str) -> str:
    """Translates a part of a phrase that has no wildcard."""
    regex = ""
    for piece in re.split(r"(\{.*?\})", text, flags=re.DOTALL):
        if piece.startswith("{"):
            choices = "|".join(_escaped(choice) for choice in piece[1:-1].split("|"))
            regex += f"(?:{choices})"
        else:
            regex += _escaped(piece)
    return regex


def _escaped(text: str) -> str:
    return "".join(_CHARACTER_PATTERNS.get(char, re.escape(char)) for char in text)
