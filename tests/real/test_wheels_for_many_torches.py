"""Real builds of wheels that link no torch, or only its stable ABI; and of CPU levels and overrides."""

import shutil
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import parse_email
from support.builds import (
    KERNEL,
    MODULE,
    build,
    built,
    nvcc_setup,
    obstacle,
    plain_setup,
    python_prefix,
    write_matrix,
)
from support.commands import ci_step, run, wheelyard, write_files
from support.environments import make_environment, torch_wheel, versions_in
from support.stores import assert_links_hold, links, publisher_for

STABLE_SETUP = """
    import torch
    from setuptools import Extension, setup
    linked = {"libraries": ["torch_cpu"], "library_dirs": [torch.__path__[0] + "/lib"]}
    setup(name="demo", py_modules=[], install_requires=["torch>=2.4"],
          ext_modules=[Extension("demo", ["module.cpp"], **linked)])
"""
STABLE_MODULE = f"""{MODULE}
    #if 0
    #include <torch/csrc/stable/library.h>
    #endif
    extern "C" int aoti_torch_answer();
    int used() {{ return aoti_torch_answer(); }}
"""


def requirements_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        return parse_email(archive.read(name))[0].get("requires_dist", [])


def test_a_wheel_with_no_torch_brings_nvidias_libraries_and_imports_alone(context):
    setup = nvcc_setup(["module.cpp", "kernel.cu"], options="version='1.0'")
    write_files("project", {"setup.py": setup, "module.cpp": MODULE, "kernel.cu": KERNEL})
    write_matrix(Path(), {"demo": {"versions": "1.0", "source": {"path": "project"}, "torch": "none"}}, torch=None)
    result = wheelyard("release", "--json").ok().json
    (wheel,) = Path("wheelhouse").glob("files/*/demo-1.0+cu130-cp312-*.whl")
    assert requirements_of(wheel) == ["nvidia-cuda-runtime==13.*"]
    assert (result["install"][0]["before_import"], result["built"][0]["notes"]) == ([], [])

    environment = make_environment("env", python=python_prefix("3.12", context) / "bin/python", pip=True)
    run("bash", "-c", f'PATH="{environment}/bin:$PATH"; {result["install"][0]["command"]}').ok()
    run("env/bin/python", "-c", "import demo").ok()
    assert [name.partition("-")[0] for name in versions_in("env")] == ["demo", "nvidia_cuda_runtime"]

    make_environment("other", python=python_prefix("3.12", context) / "bin/python")
    ran = wheelyard("install", "./project", "--build", "--gpu=9.0", "--cuda=13.0", "--python=other", "--dry-run")
    assert "has no torch" in ran.stderr
    write_files("mine", {"demo/recipe.yaml": "torch: none"})
    wheelyard("install", "./project", "--build", "--gpu=9.0", "--cuda=13.0", "--python=other", "--recipes=mine").ok()
    assert versions_in("other") == versions_in("env")


@pytest.fixture
def stable_matrix(library, index):
    """Torch 2.14 has lost the function."""

    def stable_matrix(torches, module=STABLE_MODULE):
        write_files("project", {"setup.py": STABLE_SETUP, "module.cpp": module})
        keys = {"torch": torches, "cuda": ["13.0", "13.2"], "exclude": [{"torch": ">=2.11", "cuda": "13.0"}]}
        package = {"versions": "1.0", "source": {"path": "project"}}
        write_matrix(Path(), {"demo": package}, **keys, mirrors={"torch": f"{index.root}/whl"})

    for version, cuda in [
        ("2.9.0+cu130", "13.0"),
        ("2.10.0+cu130", "13.0"),
        ("2.13.0+cu132", "13.2"),
        ("2.14.0+cu132", "13.2"),
    ]:
        names = ["_ZN3c106answerEv", *([] if version.startswith("2.14") else ["aoti_torch_answer"])]
        binary = library("".join(f"int {name}() {{ return 1; }}" for name in names))
        wheel = torch_wheel(version, cuda, binary=binary)
        index.add(wheel.name, wheel.read_bytes(), folder=f"whl/{version.partition('+')[2]}")
    return stable_matrix


def listed(channel):
    store, page = publisher_for("wheelhouse").store.site, f"{channel}/simple/demo/index.html"
    assert_links_hold(store, page)
    return {name.split("-")[1]: link.attrs.get("data-yanked") for name, link in links(store, page).items()}


def test_a_stable_abi_wheel_is_built_once_and_listed_where_it_imports(stable_matrix, context):
    stable_matrix(["2.9", "2.10"])
    jobs = wheelyard("plan", "--json").ok().json["jobs"]
    assert [(job["torch"], job["needs"]) for job in jobs] == [("2.9", []), ("2.10", [jobs[0]["id"]])]
    first, second = wheelyard("build", "--json").ok().json["built"]
    assert (first["sha256"], second["cost"]["host_files_compiled"]) == (second["sha256"], 0)
    wheelyard("publish").ok()

    stable_matrix(["2.9", "2.10", "2.13", "2.14"])
    wheelyard("ci", "plan", "--stages=4").ok()
    job = "--job=demo-1.0-cu132torch2.13-x86_64"
    shutil.rmtree("built")
    ci_step("fetch", job.removeprefix("--job=")).ok()
    (handed,) = wheelyard("build", "--plan=plan.json", job, "--store=out-of-reach", "--json").ok().json["built"]
    assert handed["sha256"] == first["sha256"]
    ran = wheelyard("release", "--json")
    assert [cell["torch"] for cell in ran.json["failed"]] == ["2.14"]
    assert "does not import here, so this torch gets its own build" in ran.stderr
    (wheel,) = Path("wheelhouse").glob("files/*/*.whl")
    assert requirements_of(wheel) == ["torch>=2.9"]
    channels = ["cu130/torch2.9", "cu130/torch2.10", "cu132/torch2.13"]
    assert list(map(listed, [*channels, "cu132/torch2.14"])) == [{"1.0+cu130torch2.9.build.1.stable": None}] * 3 + [{}]

    make_environment("env", *Path("torches").glob("torch-2.13*"), python=python_prefix("3.12", context) / "bin/python")
    wheelyard("install", "demo", "--index=wheelhouse", "--python=env").ok()
    assert versions_in("env") == ["demo-1.0+cu130torch2.9.build.1.stable", "torch-2.13.0+cu132"]
    assert wheelyard("doctor", "--python=env", "--json").json["findings"] == []

    wheelyard("yank", "--package=demo", "--version=1.0", "--torch=2.10", "--reason=wrong").ok()
    assert list(map(listed, channels)) == [{"1.0+cu130torch2.9.build.1.stable": "wrong"}] * 3
    wheelyard("prune", "--delete", "--yanked-days=0").ok()
    assert wheel.exists()  # it is the last on its pages
    wheelyard("audit", "--deep").ok()


def test_one_cxx_symbol_ties_a_wheel_to_its_torch(stable_matrix):
    stable_matrix(["2.9"], STABLE_MODULE + "namespace c10 { int answer(); } int other() { return c10::answer(); }")
    ran = wheelyard("build", "--json").ok()
    assert requirements_of(Path("built", ran.json["built"][0]["filename"])) == ["torch==2.9.*"]
    assert "torch: none" not in ran.stderr


def test_a_cpu_level_replaces_native_and_without_one_that_is_said(tmp_path):
    setup = plain_setup(["module.cpp"], before="import os; os.environ['CXXFLAGS'] += ' -march=native'")
    files = {"setup.py": setup, "module.cpp": f"#ifdef __AVX__\n#error native\n#endif{MODULE}"}
    said = build(tmp_path / "plain", files).ok().stderr
    assert said.count("set `cpu_level: x86-64-v3`") == 1
    assert "set `torch: none`" in said

    files["module.cpp"] = f"#if !defined(__SSE4_2__) || defined(__AVX__)\n#error wrong level\n#endif{MODULE}"
    record = built(tmp_path / "level", files, cpu_level="x86-64-v2")
    assert record["usage"]["cpu_level"] == "x86-64-v2"
    with zipfile.ZipFile(tmp_path / "level/built" / record["filename"]) as archive:
        assert b"CPU-Level: x86-64-v2\n" in archive.read("demo-1.0+cu130torch2.10.dist-info/WHEEL")


def test_overrides_replace_and_drop_requirements(tmp_path):
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools>=9999", "six>=9999"]',
        "setup.py": plain_setup(["module.cpp"], options="install_requires=['torch==2.4.0', 'six>=9999', 'idna>=9999']"),
        "module.cpp": MODULE,
    }
    assert "`build_overrides`" in obstacle(tmp_path, files)
    overrides = {"torch": "drop", "six": ">=1", "idna": "drop", "typo": "drop"}
    record = built(tmp_path, files, build_overrides={"setuptools": ">=70", "six": "drop"}, overrides=overrides)
    assert requirements_of(tmp_path / "built" / record["filename"]) == ["torch==2.10.*", "six>=1"]
    assert "names typo, which the wheel does not require" in record["notes"][0]
