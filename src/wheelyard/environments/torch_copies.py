"""Gives a build environment the torch of a user's own, in a way that keeps the build from writing into that.

torch's Python files and headers are copied, since some builds patch them. Binaries and other packages are linked.
"""

import os
import re
import shutil
from collections.abc import Iterable, Set
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.environments.venvs import Venv
from wheelyard.installer.inspection import Distribution, Environment, InstalledTorch
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.model.libraries import (
    DRIVER_LIBRARIES,
    NVIDIA_LIBRARY,
    PART_OF_TORCH,
    TORCH_LIBRARY,
    is_manylinux_library,
)
from wheelyard.model.text import MB
from wheelyard.system.cache import Cache
from wheelyard.system.files import written_aside

_LARGEST_COPIED = 4 * MB
_TORCH_PACKAGES = ("torch", "torchgen", "functorch")
# conda keeps these at the top of the environment, and not in torch's folder.
_IN_CONDAS_PREFIX = (
    *(f"include/{name}" for name in ("ATen", "c10", "caffe2", "torch", "fmt", "gloo", "pybind11", "sleef.h")),
    *(f"share/cmake/{name}" for name in ("ATen", "Caffe2", "InstalledTorch")),
)
_NEWER_THAN_THE_SYSTEMS = {"libstdc++.so.6", "libgcc_s.so.1"}


def copy_torch(users: Environment, venv: Venv, left_out: Set[str], cache: Cache) -> tuple[list[str], list[str]]:
    """Also brings what the environment has in builds of its own, such as NGC's torchvision, but for `left_out`.

    Returns the names of the distributions that make up torch, and a pin for each of the others.
    """
    torch = users.torch
    assert torch
    parts, pins = [], []
    for name, distribution in users.distributions.items():
        if PART_OF_TORCH.match(name):
            parts += [name] if _link_distribution(distribution, venv.site_packages) else []
        elif name not in left_out and is_own_build(distribution):
            pins += [f"{name}=={distribution.version}"] if _link_distribution(distribution, venv.site_packages) else []
    copies = cache.root / "torches" / str(torch_id_of(users))
    with cache.lock(f"torch-{copies.name}"):
        for place, source in _files_of(torch).items():
            if ".so" in source.name or source.stat().st_size > _LARGEST_COPIED:
                _link(source, venv.site_packages / place)
            else:
                _copy(source, copies / place, venv.site_packages / place)
    _link_outside_libraries(users, venv.outside)
    return parts, pins


def linked_folders(venv: Venv) -> list[Path]:
    """Where its links lead. A library may load others that lie beside it."""
    paths = (
        Path(top, name) for top, _, names in os.walk(venv.root) for name in names if Path(top) != venv.python.parent
    )
    folders = {path.readlink().parent for path in paths if path.is_symlink()}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def is_own_build(distribution: Distribution) -> bool:
    """One that PyPI lacks, or has only for another torch."""
    needs_torch = any(re.match(r"torch(?![\w.-])(?!.*extra)", text) for text in distribution.requires)
    return "+" in distribution.version or (needs_torch and bool(distribution.libraries))


def _link_distribution(distribution: Distribution, site: Path) -> bool:
    """Returns whether it could, which takes a list of its files. torch's own are copied by their folders."""
    found = metadata.distributions(name=distribution.name, path=[distribution.folder])
    installed = next(one for one in found if one.version == distribution.version)
    is_torch = canonicalize_name(distribution.name) == "torch"
    if not (is_torch or installed.read_text("RECORD")):
        return False
    names = [
        str(file)
        for file in (() if is_torch else installed.files or ())
        if not (file.is_absolute() or {"..", "__pycache__"} & set(file.parts) or file.parts[0].endswith(".dist-info"))
    ]
    for name in names:
        _link(Path(distribution.folder, name), site / name)
    info = f"{canonicalize_name(distribution.name).replace('-', '_')}-{distribution.version}.dist-info"
    texts = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "RECORD": "".join(f'"{name}",,\n' for name in names),
    }
    (site / info).mkdir()
    for name, text in texts.items():
        (site / info / name).write_text(text or "", encoding="utf-8")
    return True


def _files_of(torch: InstalledTorch) -> dict[Path, Path]:
    """By their paths in site-packages, laid out as in PyPI's wheel."""
    trees = {Path(name): Path(torch.folder, name) for name in _TORCH_PACKAGES}
    prefix = Path(torch.folder, "torch/lib/libtorch_cpu.so").resolve().parent.parent
    trees |= {
        Path("torch", name): prefix / name
        for name in _IN_CONDAS_PREFIX
        if not Path(torch.folder, "torch", name).exists()
    }
    files = dict(trees)
    for place, tree in trees.items():
        for top, folders, names in os.walk(tree, followlinks=True):
            folders[:] = set(folders) - {"__pycache__"}
            folder = place / os.path.relpath(top, tree)
            files |= {folder / name: Path(top, name) for name in names}
    return {name: source for name, source in files.items() if source.is_file()}


def _copy(source: Path, kept: Path, target: Path) -> None:
    """Through a copy in the cache, as ten thousand hard links come and go much quicker than files."""
    wanted, is_current = source.stat(), False
    with suppress(FileNotFoundError):
        found = kept.stat()
        is_current = (found.st_size, found.st_mtime_ns) == (wanted.st_size, wanted.st_mtime_ns)
    if not is_current:
        with written_aside(kept) as partial:
            shutil.copy2(source, partial)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.hardlink_to(kept)


def _link(source: Path, target: Path) -> None:
    """File by file: through a link to a folder, an uninstall would delete the user's files."""
    if source.is_file() and not target.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(source.resolve())


def _link_outside_libraries(users: Environment, outside: Path) -> None:
    """The libraries that torch finds outside site-packages, by whatever means."""
    assert users.torch
    sites = {one.folder for one in users.distributions.values()} | {users.torch.folder}
    loaded = [
        path
        for path in map(Path, users.torch.loaded_libraries)
        if _is_torchs_own_choice(path.name) and not any(map(path.resolve().is_relative_to, sites))
    ]
    folders = list(dict.fromkeys(path.parent for path in loaded if NVIDIA_LIBRARY.match(path.name)))
    # A library may be asked for under another of its names, and torch loads some of NVIDIA's only when it needs them.
    files = set(map(Path.resolve, loaded))
    beside = (path for folder in dict.fromkeys(path.parent for path in loaded) for path in folder.glob("lib*.so*"))
    others = (
        one for one in beside if one.resolve() in files or (one.parent in folders and NVIDIA_LIBRARY.match(one.name))
    )
    for path in [*loaded, *others]:
        _link(path, outside / path.name)


def _is_torchs_own_choice(library: str) -> bool:
    if library in DRIVER_LIBRARIES or not library.startswith("lib") or library.startswith(("libpython", "libnss")):
        return False
    return library in _NEWER_THAN_THE_SYSTEMS or not (is_manylinux_library(library) or TORCH_LIBRARY.match(library))


def requirements_of_torch(users: Environment, parts: Iterable[str]) -> list[str]:
    """Those that were not copied with it."""
    requires = users.distributions["torch"].requires
    copied = set(parts)
    return [
        text for text in requires if canonicalize_name(Requirement(text).name) not in copied and "extra" not in text
    ]
