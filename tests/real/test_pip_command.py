"""The command that we print, against a main index that tempts pip to compile or to replace torch."""

import sys
from pathlib import Path

import pytest
from support.commands import run
from support.environments import main_index_variables
from support.servers import FakeIndex, serving
from support.stores import publish
from support.wheels import CELL, add_built_wheel, job_for, sdist_bytes, write_wheel

from wheelyard.pages.instructions import pip_command
from wheelyard.store.folder import FolderStore


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    root = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", root).ok()
    return root


@pytest.fixture
def install(venv, tmp_path):
    job = job_for(pythons=(f"3.{sys.version_info.minor}",))
    add_built_wheel("built", job, requires=["torch==2.11.*", "helper"])
    publish(Path("built"), [job], FolderStore(tmp_path / "store"))
    with FakeIndex() as main, serving(tmp_path / "store") as url:
        for name in ("torch-2.9.0", "torch-2.11.0", "torch-2.11.1", "helper-1.0"):
            main.add(f"{name}-py3-none-any.whl", write_wheel("main", f"{name}-py3-none-any.whl").read_bytes())
        for name in ("demo-1.0", "demo-2.0", "helper-2.0"):
            main.add(f"{name}.tar.gz", sdist_bytes(name, {"setup.py": "raise SystemExit('compiling')"}))
        env = main_index_variables(main.url)

        def install(torch):
            def shell(line):
                return run("sh", "-c", f'. "$0/bin/activate" && {line}', venv, env=env)

            shell("pip uninstall -y demo helper torch").ok()
            if torch:
                shell(f"pip install torch=={torch}").ok()
            status = shell(pip_command(CELL, job.recipe.usage, url)).status
            assert not [path for path, _ in main.requests if path.endswith(".tar.gz")]
            return status, shell("pip freeze").stdout.split()

        yield install


@pytest.mark.parametrize(("before", "after"), [("2.11.0", "2.11.0"), (None, "2.11.1")])
def test_it_takes_our_wheel_and_keeps_torch(install, before, after):
    assert install(before) == (0, ["demo==1.0+cu130torch2.11", "helper==1.0", f"torch=={after}"])


def test_on_the_wrong_channel_it_changes_nothing(install):
    assert install("2.9.0") == (1, ["torch==2.9.0"])
