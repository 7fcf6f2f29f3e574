"""What `plan`, or the first step of `build`, says of releases that cannot or need not be built.

The indexes stand in for what PyPI has of each package.
"""

from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard, write_files
from support.wheels import add_built_wheel, job_for, sdist_bytes

from wheelyard.config.recipe_list import SweptCell, write_sweep
from wheelyard.jobs.recipes import overridden

pytestmark = pytest.mark.usefixtures("own_cache")
EXTENSION = "setup(ext_modules=[CUDAExtension('ops', ['ops.cu'])])"


@pytest.fixture
def run(index):
    def run(command, name, versions="latest", **keys):
        write_files("recipes", {f"{name}/recipe.yaml": "{}"})  # in place of any of ours
        write_matrix(Path(), {name: {"versions": versions, **keys}}, mirrors={"pypi": index.url})
        return wheelyard(command, "--json")

    return run


def add_sdist(index, name, version, setup=EXTENSION, requires=()):
    info = "".join(["Metadata-Version: 2.1\n", *(f"Requires-Dist: {text}\n" for text in requires)])
    index.add(f"{name}-{version}.tar.gz", sdist_bytes(f"{name}-{version}", {"setup.py": setup, "PKG-INFO": info}))


def test_a_dash_in_an_old_version_is_not_the_end_of_the_name(index, run):
    add_sdist(index, "natten", "0.21.7")
    index.links["/simple/natten/"].append('<a href="/files/natten-0.14.2-4.tar.gz">natten-0.14.2-4.tar.gz</a>')
    assert [cell["version"] for cell in run("plan", "natten").ok().json["cells"]] == ["0.21.7"]
    assert [cell["version"] for cell in run("plan", "natten", "<0.20").ok().json["cells"]] == ["0.14.2.post4"]


@pytest.mark.parametrize(
    ("name", "sdist", "wheel"),
    [("exllamav2", "0.0.4", "0.3.2"), ("bitsandbytes", "0.42.0", "0.49.0"), ("torchao", "0.1", "0.15.0")],
)
def test_latest_says_when_later_releases_have_no_sdist(index, run, name, sdist, wheel):
    add_sdist(index, name, sdist)
    index.add(f"{name}-{wheel}-py3-none-any.whl")
    (note,) = run("plan", name).ok().json["notes"]
    assert f"is {sdist}, so `latest` goes no further. Later releases, up to {wheel}, have only wheels" in note


def test_a_version_with_no_sdist_is_said_before_anything_is_downloaded(index, run):
    index.add("torchaudio-2.11.0-cp312-cp312-manylinux_2_28_x86_64.whl")
    add_sdist(index, "exllamav2", "0.0.4")
    for name, version, words in [
        ("torchaudio", "2.11.0", "no sdist of torchaudio, only wheels"),
        ("exllamav2", "0.3.2", "no sdist of version 0.3.2; the nearest are 0.0.4"),
    ]:
        ran = run("build", name, version)
        assert ran.status == 2
        assert words in ran.stderr
    assert not Path("cache/environments").exists()


def test_latest_of_a_project_with_only_wheels_says_that(index, run):
    index.add("torchaudio-2.11.0-cp312-cp312-manylinux_2_28_x86_64.whl")
    ran = run("plan", "torchaudio")
    assert ran.status == 2
    assert "has releases on the index, but only wheels and no sdist" in ran.stderr


def test_a_release_for_another_torch_is_not_compiled_unless_that_is_overridden(index, run):
    add_sdist(index, "megablocks", "0.10.0", f"'torch>=2.7.0,<2.7.1'; {EXTENSION}", ["torch<2.7.1,>=2.7.0"])
    plan = run("plan", "megablocks").ok().json
    assert plan["jobs"] == []
    assert "requires torch<2.7.1,>=2.7.0" in plan["skipped"][0]["reason"]
    assert "leaves out torch 2.11" in run("build", "megablocks", "0.10.0").json["failed"][0]["error"]
    assert not Path("cache/environments").exists()
    assert len(run("plan", "megablocks", overrides={"torch": "drop"}).ok().json["jobs"]) == 1


def test_a_requirement_that_setup_py_worked_out_from_its_own_torch_stops_nothing(index, run):
    add_sdist(index, "demo", "1.0", f"f'torch=={{torch.__version__}}'; {EXTENSION}", ["torch==2.4.1"])
    assert len(run("plan", "demo").ok().json["jobs"]) == 1


def test_a_release_with_nothing_to_compile_is_not_built(index, run):
    add_sdist(index, "xformers", "0.0.36", "setup(name='xformers')")
    index.add("xformers-0.0.36-py3-none-any.whl")
    plan = run("plan", "xformers").ok().json
    assert plan["jobs"] == []
    assert "has nothing to compile" in plan["skipped"][0]["reason"]
    assert "has nothing to compile" in run("build", "xformers", "0.0.36").json["failed"][0]["error"]
    assert not Path("cache/environments").exists()


def test_a_pure_wheel_that_compiles_at_first_use_does_not_stand_for_the_sdist(index, run):
    add_sdist(index, "gsplat", "1.5.3")
    index.add("gsplat-1.5.3-py3-none-any.whl")
    plan = run("plan", "gsplat").ok().json
    assert (len(plan["jobs"]), plan["notes"]) == (1, [])


@pytest.mark.parametrize("name", ["apex", "drtk", "nunchaku", "simple-knn"])
def test_a_name_that_is_another_project_on_pypi_gets_a_warning(run, name):
    (note,) = run("plan", name, "1.0").ok().json["notes"]
    assert f"on PyPI, {name} is " in note
    assert "The CUDA project of that name is at https://" in note
    write_files("project", {"setup.py": ""})
    assert run("plan", name, "1.0", source={"path": "project"}).ok().json["notes"] == []


@pytest.mark.parametrize(
    ("written", "result"),
    [
        ("<82", ["setup-tools<82"]),
        ("81.0", ["setup-tools==81.0"]),
        ("other>1", ["other>1"]),
        ("Drop", []),
        ("none", []),
    ],
)
def test_an_override_is_a_range_a_version_a_requirement_or_drop(run, written, result):
    (recipe,) = run("plan", "demo", "1.0", build_overrides={"Setup_Tools": written}).ok().json["recipes"].values()
    assert overridden(["six", "setup.tools>=84"], recipe["build_overrides"]) == ["six", *result]


def test_an_override_keeps_the_marker_and_extras_of_what_it_replaces():
    assert overridden(['six[a]<1; extra == "old"'], {"six": "six>1"}) == ['six[a]>1; extra == "old"']


def test_the_recipes_are_listed_with_the_users_own():
    write_files("recipes", {"demo/recipe.yaml": "cpu_hours: 2\nrules: [{when: {version: '<2'}, cpu_hours: 5}]"})
    swept = [SweptCell("1.10", torch, "13.0", "3.12", "Probed", "digest") for torch in ("2.10", "2.9")]
    write_sweep(Path("recipes/demo"), swept)
    write_matrix(Path(), {"demo": {"versions": "1.0"}})
    listed = {recipe["name"]: recipe for recipe in wheelyard("recipes", "--json").ok().json["recipes"]}
    row = {"version": "1.10", "cpu_hours": 5, "built_for": "torch 2.9, 2.10; Python 3.12", "result": "Probed: 2 cells"}
    assert (listed["demo"]["cpu_hours"], listed["demo"]["verified"]) == (2, [row])
    assert [name for name, recipe in listed.items() if not recipe["links_torch"]] == ["llama-cpp-python", "pycuda"]
    assert [name for name, recipe in listed.items() if not recipe["has_smoke_test"]] == ["demo", "tensorrt-llm"]


def test_publishing_fetches_no_sdist(index, run):
    for version in ("1.0", "2.0"):
        add_sdist(index, "demo", version)
    run("plan", "demo").ok()
    index.requests.clear()
    add_built_wheel("built", job_for())
    wheelyard("publish").ok()
    assert [path for path, _ in index.requests if path.startswith("/files/")] == []


def test_with_a_stable_abi_the_oldest_torch_builds_and_only_jobs_that_it_serves_follow_it():
    def jobs(*options):
        return [
            (job["torch"], job["needs"] != [], job["cpu_hours"] > 1)
            for job in wheelyard("plan", "--json", *options).ok().json["jobs"]
        ]

    packages = {"demo": {"versions": "1.0", "stable_abi": True, "cpu_hours": 5, "kernels": False}}
    without = [{"torch": "<2.12", "python": "3.13"}]
    write_matrix(Path(), packages, torch=["2.10", "2.11", "2.12"], python=["3.12", "3.13"], exclude=without)
    assert jobs() == [("2.12", False, True), ("2.10", False, True), ("2.11", True, False)]
    assert jobs("--python=3.12", "--max-jobs=1") == [("2.10", False, True)]
