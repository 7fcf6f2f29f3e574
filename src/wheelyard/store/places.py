"""Opens the store that a place names."""

import re
from pathlib import Path

from wheelyard.model.errors import InputError
from wheelyard.model.sources import without_credentials
from wheelyard.store.folder import FolderStore
from wheelyard.store.interface import Store
from wheelyard.store.layout import RECORDS
from wheelyard.system.files import OUTPUT_MARKER, absolute


def open_store(place: str, single_writer: bool = False) -> Store:
    """`single_writer` is the user's promise that nobody else is writing, for a bucket with no conditional writes."""
    if match := re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", place, re.IGNORECASE):
        from wheelyard.store.bucket import BucketStore  # boto3 is slow to import

        prefix = "".join(f"{part}/" for part in (match[2] or "").split("/") if part)
        return BucketStore(match[1], prefix, single_writer)
    if is_address(place):
        raise InputError(
            f"the store {without_credentials(place)} is neither a folder nor s3://bucket/prefix. "
            "For R2 or MinIO, write s3://bucket and set AWS_ENDPOINT_URL"
        )
    root = absolute(place)
    if root.exists() and not root.is_dir():
        raise InputError(f"the store {root} is a file; name a folder")
    if (root / "index.html").exists() and not any((root / name).exists() for name in (OUTPUT_MARKER, RECORDS)):
        raise InputError(f"{root} has an index.html that a store would overwrite; name a folder of its own")
    return FolderStore(root)


def resolve_place(place: str, folder: Path = Path()) -> str:
    """The one spelling of a place. A folder's starts at `folder`."""
    return place.rstrip("/") if is_address(place) else str(absolute(place, folder))


def is_address(place: str) -> bool:
    return bool(re.match(r"\w+:", place))
