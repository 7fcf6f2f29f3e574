"""What a project's dependency file says, whichever kind of file it is."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from wheelyard.installer.requirement_files import RequirementSet

TomlTable = Mapping[str, Any]
# Markers have no constants.
_TRUE, _FALSE = 'os_name != ""', 'os_name == ""'
_TEST_OF_AN_EXTRA = re.compile(
    r"""extra\s*[=!]=\s*["'][^"']*["']|["'](?P<name>[^"']*)["']\s*(?P<negated>not\s+)?in\s+(extras|dependency_groups)"""
)


@dataclass(frozen=True)
class CondaPackage:
    origin: str
    text: str  # as it is written
    name: str
    allows: Callable[[str], bool]  # whether a version fits


@dataclass
class Dependencies:
    requirements: RequirementSet = field(default_factory=RequirementSet)
    python: str = ""  # the range of Pythons that it is for
    conda_packages: list[CondaPackage] = field(default_factory=list)
    is_resolved: bool = False  # as a lock file is, so that its torch has the last word
    notes: list[str] = field(default_factory=list)  # on what could not be read


def without_extras(marker: str, is_chosen: Callable[[str], bool] | None = None) -> str:
    """Returns a marker with its tests of extras and groups answered. By default they all hold."""

    def answer(test: re.Match[str]) -> str:
        holds = not is_chosen or test["name"] is None or is_chosen(test["name"]) != bool(test["negated"])
        return _TRUE if holds else _FALSE

    return _TEST_OF_AN_EXTRA.sub(answer, marker)


def all_of(*markers: str) -> str:
    return " and ".join(f"({marker})" for marker in markers if marker)


def location_in(source: TomlTable, folder: Path) -> str | None:
    """Returns the URL or path in a source table of uv, Poetry or pylock.toml, as a requirements file would write it."""
    kind = source.get("type")
    if source.get("git"):
        return _git_location(source["git"], source)
    if kind == "git" and source.get("url"):
        return _git_location(source["url"], source)
    paths = [source.get(key) for key in ("path", "directory", "editable")]
    if kind in {"directory", "file"}:
        paths.append(source.get("url"))
    subdirectory = source.get("subdirectory") or ""
    url = None if kind == "legacy" else source.get("url")
    if name := next((path for path in paths if isinstance(path, str)), None):
        path = (folder / name).absolute()
        if not (subdirectory and path.is_file()):
            return str(path / subdirectory)
        url = path.as_uri()
    return f"{url}#subdirectory={subdirectory}" if url and subdirectory else url


def _git_location(repository: str, source: TomlTable) -> str:
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))  # from git@host:path
    address = urlsplit(url)
    keys = {**dict(parse_qsl(address.query)), **source}
    location = f"git+{address._replace(query='', fragment='').geturl()}"
    refs = [keys[key] for key in ("resolved_reference", "rev", "tag", "branch", "reference") if keys.get(key)]
    if address.fragment or refs:
        location += f"@{address.fragment or refs[0]}"
    if subdirectory := keys.get("subdirectory"):
        location += f"#subdirectory={subdirectory}"
    return location


def poetry_range(text: str) -> str:
    """Converts one of Poetry's version ranges to PEP 440's form. Of alternatives, only the last counts."""
    clauses = []
    for operator, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*+!]*)", text.split("|")[-1]):
        numbers = [int(part) for part in re.findall(r"\d+", version)[:3]]
        if operator in {"^", "~"}:
            first_nonzero = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
            place = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
            upper_bound = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
            clauses.append(f">={version},<{upper_bound}")
        elif operator in {"", "="}:
            clauses.append(f"=={version}")
        else:
            clauses.append(f"{operator}{version}")
    return ",".join(clauses)
