"""Wheels that someone else has built, and the places that publish them."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Literal
from urllib.parse import urlsplit

from wheelyard.jobs.sources import RemoteFile
from wheelyard.model.text import nearest
from wheelyard.model.urls import Mirrors, without_credentials

AUTHORS, NONE = "authors", "none"
# A simple index, a page of links, either of those, a copy of GitHub's list of releases, or one wheel's own address.
Kind = Literal["index", "links", "index or links", "releases", "file"]


@dataclass(frozen=True)
class PrebuiltSource:
    kind: Kind
    url: str  # with placeholders
    name: str = AUTHORS  # as `prebuilt` names it, but with no password
    owner: str = "its authors"
    projects: tuple[str, ...] = ()  # if given, it is asked for no others
    ignored_in_label: str = ""  # a pattern for the part of its labels that says nothing of torch or CUDA


@dataclass(frozen=True, kw_only=True)
class PrebuiltWheel(RemoteFile):
    """A wheel whose name and metadata fit a cell. Only its bytes can show whether it really does."""

    python: str  # the cell's
    source: str
    owner: str
    is_for_another_torch: bool = False  # an earlier one or another CUDA minor, as the recipe allows

    def public_url(self, mirrors: Mirrors) -> str:
        """Returns its URL without a password, a query or a mirror's address."""
        url = without_credentials(self.url).partition("?")[0]
        for name, mirror in vars(mirrors).items():
            if mirror and urlsplit(without_credentials(mirror)).netloc == urlsplit(url).netloc:
                return f"<{name} mirror>/{self.filename}"
        return url


@cache
def third_parties() -> dict[str, PrebuiltSource]:
    table = tomllib.loads(resources.files("wheelyard").joinpath("recipes/prebuilt.toml").read_text("utf-8"))
    return {
        name: PrebuiltSource(**keys | {"name": name, "projects": tuple(keys.get("projects", ()))})
        for name, keys in table.items()
    }


def parse_source(text: str) -> str:
    """Validates one value of `prebuilt`. Raises ValueError unless it is a built-in name, `none` or a URL."""
    text = text.strip()
    names = [AUTHORS, *third_parties(), NONE]
    if text.lower() in names:
        return text.lower()
    if urlsplit(text).scheme in {"http", "https", "file"}:
        return text
    raise ValueError(
        f"{without_credentials(text)!r} is no source of wheels{nearest(text, names)}. "
        f"Give {', '.join(names)}, or the URL of an index or of a page of links"
    )


def source_at(url: str) -> PrebuiltSource:
    name = without_credentials(url).partition("?")[0]
    return PrebuiltSource("index or links", url, name, owner=urlsplit(url).hostname or name)
