"""cibuildwheel under podman, in an image made here from conda-forge's glibc 2.28, shell and Python."""

import subprocess
from pathlib import Path

import pytest
from support.builds import KERNEL, MODULE, build, built, project_matrix, python_prefix, torch_setup
from support.commands import WHEELYARD, run, wait_until
from support.containers import container_keys, import_image, own_podman
from support.hostile import hostile_package

from wheelyard.environments.venvs import Venv
from wheelyard.model.urls import Mirrors
from wheelyard.sources.indexes import pypi_url
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

IMAGE = "localhost/wheelyard-test:1"
CONTEXT = Context(Cache.from_environment(), Mirrors())


@pytest.fixture(scope="module", autouse=True)
def _podman(tmp_path_factory):
    folder = tmp_path_factory.mktemp("podman")
    with own_podman(folder):
        import_image(folder / "rootfs", IMAGE)
        yield


def test_the_container_builds_the_same_bytes_without_seeing_the_host(tmp_path, monkeypatch):
    before = f"""import os, torch
        if os.path.exists("/opt/python/cp39-cp39"):
            assert not os.path.exists("/host") and not os.path.exists({str(tmp_path)!r})
            assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
            assert os.path.isfile(torch.__cached__), "it lacks the shared bytecode"
            print("inside the container")"""
    setup = torch_setup(["module.cpp", "kernel.cu"], before=before).replace(
        'name="demo",', 'name="demo", setup_requires=["six"],'
    )
    files = {"setup.py": setup, "module.cpp": MODULE, "kernel.cu": KERNEL}
    monkeypatch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path.with_name("objects")))
    record = built(tmp_path, files, real_torch=True, builder="cibuildwheel", container=container_keys(IMAGE))
    assert "inside the container" in next(tmp_path.glob("built/logs/*")).read_text()
    assert (record["gpu_code"]["cubins"], record["cost"]["cuda_files_compiled"]) == (["9.0"], 1)
    assert run("podman", "ps", "--all", "--quiet").ok().stdout == ""

    with CONTEXT.cache.scratch() as scratch:
        venv = Venv.create(scratch / "env", python_prefix("3.12", CONTEXT) / "bin/python", CONTEXT)
        venv.install("installing", [(tmp_path / "built" / record["filename"]).as_uri()], [pypi_url(Mirrors())], CONTEXT)
        run(venv.python, "-c", "import demo").ok()

    native = built(
        tmp_path, files, "--builder=native", real_torch=True, builder="cibuildwheel", container=container_keys(IMAGE)
    )
    assert (native["sha256"], native["cost"]["files_from_cache"]) == (record["sha256"], 2)


def test_a_package_gets_no_further_in_the_container(tmp_path, monkeypatch):
    """Its matrix even asks for the host's network, which counts only once a build is allowed one."""
    keys = container_keys(IMAGE)
    keys["arguments"] += ["--network", "host"]
    monkeypatch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path / "objects"))
    with hostile_package(tmp_path, Context(Cache.from_environment(), Mirrors()), library=None) as hostile:
        hostile.keys = {"builder": "cibuildwheel", "container": keys}
        hostile.run("release").ok()
        assert "escaped: over_tcp." in hostile.run("release", "--rebuild", "--allow-network").text.replace("\n", ".")


def test_a_missing_image_is_the_machines_fault(tmp_path):
    ran = build(tmp_path, {"setup.py": ""}, "--builder=cibuildwheel", container=container_keys("localhost/absent:1"))
    assert ran.status == 1
    assert "the container did not start" in ran.stdout
    assert not list(Path("built").glob("*.json"))


def test_a_stopped_build_leaves_no_container(tmp_path):
    files = {"setup.py": "import time; time.sleep(600)"}
    matrix = project_matrix(tmp_path, files, builder="cibuildwheel", container=container_keys(IMAGE))
    with subprocess.Popen([*WHEELYARD, "build", "--matrix", matrix]) as building:
        wait_until(lambda: run("podman", "ps", "--quiet").stdout or building.poll() is not None)
        building.terminate()
    assert building.returncode == 143
    assert run("podman", "ps", "--all", "--quiet").ok().stdout == ""
