"""Servers on loopback."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from functools import partial
from html import escape
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from wheelyard.store.kinds import open_store
from wheelyard.store.serving import StoreServer


@contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


def serving(folder):
    return running(StoreServer(open_store(str(folder)), 0))


def serving_plainly(folder):
    """As `python -m http.server` does, which knows nothing of a store."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    return running(ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))))


class FakeIndex:
    """A simple index whose files, and faults, a test sets."""

    def __init__(self):
        self.links, self.files, self.requests = {}, {}, []
        self.authorizations = set()
        self.status = None  # answers every request with this
        self.ranges = True
        self.missing = 404
        self.fallback = None  # the index to which unknown projects are sent
        self.cut_after = []  # the next downloads each stop after so many bytes

    def add(self, filename, content=b"", *, sha256=None, yanked=False, requires_python=None, folder="simple"):
        project = filename.split("-")[0] if filename.endswith(".whl") else filename.rpartition("-")[0]
        attributes = " data-yanked" if yanked else ""
        if requires_python:
            attributes += f' data-requires-python="{escape(requires_python)}"'
        href = f"/files/{quote(filename)}#sha256={sha256 or hashlib.sha256(content).hexdigest()}"
        self.links.setdefault(f"/{folder}/{canonicalize_name(project)}/", []).append(
            f'<a href="{href}"{attributes}>{filename}</a>'
        )
        self.files[filename] = content

    def __enter__(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index._answer(self)

            def do_HEAD(self):
                self.send_error(405)

            def log_message(self, *arguments):
                pass

        self._running = running(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        self.root = self._running.__enter__()
        self.url = f"{self.root}/simple"
        return self

    def __exit__(self, *error):
        return self._running.__exit__(*error)

    def _answer(self, request):
        self.requests.append((request.path, request.headers.get("Range")))
        self.authorizations |= {request.headers.get(name) for name in ("Authorization", "Proxy-Authorization")}
        name = unquote(request.path.rstrip("/").rpartition("/")[2])
        is_file = request.path.startswith("/files/")
        is_known = name in self.files if is_file else request.path in self.links
        if self.fallback and not is_known:
            request.send_response(302)
            request.send_header("Location", f"{self.fallback}{name}/")
            request.end_headers()
            return
        if self.status == 401:
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="index"')
            request.end_headers()
            return
        if self.status or not is_known:
            request.send_error(self.status or self.missing)
            return
        body = whole = (
            self.files[name] if is_file else "\n".join(["<!DOCTYPE html>", *self.links[request.path]]).encode()
        )
        if self.ranges and "Range" in request.headers:
            first, last = request.headers["Range"].removeprefix("bytes=").split("-")
            if not first:  # the last so many bytes
                first, last = max(0, len(whole) - int(last)), ""
            body = whole[int(first) : int(last) + 1 if last else None]
            request.send_response(206)
            request.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(whole)}")
        else:
            request.send_response(200)
        request.send_header("Content-Type", "application/octet-stream" if is_file else "text/html")
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        with suppress(ConnectionError):  # a client may hang up once it has the headers
            request.wfile.write(body[: self.cut_after.pop(0)] if is_file and self.cut_after else body)
