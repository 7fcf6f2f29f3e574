"""A loopback stand-in for the public hosts of prebuilt wheels, each in its own format."""

import hashlib
import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import quote, unquote, urlsplit

import requests.adapters

from support.servers import running

_MJUN = "mjun0812/flash-attention-prebuild-wheels"
_RELEASES = f"raw.githubusercontent.com/{_MJUN}/main/docs/data/releases.json"


class PublicHosts:
    """Answers by HOST/PATH. Each answer is a status, headers and a body."""

    def __init__(self):
        self.answers, self.requests = {}, []
        self.faults = {}  # by host: an answer for every path, or the seconds to say nothing for
        self._astral, self._assets = {}, []

    def add_release_asset(self, repository, tag, filename, content):
        """GitHub sends a download on to another host, under a name and a signature of its own."""
        stored = f"release-assets.githubusercontent.com/asset/{len(self.answers)}"
        address = f"github.com/{repository}/releases/download/{tag}/"
        self.answers[address + filename] = (302, {"Location": f"https://{stored}?sig=secret"}, b"")
        self.answers[stored] = (200, {}, content)
        return f"https://{address}{quote(filename)}"

    def add_to_astral(self, cuda, filename, content, *, sha256=None, metadata=None):
        """Its pages are PEP 691 JSON, with hashes and the wheels' METADATA."""
        sha256 = sha256 or hashlib.sha256(content).hexdigest()
        project = filename.partition("-")[0].replace("_", "-")
        path = f"/artifacts/{sha256}/{filename}"
        self.answers[f"wheels.astral.sh{path}"] = (200, {}, content)
        file = {"filename": filename, "url": quote(path), "hashes": {"sha256": sha256}, "size": len(content)}
        if metadata:
            self.answers[f"wheels.astral.sh{path}.metadata"] = (200, {}, metadata.encode())
            file["core-metadata"] = {"sha256": hashlib.sha256(metadata.encode()).hexdigest()}
        files = self._astral.setdefault((cuda, project), [])
        files.append(file)
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": files, "versions": []})
        headers = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
        self.answers[f"wheels.astral.sh/simple/{cuda}/{project}/"] = (200, headers, page.encode())

    def add_to_mjun0812(self, tag, filename, content, *, has_digest=True):
        """Its repository holds a copy of what GitHub's API says of its releases, the newest first."""
        url = self.add_release_asset(_MJUN, tag, filename, content)
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}" if has_digest else None
        self._assets.insert(
            0, {"tag_name": tag, "assets": [{"name": filename, "digest": digest, "browser_download_url": url}]}
        )
        self.answers[_RELEASES] = (200, {"Content-Type": "text/plain"}, json.dumps({"releases": self._assets}).encode())

    def add_link(self, page, url, content):
        """For PyTorch's index and pages of links, which are HTML."""
        self.answers[unquote(url.removeprefix("https://"))] = (200, {}, content)
        _, _, before = self.answers.get(page, (200, {}, b""))
        self.answers[page] = (200, {"Content-Type": "text/html"}, before + f'<a href="{url}">a wheel</a>'.encode())

    @property
    def downloads(self):
        return [address for address in self.requests if address.endswith(".whl")]

    def answer(self, request):
        address = unquote(urlsplit(request.path).path)[1:]
        host = address.partition("/")[0]
        self.requests.append(address)
        absent = (403 if host == "download.pytorch.org" else 404, {}, b"")
        answer = self.faults.get(host) or self.answers.get(address, absent)
        if isinstance(answer, float):
            time.sleep(answer)
            return
        status, headers, body = answer
        request.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(body)


@contextmanager
def standing_in_for_public_hosts():
    """Sends this process's HTTPS requests to the stand-in, and so to no other machine."""
    hosts = PublicHosts()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hosts.answer(self)

        def log_message(self, *arguments):
            pass

    send = requests.adapters.HTTPAdapter.send
    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as root:

        def send_to_stand_in(adapter, request, **options):
            if not request.url.startswith("https://"):
                return send(adapter, request, **options)
            local = request.copy()
            local.url = request.url.replace("https:/", root, 1)
            response = send(adapter, local, **options | {"proxies": {}})
            response.url, response.request = request.url, request
            return response

        with mock.patch.object(requests.adapters.HTTPAdapter, "send", send_to_stand_in):
            yield hosts
