"""uv, with small wheels from an index on loopback."""

import shutil
import sys
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import run
from support.wheels import sdist_bytes, write_wheel

from wheelyard.builder.advice import SetupScript, advice_for
from wheelyard.diagnose.blame import blame
from wheelyard.environments.venvs import Venv
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

NAME = "demo-1.0-py3-none-any.whl"


@pytest.fixture
def install(index, tmp_path):
    url = index.url.replace("//", "//me:hunter2@")
    context = Context(Cache.from_environment(), Mirrors(pypi=url))

    def install(folder, index_url=url, name="demo", **options):
        venv = Venv.create(tmp_path / folder, Path(sys.executable), context)
        venv.install("installing", [name], [index_url], replace(context, mirrors=Mirrors(pypi=index_url)), **options)
        return venv

    return install


@pytest.mark.parametrize("name", ["demo.py", "demo-1.0.dist-info/RECORD", "demo-1.0.dist-info/WHEEL"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("x")], ids=["lost", "cut"])
def test_a_damaged_download_is_fetched_again(index, install, name, damage):
    index.add(NAME, write_wheel("wheels", NAME, {"demo.py": "ANSWER = 42"}).read_bytes())
    install("one")
    damage(next((Cache.from_environment().root / "uv").glob(f"archive-*/*/{name}")))
    assert (install("two").site_packages / "demo.py").read_text() == "ANSWER = 42"


def test_a_requirement_with_no_wheel_is_not_built_without_consent(index, install):
    index.add("demo-1.0.tar.gz", sdist_bytes("demo-1.0", {"setup.py": f"open({str(Path('ran').absolute())!r}, 'w')"}))
    with pytest.raises(ProgramError) as refusal:
        install("one")
    assert "`pure_sdists:`" in advice_for(blame(refusal.value), "installing torch", SetupScript())
    assert f"Basic {b64encode(b'me:hunter2').decode()}" in index.authorizations
    assert not Path("ran").exists()


def test_uv_never_runs_the_pth_file_of_a_package_that_it_has_installed(index, install):
    code = f"import os; os.mkdir({str(Path('ran').absolute())!r})"
    index.add(NAME, write_wheel("wheels", NAME, {"demo.pth": code}).read_bytes())
    venv, context = install("one"), Context(Cache.from_environment(), Mirrors())
    shutil.rmtree(context.cache.root / "uv")  # where it keeps what it knows of each Python
    venv.install("installing", ["demo"], [index.url], context)
    assert not Path("ran").exists()
    run(venv.python, "-c", "").ok()
    assert Path("ran").exists()


def test_a_proxy_gets_its_password(index, install, monkeypatch):
    for name in ("NO_PROXY", "no_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", index.root.replace("http://", "proxied:secret@"))
    with pytest.raises(ProgramError):
        install("one", "http://127.0.0.1:1/simple")
    assert index.requests[0][0] == "http://127.0.0.1:1/simple/demo/"
    assert f"Basic {b64encode(b'proxied:secret').decode()}" in index.authorizations


@pytest.mark.parametrize("status", [401, 403])
def test_a_mirror_that_refuses_is_not_the_cells_fault_and_is_not_named(index, install, status):
    index.status = status
    with pytest.raises(ProgramError) as failure:
        install("one", name="torch")
    assert isinstance(blame(failure.value), MachineError)
    assert "127.0.0.1" not in failure.value.output


def test_a_requirement_that_does_not_exist_is_the_cells_fault(install):
    with pytest.raises(ProgramError) as failure:
        install("one")
    assert isinstance(blame(failure.value), CellError)
