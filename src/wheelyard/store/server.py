"""Serves a folder store on loopback, for trying things out."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from wheelyard.model.errors import MachineError
from wheelyard.store.headers import SIMPLE_JSON, content_type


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
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, directory=str(root)))
    except OSError as error:
        raise MachineError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
