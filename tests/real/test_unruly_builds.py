"""Builds that hang, leave processes or edit installed files, and a cache that is damaged or cleaned under them."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.builds import MODULE, build, built, failure, plain_setup, project_matrix
from support.commands import WHEELYARD, run, wait_until, write_files
from support.kernels import on_kernel

from wheelyard.environments.conda import conda_programs
from wheelyard.system import processes

HEADER = "import torch; header = torch.__path__[0] + '/include/torch.h'"
UNTOUCHED = f"{HEADER}; assert open(header).read() == ''"


def project(before):
    return {"setup.py": plain_setup(["module.cpp"], before=before), "module.cpp": MODULE}


@pytest.mark.parametrize("kernel", ["any", "no-namespaces", "no-sandbox"])
def test_a_build_ends_with_its_own_program_and_leaves_no_process(tmp_path, kernel):
    mark = secrets.token_hex(8)
    chatty = f"touch chatty; while echo {mark}; do sleep 0.2; done"
    silent = f"touch silent; exec >&- 2>&-; while sleep 1; do : {mark}; done"
    starts = f"from subprocess import Popen, run; Popen({chatty!r}, shell=True); "
    starts += f"Popen({silent!r}, shell=True, start_new_session=True); "
    starts += "run('until test -e chatty -a -e silent; do sleep 0.1; done', shell=True)"
    command = [*WHEELYARD, "build", "--matrix", project_matrix(tmp_path, project(starts))]
    run(*([*command, "--no-sandbox"] if kernel == "no-sandbox" else [*on_kernel(kernel), *command])).ok()
    assert [process for process in psutil.process_iter(["cmdline"]) if mark in str(process.info["cmdline"])] == []


@pytest.mark.parametrize("hang", ["while echo busy; do sleep 0.1; done", "exec >&- 2>&-; sleep 1000"])
def test_a_program_is_stopped_at_its_limit(hang):
    assert processes.run(["sh", "-c", hang], env=os.environ, timeout=0.2).timed_out


def test_a_build_that_passes_its_timeout_stays_missing(tmp_path):
    assert "raise the recipe's `timeout`" in failure(tmp_path, project("import time; time.sleep(1000)"), timeout="1s")
    assert [path.suffix for path in tmp_path.glob("built/demo-*")] == [".unfinished"]


@pytest.mark.parametrize("options", [[], ["--no-sandbox"]], ids=["sandbox", "no-sandbox"])
@pytest.mark.parametrize(
    "edit", ["open(header, 'a').write('//')", "run(f'echo // >> {header}', shell=True, check=True)"]
)
def test_a_build_that_patches_torch_patches_only_its_own_copy(tmp_path, edit, options):
    built(
        tmp_path / "patching",
        project(f"{HEADER}; from subprocess import run; {edit}; assert open(header).read()"),
        *options,
    )
    built(tmp_path / "next", project(UNTOUCHED))


def test_a_damaged_cache_is_not_blamed_on_the_package(tmp_path, context):
    built(tmp_path / "first", project(HEADER))
    for compiled in context.cache.root.glob("bytecode/torch-2.10.0+cu130-*/torch/__init__.cpython-312.pyc"):
        compiled.write_bytes(compiled.read_bytes()[:40])
    assert "a compiled Python file in the cache is damaged" in build(tmp_path / "second", project(HEADER)).ok().stderr


@pytest.mark.parametrize("manifest", ["{}", "[1]"])
def test_an_environment_with_a_false_manifest_is_made_again(context, manifest):
    path = conda_programs("damaged", ["which"], context).with_name("wheelyard-manifest.json")
    path.write_text(manifest)
    conda_programs("damaged", ["which"], context)
    assert "bin/which" in path.read_text()


def test_our_own_python_keeps_the_folder_of_its_library(tmp_path, monkeypatch):
    write_files(tmp_path, {"lib/libpython3.99.so.1.0": "", "cuda/libcudart.so.13": ""})
    script = f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = "{tmp_path}/lib" ] && exec "{sys.executable}" "$@"'
    write_files(tmp_path, {"python": script}).joinpath("python").chmod(0o755)
    start = f"import sys; sys.executable = {str(tmp_path / 'python')!r}; from wheelyard.cli import main; main()"
    matrix = project_matrix(tmp_path, project(""))
    run(
        sys.executable,
        "-c",
        start,
        "build",
        "--matrix",
        matrix,
        env={"LD_LIBRARY_PATH": f"{tmp_path}/cuda:{tmp_path}/lib"},
    ).ok()


def test_the_cache_is_freed_only_as_far_as_a_running_build_allows(tmp_path):
    files = {f"{name}/file": "x" * 10_000 for name in ("environments/one", "downloads/one", "work/killed", "runs/one")}
    root = write_files(tmp_path / "wheelyard-cache", files | {"objects/projects/one": "x", "objects/mine": "x"})
    env = {"WHEELYARD_CACHE": str(tmp_path), "WHEELYARD_COMPILER_CACHE": ""}

    def left(*options):
        ran = run(*WHEELYARD, "cache", "--json", *options, env=env).ok()
        return [name for name, size in ran.json["sizes"].items() if size > 0], ran.json["in_use"]

    assert left("--clean")[0] == ["toolchains", "sources", "work", "objects", "runs"]
    hold = "from wheelyard.system.cache import Cache\n"
    hold += "with Cache.from_environment().scratch() as one: (one / 'mine').touch(); input()"
    with subprocess.Popen([sys.executable, "-c", hold], env=os.environ | env, stdin=subprocess.PIPE) as build:
        (mine,) = wait_until(lambda: list(root.glob("work/*/mine")))
        parts, in_use = left("--clean")
        assert {"toolchains", "sources"} <= set(parts) & set(in_use)
        assert mine.exists()
        build.communicate(b"\n")
    assert left("--clean") == (["objects", "runs"], [])
    assert left("--clean", "objects", "runs") == ([], [])
    assert Path(root, "objects/mine").exists()
