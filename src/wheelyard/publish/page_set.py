"""Which pages a store has, and what each holds at one listing of the records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from wheelyard.model.cells import Channel
from wheelyard.model.digests import digest_of
from wheelyard.pages import simple, site
from wheelyard.pages.listings import Listing, listings_of
from wheelyard.store.layout import Shelf
from wheelyard.store.ledger import Ledger


class View:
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
        return None if listings is None else render(shelf.project, listings, digest_of(self.shelves[shelf]))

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
            records = self._ledger.read(self._by_channel[channel], f"channels/{channel.label}")
            projects = self._listings[channel] = {}
            for listing in listings_of(records, with_removed=True):
                projects.setdefault(listing.wheel.project, []).extend([] if listing.removed else [listing])
        return self._listings[channel]


@dataclass(frozen=True)
class Page:
    key: str
    render: Callable[[View], bytes | None]
    shared: bool = False  # written by every publisher, links to no wheel, and is not worth waiting long for


def pages_of(shelves: Iterable[Shelf], for_bucket: bool) -> Iterator[Page]:
    """A page comes before those that link to it. A bucket has each HTML page at `FOLDER/` too, where pip asks."""
    for page in _pages_of(list(shelves)):
        yield page
        if for_bucket and page.key.endswith("/index.html"):
            yield replace(page, key=page.key.removesuffix("index.html"))


def _pages_of(shelves: list[Shelf]) -> Iterator[Page]:
    for shelf in shelves:
        folder = f"{shelf.channel.path}/simple/{shelf.project}"
        yield Page(f"{folder}/index.html", partial(View.project_page, render=simple.project_html, shelf=shelf))
        yield Page(f"{folder}/index.json", partial(View.project_page, render=simple.project_json, shelf=shelf))
    for channel in dict.fromkeys(shelf.channel for shelf in shelves):
        folder = f"{channel.path}/simple"
        yield Page(f"{folder}/index.html", partial(View.projects_page, render=simple.projects_html, channel=channel))
        yield Page(f"{folder}/index.json", partial(View.projects_page, render=simple.projects_json, channel=channel))
        yield Page(f"{channel.path}/index.html", partial(View.channel_page, channel=channel))
    for project in dict.fromkeys(shelf.project for shelf in shelves):
        yield Page(f"catalog/{project}.json", partial(View.catalog, project=project))
    yield Page("index.html", View.home_page, shared=True)
