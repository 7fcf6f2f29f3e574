"""These tests use the real toolchain, torch, pip and uv. Only downloads stay in the user's cache."""

import pytest

from wheelyard.environments.toolchains import toolchain_for
from wheelyard.model.sources import Mirrors
from wheelyard.platforms.table import known_platforms
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context


@pytest.fixture(scope="module", autouse=True)
def context(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path_factory.mktemp("objects")))
        yield Context(Cache.from_environment(), Mirrors())


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def toolchain(context):
    return toolchain_for(known_platforms().toolkits["13.0"], "x86_64", (), context)
