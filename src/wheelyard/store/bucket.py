"""A store in an S3 bucket, on AWS or a compatible service."""

import hashlib
import math
import re
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from botocore.exceptions import BotoCoreError

from wheelyard.model.errors import StoreError
from wheelyard.model.text import MB
from wheelyard.store.hosting import Hosting, cache_control, content_type
from wheelyard.store.interface import Document, Documents, Files, ListedFile, Store, Stream
from wheelyard.store.layout import FILES, OBJECTS, SNAPSHOTS
from wheelyard.store.s3_client import CONNECTIONS, RefusedError, S3Client

PART_SIZE = 16 * MB
_PARTS_AT_ONCE = 4
_MAX_PARTS = 10_000
_PROBE = f"{SNAPSHOTS}probe"
_Value = TypeVar("_Value")


def open_bucket(bucket: str, path: str, single_writer: bool) -> Store:
    s3 = S3Client(bucket)
    prefix = "".join(f"{part}/" for part in path.split("/") if part)
    host = urlsplit(s3.endpoint).hostname or ""
    # For a bucket outside the configured region, AWS passes on only the form of URL that names no region.
    if re.fullmatch(r"s3(\.us-east-1)?\.amazonaws\.com", host) and "." not in bucket:
        bucket_url = f"https://{bucket}.s3.amazonaws.com"
    else:
        bucket_url = f"{s3.endpoint}/{bucket}"
    hosting = Hosting(
        url=f"{bucket_url}/{quote(prefix)}".rstrip("/"),
        finds_index_html=False,
        is_never_public=host.endswith(".r2.cloudflarestorage.com"),
        has_top_key=bool(prefix),
    )
    storage = BucketStore(s3, prefix, single_writer)
    return Store(records=storage, files=storage, site=storage, hosting=hosting)


class BucketStore(Documents, Files):
    def __init__(self, s3: S3Client, prefix: str, single_writer: bool) -> None:
        self._s3 = s3
        self._prefix = prefix
        self._single_writer = single_writer

    def read(self, key: str) -> Document | None:
        try:
            return self._get(key, lambda response: Document(response["Body"].read(), response["ETag"]))
        except RefusedError as refusal:
            if refusal.code == "NoSuchKey":
                return None
            raise

    def read_many(self, keys: Sequence[str]) -> list[Document | None]:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(self.read, keys))

    def sha256(self, key: str) -> str:
        def digest(response: Any) -> str:
            hashed = hashlib.sha256()
            for chunk in response["Body"].iter_chunks(MB):
                hashed.update(chunk)
            return hashed.hexdigest()

        return self._get(key, digest)

    def download(self, key: str, file: Path) -> None:
        def save(response: Any) -> None:
            with file.open("wb") as output:
                output.writelines(response["Body"].iter_chunks(MB))

        self._get(key, save)

    @contextmanager
    def stream(self, key: str) -> Iterator[Stream | None]:
        def chunks() -> Iterator[bytes]:
            try:
                yield from response["Body"].iter_chunks(MB)
            except BotoCoreError as error:
                raise StoreError(f"cannot get s3://{self._s3.bucket}/{key}: {type(error).__name__}") from None

        try:
            response = self._s3.call("get_object", Key=self._prefix + key)
        except RefusedError as refusal:
            if refusal.code != "NoSuchKey":
                raise
            yield None
        else:
            with closing(response["Body"]):
                yield Stream(response["ContentLength"], chunks())

    def keys(self, prefix: str) -> list[str]:
        return [entry.key for entry in self.entries(prefix)]

    def entries(self, prefix: str) -> list[ListedFile]:
        markers = {"ContinuationToken": "NextContinuationToken"}
        items = self._s3.pages("list_objects_v2", "Contents", markers, Prefix=self._prefix + prefix)
        entries = (
            ListedFile(item["Key"].removeprefix(self._prefix), item["Size"], item["LastModified"]) for item in items
        )
        return sorted(entries, key=lambda entry: entry.key)

    def unfinished_uploads(self) -> list[ListedFile]:
        # The request has no Prefix, because MinIO takes that for a whole key.
        markers = {"KeyMarker": "NextKeyMarker", "UploadIdMarker": "NextUploadIdMarker"}
        return [
            ListedFile(item["Key"].removeprefix(self._prefix), 0, item["Initiated"], item["UploadId"])
            for item in self._s3.pages("list_multipart_uploads", "Uploads", markers)
            if item["Key"].startswith((self._prefix + FILES, self._prefix + OBJECTS))
        ]

    def write_if(self, key: str, content: bytes, etag: str | None) -> bool:
        if self._uses_conditional_writes:
            return self._put_if(key, content, etag)
        current = self.read(key)
        if (current.etag if current else None) != etag:
            return False
        self._put(key, content)
        return True

    def write(self, key: str, content: bytes) -> None:
        self._require_safe_writes()
        self._put(key, content)

    def upload(self, key: str, file: Path, sha256: str) -> None:
        self._require_safe_writes()
        size = file.stat().st_size
        parts = _parts_of(file, max(PART_SIZE, math.ceil(size / _MAX_PARTS)), sha256)
        if size <= PART_SIZE:
            self._put(key, b"".join(parts))
            return
        upload = {"Key": self._prefix + key}
        upload["UploadId"] = self._s3.call("create_multipart_upload", **upload, **_headers(key))["UploadId"]
        try:
            sent = self._send_parts(parts, upload)
            self._s3.call("complete_multipart_upload", **upload, MultipartUpload={"Parts": sent})
        except BaseException as error:
            with suppress(StoreError):  # `prune` will find it
                self._s3.call("abort_multipart_upload", **upload)
            # A retry finds no upload if its first try completed it.
            may_be_complete = isinstance(error, RefusedError) and error.code == "NoSuchUpload"
            if not may_be_complete or self.sha256(key) != sha256:
                raise

    def delete(self, entry: ListedFile) -> None:
        if entry.upload_id:
            self._s3.call("abort_multipart_upload", Key=self._prefix + entry.key, UploadId=entry.upload_id)
        else:
            self._s3.call("delete_object", Key=self._prefix + entry.key)

    @cached_property
    def _uses_conditional_writes(self) -> bool:
        """Probes the service, as some refuse conditional writes and some ignore the condition."""
        if self._single_writer:
            return False
        with suppress(_NotImplementedError):
            creates_twice = self._put_if(_PROBE, b"", None) and self._put_if(_PROBE, b"", None)
            if not creates_twice and not self._put_if(_PROBE, b"", f'"{"0" * 32}"'):
                return True
        raise StoreError(
            f"s3://{self._s3.bucket} does not honour conditional writes, so publishers could undo each other's work",
            "if only one will ever run at a time, say so with --single-writer, or `single_writer: true` in the matrix",
        )

    def _require_safe_writes(self) -> None:
        """Runs the probe before the first write, so that a refusal leaves the store as it was."""
        _ = self._uses_conditional_writes

    def _get(self, key: str, consume: Callable[[Any], _Value]) -> _Value:
        value: _Value = self._s3.call("get_object", consume, Key=self._prefix + key)
        return value

    def _put(self, key: str, content: bytes, **condition: str) -> None:
        self._s3.call("put_object", Key=self._prefix + key, **_body(content), **_headers(key), **condition)

    def _put_if(self, key: str, content: bytes, etag: str | None) -> bool:
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            self._put(key, content, **condition)
        except RefusedError as refusal:
            if refusal.status == HTTPStatus.NOT_IMPLEMENTED:
                raise _NotImplementedError(str(refusal)) from None
            if refusal.status == HTTPStatus.PRECONDITION_FAILED or refusal.code == "NoSuchKey":
                return False
            raise
        return True

    def _send_parts(self, parts: Iterator[bytes], upload: dict[str, str]) -> list[dict[str, Any]]:
        """Uploads the parts in parallel, with only a few in memory at a time."""

        def send(number: int, part: bytes) -> dict[str, Any]:
            response = self._s3.call("upload_part", **upload, PartNumber=number, **_body(part))
            return {"PartNumber": number, "ETag": response["ETag"]}

        sent = []
        sending: deque[Future[dict[str, Any]]] = deque()
        with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            for number, part in enumerate(parts, start=1):
                sending.append(pool.submit(send, number, part))
                if len(sending) == _PARTS_AT_ONCE:
                    sent.append(sending.popleft().result())
            return sent + [future.result() for future in sending]


class _NotImplementedError(StoreError):
    pass


def _parts_of(file: Path, part_size: int, sha256: str) -> Iterator[bytes]:
    """Yields the file in parts, and raises StoreError after the last if it does not have this hash."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while part := stream.read(part_size):
            digest.update(part)
            yield part
    if digest.hexdigest() != sha256:
        raise StoreError(f"{file.name} changed while it was being published; publish again")


def _body(content: bytes) -> dict[str, Any]:
    return {"Body": content, "ContentMD5": b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()}


def _headers(key: str) -> dict[str, str]:
    return {"ContentType": content_type(key), "CacheControl": cache_control(key)}
