"""What `plan` resolves for each job, and the lock that it takes toolchains from."""

import json
import re
import shutil
import socket
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.builds import write_matrix
from support.commands import git_repository, wheelyard, write_files
from support.stores import publish
from support.wheels import CELL, add_built_wheel, cell_with, job_for

from wheelyard.builder.disk import note_downloads, require_room
from wheelyard.config.matrix import read_matrix
from wheelyard.diagnose.explaining import explain
from wheelyard.environments.torches import torch_releases
from wheelyard.installer.catalog import Catalog
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.targets import TorchSource
from wheelyard.model.axes import parse_cuda
from wheelyard.model.channels import CHANNEL_PATH, Channel, TorchRelease
from wheelyard.model.labels import cuda_labels_in
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.model.usage import Usage
from wheelyard.plan import conda_lock, resolution
from wheelyard.plan.conda_lock import lockable_environments
from wheelyard.plan.discovery import discover
from wheelyard.plan.plan_file import read_plan
from wheelyard.plan.resolution import Targets
from wheelyard.store.kinds import open_store
from wheelyard.store.record_log import RecordLog
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

DEMO = {"demo": {"versions": "1.0"}}


def saved_job(*options, name="plan.json"):
    Path(name).write_text(wheelyard("plan", "--json", *options).ok().stdout)
    return read_plan(Path(name)).jobs[0]


def test_a_target_says_all_that_the_build_depends_on():
    write_matrix(Path(), DEMO, torch="2.14", cuda="12.6", python="3.13")
    target = saved_job().target
    assert (target.channel, target.toolkit, target.cxx_standard) == (Channel("12.6", TorchRelease("2.14")), "12.6", 20)
    assert target.torch == TorchSource("pytorch-index", f"{known_platforms().torch_index}/cu126", ("2.14.0", "2.14.1"))
    assert any(name.startswith("linux-64/cuda-nvcc-12.6.") for name in target.toolchain.packages)
    assert any(name.startswith("linux-64/python-3.13.") for name in target.python("3.13").packages)
    hashes = [sha256 for spec in target.environments.values() for sha256 in spec.packages.values()]
    assert all(re.fullmatch("[0-9a-f]{64}", sha256) for sha256 in hashes)


def test_the_lock_is_for_todays_specs_and_names_no_url():
    assert "://" not in conda_lock.LOCK_FILE.read_text()
    wanted = {(spec.subdir, spec.name): spec.specs for spec in lockable_environments(known_platforms())}
    locked = {
        (entry["subdir"], entry["name"]): tuple(entry["specs"])
        for entry in json.loads(conda_lock.LOCK_FILE.read_bytes())["environments"]
    }
    assert sum(subdir == "linux-64" for subdir, _ in locked) > 10
    assert locked.items() <= wanted.items(), "run `scripts/nox -s pins -- conda`"


def test_what_the_lock_lacks_is_solved_once_for_all_jobs_and_saved(monkeypatch):
    asked = []

    def solve(specs, context, preferred):
        asked.extend((spec.specs[-1], bool(preferred(spec))) for spec in specs)
        return [replace(spec, packages={"linux-64/lz4-c-1.10.0-0.conda": "0" * 64}) for spec in specs]

    monkeypatch.setattr(resolution, "solve", solve)
    write_matrix(Path(), {"demo": {"versions": ["1", "2"], "conda_requires": "lz4-c"}}, torch=["2.10", "2.11"])
    assert list(saved_job().target.toolchain.packages) == ["linux-64/lz4-c-1.10.0-0.conda"]
    assert asked == [("lz4-c", True)]


def test_offline_what_the_lock_lacks_is_left_to_the_builder():
    write_matrix(Path(), {"demo": {"versions": "1", "conda_requires": "lz4-c"}})
    assert saved_job().target.toolchain.packages == {}
    assert "each builder will try for itself" in json.loads(Path("plan.json").read_bytes())["notes"][-1]


def test_a_patch_release_that_came_after_the_table_is_found_with_the_new_torches(index):
    index.add("torch-2.16.1-cp312-cp312-manylinux_2_28_x86_64.whl")
    write_matrix(Path(), DEMO, torch=">=2.16", cuda=None, mirrors={"pypi": index.url, "torch": index.root})
    assert saved_job().target.torch.releases == ("2.16.0", "2.16.1")


def test_a_saved_plan_names_sources_relative_to_the_matrix_and_is_the_same_in_another_checkout(tmp_path):
    write_files("one/code", {"setup.py": ""})
    git_repository("one/repository", {"setup.py": ""})
    outside = write_files(tmp_path / "outside", {"setup.py": ""})
    sources = [{"path": "../code"}, {"git": "../repository"}, {"path": str(outside)}]
    write_matrix(Path("one/ci"), {f"p{n}": {"versions": "1", "source": source} for n, source in enumerate(sources)})
    shutil.copytree("one", "two/deeper")
    plans = []
    for checkout in ("one", "two/deeper"):
        with chdir(checkout):
            plans.append(wheelyard("plan", "--json", "--matrix=ci/matrix.yaml").ok().json)
    assert plans[0] == plans[1]
    named = [job["source"].get("path") or job["source"]["url"] for job in plans[0]["jobs"]]
    assert named == ["../code", "../repository", str(outside)]


@pytest.mark.parametrize(("old", "new"), [('"name": "libstdcxx"', '"name": "../up"'), ('"linux-64/make-', '"../make-')])
def test_a_plan_cannot_name_a_path_outside_the_cache(old, new):
    write_matrix(Path(), DEMO)
    saved_job()
    Path("plan.json").write_text(Path("plan.json").read_text().replace(old, new))
    assert "is not a plan" in wheelyard("build", "--plan=plan.json").stderr


def test_reading_the_matrix_asks_no_index(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: pytest.fail("it connected"))
    assert read_matrix(write_matrix(Path(), DEMO, torch="2.40")).packages[0].torch == ("2.40",)


def test_a_cuda_with_a_two_digit_minor_is_one_channel_everywhere():
    channel = Channel("13.10", TorchRelease("2.20"))
    job = job_for(cell_with(cuda="13.10", torch="2.20"))
    wheel = add_built_wheel("built", job)
    publish(Path("built"), [job], "store")
    assert [record.filename for record in RecordLog(open_store("store").records).inventory().records] == [
        wheel.filename
    ]
    assert (parse_cuda("cu1310"), wheel.wheel_name.built_for) == ("13.10", channel)
    assert {match[0] for match in CHANNEL_PATH.finditer(Path("store/index.html").read_text())} == {channel.path}
    assert Catalog("store/cu1310/torch2.20/simple/").projects == {"demo": "demo"}
    assert explain(["Using torch-2.20.0+cu1310\n"]).cuda == "13.10"
    labels = {"cu1310": True, "cuda13.10": True, "cu13": True, "cu131": False, "cu13.1": False}
    assert cuda_labels_in(" ".join(labels), "13.10") == labels


def test_a_torch_gets_those_of_nvidias_headers_that_it_does_not_bring():
    def requires(torch, cuda, arch):
        return Targets(known_platforms()).resolve(Channel(cuda, TorchRelease(torch)), arch, ["3.12"]).build_requires

    assert [
        "cublas" in requirement and "==12.9.*" in requirement for requirement in requires("2.8", "12.9", "aarch64")
    ] == [True]
    assert requires("2.8", "12.9", "x86_64") == requires("2.9", "13.0", "aarch64") == ()
    assert requires("2.15", "13.2", "x86_64") == ("cuda-toolkit[curand]==13.2.*",)


def test_a_python_that_pypis_torch_lacks_comes_from_pytorchs_index(index, own_cache):
    name = "torch-2.14.0{}-cp{python}-cp{python}-manylinux_2_28_x86_64.whl"
    index.add(name.format("", python=312))
    index.add(name.format("+cu130", python=315), folder="whl/cu130")
    context = Context(Cache.from_environment(), Mirrors(index.url, f"{index.root}/whl"))
    target = Targets(discover(context).table).resolve(Channel("13.0", TorchRelease("2.14")), "x86_64", ["3.12", "3.15"])
    cells = [cell_with(torch="2.14", python=python) for python in ("3.12", "3.15")]
    assert [torch_releases(target, cell, context)[0].version for cell in cells] == ["2.14.0", "2.14.0+cu130"]


def test_a_full_disk_gives_up_earlier_cells_torches_first(own_cache, monkeypatch):
    context, target = Context(Cache.from_environment(), Mirrors()), job_for().target
    note_downloads(cell_with(python="3.11"), context.cache)
    cleaned = []
    monkeypatch.setattr("wheelyard.builder.disk.run_uv", lambda task, arguments, *_, **__: cleaned.append(arguments))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=(9 if cleaned else 5) * 1024**3))
    require_room(CELL, target, context)
    assert cleaned == [["cache", "clean", "torch"]]


def test_an_arm_torch_with_no_headers_gets_those_of_its_own_cuda_even_with_an_older_toolkit():
    recipe = Recipe("demo", Usage("demo"), oldest_toolkit=True)
    target = Targets(known_platforms()).resolve(
        Channel("12.6", TorchRelease("2.6")), "aarch64", ["3.12"], recipe, ("9.0",)
    )
    assert target.toolkit != "12.6"
    assert target.build_requires[0].endswith("==12.6.*")


def test_the_stable_abi_serves_only_the_two_years_that_torch_promises():
    built = Channel("13.0", TorchRelease("2.10"))
    torches = ["2.9", "2.10", "2.22", "2.23", "3.0"]
    assert [torch for torch in torches if built.stable_abi_serves(Channel("13.0", TorchRelease(torch)))] == [
        "2.10",
        "2.22",
    ]
