"""Brings the pages up to date with the records, safely beside any number of other writers.

For each page: read its ETag, then list the records, then render, then write only if the ETag still holds. A writer
whose listing is out of date has an out-of-date ETag too, since each page holds a digest of the keys that it was made
from. So no page ever goes back in time.
"""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import PurePosixPath

from wheelyard.model.cells import Channel
from wheelyard.model.errors import StoreError
from wheelyard.model.records import Record, WheelRecord
from wheelyard.model.text import digest_of
from wheelyard.pages import simple, site
from wheelyard.pages.coverage import picker_settings
from wheelyard.pages.installer import install_script
from wheelyard.pages.site import Overview
from wheelyard.platforms.table import known_platforms
from wheelyard.store.hosting import Hosting
from wheelyard.store.interface import Stored
from wheelyard.store.layout import (
    CATALOG,
    FILES,
    SNAPSHOTS,
    ProjectChannel,
    current_torches,
    files_linked_by,
    retired_channels,
)
from wheelyard.store.ledger import SAMPLES, Ledger
from wheelyard.store.published import PublishedWheel, published_wheels_in
from wheelyard.store.recovery import require_records_of_catalog

# Which records the pages were last known to be right for. It lets the next writer finish the work of one that died.
# It is only a hint: an old copy costs some needless reading.
_PROGRESS = "snapshots/pages.json"
_PAGE_FORMAT = 3  # raise it when old pages will not do beside new ones; the next publisher then writes them all
_ROUNDS, _ROUNDS_FOR_SHARED = 200, 8


class StoreView:
    """The store at one listing of its records."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.groups = ledger.record_keys()
        self._by_project: dict[str, list[str]] = defaultdict(list)
        self._by_channel: dict[Channel, list[str]] = defaultdict(list)
        self._records: dict[ProjectChannel, list[Record]] = defaultdict(list)
        self._wheels: dict[Channel, dict[str, list[PublishedWheel]]] = {}
        self._current = {name: channel for name, (_, channel) in current_torches(self.groups).items()}
        self._retired = retired_channels(self.groups)
        for group, keys in self.groups.items():
            self._by_project[group.project] += keys
            self._by_channel[group.channel] += keys

    def read_for(self, groups: Sequence[ProjectChannel]) -> list[Overview]:
        """Reads every record that the pages of these are made from."""
        for project in dict.fromkeys(group.project for group in groups):
            self._ledger.read(self._by_project.get(project, ()), f"projects/{project}")
            require_records_of_catalog(project, self._by_project.get(project, []), self._ledger.store)
        for channel in {one for group in groups for one in self._sharing_index_with(group.channel)}:
            self._listed_in(channel)
        return self._overviews

    def project_page(
        self, render: Callable[[str, list[PublishedWheel], str, str], bytes], group: ProjectChannel
    ) -> bytes | None:
        wheels = self._on_index_of(group.channel).get(group.project)
        channels = self._sharing_index_with(group.channel)
        keys = [key for one in channels for key in self.groups.get(replace(group, channel=one), ())]
        digest = self._index_digest(group.channel) if group.channel.environment else digest_of(keys)
        root = "../" * len(f"{group.channel.path}/simple/{group.project}".split("/"))
        # With only failures there is no page: an empty one would stop uv from looking on PyPI.
        return None if wheels is None else render(group.project, wheels, root, digest)

    def projects_page(self, render: Callable[[list[str], str], bytes], channel: Channel) -> bytes:
        return render(sorted(self._on_index_of(channel)), self._index_digest(channel))

    def channel_page(self, channel: Channel) -> bytes:
        wheels = [published for wheels in self._offered_in(channel).values() for published in wheels]
        keys = [key for one in {channel: None, channel.without_torch: None} for key in self._by_channel.get(one, ())]
        return site.channel_html(channel, wheels, channel.folder, channel in self._retired, digest_of(keys))

    def environment_page(self, channel: Channel) -> bytes:
        wheels = [published for wheels in self._on_index_of(channel).values() for published in wheels]
        current = self._current[channel.environment]
        return site.channel_html(current, wheels, channel.path, current in self._retired, self._index_digest(channel))

    def details_page(self, group: ProjectChannel) -> bytes:
        self._listed_in(group.channel)
        return site.details_html(group.project, group.channel, self._records[group], digest_of(self.groups[group]))

    def package_page(self, render: Callable[[str, list[Record], str], bytes], project: str) -> bytes:
        keys = self._by_project[project]
        return render(project, self._ledger.read(keys, f"projects/{project}"), digest_of(keys))

    def projects_catalog(self) -> bytes:
        return site.projects_json(self._overviews, digest_of(list(self.groups.values())))

    def home_page(self) -> bytes:
        return site.home_html(self._overviews, self._retired, digest_of(list(self.groups.values())))

    @cached_property
    def _overviews(self) -> list[Overview]:
        """From the keys, and one record of each project, so that the cost does not grow with the wheels."""
        wheels: dict[str, dict[Channel, list[str]]] = defaultdict(dict)
        for group, keys in self.groups.items():
            if removed_or_not := [key for key in keys if key.endswith(".whl.json")]:
                wheels[group.project][group.channel] = removed_or_not
        keys_of = {project: [key for keys in channels.values() for key in keys] for project, channels in wheels.items()}
        self._ledger.read([keys[-1] for keys in keys_of.values() if keys], SAMPLES)
        overviews = []
        for project, keys in keys_of.items():
            records = (self._ledger.read([key])[0] for key in reversed(keys))
            if sample := next((record for record in records if isinstance(record, WheelRecord)), None):
                channels = dict.fromkeys(self._current.get(one.environment, one) for one in wheels[project])
                overviews.append(Overview(project, PublishedWheel(sample), len(keys), list(channels)))
        return overviews

    def _sharing_index_with(self, channel: Channel) -> list[Channel]:
        """Those whose records its index is made from."""
        own = [one for one in self._by_channel if one.path == channel.path] if channel.environment else [channel]
        return list(dict.fromkeys([*own, *(one.without_torch for one in own)]))

    def _index_digest(self, channel: Channel) -> str:
        return digest_of([key for one in self._sharing_index_with(channel) for key in self._by_channel.get(one, ())])

    def _on_index_of(self, channel: Channel) -> dict[str, list[PublishedWheel]]:
        """A project with wheels only for an environment's earlier torch is left with an empty page."""
        if not channel.environment:
            return self._offered_in(channel)
        projects = (project for one in self._sharing_index_with(channel) for project in self._listed_in(one))
        return {project: [] for project in projects} | self._offered_in(self._current[channel.environment])

    def _offered_in(self, channel: Channel) -> dict[str, list[PublishedWheel]]:
        """Its own wheels, and those of its CUDA that need no torch."""
        own = self._listed_in(channel)
        if not channel.has_torch or channel.without_torch not in self._by_channel:
            return own
        others = self._listed_in(channel.without_torch)
        return {project: [*others.get(project, ()), *own.get(project, ())] for project in sorted(own | others)}

    def _listed_in(self, channel: Channel) -> dict[str, list[PublishedWheel]]:
        if channel not in self._wheels:
            records = self._ledger.read(self._by_channel.get(channel, ()), f"channels/{channel.name}")
            for record in records:
                self._records[ProjectChannel(project=record.project, channel=channel)].append(record)
            projects = self._wheels[channel] = {}
            for published in published_wheels_in(records, with_removed=True):
                listed = projects.setdefault(published.wheel.project, [])
                if not published.removed:
                    listed.append(published)
        return self._wheels[channel]


@dataclass(frozen=True)
class Page:
    key: str
    render: Callable[[StoreView], bytes | None]
    shared: bool = False  # written by every publisher, links to no wheel, and is not worth waiting long for


class PageWriter:
    def __init__(self, ledger: Ledger, hosting: Hosting) -> None:
        self._ledger, self._store, self._hosting = ledger, ledger.store, hosting

    def require_readable(self, groups: Iterable[ProjectChannel]) -> None:
        """Raises now what `update` would raise once these have new records."""
        view = StoreView(self._ledger)
        view.read_for([*groups, *self._progress(view.groups, self._read_progress())[1]])

    def update(self, everything: bool = False) -> int:
        """Update the pages that have new records, or all pages. Returns how many were written."""
        # Before the listing, so that it holds nothing newer.
        done = {} if everything else self._read_progress()
        groups = self._ledger.record_keys()
        current, behind = self._progress(groups, done)
        for project in dict.fromkeys(group.project for group in groups) if everything else ():
            keys = [key for group, own in groups.items() if group.project == project for key in own]
            require_records_of_catalog(project, keys, self._store)
        if not (behind or everything):
            return 0
        pending = self._pages_of(behind, list(groups))
        written, complete = 0, True
        for number in range(_ROUNDS):
            lost, count = self._try_once(pending)
            written += count
            pending = [page for page in lost if not page.shared or number < _ROUNDS_FOR_SHARED]
            complete = complete and len(pending) == len(lost)
            if not pending:
                break
            time.sleep(random.uniform(0, min(0.02 * 2**number, 1)))
        else:
            raise StoreError(
                f"other writers kept changing {pending[0].key}. The records are safe; run `wheelyard index`"
            )
        self._ledger.save_snapshots()
        if complete:
            self._store.write(_PROGRESS, json.dumps({group.path: digest for group, digest in current.items()}).encode())
        return written

    def _progress(
        self, groups: dict[ProjectChannel, list[str]], done: dict[str, str]
    ) -> tuple[dict[ProjectChannel, str], list[ProjectChannel]]:
        """A digest for each group, and those whose pages are behind. Raises if whole folders of records are lost."""
        torches = current_torches(groups)
        current = {
            group: digest_of([_PAGE_FORMAT, keys, torches.get(group.channel.environment)])
            for group, keys in groups.items()
        }
        vanished = {path.partition("/")[0] for path in done.keys() - {group.path for group in groups}}
        if not done:
            copied = {PurePosixPath(key).stem for key in self._store.keys(f"{SNAPSHOTS}projects/")}
            vanished = copied - {group.project for group in groups}
        for project in sorted(vanished):
            self._ledger.of_project(project)
        return current, [group for group, digest in current.items() if done.get(group.path) != digest]

    def expected_pages(self) -> Iterator[tuple[str, bytes]]:
        """Each page's key, and what it should hold now."""
        view = StoreView(self._ledger)
        for page in self._pages_of(list(view.groups), list(view.groups)) if view.groups else ():
            if (content := page.render(view)) is not None:
                yield page.key, content

    def _pages_of(self, groups: list[ProjectChannel], everything: list[ProjectChannel]) -> list[Page]:
        """A page comes before those that link to it."""
        pages = {page.key: page for page in _pages_with_one_key(groups, _listings_of(groups, everything))}
        return [replace(page, key=key) for page in pages.values() for key in self._hosting.keys_of_page(page.key)]

    def _try_once(self, pages: list[Page]) -> tuple[list[Page], int]:
        """Returns the pages that another writer changed first, and how many were written."""
        before = [self._store.read(page.key) for page in pages]
        view = StoreView(self._ledger)
        # All are rendered before any is written, so that a record that cannot be read leaves the store as it was.
        rendered = [page.render(view) for page in pages]
        self._require_records_of_links(zip(pages, before, rendered, strict=True))
        lost, written = [], 0
        for page, old, content in zip(pages, before, rendered, strict=True):
            if content is None or (old and old.content == content):
                continue
            if self._store.write_if(page.key, content, old.etag if old else None):
                written += 1
            else:
                lost.append(page)
        return lost, written

    def _require_records_of_links(self, changes: Iterable[tuple[Page, Stored | None, bytes | None]]) -> None:
        """A page may be the last sign of a wheel whose record and copies are all lost."""
        known = self._ledger.known_files()
        for page, old, new in changes:
            lists_one_project = "/simple/" in page.key or page.key.startswith(CATALOG)
            linked = files_linked_by(old.content) if old and old.content != new and lists_one_project else set()
            if unknown := [sha256 for sha256 in linked - known if self._store.keys(f"{FILES}{sha256}/")]:
                raise StoreError(
                    f"{page.key} links files/{min(unknown)}/, whose record is gone. Run `wheelyard restore`, "
                    "or publish that wheel again; to give it up, delete the pages that link it"
                )

    def _read_progress(self) -> dict[str, str]:
        with suppress(ValueError, TypeError):
            return dict(json.loads(stored.content)) if (stored := self._store.read(_PROGRESS)) else {}
        return {}


def _listings_of(groups: list[ProjectChannel], everything: list[ProjectChannel]) -> list[ProjectChannel]:
    """The project pages that change with these groups. A wheel with no torch is on those of every torch of its CUDA."""
    changed, listings = set(groups), list(groups)
    releases = [Channel(build.cuda, build.torch) for build in known_platforms().builds.values()]
    channels = dict.fromkeys([*releases, *(group.channel for group in everything)])
    busy = {group.channel for group in groups}
    for group in (group for group in everything if not group.channel.has_torch):
        beside = (one for one in channels if one.has_torch and one.without_torch == group.channel)
        listings += [replace(group, channel=one) for one in beside if group in changed or one in busy]
    return listings


def _pages_with_one_key(groups: list[ProjectChannel], listings: list[ProjectChannel]) -> Iterator[Page]:
    for group in listings:
        folder = f"{group.channel.path}/simple/{group.project}"
        yield Page(f"{folder}/index.html", partial(StoreView.project_page, render=simple.project_html, group=group))
        yield Page(f"{folder}/index.json", partial(StoreView.project_page, render=simple.project_json, group=group))
    for group in groups:
        yield Page(f"packages/{group.project}/{group.channel.name}.html", partial(StoreView.details_page, group=group))
    for channel in dict.fromkeys(group.channel for group in listings):
        folder = f"{channel.path}/simple"
        yield Page(
            f"{folder}/index.html", partial(StoreView.projects_page, render=simple.projects_html, channel=channel)
        )
        yield Page(
            f"{folder}/index.json", partial(StoreView.projects_page, render=simple.projects_json, channel=channel)
        )
        yield Page(f"{channel.folder}/index.html", partial(StoreView.channel_page, channel=channel))
        if channel.environment:
            yield Page(f"{channel.path}/index.html", partial(StoreView.environment_page, channel=channel))
    for project in dict.fromkeys(group.project for group in groups):
        yield Page(
            f"catalog/{project}.json", partial(StoreView.package_page, render=site.catalog_json, project=project)
        )
        yield Page(
            f"packages/{project}.html", partial(StoreView.package_page, render=site.package_html, project=project)
        )
        yield Page(f"picker/{project}.json", partial(StoreView.package_page, render=site.picker_json, project=project))
    yield Page("catalog.json", StoreView.projects_catalog, shared=True)
    for name in site.ASSETS:
        yield Page(f"assets/{name}", _fixed(site.asset(name)), shared=True)
    yield Page("assets/picker.json", _fixed(picker_settings()), shared=True)
    yield Page("install.py", _fixed(install_script()), shared=True)
    yield Page("index.html", StoreView.home_page, shared=True)


def _fixed(content: bytes) -> Callable[[StoreView], bytes]:
    return lambda view: content
