"""wheelyard itself, installed outside the checkout."""

import shutil
import sys

import pytest
from support.builds import MODULE, plain_setup, project_matrix
from support.commands import REPOSITORY, git_repository, run
from uv import find_uv_bin


def from_sdist(checkout):
    run(find_uv_bin(), "build", "--quiet", cwd=checkout).ok()  # the wheel is built from the sdist
    return next(checkout.glob("dist/*.whl"))


def from_git(checkout):
    git_repository(checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [from_sdist, from_git])
def test_init_and_release_work(tmp_path, package):
    checkout, venv = tmp_path / "checkout", tmp_path / "venv"
    shutil.copytree(
        REPOSITORY,
        checkout,
        symlinks=True,
        ignore=shutil.ignore_patterns(".git", ".venv", ".nox", ".*_cache", "wheelhouse", "built", "dist"),
    )
    run(find_uv_bin(), "venv", "--python", sys.executable, venv).ok()
    run(find_uv_bin(), "pip", "install", "-p", venv, "-c", checkout / "scripts/constraints.txt", package(checkout)).ok()
    shutil.rmtree(checkout)

    run(venv / "bin/wheelyard", "init", "--github").ok()
    assert "file://" in (tmp_path / "scripts/requirements.txt").read_text()
    assert (
        run(venv / "bin/wheelyard", "plan", "--json")
        .ok()
        .json["jobs"][0]["recipe"]
        .startswith("transformer-engine-torch")
    )
    project_matrix(tmp_path, {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE})
    assert "pip install demo==1.0" in run(venv / "bin/wheelyard", "release").ok().stdout
    assert "demo-1.0" in (tmp_path / "wheelhouse/cu130/torch2.10/simple/demo/index.html").read_text()
