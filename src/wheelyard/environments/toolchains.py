"""nvcc, gcc and a glibc 2.28 sysroot from conda-forge. The machine's own compilers and CUDA are never used."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.environments.conda import CondaEnvironment, conda_environment, is_cached
from wheelyard.model.digests import digest_of
from wheelyard.platforms.table import Toolkit, known_platforms
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context
from wheelyard.system.files import write_whole

# Raise this when `_make_manylinux` changes, so that cached toolchains are made again.
_REVISION = 2
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_CUDA_TARGETS = {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}

# Since gcc 13, <iostream> leaves it to libstdc++ to set up std::cout. Older libraries expect each user to.
_STREAMS = """\
#include <ios>
namespace std { __attribute__((visibility("hidden"))) void ios_base_library_init() {} }
static std::ios_base::Init streams;
"""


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
        platform = _CONDA_PLATFORMS[self.arch]
        packages = {"nvcc": "cuda-nvcc", "gcc": f"gcc_impl_{platform}", "glibc": f"sysroot_{platform}"}
        return {name: self.environment.version_of(package) for name, package in packages.items()}

    def program(self, name: str) -> Path:
        """One of gcc's or binutils' programs."""
        return _program(self.prefix, self.arch, name)


def has_toolchain(toolkit: Toolkit, arch: str, extras: Sequence[str], cache: Cache) -> bool:
    return is_cached(_name(toolkit), _specs(toolkit, arch, extras), cache)


def toolchain_for(toolkit: Toolkit, arch: str, extras: Sequence[str], context: Context) -> Toolchain:
    environment = conda_environment(
        _name(toolkit), _specs(toolkit, arch, extras), context, lambda prefix: _make_manylinux(prefix, arch, context)
    )
    return Toolchain(environment, arch)


def _name(toolkit: Toolkit) -> str:
    return f"cuda{toolkit.version}-r{_REVISION}"


def _specs(toolkit: Toolkit, arch: str, extras: Sequence[str]) -> list[str]:
    platform = _CONDA_PLATFORMS[arch]
    return [
        f"cuda-version {toolkit.version}.*",
        "cuda-nvcc",
        "cuda-cudart-dev",
        "cuda-driver-dev",
        f"gxx_{platform} {toolkit.gcc}.*",
        f"sysroot_{platform} {known_platforms().manylinux.glibc}.*",
        "ccache >=4.11",
        "make",
        "ninja",
        *extras,
    ]


def _program(prefix: Path, arch: str, name: str) -> Path:
    return prefix / "bin" / f"{arch}-conda-linux-gnu-{name}"


def _make_manylinux(prefix: Path, arch: str, context: Context) -> None:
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
    oldest = conda_environment("libstdcxx", [f"libstdcxx-ng {known_platforms().manylinux.libstdcxx}.*"], context)
    shutil.copyfile(oldest.prefix / "lib" / "libstdc++.so.6", folder / "libstdc++_manylinux.so")
    (folder / "streams.cpp").write_text(_STREAMS)
    for command in (
        [_program(prefix, arch, "g++"), "-O2", "-fPIC", "-c", "streams.cpp"],
        [_program(prefix, arch, "ar"), "rcsD", "libstdc++_streams.a", "streams.o"],
    ):
        env = {"PATH": str(prefix / "bin")}
        context.run("preparing the toolchain", [*map(str, command)], cwd=folder, env=env, blameless=True)
    for link in list(prefix.glob("**/libstdc++.so")):
        write_whole(link, b"GROUP(-lstdc++_manylinux -lstdc++_streams -l:libstdc++.a)\n")
