"""Supplies a cell by compiling its source. A long build is probed first, so that no hours are spent in vain."""

from wheelyard.builder.cell_build import CellBuild
from wheelyard.builder.cell_work import CellWork
from wheelyard.builder.ptx_check import check_new_claims
from wheelyard.builder.workspace import Probe, WholeBuild
from wheelyard.jobs.records import WheelRecord
from wheelyard.wheels.built import BuiltFolder


def compile_wheel(work: CellWork) -> WheelRecord:
    probe_if_long(work)
    check_new_claims(work)
    return CellBuild(work, WholeBuild()).run()


def probe_wheel(work: CellWork, out: BuiltFolder | None = None) -> WheelRecord:
    """Builds everything but the device code. If that fails, `work.is_probing` stays set."""
    work.is_probing = True
    record = CellBuild(work, Probe(), out).run()
    work.is_probing = False
    return record


def probe_if_long(work: CellWork) -> None:
    job = work.job
    others = (wheel for wheel in work.shared.out.wheel_records() if wheel.cell != work.cell)
    has_kernels = any(wheel.cell.job_id == job.id and job.would_build(wheel) for wheel in others)
    if job.probes_first and not has_kernels:
        with work.context.cache.scratch() as scratch:
            probe_wheel(work, BuiltFolder(scratch / "probe"))
