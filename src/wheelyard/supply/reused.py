"""Supplies a cell with the stable-ABI wheel that was built for an older torch, if that imports here."""

import shutil

from wheelyard.builder.cell_work import CellWork
from wheelyard.diagnose.blame import blame, is_machines_fault
from wheelyard.jobs.records import WheelRecord
from wheelyard.model.errors import CellError, ProgramError
from wheelyard.model.reports import Notice
from wheelyard.wheels.recording import SuppliedWheel


def reuse_wheel(work: CellWork) -> WheelRecord | None:
    if work.cell not in work.shared.inputs.reusable:
        return None
    path, built = work.shared.inputs.reusable[work.cell]
    work.report(Notice(f"{built.filename} uses only torch's stable ABI, so it is tried in {work.cell.channel.path}"))
    with work.context.cache.scratch() as scratch:
        supplied = SuppliedWheel(
            file=shutil.copyfile(path, scratch / built.filename),
            cell=work.cell,
            inputs=built.inputs,
            usage=built.usage,
            source=built.source,
            checks=[work.import_check(work.local_wheels(scratch / "find-links"))],
            passed=built.checks,
            toolchain=built.toolchain,
            notes=built.notes,
        )
        try:
            return work.accept(supplied)
        except (CellError, ProgramError) as error:
            if is_machines_fault(error):
                raise
            cause = blame(error) if isinstance(error, ProgramError) else error
            work.note(f"{built.filename} does not import here, so this torch gets its own build: {cause}")
            return None
