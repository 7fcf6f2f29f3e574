"""A package that builds against another of the matrix."""

import sys
from pathlib import Path

import pytest
from support.builds import APP_PROJECT, BASE_PROJECT, small_torch, write_matrix
from support.commands import run, wheelyard, write_files
from support.minio import client_for, minio_server

PACKAGES = {
    "app": {"versions": "1.0", "source": {"path": "app"}},
    "base": {"versions": "1.0", "source": {"path": "base"}},
}


@pytest.fixture(autouse=True)
def _projects(tmp_path):
    write_files("app", APP_PROJECT)
    write_files("base", BASE_PROJECT)
    write_matrix(tmp_path, PACKAGES, **small_torch())


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path, monkeypatch):
    if request.param == "folder":
        yield "wheelhouse"
        return
    with minio_server(tmp_path) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        client_for(url).create_bucket(Bucket="private")
        yield "s3://private/wheels"


def test_one_release_publishes_both_though_the_matrix_lists_the_dependent_first(location):
    summary = wheelyard("release", "--store", location, "--json").ok().json
    base, app = summary["built"]
    assert [wheel["result"] for wheel in summary["published"]] == ["published", "published"]
    assert app["toolchain"]["built_with"] == base["filename"]


def test_when_the_need_fails_the_dependent_stays_missing():
    Path("base/module.cpp").write_text("#include <absent.h>")
    ran = wheelyard("release", "--json")
    assert (ran.status, [cell["package"] for cell in ran.json["failed"]]) == (1, ["base"])
    assert ran.json["blocked"][0]["reason"].startswith("it needs base 1.0, which failed: the build failed")
    assert [cell["state"] for cell in wheelyard("plan", "--json").json["cells"]] == ["missing", "failed"]
    assert not Path("wheelhouse/records/app").exists()


def test_a_nox_session_builds_what_its_job_needs():
    wheelyard("init", "--github", "--source=git+https://example.invalid/w@abc").ok()
    session = ["scripts/nox", "-s", "wheel(app-1.0-cu130torch2.10-x86_64)", "--", "--out=wheels"]
    run(*session, env={"WHEELYARD_PYTHON": sys.executable}).ok()
    assert sorted(wheel.name[:8] for wheel in Path("wheels").glob("*.whl")) == ["app-1.0+", "base-1.0"]
