"""Which pages a store has, and what each holds at one listing of the records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from wheelyard.model.cells import Channel
from wheelyard.model.digests import digest_of
from wheelyard.model.records import Record, WheelRecord
from wheelyard.pages import simple, site
from wheelyard.pages.picker import picker_json
from wheelyard.pages.site import Overview
from wheelyard.store.interface import Store
from wheelyard.store.layout import Shelf
from wheelyard.store.ledger import Ledger
from wheelyard.store.listings import Listing, listings_of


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

    def package_page(self, render: Callable[[str, list[Record], str], bytes], project: str) -> bytes:
        keys = self._by_project[project]
        return render(project, self._ledger.read(keys, f"projects/{project}"), digest_of(keys))

    def overview_page(self, render: Callable[[list[Overview], str], bytes]) -> bytes:
        return render(self._overviews, digest_of(list(self.shelves.values())))

    @cached_property
    def _overviews(self) -> list[Overview]:
        """From the keys, and one record of each project, so that the cost does not grow with the wheels."""
        wheels: dict[str, dict[Channel, list[str]]] = defaultdict(dict)
        for shelf, keys in self.shelves.items():
            removed_or_not = [key for key in keys if key.endswith(".whl.json")]
            wheels[shelf.project] |= {shelf.channel: removed_or_not} if removed_or_not else {}
        keys_of = {project: [key for keys in channels.values() for key in keys] for project, channels in wheels.items()}
        self._ledger.read([keys[-1] for keys in keys_of.values() if keys], "samples")
        overviews = []
        for project, keys in keys_of.items():
            records = (self._ledger.read([key])[0] for key in reversed(keys))
            if sample := next((record for record in records if isinstance(record, WheelRecord)), None):
                overviews.append(Overview(project, Listing(sample), len(keys), list(wheels[project])))
        return overviews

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


def pages_of(shelves: Iterable[Shelf], store: Store) -> Iterator[Page]:
    """A page comes before those that link to it. A bucket has each HTML page at `FOLDER/` too, where pip asks."""
    for page in _pages_of(list(shelves)):
        yield page
        folder, slash, name = page.key.rpartition("/")
        if store.is_bucket and name == "index.html" and (folder or store.prefix):
            yield replace(page, key=folder + slash)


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
        yield Page(f"catalog/{project}.json", partial(View.package_page, render=site.catalog_json, project=project))
        yield Page(f"packages/{project}.html", partial(View.package_page, render=site.package_html, project=project))
        yield Page(f"picker/{project}.json", partial(View.package_page, render=picker_json, project=project))
    yield Page("catalog.json", partial(View.overview_page, render=site.projects_json), shared=True)
    for name in site.ASSETS:
        yield Page(f"assets/{name}", partial(_asset, name=name), shared=True)
    yield Page("index.html", partial(View.overview_page, render=site.home_html), shared=True)


def _asset(view: View, name: str) -> bytes:
    return site.asset(name)
