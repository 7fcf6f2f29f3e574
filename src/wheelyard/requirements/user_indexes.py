"""Finds where the user's own pip or uv would look for packages, by asking it, so that all its settings count."""

import ast
import re
import subprocess
import sys

from uv import find_uv_bin

from wheelyard.installer.requirement_files import RequirementSet
from wheelyard.model.errors import ProgramError
from wheelyard.model.urls import Mirrors, PackageIndexes, redact
from wheelyard.sources.indexes import pypi_url
from wheelyard.system.files import absolute

_TIMEOUT_SECONDS = 120


def indexes_of(found: RequirementSet, python: str | None) -> PackageIndexes:
    """Returns the indexes that this Python's pip would use for these requirements, or uv's if `python` is None."""
    settings = _pip_settings(python) if python else _uv_settings()
    main = [*settings.values_of("--index-url"), *found.values_of("--index-url")][-1:]
    extra = settings.values_of("--extra-index-url")
    if python and found.values_of("--index-url"):
        extra = []  # for pip, that line replaces all the indexes before it
    extra += found.values_of("--extra-index-url")
    urls = [*main, *extra] if python else [*extra, *main]
    if settings.values_of("--no-index") or found.values_of("--no-index"):
        urls = []
    pages = [*settings.values_of("--find-links"), *found.values_of("--find-links")]
    urls = [_as_url(url).rstrip("/") for url in urls]
    return PackageIndexes(tuple(dict.fromkeys(urls)), tuple(map(_as_url, pages)), stops_at_first=not python)


def main_index_of(indexes: PackageIndexes) -> str | None:
    """Returns the index that stands in for PyPI, if it is on a server."""
    urls = indexes.urls[::-1] if indexes.stops_at_first else indexes.urls
    return next((url for url in urls if url.startswith("http") and not is_torchs_index(url)), None)


def is_torchs_index(url: str) -> bool:
    """Returns whether a URL ends as PyTorch's own indexes do, in a CUDA version or another kind of hardware."""
    return bool(re.search(r"/whl(/(nightly|test))?(/(cu\d+|cpu|rocm[\d.]+|xpu))?/?$", url))


def _pip_settings(python: str) -> RequirementSet:
    lines = _output_of([python, "-m", "pip", "config", "list"]).splitlines()
    listed = dict(line.split("=", 1) for line in lines if "=" in line)
    values = {"index-url": pypi_url(Mirrors())}
    for section in ("global", "install", ":env:"):  # a later one wins
        for key, text in listed.items():
            if not key.startswith(f"{section}."):
                continue
            if value := ast.literal_eval(text):
                values[key.removeprefix(f"{section}.")] = value
    if values.get("no-index", "").lower() not in {"1", "true", "yes", "on", "y", "t"}:
        values.pop("no-index", None)
    return RequirementSet(options=[(f"--{name}", word) for name, value in values.items() for word in value.split()])


def _uv_settings() -> RequirementSet:
    """Reads uv's indexes from the top of what it compiles. It prints none there if it is to use no index."""
    options = ["--offline", "--no-header", "--emit-index-url", "--emit-find-links", "--color=never"]
    lines = _output_of([find_uv_bin(), "pip", "compile", f"--python={sys.executable}", *options, "-"]).splitlines()
    settings = RequirementSet()
    for line in lines:
        if line.startswith("--"):
            name, _, value = line.partition(" ")
            settings.options.append((name, value))
    if not settings.values_of("--index-url"):
        settings.options.append(("--no-index", ""))
    return settings


def _output_of(command: list[str]) -> str:
    process = subprocess.run(command, input="", capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False)
    if process.returncode:
        raise ProgramError("reading the installer's settings", redact(process.stderr, Mirrors()), blameless=True)
    return process.stdout


def _as_url(location: str) -> str:
    return location if "://" in location else absolute(location).as_uri()
