"""Chooses the kind of store that a location names."""

import re

from wheelyard.model.errors import InputError
from wheelyard.model.urls import without_credentials
from wheelyard.store.folder import open_folder
from wheelyard.store.interface import Store
from wheelyard.system.files import absolute, is_address


def open_store(location: str, single_writer: bool = False) -> Store:
    """Opens a folder or a bucket. With `single_writer`, nobody else writes, so a bucket needs no conditional writes."""
    if match := re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", location, re.IGNORECASE):
        from wheelyard.store.bucket import open_bucket  # boto3 is slow to import

        return open_bucket(match[1], match[2] or "", single_writer)
    if is_address(location):
        raise InputError(
            f"the store {without_credentials(location)} is neither a folder nor s3://bucket/prefix. "
            "For R2 or MinIO, write s3://bucket and set AWS_ENDPOINT_URL"
        )
    return open_folder(absolute(location))
