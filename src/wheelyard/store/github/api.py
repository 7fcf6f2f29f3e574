"""Calls GitHub's REST API for one repository, and waits whenever GitHub says to."""

import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

import requests

from wheelyard import __version__
from wheelyard.model.errors import StoreError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.urls import ca_bundle
from wheelyard.sources.downloads import new_session
from wheelyard.store.github.repository import TOKEN_FIX, Repository

if TYPE_CHECKING:
    from github.Requester import Requester

SECONDS_BETWEEN_WRITES = 1  # as GitHub asks
_API_VERSION = "2022-11-28"
_TIMEOUT_SECONDS = 120
_TRIES_IF_FAILING = 4
_TRIES_IF_LIMITED = 12
_LONGEST_BACKOFF_SECONDS = 20 * 60
_WORKFLOW_JOB_SECONDS = 5 * 3600  # GitHub ends a job after six hours
_Answer = tuple[dict[str, Any], Any]  # the headers, by their names in lower case, and the body


class RefusedError(StoreError):
    def __init__(self, task: str, status: int, body: Any) -> None:
        details = body if isinstance(body, dict) else {}
        errors = [error for error in details.get("errors") or () if isinstance(error, dict)]
        reasons = [details.get("message"), *(error.get("message") or error.get("code") for error in errors)]
        self.status = status
        self.reason = ": ".join(map(str, filter(None, reasons)))
        is_token = status in {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}
        super().__init__(
            f"cannot {task}: GitHub answered {status} {self.reason}".strip(), TOKEN_FIX if is_token else ""
        )


class Api:
    def __init__(self, repository: Repository, report: Reporter) -> None:
        self.repository = repository
        self._report = report
        self._deadline = time.time() + _WORKFLOW_JOB_SECONDS if os.environ.get("GITHUB_ACTIONS") else None

    @cached_property
    def description(self) -> dict[str, Any]:
        """The repository, as the API describes it."""
        url = f"/repos/{self.repository.owner}/{self.repository.name}"
        return dict(self._send(f"find {self.repository}", lambda: self._requester.requestJsonAndCheck("GET", url))[1])

    def call(self, task: str, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Returns the answer to a request for a path under the repository's own. It may be sent more than once."""
        url = self._url(path)
        return self._send(task, lambda: self._requester.requestJsonAndCheck(method, url, input=body))[1]

    def find(self, task: str, path: str) -> Any:
        """Returns what is at a path, or None."""
        url = self._url(path)
        try:
            return self._send(task, lambda: self._requester.requestJsonAndCheck("GET", url))[1]
        except RefusedError as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def setting(self, path: str) -> dict[str, Any]:
        """Returns one of the repository's settings, or nothing if it is not set or this token may not read it."""
        try:
            return self.find(f"read the setting {path}", path) or {}
        except RefusedError as refusal:
            if refusal.status not in {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
                raise
            return {}

    def items(self, task: str, path: str) -> Iterator[dict[str, Any]]:
        """Yields the items of a list, from all its pages."""
        urls = [self._url(path)]
        while urls:
            headers, page = self._send(task, lambda: self._requester.requestJsonAndCheck("GET", urls[0]))
            yield from page
            links = requests.utils.parse_header_links(headers.get("link", ""))
            urls[:] = [link["url"] for link in links if link.get("rel") == "next"]

    def upload(self, url: str, name: str, file: Path) -> dict[str, Any]:
        """Uploads an asset. The client would give that host's connections no timeout, and leak them."""
        from github import GithubException

        headers = {
            "Authorization": f"Bearer {self.repository.token}",
            "Content-Type": "application/octet-stream",
            "X-GitHub-Api-Version": _API_VERSION,
        }

        def send() -> _Answer:
            time.sleep(SECONDS_BETWEEN_WRITES)
            with new_session(retries=0) as session, file.open("rb") as content:
                session.auth = lambda request: request  # keeps .netrc from replacing the token
                answer = session.post(url, content, params={"name": name}, headers=headers, timeout=_TIMEOUT_SECONDS)
            body = answer.json() if "json" in answer.headers.get("Content-Type", "") else None
            if answer.status_code != HTTPStatus.CREATED:
                raise GithubException(answer.status_code, body, dict(answer.headers.lower_items()))
            return {}, body

        return dict(self._send(f"upload {name}", send)[1])

    def wait(self, seconds: float, why: str) -> None:
        """Sleeps, or raises StoreError if a workflow's job would be ended meanwhile."""
        if self._deadline and time.time() + seconds > self._deadline:
            raise StoreError(f"{why}, and this job has no time left to wait")
        until = time.strftime("%H:%M:%S", time.localtime(time.time() + seconds))
        self._report(Notice(f"{why}, so this waits until {until}"))
        time.sleep(seconds)

    def _url(self, path: str) -> str:
        # By its present name: a write to a renamed repository is redirected.
        return f"/repos/{self.description['full_name']}/{path}"

    def _send(self, task: str, request: Callable[[], _Answer]) -> _Answer:
        from github import GithubException

        failures = limits = 0
        while True:
            try:
                return request()
            except GithubException as error:
                failure: StoreError = RefusedError(task, error.status, error.data)
                if (seconds := _seconds_to_wait(error.status, error.headers or {}, str(failure), limits)) is not None:
                    limits += 1
                    if not self.repository.token:
                        raise StoreError(f"cannot {task}: GitHub's rate limit is reached", "set GITHUB_TOKEN") from None
                    if limits == _TRIES_IF_LIMITED:
                        raise StoreError(
                            f"cannot {task}: GitHub's rate limit holds on", "run this again later"
                        ) from None
                    self.wait(seconds, "GitHub's rate limit is reached")
                    continue
                if error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise failure from None
            except requests.RequestException as error:
                failure = StoreError(
                    f"cannot {task}: {self.repository.api_url} gave no answer ({type(error).__name__})"
                )
            failures += 1
            if failures == _TRIES_IF_FAILING:
                raise failure
            time.sleep(2**failures / 2)

    @cached_property
    def _requester(self) -> "Requester":
        from github import Auth, Github  # slow to import, and reading a store needs only git

        # The client's own retries know no deadline.
        return Github(
            auth=Auth.Token(self.repository.token) if self.repository.token else None,
            base_url=self.repository.api_url,
            api_version=_API_VERSION,
            user_agent=f"wheelyard/{__version__}",
            verify=ca_bundle() or True,
            timeout=_TIMEOUT_SECONDS,
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=SECONDS_BETWEEN_WRITES,
        ).requester


def _seconds_to_wait(status: int, headers: dict[str, Any], message: str, earlier_waits: int) -> float | None:
    """Returns how long GitHub's docs say to wait after this answer, or None if it is not about a rate limit."""
    if status not in {HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS}:
        return None
    backoff = float(min(60 * 2**earlier_waits, _LONGEST_BACKOFF_SECONDS))
    if str(headers.get("retry-after")).isdigit():
        return max(float(headers["retry-after"]), backoff if earlier_waits else 0)
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        return max(float(headers["x-ratelimit-reset"]) - time.time() + 1, backoff if earlier_waits else 1)
    return backoff if status == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in message else None
