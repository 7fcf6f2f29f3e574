"""Publishes what `build` left in a folder.

The folder comes from a machine that ran strangers' code. So the jobs say which cells may be published, and whatever
can be worked out from a wheel is worked out again here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.jobs.jobs import BuildJob, Job, VendorJob, build_jobs_in
from wheelyard.jobs.records import NO_RESULT, UNFINISHED, Cost, FailureRecord, GpuTestRecord, WheelRecord, now
from wheelyard.model.errors import CellError, MachineError
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.reports import Phase, Reporter
from wheelyard.publish.object_uploads import upload_objects
from wheelyard.publish.publisher import Publication, Publisher, Result
from wheelyard.supply.inputs import why_blocked
from wheelyard.supply.vendors import vendor_wheels
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context
from wheelyard.system.trust import is_untrusted
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.built import BuildRecord, BuiltFolder
from wheelyard.wheels.checks import check_contents, gpu_code_of
from wheelyard.wheels.self_checks import usage_of

_UNTRUSTED = "it was built for a pull request or with WHEELYARD_UNTRUSTED set. Delete it, and build the reviewed change"


class _FailedOnGpuError(CellError):
    pass


@dataclass(frozen=True)
class FolderPublisher:
    publisher: Publisher
    context: Context
    report: Reporter

    def publish(self, folder: BuiltFolder, jobs: Sequence[Job]) -> Publication:
        """Publishes the folder's wheels, failures and objects, and the wheels of each vendor among the jobs.

        A file that is refused does not stop the others.
        """
        if folder.is_untrusted and not is_untrusted():
            return Publication(refusals=[f"{folder.path} is refused: {_UNTRUSTED}"])
        publication = Publication()
        build_jobs = build_jobs_in(jobs)
        vendor_jobs = [job for job in jobs if isinstance(job, VendorJob)]
        claims = _claims(folder, build_jobs, publication.refusals)
        records = [record for record, _ in claims]
        places = [(record.project, record.channel) for record in records]
        places += [(job.recipe.distribution, job.channel) for job in vendor_jobs]
        self.publisher.require_readable(places)
        tests = [record for record in records if isinstance(record, GpuTestRecord)]
        for record, job in claims:
            if isinstance(record, FailureRecord):
                self._add_failures([replace(record, time=min(record.time, now()))], publication)
            elif isinstance(record, WheelRecord):
                own_tests = [test for test in tests if test.sha256 == record.sha256]
                self._add_wheel(folder.path / record.filename, record, job, own_tests, publication)
        for vendor_job in vendor_jobs:
            self._add_vendor_wheels(vendor_job, publication)
        publication.notes = self.publisher.make_current(publication.in_store)
        self.publisher.pages.update()
        publication.notes += self.publisher.notes_on(publication.in_store)
        suspect_ids = _objects_that_failed_on_a_gpu(records, tests)
        publication.objects = upload_objects(
            folder, build_jobs, suspect_ids, self.publisher.log, self.publisher.store.files
        )
        if publication.objects and publication.in_store:
            self.publisher.pages.update_manifests({wheel.project for wheel in publication.in_store})
        return publication

    def record_unfinished(self, job: BuildJob, publication: Publication) -> None:
        """Records a failure for each cell that a workflow's job left nothing for, as after a timeout or a lost runner.

        The cells stay missing. The records send the job to the back of the queue, with more shards.
        """
        failed = {failure.cell for failure in publication.failures}
        cells = [
            cell
            for cell in job.cells
            if cell not in failed
            and not any(wheel.fills(cell, job.build_number) for wheel, _ in publication.wheels)
            and not why_blocked(job, cell, self.publisher.log)
        ]
        self._add_failures([job.failure(cell, UNFINISHED, NO_RESULT, Cost()) for cell in cells], publication)
        self.publisher.pages.update()

    def _add_wheel(
        self, path: Path, record: WheelRecord, job: BuildJob, tests: Sequence[GpuTestRecord], publication: Publication
    ) -> None:
        self.report(Phase(record.cell.id, "publishing"))
        try:
            if stored := self.publisher.stored_record_of(record):  # publishing it again can only restore its file
                original_job = replace(job, build_number=stored.inputs.build_number)
                record = _verified(path, record, original_job, self.context.cache)
            else:
                record = _verified(path, record, job, self.context.cache)
                _require_inputs_of(job, record)
            _require_gpu_test(record, job, tests)
            self._require_original(record)
        except CellError as error:
            publication.refusals.append(str(error))
            if isinstance(error, _FailedOnGpuError):
                self._add_failures(_failures_of(record, job, "testing on a GPU", str(error)), publication)
            return
        try:
            result = self.publisher.add_wheel(path, record)
        except CellError as error:  # this kind of store cannot hold it
            publication.refusals.append(str(error))
            self._add_failures(_failures_of(record, job, "publishing", str(error)), publication)
            return
        publication.wheels.append((record, result))
        if result is not Result.LOST:
            for test in tests:
                self.publisher.log.add(test)

    def _add_vendor_wheels(self, job: VendorJob, publication: Publication) -> None:
        self.report(Phase(job.id, f"{'copying' if job.source.copy else 'listing'} the vendor's wheels"))
        try:
            for path, wheel in vendor_wheels(job, self.context):
                publication.wheels.append((wheel, self.publisher.add_wheel(path, wheel)))
        except (CellError, MachineError) as error:
            publication.refusals.append(str(error))

    def _require_original(self, record: WheelRecord) -> None:
        """Refuses a reused stable-ABI wheel unless the same file is live in the channel that it was built for.

        One file name is one file in every channel, and a yank covers them all.
        """
        if not record.is_reused:
            return
        live = self.publisher.log.inventory_of(record.project).live_wheels
        if (record.sha256, record.wheel_name.built_for) not in {(wheel.sha256, wheel.channel) for wheel in live}:
            raise CellError(
                f"{record.filename} is not listed in {record.channel.path}: in the channel that it was built for, "
                "that file is not published or is yanked. Publish that one first, or build again"
            )

    def _add_failures(self, failures: Sequence[FailureRecord], publication: Publication) -> None:
        for failure in failures:
            self.publisher.log.add(failure)
        publication.failures += failures


def _claims(folder: BuiltFolder, jobs: Sequence[BuildJob], refusals: list[str]) -> list[tuple[BuildRecord, BuildJob]]:
    """Returns the folder's records, each with its job. Adds a refusal for each file that no job accounts for."""
    job_by_cell = {cell: job for job in jobs for cell in job.cells}
    claims = []
    for file in folder.record_files():
        try:
            record = folder.read(file)
        except CellError as error:
            refusals.append(str(error))
            continue
        job = job_by_cell.get(record.cell)
        if job and record.project == job.recipe.distribution:
            claims.append((record, job))
        else:
            refusals.append(f"{file.name!r} is refused: its cell is not in the plan or matrix")
    refusals += [
        f"{wheel.name!r} is refused: it has no record, so it was never checked"
        for wheel in sorted(folder.path.glob("*.whl"))
        if not folder.record_files_of(wheel)
    ]
    # A stable-ABI wheel is published in its own channel before any other.
    return sorted(claims, key=lambda claim: _is_reused(claim[0]))


def _is_reused(record: BuildRecord) -> bool:
    return isinstance(record, WheelRecord) and record.is_reused


def _objects_that_failed_on_a_gpu(records: Sequence[BuildRecord], tests: Sequence[GpuTestRecord]) -> set[str]:
    failed = {test.sha256 for test in tests if not test.passed}
    wheels = [record for record in records if isinstance(record, WheelRecord) and record.sha256 in failed]
    return {object_id for wheel in wheels for object_id in wheel.objects}


def _verified(path: Path, claimed: WheelRecord, job: BuildJob, cache: Cache) -> WheelRecord:
    """Checks a wheel, and returns its record with all that can be read from the file read again."""
    if path.is_symlink() or not path.is_file():
        raise CellError(f"{path.name!r} is refused: it is missing, or is a link")
    with open_wheel(path) as wheel, cache.scratch() as scratch:
        facts = wheel.facts()
        if facts["sha256"] != claimed.sha256:
            raise wheel.refuse("it is not the file that was checked; its sha256 differs from its record's")
        binaries = wheel.binaries(scratch)
        check_contents(wheel, binaries, claimed.cell, job.identity_of(wheel.name))
        gpu_code = gpu_code_of(binaries)
        usage = replace(usage_of(wheel, job.recipe.usage), cpu_level=wheel.cpu_level or job.recipe.usage.cpu_level)
    return replace(
        claimed,
        **facts,
        inputs=replace(claimed.inputs, build_number=job.build_number),
        gpu_code=gpu_code,
        usage=usage,
        link=None,
    )


def _require_inputs_of(job: BuildJob, wheel: WheelRecord) -> None:
    """Refuses a wheel that is not what the job asks for: a trial or outdated build would take its name for good."""
    changed = job.differences_from(wheel)
    if not changed and wheel.gpu_code and not all(wheel.gpu_code.has(parse_gpu(gpu)) for gpu in job.gpus):
        changed = ["GPU list"]
    if changed:
        raise CellError(
            f"{wheel.filename} is refused: it was built from another {' and '.join(changed)} than the matrix or plan "
            "asks for, and its name would be taken for good. Build it again"
        )


def _require_gpu_test(record: WheelRecord, job: BuildJob, tests: Sequence[GpuTestRecord]) -> None:
    if failed := [test for test in tests if not test.passed]:
        raise _FailedOnGpuError(f"{record.filename} is refused: it failed its GPU test: {failed[0].error}")
    if job.require_gpu_test and not tests:
        raise CellError(f"{record.filename} is held back: the matrix requires `wheelyard gpu-test` to pass first")


def _failures_of(wheel: WheelRecord, job: BuildJob, phase: str, error: str) -> list[FailureRecord]:
    """Returns a failure for each cell that the wheel fills. Without these, every scheduled run would build it again."""
    time = min(wheel.time, now())  # so that publishing it twice adds one record
    cells = [cell for cell in job.cells if wheel.fills(cell, job.build_number)]
    return [replace(job.failure(cell, phase, error, wheel.cost), time=time) for cell in cells]
