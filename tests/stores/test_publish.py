import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import requests
from pypi_simple import ACCEPT_HTML_ONLY, ACCEPT_JSON_ONLY, PyPISimple
from support.commands import wheelyard
from support.servers import serving
from support.stores import assert_links_hold, contents, links, publish
from support.wheels import CELL, add_built_wheel, add_failure, cell_with, job_for

from wheelyard.jobs.records import GpuTestRecord
from wheelyard.model.errors import StoreError
from wheelyard.publish.publisher import Result
from wheelyard.store.folder import FolderStore
from wheelyard.wheels.built import BuiltFolder

JOB = job_for(pythons=("3.11", "3.12"))
BUILT = Path("built")


@pytest.mark.parametrize("accept", [ACCEPT_HTML_ONLY, ACCEPT_JSON_ONLY])
def test_a_page_has_all_that_an_installer_reads(accept, tmp_path):
    store = FolderStore(tmp_path / "wheelhouse")
    record = add_built_wheel(BUILT, JOB, headers="Requires-Python: >=3.9,<4\n")
    publish(BUILT, [JOB], store)
    with serving(store.root) as url, PyPISimple(f"{url}/cu130/torch2.11/simple/", accept=accept) as client:
        assert client.get_index_page().projects == ["demo"]
        (file,) = client.get_project_page("demo").packages
        assert file.url == f"{url}/files/{record.sha256}/{record.filename.replace('+', '%2B')}"
        assert (file.digests, file.requires_python) == ({"sha256": record.sha256}, ">=3.9,<4")
        assert "Requires-Dist: torch==2.11.*" in client.get_package_metadata(file, verify=True)
        client.download_package(file, "downloaded.whl", verify=True)
        assert requests.get(f"{url}/cu130/torch2.11/simple/other/").status_code == 404
    assert links(store)[record.filename].attrs["data-upload-time"].endswith("Z")


def test_publishing_twice_changes_nothing(store, location):
    add_built_wheel(BUILT, JOB)
    add_failure(BUILT, JOB, JOB.cells[1])
    publish(BUILT, [JOB], location)
    before = contents(store)
    assert [result for _, result in publish(BUILT, [JOB], location).wheels] == [Result.UNCHANGED]
    assert contents(store) == before


def test_a_file_name_keeps_its_hash_for_good(store, location):
    first = add_built_wheel("first", JOB, marker="first")
    add_built_wheel("second", JOB, marker="second")
    publish(Path("first"), [JOB], location)
    assert [result for _, result in publish(Path("second"), [JOB], location).wheels] == [Result.LOST]
    assert first.sha256 in links(store)[first.filename].url
    assert_links_hold(store)


def test_every_page_can_be_rebuilt_from_the_records(store, location):
    add_built_wheel(BUILT, JOB)
    add_failure(BUILT, JOB, JOB.cells[1])
    publish(BUILT, [JOB], location)
    before = contents(store)
    for entry in store.entries(""):
        if not entry.key.startswith(("records/", "files/")):
            store.delete(entry)
    store.write("index.html", b"defaced")
    wheelyard("index", "--store", location).ok()
    assert contents(store) == before


def test_a_wheel_outranks_a_failure_and_a_failure_alone_makes_no_page(store, location):
    add_failure("failed", JOB)
    publish(Path("failed"), [JOB], location)
    assert store.read("cu130/torch2.11/simple/demo/index.html") is None
    assert json.loads(store.read("catalog/demo.json").content)["failures"][0]["error"] == "it broke"
    add_built_wheel(BUILT, JOB)
    publish(BUILT, [JOB], location)
    catalog = json.loads(store.read("catalog/demo.json").content)
    assert (len(catalog["wheels"]), catalog["failures"]) == (1, [])


def test_text_from_a_wheel_stays_text(store, location):
    add_built_wheel(BUILT, JOB, headers='Requires-Python: "><script>alert(1)</script>\n')
    publish(BUILT, [JOB], location)
    pages = [content for key, content in contents(store).items() if key.endswith(".html")]
    assert len(pages) >= 4
    assert not any(b"<script>alert" in page for page in pages)


def a_cell_outside_the_plan():
    add_built_wheel(BUILT, job_for(cell_with(package="torch")))


def another_project_under_an_allowed_cell():
    BuiltFolder(BUILT).add(
        replace(add_built_wheel(BUILT, job_for(cell_with(package="torch"))), cell=CELL, project="demo")
    )


def a_swapped_wheel():
    shutil.copy(
        Path("other", add_built_wheel("other", JOB, marker="x").filename), BUILT / add_built_wheel(BUILT, JOB).filename
    )


def a_link():
    path = BUILT / add_built_wheel(BUILT, JOB).filename
    path.rename("elsewhere")
    path.symlink_to("../elsewhere")


def an_escaping_name():
    file = BUILT / f"{add_built_wheel(BUILT, JOB).filename}.json"
    file.write_text(file.read_text().replace('"filename": "', '"filename": "../built/'))


def no_record():
    (BUILT / f"{add_built_wheel(BUILT, JOB).filename}.json").unlink()


def a_newer_schema():
    file = BUILT / f"{add_built_wheel(BUILT, JOB).filename}.json"
    file.write_text(file.read_text().replace('"schema": 1', '"schema": 2'))


def no_torch_pin():
    add_built_wheel(BUILT, JOB, requires=[])


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (a_cell_outside_the_plan, "not in the plan or matrix"),
        (another_project_under_an_allowed_cell, "its name is not that of"),
        (a_swapped_wheel, "not the file that was checked"),
        (a_link, "is a link"),
        (an_escaping_name, "file name or hash is not a wheel's"),
        (no_record, "never checked"),
        (a_newer_schema, "newer wheelyard"),
        (no_torch_pin, "does not require torch"),
    ],
)
def test_the_folder_is_not_trusted(store, location, prepare, message):
    prepare()
    (refusal,) = publish(BUILT, [JOB], location).refusals
    assert message in refusal
    assert contents(store) == {}


def test_what_users_are_told_to_run_comes_from_the_job_not_the_folder(store, location):
    record = add_built_wheel(BUILT, JOB)
    BuiltFolder(BUILT).add(replace(record, usage=replace(record.usage, install="malware"), requires_python="<0"))
    ((published, _),) = publish(BUILT, [JOB], location).wheels
    assert (published.usage.install, published.requires_python) == ("demo", None)


def test_a_store_with_a_newer_record_is_left_as_it_was(store, location):
    store.write("records/demo/cu130/torch2.11/later.json", b'{"schema": 2, "kind": "wheel"}')
    before = contents(store)
    add_built_wheel(BUILT, JOB)
    with pytest.raises(StoreError, match="newer wheelyard"):
        publish(BUILT, [JOB], location)
    assert contents(store) == before


def test_a_gpu_test_can_be_a_condition_of_publishing(store, location):
    job = replace(JOB, require_gpu_test=True)
    wheel = add_built_wheel(BUILT, job)
    machine = {"gpu": "H100", "capability": "9.0", "driver": "580", "torch": "2.11.0"}
    test = GpuTestRecord(
        project="demo", cell=wheel.cell, filename=wheel.filename, sha256=wheel.sha256, passed=True, **machine
    )

    assert "held back" in publish(BUILT, [job], location).refusals[0]
    BuiltFolder(BUILT).add(replace(test, sha256="0" * 64))
    assert "held back" in publish(BUILT, [job], location).refusals[0]
    BuiltFolder(BUILT).add(replace(test, passed=False, error="it differs"))
    assert "failed its GPU test: it differs" in publish(BUILT, [JOB], location).refusals[0]
    assert not links(store)

    BuiltFolder(BUILT).add(test)
    publish(BUILT, [job], location)
    assert json.loads(store.read("catalog/demo.json").content)["wheels"][0]["gpu_tests"][0]["gpu"] == "H100"


def test_the_stores_own_address_gives_the_home_page(store, site, location):
    add_built_wheel(BUILT, JOB)
    publish(BUILT, [JOB], location)
    assert requests.get(f"{site}/").content == store.read("index.html").content
