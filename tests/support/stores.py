"""Publishing, and reading a store as an installer would."""

import hashlib
import posixpath
from urllib.parse import unquote

from pypi_simple import RepositoryPage

from wheelyard.model.events import ignore
from wheelyard.model.sources import Mirrors
from wheelyard.publish.folders import publish_folder
from wheelyard.store.ledger import Ledger
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context
from wheelyard.wheels.built import BuiltFolder

PAGE = "cu130/torch2.11/simple/demo/index.html"


def publish(folder, jobs, store):
    return publish_folder(
        BuiltFolder(folder), jobs, Ledger(store), Context(Cache.from_environment(), Mirrors()), ignore
    )


def links(store, page=PAGE):
    stored = store.read(page)
    return {link.text: link for link in RepositoryPage.from_html(stored.content).links} if stored else {}


def assert_links_hold(store, page=PAGE):
    for link in (link for name, link in links(store, page).items() if name.endswith(".whl")):
        path, _, sha256 = link.url.partition("#sha256=")
        key = unquote(posixpath.normpath(posixpath.join(posixpath.dirname(page), path)))
        assert hashlib.sha256(store.read(key).content).hexdigest() == sha256
        metadata = hashlib.sha256(store.read(f"{key}.metadata").content).hexdigest()
        assert link.attrs["data-core-metadata"] == f"sha256={metadata}"


def contents(store):
    """But for the probe, which a bucket gets before its first write."""
    return {key: store.read(key).content for key in store.keys("") if key != "snapshots/probe"}
