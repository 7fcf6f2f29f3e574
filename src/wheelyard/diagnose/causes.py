"""The causes of failure, and the phrases that show each, as causes.toml and the recipes' own give them."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from importlib.resources.abc import Traversable

_WILDCARD_REACH = 160
START_OF_NAME = re.compile(r"(?<![\w-])")


@dataclass(frozen=True)
class Phrase:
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
        found = self.pattern.finditer(text) if self.word in text else iter(())
        # Tested apart: a pattern that opens with a lookbehind is tried at every character.
        return (one for one in found if not self.text.startswith("^") or START_OF_NAME.match(text, one.start()))


@dataclass(frozen=True)
class Cause:
    id: str
    meaning: str
    fix: str
    machine: bool


@dataclass(frozen=True, eq=False)
class Sign:
    cause: Cause
    phrase: Phrase
    kind: str  # says, while_building, while_compiling or hints
    unless: tuple[Phrase, ...]
    only_with: tuple[Phrase, ...]
    in_warnings: bool


@cache
def _entries() -> list[dict[str, object]]:
    entries = _read(resources.files(__package__) / "causes.toml")
    for recipe in sorted(resources.files("wheelyard").joinpath("recipes").iterdir(), key=lambda folder: folder.name):
        for entry in _read(recipe / "causes.toml"):
            entries.insert([one["id"] for one in entries].index(entry["before"]), entry)
    return entries


def _read(file: Traversable) -> list[dict[str, object]]:
    return list(tomllib.loads(file.read_text(encoding="utf-8"))["cause"]) if file.is_file() else []


@cache
def causes() -> dict[str, Cause]:
    described = [entry for entry in _entries() if "meaning" in entry]
    return {
        str(one["id"]): Cause(str(one["id"]), str(one["meaning"]), str(one["fix"]), "machine" in one)
        for one in described
    }


@cache
def signs() -> list[Sign]:
    """The most telling first."""

    def phrases(entry: dict[str, object], key: str) -> tuple[Phrase, ...]:
        texts = entry.get(key)
        return tuple(map(Phrase, texts)) if isinstance(texts, list) else ()

    found = [
        Sign(
            causes()[str(entry["id"])],
            phrase,
            kind,
            phrases(entry, "unless"),
            phrases(entry, "only_with"),
            "in_warnings" in entry,
        )
        for entry in _entries()
        for kind in ("says", "while_building", "while_compiling", "hints")
        for phrase in phrases(entry, kind)
    ]
    return sorted(found, key=lambda sign: sign.kind == "hints")


def _as_regex(text: str) -> str:
    def choice(piece: str) -> str:
        return f"(?:{'|'.join(map(_plain, piece[1:-1].split('|')))})" if piece.startswith("{") else _plain(piece)

    return "".join(map(choice, re.split(r"(\{.*?\})", text, flags=re.DOTALL)))


def _plain(text: str) -> str:
    return "".join({" ": r"\s{1,200}+", "#": r"\d{1,12}+"}.get(char) or re.escape(char) for char in text)
