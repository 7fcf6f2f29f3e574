"""Chooses the kind of store that a location names."""

import re

from wheelyard.model.errors import InputError
from wheelyard.model.reports import Reporter
from wheelyard.model.urls import without_credentials
from wheelyard.store.folder import open_folder
from wheelyard.store.interface import Store
from wheelyard.system.files import absolute, is_address, is_on_github


def open_store(location: str, single_writer: bool = False, report: Reporter = lambda event: None) -> Store:
    """Opens a folder, a bucket or a repository. `report` hears of any wait.

    With `single_writer`, nobody else writes, so a bucket needs no conditional writes.
    """
    if is_on_github(location):
        from wheelyard.store.github.store import open_repository  # requests is slow to import

        return open_repository(location, report)
    if match := re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", location, re.IGNORECASE):
        from wheelyard.store.bucket import open_bucket  # boto3 is slow to import

        return open_bucket(match[1], match[2] or "", single_writer)
    if is_address(location):
        raise InputError(
            f"the store {without_credentials(location)} is not a folder, github://OWNER/REPO or s3://BUCKET/PREFIX. "
            "For R2 or MinIO, write s3://bucket and set AWS_ENDPOINT_URL"
        )
    return open_folder(absolute(location))
