"""`wheelyard check` for a store on GitHub: the repository's settings, and what the token may do."""

import secrets
from collections.abc import Iterator

from wheelyard.model.errors import StoreError
from wheelyard.model.reports import Finding
from wheelyard.publish.deploying import PAGES_FIX
from wheelyard.scaffold.setup_check import STORE_SUBJECT, check_writes
from wheelyard.store.github.branch import BRANCH
from wheelyard.store.github.releases import IMMUTABLE, IMMUTABLE_FIX, PRIVATE, PRIVATE_FIX
from wheelyard.store.github.repository import TOKEN_FIX
from wheelyard.store.github.store import GitHubStore


def check_github_store(store: GitHubStore) -> Iterator[Finding]:
    subject = str(store.api.repository)
    try:
        if store.api.description["private"]:
            yield Finding(STORE_SUBJECT, f"{subject}: {PRIVATE}", PRIVATE_FIX)
            return
        if problem := _problem_with_pages(store):
            yield Finding(subject, problem, PAGES_FIX)
        if not store.api.repository.token:
            yield Finding(STORE_SUBJECT, "there is no token to write with", TOKEN_FIX)
        elif finding := check_writes(store, secrets.token_hex(8).encode()):
            yield finding
        elif _makes_immutable_releases(store):
            yield Finding(subject, IMMUTABLE, IMMUTABLE_FIX)
        store.require_no_foreign_site()
        tags = sorted({upload.tag for upload in store.uploads.all() if upload.key})
        if tags and not any(map(store.releases.find, tags)):
            yield Finding(
                subject,
                f"the branch {BRANCH} has wheels, but the repository has none of their releases",
                "if the branch came with a fork, delete it. Otherwise, `wheelyard copy` a backup to the store",
            )
    except StoreError as error:
        yield Finding(STORE_SUBJECT, error.problem, error.fix or "check the repository's name, and GITHUB_TOKEN")


def _problem_with_pages(store: GitHubStore) -> str | None:
    pages = store.api.setting("pages")
    if not (pages or store.api.description.get("has_pages")):
        return "Pages is switched off, so the index would not be served"
    return "Pages is set to serve a branch" if pages.get("build_type") == "legacy" else None


def _makes_immutable_releases(store: GitHubStore) -> bool:
    """Only an administrator may read the setting. So where the last release does not settle it, one is made to see."""
    if setting := store.api.setting("immutable-releases"):
        return bool(setting["enabled"])
    last = store.api.call("list the releases", "GET", "releases?per_page=1")
    if last and not last[0].get("immutable"):
        return False
    release = store.releases.create(f"check-{secrets.token_hex(4)}")  # an immutable release's tag is never free again
    store.releases.delete_with_tag(release)
    return release.is_immutable
