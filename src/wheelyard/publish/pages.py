"""Brings the pages up to date with the records, safely beside any number of other writers.

For each page: read its ETag, then list the records, then render, then write only if the ETag still holds. A writer
whose listing is out of date has an out-of-date ETag too, since each page holds a digest of the keys that it was made
from. So no page ever goes back in time.
"""

import json
import random
import time
from contextlib import suppress

from wheelyard.model.digests import digest_of
from wheelyard.model.errors import StoreError
from wheelyard.publish.page_set import Page, View, pages_of
from wheelyard.store.ledger import Ledger

# What each shelf's records were when its pages were last known to be right. It lets the next writer finish the work
# of one that died. It is only a hint: an old copy costs some needless reading.
_PROGRESS = "snapshots/pages.json"
_ROUNDS, _ROUNDS_FOR_SHARED = 200, 8


def update_pages(ledger: Ledger, everything: bool = False) -> int:
    """Update the pages of each shelf that has new records, or all pages. Returns how many were written."""
    store = ledger.store
    current = {shelf: digest_of(keys) for shelf, keys in ledger.shelves().items()}
    done = {} if everything else _read_progress(ledger)
    behind = [shelf for shelf, digest in current.items() if done.get(shelf.path) != digest]
    if not (behind or everything):
        return 0
    pending = list(pages_of(behind, store))
    written, complete = 0, True
    for number in range(_ROUNDS):
        lost, count = _try_once(pending, ledger)
        written += count
        pending = [page for page in lost if not page.shared or number < _ROUNDS_FOR_SHARED]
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


def _try_once(pages: list[Page], ledger: Ledger) -> tuple[list[Page], int]:
    """Returns the pages that another writer changed first, and how many were written."""
    before = [ledger.store.read(page.key) for page in pages]
    view = View(ledger)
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


def _read_progress(ledger: Ledger) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(stored.content)) if (stored := ledger.store.read(_PROGRESS)) else {}
    return {}
