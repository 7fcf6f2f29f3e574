"""What a store offers, read from its catalog over HTTP or from a folder."""

import json
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from packaging.requirements import Requirement

from wheelyard.model import SCHEMA
from wheelyard.model.cells import Cell, Channel
from wheelyard.model.errors import InputError, StoreError
from wheelyard.model.gpus import GpuCode
from wheelyard.model.locations import Mirrors, without_credentials
from wheelyard.model.recipes import Usage
from wheelyard.upstream.downloads import TIMEOUT, new_session, reaching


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
    extras: frozenset[str] = frozenset()  # that the user asked for

    @property
    def requirement(self) -> str:
        wanted = Requirement(f"{self.usage.install}=={self.cell.version}")
        wanted.extras |= self.extras
        return str(wanted)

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
        self.url = url.partition("?")[0].rstrip("/").removesuffix("/index.html")
        *top, cuda_tag, torch = self.url.removesuffix("/simple").split("/")
        if Channel.from_path(f"{cuda_tag}/{torch}"):
            self.url = "/".join(top)
        self.projects: dict[str, str] = dict(self._read("catalog.json", "projects"))  # by each name that one answers to

    def candidates(self, project: str) -> list[Candidate]:
        try:
            return list(map(_candidate, self._read(f"catalog/{project}.json", "wheels")))
        except (LookupError, TypeError, ValueError):
            raise StoreError(f"the catalog of {project} is damaged; its owner should run `wheelyard index`") from None

    def _read(self, key: str, part: str) -> Any:
        url = f"{self.url}/{key}"
        try:
            document = json.loads(_fetch(url) or b"")
            if document["schema"] == SCHEMA:
                return document[part]
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"{without_credentials(url)} is not a wheelyard catalog; --index is the store's top"
            ) from None
        raise StoreError(f"{without_credentials(url)} was written by a newer wheelyard; upgrade this one")


def _fetch(url: str) -> bytes | None:
    if url.startswith("file://"):
        path = Path(url2pathname(url.removeprefix("file://")))
        return path.read_bytes() if path.is_file() else None
    with new_session() as session, reaching(f"read {url}", Mirrors()):
        answer = session.get(url, timeout=TIMEOUT)
        if answer.status_code == HTTPStatus.NOT_FOUND:
            return None
        answer.raise_for_status()
        return answer.content


def _candidate(wheel: dict[str, Any]) -> Candidate:
    usage = {name: wheel["usage"][name] for name in Usage.__dataclass_fields__ if name in wheel["usage"]}
    return Candidate(
        project=wheel["project"],
        cell=Cell(**{axis: wheel["cell"][axis] for axis in Cell.__dataclass_fields__}),
        filename=wheel["filename"],
        build_number=wheel["inputs"]["build_number"],
        gpu_code=GpuCode(tuple(wheel["gpu_code"]["cubins"]), tuple(wheel["gpu_code"]["ptx"])),
        usage=Usage(**usage),
        yanked=wheel["yanked"],
    )
