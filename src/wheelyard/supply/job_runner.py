"""Gets a job's cells their wheels, one after another. A cell that fails does not stop the rest."""

import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.builder.advice import advice_for
from wheelyard.builder.cell_build import CellBuild
from wheelyard.builder.cell_work import CellWork, JobWork
from wheelyard.builder.container import find_engine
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
from wheelyard.supply.reused import reuse_wheel
from wheelyard.system.files import describe_os_error, write_whole
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

# Leaves a checked wheel in the output folder and returns its record, or returns None to let the next supplier try.
Supplier = Callable[[CellWork], WheelRecord | None]
SUPPLIERS: Sequence[Supplier] = (reuse_wheel, compile_wheel)
_PROBE_SUPPLIERS: Sequence[Supplier] = (reuse_wheel, probe_wheel)


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    log: Path
    wheel: WheelRecord | None = None
    error: str | None = None
    blocked: str | None = None  # why it was not tried


def can_build_here(job: BuildJob) -> bool:
    return (platform.system(), platform.machine()) == ("Linux", job.arch)


def require_sources(jobs: Sequence[BuildJob], mirrors: Mirrors) -> None:
    """A version that does not exist is bad input, and is said before the first download."""
    problems = []
    for job in jobs:
        if isinstance(job.source, SdistSource):
            try:
                find_sdist(job.source, job.recipe.distribution, job.version, mirrors)
            except LookupError as error:
                problems.append(f"{job.origin}: {error}")
    if problems:
        raise InputError(*sorted(problems))


def runnable_jobs(jobs: Sequence[Job], context: Context, report: Reporter) -> list[Job]:
    """Those that this machine can run, once their sources are known to exist."""
    here = [job for job in jobs if isinstance(job, VendorJob) or can_build_here(job)]
    if others := sorted({job.arch for job in build_jobs_in(jobs) if not can_build_here(job)}):
        message = f"{len(jobs) - len(here)} job(s) need a Linux machine with an {others[0]} CPU"
        if not here:
            raise MachineError(f"{message}; run this there")
        report(Notice(f"{message}, and are left out"))
    for container in {job.container for job in build_jobs_in(here) if job.builder == "cibuildwheel"}:
        find_engine(container)
    require_sources(build_jobs_in(here), context.mirrors)
    if build_jobs_in(here):
        require_sandbox(context, report)
    return here


def supply_job(shared: JobWork, suppliers: Sequence[Supplier] = SUPPLIERS) -> list[Outcome]:
    """Leaves in the output folder what `publish` needs."""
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
    """The job's own output folder is scratch, and only its logs are kept, in `logs`."""
    outcomes = []
    for outcome in supply_job(shared, _PROBE_SUPPLIERS):
        log = logs.log_of(outcome.cell).with_suffix(".probe.log")
        write_whole(log, outcome.log.read_bytes())
        outcomes.append(replace(outcome, log=log))
    return outcomes


def compile_shard(shared: JobWork, shard: Shard) -> Cost:
    """Kernels are the same for every Python, so the first cell that passes its probe will do."""

    shared.out.create()
    for cell in shared.job.cells:
        work = CellWork(shared, cell)
        outcome = _supply_cell(work, [probe_if_long])
        if outcome.blocked:
            raise BlockedError(outcome.blocked)
        if not outcome.error:
            CellBuild(work, shard).run_shard()
            return work.cost()
    raise CellError(f"{shared.job.id} is not compiled: {outcome.error}. The log is {outcome.log}")


def _supply_cell(work: CellWork, suppliers: Sequence[Supplier]) -> Outcome:
    cell, log = work.cell, work.shared.out.log_of(work.cell)
    if blocked := work.shared.inputs.blocked.get(cell):
        return Outcome(cell, log, blocked=blocked)
    try:
        wheels = (supply(work) for supply in suppliers)
        return Outcome(cell, log, wheel=next(filter(None, wheels), None))
    except ProgramError as error:
        failure = blame(error)
    except (CellError, MachineError) as error:
        failure = error
    except OSError as error:
        failure = MachineError(describe_os_error(error))
    return Outcome(cell, log, error=_record_failure(work, failure))


def _record_failure(work: CellWork, failure: CellError | MachineError) -> str:
    """Leaves its record in the output folder, and returns its message."""
    job, context = work.job, work.context
    message = redact(str(failure), context.mirrors)
    if advice := advice_for(failure, work.phase, work.script):
        message = f"{message.rstrip('.!')}. {advice}"
    if work.is_probing and job.probes_first and (work.phase in {"compiling", "repairing"} or "symbol" in message):
        message = f"{message.rstrip('.!')}. If only its probe is at fault, set `probe: false`"
    phase, cause = (work.phase, failure.cause) if isinstance(failure, CellError) else (UNFINISHED, None)
    public = message.replace(str(context.cache.root), "<cache>")
    with suppress(OSError):  # a full disk is the very error that the outcome reports
        work.shared.out.add(job.failure(work.cell, phase, public, work.cost(), cause))
    return message
