import os
from functools import cache
from unittest import mock

import botocore.session
import pytest
from support.minio import AWS_VARIABLES
from support.servers import FakeIndex

from wheelyard.sources.indexes import files_of


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, default=2, help="rounds of 16 publishers at once")
    parser.addoption("--stores", default="folder,s3", help="the kinds of store to test: also github and gitea")
    parser.addoption("--seeds", type=int, default=2, help="random projects to build, change and build again")
    parser.addoption("--all-combinations", action="store_true", help="run each printed command with every installer")


@pytest.fixture(scope="session", autouse=True)
def _no_cloud_and_a_known_git_user():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name in [name for name in os.environ if name.startswith(("GITHUB_", "ACTIONS_"))]:
            patch.delenv(name)
        for name, value in (AWS_VARIABLES | {"GITHUB_SERVER_URL": "http://127.0.0.1:1"}).items():
            patch.setenv(name, value)
        patch.setenv("WHEELYARD_PREBUILT", "none")  # the usual sources are public hosts
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("WHEELYARD_COMPILER_CACHE", raising=False)


@pytest.fixture
def index():
    files_of.cache_clear()  # an earlier test's server may have had the same port
    with FakeIndex() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _one_botocore_loader():
    """Otherwise each of hundreds of clients would parse S3's service model again."""
    with mock.patch.object(botocore.session, "create_loader", cache(botocore.session.create_loader)):
        yield
