"""A test that takes `location` or `store` runs on a folder and on a real MinIO.

With --stores=github,gitea, which is slower, it runs on a stand-in for GitHub and on a real Gitea.
"""

from itertools import count
from unittest import mock

import pytest
from support.clock import Clock
from support.gitea import gitea_server, installed_gitea
from support.github import GitHub
from support.minio import Proxy, client_for, minio_server, new_public_bucket
from support.servers import serving
from support.stores import keys_at

from wheelyard.store.github import api, branch, files, uploads
from wheelyard.store.kinds import open_store


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_server(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture(scope="session")
def s3(minio):
    return client_for(minio)


@pytest.fixture(autouse=True)
def _empty_cache(minio, gitea_program, own_cache):
    """After the servers' programs, whose downloads stay in the user's cache."""


@pytest.fixture
def bucket(minio, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    return new_public_bucket(s3)


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    with Proxy(minio).serving() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def github(tmp_path, monkeypatch):
    with GitHub(tmp_path / "github").serving() as github:
        use(github, monkeypatch)
        yield github


@pytest.fixture
def repository(github):
    return github.new_repository()


@pytest.fixture
def clock():
    with Clock().installed() as clock:
        yield clock


@pytest.fixture(scope="session")
def gitea_program():
    return installed_gitea()


@pytest.fixture(scope="session")
def gitea_for_all(gitea_program):
    with gitea_server(gitea_program) as gitea:
        yield gitea


@pytest.fixture
def gitea(gitea_for_all, monkeypatch):
    use(gitea_for_all, monkeypatch)
    return gitea_for_all


def use(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    # Only the tests of the limits wait for them, by a clock of their own.
    monkeypatch.setattr(api, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(files, "SECONDS_TO_CREATE", 3)
    monkeypatch.setattr(uploads, "MOST_CREATIONS", {3600: 10**6})


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        metafunc.parametrize("kind", metafunc.config.getoption("stores").split(","))


@pytest.fixture
def repositories():
    """By their locations."""
    return {}


@pytest.fixture
def new_location(kind, request, tmp_path, repositories):
    numbers = count()

    def new_location():
        if kind in {"github", "gitea"}:
            repository = request.getfixturevalue(kind).new_repository()
            repositories[repository.location] = repository
            return repository.location
        top = tmp_path / "the störe" if kind == "folder" else f"s3://{request.getfixturevalue('bucket')}/a/b"
        return f"{top}{next(numbers) or ''}"

    return new_location


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture
def store(location, repositories):
    return keys_at(location, repositories.get(location))


@pytest.fixture
def site(location, kind):
    """The URL at which the store is served. A repository is served by `serve`, which shows each change at once."""
    if kind == "s3":
        yield open_store(location).hosting.url
    else:
        with mock.patch.object(branch, "_FRESH_SECONDS", 0.5), serving(location) as url:
            yield url
