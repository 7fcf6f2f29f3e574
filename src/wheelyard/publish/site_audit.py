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
    """Returns what is wrong with how a site is hosted. Given the store, it compares the pages with the store's own."""
    with new_session() as session, reaching(f"audit {url}", Mirrors()):
        session.auth = lambda request: request  # not even .netrc
        findings = list(_SiteAudit(url.rstrip("/") + "/", store, session).findings())
    # One mistake shows on every page. It is said once, with its first page, at the place where it last showed.
    first_of: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        mistake = finding.problem, finding.fix
        first_of[mistake] = first_of.pop(mistake, finding)
    return list(first_of.values())


class _SiteAudit:
    def __init__(self, root: str, store: Store | None, session: requests.Session) -> None:
        self._root = root
        self._store = store
        self._session = session

    def findings(self) -> Iterator[Finding]:
        home = self._get(self._root + "index.html")
        channels = dict.fromkeys(match[0] for match in CHANNEL_PATH.finditer(home.text))
        if not home.ok or not channels:
            problem = "it lists no channel" if home.ok else f"it answers {home.status_code}"
            yield Finding(home.url, problem, f"{_PUBLIC}: it is the top of the store, and something must be published")
            return
        yield from self._check_freshness("", home)
        for channel in channels:
            yield from self._check_missing_project(channel)
            findings, projects = self._check_page(f"{channel}/simple/")
            yield from findings
            for project in projects:
                folder = f"{channel}/simple/{project.text}/"
                findings, wheels = self._check_page(folder)
                yield from findings
                if in_store := [link for link in wheels if self._is_stored(link)]:
                    yield from self._check_wheel(in_store[-1])  # the newest stands for the rest

    def _is_stored(self, link: Link) -> bool:
        """Returns whether a link is to a file of the store's own, and not to a vendor's."""
        return link.url.startswith(self._root) or "/releases/download/wheels-" in link.url

    def _check_missing_project(self, channel: str) -> Iterator[Finding]:
        answer = self._get(f"{self._root}{channel}/simple/no-such-project-{secrets.token_hex(4)}/")
        if answer.status_code != HTTPStatus.NOT_FOUND:
            fix = "on S3, grant s3:ListBucket to whoever may get objects, or have the CDN turn 403 into 404"
            yield Finding(
                f"{self._root}{channel}/simple/",
                f"a project that is not there gives {answer.status_code}, not 404, which stops uv",
                fix if answer.status_code == HTTPStatus.FORBIDDEN else "turn off the host's fallback or login page",
            )

    def _check_page(self, folder: str) -> tuple[list[Finding], list[Link]]:
        """Returns what is wrong with how a folder's page is served, and the page's links."""
        answer = self._get(self._root + folder)
        if not answer.ok or not _DIGEST.search(answer.content):
            if self._get(f"{self._root}{folder}index.html").ok:
                problem, fix = "a folder's URL does not give its page", "have the host serve index.html for a folder"
            else:
                problem, fix = f"it answers {answer.status_code}", _PUBLIC
            return [Finding(answer.url, problem, fix)], []
        findings = list(self._check_freshness(folder, answer))
        kind = answer.headers.get("Content-Type", "none").partition(";")[0].strip().lower()
        if kind not in {"text/html", "application/vnd.pypi.simple.v1+html"}:
            problem = f"a page has the content type {kind}, which pip and uv refuse"
            findings.append(Finding(answer.url, problem, "serve pages as text/html; a copying tool may have lost that"))
        return findings, RepositoryPage.from_html(answer.content, base_url=answer.url).links

    def _check_freshness(self, folder: str, answer: requests.Response) -> Iterator[Finding]:
        if self._store:
            stored = self._store.site.read(f"{folder}index.html")
            fresh = [stored.content] if stored else []
        else:
            # A random query gets past the host's cache.
            uncached = (f"{self._root}{folder}{name}?{secrets.token_hex(4)}" for name in ("", "index.html"))
            fresh = [self._get(url).content for url in uncached]
        fresh_digests = {digest for content in fresh for digest in _DIGEST.findall(content)}
        if not fresh_digests.issubset(_DIGEST.findall(answer.content)):
            yield Finding(answer.url, "a page is stale: the store has a newer one", _STALE)
        ages = re.findall(r"max-?age=(\d+)", answer.headers.get("Cache-Control", ""))
        if any(int(age) > _LONGEST_CACHE_SECONDS for age in ages):
            yield Finding(
                answer.url, "pages may be cached for long, so new wheels and yanks show late", _STALE, harmless=True
            )

    def _check_wheel(self, link: Link) -> Iterator[Finding]:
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
