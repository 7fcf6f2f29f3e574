"""A store that has lost records, pages, files or objects, or has them cut short."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard
from support.stores import PAGE, assert_links_hold, contents, links, publish
from support.wheels import add_built_wheel, add_object, cell_with, job_for

from wheelyard.model.errors import StoreError
from wheelyard.store.kinds import open_store
from wheelyard.wheels.built import BuiltFolder

CELLS = [cell_with(package=name, version=version) for name in ("demo", "other") for version in ("1.0", "2.0")]
JOBS = list(map(job_for, [*CELLS, cell_with(torch="2.10")]))
PRUNE = ("prune", "--delete", "--orphan-days=0")
ADOPT = ("adopt", "later", "--cuda=13.0", "--torch=2.11", "--no-import")


def fill(location):
    for job in JOBS:
        add_built_wheel("built", job, objects=[add_object("built", job, job.id)])
    publish(Path("built"), JOBS, location)
    wheelyard("yank", "--package=demo", "--version=2.0", "--reason=wrong", "--store", location).ok()
    add_built_wheel("later", job_for(cell_with(version="3.0")))
    return open_store(location).records


def delete(store, *prefixes):
    for entry in store.entries(""):
        if entry.key.startswith(prefixes):
            store.delete(entry)


@pytest.mark.parametrize("copies", ["snapshots/", "catalog/"])
@pytest.mark.parametrize("lost", ["records/", "records/demo/", "records/demo/cu130/torch2.11/demo-1.0"])
def test_lost_records_are_named_stop_every_writer_and_come_back(lost, copies):
    store = fill("wheelhouse")
    keys, wheels = [key for key in store.keys("records/") if key.startswith(lost)], store.keys("files/")
    delete(store, lost, "catalog/" if copies == "snapshots/" else "snapshots/")
    assert [finding["subject"] for finding in wheelyard("audit", "--deep", "--json").json["findings"]] == keys
    for command in (PRUNE, ADOPT):
        ran = wheelyard(*command)
        assert ran.status == 1, command
        assert "is gone" in ran.stderr, command
    assert len(links(store)) == 2

    assert wheelyard("restore", "--json").ok().json["restored"] == keys
    assert set(wheels) <= set(store.keys("files/"))
    assert [link.attrs.get("data-yanked") for link in links(store).values()][:2] == [None, "wrong"]
    wheelyard("audit", "--deep").ok()


def test_in_a_bucket(bucket):
    store = fill(location := f"s3://{bucket}/top")
    before = contents(store)
    delete(store, "records/demo/")
    assert wheelyard(*PRUNE, "--store", location).status == 1
    wheelyard("restore", "--store", location).ok()
    assert contents(store) == before


def test_a_file_that_only_a_page_remembers_is_kept():
    store = fill("wheelhouse")
    files = store.keys("files/")
    delete(store, "records/demo/cu130/torch2.11/demo-1.0", "snapshots/", "catalog/")
    assert "links it, but its record is gone" in wheelyard("audit").stdout
    assert "publish that wheel again" in wheelyard("index").stderr
    wheelyard(*PRUNE)
    assert (store.keys("files/"), len(links(store))) == (files, 2)
    publish(Path("built"), JOBS, "wheelhouse")
    wheelyard("audit", "--deep").ok()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("filled"))
        fill("wheelhouse")
        write_matrix(Path(), {name: {"versions": ["1.0", "2.0"], "needs": []} for name in ("demo", "other")})
    return folder


@pytest.mark.parametrize("seed", range(20))
def test_after_random_damage_no_command_crashes_or_deletes_a_live_wheel_and_audit_names_it(filled, seed):
    shutil.copytree(filled, ".", dirs_exist_ok=True)
    store, chance = open_store("wheelhouse").records, random.Random(seed)
    kinds = [store.keys(prefix) for prefix in ("records/", "files/", "objects/", "cu130/", "catalog/", "snapshots/")]
    damaged = {chance.choice(keys) for keys in chance.choices(kinds, k=chance.randint(1, 5))}
    for key in sorted(damaged):
        content = store.read(key).content
        if chance.random() < 0.5:
            delete(store, key) if not key.endswith(".whl") else (store.root / key).unlink()
        else:
            store.write(key, content[: chance.randrange(len(content) - 1)])
    files = store.keys("files/")

    # An exception that is not a message would come through to the test.
    first = wheelyard("audit", "--deep").stdout
    commands = [
        ("plan",),
        ("check",),
        ("index",),
        PRUNE,
        ADOPT,
        ("yank", "--package=other", "--version=1.0", "--reason=x"),
    ]
    commands += [
        ("retire", "--torch=2.10"),
        ("install", "demo", "--index=wheelhouse", "--dry-run", "--torch=2.11", "--cuda=13.0"),
    ]
    shutil.copytree("wheelhouse", "untouched")
    for command in [*chance.sample(commands, len(commands)), PRUNE]:
        wheelyard(*command)
        assert set(files) <= set(store.keys("files/")), command

    # Until the records are back, nothing else can be judged. `restore` also rebuilds the pages.
    has_lost_records = any(key.startswith("records/") for key in damaged)
    wheelyard("restore", "--store=untouched").ok()
    second = wheelyard("audit", "--deep", "--store=untouched").stdout
    for key in damaged:
        if key.startswith("objects/"):
            assert "object" in second or "2.0" in key.split("/")[2], key  # a yanked wheel's are withdrawn
        elif key.startswith(("records/", "files/")) or not (has_lost_records or key.startswith("snapshots/")):
            assert key in first + second, key

    wheelyard("restore").ok()
    publish(Path("built"), JOBS, "wheelhouse")
    assert_links_hold(store, PAGE)
    wheelyard("audit", "--deep").ok()


def test_a_lost_undoing_of_a_yank_does_not_let_prune_take_the_wheel():
    store = fill("wheelhouse")
    wheelyard("yank", "--package=demo", "--version=2.0", "--undo").ok()
    (key,) = (key for key in store.keys("records/") if key.endswith("status-2.json"))
    delete(store, key, "snapshots/")
    assert [wheelyard(*command).status for command in ([*PRUNE, "--yanked-days=0"], ["index"], ADOPT)] == [1, 1, 1]
    assert wheelyard("restore", "--json").ok().json["restored"] == [key]
    assert [link.attrs.get("data-yanked") for link in links(store).values()] == [None, None]


def test_another_build_cannot_take_the_name_of_a_lost_record():
    store = fill("wheelhouse")
    delete(store, "records/demo/cu130/torch2.11/demo-1.0", "snapshots/")
    before = contents(store)
    add_built_wheel("rival", JOBS[0], marker="rival")
    with pytest.raises(StoreError, match="is gone"):
        publish(Path("rival"), JOBS, "wheelhouse")
    assert contents(store) == before


def test_text_in_a_record_is_not_taken_for_a_lost_one_and_an_odd_orphan_stops_no_prune():
    record = add_built_wheel("built", JOBS[0])
    BuiltFolder(Path("built")).add(replace(record, toolchain={"records/demo/cu130/torch2.11/x.json": "1"}))
    publish(Path("built"), JOBS, "wheelhouse")
    open_store("wheelhouse").records.write(f"files/{'0' * 64}/dé{record.filename}", b"")
    wheelyard("index").ok()
    assert len(wheelyard(*PRUNE, "--json").ok().json["kept"]) == 1
