"""Checks that each torch, CUDA, Python and GPU target in a matrix exists.

It works on the raw data, so that these problems are reported together with any other.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from wheelyard.config.fields import as_values
from wheelyard.config.yaml_files import Place, YamlFile
from wheelyard.model.axes import as_version, parse_cuda, parse_python, parse_torch
from wheelyard.model.choices import LATEST, fits, is_range, parse_choice
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.sources import Mirrors, parse_url
from wheelyard.platforms.table import Table, known_platforms
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context


def unknown_values(file: YamlFile, offline: bool) -> list[str]:
    unknown = list(_unknown_in(file, known_platforms()))
    if offline or not any(may_be_new for _, may_be_new in unknown):
        return [problem for problem, may_be_new in unknown if not may_be_new]
    from wheelyard.upstream.discovery import discover  # slow to import

    found = discover(Context(Cache.from_environment(), _mirrors_in(file.data)))
    doubt = " (an index could not be reached, so it may be newer than we know)" * bool(found.unreachable)
    return [problem + doubt * may_be_new for problem, may_be_new in _unknown_in(file, found.table)]


def _unknown_in(file: YamlFile, table: Table) -> Iterator[tuple[str, bool]]:
    """Each problem, and whether the value may have come out since the table was written."""
    capabilities = sorted({gpu for toolkit in table.toolkits.values() for gpu in toolkit.gpus}, key=parse_gpu)
    axes: dict[str, tuple[Callable[[str], str], list[str]]] = {
        "torch": (parse_torch, table.torches),
        "cuda": (parse_cuda, table.cudas),
        "python": (parse_python, table.pythons),
        "gpus": (lambda text: parse_gpu(text).capability, capabilities),
    }
    for place, text in _axis_values(file.data):
        axis = next(part for part in reversed(place) if isinstance(part, str))
        parse, known = axes[axis]
        with suppress(ValueError):  # reported with the other keys
            choice = parse_choice(text, parse) if text.lower() != LATEST else known[-1]
            # An exclusion may name what does not exist, but 2.1 for 2.10 has surely lost its zero.
            must_exist = place[0] != "exclude" or f"{text}0" in known
            if must_exist and not any(fits(value, choice) for value in known):
                is_later = ">" in choice if is_range(choice) else as_version(choice) > as_version(known[-1])
                problem = f"{file.where(*place)}: there is no {axis} {text}; choose from {', '.join(known)}"
                yield problem, is_later and axis != "gpus"


def _mirrors_in(data: Any) -> Mirrors:
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return Mirrors(**{name: parse_url(url) for name, url in data["mirrors"].items() if url})
    return Mirrors()


def _axis_values(data: Any) -> Iterator[tuple[Place, str]]:
    if not isinstance(data, dict):
        return
    packages = data["packages"] if isinstance(data.get("packages"), dict) else {}
    scopes: list[tuple[Place, Any]] = [((), data), *((("packages", name), entry) for name, entry in packages.items())]
    exclusions = data["exclude"] if isinstance(data.get("exclude"), list) else []
    scopes += [(("exclude", number), entry) for number, entry in enumerate(exclusions)]
    for scope, keys in scopes:
        for axis in ("torch", "cuda", "python", "gpus"):
            values = as_values(keys.get(axis) if isinstance(keys, dict) else None)
            for index, text in enumerate(values if isinstance(values, list) else []):
                if isinstance(text, str):
                    yield from (((*scope, axis, index), one) for one in (text.split() if axis == "gpus" else [text]))
