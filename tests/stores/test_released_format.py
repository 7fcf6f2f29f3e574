"""Stores written by earlier releases must open whole. Never edit or regenerate a folder under released/."""

import json
import shutil
from operator import itemgetter
from pathlib import Path

import pytest
from support.commands import wheelyard
from support.stores import assert_links_hold, links, publish
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.jobs.recipes import Patch, Recipe
from wheelyard.model.usage import Usage
from wheelyard.store.folder import FolderStore
from wheelyard.store.record_log import RecordLog

RELEASED = Path(__file__).with_name("released")
YANKED_AND_REPLACED = "bare-1.0-2_cu128torch2.10-cp312-cp312-manylinux_2_28_x86_64.whl"
KINDS = {"schema-1": {"wheel", "failure", "gpu-test", "status", "void"}}
KINDS["4ceb9a9"] = KINDS["schema-1"] | {"current-torch", "retired", "reopened"}


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def test_it_opens_whole_and_takes_more(folder, tmp_path):
    store = FolderStore(shutil.copytree(folder, tmp_path / "wheelhouse"))
    pages = [key for key in store.keys("") if "/simple/" in key and key.endswith(".html")]
    before = {page: links(store, page) for page in pages}
    records = {key: store.read(key).content for key in store.keys("records/")}
    assert {record.kind for record in RecordLog(store).inventory().records} == KINDS[folder.name]
    files = store.keys("files/")
    catalog = json.loads(store.read("catalog/demo.json").content)

    wheelyard("index").ok()
    for link in (link for page in before.values() for link in page.values()):
        link.attrs.pop("data-dist-info-metadata", None)  # it made old pip refuse some wheels
    if folder.name == "4ceb9a9":
        del before["cu128/torch2.10/simple/bare/index.html"][YANKED_AND_REPLACED]
    assert {page: links(store, page) for page in pages} == before
    assert store.keys("files/") == files
    assert wheelyard("audit", "--deep", "--json").ok().json["findings"] == []
    old_wheels = sorted([*catalog["wheels"], *catalog.get("environment_wheels", ())], key=itemgetter("url"))
    new_wheels = sorted(json.loads(store.read("catalog/demo.json").content)["wheels"], key=itemgetter("url"))
    for old, new in zip(old_wheels, new_wheels, strict=True):
        assert old.keys() <= new.keys()
        assert (old["url"], old["yanked"], old["cell"]) == (new["url"], new["yanked"], new["cell"])

    job = job_for(cell_with(version="9.0"))
    assert add_built_wheel("built", job).filename not in links(store)
    publish(Path("built"), [job], store)
    assert len(links(store)) == len(before["cu130/torch2.11/simple/demo/index.html"]) + 1
    assert_links_hold(store)
    assert {key: store.read(key).content for key in records} == records


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def test_the_first_publish_after_an_upgrade_brings_every_page_up_to_date(folder, tmp_path):
    store = FolderStore(shutil.copytree(folder, tmp_path / "wheelhouse"))
    job = job_for(cell_with(package="another", torch="2.9"))
    add_built_wheel("built", job)
    publish(Path("built"), [job], store)
    assert wheelyard("audit", "--json").ok().json["findings"] == []


def test_the_objects_of_the_first_release_can_be_pruned_at_once_and_leave_the_audit_clean(tmp_path):
    store = FolderStore(shutil.copytree(RELEASED / "4ceb9a9", tmp_path / "wheelhouse"))
    wheelyard("index").ok()
    assert store.keys("objects/")
    wheelyard("prune", "--delete", "--yanked-days=99999", "--orphan-days=99999").ok()
    assert store.keys("objects/") == []
    assert wheelyard("audit", "--deep", "--json").ok().json["findings"] == []


def test_a_recipe_keeps_its_digest_so_that_an_upgrade_stales_no_wheel():
    recipe = Recipe("demo", Usage("demo"), env={"A": "1"}, unity=1, patches=(Patch("a.patch", "text"),))
    assert recipe.digest == "064ff492780a4a04"
