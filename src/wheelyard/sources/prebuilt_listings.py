"""Lists what a source of prebuilt wheels has. One that is down or slow costs seconds, and is not asked again."""

import json
import re
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple, TypeVar, cast
from urllib.parse import urlsplit

import pypi_simple
import requests
import urllib3

from wheelyard.jobs.prebuilt import PrebuiltSource
from wheelyard.model.text import MB, format_size
from wheelyard.model.urls import Mirrors, redact
from wheelyard.sources.downloads import new_session
from wheelyard.sources.indexes import IndexFile, files_among, index_file, linked_files

_Answer = TypeVar("_Answer")
_SILENT_SECONDS = 5
_WHOLE_SECONDS = 20
_LARGEST_LISTING = 64 * MB
_ABSENT = {HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN}  # PyTorch's index answers 403 for what it lacks


class _UnusableAnswerError(Exception):
    pass


class _Page(NamedTuple):
    content: bytes
    url: str  # after redirects
    is_json: bool


class Listings:
    """Asks for each address once. It may be called from many threads."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}  # by the source's owner
        self._answers: dict[object, object] = {}
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)

    def wheels_at(self, source: PrebuiltSource, url: str, project: str) -> list[IndexFile]:
        """Returns the project's wheels at one of the source's addresses, or none if the source cannot be asked."""
        if source.projects and project not in source.projects:
            return []

        def ask() -> list[IndexFile]:
            if source.owner in self.problems:
                return []
            try:
                files = self._files(source, url, project)
            except (requests.RequestException, urllib3.exceptions.HTTPError, _UnusableAnswerError) as error:
                self.problems[source.owner] = redact(_describe(error), Mirrors())
            except (ValueError, LookupError, TypeError, AttributeError, pypi_simple.UnsupportedRepoVersionError):
                self.problems[source.owner] = "its answer is not a list of wheels"
            else:
                return [file for file in files if file.is_wheel and file.wheel_name.project == project]
            return []

        return self._once((url, project), ask)

    def _once(self, key: object, ask: Callable[[], _Answer]) -> _Answer:
        with self._locks[key]:
            if key not in self._answers:
                self._answers[key] = ask()
            return cast(_Answer, self._answers[key])

    def _files(self, source: PrebuiltSource, url: str, project: str) -> list[IndexFile]:
        if url.startswith("file:"):
            as_index = linked_files(f"{url.rstrip('/')}/{project}/index.html", project, Mirrors())
            return as_index or linked_files(url, project, Mirrors())
        if source.kind == "file":
            return files_among([_link(url)], project, url) if _get(url, reads_body=False) else []
        is_index = source.kind in {"index", "index or links"} and not urlsplit(url).path.endswith(".html")
        if is_index and (page := _get(f"{url.rstrip('/')}/{project}/")):
            return _on_page(page, project, url)
        if source.kind == "index" or not (page := self._once(url, lambda: _get(url))):
            return []
        return _in_releases(page, project, url) if source.kind == "releases" else _on_page(page, project, url)


def _get(url: str, reads_body: bool = True) -> _Page | None:
    """Returns None if there is nothing at the URL. Nothing is tried twice, since another source may do as well."""
    deadline = time.monotonic() + _WHOLE_SECONDS
    headers = {"Accept": f"{pypi_simple.ACCEPT_JSON_PREFERRED}, */*;q=0.001"}
    with (
        new_session(retries=0) as session,
        session.get(url, headers=headers, stream=True, timeout=_SILENT_SECONDS) as reply,
    ):
        is_limited = "Retry-After" in reply.headers or reply.headers.get("X-RateLimit-Remaining") == "0"
        if reply.status_code in _ABSENT and not is_limited:
            return None
        if not reply.ok:
            raise _UnusableAnswerError(f"it answered {reply.status_code} {reply.reason}")
        content = bytearray()
        while reads_body and (chunk := reply.raw.read1(1 << 16, decode_content=True)):
            content += chunk
            if time.monotonic() > deadline or len(content) > _LARGEST_LISTING:
                raise _UnusableAnswerError(
                    f"its list takes over {_WHOLE_SECONDS} seconds or {format_size(_LARGEST_LISTING)}"
                )
        return _Page(bytes(content), reply.url, "json" in reply.headers.get("Content-Type", ""))


def _describe(error: Exception) -> str:
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return f"it did not answer in {_SILENT_SECONDS} seconds"
    return "the host cannot be reached" if isinstance(error, requests.ConnectionError) else str(error)


def _on_page(page: _Page, project: str, source_url: str) -> list[IndexFile]:
    with warnings.catch_warnings(action="ignore", category=pypi_simple.UnexpectedRepoVersionWarning):
        if not page.is_json:
            return files_among(pypi_simple.RepositoryPage.from_html(page.content, page.url).links, project, source_url)
        packages = pypi_simple.ProjectPage.from_json_data(json.loads(page.content), page.url).packages
    return [file for package in packages if (file := index_file(package, project, source_url))]


def _in_releases(page: _Page, project: str, source_url: str) -> list[IndexFile]:
    """Reads a list of releases as GitHub's API gives it. The newest come first, and so do their files here."""
    links = []
    for release in json.loads(page.content)["releases"]:
        for asset in release["assets"]:
            digest = re.fullmatch(r"sha256:(\w+)", asset.get("digest") or "")
            links.append(_link(asset["browser_download_url"] + (f"#sha256={digest[1]}" if digest else "")))
    return files_among(links, project, source_url)


def _link(url: str) -> pypi_simple.Link:
    return pypi_simple.Link("", url, {})


def metadata_of(file: IndexFile) -> bytes | None:
    """Returns the METADATA that the index serves beside a wheel, if it has that and can be asked."""
    try:
        page = _get(f"{file.url}.metadata") if file.metadata_sha256 and file.url.startswith("http") else None
    except (requests.RequestException, urllib3.exceptions.HTTPError, _UnusableAnswerError):
        return None
    return page.content if page else None
