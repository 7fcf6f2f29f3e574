"""Whatever the cache holds, a wheel is what the plain compilers would have made of its source."""

import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.builds import KERNEL, MODULE, build, built, extracted_library, nvcc_setup, project_matrix, python_prefix
from support.commands import run, wheelyard, write_files
from support.random_projects import WAYS, Unit, files_of, random_units

from wheelyard.binaries.elf import machine_code_in
from wheelyard.launcher import object_files
from wheelyard.model.gpus import parse_gpu

PRINT_VALUES = """
import ctypes, itertools, sys
value = ctypes.CDLL(sys.argv[1]).value
print(list(itertools.takewhile(lambda number: number != -1, map(value, itertools.count()))))
"""


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))


def without_nvccs_pid(path):
    """It is in the name of a temporary file, in the symbol table that the link leaves out."""
    return re.sub(rb"tmpxft_[0-9a-f]{8}_", b"", object_files.read(path).code)


@pytest.fixture
def values_of(toolchain, context):
    def values_of(library):
        python, env = python_prefix("3.12", context) / "bin/python", {"LD_LIBRARY_PATH": f"{toolchain.prefix}/lib"}
        return json.loads(run(python, "-c", PRINT_VALUES, Path(library).absolute(), env=env).ok().stdout)

    return values_of


@pytest.fixture
def plainly(toolchain, context, values_of):
    """What the module returns when the compilers are called with no launcher."""
    gxx = toolchain.program("g++")
    programs = {"gcc": [toolchain.program("gcc")], "g++": [gxx], "nvcc": [toolchain.prefix / "bin/nvcc", "-ccbin", gxx]}

    def plainly(units):
        shutil.rmtree("plain", ignore_errors=True)
        folder, commands = (
            write_files("plain", files_of(units)),
            [command for unit in units for command in unit.commands],
        )
        for tool, *words in commands:
            run(*programs[tool], *words, cwd=folder).ok()
        objects = [command[-1] for command in commands if command[-1].endswith(".o")]
        flags = ["-shared", "-fPIC", f"-I{python_prefix('3.12', context)}/include/python3.12"]
        run(
            gxx, *flags, "registry.cpp", *objects, f"-L{toolchain.prefix}/lib", "-lcudart", "-o", "demo.so", cwd=folder
        ).ok()
        return values_of(folder / "demo.so")

    return plainly


@pytest.fixture
def through_wheelyard(tmp_path, monkeypatch, values_of):
    """Returns the wheel's record, its objects by their keys, and what its module returns."""

    def through_wheelyard(units, cache):
        monkeypatch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path / cache))
        for folder in ("project", "built"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        record = built(tmp_path, files_of(units))
        objects = {path.name[:32]: without_nvccs_pid(path) for path in tmp_path.glob("built/objects/**/*.obj")}
        return record, objects, values_of(extracted_library(tmp_path / "built" / record["filename"], "library"))

    return through_wheelyard


def test_a_random_project_after_a_random_change(seed, through_wheelyard, plainly):
    chance = random.Random(seed)
    units = random_units(chance, 8)
    through_wheelyard(units, "warm")
    changed = chance.sample(range(len(units)), 5)
    units = [
        replace(unit, number=unit.number + chance.choice([1, 3])) if i in changed else unit
        for i, unit in enumerate(units)
    ]

    (warm, warm_objects, values), (cold, cold_objects, _) = (
        through_wheelyard(units, cache) for cache in ("warm", "cold")
    )
    assert warm["cost"]["files_from_cache"] > 0
    assert cold["cost"]["files_from_cache"] == 0
    assert values == plainly(units)
    assert (warm_objects, warm["sha256"]) == (cold_objects, cold["sha256"])


def test_each_way_in_which_a_change_could_be_missed(through_wheelyard, plainly):
    def units_for(number):
        return [
            Unit(way, languages[0], way, number)
            for way, languages in WAYS.items()
            if way != "one_kernel_compiled_twice"
        ]

    before, after = (through_wheelyard(units_for(number), "objects")[2] for number in (10, 11))
    assert after == plainly(units_for(11))
    assert [unit.way for unit, old, new in zip(units_for(11), before, after, strict=True) if old == new] == []


@pytest.mark.parametrize("numbers", [(64, 128), (64, 64)])
def test_a_file_that_is_compiled_twice_keeps_its_private_symbols_apart(through_wheelyard, numbers):
    unit = Unit("one_kernel_compiled_twice", "cu", "twice", 64)
    unit.commands[1] = [word.replace("1000", str(numbers[1])) for word in unit.commands[1]]
    unit.files["twice/unit.cu"] = unit.files["twice/unit.cu"].replace("return C::", "static int n; return n++ + C::")
    assert [through_wheelyard([unit], "objects")[2] for _ in ("cold", "warm")] == [list(numbers)] * 2


DEPENDS = "__global__ void which(int* out) {\n#if __CUDA_ARCH__ >= 900\n*out = 9;\n#else\n*out = 8;\n#endif\n}"
CLAIM = {"gpus": ["8.0", "9.0"], "shared_ptx": [{"targets": ["8.0", "9.0"], "versions": "1.0", "toolkits": "13.0"}]}


def project_with(kernel):
    return {"kernel.cu": kernel, "module.cpp": MODULE, "setup.py": nvcc_setup(["kernel.cu", "module.cpp"])}


def code_for_hopper(folder):
    (path,) = (path for path in folder.glob("built/objects/**/*.obj") if b"which" in object_files.read(path).code)
    return sorted(machine_code_in(object_files.read(path).code, parse_gpu("9.0")).values())


def test_a_claim_does_not_hold_for_a_source_just_because_of_its_version(tmp_path):
    for name, keys in {"claimed": CLAIM, "plain": {"gpus": CLAIM["gpus"]}}.items():
        built(tmp_path / name, project_with(DEPENDS), nvcc_flags="--no-compress", **keys)
    assert code_for_hopper(tmp_path / "claimed") == code_for_hopper(tmp_path / "plain")


def test_a_claim_that_a_build_has_checked_does_not_reach_a_file_that_it_did_not_read(tmp_path):
    setup = nvcc_setup(["kernel.cu", "unread.cu", "module.cpp"]).replace("'unread.cu'", "'unread' + '.cu'")
    files = project_with(KERNEL) | {"unread.cu": DEPENDS, "setup.py": setup}
    record = built(tmp_path / "claimed", files, nvcc_flags="--no-compress", **CLAIM)
    assert record["source"]["claims"] == "shared_ptx 8.0 9.0 checked by the build"
    built(tmp_path / "plain", files, nvcc_flags="--no-compress", gpus=CLAIM["gpus"])
    assert code_for_hopper(tmp_path / "claimed") == code_for_hopper(tmp_path / "plain")


def test_a_claim_holds_for_the_files_that_were_checked_and_taking_it_back_makes_their_wheel_stale(tmp_path):
    files = project_with("__global__ void which(int* out) { *out = 1; }")
    project_matrix(tmp_path, files, **CLAIM)
    (comparison,) = wheelyard("check-ptx", "--json").ok().json["comparisons"]
    checked = CLAIM | {"checked_on": comparison["checked_on"]}
    assert (
        "as its code tests __CUDA_ARCH__ >= 900"
        in build(tmp_path / "fork", project_with(DEPENDS), **checked).ok().stderr
    )

    project_matrix(tmp_path, files, **checked)
    (record,) = wheelyard("release", "--json").ok().json["built"]
    assert record["source"]["claims"] == f"shared_ptx 8.0 9.0 on {comparison['checked_on']}"
    only_earlier = checked | {"shared_ptx": [CLAIM["shared_ptx"][0] | {"versions": "0.9"}]}
    taken_back = [(keys, "stale") for keys in (CLAIM, checked | {"shared_ptx": []}, only_earlier)]
    for keys, state in ((checked, "published"), *taken_back):
        project_matrix(tmp_path, files, **keys)
        assert [cell["state"] for cell in wheelyard("plan", "--json").ok().json["cells"]] == [state]
