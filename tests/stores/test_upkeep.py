"""yank, prune and audit."""

import errno
import json
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from support.builds import write_matrix
from support.commands import wheelyard
from support.stores import PAGE, assert_links_hold, contents, links, publish, publisher_for
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.jobs.plans import State
from wheelyard.model.errors import StoreError
from wheelyard.plan.history import History
from wheelyard.publish.pruning import Ages, find_prunable, prune
from wheelyard.publish.publisher import Result
from wheelyard.store import folder as folder_module
from wheelyard.store.kinds import open_store
from wheelyard.store.layout import file_key
from wheelyard.store.record_log import RecordLog

JOBS = [job_for(cell_with(version=version)) for version in ("1.0", "2.0", "3.0")]
AT_ONCE = ("--yanked-days=0", "--orphan-days=0")


@pytest.fixture
def wheels(store, location):
    records = [add_built_wheel("built", job) for job in JOBS[:2]]
    publish(Path("built"), JOBS, location)
    return records


@pytest.fixture
def on_store(location):
    return lambda *arguments: wheelyard(*arguments, "--store", location)


def key_of(record):
    return file_key(record.sha256, record.filename)


def half_published(store):
    record = add_built_wheel("half", JOBS[2])
    store.upload(key_of(record), Path("half", record.filename), record.sha256)
    return record


def test_a_yank_its_reason_and_its_undoing(store, wheels, on_store):
    reason = '<script>"wrong" & bad</script>'
    on_store("yank", wheels[0].filename, "--reason", reason).ok()
    assert [link.attrs.get("data-yanked") for link in links(store).values()] == [reason, None]
    assert json.loads(store.read(PAGE.replace("html", "json")).content)["files"][0]["yanked"] == reason
    assert not any(b'<script>"' in page for key, page in contents(store).items() if key.endswith(".html"))
    assert on_store("yank", wheels[0].filename, "--reason", reason, "--json").ok().json["yanked"] == []

    on_store("yank", "--package=Demo", "--version=1.0", "--python=3.12", "--undo").ok()
    assert not any("data-yanked" in link.attrs for link in links(store).values())
    on_store("yank", "--package=demo", "--version=>=1", "--reason=again").ok()
    assert [link.attrs.get("data-yanked") for link in links(store).values()] == ["again", "again"]


@pytest.mark.parametrize(
    "arguments",
    [["absent-1.0-py3-none-any.whl", "--undo"], ["--package=demo", "--reason=x"], ["--package=demo", "--version=1.0"]],
)
def test_a_vague_or_idle_yank_is_bad_input(wheels, on_store, arguments):
    assert on_store("yank", *arguments).status == 2


def test_prune_reports_until_told_to_delete_and_spares_what_is_young_or_live(store, location, wheels, on_store):
    orphan = half_published(store)
    on_store("yank", wheels[0].filename, "--reason=old").ok()
    before = contents(store)
    assert on_store("prune", "--delete", "--json").ok().json["files"] == []
    reported = on_store("prune", *AT_ONCE, "--json").ok().json["files"]
    assert [file["key"] for file in reported] == [key_of(wheels[0]), key_of(orphan)]
    assert contents(store) == before

    on_store("prune", *AT_ONCE, "--delete").ok()
    assert store.keys("files/") == [key_of(wheels[1]), f"{key_of(wheels[1])}.metadata"]
    assert list(links(store)) == [wheels[1].filename]
    assert on_store("audit", "--deep", "--json").ok().json["findings"] == []

    assert [result for _, result in publish(Path("built"), JOBS, location).wheels] == [Result.LOST, Result.UNCHANGED]
    assert len(store.keys("files/")) == 2
    assert History(RecordLog(store).inventory_of("demo")).state_of(JOBS[2].cells[0], JOBS[2]).state is State.STALE


def test_prune_never_empties_a_page(store, wheels, on_store):
    on_store("yank", *(wheel.filename for wheel in wheels), "--reason=all").ok()
    assert "the last on its page" in on_store("prune", *AT_ONCE, "--delete").ok().stdout
    assert len(links(store)) == 1
    assert_links_hold(store)


def test_what_is_published_or_restored_while_prune_looks_is_spared(store, wheels, on_store, location):
    half_published(store)
    on_store("yank", wheels[0].filename, "--reason=old").ok()
    publisher = publisher_for(location)
    found, _ = find_prunable(Ages(timedelta(0), timedelta(0)), publisher)
    publish(Path("half"), JOBS, location)
    on_store("yank", wheels[0].filename, "--undo").ok()
    assert (len(found), prune(found, publisher)[0], len(links(store))) == (2, [], 3)
    assert_links_hold(store)


def test_a_publisher_whose_file_is_pruned_under_it_is_told(store, location, wheels, on_store):
    add = RecordLog.add

    def overtaken(log, record):
        if record.kind == "wheel":
            on_store("prune", *AT_ONCE, "--delete").ok()
        return add(log, record)

    add_built_wheel("late", JOBS[2])
    with mock.patch.object(RecordLog, "add", overtaken):
        assert [result for _, result in publish(Path("late"), JOBS, location).wheels] == [Result.LOST]
    assert len(links(store)) == 2


def test_prune_ends_unfinished_uploads(store, wheels, on_store, location, s3):
    if location.startswith("s3:"):
        for key in ("a/b/files/x/y.whl", "someone-elses/file"):
            s3.create_multipart_upload(Bucket=location.split("/")[2], Key=key)
    elif location.startswith("github:"):
        hosted = open_store(location)
        with mock.patch.object(hosted.uploads, "push"):  # its publisher dies before it lists the pack
            hosted.files.write("objects/demo/half", b"half")
    else:
        (store.root / "files/.0123456789abcdef.partial").write_text("half")
    assert [file["why"] for file in on_store("prune", *AT_ONCE, "--delete", "--json").json["files"]] == [
        "an unfinished upload"
    ]
    assert store.unfinished_uploads() == []


def test_audit_finds_each_kind_of_damage_and_its_fixes_work(store, location, wheels, on_store):
    def problems(*options):
        ran = on_store("audit", "--json", *options)
        found = {finding["subject"]: finding["problem"] for finding in ran.json["findings"] if not finding["harmless"]}
        assert ran.status == bool(found)
        return found

    assert problems("--deep") == {}
    store.delete(store.entries(f"files/{wheels[0].sha256}/")[1])
    store.write(PAGE, b"defaced")
    assert problems() == {f"{key_of(wheels[0])}.metadata": "it is missing", PAGE: "it differs from the records"}
    on_store("index").ok()
    publish(Path("built"), JOBS, location)
    assert problems() == {}

    store.write(key_of(wheels[1]), bytes(wheels[1].size))
    assert problems() == {}
    assert problems("--deep") == {key_of(wheels[1]): "its sha256 differs from its record's"}


def test_audit_lists_every_damaged_record_and_the_snapshot_restores_them(store, wheels, on_store):
    keys = store.keys("records/")
    for key, rot in zip(keys, [b"", b'{"kind": "wheel"}'], strict=True):
        store.write(key, rot)
    ran = on_store("audit", "--json")
    assert (ran.status, [finding["subject"] for finding in ran.json["findings"]]) == (1, keys)
    assert "wheelyard restore" in ran.json["findings"][0]["fix"]
    assert on_store("restore", "--json").ok().json["restored"] == keys
    on_store("audit", "--deep").ok()


def test_a_mistyped_store_is_not_a_healthy_one(on_store):
    assert on_store("audit").status == 2


def test_a_full_disk_is_one_line_and_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folder_module.os, "fsync", full)
    add_built_wheel("built", JOBS[0])
    ran = wheelyard("adopt", "built", "--cuda=13.0", "--torch=2.11", "--no-import")
    assert ran.status == 1
    assert ran.stderr.splitlines()[-1].endswith("No space left on device")
    assert [path for path in (tmp_path / "wheelhouse").rglob("*") if path.is_file()] == []


def test_an_emptied_metadata_file_is_found_and_publishing_again_fixes_it(store, location, wheels, on_store, kind):
    with pytest.raises(StoreError) if kind == "github" else nullcontext():  # it takes no empty asset
        store.write(f"{key_of(wheels[0])}.metadata", b"")
    problem = "it is missing" if kind == "github" else "it is empty"
    assert [finding["problem"] for finding in on_store("audit", "--json").json["findings"]] == [problem]
    publish(Path("built"), JOBS, location)
    on_store("audit", "--deep").ok()


@pytest.mark.parametrize("edit", [{"filename": "demo.whl"}, {"gpu_code": {"cubins": ["x"], "ptx": []}}, {"sha256": ""}])
def test_an_edited_record_is_named(store, wheels, on_store, edit):
    key = store.keys("records/")[0]
    store.write(key, json.dumps(json.loads(store.read(key).content) | edit).encode())
    for command in ("audit", "index"):
        ran = on_store(command)
        assert ran.status == 1
        assert key in ran.text


def test_another_projects_newer_record_stops_a_publish_before_it_writes(store, location, wheels):
    key = store.keys("records/")[0]
    store.write(key, store.read(key).content.replace(b'"schema": 1', b'"schema": 2'))
    for entry in store.entries("snapshots/"):
        store.delete(entry)
    before, job = contents(store), job_for(cell_with(package="other"))
    add_built_wheel("other", job)
    with pytest.raises(StoreError, match="upgrade this one"):
        publish(Path("other"), [job], location)
    assert contents(store) == before


def test_a_retired_channel_is_not_built_for_and_keeps_all_that_a_lock_file_may_name(store, wheels, on_store):
    def planned():
        return {job["torch"] for job in on_store("plan", "--json").ok().json["jobs"]}

    write_matrix(Path(), {"new": {"versions": "1.0"}}, torch=["2.10", "2.11"])
    on_store("yank", wheels[0].filename, "--reason=wrong").ok()
    assert on_store("retire", "--torch=<=2.11", "--json").ok().json["retired"] == ["cu130/torch2.11"]
    assert planned() == {"2.10"}
    assert on_store("prune", "--delete", "--json", *AT_ONCE).ok().json["files"] == []
    assert list(links(store)) == [wheel.filename for wheel in wheels]
    assert_links_hold(store)
    assert b"CUDA 13.0, retired" in store.read("index.html").content
    assert b"is retired" in store.read("cu130/torch2.11/index.html").content
    on_store("audit", "--deep").ok()

    assert on_store("retire", "--torch=2.11", "--undo", "--json").ok().json["reopened"] == ["cu130/torch2.11"]
    assert planned() == {"2.10", "2.11"}
    assert b"CUDA 13.0, retired" not in store.read("index.html").content
    assert [on_store("retire", *options).status for options in ([], ["--torch=2.9"], ["--package=demo"])] == [2, 2, 2]


def test_a_yank_by_selectors_and_its_undoing_leave_an_earlier_yank_alone(store, wheels, on_store):
    both = ["--package=demo", "--version=>=1"]
    on_store("yank", wheels[0].filename, "--reason=wrong results").ok()
    on_store("yank", *both, "--reason=a false alarm").ok()
    assert "stays yanked for 'wrong results'" in on_store("yank", *both, "--undo").ok().stdout
    assert [link.attrs.get("data-yanked") for link in links(store).values()] == ["wrong results", None]


def test_following_audits_advice_for_a_lost_file_clears_the_problem(store, location, wheels, on_store):
    store.delete(store.entries(f"files/{wheels[0].sha256}/")[0])
    on_store("yank", wheels[0].filename, "--reason=lost").ok()
    assert on_store("audit").status == 1
    rebuild = job_for(JOBS[0].cells[0], build_number=2)
    add_built_wheel("rebuilt", rebuild)
    publish(Path("rebuilt"), [rebuild], location)
    assert "yanked and replaced" in on_store("audit").ok().stdout
