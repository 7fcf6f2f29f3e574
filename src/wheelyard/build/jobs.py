"""Builds a job's cells, one after another. A cell that fails does not stop the rest."""

import platform
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.build.advice import advice_for
from wheelyard.build.cells import BuildOptions, CellBuild
from wheelyard.diagnose.blame import blame
from wheelyard.model.cells import Cell
from wheelyard.model.errors import CellError, InputError, MachineError, ProgramError
from wheelyard.model.events import Reporter
from wheelyard.model.plans import Job
from wheelyard.model.records import Cost, FailureRecord, WheelRecord
from wheelyard.model.sources import Mirrors, SdistSource, WheelsSource
from wheelyard.model.wheel_names import wheel_serves
from wheelyard.system.context import Context
from wheelyard.system.files import describe_os_error
from wheelyard.system.logs import Log, redact
from wheelyard.upstream.sdists import find_sdist


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    log: Path
    wheel: WheelRecord | None = None
    error: str | None = None


def can_build_here(job: Job) -> bool:
    return isinstance(job.source, WheelsSource) or (platform.system(), platform.machine()) == ("Linux", job.arch)


def require_sources(jobs: list[Job], mirrors: Mirrors) -> None:
    """A version that does not exist is bad input, and is said before the first download."""
    problems = []
    for job in jobs:
        if isinstance(job.source, SdistSource):
            try:
                find_sdist(job.recipe.distribution, job.version, mirrors)
            except LookupError as error:
                problems.append(f"{job.origin}: {error}")
    if problems:
        raise InputError(*sorted(problems))


def build_job(job: Job, options: BuildOptions, context: Context, report: Reporter) -> list[Outcome]:
    options.out.create()
    if isinstance(job.source, WheelsSource):
        options.out.ask_to_list(job)
        return []
    outcomes: list[Outcome] = []
    for cell in job.cells:
        built = (one for one in outcomes if one.wheel and wheel_serves(one.wheel.filename, cell))
        options.out.forget_failure(cell)
        if earlier := next(built, None):
            outcomes.append(replace(earlier, cell=cell))
        else:
            outcomes.append(_build_cell(job, cell, options, context, report))
    return outcomes


def build_shard(job: Job, shard: tuple[int, int], options: BuildOptions, context: Context, report: Reporter) -> Cost:
    """Kernels are the same for every Python, so the first will do."""
    options.out.create()
    log = Log(options.out.log_of(job.cells[0]), context.mirrors)
    return CellBuild(job, job.cells[0], options, replace(context, log=log), report).run_shard(shard)


def _build_cell(job: Job, cell: Cell, options: BuildOptions, context: Context, report: Reporter) -> Outcome:
    log = Log(options.out.log_of(cell), context.mirrors)
    build = CellBuild(job, cell, options, replace(context, log=log), report)
    try:
        return Outcome(cell, log.path, wheel=build.run())
    except ProgramError as error:
        failure = blame(error)
    except (CellError, MachineError) as error:
        failure = error
    except OSError as error:
        failure = MachineError(describe_os_error(error))
    message = redact(str(failure), context.mirrors)
    if advice := advice_for(failure, build.phase, build.script):
        message = f"{message.rstrip('.!')}. {advice}"
    if isinstance(failure, CellError):
        record = FailureRecord(
            project=job.recipe.distribution,
            cell=cell,
            inputs=job.inputs,
            attempt=job.attempt,
            phase=build.phase,
            error=message.replace(str(context.cache.root), "<cache>"),
            cause=failure.cause,
            cost=build.cost(),
        )
        options.out.add(record)
    return Outcome(cell, log.path, error=message)
