"""nvcc, gcc and a glibc 2.28 sysroot from conda-forge. The machine's own compilers and CUDA are never used."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.environments.conda import CondaEnvironment, conda_environment, is_cached
from wheelyard.environments.venvs import Venv
from wheelyard.model.libraries import NVIDIA_LIBRARY
from wheelyard.model.targets import CONDA_SUBDIRS, CondaSpec, Target
from wheelyard.model.text import digest_of
from wheelyard.system.cache import Cache
from wheelyard.system.files import write_whole
from wheelyard.system.processes import Context

# Raise this when `_make_manylinux` changes, so that cached toolchains are made again.
_REVISION = 2
_CUDA_TARGETS = {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}

# Since gcc 13, <iostream> leaves it to libstdc++ to set up std::cout. Older libraries expect each user to.
_STREAMS = """\
#include <ios>
namespace std { __attribute__((visibility("hidden"))) void ios_base_library_init() {} }
static std::ios_base::Init streams;
"""
# nvcc finds its headers and libraries from the path that it was started by, and `bin/nvcc` is the launcher.
REAL_NVCC = "real/nvcc"
_PROGRAMS = ("bin2c", "crt", "cudafe++", "cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")


@dataclass(frozen=True)
class Toolchain:
    environment: CondaEnvironment
    arch: str

    @property
    def prefix(self) -> Path:
        return self.environment.prefix

    @property
    def cuda_target(self) -> Path:
        """The folder with the toolkit's `include` and `lib`."""
        return self.prefix / "targets" / _CUDA_TARGETS[self.arch]

    @property
    def digest(self) -> str:
        """Of every package, since cicc, ptxas and the sysroot can each change without nvcc."""
        return digest_of([_REVISION, self.environment.packages])

    @property
    def versions(self) -> dict[str, str]:
        platform = CONDA_SUBDIRS[self.arch]
        packages = {"nvcc": "cuda-nvcc", "gcc": f"gcc_impl_{platform}", "glibc": f"sysroot_{platform}"}
        return {name: self.environment.version_of(package) for name, package in packages.items()}

    def program(self, name: str) -> Path:
        """One of gcc's or binutils' programs."""
        return _program(self.prefix, self.arch, name)


def has_toolchain(target: Target, cache: Cache) -> bool:
    return is_cached(_spec(target), cache)


def toolchain_for(target: Target, context: Context) -> Toolchain:
    environment = conda_environment(_spec(target), context, lambda prefix: _make_manylinux(prefix, target, context))
    return Toolchain(environment, target.arch)


def _spec(target: Target) -> CondaSpec:
    """Its name also stands for what `_make_manylinux` adds."""
    return replace(target.toolchain, name=f"{target.toolchain.name}-{digest_of([_REVISION, target.libstdcxx])[:4]}")


def _program(prefix: Path, arch: str, name: str) -> Path:
    return prefix / "bin" / f"{arch}-conda-linux-gnu-{name}"


def _make_manylinux(prefix: Path, target: Target, context: Context) -> None:
    """Make conda's gcc link as a manylinux image's does.

    As shipped, it puts its own folder in every RPATH, and binds to its own libstdc++, so that as little as
    `condition_variable::wait` needs a newer system than the wheel's tag promises. We link to the oldest libstdc++ that
    the tag allows, and take whatever is newer from the static library.
    """
    (specs,) = prefix.glob("lib/gcc/*/*/specs")
    # Programs keep it: a build may run one that it has just linked. The specs split a path at its spaces.
    rpath = b"%{!static:%{!shared:-rpath " + os.fsencode(re.sub(r"[ %]", r"\\\g<0>", f"{prefix}/lib")) + b"}}"
    write_whole(specs, re.sub(rb"%\{!static:-rpath [^}]*\}", lambda match: rpath, specs.read_bytes()))

    folder = specs.parent
    oldest = conda_environment(target.libstdcxx, context)
    shutil.copyfile(oldest.prefix / "lib" / "libstdc++.so.6", folder / "libstdc++_manylinux.so")
    (folder / "streams.cpp").write_text(_STREAMS)
    for command in (
        [_program(prefix, target.arch, "g++"), "-O2", "-fPIC", "-c", "streams.cpp"],
        [_program(prefix, target.arch, "ar"), "rcsD", "libstdc++_streams.a", "streams.o"],
    ):
        env = {"PATH": str(prefix / "bin")}
        context.run("preparing the toolchain", [*map(str, command)], cwd=folder, env=env, blameless=True)
    for link in list(prefix.glob("**/libstdc++.so")):
        write_whole(link, b"GROUP(-lstdc++_manylinux -lstdc++_streams -l:libstdc++.a)\n")


def make_cuda_home(home: Path, toolchain: Toolchain, venv: Venv) -> None:
    """A CUDA_HOME with the usual layout, made of links into the toolchain and into torch's NVIDIA wheels.

    Where both have a file, the toolchain's wins: its headers are the ones that match nvcc.
    """
    roots = [toolchain.cuda_target, *sorted(venv.site_packages.glob("nvidia/*/"))]
    libraries = [path for root in roots for path in root.glob("lib/*") if path.name != "cmake"]
    libraries += [path for path in venv.outside_libraries if NVIDIA_LIBRARY.match(path.name)]
    _merge(home / "include", (path for root in roots for path in root.glob("include/*")))
    _merge(home / "lib64", libraries)
    for library in sorted((home / "lib64").glob("lib*.so.*")):
        _link(library.with_name(library.name.partition(".so.")[0] + ".so"), library)
    programs = toolchain.prefix / "bin"
    _merge(home / "bin", (programs / name for name in _PROGRAMS if (programs / name).exists()))
    _merge((home / REAL_NVCC).parent, (programs / name for name in ("nvcc", "nvcc.profile", "crt")))
    _link(home / "lib", home / "lib64")
    _link(home / "nvvm", toolchain.prefix / "nvvm")
    # meson insists on this folder, and once it exists nvcc takes it for its top.
    _merge(home / "targets" / toolchain.cuda_target.name, (home / name for name in ("bin", "include", "lib", "nvvm")))


def _merge(folder: Path, paths: Iterable[Path]) -> None:
    folder.mkdir(parents=True)
    for path in paths:
        if path.name not in {"__init__.py", "__pycache__"}:
            _link(folder / path.name, path)


def _link(link: Path, target: Path) -> None:
    if not link.is_symlink():
        link.symlink_to(target)
