"""Real pip and uv, over HTTP."""

import os
import sys
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import run, wheelyard
from support.environments import main_index_variables, make_environment, torch_wheel, versions_in
from support.servers import serving_plainly
from support.stores import publish
from support.wheels import add_built_wheel, cell_with, job_for, write_wheel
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
        job = job_for(cell_with(python=PYTHON), **changes)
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


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_yanked_build_gives_way_to_a_live_one_of_its_version_and_stays_downloadable(installer, tmp_path):
    jobs = [job_for(cell_with(python=PYTHON), recipe={"label": False}, build_number=number) for number in (1, 2)]
    _, second = (add_built_wheel(f"b{job.build_number}", job, marker=str(job.build_number)) for job in jobs)
    for job in jobs:
        publish(Path(f"b{job.build_number}"), [job], "wheelhouse")
    wheelyard("yank", second.filename, "--reason=bad").ok()
    python = make_environment("env", pip=True) / "bin/python"
    install = (
        [python, "-m", "pip", "install"] if installer == "pip" else [find_uv_bin(), "pip", "install", "-p", python]
    )

    def installed(requirement, index):
        run(*install, "--no-deps", "--force-reinstall", requirement, env=main_index_variables(index)).ok()
        return run(python, "-B", "-c", "import demo; print(demo.MARKER)").ok().stdout.strip()

    with serving_plainly(tmp_path / "wheelhouse") as site:
        index = f"{site}/cu130/torch2.11/simple/"
        assert installed("demo==1.0", index) == "1"
        assert installed(f"demo @ {site}/files/{second.sha256}/{second.filename}", index) == "2"
        wheelyard("yank", second.filename, "--undo").ok()
        assert installed("demo==1.0", index) == "2"


def test_once_its_wheel_is_yanked_a_copied_line_warns_and_takes_no_namesake_and_the_script_refuses(index):
    stranger = write_wheel("main", "demo-1.0-py3-none-any.whl", {"demo/__init__.py": ""})
    index.add(stranger.name, stranger.read_bytes())
    write_matrix(Path(), {"demo": {"versions": "1.0"}}, python=PYTHON)
    record = add_built_wheel("built", job_for(cell_with(python=PYTHON)))
    (printed,) = wheelyard("publish", "--json").ok().json["install"]
    wheelyard("yank", record.filename, "--reason=bad").ok()
    environment = make_environment("env", torch_wheel("2.11.0", "13.0"), pip=True)
    variables = main_index_variables(index.url) | {"PATH": f"{environment}/bin:{os.defpath}"}
    assert "is yanked (bad)" in run("env/bin/python", "wheelhouse/install.py", "demo", env=variables).stderr
    assert versions_in("env") == ["torch-2.11.0"]
    assert "Reason for being yanked: bad" in run("sh", "-c", printed["command"], env=variables).ok().text
    assert versions_in("env") == ["demo-1.0+cu130torch2.11", "torch-2.11.0"]
