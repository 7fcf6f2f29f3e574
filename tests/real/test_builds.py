"""Packages with no recipe, in all their kinds and with their usual faults."""

import json
import re
import zipfile
from pathlib import Path

import pytest
from support.builds import (
    KERNEL,
    MODULE,
    build,
    built,
    extracted_library,
    failure,
    nvcc_setup,
    plain_setup,
    project_matrix,
    small_torch,
    write_matrix,
)
from support.commands import git_repository, run, wheelyard, write_files
from support.wheels import empty_library, write_wheel

from wheelyard.binaries.elf import read_elf
from wheelyard.environments.conda import conda_programs
from wheelyard.launcher.arguments import Command

SIMPLE = {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE}


def test_an_abi3_wheel_is_built_once_and_imported_under_each_python(tmp_path):
    options = 'options={"bdist_wheel": {"py_limited_api": "cp311"}}'
    setup = plain_setup(["module.cpp"], options=options).replace("])]", "], py_limited_api=True)]")
    ran = build(tmp_path, SIMPLE | {"setup.py": setup}, python=["3.11", "3.12"]).ok()
    assert [wheel["filename"] for wheel in ran.json["built"]] == [
        "demo-1.0+cu130torch2.10-cp311-abi3-manylinux_2_28_x86_64.whl"
    ]
    assert "on Python 3.12" in ran.stderr
    assert "cp312" not in ran.stderr


def test_unity_keeps_extensions_apart_and_falls_back_where_names_clash(tmp_path):
    setup = """
        from setuptools import Extension, setup
        import distutils.ccompiler, distutils.sysconfig
        compiler = distutils.ccompiler.new_compiler()
        distutils.sysconfig.customize_compiler(compiler)
        open("probe.cpp", "w").write("this does not compile")
        try:
            compiler.compile(["probe.cpp"])
        except Exception:
            setup(name="demo", py_modules=[], ext_modules=[
                Extension("demo", ["module.cpp", "a.cpp", "b.cpp"]), Extension("other", ["c.cpp", "d.cpp"])])
    """
    files = {
        "setup.py": setup,
        "module.cpp": MODULE,
        "a.cpp": "static int helper() { return 1; } int a() { return helper(); }",
        "b.cpp": "static int helper() { return 2; } int b() { return helper(); }",
        "c.cpp": MODULE.replace("demo", "other") + "#define ONE_UNIT",
        "d.cpp": "#ifndef ONE_UNIT\n#error c.cpp and d.cpp were compiled apart\n#endif",
    }
    (note,) = built(tmp_path, files, unity=True)["notes"]
    assert note.startswith("a.cpp and 2 more do not compile as one unit, so they were built file by file")
    assert "redefinition of" in note


def test_build_requirements_from_pypi_and_conda_forge_and_a_clean_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("http_proxy", "me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    before = "import os, six; assert not [v for v in os.environ.values() if 'dummysecret' in v or 'hunter2' in v]"
    setup = plain_setup(["module.cpp"], before=before).replace("])]", '], libraries=["lz4"])]')
    setup = setup.replace('name="demo",', 'name="demo", setup_requires="idna".split(),')
    files = {"setup.py": setup, "module.cpp": "#include <lz4.h>\nint version = LZ4_versionNumber();" + MODULE}
    record = built(tmp_path, files, build_requires="six", conda_requires="lz4-c")
    with zipfile.ZipFile(tmp_path / "built" / record["filename"]) as wheel:
        assert any(name.startswith("demo.libs/liblz4") for name in wheel.namelist())
    assert "+ idna==" in next(tmp_path.glob("built/logs/*")).read_text()


def test_a_cache_that_the_package_puts_in_front_of_the_compiler_keeps_nothing(tmp_path):
    before = """import os, subprocess
        subprocess.run(["ccache", "g++", "-c", "extra.cpp"], check=True)
        assert not os.path.exists(os.path.expanduser("~/.cache/ccache"))"""
    built(tmp_path, SIMPLE | {"setup.py": plain_setup(["module.cpp"], before=before), "extra.cpp": ""})


def test_a_wheel_that_came_out_cpu_only_is_refused(tmp_path):
    assert "came out CPU-only" in failure(tmp_path, SIMPLE | {"kernel.cu": KERNEL})


def test_a_build_that_only_downloads_a_wheel_is_refused(tmp_path):
    name = "demo-1.0-cp312-cp312-linux_x86_64.whl"
    write_wheel(tmp_path / "project", name, {"demo.so": empty_library()})
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"""
            import os, shutil
            def build_wheel(to, *rest):
                assert not os.system("echo > probe.c && gcc -c probe.c -o probe.o")
                return shutil.copy({name!r}, to)
        """,
    }
    assert "ran no compiler" in failure(tmp_path, files)


def test_going_round_the_launcher_is_reported(tmp_path, toolchain):
    before = f"import os; os.environ['CXX'] = os.environ['CC'] = {str(toolchain.program('g++'))!r}"
    (note,) = built(tmp_path, SIMPLE | {"setup.py": plain_setup(["module.cpp"], before=before)})["notes"]
    assert "module.o, were compiled without the launcher" in note


def test_one_failure_stops_nothing_and_is_summed_up_and_recorded(tmp_path):
    broken = SIMPLE | {
        "module.cpp": "#include <Python.h>\n#if PY_MINOR_VERSION == 11\n#include <absent.h>\n#endif" + MODULE
    }
    matrix = project_matrix(tmp_path, broken, python=["3.11", "3.12"])
    ran = wheelyard("release", "--matrix", matrix)
    assert ran.status == 1
    lines = ran.stdout.splitlines()
    failed = next(number for number, line in enumerate(lines) if line.startswith("FAILED"))
    assert "module.cpp:3:10: fatal error: absent.h: No such file or directory. Add the conda-forge" in lines[failed]
    with open(lines[failed + 1].partition("log: ")[2]) as log:  # noqa: PTH123
        assert "absent.h" in log.read()
    assert [cell["state"] for cell in wheelyard("plan", "--matrix", matrix, "--json").json["cells"]] == [
        "failed",
        "published",
    ]
    assert "not tried again" in wheelyard("release", "--matrix", matrix).ok().stdout


def test_git_with_lfs(tmp_path, context, monkeypatch):
    programs = conda_programs("git-lfs", ["git-lfs"], context)
    repository = write_files(tmp_path / "repo", {f"inner/{name}": text for name, text in SIMPLE.items()})
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(programs), prepend=":")
        for arguments in (["init", "-q"], ["lfs", "install", "--local"], ["lfs", "track", "*.cpp"]):
            run("git", *arguments, cwd=repository).ok()
        commit = git_repository(repository)
    assert "git-lfs" in run("git", "show", "HEAD:inner/module.cpp", cwd=repository).stdout
    source = {"git": repository.as_uri(), "ref": commit, "subdirectory": "inner"}
    matrix = write_matrix(
        tmp_path, {"demo": {"versions": "1.0", "source": source, "before_import": {"torch": False}}}, **small_torch()
    )
    wheelyard("build", "--matrix", matrix).ok()
    assert json.loads(next(tmp_path.glob("built/*.json")).read_text())["source"]["commit"] == commit


def test_a_setup_py_that_insists_on_a_gpu_is_told_that_there_is_one(tmp_path):
    before = "import torch; assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)"
    files = SIMPLE | {"setup.py": plain_setup(["module.cpp"], before=before)}
    (note,) = built(tmp_path, files, "--gpus=9.0,8.0", real_torch=True)["notes"]
    assert "`assume_gpu: true` in a recipe or the matrix spares the first try" in note
    assert built(tmp_path, files, "--gpus=9.0,8.0", real_torch=True, assume_gpu=True)["notes"] == []


def test_a_wheel_in_the_output_folder_is_found_though_the_matrix_does_not_list_it(tmp_path):
    setup = plain_setup(["module.cpp"], before="import our_sibling", options='install_requires=["our-sibling"]')
    write_wheel(tmp_path / "built", "our_sibling-1.0+cu130torch2.10-py3-none-any.whl", {"our_sibling.py": ""})
    built(tmp_path, SIMPLE | {"setup.py": setup}, build_requires="our-sibling")


def test_a_cuda_12_toolkit_builds_kernels_that_find_cuda_12s_runtime(tmp_path):
    files = {"setup.py": nvcc_setup(["module.cpp", "kernel.cu"]), "module.cpp": MODULE, "kernel.cu": KERNEL}
    record = built(tmp_path, files, torch="2.11", cuda="12.8", gpus=["7.0", "12.0"])
    assert (record["toolchain"]["nvcc"][:5], record["gpu_code"]["cubins"]) == ("12.8.", ["7.0", "12.0"])
    library = read_elf(extracted_library(tmp_path / "built" / record["filename"], tmp_path))
    assert "libcudart.so.12" in library.needed
    assert library.rpath == ("$ORIGIN/nvidia/cuda_runtime/lib",)


def test_the_launcher_knows_each_option_whose_value_is_the_next_word(toolchain):
    nvcc = run(toolchain.prefix / "bin/nvcc", "--help").ok().stdout
    gcc = run(toolchain.program("gcc"), "--help=separate").ok().stdout
    options = [
        ("nvcc", name) for pair in re.findall(r"^(--\S+) +[^\s(-].*\((\S+)\)", nvcc, re.MULTILINE) for name in pair
    ]
    # The rest are for other languages, or take their value only in gcc's own inner calls.
    others = re.compile(r"-M?MD|--write-.*|-H[df]|-Xf|-gnatO|-fintrinsic-modules-path")
    options += [("g++", name) for name in re.findall(r"^  (-[\w-]+)", gcc, re.MULTILINE) if not others.fullmatch(name)]
    assert len(options) > 150
    Path("value.cpp").touch()
    assert [option for option in options if Command.parse(option[0], [option[1], "value.cpp"]).inputs] == []


@pytest.mark.parametrize(("package", "lacking"), [("triton", "setuptools"), ("kernels", "triton")])
def test_a_wheel_requires_what_it_counts_on_torch_to_bring_where_this_torch_does_not(package, lacking, tmp_path):
    files = {
        "setup.py": plain_setup(["module.cpp"], options=f"packages=[{package!r}]"),
        f"{package}/__init__.py": f"import {lacking}",
        "module.cpp": MODULE,
    }
    record = built(tmp_path, files, imports=["demo", package])
    with zipfile.ZipFile(tmp_path / "built" / record["filename"]) as wheel:
        (metadata,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
        assert f"Requires-Dist: {lacking}" in wheel.read(metadata).decode()
