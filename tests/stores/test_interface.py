import hashlib
import random
from pathlib import Path

import pytest

from wheelyard.model.errors import StoreError
from wheelyard.model.text import MB
from wheelyard.store import bucket


def test_conditional_writes(store):
    assert store.read("a/b") is None
    assert store.write_if("a/b", b"one", None)
    assert not store.write_if("a/b", b"two", None)
    first = store.read("a/b")
    assert store.write_if("a/b", b"three", first.etag)
    assert not store.write_if("a/b", b"four", first.etag)
    assert store.read("a/b").content == b"three"


def test_listing_and_deleting(store):
    for key in ("x/b+c é", "x/a/deep", "xy/other"):
        store.write(key, b"12345")
    assert store.keys("x/") == ["x/a/deep", "x/b+c é"]
    assert store.keys("none/") == []
    first, _ = store.entries("x/")
    assert first.size == 5
    store.delete(first)
    assert store.keys("x/") == ["x/b+c é"]


@pytest.mark.parametrize("size", [10, 11 * MB], ids=["small", "in parts"])
def test_an_upload_arrives_whole_or_not_at_all(store, size, monkeypatch):
    monkeypatch.setattr(bucket, "PART_SIZE", 5 * MB)
    content = random.Random(0).randbytes(size)
    sha256 = hashlib.sha256(content).hexdigest()
    Path("file").write_bytes(content)
    with pytest.raises(StoreError, match="changed while"):
        store.upload("files/wrong", Path("file"), "0" * 64)
    store.upload("files/right", Path("file"), sha256)
    assert (store.keys("files/"), store.sha256("files/right"), store.unfinished_uploads()) == (
        ["files/right"],
        sha256,
        [],
    )
