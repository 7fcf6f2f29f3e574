"""Finds a cell the stable-ABI wheel that was built for an older torch, so that it need only be imported."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wheelyard.model.cells import Cell
from wheelyard.model.errors import InputError, StoreError
from wheelyard.model.plans import BuildJob
from wheelyard.model.records import WheelRecord
from wheelyard.store.ledger import Ledger
from wheelyard.system.files import sha256_of
from wheelyard.wheels.built import BuiltFolder


def reusable_wheel(
    job: BuildJob, cell: Cell, out: BuiltFolder, open_ledger: Callable[[], Ledger], folder: Path
) -> WheelRecord | None:
    """Leaves a copy in `folder`. One that is damaged or out of reach only costs a build."""
    if not job.allows_stable_abi:
        return None
    # In a workflow, a step that can read the store has put it among the needs.
    for built in (out, _handed_over(out)):
        for record in (record for record in built.wheel_records() if job.can_reuse(record, cell)):
            with suppress(FileNotFoundError):
                if sha256_of(shutil.copyfile(built.path / record.filename, folder / record.filename)) == record.sha256:
                    return record
    with suppress(StoreError, InputError):
        ledger = open_ledger()
        for published in ledger.live_wheels([job.recipe.distribution]):
            if job.can_reuse(record := published.wheel, cell):
                ledger.store.download(published.key, folder / record.filename)
                if sha256_of(folder / record.filename) == record.sha256:
                    return record
    return None


def hand_over_stable_wheels(job: BuildJob, ledger: Ledger, out: BuiltFolder, scratch: Path) -> None:
    """For a builder that cannot read the store."""
    for cell in job.cells:
        if record := reusable_wheel(job, cell, out, lambda: ledger, scratch):
            _handed_over(out).add_wheel(scratch / record.filename, record)


def _handed_over(out: BuiltFolder) -> BuiltFolder:
    return BuiltFolder(out.needs / "stable-abi")
