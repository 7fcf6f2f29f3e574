"""Copies the torch of a user's environment into a build environment, so that the build cannot change the original.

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
    *(f"share/cmake/{name}" for name in ("ATen", "Caffe2", "Torch")),
)
_NEWER_THAN_THE_SYSTEMS = {"libstdc++.so.6", "libgcc_s.so.1"}


def copy_torch(environment: Environment, venv: Venv, left_out: Set[str], cache: Cache) -> tuple[list[str], list[str]]:
    """Gives `venv` the environment's torch, and its own builds, such as NGC's torchvision, except those in `left_out`.

    Returns the names of the distributions that make up torch, and a pin for each of the others.
    """
    assert environment.torch
    parts, pins = [], []
    for name, distribution in environment.distributions.items():
        is_part = PART_OF_TORCH.match(name)
        is_wanted = is_part or (name not in left_out and is_own_build(distribution))
        if is_wanted and _link_distribution(distribution, venv.site_packages):
            if is_part:
                parts.append(name)
            else:
                pins.append(f"{name}=={distribution.version}")
    copies = cache.root / "torches" / str(torch_id_of(environment))
    with cache.lock(f"torch-{copies.name}"):
        for place, source in _files_of(environment.torch).items():
            if ".so" in source.name or source.stat().st_size > _LARGEST_COPIED:
                _link(source, venv.site_packages / place)
            else:
                _copy(source, copies / place, venv.site_packages / place)
    _link_outside_libraries(environment, venv.outside)
    return parts, pins


def linked_folders(venv: Venv) -> list[Path]:
    """Returns the folders that the environment's links lead into. A library may load others that lie beside it."""
    folders = set()
    for top, _, names in os.walk(venv.root):
        if Path(top) != venv.python.parent:
            paths = (Path(top, name) for name in names)
            folders |= {path.readlink().parent for path in paths if path.is_symlink()}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def is_own_build(distribution: Distribution) -> bool:
    """Returns whether this is a build that PyPI lacks, or has only for another torch."""
    needs_torch = any(re.match(r"torch(?![\w.-])(?!.*extra)", text) for text in distribution.requires)
    return "+" in distribution.version or (needs_torch and bool(distribution.libraries))


def _link_distribution(distribution: Distribution, site_packages: Path) -> bool:
    """Installs a distribution as links to its files. Returns False if it has no RECORD that lists them."""
    project = canonicalize_name(distribution.name)
    candidates = metadata.distributions(name=distribution.name, path=[distribution.folder])
    installed = next(candidate for candidate in candidates if candidate.version == distribution.version)
    if project == "torch":
        names = []  # its files are copied by their folders
    elif installed.read_text("RECORD"):
        names = [str(file) for file in installed.files or () if _is_package_file(file)]
    else:
        return False
    for name in names:
        _link(Path(distribution.folder, name), site_packages / name)
    texts = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "RECORD": "".join(f'"{name}",,\n' for name in names),
    }
    dist_info = site_packages / f"{project.replace('-', '_')}-{distribution.version}.dist-info"
    dist_info.mkdir()
    for name, text in texts.items():
        (dist_info / name).write_text(text or "", encoding="utf-8")
    return True


def _is_package_file(file: metadata.PackagePath) -> bool:
    is_outside = file.is_absolute() or ".." in file.parts
    return not (is_outside or "__pycache__" in file.parts or file.parts[0].endswith(".dist-info"))


def _files_of(torch: InstalledTorch) -> dict[Path, Path]:
    """Returns torch's files, each by the path that it has in PyPI's wheel."""
    trees = {Path(name): Path(torch.folder, name) for name in _TORCH_PACKAGES}
    prefix = Path(torch.folder, "torch/lib/libtorch_cpu.so").resolve().parent.parent
    for name in _IN_CONDAS_PREFIX:
        if not Path(torch.folder, "torch", name).exists():
            trees[Path("torch", name)] = prefix / name
    files = dict(trees)  # some are single files
    for place, tree in trees.items():
        for top, folders, names in os.walk(tree, followlinks=True):
            folders[:] = set(folders) - {"__pycache__"}
            folder = place / os.path.relpath(top, tree)
            files |= {folder / name: Path(top, name) for name in names}
    return {place: source for place, source in files.items() if source.is_file()}


def _copy(source: Path, cached: Path, target: Path) -> None:
    """Hard-links `target` to a cached copy of `source`. Ten thousand links come and go much quicker than files."""
    original = source.stat()
    is_current = False
    with suppress(FileNotFoundError):
        copy = cached.stat()
        is_current = (copy.st_size, copy.st_mtime_ns) == (original.st_size, original.st_mtime_ns)
    if not is_current:
        with written_aside(cached) as partial:
            shutil.copy2(source, partial)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.hardlink_to(cached)


def _link(source: Path, target: Path) -> None:
    """Links a file, and never a folder: through a link to a folder, an uninstall would delete the user's files."""
    if source.is_file() and not target.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(source.resolve())


def _link_outside_libraries(environment: Environment, outside: Path) -> None:
    """Links into `outside` the libraries that torch loads from outside site-packages, however it finds them."""
    assert environment.torch
    sites = {environment.torch.folder, *(distribution.folder for distribution in environment.distributions.values())}
    loaded = [
        path
        for path in map(Path, environment.torch.loaded_libraries)
        if _must_accompany_torch(path.name) and not any(path.resolve().is_relative_to(site) for site in sites)
    ]
    for path in loaded:
        _link(path, outside / path.name)
    # A library may be asked for under another of its names, and torch loads some of NVIDIA's only when it needs them.
    real_paths = {path.resolve() for path in loaded}
    nvidia_folders = {path.parent for path in loaded if NVIDIA_LIBRARY.match(path.name)}
    for folder in dict.fromkeys(path.parent for path in loaded):
        for path in folder.glob("lib*.so*"):
            if path.resolve() in real_paths or (folder in nvidia_folders and NVIDIA_LIBRARY.match(path.name)):
                _link(path, outside / path.name)


def _must_accompany_torch(library: str) -> bool:
    if library in DRIVER_LIBRARIES or not library.startswith("lib") or library.startswith(("libpython", "libnss")):
        return False
    return library in _NEWER_THAN_THE_SYSTEMS or not (is_manylinux_library(library) or TORCH_LIBRARY.match(library))


def requirements_of_torch(environment: Environment, parts: Iterable[str]) -> list[str]:
    """Returns torch's requirements, less its extras and the `parts` that were copied with it."""
    requires = environment.distributions["torch"].requires
    copied = set(parts)
    return [
        text for text in requires if canonicalize_name(Requirement(text).name) not in copied and "extra" not in text
    ]
