"""Real pip and uv, over HTTP."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import run, wheelyard
from support.stores import publish
from support.wheels import CELL, add_built_wheel, job_for, write_wheel
from uv import find_uv_bin

PYTHON = f"3.{sys.version_info.minor}"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_replace_and_yank(installer, location, store, site, index, tmp_path):
    index.add("torch-2.11.0-py3-none-any.whl", write_wheel("main", "torch-2.11.0-py3-none-any.whl").read_bytes())
    run(find_uv_bin(), "venv", "--python", sys.executable, "env").ok()
    program = {
        "pip": [sys.executable, "-m", "pip", "--isolated", "--python=env"],
        "uv": [find_uv_bin(), "--no-config", "pip"],
    }
    indexes = ["--index-url", index.url, "--extra-index-url", f"{site}/cu130/torch2.11/simple/", "--no-cache-dir"]

    def installed(*arguments):
        env = {"VIRTUAL_ENV": str(tmp_path / "env"), "PIP_CONFIG_FILE": os.devnull}
        run(*program[installer], "install", *indexes, *arguments, env=env).ok()
        return run(tmp_path / "env/bin/python", "-B", "-c", "import demo; print(demo.MARKER)").ok().stdout.strip()

    def release(marker, **changes):
        job = job_for(replace(CELL, python=PYTHON), **changes)
        record = add_built_wheel(marker, job, marker=marker)
        publish(Path(marker), [job], location)
        return record

    release("first")
    assert installed("demo==1.0") == "first"
    rebuilt = release("rebuilt", build_number=2)
    assert installed("--upgrade", "demo") == "rebuilt"
    wheelyard("yank", rebuilt.filename, "--reason=bad", "--store", location).ok()
    assert installed("--force-reinstall", "demo") == "first"
    assert installed("demo==1.0+cu130torch2.11.build.2") == "rebuilt"
