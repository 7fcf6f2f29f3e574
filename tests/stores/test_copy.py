"""`wheelyard copy`."""

import shutil
from itertools import count, pairwise
from pathlib import Path
from unittest import mock

import pytest
from support.commands import wheelyard
from support.stores import assert_links_hold, contents, deploy, keys_at, links, publish_version

from wheelyard.model.errors import StoreError
from wheelyard.publish.copying import StoreCopy
from wheelyard.store.layout import file_key

RELEASED = Path(__file__).with_name("released") / "4ceb9a9"


def kept(store):
    return {key: content for key, content in contents(store).items() if key.startswith(("records/", "files/"))}


def copy(source, destination):
    return wheelyard("copy", source, destination, "--json")


def test_a_released_store_goes_through_a_repository_and_a_bucket_and_comes_back_the_same(github, repository, bucket):
    shutil.copytree(RELEASED, "first")
    stops = ["first", repository.location, f"s3://{bucket}/top", "last"]
    for source, destination in pairwise(stops):
        assert copy(source, destination).ok().json["records"] == len(keys_at("first").keys("records/"))
        wheelyard("audit", "--deep", "--store", destination).ok()
    assert kept(keys_at("last")) == kept(keys_at("first"))
    deploy(repository.location, github).ok()


def test_a_copy_that_is_stopped_anywhere_is_finished_by_the_next_and_a_later_one_adds_what_is_new(location, store):
    old = publish_version("1.0", "source")
    publish_version("2.0", "source", objects=2)
    wheelyard("yank", old.filename, "--reason=wrong", "--store=source").ok()
    copy_records = StoreCopy._copy_records
    for steps in count():
        left = count(steps, -1)

        def stopping(copier, keys, left=left):
            if not next(left):
                raise StoreError("stopped")
            copy_records(copier, keys)

        with mock.patch.object(StoreCopy, "_copy_records", stopping):
            if copy("source", location).status == 0:
                break
        wheelyard("index", "--store", location)
        assert_links_hold(store)
        assert old.filename not in links(store) or "data-yanked" in links(store)[old.filename].attrs
    assert (steps, len(store.keys("objects/"))) == (3, 2)
    publish_version("3.0", "source")
    added = copy("source", location).ok().json
    assert (added["records"], added["wheels"], added["objects"]) == (1, 1, 0)
    assert kept(store) == kept(keys_at("source"))
    assert wheelyard("audit", "--deep", "--json", "--store", location).ok().json["findings"] == []


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"rot")], ids=["lost", "damaged"])
def test_a_bad_file_is_named_and_never_linked_and_a_backup_puts_it_back(damage):
    bad, good = (publish_version(version, "source") for version in ("1.0", "2.0"))
    copy("source", "backup").ok()
    damage(Path("source", file_key(bad.sha256, bad.filename)))
    ran = copy("source", "other")
    assert (ran.status, bad.filename in ran.json["problems"][0]) == (1, True)
    assert list(links(keys_at("other"))) == [good.filename]
    copy("source", "backup").ok()
    copy("backup", "source").ok()
    wheelyard("audit", "--deep", "--store=source").ok()


def test_nothing_is_copied_over_another_store_or_site_or_from_nowhere():
    publish_version("1.0", "source")
    publish_version("1.0", "rival", marker="other", folder="other")
    before = contents(keys_at("rival"))
    assert "no record is ever replaced" in copy("source", "rival").stderr
    assert contents(keys_at("rival")) == before
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    assert [copy(*pair).status for pair in [("source", "site"), ("absent", "source"), ("source", "./source/")]] == [
        2
    ] * 3
