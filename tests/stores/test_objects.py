"""Compiled objects in a store: who may add one, who is offered it, and when it goes."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import wheelyard
from support.servers import serving_plainly
from support.stores import publish, store_in
from support.wheels import add_built_wheel, add_object, cell_with, job_for

from wheelyard.builder.cell_work import JobWork
from wheelyard.builder.compiler_cache import cache_folder
from wheelyard.install.index_objects import IndexObjects
from wheelyard.jobs.records import Cost
from wheelyard.jobs.sources import GitSource
from wheelyard.model.errors import StoreError
from wheelyard.model.urls import Mirrors
from wheelyard.store.layout import OBJECTS, objects_folder
from wheelyard.supply.inputs import fetch_inputs
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context
from wheelyard.wheels.built import BuiltFolder

JOB, NEXT_TORCH = job_for(), job_for(cell_with(torch="2.12"))


def context():
    return Context(Cache.from_environment(), Mirrors())


def offered(job, store, notices=None):
    return offered_from(job, lambda: store_in(store), notices)


def offered_from(job, open_store, notices=None):
    out, report = BuiltFolder(Path("out")), (notices if notices is not None else []).append
    work = JobWork(job, fetch_inputs(job, out, open_store, context(), report), out, None, context(), report)
    return {path.name for path in work.objects.offered}


def stored(store):
    return {key.rpartition("/")[2] for key in store.keys(OBJECTS)}


@pytest.fixture
def objects(location):
    """A published wheel's kernel and binding."""
    made = [add_object("built", JOB), add_object("built", JOB, "binding", sees_torch=True)]
    add_built_wheel("built", JOB, objects=made, cost=Cost(shared_cpu_seconds=1))
    assert publish(Path("built"), [JOB], location).objects == 2
    return [path.name for path in made]


def test_an_object_is_offered_only_to_the_same_package_source_and_targets(objects, store):
    assert (offered(JOB, store), offered(NEXT_TORCH, store)) == (set(objects), {objects[0]})
    others = [
        job_for(cell_with(package="other")),
        job_for(cell_with(version="2.0")),
        job_for(source=GitSource("https://example.invalid/fork", "main", commit="0" * 40)),
        job_for(gpus=("8.0",)),
    ]
    assert [offered(job, store) for job in others] == [set()] * 4


def test_a_builder_that_cannot_read_the_store_is_handed_them(objects, store):
    def refuse():
        raise StoreError("access denied")

    notices = []
    fetch_inputs(NEXT_TORCH, BuiltFolder(Path("out")), lambda: store_in(store), context(), notices.append)
    assert offered_from(NEXT_TORCH, refuse, notices) == {objects[0]}
    assert notices == []


def test_a_build_can_add_only_whole_objects_of_its_own_job(store, location):
    good, cut, renamed, linked = (add_object("built", JOB, name) for name in ("good", "cut", "renamed", "linked"))
    add_object("built", job_for(cell_with(package="other")))
    cut.write_bytes(cut.read_bytes()[:-1])
    renamed.rename(renamed.with_name("0" * 32 + renamed.name[32:]))
    linked.symlink_to(linked.rename("elsewhere").absolute())
    publish(Path("built"), [JOB], location)
    assert stored(store) == {good.name}


def test_a_pull_request_adds_none(store, location, monkeypatch):
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request_target")
    add_object("built", JOB)
    publish(Path("built"), [JOB], location)
    assert stored(store) == set()


def test_a_key_is_stored_once_and_a_damaged_object_is_left_out_named_and_replaced(objects, store, location):
    again = add_object("again", JOB)
    assert publish(Path("again"), [JOB], location).objects == 0

    (key,) = (key for key in store.keys(OBJECTS) if key.endswith(objects[0]))
    store.write(key, store.read(key).content[:-1] + b"!")
    wheelyard("index", "--store", location).ok()  # in a repository, that write has moved it to another pack
    notices = []
    assert offered(NEXT_TORCH, store, notices) == set()
    assert "damaged" in notices[0].text
    findings = wheelyard("audit", "--deep", "--json", "--store", location).json["findings"]
    assert [finding["subject"] for finding in findings] == [key]

    publish(Path("again"), [JOB], location)
    assert stored(store) == {again.name, objects[1]}


def test_a_yank_withdraws_the_wheels_objects_everywhere_and_names_the_wheels_that_share_them(objects, store, location):
    (kernel,) = Path("built").glob(f"objects/**/{objects[0]}")
    sharing = add_built_wheel("next", NEXT_TORCH, objects=[kernel])
    publish(Path("next"), [NEXT_TORCH], location)
    local = cache_folder(JOB, context()) / "compiled" / kernel.name
    local.parent.mkdir(parents=True)
    local.write_bytes(kernel.read_bytes())

    ran = wheelyard(
        "yank", "--package=demo", "--version=1.0", "--torch=2.11", "--reason=wrong", "--store", location
    ).ok()
    assert sharing.filename in ran.text
    publish(Path("built"), [JOB], location)
    assert stored(store) == set()
    assert offered(NEXT_TORCH, store) == set()
    assert not local.exists()


def test_prune_takes_the_old_objects_that_no_wheel_holds(objects, store, location):
    shards = add_object("shard", JOB, "unfinished")
    publish(Path("shard"), [JOB], location)
    wheelyard("prune", "--delete", "--store", location).ok()
    assert stored(store) == {*objects, shards.name}
    wheelyard("prune", "--delete", "--orphan-days=0", "--store", location).ok()
    assert stored(store) == set(objects)


def test_another_version_is_offered_those_that_its_plan_borrows(objects, store):
    borrower = job_for(cell_with(version="2.0"), borrows_from=(objects_folder(JOB, sees_torch=False),))
    assert offered(borrower, store) == {objects[0]}


def taken_from(site, job=NEXT_TORCH, notices=None):
    index = IndexObjects(site, context(), (notices if notices is not None else []).append)
    best = index.best_for(job, lambda gpus: replace(job, gpus=gpus))
    return {path.name for path in index.download(*best, Path("taken"))} if best else set()


def test_anyone_can_fetch_the_kernels_of_live_wheels_from_the_site(objects, location, site):
    add_object("shard", JOB, "unfinished")
    publish(Path("shard"), [JOB], location)
    assert taken_from(site) == taken_from(site, replace(NEXT_TORCH, gpus=("8.0",))) == {objects[0]}
    assert taken_from(site, job_for(recipe={"env": {"OTHER": "1"}})) == set()
    notices = []
    assert taken_from(site, job_for(cell_with(version="2.0")), notices) == set()
    assert "demo==1.0 would build much faster" in notices[0].text
    assert wheelyard("audit", "--json", "--store", location).json["findings"] == []

    wheelyard("yank", "--package=demo", "--version=1.0", "--reason=wrong", "--store", location).ok()
    assert taken_from(site) == set()


@pytest.mark.parametrize(
    ("file", "old", "new", "problem"),
    [
        ("objects/**/*.obj", b'"time"', b'"tame"', "does not have the hash in its name"),
        ("manifests/demo.json", b'"size"', b'"pack":"http://example.invalid/pack","size"', "is not HTTPS"),
        ("manifests/demo.json", b'"size"', b'"pack":"file:///pack","size"', "is not HTTPS"),
        ("manifests/demo.json", b'"size"', b'"pack":"https://[","size"', "Invalid IPv6 URL"),
        ("manifests/demo.json", b'"name":"', b'"name":"../', "their list is damaged"),
        ("manifests/demo.json", b'"schema":1', b'"schema":2', "a newer wheelyard"),
    ],
)
def test_what_a_site_serves_wrongly_or_unsafely_is_left_out_with_a_note(file, old, new, problem):
    add_built_wheel("built", JOB, objects=[add_object("built", JOB)], cost=Cost(shared_cpu_seconds=1))
    publish(Path("built"), [JOB], "wheelhouse")
    (path,) = Path("wheelhouse").glob(file)
    path.write_bytes(path.read_bytes().replace(old, new))
    notices = []
    with serving_plainly("wheelhouse") as site:
        assert taken_from(site, notices=notices) == set()
    assert [problem in notice.text for notice in notices] == [True]


def test_each_recipe_gets_the_kernels_that_they_share_and_nobody_a_set_that_is_half_gone():
    other = job_for(cell_with(torch="2.12"), recipe={"overrides": {"numpy": "drop"}})
    kernels = [add_object("built", JOB, name) for name in ("one", "two")]
    for job in (JOB, other):
        add_built_wheel("built", job, objects=kernels, cost=Cost(shared_cpu_seconds=2))
    publish(Path("built"), [JOB, other], "wheelhouse")
    site = Path("wheelhouse").absolute().as_uri()
    assert taken_from(site, JOB) == taken_from(site, other) == {path.name for path in kernels}

    next(Path("wheelhouse").rglob(kernels[0].name)).unlink()
    wheelyard("index").ok()
    assert taken_from(site, JOB) == set()


def test_a_redirect_away_from_https_is_not_followed(index):
    index.fallback = "http://example.invalid/"
    notices = []
    assert taken_from(index.root, notices=notices) == set()
    assert "http://example.invalid is not HTTPS" in notices[0].text


def test_an_index_without_https_is_not_asked_for_objects():
    notices = []
    assert taken_from("http://example.invalid", notices=notices) == set()
    assert "http://example.invalid is not HTTPS" in notices[0].text
