"""A test that takes `location` or `store` runs on a folder and on a real MinIO."""

import pytest
from support.minio import Proxy, client_for, minio_server, new_public_bucket
from support.servers import serving

from wheelyard.store.kinds import open_store


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_server(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture(scope="session")
def s3(minio):
    return client_for(minio)


@pytest.fixture(autouse=True)
def _empty_cache(minio, own_cache):
    """After `minio`, whose download stays in the user's cache."""


@pytest.fixture
def bucket(minio, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    return new_public_bucket(s3)


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    with Proxy(minio).serving() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    return str(tmp_path / "the störe") if request.param == "folder" else f"s3://{request.getfixturevalue('bucket')}/a/b"


@pytest.fixture
def store(location):
    return open_store(location).records


@pytest.fixture
def site(store, location):
    """The URL at which the store is served."""
    if location.startswith("s3:"):
        yield open_store(location).hosting.url
    else:
        with serving(store.root) as url:
            yield url
