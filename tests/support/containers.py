"""podman with storage of its own, and images made here from conda-forge's glibc 2.28, shell and Python."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.commands import run, write_files
from wheelyard.environments.conda import conda_programs
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

_PACKAGES = ["bash", "coreutils", "grep", "tar", "which", "libstdcxx", "python 3.12.*", "pip", "python-build"]


def image_programs():
    """They stay in the cache, and a container must mount them; an image holds only glibc and links."""
    context = Context(Cache.from_environment(), Mirrors())
    return conda_programs("test-image", [*_PACKAGES, "sysroot_linux-64 2.28.*"], context).parent


def container_keys(image):
    prefix = image_programs()
    return {"engine": "podman", "image": image, "arguments": ["--pull=never", f"--volume={prefix}:{prefix}:ro"]}


def import_image(root, image, path="/usr/bin:/bin"):
    """Adds to what is in `root`."""
    prefix = image_programs()
    shutil.copytree(
        prefix / "x86_64-conda-linux-gnu/sysroot/lib64",
        root / "lib64",
        symlinks=True,
        ignore=shutil.ignore_patterns("*.a", "locale", "gconv"),
    )
    for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"):
        shutil.copy(prefix / "lib" / name, root / "lib64")
    for name in ("bin", "etc", "tmp", "usr", "opt/python"):
        (root / name).mkdir(parents=True, exist_ok=True)
    links = {"usr/bin": prefix / "bin", "usr/lib64": "/lib64"}
    links |= {"bin/sh": prefix / "bin/bash", "bin/bash": prefix / "bin/bash", "bin/true": prefix / "bin/true"}
    for name, target in (links | dict.fromkeys(["opt/python/cp39-cp39", "opt/python/cp312-cp312"], prefix)).items():
        (root / name).symlink_to(target)
    run("tar", "-C", root, "-cf", root.with_suffix(".tar"), ".").ok()
    run("podman", "import", "--change", f"ENV PATH={path}", root.with_suffix(".tar"), image).ok()


@contextmanager
def own_podman(folder):
    assert shutil.which("podman"), "these tests need podman and runc"
    settings = {
        "storage.conf": f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"',
        "containers.conf": '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        '[engine]\nruntime = "runc"',
    }
    write_files(folder, settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        patch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
        yield
        subprocess.run(["podman", "rmi", "--all", "--force"], check=True)
