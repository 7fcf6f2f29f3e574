import hashlib
import random
from pathlib import Path

import pytest

from wheelyard.model.errors import StoreError
from wheelyard.model.text import MB
from wheelyard.store import bucket
from wheelyard.store.interface import Write
from wheelyard.store.kinds import open_store
from wheelyard.store.layout import file_key


def test_conditional_writes(store):
    assert store.read("a/b") is None
    assert store.write_if("a/b", b"one", None)
    assert not store.write_if("a/b", b"two", None)
    first = store.read("a/b")
    assert store.write_if("a/b", b"three", first.etag)
    assert not store.write_if("a/b", b"four", first.etag)
    assert store.read("a/b").content == b"three"


def test_of_many_conditional_writes_each_stands_or_falls_alone_even_for_a_writer_that_is_behind(location):
    behind, ahead = open_store(location).site, open_store(location).site
    behind.write_many({"a": b"old", "b": b"old"})
    writes = [Write(key, b"mine", behind.read(key).etag) for key in "ab"]
    ahead.write("a", b"theirs")
    assert behind.write_many_if([*writes, Write("c", b"mine", None)]) == [False, True, True]
    assert [document.content for document in behind.read_many("abc")] == [b"theirs", b"mine", b"mine"]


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
        store.upload(file_key("0" * 64, "wrong-1-py3-none-any.whl"), Path("file"), "0" * 64)
    store.upload(key := file_key(sha256, "right-1-py3-none-any.whl"), Path("file"), sha256)
    assert (store.keys("files/"), store.sha256(key), store.unfinished_uploads()) == ([key], sha256, [])
