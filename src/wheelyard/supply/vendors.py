"""Lists a vendor's own wheels, with their bytes untouched."""

from collections.abc import Iterator
from pathlib import Path

from wheelyard.jobs.jobs import VendorJob
from wheelyard.jobs.records import WheelRecord
from wheelyard.jobs.sources import RemoteFile, VendorFile, WheelsSource
from wheelyard.model.errors import MachineError
from wheelyard.model.urls import MASK, with_credentials_of
from wheelyard.sources.downloads import download, new_session, reaching
from wheelyard.sources.indexes import files_of
from wheelyard.sources.metadata import size_by_range
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import WheelFacts
from wheelyard.wheels.recording import SuppliedWheel, check_and_record


def vendor_wheels(job: VendorJob, context: Context) -> Iterator[tuple[Path | None, WheelRecord]]:
    """Yields each wheel's file and record. The file is None unless it is to be copied into the store."""
    source = job.source
    for file in source.files:
        cell = next(filter(file.wheel_name.serves, job.cells), None)
        if not cell:
            continue
        path = _download(file, source, context) if source.copy else None
        supplied = SuppliedWheel(
            file=path or _facts_from_index(file, source, context),
            cell=cell,
            inputs=job.inputs,
            usage=job.recipe.usage,
            source={"vendor": "copied" if path else "linked"},
            checks=(),
            passed=("requirements-fit", "sha256") if path else ("requirements-fit",),
            link=None if path else file.url,
        )
        yield path, check_and_record(supplied, context.cache)


def _facts_from_index(file: VendorFile, source: WheelsSource, context: Context) -> WheelFacts:
    sha256, size = file.sha256, file.size
    if sha256 and not size:
        size = _size_of(file, context)
    if not (sha256 and size):
        path = _download(file, source, context)
        sha256, size = sha256_of(path), path.stat().st_size
    return WheelFacts(
        filename=file.filename,
        sha256=sha256,
        size=size,
        metadata_sha256=file.metadata_sha256,
        requires_python=file.requires_python,
    )


def _size_of(file: VendorFile, context: Context) -> int | None:
    with new_session() as session, reaching(f"find {file.filename}", context.mirrors):
        return size_by_range(file.url, session)


def _download(file: VendorFile, source: WheelsSource, context: Context) -> Path:
    url = with_credentials_of(source.url, file.url)
    if MASK in url:
        listing = files_of(file.wheel_name.project, source.url, context.mirrors)
        url = next((listed.url for listed in listing if listed.filename == file.filename), "")
        if not url:
            raise MachineError(f"its vendor no longer lists {file.filename}; plan again")
    return download(RemoteFile(filename=file.filename, url=url, sha256=file.sha256), context)
