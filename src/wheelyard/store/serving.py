"""Serves any store on loopback: to try a folder out, or to let installers read a private bucket."""

import os
import secrets
import socket
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from wheelyard.model.errors import MachineError, StoreError
from wheelyard.store.folder import FolderStore
from wheelyard.store.hosting import SIMPLE_JSON, content_type
from wheelyard.store.interface import Store

_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


class StoreServer(ThreadingHTTPServer):
    def __init__(self, store: Store, port: int, base_path: str = "/") -> None:
        self.store = store
        self.base_path = base_path
        self.is_public = isinstance(store.site, FolderStore) and _anyone_can_read(store.site.root)
        if not (self.is_public or _SOCKET_TABLES[0].exists()):
            raise MachineError(
                "this system does not say which user connects, so a private store cannot be served on it"
            )
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise MachineError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}{self.base_path}".rstrip("/")


@contextmanager
def serving_privately(store: Store) -> Iterator[str]:
    """Serves a store at a random URL, which it yields, until the block ends."""
    with StoreServer(store, 0, f"/{secrets.token_hex(16)}/") as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def _anyone_can_read(folder: Path) -> bool:
    return folder.is_dir() and all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.resolve().parents))


def _user_of(connection: socket.socket) -> int | None:
    """Returns the uid that Linux lists for the other end of a connection. Any user can connect to loopback."""

    def as_listed(host: str, port: int) -> str:
        return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"

    client = as_listed(*connection.getpeername())
    server = as_listed(*connection.getsockname())
    for table in filter(Path.exists, _SOCKET_TABLES):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            local, remote, user, inode = row[1], row[2], row[7], row[9]
            if local.endswith(client) and remote.endswith(server) and inode != "0":  # a closed socket has no owner
                return int(user)
    return None


class _Handler(BaseHTTPRequestHandler):
    server: StoreServer

    def do_GET(self) -> None:
        path = unquote(urlsplit(self.path).path)
        key = path.removeprefix(self.server.base_path)
        # A web page could otherwise read a private bucket by pointing a name of its own at loopback.
        is_local = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname in {"127.0.0.1", "localhost"}
        if not (is_local or self.server.is_public):
            self.send_error(HTTPStatus.FORBIDDEN, "Ask for 127.0.0.1 or localhost")
        elif not (self.server.is_public or _user_of(self.connection) in {os.geteuid(), 0}):
            self.send_error(HTTPStatus.FORBIDDEN, "This store is served only to the user who serves it")
        elif not path.startswith(self.server.base_path) or "/." in path or "//" in path or not path.isprintable():
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            with suppress(ConnectionError):  # an installer may hang up once it has the headers
                self._answer(key)

    do_HEAD = do_GET  # noqa: N815

    def _answer(self, key: str) -> None:
        if key and not key.endswith("/"):
            candidates = [key]
        elif SIMPLE_JSON in self.headers.get("Accept", ""):
            candidates = [f"{key}index.json", f"{key}index.html"]
        else:
            candidates = [f"{key}index.html"]
        try:
            for candidate in candidates:
                if self._send(candidate):
                    return
            if "index.html" not in candidates[-1] and self.server.store.site.read(f"{key}/index.html"):
                self.send_response(HTTPStatus.MOVED_PERMANENTLY)
                self.send_header("Location", quote(f"{self.server.base_path}{key}/"))
                self.end_headers()
            else:  # never a folder's listing: an empty one would stop uv from looking for the project on PyPI
                self.send_error(HTTPStatus.NOT_FOUND)
        except StoreError as error:
            self.send_error(HTTPStatus.BAD_GATEWAY, explain=str(error))

    def _send(self, key: str) -> bool:
        """Sends a key's content if the key exists, and returns whether it does."""
        with self.server.store.part_with(key).stream(key) as stream:
            if stream is None:
                return False
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", content_type(key))
            self.send_header("Content-Length", str(stream.size))
            self.end_headers()
            if self.command == "GET":
                with suppress(StoreError):  # the client will see that it is cut short
                    self.wfile.writelines(stream.chunks)
            return True

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        self.send_header("Vary", "Accept")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass
