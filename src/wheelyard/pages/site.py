"""The pages for people, and the catalog."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelyard.model.axes import as_version
from wheelyard.model.cells import Channel
from wheelyard.model.documents import SCHEMA, record_to_data
from wheelyard.model.records import Record
from wheelyard.pages.listings import Listing, listings_of, open_failures
from wheelyard.pages.templates import render
from wheelyard.store.layout import Shelf


def channel_html(channel: Channel, listings: Sequence[Listing], digest: str) -> bytes:
    return render("channel.html", channel=channel, listings=listings, root="../../", digest=digest)


def home_html(shelves: Iterable[Shelf], digest: str) -> bytes:
    projects = defaultdict(list)
    for shelf in shelves:
        projects[shelf.channel].append(shelf.project)
    newest_first = sorted(projects, key=lambda one: (as_version(one.torch), as_version(one.cuda)), reverse=True)
    return render("home.html", channels={one: sorted(projects[one]) for one in newest_first}, root="", digest=digest)


def catalog_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """URLs are relative to the catalog."""
    wheels = [
        record_to_data(listing.wheel)
        | {
            "url": listing.url("../"),
            "yanked": listing.yanked,
            "gpu_tests": [record_to_data(test) for test in listing.gpu_tests],
        }
        for listing in listings_of(records)
    ]
    failures = [record_to_data(failure) for failure in open_failures(records)]
    return json.dumps(
        {"schema": SCHEMA, "project": project, "records": digest, "wheels": wheels, "failures": failures}
    ).encode()
