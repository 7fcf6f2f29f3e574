"""Gets a job's cells their wheels, one after another. A cell that fails does not stop the rest."""

import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.builder.advice import Stage, advice_for
from wheelyard.builder.cell_build import CellBuild
from wheelyard.builder.cell_work import CellWork, JobWork
from wheelyard.builder.container import find_engine
from wheelyard.builder.ptx_check import check_new_claims
from wheelyard.builder.workspace import Shard
from wheelyard.diagnose.blame import blame
from wheelyard.environments.cache_upkeep import trim_objects
from wheelyard.environments.sandbox import require_sandbox
from wheelyard.jobs.jobs import BuildJob, Job, VendorJob, build_jobs_in
from wheelyard.jobs.records import UNFINISHED, Cost, WheelRecord
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.cells import Cell
from wheelyard.model.errors import BlockedError, CellError, InputError, MachineError, ProgramError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.urls import Mirrors, redact
from wheelyard.sources.sdists import find_sdist
from wheelyard.supply.compiled import compile_wheel, probe_if_long, probe_wheel
from wheelyard.supply.prebuilt import take_prebuilt_wheel
from wheelyard.supply.reused import reuse_wheel
from wheelyard.system.files import describe_os_error, write_whole
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

# Leaves a checked wheel in the output folder and returns its record, or returns None to let the next supplier try.
Supplier = Callable[[CellWork], WheelRecord | None]
_SUPPLIERS: Sequence[Supplier] = (reuse_wheel, take_prebuilt_wheel, compile_wheel)
_PROBE_SUPPLIERS: Sequence[Supplier] = (reuse_wheel, probe_wheel)


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    log: Path
    wheel: WheelRecord | None = None
    error: str | None = None
    blocked: str | None = None  # why it was not tried


def _can_build_here(job: BuildJob) -> bool:
    return (platform.system(), platform.machine()) == ("Linux", job.arch)


def _require_sources(jobs: Sequence[BuildJob], mirrors: Mirrors) -> None:
    """Raises InputError for a version that has no sdist, before anything is downloaded."""
    problems = []
    for job in jobs:
        if isinstance(job.source, SdistSource) and not job.is_all_prebuilt:
            try:
                find_sdist(job.source, job.recipe.distribution, job.version, mirrors)
            except LookupError as error:
                problems.append(f"{job.origin}: {error}")
    if problems:
        raise InputError(*sorted(problems))


def runnable_jobs(jobs: Sequence[Job], context: Context, report: Reporter) -> list[Job]:
    """Returns the jobs that this machine can run, after checking that their sources and tools exist."""
    here = [job for job in jobs if isinstance(job, VendorJob) or _can_build_here(job)]
    if others := sorted({job.arch for job in build_jobs_in(jobs) if not _can_build_here(job)}):
        message = f"{len(jobs) - len(here)} job(s) need a Linux machine with an {others[0]} CPU"
        if not here:
            raise MachineError(f"{message}; run this there")
        report(Notice(f"{message}, and are left out"))
    build_jobs = build_jobs_in(here)
    for container in {job.container for job in build_jobs if job.builder == "cibuildwheel"}:
        find_engine(container)
    _require_sources(build_jobs, context.mirrors)
    if build_jobs:
        require_sandbox(context, report)
    return here


def supply_job(shared: JobWork, suppliers: Sequence[Supplier] = _SUPPLIERS) -> list[Outcome]:
    """Gets each of a job's cells its wheel, and leaves in the output folder what `publish` needs."""
    job, out = shared.job, shared.out
    out.create()
    outcomes: list[Outcome] = []
    for cell in job.cells:
        out.forget_failure(cell)
        serving = (outcome for outcome in outcomes if outcome.wheel and outcome.wheel.wheel_name.serves(cell))
        if earlier := next(serving, None):
            outcomes.append(replace(earlier, cell=cell))
        elif job.is_selected or not out.wheel_for(cell, job.build_number):
            outcomes.append(_supply_cell(CellWork(shared, cell), suppliers))
    trim_objects(shared.context.cache)
    return outcomes


def probe_job(shared: JobWork, logs: BuiltFolder) -> list[Outcome]:
    """Probes a job's cells. The job's own output folder is temporary, so the logs are copied to `logs`."""
    outcomes = []
    for outcome in supply_job(shared, _PROBE_SUPPLIERS):
        log = logs.log_of(outcome.cell).with_suffix(".probe.log")
        write_whole(log, outcome.log.read_bytes())
        outcomes.append(replace(outcome, log=log))
    return outcomes


def compile_shard(shared: JobWork, shard: Shard) -> Cost:
    """Compiles a shard for the first cell that passes its probe. Any will do, as every Python has the same kernels."""
    shared.out.create()
    for cell in shared.job.cells:
        work = CellWork(shared, cell)
        outcome = _supply_cell(work, [probe_if_long])
        if outcome.blocked:
            raise BlockedError(outcome.blocked)
        if not outcome.error:
            check_new_claims(work)
            CellBuild(work, shard).run_shard()
            return work.cost()
    raise CellError(f"{shared.job.id} is not compiled: {outcome.error}. The log is {outcome.log}")


def _supply_cell(work: CellWork, suppliers: Sequence[Supplier]) -> Outcome:
    cell = work.cell
    log = work.shared.out.log_of(cell)
    if blocked := work.shared.inputs.blocked.get(cell):
        return Outcome(cell, log, blocked=blocked)
    try:
        for supply in suppliers:
            if wheel := supply(work):
                return Outcome(cell, log, wheel=wheel)
        return Outcome(cell, log)
    except ProgramError as error:
        failure = blame(error)
    except (CellError, MachineError) as error:
        failure = error
    except OSError as error:
        failure = MachineError(describe_os_error(error))
    return Outcome(cell, log, error=_record_failure(work, failure))


def _record_failure(work: CellWork, failure: CellError | MachineError) -> str:
    """Writes a failure's record to the output folder, and returns the message for the user."""
    job, context = work.job, work.context
    message = redact(str(failure), context.mirrors)
    if advice := advice_for(failure, work.stage, work.script):
        message = f"{message.rstrip('.!')}. {advice}"
    may_be_probes_fault = work.stage in {Stage.COMPILING, Stage.REPAIRING} or "symbol" in message
    if work.is_probing and job.probes_first and may_be_probes_fault:
        message = f"{message.rstrip('.!')}. If only its probe is at fault, set `probe: false`"
    if isinstance(failure, CellError):
        phase, cause = work.phase, failure.cause
    else:
        phase, cause = UNFINISHED, None
    public = message.replace(str(context.cache.root), "<cache>")
    with suppress(OSError):  # a full disk is the very error that the outcome reports
        work.shared.out.add(job.failure(work.cell, phase, public, work.cost(), cause))
    return message
