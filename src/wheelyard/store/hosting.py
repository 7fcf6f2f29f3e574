"""How a store's keys are served over HTTP. pip and uv refuse a page that has the wrong content type."""

from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from wheelyard.model.cells import Channel
from wheelyard.model.errors import MachineError
from wheelyard.store.interface import Store
from wheelyard.store.layout import FILES, OBJECTS, RECORDS

SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"
_BY_SUFFIX = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".py": "text/plain; charset=utf-8",
    ".metadata": "text/plain; charset=utf-8",
}


@dataclass(frozen=True)
class Hosting:
    url: str  # where pip reaches the store, when the matrix names no better address
    finds_index_html: bool = True  # whether the host answers FOLDER/ with FOLDER/index.html
    has_top_key: bool = False  # whether the empty key can be written, as in a bucket with a prefix

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")

    def keys_of_page(self, key: str) -> list[str]:
        """pip asks for FOLDER/, so a host that does not look for index.html needs the page under that key too."""
        folder, slash, name = key.rpartition("/")
        needs_copy = name == "index.html" and not self.finds_index_html and (folder or self.has_top_key)
        return [key, folder + slash] if needs_copy else [key]


class HostedStore(NamedTuple):
    store: Store
    hosting: Hosting

    def find_links(self, channel: Channel) -> list[str]:
        """The channel's page, if an installer on this machine can read it. A bucket's may not be public."""
        page = f"{channel.folder}/index.html"
        is_readable = self.hosting.is_local and self.store.read(page)
        return [f"{self.hosting.url}/{page}"] if is_readable else []


def content_type(key: str) -> str:
    if key.endswith("/") or not key:
        return _BY_SUFFIX[".html"]
    if "/simple/" in key and key.endswith("/index.json"):
        return SIMPLE_JSON
    return _BY_SUFFIX.get(PurePosixPath(key).suffix, "application/octet-stream")


def cache_control(key: str) -> str:
    return "public, max-age=31536000, immutable" if key.startswith((FILES, OBJECTS, RECORDS)) else "no-cache"


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        file = Path(super().translate_path(path))
        wants_json = SIMPLE_JSON in self.headers.get("Accept", "") and path.partition("?")[0].endswith("/")
        return str(file / "index.json") if wants_json and (file / "index.json").exists() else str(file)

    def guess_type(self, path: Any) -> str:
        return content_type(Path(path).relative_to(self.directory).as_posix())

    def list_directory(self, path: Any) -> None:
        # An empty listing would stop uv from looking for the project on PyPI.
        self.send_error(HTTPStatus.NOT_FOUND)

    def parse_request(self) -> bool:
        # Dates are too coarse to tell a page from the one published in the same second.
        parsed = super().parse_request()
        if parsed:
            del self.headers["If-Modified-Since"]
        return parsed

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        self.send_header("Vary", "Accept")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def folder_server(root: Path, port: int) -> ThreadingHTTPServer:
    """Serves a folder store on loopback, for trying things out."""
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, directory=str(root)))
    except OSError as error:
        raise MachineError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
