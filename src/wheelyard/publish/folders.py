"""Publishes what `build` left in a folder.

The folder comes from a machine that ran strangers' code. So the jobs say which cells may be published, and whatever
can be worked out from a wheel is worked out again here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelyard.model.errors import CellError, MachineError
from wheelyard.model.events import Phase, Reporter
from wheelyard.model.plans import Job
from wheelyard.model.records import FailureRecord, GpuTestRecord, WheelRecord, now
from wheelyard.model.sources import WheelsSource
from wheelyard.publish.pages import update_pages
from wheelyard.publish.vendors import list_vendors
from wheelyard.publish.wheels import Result, publish_wheel
from wheelyard.store.ledger import Ledger
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.built import BuildRecord, BuiltFolder
from wheelyard.wheels.checks import check_contents, require_gpu_code


@dataclass
class Publication:
    wheels: list[tuple[WheelRecord, Result]] = field(default_factory=list)
    failures: list[FailureRecord] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    @property
    def in_store(self) -> list[WheelRecord]:
        return [wheel for wheel, result in self.wheels if result is not Result.LOST]


class _FailedOnGpuError(CellError):
    pass


def publish_folder(
    folder: BuiltFolder, jobs: Sequence[Job], ledger: Ledger, context: Context, report: Reporter
) -> Publication:
    """A file that is refused does not stop the others."""
    publication = Publication()
    claims = _claims(folder, jobs, publication.refusals)
    vendors = [(job, job.source) for job in jobs if isinstance(job.source, WheelsSource) and folder.asks_to_list(job)]
    for project in {job.recipe.distribution for job in [*(job for _, job in claims), *(job for job, _ in vendors)]}:
        ledger.of_project(project)  # a store that we cannot read is found before anything is written to it
    tests = [record for record, _ in claims if isinstance(record, GpuTestRecord)]
    for record, job in claims:
        if isinstance(record, FailureRecord):
            ledger.add(replace(record, time=min(record.time, now())))
            publication.failures.append(record)
        elif isinstance(record, WheelRecord):
            report(Phase(record.cell.id, "publishing"))
            own_tests = [test for test in tests if test.sha256 == record.sha256]
            try:
                record = _verified(folder.path / record.filename, record, job, context.cache)
                _require_gpu_test(record, job, own_tests)
            except CellError as error:
                publication.refusals.append(str(error))
                if isinstance(error, _FailedOnGpuError) and record.inputs == job.inputs:
                    publication.failures += _record_gpu_failure(record, job, str(error), ledger)
                continue
            result = publish_wheel(folder.path / record.filename, record, ledger)
            publication.wheels.append((record, result))
            for test in own_tests if result is not Result.LOST else []:
                ledger.add(test)
    for job, source in vendors:
        report(Phase(job.id, "copying the vendor's wheels" if source.copy else "listing the vendor's wheels"))
        try:
            publication.wheels += list_vendors(job, source, ledger, context)
        except (CellError, MachineError) as error:
            publication.refusals.append(str(error))
    update_pages(ledger)
    return publication


def _claims(folder: BuiltFolder, jobs: Sequence[Job], refusals: list[str]) -> list[tuple[BuildRecord, Job]]:
    allowed = {cell: job for job in jobs if not isinstance(job.source, WheelsSource) for cell in job.cells}
    claims = []
    for file in folder.record_files():
        try:
            record = folder.read(file)
        except CellError as error:
            refusals.append(str(error))
            continue
        job = allowed.get(record.cell)
        if job and record.project == job.recipe.distribution:
            claims.append((record, job))
        else:
            refusals.append(f"{file.name!r} is refused: its cell is not in the plan or matrix")
    refusals += [
        f"{wheel.name!r} is refused: it has no record, so it was never checked"
        for wheel in sorted(folder.path.glob("*.whl"))
        if not wheel.with_name(f"{wheel.name}.json").exists()
    ]
    return claims


def _verified(path: Path, claimed: WheelRecord, job: Job, cache: Cache) -> WheelRecord:
    if path.is_symlink() or not path.is_file():
        raise CellError(f"{path.name!r} is refused: it is missing, or is a link")
    with open_wheel(path) as wheel, cache.scratch() as scratch:
        facts = wheel.facts()
        if facts["sha256"] != claimed.sha256:
            raise wheel.refuse("it is not the file that was checked; its sha256 differs from its record's")
        binaries = wheel.binaries(scratch)
        check_contents(wheel, binaries, claimed.cell, job.identity)
        gpu_code = require_gpu_code(wheel, binaries, (), expected=False)
    return replace(
        claimed,
        **facts,
        inputs=replace(claimed.inputs, build_number=job.build_number),
        gpu_code=gpu_code,
        usage=job.recipe.usage,
        link=None,
    )


def _require_gpu_test(record: WheelRecord, job: Job, tests: Sequence[GpuTestRecord]) -> None:
    if failed := [test for test in tests if not test.passed]:
        raise _FailedOnGpuError(f"{record.filename} is refused: it failed its GPU test: {failed[0].error}")
    if job.require_gpu_test and not tests:
        raise CellError(f"{record.filename} is held back: the matrix requires `wheelyard gpu-test` to pass first")


def _record_gpu_failure(wheel: WheelRecord, job: Job, error: str, ledger: Ledger) -> list[FailureRecord]:
    """Else the schedule would pay for the same wheel in every run."""
    shared = FailureRecord(
        project=wheel.project,
        cell=wheel.cell,
        inputs=job.inputs,
        attempt=job.attempt,
        phase="testing on a GPU",
        error=error,
        cost=wheel.cost,
        time=min(wheel.time, now()),  # so that publishing it twice adds one record
    )
    failures = [replace(shared, cell=cell) for cell in job.cells if wheel.fills(cell, job.build_number)]
    for failure in failures:
        ledger.add(failure)
    return failures
