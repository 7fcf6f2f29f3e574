"""Sends requests to S3, retries them, checks the replies, and words each failure in one line."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    HTTPClientError,
    IncompleteReadError,
    ReadTimeoutError,
)
from botocore.exceptions import ConnectionError as UnreachableError
from botocore.parsers import ResponseParserError

from wheelyard.model.errors import StoreError
from wheelyard.model.urls import without_credentials

CONNECTIONS = 16
_ATTEMPTS = 9
_ATTEMPTS_TO_CONNECT = 3
_FIRST_PAUSE_SECONDS = 0.05
_SILENT_SECONDS = 20
_CHECK_ENDPOINT = "check AWS_ENDPOINT_URL and any proxy"
# A proxy or a login page can answer 200 too. These fields are in every true reply.
_FIELDS_OF_REPLY = {
    "get_object": {"ETag", "ContentLength"},
    "put_object": {"ETag"},
    "upload_part": {"ETag"},
    "create_multipart_upload": {"UploadId"},
    "complete_multipart_upload": {"ETag"},
    "list_objects_v2": {"Name", "IsTruncated"},
    "list_multipart_uploads": {"Bucket"},
}
_BAD_CREDENTIALS = "the credentials are wrong or have expired", "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_CAUSES = {
    "NoSuchBucket": ("the bucket does not exist", "create it, or check its name and AWS_ENDPOINT_URL"),
    "AccessDenied": ("access is denied", "the credentials need to list, get and put under this prefix"),
    "XMinioStorageFull": ("the storage is full", "free some"),
} | dict.fromkeys(["InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"], _BAD_CREDENTIALS)


class RefusedError(StoreError):
    """The service answered no. For some requests that is an ordinary answer."""

    def __init__(self, problem: str, fix: str, status: int, code: str) -> None:
        super().__init__(problem, fix)
        self.status = status
        self.code = code


class S3Client:
    """Retries a request where that can help, and otherwise turns its failure into one line with the cause."""

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket
        config = Config(
            # botocore would not retry a 409, nor a body that is cut short.
            retries={"total_max_attempts": 1},
            # We send Content-MD5, which every service checks. Several refuse boto3's own checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            max_pool_connections=CONNECTIONS,
            connect_timeout=15,
            read_timeout=_SILENT_SECONDS,
        )
        try:
            session = boto3.session.Session()
            # A public bucket can be planned against with no credentials at all.
            self._anonymous = session.get_credentials() is None
            if self._anonymous:
                config = config.merge(Config(signature_version=UNSIGNED))
            self._client = session.client("s3", config=config)
        except (BotoCoreError, ValueError) as error:
            raise StoreError(without_credentials(f"cannot open s3://{bucket}: {error}")) from None

    @property
    def endpoint(self) -> str:
        return without_credentials(str(self._client.meta.endpoint_url)).rstrip("/")

    def call(self, operation: str, consume: Callable[[Any], Any] | None = None, /, **parameters: Any) -> Any:
        """Returns a request's response, or what `consume` reads from it. A failure in `consume` is retried too."""
        key = parameters.get("Key") or parameters.get("Prefix", "")
        failed = f"cannot {operation.partition('_')[0]} s3://{self.bucket}/{key}"
        attempt = 0
        while True:
            attempt += 1
            try:
                response = getattr(self._client, operation)(Bucket=self.bucket, **parameters)
                if fault := _fault_in(response, operation, {"Name": self.bucket, **parameters}):
                    raise StoreError(f"{failed}: the reply is not S3's, as {fault}", _CHECK_ENDPOINT)
                return consume(response) if consume else response
            except ClientError as error:
                refusal = _refusal(failed, error, self._anonymous)
                if attempt == _ATTEMPTS or not _is_transient(refusal):
                    raise refusal from None
            except (UnreachableError, HTTPClientError, IncompleteReadError) as error:
                is_silent = isinstance(error, UnreachableError | ReadTimeoutError)
                if attempt >= (_ATTEMPTS_TO_CONNECT if is_silent else _ATTEMPTS):
                    raise StoreError(f"{failed}: {self.endpoint} does not answer ({type(error).__name__})") from None
                if isinstance(error, ReadTimeoutError | ConnectTimeoutError) and attempt == 1:
                    logging.getLogger(__name__).warning("note: %s does not answer; trying again", self.endpoint)
            except ResponseParserError:
                raise StoreError(f"{failed}: the reply is not S3's", _CHECK_ENDPOINT) from None
            except BotoCoreError as error:
                raise StoreError(without_credentials(f"{failed}: {error}")) from None
            time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1))

    def pages(self, operation: str, items_field: str, markers: dict[str, str], **parameters: Any) -> Iterator[Any]:
        """Yields the items of every page of a listing.

        `markers` maps each parameter that asks for the next page to the field of the previous page that gives it.
        """
        while True:
            page = self.call(operation, **parameters)
            yield from page.get(items_field, [])
            if not page.get("IsTruncated"):
                return
            if not page.keys() >= set(markers.values()):
                raise StoreError(f"cannot list s3://{self.bucket}: the reply does not say where to go on")
            parameters |= {marker: page[field] for marker, field in markers.items()}


def _fault_in(reply: dict[str, Any], operation: str, request: dict[str, Any]) -> str | None:
    """Returns why a reply cannot be S3's answer to the request, or None if it can be."""
    if lacking := _FIELDS_OF_REPLY.get(operation, set()) - reply.keys():
        return f"it has no {min(lacking)}"
    if operation != "list_objects_v2":
        return None
    items = reply.get("Contents", [])
    if not all({"Key", "Size", "LastModified"} <= item.keys() for item in items):
        return "an entry is incomplete"
    prefix = request["Prefix"]
    if reply["Name"] != request["Name"] or reply.get("Prefix", prefix) != prefix:
        return "it lists another bucket or prefix"
    if reply.get("KeyCount", len(items)) != len(items) or not all(item["Key"].startswith(prefix) for item in items):
        return "its entries are not those that it promises"
    if reply["IsTruncated"] and reply.get("NextContinuationToken") in {None, request.get("ContinuationToken")}:
        return "it is cut short, and does not say where to go on"
    return None


def _refusal(failed: str, error: ClientError, anonymous: bool) -> RefusedError:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    details = error.response.get("Error", {})
    code = details.get("Code", "")
    if anonymous and code == "AccessDenied":
        cause, fix = "there are no credentials", "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    elif code in _CAUSES:
        cause, fix = _CAUSES[code]
    else:
        cause, fix = f"the service answered {status} {code} ({details.get('Message', 'no reason')})", ""
    return RefusedError(f"{failed}: {cause}", fix, status, code)


def _is_transient(refusal: RefusedError) -> bool:
    spoilt_on_the_way = refusal.code in {"BadDigest", "RequestTimeout", "IncompleteBody"}
    return spoilt_on_the_way or refusal.status in {408, 409, 429, 500, 502, 503, 504}
