import pytest
from support.servers import FakeIndex


@pytest.fixture(autouse=True)
def _own_cache_and_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("WHEELYARD_COMPILER_CACHE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def index():
    with FakeIndex() as server:
        yield server
