"""Deploys the site of a store on GitHub to Pages, and reads it back."""

import io
import os
import re
import tarfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from wheelyard.model.errors import InputError, StoreError
from wheelyard.model.text import counted, format_size
from wheelyard.model.urls import Mirrors
from wheelyard.sources.downloads import TIMEOUT, new_session, reaching
from wheelyard.store.github.api import RefusedError
from wheelyard.store.github.branch import BRANCH
from wheelyard.store.github.store import DEPLOYMENT, Deployment, GitHubStore, is_page
from wheelyard.store.layout import FILES, sha256_in_key
from wheelyard.store.record_log import RecordLog

PAGES_FIX = "in the repository's settings, under Pages, set the source to GitHub Actions"
_NEW_COMMIT_FIX = "run the workflow Release, which gives Pages a new commit"
LARGEST_SITE = 10**9
_LINK = re.compile(rb'(?<=")(?:\.\./)+(files/[0-9a-f]{64}/[^"#]+)')
_POLL_SECONDS = 10
_DEPLOY_SECONDS = 600  # GitHub gives up after that
_CACHED_SECONDS = 660  # Pages lets caches keep a file for ten minutes
_FAILED = {"deployment_failed", "deployment_content_failed", "deployment_cancelled", "deployment_lost"}


def pack_site(store: GitHubStore, archive: Path) -> str | None:
    """Writes the site as the tar file that Pages takes, and returns its commit, or None if the store has no site.

    On the branch, pages link to files/ as in any store. Here those links become the addresses of the assets.
    """
    commit = store.branch.commit
    blobs = {key: blob for key, blob in commit.blobs.items() if is_page(key)}
    if not (commit.id and blobs):
        return None
    repository = store.api.repository
    urls = {
        upload.key: repository.download_url(upload.tag, upload.name) for upload in store.uploads.all() if upload.key
    }
    linked: set[str] = set()

    def address_of(link: re.Match[bytes]) -> bytes:
        linked.add(key := unquote(link[1]))
        return urls[key].encode() if key in urls else link[0]

    contents = store.branch.contents_of(list(blobs.values()))
    pages = {key: _LINK.sub(address_of, contents[blob]) for key, blob in blobs.items()}
    store.require_no_foreign_site()
    _require_nothing_lost(store, {sha256_in_key(key) for key in urls})
    _require_files(store, linked)
    pages[DEPLOYMENT] = Deployment(commit.id, sorted(map(sha256_in_key, linked & urls.keys()))).to_json()
    if (size := sum(map(len, pages.values()))) > LARGEST_SITE:
        raise StoreError(f"the site has {format_size(size)}, and Pages takes 1 GB", "`wheelyard copy` it to a bucket")
    _write_tar(pages, archive)
    return commit.id


def deploy(store: GitHubStore, commit: str, artifact_id: int) -> str:
    """Deploys an artifact of this workflow run. Returns the site's URL once that serves this commit."""
    # Pages wants a real commit, and ignores a deployment of one that it has had before. So it gets the branch's.
    body = {"artifact_id": artifact_id, "pages_build_version": commit, "oidc_token": _oidc_token()}
    try:
        created = store.api.call("deploy the site", "POST", "pages/deployments", body)
    except RefusedError as refusal:
        raise StoreError(refusal.problem, f"{PAGES_FIX}, and give this job `pages: write`") from None
    _wait_for_success(store, created)
    url = str(created["page_url"]).rstrip("/")
    deadline = time.monotonic() + _CACHED_SECONDS
    while not ((live := Deployment.at(url)) and live.commit == commit):
        if time.monotonic() > deadline:
            raise StoreError(
                f"Pages reported success, but {url} still serves {'the old site' if live else 'no store'}",
                _NEW_COMMIT_FIX,
            )
        time.sleep(_POLL_SECONDS)
    return url


def _require_nothing_lost(store: GitHubStore, known_hashes: set[str]) -> None:
    """Refuses to replace a site that knows more than the branch does, which must have been deleted or rewound."""
    live = store.live_deployment()
    if live and (lost := set(live.files) - known_hashes):
        raise StoreError(
            f"the deployed site links {counted(len(lost), 'wheel')} that the branch {BRANCH} has lost, so it stays",
            f"set the branch back to commit {live.commit}, or `wheelyard copy` a backup to it. "
            "To start afresh, unpublish the site in the repository's settings",
        )


def _require_files(store: GitHubStore, linked: set[str]) -> None:
    sizes = {entry.key: entry.size for entry in store.files.entries(FILES) if entry.is_readable}
    for published in RecordLog(store.records).inventory().wheels:
        key, wheel = published.key, published.wheel
        if key in linked and published.is_live and not (sizes.get(key) == wheel.size and sizes.get(f"{key}.metadata")):
            raise StoreError(
                f"the site was not deployed, as the releases lack {wheel.filename} or its metadata",
                "publish that wheel again, or yank it. `wheelyard audit` lists all such wheels",
            )


def _write_tar(pages: dict[str, bytes], archive: Path) -> None:
    # As `tar -C SITE .` writes it, which is the form that Pages is known to take.
    folders = {parent for key in pages for parent in Path(key).parents}
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for folder in sorted(folders):
            member = tarfile.TarInfo(f"./{folder}" if folder.name else ".")
            member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
            tar.addfile(member)
        for key, content in sorted(pages.items()):
            member = tarfile.TarInfo(f"./{key}")
            member.size, member.mtime = len(content), int(time.time())
            tar.addfile(member, io.BytesIO(content))


def _oidc_token() -> str:
    url, token = (os.environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{name}") for name in ("URL", "TOKEN"))
    if not (url and token):
        raise InputError("only a workflow's job that has `id-token: write` can deploy to Pages")
    with new_session() as session, reaching("get the job's OIDC token", Mirrors()):
        answer = session.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=TIMEOUT)
        answer.raise_for_status()
        return str(answer.json()["value"])


def _wait_for_success(store: GitHubStore, created: dict[str, Any]) -> None:
    path = f"pages/deployments/{created['id']}"
    deadline = time.monotonic() + _DEPLOY_SECONDS
    while (status := (store.api.find("follow the deployment", path) or {}).get("status")) != "succeed":
        if status in _FAILED:
            raise StoreError(f"the deployment ended as {status}", _NEW_COMMIT_FIX)
        if time.monotonic() > deadline:
            store.api.call("cancel the deployment", "POST", f"{path}/cancel")  # or else it would block the next
            raise StoreError("the deployment did not finish in ten minutes", _NEW_COMMIT_FIX)
        time.sleep(_POLL_SECONDS)
