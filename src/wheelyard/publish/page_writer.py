"""Brings the pages up to date with the records, safely beside any number of other writers.

For each page: read its ETag, then list the records, then render, then write only if the ETag still holds. A writer
whose listing is out of date has an out-of-date ETag too, since each page holds a digest of the keys that it was made
from. So no page ever goes back in time.
"""

import json
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from wheelyard.jobs.wanted import Wanted
from wheelyard.model.errors import StoreError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.text import digest_of
from wheelyard.model.urls import without_credentials
from wheelyard.publish.store_view import StoreView
from wheelyard.site import pages as site_pages
from wheelyard.site import simple
from wheelyard.site.picker_data import picker_settings
from wheelyard.store.interface import Store, Write
from wheelyard.store.layout import CATALOG, Listing, ProjectChannel, catalog_key, keys_by_project, manifest_key
from wheelyard.store.losses import (
    require_agreement,
    require_records_of_catalog,
    require_records_of_links,
    require_records_of_projects,
)
from wheelyard.store.record_log import RecordLog
from wheelyard.store.recorded_matrix import RecordedMatrix, change_matrix

# Which records the pages were last known to be right for. It lets the next writer finish the work of one that died.
# It is only a hint: an old copy costs some needless reading.
_PROGRESS = "snapshots/pages.json"
_MATRIX = "/matrix"  # its entry in the progress, under a name that no folder of records can have
_PAGE_FORMAT = 6  # raise it when old pages will not do beside new ones; the next publisher then writes them all
_ROUNDS = 200
_ROUNDS_FOR_SHARED = 8


@dataclass(frozen=True)
class Page:
    key: str
    render: Callable[[StoreView], bytes | None]
    shared: bool = False  # written by every publisher, links to no wheel, and is not worth waiting long for


class PageWriter:
    def __init__(self, log: RecordLog, store: Store, url: str | None = None) -> None:
        """`url` is where users reach the store, if that was stated. Otherwise the store keeps the one that it has."""
        self._log = log
        self._store = store
        self._url = url

    def require_readable(self, groups: Iterable[ProjectChannel]) -> Listing:
        """Raises now what `update` would raise once these groups have new records. Returns the store's listing."""
        view = StoreView(self._log, self._store)
        _, behind = self._progress(view.listing, self._read_progress())
        self._require_no_foreign_pages(view)
        view.read_for([*groups, *behind])
        return view.listing

    def update(self, everything: bool = False, wanted: Wanted | None = None) -> int:
        """Updates the pages that have new records, or all pages. Returns how many were written.

        For all pages, the log must be one that trusts no snapshot. `wanted` is recorded first.
        """
        # The progress is read before the listing, so that it holds nothing newer than the listing does.
        done = {} if everything else self._read_progress()
        listing = self._log.record_keys()
        digests, behind = self._progress(listing, done)
        if everything or (wanted and not listing):
            self._require_no_foreign_pages(StoreView(self._log, self._store))
        if everything:
            for project, keys in keys_by_project(listing).items():
                require_records_of_catalog(project, keys, self._store)
            require_agreement(self._log.originals(), self._store)
        elif not (listing or wanted):
            return 0
        before, matrix = self._record(wanted)
        # A project that the matrix has dropped still has its page, which must stop showing cells as missing.
        projects = []
        if done.get(_MATRIX) != matrix.digest:
            projects = [*matrix.by_project, *before.by_project, *(group.project for group in listing)]
        elif not behind:
            return 0
        written, is_complete = self._write(self._pages_of(behind, list(listing), projects))
        progress = {group.path: digest for group, digest in digests.items()} | {_MATRIX: matrix.digest}
        self._log.save_snapshots(and_then={_PROGRESS: json.dumps(progress).encode()} if is_complete else {})
        return written

    def update_manifests(self, projects: Iterable[str]) -> None:
        """Updates the only pages that also change when objects come or go."""
        self._write(list(map(_manifest, projects)))

    def _record(self, wanted: Wanted | None) -> tuple[RecordedMatrix, RecordedMatrix]:
        """Records the store's URL and the wanted cells. Returns what was recorded before, and what is now."""
        hosting = self._store.hosting

        def changed(matrix: RecordedMatrix) -> RecordedMatrix:
            stated = (self._url, matrix.url if matrix.is_url_stated else None)
            urls = (*stated, None if hosting.is_never_public else hosting.url)
            url = next((url for url in urls if url and url.startswith("http")), None)
            return RecordedMatrix(
                url=without_credentials(url) if url else None,
                is_url_stated=bool(url) and url in stated,
                groups=wanted.merged_with(matrix.groups) if wanted else matrix.groups,
            )

        return change_matrix(self._store.records, changed)

    def _write(self, pages: list[Page]) -> tuple[int, bool]:
        """Writes the pages, and tries again where another writer comes first.

        Returns how many were written, and whether all are up to date: it may give up on a shared page.
        """
        written = 0
        is_complete = True
        for attempt in range(_ROUNDS):
            conflicts, count = self._try_once(pages)
            written += count
            pages = [page for page in conflicts if not page.shared or attempt < _ROUNDS_FOR_SHARED]
            if len(pages) < len(conflicts):
                is_complete = False
            if not pages:
                return written, is_complete
            time.sleep(random.uniform(0, min(0.02 * 2**attempt, 1)))
        raise StoreError(f"other writers kept changing {pages[0].key}. The records are safe; run `wheelyard index`")

    def _require_no_foreign_pages(self, view: StoreView) -> None:
        """Refuses to start a store in a place that holds a site of the user's own."""
        if view.listing or view.matrix.groups or self._store.records.read(_PROGRESS):
            return
        for page in _shared_pages():
            old = self._store.site.read(page.key)
            if old and old.content != page.render(view):
                if self._log.record_keys():  # another writer has just begun
                    return
                raise StoreError(
                    f"{self._store.hosting.url} is no store yet, but has its own {page.key}, which a store would "
                    "replace. Name a folder or prefix inside it as the store"
                )

    def _progress(
        self, listing: Listing, done: dict[str, str]
    ) -> tuple[dict[ProjectChannel, str], list[ProjectChannel]]:
        """Returns a digest for each folder of records, and the folders whose pages are behind."""
        require_records_of_projects(listing, done.keys() - {_MATRIX}, self._store)
        channels = self._log.inventory_of_channels(listing)
        digests = {}
        for group, keys in listing.items():
            current = channels.current(group.channel)
            digests[group] = digest_of([_PAGE_FORMAT, keys, current.channel.label, current.sequence])
        return digests, [group for group, digest in digests.items() if done.get(group.path) != digest]

    def expected_pages(self) -> Iterator[tuple[str, bytes]]:
        """Yields each page's key, and what it should hold now."""
        view = StoreView(self._log, self._store)
        groups = list(view.listing)
        if not groups:
            return
        for page in self._pages_of(groups, groups, list(view.matrix.by_project)):
            if (content := page.render(view)) is not None:
                yield page.key, content

    def _pages_of(
        self, changed: list[ProjectChannel], all_groups: list[ProjectChannel], projects: list[str]
    ) -> list[Page]:
        """Returns the pages that change with these groups' records, and with these projects' wanted cells.

        A page comes before those that link to it.
        """
        coverage = _coverage_pages([*(group.project for group in changed), *projects])
        pages = {page.key: page for page in (*_own_pages(changed, all_groups), *coverage, *_shared_pages())}
        return [replace(page, key=key) for page in pages.values() for key in self._store.hosting.keys_of_page(page.key)]

    def _try_once(self, pages: list[Page]) -> tuple[list[Page], int]:
        """Writes the pages that differ. Returns those that another writer changed first, and how many were written."""
        before = self._store.site.read_many([page.key for page in pages])
        view = StoreView(self._log, self._store)
        # All are rendered before any is written, so that a record that cannot be read leaves the store as it was.
        rendered = [page.render(view) for page in pages]
        recorded_hashes = self._log.known_files()
        for page, old, content in zip(pages, before, rendered, strict=True):
            lists_one_project = "/simple/" in page.key or page.key.startswith(CATALOG)
            if old and old.content != content and lists_one_project:
                require_records_of_links(page.key, old.content, recorded_hashes, self._store)
        writes = {
            page: Write(page.key, content, old.etag if old else None)
            for page, old, content in zip(pages, before, rendered, strict=True)
            if content is not None and not (old and old.content == content)
        }
        results = self._store.site.write_many_if(list(writes.values()))
        return [page for page, is_written in zip(writes, results, strict=True) if not is_written], sum(results)

    def _read_progress(self) -> dict[str, str]:
        if stored := self._store.records.read(_PROGRESS):
            with suppress(ValueError, TypeError):
                return dict(json.loads(stored.content))
        return {}


def _index_entries_of(changed: list[ProjectChannel], all_groups: list[ProjectChannel]) -> list[ProjectChannel]:
    """Returns the projects whose index pages change with these groups, each with the channel of that index.

    These are more than the groups themselves, as a wheel that needs no torch is on every index of its CUDA.
    """
    entries = list(changed)
    changed_groups = set(changed)
    changed_channels = {group.channel for group in changed}
    releases = [build.channel for build in known_platforms().builds.values()]
    for channel in dict.fromkeys([*releases, *(group.channel for group in all_groups)]):
        also_offered = set(channel.offered) - {channel}
        for group in all_groups:
            if group.channel in also_offered and (group in changed_groups or channel in changed_channels):
                entries.append(replace(group, channel=channel))
    return entries


def _own_pages(changed: list[ProjectChannel], all_groups: list[ProjectChannel]) -> Iterator[Page]:
    """Yields the pages of the projects and channels that have changed."""
    index_entries = _index_entries_of(changed, all_groups)
    for group in index_entries:
        folder = f"{group.channel.path}/simple/{group.project}"
        yield Page(f"{folder}/index.html", partial(StoreView.project_page, render=simple.project_html, group=group))
        yield Page(f"{folder}/index.json", partial(StoreView.project_page, render=simple.project_json, group=group))
    for group in changed:
        yield Page(f"packages/{group.project}/{group.channel.name}.html", partial(StoreView.details_page, group=group))
    for channel in dict.fromkeys(group.channel for group in index_entries):
        projects_page = partial(StoreView.projects_page, channel=channel)
        yield Page(f"{channel.path}/simple/index.html", partial(projects_page, render=simple.projects_html))
        yield Page(f"{channel.path}/simple/index.json", partial(projects_page, render=simple.projects_json))
        yield Page(f"{channel.folder}/index.html", partial(StoreView.channel_page, channel=channel))
        # This replaces the page above wherever a channel's folder is that of its index.
        yield Page(f"{channel.path}/index.html", partial(StoreView.index_page, channel=channel))
    for project in dict.fromkeys(group.project for group in changed):
        yield Page(
            catalog_key(project), partial(StoreView.package_page, project=project, render=site_pages.catalog_json)
        )
        yield _manifest(project)


def _manifest(project: str) -> Page:
    return Page(manifest_key(project), partial(StoreView.manifest, project=project))


def _coverage_pages(projects: list[str]) -> Iterator[Page]:
    for project in dict.fromkeys(projects):
        package_page = partial(StoreView.package_page, project=project)
        yield Page(f"packages/{project}.html", partial(package_page, render=site_pages.package_html))
        yield Page(f"picker/{project}.json", partial(package_page, render=site_pages.picker_json))


def _shared_pages() -> Iterator[Page]:
    yield Page("catalog.json", StoreView.projects_catalog, shared=True)
    for name in site_pages.ASSETS:
        yield Page(f"assets/{name}", _fixed(site_pages.asset(name)), shared=True)
    yield Page("assets/picker.json", _fixed(picker_settings()), shared=True)
    yield Page("install.py", StoreView.install_script, shared=True)
    yield Page("index.html", StoreView.home_page, shared=True)


def _fixed(content: bytes) -> Callable[[StoreView], bytes]:
    return lambda view: content
