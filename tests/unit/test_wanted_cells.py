"""What `plan` and `release` say of a matrix, and what the store keeps of it."""

import json
import sys
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import run, wheelyard, write_files
from support.stores import contents, publish
from support.wheels import add_built_wheel, cell_with, job_for, sdist_bytes

from wheelyard.plan.plan_file import read_plan
from wheelyard.publish.publisher import Publisher
from wheelyard.store.folder import FolderStore
from wheelyard.store.kinds import open_store
from wheelyard.store.recorded_matrix import read_matrix


@pytest.fixture
def matrix(index, own_cache):
    for version in ("1.0", "2.0"):
        index.add(f"demo-{version}.tar.gz", sdist_bytes(f"demo-{version}", {"setup.py": "CUDAExtension"}))
    rule = {"when": {"version": "2.0", "torch": "2.10"}, "skip": "2.0 needs torch 2.11"}
    write_files("recipes/demo", {"recipe.yaml": json.dumps({"rules": [rule], "wheel_size": "100MB"})})

    def matrix(packages=None, **keys):
        keys = {"torch": ["2.10", "2.11"], "mirrors": {"pypi": index.url}} | keys
        write_matrix(Path(), packages or {"demo": {"versions": "1.0"}}, **keys)

    return matrix


def record(*selectors):
    Path("plan.json").write_text(wheelyard("plan", "--json", *selectors).ok().stdout)
    publisher = Publisher(open_store("wheelhouse"))
    publisher.pages.update(wanted=read_plan(Path("plan.json")).find_wanted())
    groups = read_matrix(publisher.store.records).groups
    return sorted((cell.version, cell.channel.torch, group.skip_reason) for group in groups for cell in group.cells)


def test_a_plan_of_some_cells_changes_only_those(matrix):
    matrix()
    assert record() == [("1.0", "2.10", None), ("1.0", "2.11", None)]
    matrix({"demo": {"versions": "2.0"}})
    assert record("--torch=2.11") == [("1.0", "2.10", None), ("2.0", "2.11", None)]
    assert record() == [("2.0", "2.10", "2.0 needs torch 2.11"), ("2.0", "2.11", None)]
    wheelyard("index").ok()


def test_the_site_says_why_latest_stepped_back(matrix):
    matrix({"demo": {"versions": "latest"}})
    assert record() == [("1.0", "2.10", None), ("2.0", "2.10", "2.0 needs torch 2.11"), ("2.0", "2.11", None)]
    assert "2.0 needs torch 2.11 (1 cell)" in Path("wheelhouse/packages/demo.html").read_text()


def test_losing_it_loses_only_what_the_next_release_writes_again(matrix):
    matrix()
    add_built_wheel("built", job_for())
    publish(Path("built"), [job_for()], "wheelhouse")
    record()
    whole = contents(FolderStore(Path("wheelhouse")))
    wheelyard("audit").ok()
    Path("wheelhouse/snapshots/matrix.json").write_text("rot")
    wheelyard("index").ok()
    assert "1 missing" not in Path("wheelhouse/packages/demo.html").read_text()
    record()
    assert contents(FolderStore(Path("wheelhouse"))) == whole


def test_the_script_keeps_the_stores_url_through_a_command_that_names_none(matrix):
    matrix(url="https://me:hunter2@wheels.example/a")
    job = job_for(cell_with(version="3.0"))
    add_built_wheel("built", job)
    publish(Path("built"), [job], "wheelhouse")
    wheelyard("index").ok()
    Path("matrix.yaml").unlink()
    wheelyard("index", "--store=wheelhouse").ok()
    assert "STORE = 'https://wheels.example/a'" in Path("wheelhouse/install.py").read_text()
    in_its_folder = run(sys.executable, "wheelhouse/install.py", "demo", "--dry-run", "--torch=2.9", "--cuda=12.8")
    assert "no wheel of demo fits" in in_its_folder.stderr


def test_a_large_plan_fits_one_screen_and_lists_its_cells_on_request(matrix):
    matrix(torch=">=2.4,<=2.11", cuda=None, python=["3.11", "3.12"], gpus=["8.0", "9.0"])
    planned = wheelyard("plan", "--json").ok().json
    assert planned["gigabytes"] == pytest.approx(len(planned["cells"]) * 200 / 1024, abs=0.001)
    summary = wheelyard("plan").ok().stdout.splitlines()
    assert len(summary) < 12
    assert summary[1].split()[:2] == ["demo", str(len(planned["cells"]))]
    assert summary[-1].endswith(f"CPU-hours and {planned['gigabytes']:.1f} GB")
    assert len(wheelyard("plan", "--cells").ok().stdout.splitlines()) > len(planned["jobs"])
