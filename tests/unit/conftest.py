"""These tests download nothing, and need no compiler."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pypi_simple
import pytest

from wheelyard.model.errors import ProgramError
from wheelyard.model.text import GB
from wheelyard.plan import resolution


@pytest.fixture(autouse=True)
def _empty_cache_and_no_registry(own_cache, monkeypatch):
    def unreachable(*arguments):
        raise ProgramError("asking conda-forge", "these tests have no network")

    monkeypatch.setattr(pypi_simple, "PYPI_SIMPLE_ENDPOINT", "http://127.0.0.1:1/simple/")
    monkeypatch.setattr(resolution, "solve", unreachable)


@pytest.fixture(autouse=True)
def _room_for_downloads(monkeypatch):
    """A build first asks for room for a torch, which these tests never fetch."""
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100 * GB))


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    return lambda: dict(line.split("=", 1) for line in Path("output").read_text().splitlines())
