"""`publish`, `index`, `yank` and `prune`, as people really call them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard, write_files
from support.stores import assert_links_hold, contents, links
from support.wheels import CELL, add_built_wheel, add_failure, cell_with, job_for

from wheelyard.jobs.records import GpuTestRecord
from wheelyard.plan.plan_file import read_plan
from wheelyard.store.folder import FolderStore
from wheelyard.wheels.built import BuiltFolder

DEMO = {"demo": {"versions": "1.0"}}
JOB = job_for()


@pytest.fixture
def store(tmp_path):
    write_matrix(tmp_path, DEMO)
    return FolderStore(tmp_path / "wheelhouse")


def states():
    return [(cell["state"], cell["reason"]) for cell in wheelyard("plan", "--json").ok().json["cells"]]


def test_a_folder_that_no_build_wrote_is_bad_input(store):
    add_built_wheel("artifact/built", JOB)
    assert wheelyard("publish", "artifact").status == 2


def test_a_release_during_the_build_or_another_packages_trouble_does_not_stop_it(index, tmp_path):
    for version in ("1.0", "1.1"):
        index.add(f"demo-{version}.tar.gz")
    latest = {"versions": "latest"}
    write_matrix(tmp_path, {"demo": latest, "absent": latest}, mirrors={"pypi": index.url})
    add_built_wheel("built", JOB)
    add_built_wheel("built", job_for(cell_with(version="99")))
    result = wheelyard("publish", "--json").json
    assert [wheel["filename"].partition("+")[0] for wheel in result["published"]] == ["demo-1.0"]
    assert "demo-99" in result["refused"][0]


def test_a_publisher_needs_the_matrixs_locations_but_not_its_sources(store, tmp_path):
    Path("plan.json").write_text(wheelyard("plan", "--json").stdout)
    add_built_wheel("built", JOB)
    write_matrix(tmp_path, {"other": {"versions": "1", "source": {"path": "absent"}}}, url="https://wheels.example.com")
    assert (
        "https://wheels.example.com/cu130"
        in wheelyard("publish", "--plan=plan.json", "--store=./wheelhouse/").ok().stdout
    )
    assert "example.com" not in wheelyard("publish", "--plan=plan.json", "--store=elsewhere").ok().stdout
    write_matrix(tmp_path, DEMO, stor="elsewhere")
    assert "did you mean 'store'" in wheelyard("index").stderr
    wheelyard("index", "--store=elsewhere").ok()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"cpu_seconds": 0.0', '"cpu_seconds": NaN'),
        ('"peak_memory": 0', '"peak_memory": 1' + "0" * 400),
        ('Z",', '",'),
    ],
    ids=["nan", "huge", "no zone"],
)
def test_no_record_can_block_the_store(store, old, new):
    add_failure("built", JOB)
    (file,) = Path("built").glob("*.json")
    file.write_text(file.read_text().replace(old, new))
    assert "is damaged" in wheelyard("publish", "--json").json["refused"][0]
    assert states() == [("missing", None)]


@pytest.mark.parametrize("gone", [["records", "files"], ["records", "files", "snapshots"]], ids=" ".join)
def test_a_store_that_lost_its_records_and_files_keeps_their_copies_and_every_names_hash(store, gone):
    old = add_built_wheel("built", JOB, marker="old")
    wheelyard("publish").ok()
    for folder in gone:
        shutil.rmtree(store.root / folder)
    before = contents(store)
    add_built_wheel("other", JOB, marker="new")
    add_built_wheel("foreign", job_for(cell_with(package="another")))
    for command in (
        ["index"],
        ["publish", "other"],
        ["adopt", "foreign", "--cuda=13.0", "--torch=2.11", "--no-import"],
    ):
        assert "wheelyard restore" in wheelyard(*command).stderr
    assert contents(store) == before

    wheelyard("restore").ok()
    assert wheelyard("publish", "other").status == 1
    wheelyard("publish").ok()
    assert old.sha256 in links(store)[old.filename].url
    assert_links_hold(store)
    wheelyard("audit").ok()


def test_a_wheel_that_fails_on_a_gpu_is_not_paid_for_again(store):
    Path("plan.json").write_text(wheelyard("plan", "--json").stdout)
    wheel = add_built_wheel("built", read_plan(Path("plan.json")).jobs[0])
    machine = {"gpu": "H100", "capability": "9.0", "driver": "580", "torch": "2.11.0"}
    about = {"project": "demo", "cell": CELL, "filename": wheel.filename, "sha256": wheel.sha256}
    BuiltFolder(Path("built")).add(GpuTestRecord(**about, **machine, passed=False, error="it differs"))
    assert wheelyard("publish").status == 1
    assert states() == [("failed", f"{wheel.filename} is refused: it failed its GPU test: it differs")]
    write_matrix(Path(), {"demo": {"versions": "1.0", "env": {"FIXED": 1}}})
    assert wheelyard("publish").status == 1
    assert states() == [("missing", None)]


def test_a_missing_cell_names_the_build_that_it_replaces(store):
    wheel = add_built_wheel("built", JOB)
    wheelyard("publish").ok()
    write_matrix(Path(), {"demo": {"versions": "1.0", "build_number": 3}})
    assert states() == [("missing", "to replace build 1")]
    wheelyard("yank", wheel.filename, "--reason=bad").ok()
    assert states() == [("missing", None)]


def test_an_older_build_does_not_hide_a_failed_rebuild(store):
    add_built_wheel("built", JOB)
    add_failure("built", replace(JOB, build_number=2))
    wheelyard("publish").ok()
    assert len(json.loads(store.read("catalog/demo.json").content)["failures"]) == 1


def test_a_yank_with_one_mistyped_selector_changes_nothing(store):
    wheel = add_built_wheel("built", JOB)
    wheelyard("publish").ok()
    ran = wheelyard("yank", "--package=demo", "--version=1.0", "--version=7", "--reason=bad")
    assert ran.status == 2
    assert "--version 7 matches no wheel" in ran.stderr
    assert "data-yanked" not in links(store)[wheel.filename].attrs


def test_other_peoples_files_are_neither_overwritten_nor_pruned(store):
    write_files("www", {"index.html": "mine"})
    assert wheelyard("index", "--store=www").status == 2
    assert Path("www/index.html").read_text() == "mine"

    add_built_wheel("built", JOB)
    wheelyard("publish").ok()
    write_files(store.root, {"downloads/thesis.pdf.partial": ""})
    assert wheelyard("prune", "--delete", "--orphan-days=0", "--json").ok().json["files"] == []


def test_a_mistyped_store_or_url_is_said(monkeypatch):
    ran = wheelyard("index", "--store=wheelhuose")
    assert ran.status == 2
    assert "nothing is published at" in ran.stderr
    assert not Path("wheelhuose").exists()
    monkeypatch.setenv("WHEELYARD_URL", "wheels.example.com")
    assert "WHEELYARD_URL: this is not a URL" in wheelyard("index").stderr
