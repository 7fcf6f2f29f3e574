"""Packages that link no torch, and wheels that need a CPU level: planned, listed and installed."""

from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.builds import write_matrix
from support.commands import wheelyard
from support.environments import PYTHON, main_index_variables, make_environment, torch_wheel, versions_in
from support.stores import assert_links_hold, links, publish, publisher_for
from support.wheels import add_built_wheel, cell_with, job_for, write_wheel

from wheelyard.install.doctor import examine
from wheelyard.installer.catalog import Catalog
from wheelyard.installer.choosing import StoreSupplier
from wheelyard.installer.inspection import read_environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.supplier import Request
from wheelyard.jobs.recipes import Recipe
from wheelyard.model.channels import Channel, TorchRelease
from wheelyard.model.cpus import cpu_level_of, parse_cpu_level
from wheelyard.model.errors import CellError, NoFitError
from wheelyard.model.libraries import nvidia_requirements
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelName
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.repair import relabel

PLAIN = cell_with(package="plain", torch="none", python=PYTHON)
NONE = {"versions": "1.0", "torch": "none"}


def published(cell=PLAIN, **usage):
    usage = Usage(cell.package, (cell.package,), import_torch_first=cell.channel.torch != "none", **usage)
    job = replace(job_for(cell), recipe=Recipe(cell.package, usage))
    folder = Path("built", cell.id)
    record = add_built_wheel(folder, job, requires=job.identity.pins)
    assert publish(folder, [job], "store").refusals == []
    return record


def planned(packages, *options, **keys):
    write_matrix(Path(), packages, **keys)
    return wheelyard("plan", "--json", *options).ok().json


def axes_of(plan):
    return [(cell["package"], cell["torch"], cell["cuda"]) for cell in plan["cells"]]


def test_it_has_one_cell_for_each_cuda_and_python_whatever_the_torches():
    plan = planned({"plain": NONE}, torch=["2.10", "2.11"], cuda=None, exclude=[{"torch": "<2.11"}])
    assert axes_of(plan) == [("plain", "none", cuda) for cuda in ("12.6", "12.8", "12.9", "13.0")]
    assert plan["jobs"][0]["id"] == "plain-1.0-cu130-x86_64"


def test_the_matrix_needs_no_torch_for_it_and_a_recipe_can_say_so():
    assert axes_of(planned({"pycuda": {"versions": "2026.1"}}, torch=None)) == [("pycuda", "none", "13.0")]
    assert axes_of(planned({"pycuda": {"versions": "2026.1"}})) == [("pycuda", "none", "13.0")]


def test_a_selector_picks_it_or_leaves_it_out():
    packages = {"plain": NONE, "demo": {"versions": "1.0", "needs": "plain"}}
    assert axes_of(planned(packages, "--torch=None")) == [("plain", "none", "13.0")]
    assert axes_of(planned(packages, "--torch=>=2.4")) == [("demo", "2.11", "13.0")]


def test_every_torch_needs_the_one_wheel():
    packages = {"plain": NONE | {"needs": []}, "demo": {"versions": "1.0", "needs": "plain", "kernels": False}}
    jobs = planned(packages, torch=["2.10", "2.11"])["jobs"]
    assert [job["needs"] for job in jobs] == [[], ["plain-1.0-cu130-x86_64"], ["plain-1.0-cu130-x86_64"]]


def test_none_stands_alone():
    write_matrix(Path(), {"plain": NONE | {"torch": ["none", "2.11"]}})
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "stands alone" in ran.stderr


@pytest.mark.parametrize("torch_first", [True, False])
def test_it_is_listed_in_its_own_channel_and_in_every_torch_of_its_cuda(torch_first):
    cells = [cell_with(torch="2.40"), PLAIN]  # a torch that the table lacks
    for cell in cells if torch_first else cells[::-1]:
        published(cell)
    store = publisher_for("store").store.site
    for channel in ("cu130", "cu130/torch2.11", "cu130/torch2.40"):
        page = f"{channel}/simple/plain/index.html"
        assert [name.split("-")[1] for name in links(store, page)] == ["1.0+cu130"]
        assert_links_hold(store, page)
    assert list(links(store, "cu130/torch2.40/simple/index.html")) == ["demo", "plain"]
    assert list(links(store, "cu130/simple/index.html")) == ["plain"]
    assert not Path("store/cu128").exists()
    assert wheelyard("audit", "--store=store", "--json").ok().json["findings"] == []
    assert wheelyard("index", "--store=store", "--json").ok().json["pages_written"] == 0

    wheelyard("yank", "--store=store", "--package=plain", "--version=1.0", "--reason=wrong").ok()
    for channel in ("cu130", "cu130/torch2.11", "cu130/torch2.40"):
        assert 'data-yanked="wrong"' in Path("store", channel, "simple/plain/index.html").read_text()


@pytest.mark.parametrize(
    "torch", [None, ("2.11.0", "13.0"), ("2.11.0+cpu", None), ("2.11.0a0+eb65b36.nv26.2", "13.1")], ids=str
)
def test_it_installs_beside_any_torch_or_none_and_brings_none(torch, index, monkeypatch):
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    published()
    make_environment("env", *([torch_wheel(*torch)] if torch else []))
    before = versions_in("env")
    assert wheelyard("install", "plain", "--index=store", "--python=env", "--json").ok().json["channel"] == "cu130"
    assert versions_in("env") == ["plain-1.0+cu130", *before]


def chosen(names, **facts):
    fit = Machine(
        **{"python": PYTHON, "arch": "x86_64", "torch": None, "cuda": None, "capabilities": (), "driver": None} | facts
    )
    requests = [Request("a test", name, Requirement(name)) for name in names]
    offers = StoreSupplier(Catalog("store")).offer(requests, fit, set())
    for refusal in (offer for offer in offers.values() if isinstance(offer, str)):
        raise NoFitError(refusal)
    return [offers[name].cell.channel.path for name in names]


def test_its_cuda_follows_the_torch_or_else_the_driver():
    for cell in (PLAIN, cell_with(PLAIN, cuda="12.8"), cell_with(cuda="12.8", python=PYTHON)):
        published(cell)
    assert chosen(["plain"]) == ["cu130"]
    assert chosen(["plain"], driver="550.54") == ["cu128"]
    assert chosen(["plain"], torch="2.11", cuda="12.9") == ["cu128"]
    assert chosen(["plain", "demo"]) == ["cu128", "cu128/torch2.11"]
    with pytest.raises(NoFitError, match=r"fits CUDA 12\.6"):
        chosen(["plain"], torch="2.11", cuda="12.6")


def test_nvidias_wheels_are_required_only_by_major_version():
    needed = ["libcublasLt.so.13", "libcublas.so.13", "libcurand.so.10", "libnccl.so.2", "libcuda.so.1", "libz.so.1"]
    assert nvidia_requirements(needed, "13.0") == [
        "nvidia-cublas==13.*",
        "nvidia-curand==10.*",
        "nvidia-nccl-cu13==2.*",
    ]
    assert nvidia_requirements(["libcudart.so.12"], "12.8") == ["nvidia-cuda-runtime-cu12==12.*"]


def test_a_wheel_is_not_installed_on_a_cpu_below_its_level():
    published(cpu_level="x86-64-v3")
    assert chosen(["plain"], cpu_level="x86-64-v4") == chosen(["plain"], cpu_level=None) == ["cu130"]
    with pytest.raises(NoFitError, match=r"CPU level x86-64-v2.*x86-64-v3 \(AVX2\)"):
        chosen(["plain"], cpu_level="x86-64-v2")


def test_doctor_finds_a_wheel_above_this_cpus_level():
    wheel = write_wheel("wheels", "plain-1.0-py3-none-any.whl", tag="py3-none-any\nCPU-Level: x86-64-v3")
    environment = read_environment(str(make_environment("env", wheel)))
    assert examine(replace(environment, cpu_level="x86-64-v3")) == []
    (finding,) = examine(replace(environment, cpu_level="x86-64-v2"))
    assert "x86-64-v3 (AVX2)" in finding.problem


def test_a_cpu_has_a_level_only_with_all_its_instructions():
    v2, v3 = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3", "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"
    cpus = ["sse2", v2, f"{v2} avx avx2", f"{v2} {v3} avx512f"]
    assert [cpu_level_of(flags.split()) for flags in cpus] == ["x86-64", "x86-64-v2", "x86-64-v2", "x86-64-v3"]
    assert set(map(parse_cpu_level, ["x86-64-v3", "x86_64_v3", "V3", "AVX2"])) == {"x86-64-v3"}


def test_a_wheel_that_requires_torch_is_refused():
    job = job_for(PLAIN)
    raw = write_wheel("raw", "plain-1.0-py3-none-any.whl", requires=["torch==2.4.0"])
    with open_wheel(raw) as wheel, pytest.raises(CellError, match="but is to be built with `torch: none`"):
        relabel(wheel, Path(), job.identity, PLAIN, job.recipe)


def test_an_earlier_build_that_pip_would_still_take_is_named():
    published(cell_with(PLAIN, torch="2.11"))
    add_built_wheel("again", job := job_for(PLAIN, build_number=2), requires=[])
    (note,) = publish(Path("again"), [job], "store").notes
    assert "in cu130/torch2.11: pip takes it in place of plain-1.0+cu130.build.2" in note


def test_neither_a_projects_name_nor_a_stores_is_taken_for_a_channel():
    assert WheelName.parse("spconv_cu120-2.3+cu130torch2.11-py3-none-any.whl").built_for == Channel(
        "13.0", TorchRelease("2.11")
    )
    assert WheelName.parse("spconv_cu120-2.3-py3-none-any.whl").built_for is None
    published()
    Path("store").rename("cu130")
    assert Catalog("cu130").projects == Catalog("cu130/cu130/simple/").projects == {"plain": "plain"}
