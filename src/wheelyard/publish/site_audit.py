"""Checks a store's site as an anonymous installer meets it."""

import re
import secrets
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import urldefrag

import requests
from pypi_simple import Link, RepositoryPage

from wheelyard.model.channels import CHANNEL_PATH
from wheelyard.model.reports import Finding
from wheelyard.model.urls import Mirrors
from wheelyard.sources.downloads import TIMEOUT, new_session, reaching
from wheelyard.store.interface import Store

_PUBLIC = "let anonymous clients get the store's objects, and check the URL"
_STALE = "purge the CDN, and have it honour Cache-Control: no-cache on pages; if you copy the store, copy it again"
_DIGEST = re.compile(rb'name="wheelyard:records" content="(\w+)"')
_LONGEST_CACHE_SECONDS = 600


def audit_site(url: str, store: Store | None) -> list[Finding]:
    """With the store, pages are compared with its own; without, with what the host gives past its cache."""
    with new_session() as session, reaching(f"audit {url}", Mirrors()):
        session.auth = lambda request: request  # not even .netrc
        findings = list(_SiteAudit(url.rstrip("/") + "/", store, session).findings())
    # One mistake shows on every page, and is said once.
    return list({(finding.problem, finding.fix): finding for finding in reversed(findings)}.values())[::-1]


class _SiteAudit:
    def __init__(self, root: str, store: Store | None, session: requests.Session) -> None:
        self._root, self._store, self._session = root, store, session

    def findings(self) -> Iterator[Finding]:
        home = self._get(self._root + "index.html")
        channels = dict.fromkeys(match[0] for match in CHANNEL_PATH.finditer(home.text if home.ok else ""))
        if not channels:
            problem = "it lists no channel" if home.ok else f"it answers {home.status_code}"
            yield Finding(home.url, problem, f"{_PUBLIC}: it is the top of the store, and something must be published")
            return
        yield from self._staleness("", home)
        for channel in channels:
            yield from self._missing_project(channel)
            findings, projects = self._page(f"{channel}/simple/")
            yield from findings
            for project in projects:
                folder = f"{channel}/simple/{project.text}/"
                findings, wheels = self._page(folder)
                yield from findings
                # The newest that is in the store stands for the rest.
                for link in [link for link in wheels if link.url.startswith(self._root)][-1:]:
                    yield from self._wheel(link)

    def _missing_project(self, channel: str) -> Iterator[Finding]:
        answer = self._get(f"{self._root}{channel}/simple/no-such-project-{secrets.token_hex(4)}/")
        if answer.status_code != HTTPStatus.NOT_FOUND:
            fix = "on S3, grant s3:ListBucket to whoever may get objects, or have the CDN turn 403 into 404"
            yield Finding(
                f"{self._root}{channel}/simple/",
                f"a project that is not there gives {answer.status_code}, not 404, which stops uv",
                fix if answer.status_code == HTTPStatus.FORBIDDEN else "turn off the host's fallback or login page",
            )

    def _page(self, folder: str) -> tuple[list[Finding], list[Link]]:
        answer = self._get(self._root + folder)
        if not answer.ok or not _DIGEST.search(answer.content):
            beside = self._get(f"{self._root}{folder}index.html").ok
            problem = "a folder's URL does not give its page" if beside else f"it answers {answer.status_code}"
            return [
                Finding(answer.url, problem, "have the host serve index.html for a folder" if beside else _PUBLIC)
            ], []
        findings = list(self._staleness(folder, answer))
        kind = answer.headers.get("Content-Type", "none").partition(";")[0].strip().lower()
        if kind not in {"text/html", "application/vnd.pypi.simple.v1+html"}:
            problem = f"a page has the content type {kind}, which pip and uv refuse"
            findings.append(Finding(answer.url, problem, "serve pages as text/html; a copying tool may have lost that"))
        return findings, RepositoryPage.from_html(answer.content, base_url=answer.url).links

    def _staleness(self, folder: str, answer: requests.Response) -> Iterator[Finding]:
        if self._store:
            stored = self._store.site.read(f"{folder}index.html")
            fresh = [stored.content] if stored else []
        else:
            uncached = (f"{self._root}{folder}{name}?{secrets.token_hex(4)}" for name in ("", "index.html"))
            fresh = [self._get(url).content for url in uncached]
        if {digest for content in fresh for digest in _DIGEST.findall(content)} - set(_DIGEST.findall(answer.content)):
            yield Finding(answer.url, "a page is stale: the store has a newer one", _STALE)
        ages = re.findall(r"max-?age=(\d+)", answer.headers.get("Cache-Control", ""))
        if any(int(age) > _LONGEST_CACHE_SECONDS for age in ages):
            yield Finding(
                answer.url, "pages may be cached for long, so new wheels and yanks show late", _STALE, harmless=True
            )

    def _wheel(self, link: Link) -> Iterator[Finding]:
        url = urldefrag(link.url).url
        status = self._status(url)
        if status >= HTTPStatus.BAD_REQUEST:
            # Its page was served, so what differs is the name.
            plus = "have the CDN pass %2B on unchanged: S3 reads a bare + as a space. Else, " if "%2B" in url else ""
            yield Finding(url, f"a wheel answers {status}", f"{plus}{_PUBLIC}; `wheelyard audit` shows if it is there")
            return
        if "data-core-metadata" in link.attrs and self._status(f"{url}.metadata") >= HTTPStatus.BAD_REQUEST:
            yield Finding(f"{url}.metadata", "a wheel's .metadata is not served, which stops pip and uv", _PUBLIC)
        if "%2B" in url and self._status(url.replace("%2B", "+")) >= HTTPStatus.BAD_REQUEST:
            fix = "our links say %2B, which works; keep it in copied URLs, or have the CDN rewrite + to %2B"
            yield Finding(url, "a bare + in a URL is read as a space", fix, harmless=True)

    def _get(self, url: str) -> requests.Response:
        return self._session.get(url, headers={"Accept": "text/html"}, timeout=TIMEOUT)

    def _status(self, url: str) -> int:
        with self._session.get(url, headers={"Range": "bytes=0-0"}, stream=True, timeout=TIMEOUT) as answer:
            return answer.status_code
