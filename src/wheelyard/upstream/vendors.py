"""The bytes of a vendor's wheel."""

from pathlib import Path

from packaging.utils import parse_wheel_filename

from wheelyard.model.sources import VendorFile, WheelsSource, with_credentials_of
from wheelyard.system.context import Context
from wheelyard.upstream.downloads import download
from wheelyard.upstream.http import new_session, reaching
from wheelyard.upstream.indexes import IndexFile
from wheelyard.upstream.metadata import size_by_range


def size_of(file: VendorFile, context: Context) -> int | None:
    with new_session() as session, reaching(f"find {file.filename}", context.mirrors):
        return size_by_range(file.url, session)


def download_vendors(file: VendorFile, source: WheelsSource, context: Context) -> Path:
    url = with_credentials_of(source.url, file.url)
    return download(IndexFile(file.filename, parse_wheel_filename(file.filename)[1], url, file.sha256), context)
