"""The store in a repository. Its pages are written to the branch, and reach users once a workflow deploys them."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from http import HTTPStatus

import requests

from wheelyard.model.errors import StoreError
from wheelyard.model.reports import Reporter
from wheelyard.sources.downloads import TIMEOUT, new_session
from wheelyard.store.github.api import Api
from wheelyard.store.github.branch import Branch
from wheelyard.store.github.files import ReleaseFiles
from wheelyard.store.github.releases import Releases
from wheelyard.store.github.repository import Repository
from wheelyard.store.github.uploads import CREATIONS_PER_HOUR, UPLOADS, Uploads
from wheelyard.store.hosting import Hosting
from wheelyard.store.interface import Store
from wheelyard.store.layout import RECORDS, SNAPSHOTS

POSTPONED = "postponed/"
DEPLOYMENT = "deployment.json"
_DEPLOY_EVENT = "wheelyard-pages"  # pages.yml runs on it


@dataclass(frozen=True)
class Deployment:
    """What a deployed site says of itself."""

    commit: str  # of the branch
    files: list[str]  # the sha256 of each file that it links

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def at(cls, site_url: str) -> "Deployment | None":
        """Returns None if no store's site is there."""
        content = _content_at(f"{site_url}/{DEPLOYMENT}")
        try:
            fields = json.loads(content or b"")
            return cls(fields["commit"], fields["files"])
        except (ValueError, LookupError, TypeError):
            return None


@dataclass(frozen=True)
class GitHubStore(Store):
    api: Api
    branch: Branch
    releases: Releases
    uploads: Uploads

    def is_empty(self) -> bool:
        return not self.branch.keys(RECORDS) and super().is_empty()

    def deployed_links(self) -> dict[str, str]:
        deployment = self.live_deployment()
        return dict.fromkeys(deployment.files, "the deployed site") if deployment else {}

    def live_deployment(self) -> Deployment | None:
        return Deployment.at(self._site_url)

    def require_no_foreign_site(self) -> None:
        """Refuses a repository whose Pages serve something else, which a deployment would replace."""
        if not self.live_deployment() and _content_at(f"{self._site_url}/") is not None:
            raise StoreError(
                f"{self._site_url} is a site of the repository's own, which the index would replace",
                "keep the store in another repository, or unpublish that site in the settings, under Pages",
            )

    @cached_property
    def _site_url(self) -> str:
        return str(self.api.setting("pages").get("html_url") or self.hosting.url).rstrip("/")

    @property
    def needs_deployment(self) -> bool:
        return any(map(is_page, self.branch.pushed_keys))

    def request_deployment(self) -> str | None:
        self.branch.pushed_keys.clear()
        try:
            self.api.call("start the workflow Pages", "POST", "dispatches", {"event_type": _DEPLOY_EVENT})
        except StoreError as error:
            return f"{error.problem}. The site shows this change once that workflow has run"
        return f"the site shows this change once the workflow Pages has run; see {self.api.repository.url}/actions"


def open_repository(location: str, report: Reporter) -> GitHubStore:
    repository = Repository.at(location)
    api, branch = Api(repository, report), Branch(repository)
    releases, uploads = Releases(api), Uploads(branch, api)
    hosting = Hosting(repository.site_url, uploads_per_hour=CREATIONS_PER_HOUR)
    return GitHubStore(branch, ReleaseFiles(releases, uploads), branch, hosting, api, branch, releases, uploads)


def _content_at(url: str) -> bytes | None:
    try:
        with new_session() as session:
            answer = session.get(url, timeout=TIMEOUT)
        if answer.status_code == HTTPStatus.NOT_FOUND:
            return None
        answer.raise_for_status()
    except requests.RequestException as error:
        raise StoreError(f"cannot read {url}: {type(error).__name__}", "run this again later") from None
    return answer.content


def is_page(key: str) -> bool:
    """Returns whether a key of the branch belongs to the site."""
    return not key.startswith((RECORDS, SNAPSHOTS, UPLOADS, POSTPONED))
