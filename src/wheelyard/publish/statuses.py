"""Yanks wheels, and takes a yank back (PEP 592)."""

from collections.abc import Iterable, Sequence
from typing import Literal

from wheelyard.model.choices import Selection
from wheelyard.model.errors import InputError
from wheelyard.model.records import StatusRecord, WheelRecord
from wheelyard.model.wheel_names import project_of, tags_of, tags_serve
from wheelyard.publish.pages import update_pages
from wheelyard.store.ledger import Ledger
from wheelyard.store.listings import Listing, listings_of

MAX_REASON = 1000


def find_listings(filenames: Iterable[str], selection: Selection, ledger: Ledger) -> list[Listing]:
    """The wheels with these names, or with none, those of the selected packages; narrowed by the selection."""
    names = set(filenames)
    records = [one for project in set(map(project_of, names)) for one in ledger.of_project(project)]
    listings = listings_of(records if names else ledger.everything())
    named = [one for one in listings if not names or one.wheel.filename in names]
    found = [one for one in named if any(map(selection.admits, _cells_of(one, selection)))]
    if absent := sorted(names - {listing.wheel.filename for listing in found}):
        raise InputError(*(f"the store has no wheel {name}; give its whole file name" for name in absent))
    if not found:
        raise InputError("no wheel in the store matches the selectors")
    if idle := selection.idle_among([cell for listing in found for cell in _cells_of(listing, selection)]):
        raise InputError(*(f"{selector} matches no wheel in the store, so nothing was changed" for selector in idle))
    return found


def set_yanked(listings: Iterable[Listing], reason: str | None, ledger: Ledger) -> list[Listing]:
    """A reason of None takes the yank back. Returns the wheels that this changed."""
    if reason is not None and len(reason := " ".join(reason.split())) > MAX_REASON:
        raise InputError(f"a reason is at most {MAX_REASON:,} characters; link to the rest")
    if reason and not reason.isprintable():
        raise InputError("the reason has a character that is not text; type it again")
    changed = []
    for listing in listings:
        while listing.yanked != reason and not listing.removed:
            listing, won = add_status(listing, "restored" if reason is None else "yanked", reason or "", ledger)
            changed += [listing] if won else []
    update_pages(ledger)
    return changed


def without_replacement(wheels: Sequence[WheelRecord], ledger: Ledger) -> list[WheelRecord]:
    """Those whose cell has no wheel left that is not yanked."""
    records = [record for project in {wheel.project for wheel in wheels} for record in ledger.of_project(project)]
    live = {listing.wheel.cell for listing in listings_of(records) if listing.yanked is None}
    return [wheel for wheel in wheels if wheel.cell not in live]


def add_status(
    listing: Listing, status: Literal["yanked", "restored", "removed"], reason: str, ledger: Ledger
) -> tuple[Listing, bool]:
    """Returns the listing with its next status, and whether that is ours: another writer may have come first."""
    wheel = listing.wheel
    sequence = listing.status.sequence + 1 if listing.status else 1
    ours = StatusRecord(
        project=wheel.project, cell=wheel.cell, filename=wheel.filename, sequence=sequence, status=status, reason=reason
    )
    holder = ledger.add(ours)
    assert isinstance(holder, StatusRecord)
    return Listing(wheel, listing.gpu_tests, holder), holder == ours


def _cells_of(listing: Listing, selection: Selection) -> list[dict[str, str]]:
    """A package answers to either of its names, and an abi3 wheel to every Python that it serves."""
    wheel, cell = listing.wheel, listing.wheel.cell
    pythons = [one for one in selection.choices.get("python", ()) if one[0].isdigit()]
    return [
        vars(cell) | {"package": package, "python": python}
        for package in (cell.package, wheel.project)
        for python in (cell.python, *pythons)
        if tags_serve(tags_of(wheel.filename), python, cell.arch)
    ]
