"""Reads what a store offers from its catalog, over HTTP or from a folder."""

from __future__ import annotations

import base64
import hashlib
import json
import netrc
import os
import re
import ssl
from contextlib import suppress
from email import message_from_bytes
from functools import lru_cache, partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import Request, url2pathname, urlopen

from wheelyard import __version__
from wheelyard.installer.commands import index_options
from wheelyard.installer.supplier import Candidate
from wheelyard.model.cells import Cell
from wheelyard.model.channels import CHANNEL_PATH
from wheelyard.model.errors import InputError, MachineError, StoreError
from wheelyard.model.gpus import GpuCode
from wheelyard.model.urls import ca_bundle, without_credentials
from wheelyard.model.usage import Usage

CATALOG_SCHEMA = 2
_TIMEOUT_SECONDS = 60


class NoStoreError(InputError):
    pass


class Catalog:
    def __init__(self, location: str) -> None:
        """`location` is a store's URL or folder. The URL of one of its channels is accepted too."""
        url = location if "://" in location else Path(location).resolve().as_uri()
        if not url.startswith(("http://", "https://", "file://")):
            raise InputError(
                f"--index {without_credentials(location)} is not where pip can reach the store; give its URL"
            )
        self.url = re.sub(r"/(index\.html|install\.py)$", "", url.partition("?")[0].rstrip("/"))
        top = re.sub(rf"/(?:{CHANNEL_PATH.pattern})(/simple)?$", "", self.url)
        if top != self.url and not _is_store(self.url):  # a store's own folder may be called cu130
            self.url = top
        # Maps every name that the store answers to onto the project that it stands for.
        self.projects: dict[str, str] = dict(self._read("catalog.json", "projects")["projects"])
        self.candidates = lru_cache(maxsize=None)(self._read_candidates)

    def _read_candidates(self, project: str) -> list[Candidate]:
        try:
            document = self._read(f"catalog/{project}.json", "wheels")
            return [self._candidate(wheel) for wheel in wheels_in_catalog(document)]
        except (LookupError, TypeError, ValueError):
            raise StoreError(f"the catalog of {project} is damaged; its owner should run `wheelyard index`") from None

    def _candidate(self, wheel: dict[str, Any]) -> Candidate:
        usage = {name: wheel["usage"][name] for name in Usage.__dataclass_fields__ if name in wheel["usage"]}
        cell = Cell.from_axes(wheel["cell"])
        url = urljoin(f"{self.url}/catalog/", wheel["url"])
        return Candidate(
            cell=cell,
            filename=wheel["filename"],
            sha256=wheel["sha256"],
            url=url,
            page=f"{self.url}/{cell.channel.folder}/index.html",
            index=index_options(self.url, cell.channel),
            usage=Usage(**usage),
            gpu_code=GpuCode(tuple(wheel["gpu_code"]["cubins"]), tuple(wheel["gpu_code"]["ptx"])),
            read_requirements=partial(_requirements_beside, url, wheel["metadata_sha256"]),
            build_number=wheel["inputs"]["build_number"],
            yanked=wheel["yanked"],
            source_identity=wheel["inputs"]["source"],
            source_sha256=wheel["source"].get("sha256", ""),
        )

    def _read(self, key: str, required_field: str) -> Any:
        url = f"{self.url}/{key}"
        not_a_catalog = f"there is no store at {without_credentials(self.url)}: its {key} is missing, or is no catalog"
        try:
            document = json.loads(_fetch(url) or b"")
            is_known_schema = 1 <= document["schema"] <= CATALOG_SCHEMA
        except (LookupError, TypeError, ValueError):
            raise NoStoreError(not_a_catalog) from None
        if not is_known_schema:
            raise StoreError(f"{without_credentials(url)} was written by a newer wheelyard; upgrade this one")
        if required_field not in document:
            raise NoStoreError(not_a_catalog)
        return document


def wheels_in_catalog(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns all the wheels in a project's catalog.

    A catalog of schema 1 has two lists, and a store keeps those catalogs until something is published to it.
    """
    return [*document["wheels"], *document.get("environment_wheels", ())]


@lru_cache(maxsize=None)
def _requirements_beside(url: str, metadata_sha256: str | None) -> list[str] | None:
    """Returns the requirements in the .metadata file beside a wheel, or None if the store has no such file."""
    if not metadata_sha256:
        return None
    metadata = _fetch(f"{url}.metadata") or b""
    if hashlib.sha256(metadata).hexdigest() != metadata_sha256:
        raise StoreError(
            f"{without_credentials(url)}.metadata is missing or damaged; its owner should run `wheelyard audit`"
        )
    return [str(text) for text in message_from_bytes(metadata).get_all("Requires-Dist", [])]


def _is_store(url: str) -> bool:
    try:
        return b'"projects"' in (_fetch(f"{url}/catalog.json") or b"")
    except MachineError:  # some hosts answer 403 for what they lack
        return False


def _fetch(url: str) -> bytes | None:
    """Returns a URL's content, or None if it is not there. It uses only the standard library, as install.py must."""
    if url.startswith("file://"):
        path = Path(url2pathname(url[len("file://") :]))
        return path.read_bytes() if path.is_file() else None
    public_url = without_credentials(url)
    try:
        request = Request(public_url, headers={"User-Agent": f"wheelyard/{__version__}"})
        if login := _login_for(url):
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        tls = ssl.create_default_context(cafile=ca_bundle())
        with urlopen(request, timeout=_TIMEOUT_SECONDS, context=tls) as response:
            return bytes(response.read())
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
            if error.code == HTTPStatus.NOT_FOUND:
                return None
        raise MachineError(
            f"cannot read {public_url}: {error}. Check the address, the network and your password"
        ) from None


def _login_for(url: str) -> str | None:
    """Returns USER:PASSWORD from the URL or from .netrc, as pip finds them."""
    address = urlsplit(url)
    if address.username is not None:
        return f"{unquote(address.username)}:{unquote(address.password or '')}"
    with suppress(OSError, netrc.NetrcParseError):
        file = os.environ.get("NETRC") or str(Path.home() / ".netrc")
        if entry := netrc.netrc(file).authenticators(address.hostname or ""):
            return f"{entry[0]}:{entry[2]}"
    return None
