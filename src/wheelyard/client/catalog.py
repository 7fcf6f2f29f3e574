"""What a store offers, read from its catalog over HTTP or from a folder."""

from __future__ import annotations

import base64
import json
import netrc
import os
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, url2pathname, urlopen

from packaging.requirements import Requirement

from wheelyard import __version__
from wheelyard.model import SCHEMA
from wheelyard.model.cells import CHANNEL_PATH, Cell
from wheelyard.model.errors import InputError, MachineError, StoreError
from wheelyard.model.gpus import GpuCode
from wheelyard.model.locations import without_credentials
from wheelyard.model.recipes import Usage
from wheelyard.pages.instructions import index_options, pinned
from wheelyard.system.network import ca_bundle

_SECONDS = 60


@dataclass(frozen=True)
class Candidate:
    """One wheel in the catalog."""

    project: str
    cell: Cell
    filename: str
    build_number: int
    gpu_code: GpuCode
    usage: Usage
    yanked: str | None
    index: Sequence[str]  # the options that lead an installer to it
    sha256s: frozenset[str] = frozenset()  # of the wheel, and of the sdist that it was built from
    source: str = ""  # the identity of what it was built from
    is_local: bool = False  # built on this machine, where one name can stand for several builds
    extras: frozenset[str] = frozenset()  # that the user asked for
    has_yanked_build: bool = False  # of the same version, with its label

    @property
    def requirement(self) -> str:
        wanted = Requirement(self.usage.install)
        wanted.extras |= self.extras
        return pinned(str(wanted), self.cell.version, self.has_yanked_build)

    @property
    def pin(self) -> str:
        return pinned(self.project, self.version, self.has_yanked_build)

    @property
    def version(self) -> str:
        """With its label."""
        return self.filename.split("-")[1]

    @property
    def build_tag(self) -> str | None:
        parts = self.filename.split("-")
        return parts[2] if len(parts) == 6 else None


class Catalog:
    def __init__(self, location: str) -> None:
        """A channel's URL is taken for its store's."""
        url = location if "://" in location else Path(location).resolve().as_uri()
        if not url.startswith(("http://", "https://", "file://")):
            raise InputError(
                f"--index {without_credentials(location)} is not where pip can reach the store; give its URL"
            )
        self.url = re.sub(r"/(index\.html|install\.py)$", "", url.partition("?")[0].rstrip("/"))
        top = re.sub(rf"/(?:{CHANNEL_PATH.pattern})(/simple)?$", "", self.url)
        if top != self.url and not _is_store(self.url):  # a store's own folder may be called cu130
            self.url = top
        self.projects: dict[str, str] = dict(
            self._read("catalog.json", "projects")["projects"]
        )  # by each name that one answers to

    def candidates(self, project: str) -> list[Candidate]:
        try:
            document = self._read(f"catalog/{project}.json", "wheels")
            return [_candidate(one, self.url) for one in [*document["wheels"], *document.get("environment_wheels", ())]]
        except (LookupError, TypeError, ValueError):
            raise StoreError(f"the catalog of {project} is damaged; its owner should run `wheelyard index`") from None

    def _read(self, key: str, needed_part: str) -> Any:
        url = f"{self.url}/{key}"
        try:
            document = json.loads(_fetch(url) or b"")
            if document["schema"] == SCHEMA:
                return {**document, needed_part: document[needed_part]}
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"{without_credentials(url)} is not a wheelyard catalog; --index is the store's top"
            ) from None
        raise StoreError(f"{without_credentials(url)} was written by a newer wheelyard; upgrade this one")


def _is_store(url: str) -> bool:
    try:
        return b'"projects"' in (_fetch(f"{url}/catalog.json") or b"")
    except MachineError:  # some hosts answer 403 for what they lack
        return False


def _fetch(url: str) -> bytes | None:
    """By the standard library, which is all that install.py has."""
    if url.startswith("file://"):
        path = Path(url2pathname(url[len("file://") :]))
        return path.read_bytes() if path.is_file() else None
    public = without_credentials(url)
    try:
        request = Request(public, headers={"User-Agent": f"wheelyard/{__version__}"})
        if login := _login_for(url):
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        with urlopen(request, timeout=_SECONDS, context=ssl.create_default_context(cafile=ca_bundle())) as answer:
            return bytes(answer.read())
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
            if error.code == HTTPStatus.NOT_FOUND:
                return None
        raise MachineError(f"cannot read {public}: {error}. Check the address, the network and your password") from None


def _login_for(url: str) -> str | None:
    """USER:PASSWORD, from the URL or from .netrc, as pip finds them."""
    address = urlsplit(url)
    if address.username is not None:
        return f"{unquote(address.username)}:{unquote(address.password or '')}"
    with suppress(OSError, netrc.NetrcParseError):
        file = os.environ.get("NETRC") or str(Path.home() / ".netrc")
        if entry := netrc.netrc(file).authenticators(address.hostname or ""):
            return f"{entry[0]}:{entry[2]}"
    return None


def _candidate(wheel: dict[str, Any], store_url: str) -> Candidate:
    usage = {name: wheel["usage"][name] for name in Usage.__dataclass_fields__ if name in wheel["usage"]}
    cell = Cell(**{axis: wheel["cell"][axis] for axis in Cell.__dataclass_fields__ if axis in wheel["cell"]})
    return Candidate(
        project=wheel["project"],
        cell=cell,
        filename=wheel["filename"],
        build_number=wheel["inputs"]["build_number"],
        gpu_code=GpuCode(tuple(wheel["gpu_code"]["cubins"]), tuple(wheel["gpu_code"]["ptx"])),
        usage=Usage(**usage),
        yanked=wheel["yanked"],
        index=index_options(store_url, cell.channel),
        sha256s=frozenset(filter(None, [wheel["sha256"], wheel["source"].get("sha256")])),
        source=wheel["inputs"]["source"],
    )
