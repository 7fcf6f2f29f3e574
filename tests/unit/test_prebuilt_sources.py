"""Which listed wheels fit a cell, by their names and metadata. tests/real/test_prebuilt.py checks their bytes."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard
from support.public_hosts import standing_in_for_public_hosts
from support.stores import publisher_for
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.cli.config import CommandConfig
from wheelyard.config.recipe_book import RecipeBook
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors
from wheelyard.plan.package_jobs import PlanOptions
from wheelyard.sources import prebuilt_listings
from wheelyard.sources.prebuilt import PrebuiltFinder, WantedWheel, sources_named
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

TAGS = "cp312-cp312-linux_x86_64.whl"
EVERY_SOURCE = ["authors", "astral", "pytorch", "mjun0812"]


@pytest.fixture
def hosts(own_cache):
    with standing_in_for_public_hosts() as hosts:
        yield hosts


@pytest.fixture
def finder(index, hosts):
    return PrebuiltFinder(Context(Cache.from_environment(), Mirrors(pypi=index.url)))


def found(finder, sources, **axes):
    cell = cell_with(**axes)
    recipe = RecipeBook().rules_for(cell.package).recipe_for(cell.axes)
    wanted = WantedWheel(cell, recipe, known_platforms().build_for(cell.channel, cell.arch), "2.28")
    return finder.wheels_for(wanted, sources_named(sources, recipe))


@pytest.mark.parametrize(
    ("fitting", "other"),
    [
        ("+cu13torch2.11cxx11abiTRUE", "+cu12torch2.11cxx11abiTRUE"),
        ("+cu13torch2.11cxx11abiTRUE", "+cu13torch2.11cxx11abiFALSE"),
        ("+cu13torch2.11cxx11abiTRUE", "+cu13torch26.02cxx11abiTRUE"),
        ("+cu13torch2.11cxx11abiTRUE", "+cu13torch2.11.0+cu130cxx11abiTRUE"),
        ("+cu130torch2.11", "+cu132torch2.11"),
        ("+cu130torch2.11", "+cu131torch2.11"),
        ("+cu.13.0.torch.2.11", "+cu.13.0.torch.2.1"),
        ("+cu13.0torch2.11.1cxx11abiTRUE", "+cu13.0torch2.12"),
        ("+pt211cu130", "+pt21cu130"),
        ("+pt211cu130", "+pt211cpu"),
        ("+torch2110cu130", "+torch2120cu130"),
        ("+cu130.torch211", "+cu130.torch210"),
        ("+0a1b2c3pt2.11.0cu130", "+0a1b2c3pt2.10.0cu130"),
        ("+torch2.11", "+torch2.11.0a0"),
        ("+cu130", "+cu128"),
        ("", ".post1"),
        ("-1_cu130torch2.11", "-1_cu130torch2.12"),
    ],
)
def test_each_grammar_of_labels(fitting, other, hosts, finder):
    for label in (fitting, other):
        hosts.add_link("wheels.example/all.html", f"https://wheels.example/demo-1.0{label}-{TAGS}", b"")
    assert [wheel.filename for wheel in found(finder, ["https://wheels.example/all.html"])] == [
        f"demo-1.0{fitting}-{TAGS}"
    ]


def test_tags_rule_wheels_out_and_a_manylinux_twin_comes_first(hosts, finder):
    platforms = ["linux_x86_64", "manylinux_2_34_x86_64", "win_amd64", "linux_aarch64", "manylinux1_x86_64"]
    for tags in ["py3-none-any", "cp311-cp311-linux_x86_64", *(f"cp312-cp312-{name}" for name in platforms)]:
        hosts.add_link("wheels.example/cu130/demo/", f"https://wheels.example/demo-1.0-{tags}.whl", b"")
    names = [wheel.filename for wheel in found(finder, ["https://wheels.example/{cuda}"])]
    assert names == ["demo-1.0-cp312-cp312-manylinux1_x86_64.whl", f"demo-1.0-{TAGS}"]


def test_every_built_in_source_in_its_own_format_and_an_earlier_torch_last(hosts, finder):
    for torch in ("2.9", "2.10", "2.11"):
        name = f"flash_attn-2.8.3+cu13torch{torch}cxx11abiTRUE-{TAGS}"
        hosts.add_release_asset("Dao-AILab/flash-attention", "v2.8.3", name, b"")
    hosts.add_to_astral("cu130", f"flash_attn-2.8.3+cu.13.0.torch.2.11-{TAGS}", b"a")
    hosts.add_link("download.pytorch.org/whl/cu130/flash-attn/", f"https://r2.example/flash_attn-2.8.3-{TAGS}", b"")
    for tag in ("v0.1", "v0.2"):
        hosts.add_to_mjun0812(tag, f"flash_attn-2.8.3+cu130torch2.11gitabc1234-{TAGS}", tag.encode())
    wheels = found(finder, EVERY_SOURCE, package="flash-attn", version="2.8.3")
    assert [(wheel.source, bool(wheel.sha256), wheel.is_for_another_torch) for wheel in wheels] == [
        ("authors", False, False),
        ("astral", True, False),
        ("pytorch", False, False),
        ("mjun0812", True, False),
        ("authors", False, True),
    ]
    assert "/v0.2/" in wheels[3].url
    assert "torch2.10" in wheels[4].filename
    assert not [address for address in hosts.requests if address.startswith("api.")]
    assert found(finder, EVERY_SOURCE, package="flash-attn", version="2.8.3.post2") == []


def test_another_cuda_minor_is_only_for_a_recipe_that_allows_it(hosts, finder):
    for name in ("flash_attn", "mamba_ssm"):
        hosts.add_to_astral("cu126", f"{name}-2.8.3+cu.12.6.torch.2.8-{TAGS}", b"")
    axes = {"version": "2.8.3", "torch": "2.8", "cuda": "12.8"}
    assert found(finder, ["astral"], package="flash-attn", **axes) == []
    assert [wheel.is_for_another_torch for wheel in found(finder, ["astral"], package="mamba-ssm", **axes)] == [True]


def test_metadata_rules_a_wheel_out_before_it_is_downloaded(hosts, finder):
    hosts.add_to_astral("cu130", f"demo-1.0-{TAGS}", b"", metadata="Name: demo\nRequires-Dist: torch==2.10.0")
    assert found(finder, ["astral"]) == []
    assert hosts.downloads == []


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ((429, {"Retry-After": "3600"}, b""), "it answered 429"),
        ((403, {"X-RateLimit-Remaining": "0"}, b""), "it answered 403"),
        ((503, {}, b""), "it answered 503"),
        ((200, {"Content-Type": "application/json"}, b'{"files": 7}'), "its answer is not a list of wheels"),
        ((302, {"Location": "https://wheels.astral.sh/again"}, b""), "redirects"),
        (1.0, "it did not answer"),
    ],
)
def test_a_source_that_fails_costs_a_note_and_is_not_asked_again(fault, why, hosts, finder, monkeypatch):
    monkeypatch.setattr(prebuilt_listings, "_SILENT_SECONDS", 0.2 if isinstance(fault, float) else 5)
    hosts.faults["wheels.astral.sh"] = fault
    hosts.add_to_mjun0812("v1", f"flash_attn-2.8.3+cu130torch2.11-{TAGS}", b"")
    assert [wheel.source for wheel in found(finder, EVERY_SOURCE, package="flash-attn", version="2.8.3")] == [
        "mjun0812"
    ]
    (note,) = finder.notes
    assert note.startswith("the wheels of Astral are left out")
    assert why in note
    hosts.requests.clear()
    found(finder, ["astral"])
    assert hosts.requests == []


def test_plan_shows_the_cells_that_a_source_can_fill_and_the_hours_saved(hosts, index):
    # Two major versions of CUDA, so that the two jobs share no kernels.
    for cuda, torch, python in [("cu128", "2.8", "cp311"), ("cu128", "2.8", "cp312"), ("cu130", "2.13", "cp312")]:
        hosts.add_to_astral(cuda, f"causal_conv1d-1.7.0+{cuda}torch{torch}-{python}-{python}-linux_x86_64.whl", b"")
    keys = {
        "torch": ["2.8", "2.13"],
        "cuda": ["12.8", "13.0"],
        "python": ["3.11", "3.12"],
        "mirrors": {"pypi": index.url},
    }
    packages = {"causal-conv1d": {"versions": "1.7.0", "cpu_hours": 0.12}}
    write_matrix(Path(), packages, **keys)
    compiled = wheelyard("plan", "--json").ok().json
    assert hosts.requests == []

    write_matrix(Path(), packages, **keys, prebuilt=["authors", "astral"])
    planned = wheelyard("plan", "--json").ok().json
    filled = {(cell["torch"], cell["python"]) for cell in planned["cells"] if cell["prebuilt"] == "astral"}
    assert filled == {("2.8", "3.11"), ("2.8", "3.12"), ("2.13", "3.12")}
    assert planned["cpu_hours_saved"] == pytest.approx(compiled["cpu_hours"] - planned["cpu_hours"])
    assert planned["cpu_hours_saved"] == pytest.approx(0.12, abs=0.011)  # one job's kernels, less rounding
    assert "prebuilt wheels can fill 3 cells (3 from astral), which saves 0.1 CPU-hours" in wheelyard("plan").stdout

    write_matrix(Path(), {"causal-conv1d": {"versions": "1.7.0", "env": {"A": "1"}}}, **keys, prebuilt="astral")
    planned = wheelyard("plan", "--json").ok().json
    assert not any(cell["prebuilt"] for cell in planned["cells"])
    assert "causal-conv1d has its own source or build options, so it takes no prebuilt wheel" in planned["notes"]


def test_a_mistyped_source_is_named():
    write_matrix(Path(), {"demo": {"versions": "1.0"}}, prebuilt=["astrall"])
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "did you mean 'astral'" in ran.stderr


def matrix_with_a_wheel_on_a_mirror(index):
    filename = f"causal_conv1d-1.7.0+cu130torch2.11-{TAGS}"
    index.add(filename, b"theirs", folder="TOKEN/simple")
    mirrors = {"pypi": f"{index.root}/TOKEN/simple"}
    write_matrix(Path(), {"causal-conv1d": {"versions": "1.7.0"}}, mirrors=mirrors, prebuilt="authors")


def test_a_saved_plan_has_no_token_of_a_mirror_and_its_builder_finds_the_wheel_again(hosts, index):
    matrix_with_a_wheel_on_a_mirror(index)
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    assert "TOKEN" not in Path("plan.json").read_text()
    (job,), context = CommandConfig(Path("matrix.yaml"), None).saved_jobs(Path("plan.json"), (), PlanOptions())
    (wheel,) = job.prebuilt
    assert wheel.url.startswith(index.root)
    assert "TOKEN" not in wheel.public_url(context.mirrors)


def test_a_rebuild_does_not_take_again_the_binary_that_was_yanked(hosts, index, tmp_path):
    matrix_with_a_wheel_on_a_mirror(index)
    record = add_built_wheel("built", job_for(cell_with(package="causal-conv1d", version="1.7.0")))
    source = {"prebuilt": "authors", "sha256": hashlib.sha256(b"theirs").hexdigest()}
    publisher_for(tmp_path / "wheelhouse").add_wheel(Path("built", record.filename), replace(record, source=source))
    assert wheelyard("plan", "--rebuild", "--json").ok().json["jobs"][0]["prebuilt"]
    wheelyard("yank", record.filename, "--reason=wrong results").ok()
    assert not wheelyard("plan", "--rebuild", "--json").ok().json["jobs"][0]["prebuilt"]
