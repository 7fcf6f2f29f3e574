"""Lists a vendor's own wheels, with their bytes untouched."""

from wheelyard.model.cells import Cell
from wheelyard.model.gpus import GpuCode
from wheelyard.model.plans import Job
from wheelyard.model.records import Cost, WheelRecord
from wheelyard.model.sources import VendorFile, WheelsSource
from wheelyard.model.wheel_names import wheel_serves
from wheelyard.publish.wheels import Result, publish_wheel
from wheelyard.store.ledger import Ledger
from wheelyard.system.context import Context
from wheelyard.system.files import sha256_of
from wheelyard.upstream.vendors import download_vendors, size_of
from wheelyard.wheels.archive import WheelFacts, open_wheel


def list_vendors(job: Job, source: WheelsSource, ledger: Ledger, context: Context) -> list[tuple[WheelRecord, Result]]:
    results = []
    for file in source.files:
        cell = next((one for one in job.cells if wheel_serves(file.filename, one)), None)
        if not cell:
            continue
        if source.copy:
            path = download_vendors(file, source, context)
            with open_wheel(path) as wheel:
                record = _record(job, cell, wheel.facts(), link=None)
            results.append((record, publish_wheel(path, record, ledger)))
        else:
            record = _record(job, cell, _facts_from_index(file, source, context), link=file.url)
            results.append((record, publish_wheel(None, record, ledger)))
    return results


def _facts_from_index(file: VendorFile, source: WheelsSource, context: Context) -> WheelFacts:
    size = file.sha256 and (file.size or size_of(file, context))
    if file.sha256 and size:
        sha256 = file.sha256
    else:
        path = download_vendors(file, source, context)
        sha256, size = sha256_of(path), path.stat().st_size
    return WheelFacts(
        filename=file.filename,
        sha256=sha256,
        size=size,
        metadata_sha256=file.metadata_sha256,
        requires_python=file.requires_python,
    )


def _record(job: Job, cell: Cell, facts: WheelFacts, link: str | None) -> WheelRecord:
    return WheelRecord(
        project=job.recipe.distribution,
        cell=cell,
        **facts,
        inputs=job.inputs,
        source={"vendor": "linked" if link else "copied"},
        toolchain={},
        gpu_code=GpuCode(),
        checks=("requirements-fit",) if link else ("requirements-fit", "sha256"),
        usage=job.recipe.usage,
        cost=Cost(),
        link=link,
    )
