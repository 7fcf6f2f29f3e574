"""A repository's releases and their assets. Downloads go by the public URL, and so count against no rate limit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from wheelyard.model.errors import CellError, StoreError
from wheelyard.model.text import MB
from wheelyard.sources.downloads import TIMEOUT, new_session
from wheelyard.store.github.api import Api, RefusedError
from wheelyard.store.github.repository import TOKEN_FIX
from wheelyard.store.interface import Stream

IMMUTABLE = "its releases are immutable, so no wheel can be added to one"
IMMUTABLE_FIX = "in the repository's or its organisation's settings, under Releases, switch off release immutability"
PRIVATE = "it is private, so installers could not download its wheels"
PRIVATE_FIX = "make the repository public, or use a bucket as the store"
_NOTES = "These files belong to a package index that wheelyard keeps. Do not change or delete them by hand."
_UNFINISHED_SECONDS = 60
_TRIES = 5


@dataclass(frozen=True)
class Asset:
    id: int
    name: str
    size: int
    created: datetime
    is_whole: bool
    sha256: str | None  # if the server says
    path: str  # in the API


@dataclass
class Release:
    id: int
    tag: str
    upload_url: str
    is_immutable: bool
    assets: dict[str, Asset]


class Releases:
    def __init__(self, api: Api) -> None:
        self.creations = 0  # the requests so far that GitHub counts as creating content
        self._api = api
        self._known: dict[str, Release] = {}

    def all(self, known_tags: Iterable[str]) -> list[Release]:
        """Lists the releases afresh. GitHub cuts a long list short, so the known tags that it lacks are looked up."""
        listed = self._api.items("list the releases", "releases?per_page=10")  # more of our size time out
        self._known = {data["tag_name"]: _release_of(data) for data in listed if not data["draft"]}
        for tag in known_tags:
            self.find(tag)
        return list(self._known.values())

    def find(self, tag: str) -> Release | None:
        if tag not in self._known and (
            data := self._api.find(f"find the release {tag}", f"releases/tags/{quote(tag)}")
        ):
            self._known[tag] = _release_of(data)
        return self._known.get(tag)

    def require_public(self) -> None:
        if self._api.description["private"]:
            raise StoreError(f"{self._api.repository} cannot be a store: {PRIVATE}", PRIVATE_FIX)

    def create_for_files(self, tag: str) -> Release:
        release = self.create(tag)
        if release.is_immutable:
            raise StoreError(f"{self._api.repository} cannot be a store: {IMMUTABLE}", IMMUTABLE_FIX)
        return release

    def create(self, tag: str) -> Release:
        # It names no commit, since a workflow's token may not tag one whose workflows differ from the default branch's.
        body = {"tag_name": tag, "name": tag, "body": _NOTES, "make_latest": "false"}
        self.creations += 1
        try:
            self._known[tag] = _release_of(self._api.call(f"create the release {tag}", "POST", "releases", body))
        except RefusedError as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                raise StoreError(refusal.problem, TOKEN_FIX) from None
            if not self.find(tag):  # a try whose answer was lost may have made it
                raise
        return self._known[tag]

    def delete_with_tag(self, release: Release) -> None:
        self._api.call(f"delete the release {release.tag}", "DELETE", f"releases/{release.id}")
        with suppress(RefusedError):  # Gitea has no such request, and a tag that stays does no harm
            self._api.call(f"delete the tag {release.tag}", "DELETE", f"git/refs/tags/{quote(release.tag)}")
        del self._known[release.tag]

    def put(self, release: Release, name: str, file: Path, sha256: str, may_replace: bool) -> bool:
        """Makes this file the release's asset of that name. Returns False if something else has the name, and may stay.

        An unfinished asset may be another publisher's upload, so it gets time to finish before it is replaced.
        """
        for _ in range(_TRIES):
            asset = release.assets.get(name)
            if asset and not asset.is_whole and may_replace:
                self._api.wait(_UNFINISHED_SECONDS, f"an upload of {name} has not finished")
                self.list_assets(release)
                if (later := release.assets.get(name)) and later.id != asset.id:
                    continue
                asset = later
            if asset and asset.is_whole and self.sha256_of(release, asset) == sha256:
                return True
            if asset and not may_replace:
                return False
            if asset:
                self.delete(release, asset)
            if self._upload(release, name, file, sha256):
                return True
        raise StoreError(f"cannot upload {name}: other uploads kept taking its name", "publish again")

    def list_assets(self, release: Release) -> list[Asset]:
        """Lists a release's assets afresh, with the unfinished ones."""
        listed = self._api.items(f"list the release {release.tag}", f"releases/{release.id}/assets?per_page=100")
        assets = [_asset_of(data, release.id) for data in listed]
        release.assets = _by_name(assets)
        return assets

    def delete(self, release: Release, asset: Asset) -> None:
        try:
            self._api.call(f"delete {asset.name}", "DELETE", asset.path)
        except RefusedError as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND or asset in self.list_assets(release):
                raise
        if release.assets.get(asset.name) == asset:
            del release.assets[asset.name]

    def sha256_of(self, release: Release, asset: Asset) -> str:
        if asset.sha256:
            return asset.sha256
        with self.stream(release.tag, asset.name) as stream:
            if stream is None:
                raise StoreError(f"{asset.name} is listed in the release {release.tag}, but cannot be downloaded")
            return stream.sha256()

    def url_of(self, tag: str, name: str) -> str:
        return self._api.repository.download_url(tag, name)

    @contextmanager
    def stream(self, tag: str, name: str, part: range | None = None) -> Iterator[Stream | None]:
        """Gives an asset's content, or a part of it, or None if there is no such asset."""
        url = self.url_of(tag, name)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {})
        with new_session() as session:
            with _downloading(url):
                answer = session.get(url, headers=headers, stream=True, timeout=TIMEOUT)
            with answer:
                if answer.status_code == HTTPStatus.NOT_FOUND:
                    yield None
                elif answer.status_code != (HTTPStatus.PARTIAL_CONTENT if part else HTTPStatus.OK):
                    raise StoreError(f"cannot download {url}: it answers {answer.status_code}")
                elif "Content-Length" not in answer.headers:
                    raise StoreError(f"cannot download {url}: the answer does not say how long it is")
                else:
                    yield Stream(int(answer.headers["Content-Length"]), _chunks_of(answer, url))

    def _upload(self, release: Release, name: str, file: Path, sha256: str) -> bool:
        """Returns False, with the release's assets listed afresh, if the name was taken meanwhile."""
        self.creations += 1
        try:
            data = self._api.upload(release.upload_url, name, file)
        except RefusedError as refusal:
            self.list_assets(release)
            if name in release.assets:
                return False
            if "immutable" in refusal.reason:
                raise StoreError(f"{self._api.repository} cannot be a store: {IMMUTABLE}", IMMUTABLE_FIX) from None
            raise
        ours = _asset_of(data, release.id)
        if ours.name != name:
            self.delete(release, ours)
            raise CellError(f"{name} is refused: GitHub renames it to {ours.name}, which installers would not take")
        if ours.sha256 not in {None, sha256}:
            self.delete(release, ours)
            raise StoreError(f"{name} changed while it was being published; publish again")
        if "state" in data:
            release.assets[name] = ours
            return True
        # Gitea keeps all the assets of one name, and serves the first.
        self.list_assets(release)
        if release.assets.get(name) == ours:
            return True
        self.delete(release, ours)
        return False


@contextmanager
def _downloading(url: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        # Its own text would show the signed address that GitHub redirects to.
        raise StoreError(f"cannot download {url}: {type(error).__name__}", "check the network") from None


def _chunks_of(answer: requests.Response, url: str) -> Iterator[bytes]:
    with _downloading(url):
        yield from answer.iter_content(MB)


def _release_of(data: dict[str, Any]) -> Release:
    assets = _by_name([_asset_of(asset, data["id"]) for asset in data["assets"]])
    upload_url = data["upload_url"].partition("{")[0]
    return Release(data["id"], data["tag_name"], upload_url, data.get("immutable", False), assets)


def _asset_of(data: dict[str, Any], release_id: int) -> Asset:
    is_gitea = "state" not in data
    algorithm, _, digest = (data.get("digest") or "").partition(":")
    return Asset(
        id=data["id"],
        name=data["name"],
        size=data["size"],
        created=datetime.fromisoformat(data["created_at"]),
        is_whole=is_gitea or data["state"] == "uploaded",
        sha256=digest if algorithm == "sha256" else None,
        path=f"releases/{release_id}/assets/{data['id']}" if is_gitea else f"releases/assets/{data['id']}",
    )


def _by_name(assets: list[Asset]) -> dict[str, Asset]:
    return {asset.name: asset for asset in sorted(assets, key=lambda asset: asset.id, reverse=True)}
