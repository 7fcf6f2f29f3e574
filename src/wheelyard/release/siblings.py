"""A wheel may require another of the channel's wheels, so its check must be able to find them."""

from wheelyard.model.cells import Channel
from wheelyard.store.ledger import Ledger


def sibling_pages(channel: Channel, ledger: Ledger) -> list[str]:
    """For --find-links. A bucket's pages may not be public; there the recipe names them under `indexes:`."""
    page = f"{channel.path}/index.html"
    return [f"{ledger.store.url}/{page}"] if not ledger.store.is_bucket and ledger.store.read(page) else []
