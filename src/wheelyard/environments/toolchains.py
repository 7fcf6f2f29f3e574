"""Installs nvcc, gcc and a glibc 2.28 sysroot from conda-forge. The machine's own compilers and CUDA are never used."""

import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from wheelyard.environments.conda import CondaEnvironment, conda_environment, is_cached
from wheelyard.environments.venvs import Venv
from wheelyard.jobs.targets import CONDA_SUBDIRS, CondaSpec, PinnedWheel, Target
from wheelyard.launcher import reads
from wheelyard.model.errors import MachineError
from wheelyard.model.libraries import NVIDIA_LIBRARY
from wheelyard.model.text import digest_of
from wheelyard.model.urls import PackageIndexes
from wheelyard.sources.downloads import download
from wheelyard.sources.indexes import files_in, indexes_in, pypi_url
from wheelyard.system.cache import Cache
from wheelyard.system.files import write_whole, written_aside
from wheelyard.system.processes import Context

# Raise this when `_finish` or reads.c changes, so that cached toolchains are made again.
_REVISION = 3
_CUDA_TARGETS = {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}

# Since gcc 13, <iostream> leaves it to libstdc++ to set up std::cout. Older libraries expect each user to.
_STREAMS = """\
#include <ios>
namespace std { __attribute__((visibility("hidden"))) void ios_base_library_init() {} }
static std::ios_base::Init streams;
"""
# nvcc finds its headers and libraries from the path that it was started by, and `bin/nvcc` is the launcher.
REAL_NVCC = "real/nvcc"
_ASSEMBLER_PROGRAMS = ("ptxas", "nvlink")  # an older nvlink refuses what a newer ptxas made
_PROGRAMS = ("bin2c", "crt", "cudafe++", "cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")


@dataclass(frozen=True)
class Toolchain:
    environment: CondaEnvironment
    arch: str
    assembler: PinnedWheel | None

    @property
    def prefix(self) -> Path:
        return self.environment.prefix

    @property
    def cuda_target(self) -> Path:
        """The folder with the toolkit's `include` and `lib`."""
        return self.prefix / "targets" / _CUDA_TARGETS[self.arch]

    @property
    def digest(self) -> str:
        """A digest of every package, since cicc, ptxas and the sysroot can each change without nvcc."""
        return digest_of([_REVISION, self.environment.packages, self.assembler])

    @property
    def versions(self) -> dict[str, str]:
        platform = CONDA_SUBDIRS[self.arch]
        packages = {"nvcc": "cuda-nvcc", "gcc": f"gcc_impl_{platform}", "glibc": f"sysroot_{platform}"}
        versions = {name: self.environment.version_of(package) for name, package in packages.items()}
        return versions | {"ptxas": self.assembler.version if self.assembler else versions["nvcc"]}

    def program(self, name: str) -> Path:
        """Returns the path of one of gcc's or binutils' programs."""
        return _program(self.prefix, self.arch, name)


def has_toolchain(target: Target, cache: Cache) -> bool:
    return is_cached(_spec(target), cache)


def toolchain_for(target: Target, context: Context) -> Toolchain:
    environment = conda_environment(_spec(target), context, lambda prefix: _finish(prefix, target, context))
    return Toolchain(environment, target.arch, target.assembler)


def _spec(target: Target) -> CondaSpec:
    """Returns the toolchain's spec, under a name that changes with what `_finish` adds to the environment."""
    additions = digest_of([_REVISION, target.libstdcxx, target.assembler])
    return replace(target.toolchain, name=f"{target.toolchain.name}-{additions[:4]}")


def _program(prefix: Path, arch: str, name: str) -> Path:
    return prefix / "bin" / f"{arch}-conda-linux-gnu-{name}"


def _finish(prefix: Path, target: Target, context: Context) -> None:
    _make_manylinux(prefix, target, context)
    if target.assembler:
        _replace_assembler(prefix, target.assembler, context)
    folder = prefix / reads.LIBRARY_FOLDER
    folder.mkdir()
    source = Path(reads.__file__).with_suffix(".c")
    arguments = ["-O2", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", str(source), "-ldl", "-o", reads.LIBRARY]
    _run_program([_program(prefix, target.arch, "gcc"), *arguments], folder, prefix, context)


def _run_program(command: Sequence[str | Path], folder: Path, prefix: Path, context: Context) -> None:
    context.run("preparing the toolchain", command, cwd=folder, env={"PATH": str(prefix / "bin")}, blameless=True)


def _replace_assembler(prefix: Path, wheel: PinnedWheel, context: Context) -> None:
    """Replaces the toolkit's ptxas and nvlink with those of NVIDIA's wheel.

    The front end and headers stay the toolkit's, so the compiled code needs no later runtime, nor its PTX a later
    driver.
    """
    # The wheel is known by its hash, so any index may serve it.
    places = (indexes_in(context), PackageIndexes((pypi_url(context.mirrors),)))
    files = (file for indexes in places for file in files_in(indexes, wheel.project, context.mirrors))
    file = next((file for file in files if file.sha256 == wheel.sha256), None)
    if not file:
        raise MachineError(
            f"the index has no {wheel.project} {wheel.version} with the hash {wheel.sha256}, which has the ptxas that "
            "this toolchain needs. Check the matrix's `mirrors`"
        )
    with zipfile.ZipFile(download(file, context)) as archive:
        for member in map(PurePosixPath, archive.namelist()):
            if member.name in _ASSEMBLER_PROGRAMS:
                with written_aside(prefix / "bin" / member.name) as partial:
                    partial.write_bytes(archive.read(str(member)))
                    partial.chmod(0o755)


def _make_manylinux(prefix: Path, target: Target, context: Context) -> None:
    """Makes conda's gcc link as a manylinux image's does.

    As shipped, it puts its own folder in every RPATH, and binds to its own libstdc++, so that as little as
    `condition_variable::wait` needs a newer system than the wheel's tag promises. We link to the oldest libstdc++ that
    the tag allows, and take whatever is newer from the static library.
    """
    (specs,) = prefix.glob("lib/gcc/*/*/specs")
    escaped_folder = re.sub(r"[ %]", r"\\\g<0>", f"{prefix}/lib")  # the specs split a path at its spaces
    # Programs keep the RPATH, since a build may run one that it has just linked.
    rpath = b"%{!static:%{!shared:-rpath " + os.fsencode(escaped_folder) + b"}}"
    write_whole(specs, re.sub(rb"%\{!static:-rpath [^}]*\}", lambda match: rpath, specs.read_bytes()))

    folder = specs.parent
    oldest = conda_environment(target.libstdcxx, context)
    shutil.copyfile(oldest.prefix / "lib" / "libstdc++.so.6", folder / "libstdc++_manylinux.so")
    (folder / "streams.cpp").write_text(_STREAMS)
    compiler, archiver = _program(prefix, target.arch, "g++"), _program(prefix, target.arch, "ar")
    _run_program([compiler, "-O2", "-fPIC", "-c", "streams.cpp"], folder, prefix, context)
    _run_program([archiver, "rcsD", "libstdc++_streams.a", "streams.o"], folder, prefix, context)
    for link in list(prefix.glob("**/libstdc++.so")):
        write_whole(link, b"GROUP(-lstdc++_manylinux -lstdc++_streams -l:libstdc++.a)\n")


def make_cuda_home(home: Path, toolchain: Toolchain, venv: Venv) -> None:
    """Makes a CUDA_HOME with the usual layout, out of links into the toolchain and into torch's NVIDIA wheels.

    Where both have a file, the toolchain's wins: its headers are the ones that match nvcc.
    """
    roots = [toolchain.cuda_target, *sorted(venv.site_packages.glob("nvidia/*/"))]
    libraries = [path for root in roots for path in root.glob("lib/*") if path.name != "cmake"]
    libraries += [path for path in venv.outside_libraries if NVIDIA_LIBRARY.match(path.name)]
    _link_into(home / "include", (path for root in roots for path in root.glob("include/*")))
    _link_into(home / "lib64", libraries)
    for library in sorted((home / "lib64").glob("lib*.so.*")):
        _link(library.with_name(library.name.partition(".so.")[0] + ".so"), library)
    programs = toolchain.prefix / "bin"
    _link_into(home / "bin", (programs / name for name in _PROGRAMS if (programs / name).exists()))
    _link_into((home / REAL_NVCC).parent, (programs / name for name in ("nvcc", "nvcc.profile", "crt")))
    _link(home / "lib", home / "lib64")
    _link(home / "nvvm", toolchain.prefix / "nvvm")
    # meson insists on this folder, and once it exists nvcc takes it for its top.
    _link_into(
        home / "targets" / toolchain.cuda_target.name, (home / name for name in ("bin", "include", "lib", "nvvm"))
    )


def _link_into(folder: Path, paths: Iterable[Path]) -> None:
    folder.mkdir(parents=True)
    for path in paths:
        if path.name not in {"__init__.py", "__pycache__"}:
            _link(folder / path.name, path)


def _link(link: Path, target: Path) -> None:
    if not link.is_symlink():
        link.symlink_to(target)
