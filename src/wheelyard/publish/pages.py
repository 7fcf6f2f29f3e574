"""Brings the pages up to date with the records, safely beside any number of other writers.

For each page: read its ETag, then list the records, then render, then write only if the ETag still holds. A writer
whose listing is out of date has an out-of-date ETag too, since each page holds a digest of the keys that it was made
from. So no page ever goes back in time.
"""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from wheelyard.model.cells import Channel
from wheelyard.model.digests import digest_of
from wheelyard.model.errors import StoreError
from wheelyard.pages import simple, site
from wheelyard.pages.listings import Listing, listings_of
from wheelyard.store.layout import Shelf
from wheelyard.store.ledger import Ledger

# What each shelf's records were when its pages were last known to be right. It lets the next writer finish the work
# of one that died. It is only a hint: an old copy costs some needless reading.
_PROGRESS = "snapshots/pages.json"
_ROUNDS, _ROUNDS_FOR_PEOPLE = 200, 8


class _View:
    """The store at one listing."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.shelves = ledger.shelves()
        self._by_project: dict[str, list[str]] = defaultdict(list)
        self._by_channel: dict[Channel, list[str]] = defaultdict(list)
        self._listings: dict[Channel, dict[str, list[Listing]]] = {}
        for shelf, keys in self.shelves.items():
            self._by_project[shelf.project] += keys
            self._by_channel[shelf.channel] += keys

    def project_page(self, render: Callable[[str, list[Listing], str], bytes], shelf: Shelf) -> bytes | None:
        listings = self._listed_in(shelf.channel).get(shelf.project)
        # With only failures there is no page: an empty one would stop uv from looking on PyPI.
        return render(shelf.project, listings, digest_of(self.shelves[shelf])) if listings else None

    def projects_page(self, render: Callable[[list[str], str], bytes], channel: Channel) -> bytes:
        return render(sorted(self._listed_in(channel)), digest_of(self._by_channel[channel]))

    def channel_page(self, channel: Channel) -> bytes:
        listings = [listing for listings in self._listed_in(channel).values() for listing in listings]
        return site.channel_html(channel, listings, digest_of(self._by_channel[channel]))

    def catalog(self, project: str) -> bytes:
        keys = self._by_project[project]
        return site.catalog_json(project, self._ledger.read(keys, f"projects/{project}"), digest_of(keys))

    def home_page(self) -> bytes:
        with_wheels = [shelf for shelf, keys in self.shelves.items() if any(key.endswith(".whl.json") for key in keys)]
        return site.home_html(with_wheels, digest_of(list(self.shelves.values())))

    def _listed_in(self, channel: Channel) -> dict[str, list[Listing]]:
        if channel not in self._listings:
            self._listings[channel] = defaultdict(list)
            for listing in listings_of(self._ledger.read(self._by_channel[channel], f"channels/{channel.label}")):
                self._listings[channel][listing.wheel.project].append(listing)
        return self._listings[channel]


@dataclass(frozen=True)
class _Page:
    key: str
    render: Callable[[_View], bytes | None]
    for_people: bool = False  # shared by all writers, and not worth waiting long for


def update_pages(ledger: Ledger, everything: bool = False) -> int:
    """Update the pages of each shelf that has new records, or all pages. Returns how many were written."""
    store = ledger.store
    current = {shelf: digest_of(keys) for shelf, keys in ledger.shelves().items()}
    done = {} if everything else _read_progress(ledger)
    behind = [shelf for shelf, digest in current.items() if done.get(shelf.path) != digest]
    if not (behind or everything):
        return 0
    pending = list(_pages_of(behind))
    written, complete = 0, True
    for number in range(_ROUNDS):
        lost, count = _try_once(pending, ledger)
        written += count
        pending = [page for page in lost if not page.for_people or number < _ROUNDS_FOR_PEOPLE]
        complete = complete and len(pending) == len(lost)
        if not pending:
            break
        time.sleep(random.uniform(0, min(0.02 * 2**number, 1)))
    else:
        raise StoreError(f"other writers kept changing {pending[0].key}. The records are safe; run `wheelyard index`")
    ledger.save_snapshots()
    if complete:
        store.write(_PROGRESS, json.dumps({shelf.path: digest for shelf, digest in current.items()}).encode())
    return written


def _try_once(pages: list[_Page], ledger: Ledger) -> tuple[list[_Page], int]:
    """Returns the pages that another writer changed first, and how many were written."""
    before = [ledger.store.read(page.key) for page in pages]
    view = _View(ledger)
    # All are rendered before any is written, so that a record that cannot be read leaves the store as it was.
    rendered = [page.render(view) for page in pages]
    lost, written = [], 0
    for page, old, content in zip(pages, before, rendered, strict=True):
        if content is None or (old and old.content == content):
            continue
        if ledger.store.write_if(page.key, content, old.etag if old else None):
            written += 1
        else:
            lost.append(page)
    return lost, written


def _pages_of(shelves: Iterable[Shelf]) -> Iterator[_Page]:
    """A page comes before those that link to it."""
    shelves = list(shelves)
    for shelf in shelves:
        folder = f"{shelf.channel.path}/simple/{shelf.project}"
        for name, project_page in (("index.html", simple.project_html), ("index.json", simple.project_json)):
            yield _Page(f"{folder}/{name}", partial(_View.project_page, render=project_page, shelf=shelf))
    for channel in dict.fromkeys(shelf.channel for shelf in shelves):
        for name, projects_page in (("index.html", simple.projects_html), ("index.json", simple.projects_json)):
            yield _Page(
                f"{channel.path}/simple/{name}", partial(_View.projects_page, render=projects_page, channel=channel)
            )
        yield _Page(f"{channel.path}/index.html", partial(_View.channel_page, channel=channel))
    for project in dict.fromkeys(shelf.project for shelf in shelves):
        yield _Page(f"catalog/{project}.json", partial(_View.catalog, project=project))
    yield _Page("index.html", _View.home_page, for_people=True)


def _read_progress(ledger: Ledger) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(stored.content)) if (stored := ledger.store.read(_PROGRESS)) else {}
    return {}
