"""A record and its copies that say different things."""

import re
from pathlib import Path

import pytest
from support.commands import wheelyard
from support.stores import contents, links, publish
from support.wheels import add_built_wheel, job_for

from wheelyard.model.errors import StoreError

SNAPSHOT = "snapshots/projects/demo.json"


@pytest.fixture
def wheel(location):
    record = add_built_wheel("built", job_for())
    publish(Path("built"), [job_for()], location)
    wheelyard("yank", record.filename, "--reason=wrong results", "--store", location).ok()
    return record


def lift_the_yank_in(key, store):
    store.write(key, store.read(key).content.replace(b'"yanked"', b'"restored"'))


def stops_everything(store, location):
    before = contents(store)
    for command in (["index"], ["prune", "--delete", "--yanked-days=0"], ["restore"]):
        ran = wheelyard(*command, "--store", location)
        assert ran.status == 1
        assert "Nothing was overwritten" in ran.stderr
    assert contents(store) == before
    (finding,) = wheelyard("audit", "--json", "--store", location).json["findings"]
    return finding


def move_out(key, store):
    store.delete(next(entry for entry in store.entries("") if entry.key == key))


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_a_false_record_overwrites_no_copy_and_is_restored_from_them(wheel, store, location, with_snapshots):
    (status,) = (key for key in store.keys("records/") if ".status-" in key)
    lift_the_yank_in(status, store)
    for key in () if with_snapshots else store.keys("snapshots/"):
        move_out(key, store)
    assert stops_everything(store, location)["subject"] == status
    if not with_snapshots:  # else a publisher goes by those
        with pytest.raises(StoreError, match="Nothing was overwritten"):
            publish(Path("built"), [job_for()], location)
    move_out(status, store)
    wheelyard("restore", "--store", location).ok()
    assert links(store)[wheel.filename].attrs["data-yanked"] == "wrong results"
    wheelyard("audit", "--deep", "--store", location).ok()


def test_a_false_copy_stops_a_publish_too_until_it_is_moved_out(wheel, store, location):
    lift_the_yank_in(SNAPSHOT, store)
    assert "run `wheelyard audit`" in wheelyard("yank", wheel.filename, "--reason=other", "--store", location).stderr
    move_out(re.search(r"If it is true, move (\S+) out", stops_everything(store, location)["fix"])[1], store)
    wheelyard("index", "--store", location).ok()
    assert links(store)[wheel.filename].attrs["data-yanked"] == "wrong results"
    wheelyard("audit", "--deep", "--store", location).ok()
