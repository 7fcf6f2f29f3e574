"""Ways to pick values on an axis, and cells in a matrix."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelyard.model.axes import as_version

LATEST = "latest"


def is_range(choice: str) -> bool:
    return choice.startswith(("<", ">", "=", "!", "~"))


def is_exact(choice: str) -> bool:
    return choice != LATEST and not is_range(choice)


def parse_choice(text: str, parse_value: Callable[[str], str]) -> str:
    """Normalise one value or one range, such as `>=2.9, <2.12`."""
    text = text.strip()
    if not is_range(text):
        return parse_value(text)
    try:
        specifiers = SpecifierSet(re.sub(r"(?<=[\w*])\s+(?=[<>=!~])", ",", text))
    except InvalidSpecifier:
        raise ValueError(f'{text!r} is not a range; write it like ">=2.9,<2.12"') from None
    for bound in (one.version for one in specifiers if re.fullmatch(r"\d+\.\d+\.\d*[1-9]\d*", one.version)):
        if as_version(minor := parse_value(bound)) != as_version(bound):
            raise ValueError(f"{text!r} divides {minor}, all of which one wheel serves; write {minor} for {bound}")
    return str(specifiers)


@lru_cache(maxsize=65536)
def fits(value: str, choice: str) -> bool:
    if is_range(choice):
        return SpecifierSet(choice).contains(as_version(value), prereleases=True)
    with suppress(InvalidVersion):  # a name, or a free-threaded Python
        return Version(value) == Version(choice)
    return value == choice


@dataclass(frozen=True)
class Selection:
    """Picks the cells that fit one of its choices on every axis that it names."""

    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def admits(self, values: Mapping[str, str]) -> bool:
        """Whether these values fit, whatever the other axes turn out to be."""
        return all(axis not in values or _fits_any(values[axis], choices) for axis, choices in self.choices.items())

    def matches(self, values: Mapping[str, str]) -> bool:
        """Whether these values fit, with no other axis left to ask about."""
        for axis, choices in self.choices.items():
            if axis not in values or not _fits_any(values[axis], choices):
                return False
        return True

    def idle_among(self, cells: Sequence[Mapping[str, str]]) -> list[str]:
        """The choices, as they were typed, that none of the cells fits."""
        present = {axis: {cell[axis] for cell in cells} for axis in self.choices}
        return [
            f"--{axis} {choice}"
            for axis, choices in self.choices.items()
            for choice in choices
            if not any(fits(value, choice) for value in present[axis])
        ]


@lru_cache(maxsize=65536)
def _fits_any(value: str, choices: tuple[str, ...]) -> bool:
    return any(fits(value, choice) for choice in choices)
