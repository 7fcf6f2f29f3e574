"""For the tests that use the real toolchain, torch, pip and uv. Only downloads stay in the user's cache."""

from pathlib import Path

import pytest

from support.builds import python_prefix
from support.commands import run
from support.wheels import target_for
from wheelyard.environments.toolchains import toolchain_for
from wheelyard.environments.venvs import Venv
from wheelyard.model.urls import Mirrors
from wheelyard.sources.indexes import pypi_url
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context


@pytest.fixture(scope="module", autouse=True)
def context(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path_factory.mktemp("objects")))
        yield Context(Cache.from_environment(), Mirrors())


@pytest.fixture(scope="module")
def toolchain(context):
    return toolchain_for(target_for(), context)


@pytest.fixture
def library(toolchain, context):
    def library(code, *flags, name="lib.so", compiler="gcc"):
        Path("code.c").write_text(code)
        headers = python_prefix("3.12", context) / "include/python3.12"
        run(toolchain.program(compiler), "-shared", "-fPIC", f"-I{headers}", "code.c", "-o", name, "-L.", *flags).ok()
        return Path(name).read_bytes()

    return library


@pytest.fixture
def users_venv(context):
    with context.cache.scratch() as scratch:
        venv = Venv.create(scratch / "env", python_prefix("3.12", context) / "bin/python", context)
        venv.install("installing torch", ["torch==2.11.0", "pip", "numpy"], [pypi_url(context.mirrors)], context)
        yield venv
