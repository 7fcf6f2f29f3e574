"""The axes of the matrix: parsing their values into one normal form, and selecting cells by them.

Each parser raises ValueError with a message fit for the user.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

_ARCH_ALIASES = {"x86_64": "x86_64", "amd64": "x86_64", "x64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
ARCHS = ("x86_64", "aarch64")
LATEST = "latest"
CHANNEL_AXES = frozenset({"torch", "cuda", "environment"})
NO_TORCH = "none"  # the `torch` value of a package that does not link against torch


def parse_package(text: str) -> str:
    try:
        return str(canonicalize_name(text.strip(), validate=True))
    except InvalidName:
        raise ValueError(f"{text!r} is not a package name; write it like flash-attn") from None


def parse_version(text: str) -> str:
    try:
        version = Version(text)
    except InvalidVersion:
        raise ValueError(f"{text!r} is not a version; write it like 2.8.3") from None
    if version.local:
        raise ValueError(f"{text!r} has a local label, which wheelyard sets itself; write {version.public}")
    return str(version)


def parse_cuda(text: str) -> str:
    """Normalises `cu128`, `12.8` and `12.8.1` to `12.8`, and `cu1310` to `13.10`."""
    match = re.fullmatch(r"(?:cuda|cu)?[ -]?(\d\d)(?:\.(\d{1,2})(?:\.\d+)?|(\d{1,2}))", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a CUDA version; write it like 12.8 or cu128")
    return f"{match[1]}.{match[2] or match[3]}"


def parse_torch(text: str) -> str:
    """Normalises `2.7.1` to `2.7`, because one wheel serves a whole minor release."""
    match = re.fullmatch(r"(?:torch|v)?(\d{1,2}\.\d{1,3})(?:\.(?:\d+|\*|x))?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a torch version; write it like 2.11")
    return match[1]


def parse_torch_or_none(text: str) -> str:
    return NO_TORCH if text.strip().lower() == NO_TORCH else parse_torch(text)


def parse_python(text: str) -> str:
    """Normalises `cp312`, `py312` and `3.12` to `3.12`. A final `t` marks the free-threaded build."""
    match = re.fullmatch(r"(?:cp|python|py)?3\.?(\d{1,2})(?:\.\d+)?(t?)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a Python version; write it like 3.12 or cp312")
    return f"3.{match[1]}{match[2]}"


def parse_arch(text: str) -> str:
    arch = _ARCH_ALIASES.get(text.strip().lower().replace("-", "_"))
    if arch is None:
        raise ValueError(f"{text!r} is not a CPU arch; write x86_64 or aarch64")
    return arch


def parse_environment(text: str) -> str:
    """Normalises an environment's name. `none` becomes "", the environment of cells for PyTorch's own releases."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9]{0,30}([._-][a-z0-9]{1,30}){0,5}", name):
        raise ValueError(f"{text!r} is not a name for an environment; write it like lab or ngc-26.02")
    return "" if name == "none" else name


AXIS_PARSERS = {
    "package": parse_package,
    "version": parse_version,
    "cuda": parse_cuda,
    "torch": parse_torch_or_none,
    "python": parse_python,
    "arch": parse_arch,
    "environment": parse_environment,
}


@lru_cache(maxsize=None)
def as_version(value: str) -> Version:
    """Returns an axis value as a Version, for sorting and comparing. As text, 2.9 would sort after 2.10."""
    return Version(value.rstrip("t"))


def torch_order(torch: str) -> Version:
    return as_version("0" if torch == NO_TORCH else torch)


def python_order(python: str) -> tuple[Version, str]:
    return as_version(python), python


def python_tag(python: str) -> str:
    """Returns the ABI tag of wheels for this Python, such as `cp312` or `cp314t`."""
    return "cp" + python.replace(".", "")


def python_and_abi_tags(python: str) -> str:
    return f"{python_tag(python.rstrip('t'))}-{python_tag(python)}"


def is_range(choice: str) -> bool:
    return choice.startswith(("<", ">", "=", "!", "~"))


def is_exact(choice: str) -> bool:
    return choice != LATEST and not is_range(choice)


def parse_choice(text: str, parse_value: Callable[[str], str]) -> str:
    """Normalises one value, or one range such as `>=2.9, <2.12`."""
    text = text.strip()
    if not is_range(text):
        return parse_value(text)
    try:
        specifiers = SpecifierSet(re.sub(r"(?<=[\w*])\s+(?=[<>=!~])", ",", text))
    except InvalidSpecifier:
        raise ValueError(f'{text!r} is not a range; write it like ">=2.9,<2.12"') from None
    bounds = [specifier.version for specifier in specifiers]
    patch_releases = [bound for bound in bounds if re.fullmatch(r"\d+\.\d+\.\d*[1-9]\d*", bound)]
    for bound in patch_releases:
        minor = parse_value(bound)
        if as_version(minor) != as_version(bound):
            raise ValueError(f"{text!r} divides {minor}, all of which one wheel serves; write {minor} for {bound}")
    return str(specifiers)


@lru_cache(maxsize=65536)
def fits(value: str, choice: str) -> bool:
    if is_range(choice):
        return value != NO_TORCH and SpecifierSet(choice).contains(as_version(value), prereleases=True)
    with suppress(InvalidVersion):  # names and free-threaded Pythons are compared as text
        return Version(value) == Version(choice)
    return value == choice


@dataclass(frozen=True)
class Selection:
    """A filter that picks the cells which fit one of its choices on every axis that it names."""

    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def admits(self, values: Mapping[str, str]) -> bool:
        """Returns whether the values fit the selection. An axis that they lack is ignored."""
        return all(axis not in values or _fits_any(values[axis], choices) for axis, choices in self.choices.items())

    def matches(self, values: Mapping[str, str]) -> bool:
        """Returns whether the values fit the selection. An axis that they lack is a mismatch."""
        for axis, choices in self.choices.items():
            if axis not in values or not _fits_any(values[axis], choices):
                return False
        return True

    def unmatched_in(self, cells: Sequence[Mapping[str, str]]) -> list[str]:
        """Returns the choices that none of the cells fits, written as command-line options."""
        present = {axis: {cell[axis] for cell in cells} for axis in self.choices}
        return [
            f"--{axis} {choice or 'none'}"
            for axis, choices in self.choices.items()
            for choice in choices
            if not any(fits(value, choice) for value in present[axis])
        ]


class Selections:
    """A list of selections that can be searched quickly for the first one that matches a cell.

    A matrix may have thousands of excludes, too many to try on every cell. So the candidates are narrowed down one axis
    at a time, and each step is cached for the other cells that have the same values so far.
    """

    def __init__(self, selections: Sequence[Selection]) -> None:
        self._choices = [selection.choices for selection in selections]
        self._axes = [axis for axis in AXIS_PARSERS if any(axis in choices for choices in self._choices)]
        self._all_indexes = list(range(len(selections)))
        self._candidates_by_prefix: dict[tuple[str | None, ...], list[int]] = {}

    def first_match(self, values: Mapping[str, str]) -> int | None:
        """Returns the index of the first selection that matches the values, or None."""
        candidates = self._all_indexes
        prefix: tuple[str | None, ...] = ()
        for axis in self._axes:
            if not candidates:
                break
            value = values.get(axis)
            prefix += (value,)
            if prefix not in self._candidates_by_prefix:
                self._candidates_by_prefix[prefix] = [index for index in candidates if self._allows(index, axis, value)]
            candidates = self._candidates_by_prefix[prefix]
        return candidates[0] if candidates else None

    def _allows(self, index: int, axis: str, value: str | None) -> bool:
        choices = self._choices[index].get(axis)
        return choices is None or (value is not None and _fits_any(value, choices))


@lru_cache(maxsize=65536)
def _fits_any(value: str, choices: tuple[str, ...]) -> bool:
    return any(fits(value, choice) for choice in choices)
