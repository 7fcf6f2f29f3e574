"""A stand-in for GitHub on loopback: real git, and the REST API as GitHub's description and docs give it."""

import base64
import gzip
import hashlib
import io
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import tarfile
import threading
import time
import zipfile
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from support.servers import running, serving_plainly

TOKEN, READ_TOKEN, OIDC_TOKEN = "dummy-token", "dummy-read-token", "dummy-oidc-token"
NOT_FOUND = 404, {"message": "Not Found"}
ASKS_FOR_LOGIN = 401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'}


def artifact_id(name):
    return zlib.crc32(name.encode())


def invalid(resource, code, name, message=None):
    error = {"resource": resource, "code": code, "field": name} | ({"message": message} if message else {})
    return 422, {"message": "Validation Failed", "errors": [error]}


@dataclass
class Repository:
    name: str
    folder: Path
    is_private: bool = False
    pages: str | None = "workflow"  # its build type
    is_immutable: bool = False
    releases: dict = field(default_factory=dict)  # by tag
    deployed_commits: list = field(default_factory=list)
    dispatches: list = field(default_factory=list)

    @property
    def location(self):
        return f"github://{self.name}"

    def assets(self):
        return {tag: [asset["name"] for asset in release["assets"]] for tag, release in self.releases.items()}

    def git(self, *arguments):
        return subprocess.run(["git", "-C", self.folder, *arguments], capture_output=True, text=True).stdout.strip()


class Limits:
    """Those of a workflow's token. `refusals` counts the requests that broke one."""

    def __init__(self, requests=1000, creations_a_minute=80, creations_an_hour=500):
        self.most_requests, self.most_creations = requests, {60: creations_a_minute, 3600: creations_an_hour}
        self.requests, self.creations, self.refusals = [], [], Counter()
        self.says_retry_after = True
        self._reset = self._used = 0

    def refusal(self, method):
        now = time.time()
        if now >= self._reset:
            self._reset, self._used = int(now) + 3600, 0
        if self._used >= self.most_requests:
            self.refusals["primary"] += 1
            headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": self._reset}
            return 403, {"message": "API rate limit exceeded for installation ID 1."}, headers
        self._used += 1
        self.requests.append(now)
        if method != "POST":
            return None
        for period, most in self.most_creations.items():
            if len(self.creations) >= most and self.creations[-most] > now - period:
                self.refusals["secondary"] += 1
                headers = {"Retry-After": 60} if self.says_retry_after else {}
                return 403, {"message": "You have exceeded a secondary rate limit. Please wait a few minutes."}, headers
        self.creations.append(now)
        return None


class GitHub:
    """`edit(request)` may answer a request instead; `amend(request, answer)` may change the answer, or drop it."""

    def __init__(self, folder):
        self.folder, self.artifacts = Path(folder), Path(folder, "artifacts")
        self.repositories, self.requests, self.pushes = {}, [], []
        self.limits = None
        self.edit, self.amend = lambda request: None, lambda request, answer: answer
        self.gives_digests = True
        self.most_listed = 1000  # releases
        self.deployment_status = "succeed"
        self.breaks_uploads = 0  # this many of the next
        self._contents, self._ids, self._lock = {}, itertools.count(1), threading.RLock()

    @contextmanager
    def serving(self):
        with ExitStack() as stack:
            self.url = stack.enter_context(running(_server(self._answer)))
            self._uploads_url = stack.enter_context(running(_server(self._answer))).replace("127.0.0.1", "localhost")
            self._blobs_url = stack.enter_context(running(_server(self._blob)))
            self.pages_url = stack.enter_context(serving_plainly(self.folder / "pages"))
            yield self

    @property
    def variables(self):
        return {
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_API_URL": f"{self.url}/api/v3",
            "GITHUB_TOKEN": TOKEN,
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/oidc?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": TOKEN,
        }

    def new_repository(self):
        name = f"owner/wheels-{secrets.token_hex(4)}"
        folder = self.folder / "git" / f"{name}.git"
        subprocess.run(["git", "init", "--quiet", "--bare", "--template=", "-b", "main", folder], check=True)
        self.repositories[name] = Repository(name, folder)
        return self.repositories[name]

    def _answer(self, request):
        self.requests.append((request.command, request.path))
        return self.edit(request) or self.amend(request, self._route(request))

    def _route(self, request):
        path = request.route
        if path == "/oidc":
            return (200, {"value": OIDC_TOKEN}) if request.token == TOKEN else (401, {})
        if path.startswith("/pages/"):  # as github.io does for a site with a domain of its own
            return 301, b"", {"Location": self.pages_url + request.path.removeprefix("/pages")}
        match = re.fullmatch(r"(/api/(?:v3|uploads)/repos)?/([^/]+/[^/]+?)(\.git)?(/.*)?", path)
        repository = self.repositories.get(match[2]) if match else None
        if not repository or (repository.is_private and not request.token):
            return ASKS_FOR_LOGIN if ".git/" in path and not request.token else NOT_FOUND
        if match[3]:
            return self._git(request, repository)
        with self._lock:
            return self._api(request, repository, match[4] or "") if match[1] else self._download(repository, match[4])

    def _git(self, request, repository):
        is_push = "git-receive-pack" in request.path
        if request.token not in {None, TOKEN, READ_TOKEN}:
            return ASKS_FOR_LOGIN
        if is_push and request.token != TOKEN:
            return (403, b"denied") if request.token else ASKS_FOR_LOGIN
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.folder / "git"), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"PATH_INFO": request.route, "QUERY_STRING": urlsplit(request.path).query, "REMOTE_USER": "user"}
        env |= {"REQUEST_METHOD": request.command, "CONTENT_TYPE": request.headers.get("Content-Type", "")}
        env |= {"GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        body = gzip.decompress(request.body) if request.headers.get("Content-Encoding") == "gzip" else request.body
        settings = ["receive.autogc=false", "receive.fsckObjects=true", "core.fsync=none", "core.compression=1"]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), "http-backend"]
        head, _, output = subprocess.run(command, input=body, env=env, capture_output=True).stdout.partition(
            b"\r\n\r\n"
        )
        if is_push and b"ok refs/" in output:
            self.pushes.append(time.time())
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), output, headers

    def _download(self, repository, path):
        tag, _, name = unquote(path).removeprefix("/releases/download/").partition("/")
        for asset in repository.releases.get(tag, {}).get("assets", ()):
            if (asset["name"], asset["state"]) == (name, "uploaded"):
                return 302, b"", {"Location": f"{self._blobs_url}/{asset['id']}?signature={secrets.token_hex(8)}"}
        return NOT_FOUND

    def _blob(self, request):
        content = self._contents.get(int(request.route[1:]))
        if content is None or request.token:  # the storage service refuses a token that is not its own
            return 403, b""
        if not (match := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
            return 200, content
        part = content[int(match[1]) : int(match[2] or len(content)) + 1]
        return 206, part, {"Content-Range": f"bytes {match[1]}-{int(match[1]) + len(part) - 1}/{len(content)}"}

    def _api(self, request, repository, path):
        if request.token not in {None, TOKEN, READ_TOKEN}:
            return 401, {"message": "Bad credentials"}
        if self.limits and (refusal := self.limits.refusal(request.command)):
            return refusal
        if (request.command != "GET" and request.token != TOKEN) or path == "/immutable-releases":
            return 403, {"message": "Resource not accessible by integration"}
        routes = {
            "GET ": self._describe,
            "GET /releases": self._list_releases,
            "POST /releases": self._create_release,
            "GET /releases/tags/(.+)": self._get_release,
            r"DELETE /releases/(\d+)": self._delete_release,
            "DELETE /git/refs/tags/(.+)": lambda *_: (204, b""),
            r"GET /releases/(\d+)/assets": self._list_assets,
            r"POST /releases/(\d+)/assets": self._upload,
            r"DELETE /releases/assets/(\d+)": self._delete_asset,
            "GET /pages": self._describe_pages,
            "POST /pages/deployments": self._deploy,
            r"GET /pages/deployments/(\w+)": lambda *_: (200, {"status": self.deployment_status}),
            r"POST /pages/deployments/(\w+)/cancel": lambda *_: (204, b""),
            "POST /dispatches": self._dispatch,
            r"GET /actions/runs/\d+/artifacts": self._list_artifacts,
            r"GET /actions/artifacts/(\d+)/zip": self._download_artifact,
        }
        for route, answer in routes.items():
            if match := re.fullmatch(route, f"{request.command} {path}"):
                return answer(request, repository, *map(unquote, match.groups()))
        return NOT_FOUND

    def _describe(self, request, repository):
        return 200, {
            "full_name": repository.name,
            "private": repository.is_private,
            "has_pages": bool(repository.pages),
        }

    def _page_of(self, request, items):
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        link = f'<{self.url}{request.route}?per_page={size}&page={page + 1}>; rel="next"'
        return 200, items[(page - 1) * size : page * size], {"Link": link} if len(items) > page * size else {}

    def _list_releases(self, request, repository):
        newest_first = reversed(repository.releases.values())
        return self._page_of(request, list(map(_shown, newest_first))[: self.most_listed])

    def _get_release(self, request, repository, tag):
        return (200, _shown(repository.releases[tag])) if tag in repository.releases else NOT_FOUND

    def _create_release(self, request, repository):
        tag = request.json["tag_name"]
        if tag in repository.releases:
            return invalid("Release", "already_exists", "tag_name")
        if not repository.git("for-each-ref"):
            return invalid("Release", "custom", "tag_name", "Repository is empty.")
        number = next(self._ids)
        upload_url = f"{self._uploads_url}/api/uploads/repos/{repository.name}/releases/{number}/assets{{?name,label}}"
        release = {"id": number, "tag_name": tag, "upload_url": upload_url, "draft": False, "assets": []}
        repository.releases[tag] = release | {"immutable": repository.is_immutable}
        return 201, repository.releases[tag]

    def _delete_release(self, request, repository, number):
        del repository.releases[_release(repository, number)["tag_name"]]
        return 204, b""

    def _list_assets(self, request, repository, number):
        return self._page_of(request, _release(repository, number)["assets"])

    def _upload(self, request, repository, number):
        if "/uploads/" not in request.route:
            return NOT_FOUND
        release, name = _release(repository, number), re.sub(r"[^\w.+@-]+", ".", request.query["name"], flags=re.ASCII)
        if release["immutable"]:
            return 422, {"message": "Cannot upload assets to an immutable release."}
        if any(asset["name"] == name for asset in release["assets"]):
            return invalid("ReleaseAsset", "already_exists", "name")
        if len(release["assets"]) >= 1000:
            return invalid("ReleaseAsset", "custom", "file_count", "file_count limited to 1000 assets per release")
        if not 0 < len(request.body) < 2**31:
            return invalid("ReleaseAsset", "custom", "size", "size must be between 1 and 2147483647")
        digest = f"sha256:{hashlib.sha256(request.body).hexdigest()}" if self.gives_digests else None
        asset = {"id": next(self._ids), "name": name, "state": "uploaded", "size": len(request.body), "digest": digest}
        asset["created_at"] = datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        release["assets"].append(asset)
        if self.breaks_uploads:
            self.breaks_uploads -= 1
            asset.update(state="starter", size=0, digest=None)
            return 502, b"<html>Bad gateway</html>"
        self._contents[asset["id"]] = request.body
        return 201, asset

    def _delete_asset(self, request, repository, number):
        for release in repository.releases.values():
            for asset in release["assets"]:
                if asset["id"] == int(number):
                    release["assets"].remove(asset)
                    return 204, b""
        return NOT_FOUND

    def _describe_pages(self, request, repository):
        site = {"html_url": f"{self.pages_url}/{repository.name}/", "build_type": repository.pages}
        return (200, site) if repository.pages and request.token else NOT_FOUND

    def _deploy(self, request, repository):
        commit = request.json["pages_build_version"]
        if not repository.pages or repository.git("cat-file", "-t", commit) != "commit":
            return NOT_FOUND
        if request.json["oidc_token"] != OIDC_TOKEN:
            return 400, {"message": "Invalid OIDC token"}
        # A second deployment of one commit reports success, and changes nothing.
        is_new = commit not in repository.deployed_commits
        repository.deployed_commits.append(commit)
        if is_new and self.deployment_status == "succeed":
            shutil.rmtree(site := self.folder / "pages" / repository.name, ignore_errors=True)
            with tarfile.open(self._artifact(request.json["artifact_id"]) / "artifact.tar") as tar:
                tar.extractall(site, filter="data")
        return 200, {"id": commit, "page_url": f"{self.pages_url}/{repository.name}/"}

    def _dispatch(self, request, repository):
        repository.dispatches.append(request.json["event_type"])
        return 204, b""

    def _artifact(self, number):
        return next(folder for folder in self.artifacts.iterdir() if artifact_id(folder.name) == int(number))

    def _list_artifacts(self, request, repository):
        number = artifact_id(request.query["name"])
        url = f"{self.url}/api/v3/repos/{repository.name}/actions/artifacts/{number}/zip"
        is_expired = not (self.artifacts / request.query["name"]).exists()
        return 200, {"artifacts": [{"id": number, "expired": is_expired, "archive_download_url": url}]}

    def _download_artifact(self, request, repository, number):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path in (folder := self._artifact(number)).rglob("*"):
                archive.write(path, path.relative_to(folder))
        self._contents[blob := next(self._ids)] = buffer.getvalue()
        return (302, b"", {"Location": f"{self._blobs_url}/{blob}"}) if request.token else (401, {})


def _release(repository, number):
    return next(release for release in repository.releases.values() if release["id"] == int(number))


def _shown(release):
    """Only the list of its assets shows the unfinished ones."""
    return release | {"assets": [asset for asset in release["assets"] if asset["state"] == "uploaded"]}


def _server(answer):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_any(self):
            self.body = b"".join(self.chunks())
            self.route, self.query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
            self.close_connection = True
            if not (answered := answer(self)):
                return
            status, body, headers = (*answered, {})[:3]
            if not isinstance(body, bytes):
                body, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(body), "Connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):  # a client may hang up once it has the headers
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_DELETE = handle_any  # noqa: N815

        def chunks(self):
            if self.headers.get("Transfer-Encoding") != "chunked":
                yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
                return
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()

        @property
        def json(self):
            return json.loads(self.body)

        @property
        def token(self):
            scheme, _, value = self.headers.get("Authorization", "").partition(" ")
            return (base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value) or None

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    return Server(("127.0.0.1", 0), Handler)
