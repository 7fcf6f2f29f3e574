"""What the store's records say about each cell."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell
from wheelyard.model.plans import Job, PlannedCell, State
from wheelyard.model.records import ADOPTED, UNFINISHED, FailureRecord, Record, VoidRecord, WheelRecord, now
from wheelyard.model.wheel_names import tags_of, wheel_serves
from wheelyard.store.listings import Listing, listings_of

FAILURE_LIFE = timedelta(days=30)
_INPUT_NAMES = {"source": "source", "recipe": "recipe", "gpus": "GPU list"}


class History:
    """One project's records."""

    def __init__(self, records: Iterable[Record]) -> None:
        records = list(records)
        self._wheels: dict[object, list[Listing]] = defaultdict(list)
        self._voids = [record for record in records if isinstance(record, VoidRecord)]
        self._failures: dict[Cell, list[FailureRecord]] = defaultdict(list)
        for listing in listings_of(records, with_removed=True):
            self._wheels[_all_pythons(listing.wheel.cell)].append(listing)
        for record in records:
            if isinstance(record, FailureRecord) and now() - record.time < FAILURE_LIFE:
                self._failures[record.cell].append(record)

        timed = [one for one in records if isinstance(one, WheelRecord) and one.cost.cold_cpu_seconds]
        last = max(timed, key=lambda wheel: wheel.time, default=None)
        self.hours_for_a_target = last.cost.cold_cpu_seconds / 3600 / max(1, len(last.inputs.gpus)) if last else None

    def times_unfinished(self, job: Job) -> int:
        failures = (self._failures.get(cell, ()) for cell in job.cells) if self._failures else ()
        return max((sum(one.phase == UNFINISHED for one in group) for group in failures), default=0)

    def state_of(self, cell: Cell, job: Job) -> PlannedCell:
        wheels = self._wheels.get(_all_pythons(cell), ())
        listings = [listing for listing in wheels if listing.wheel.fills(cell, job.build_number)]
        if listings:
            return _published(cell, job, max(listings, key=lambda listing: listing.wheel.inputs.build_number))
        for void in self._voids:
            if void.filename == job.identity.filename(tags_of(void.filename)) and wheel_serves(void.filename, cell):
                mend = f"set build_number to {job.build_number + 1} to build it"
                return PlannedCell(cell, State.STALE, f"prune deleted an unfinished publish under its name; {mend}")
        if failures := [failure for failure in self._failures.get(cell, ()) if failure.attempt == job.attempt]:
            return PlannedCell(cell, State.FAILED, max(failures, key=lambda failure: failure.time).error)
        earlier = [one.wheel.inputs.build_number for one in wheels if one.yanked is None and one.wheel.fills(cell, 1)]
        return PlannedCell(cell, State.MISSING, f"to replace build {max(earlier)}" if earlier else None)


def _published(cell: Cell, job: Job, listing: Listing) -> PlannedCell:
    built, wanted = listing.wheel.inputs, job.inputs
    changed = [words for name, words in _INPUT_NAMES.items() if getattr(built, name) != getattr(wanted, name)]
    mend = f"set build_number to {built.build_number + 1} to replace it"
    if listing.wheel.is_vendors:
        mend = "a vendor's file is listed once for good"
    if changed and built.source != ADOPTED:
        return PlannedCell(cell, State.STALE, f"published from another {' and '.join(changed)}; {mend}")
    return PlannedCell(cell, State.PUBLISHED, None if listing.yanked is None else f"yanked; {mend}")


def _all_pythons(cell: Cell) -> object:
    """One abi3 wheel serves several Pythons."""
    return as_version(cell.version), cell.cuda, cell.torch, cell.arch
