"""The folder in which one cell is built, and the variables that lead the build to it.

It shows Python, torch and the toolchain at the same relative paths in every build. That is what lets the compiler
cache serve one build's kernels to the next, and makes the output the same wherever the cache folder is.

    src/  home/  tmp/           the source, and scratch space
    bin/  cuda/                 the launcher under every compiler's name, and CUDA_HOME
    env, site, python, python-include, toolchain     links
    launcher/  state/           the launcher's code, and its settings and journal
    outbox/                     what the build adds to the compiler cache

The build can change all of it, so nothing in it is trusted afterwards. The environment lies beside it.
"""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from packaging.version import Version

from wheelyard import launcher
from wheelyard.builder.advice import CUDA_SWITCHES
from wheelyard.builder.compiler_cache import ObjectExchange
from wheelyard.builder.ptx_verdicts import PtxVerdicts
from wheelyard.builder.sources import SourceTree
from wheelyard.environments.python_paths import own_python_paths
from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.toolchains import REAL_NVCC, Toolchain, make_cuda_home
from wheelyard.environments.venvs import Venv
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.recipes import CORES, GPUS
from wheelyard.launcher.probing import EMPTY_CICC
from wheelyard.launcher.state import Settings
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.text import MB, digest_of
from wheelyard.model.usage import SITE_PACKAGES
from wheelyard.sources.facts import CXX20
from wheelyard.system.cache import OWNER_LOCK
from wheelyard.system.files import write_whole
from wheelyard.system.processes import own_python_variables
from wheelyard.system.resources import Limits
from wheelyard.wheels.repair import SOURCE_DATE_EPOCH

# What wheelyard, setup.py with torch imported, and the launchers hold beside the compilers.
BUILD_OVERHEAD = 600 * MB
_FIRST_SEEDED_NVCC = Version("13.0")
# Compressed machine code needs a driver for CUDA 12.4, and any CUDA 12 wheel may meet an older one.
_FIRST_COMPRESSING_CUDA = Version("13.0")
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_COMPILER_NAMES = {"gcc": "gcc", "cc": "gcc", "g++": "g++", "c++": "g++"}
# torch and many CMake projects put any cache that they find in front of the compiler, where it would keep
# placeholders and return stale objects. This stands in for one, and only runs the command.
_NO_CACHE = 'case "$1" in -*) exit 0 ;; esac; exec "$@"'
# It starts for every file, so it is spared the garbage collections during its imports and at its exit.
_ENTRY_POINT = """\
import gc, sys
gc.set_threshold(100_000)
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
from launcher.driver import main
status = main(sys.argv[1:])
gc.freeze()
sys.exit(status)
"""
_SETUPTOOLS_DEFAULTS = "[bdist_wheel]\ncompression = stored\n"  # the repaired wheel is compressed
# These replace the flags that each Python was configured with, which differ and would keep objects from being shared.
_HOST_FLAGS = "-O2 -DNDEBUG -fno-strict-overflow"
# torch refuses a target that it does not know. The launcher sets the real ones.
_MINORS_KNOWN_TO_TORCH = {"6.1", "7.5", "8.6", "8.9"}
# A recipe's `env` appends to these variables, and replaces any other.
_LIST_SEPARATORS = {
    **dict.fromkeys(["CFLAGS", "CXXFLAGS", "CMAKE_ARGS"], " "),
    **dict.fromkeys(["PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "CMAKE_PREFIX_PATH"], os.pathsep),
}


@dataclass(frozen=True)
class WholeBuild:
    """Compiles every file."""


@dataclass(frozen=True)
class Shard:
    """Compiles one slice of the files into the compiler cache, and makes no wheel."""

    number: int  # from 1
    count: int
    patterns: Sequence[str] | None = None  # if given, it compiles only the files that match


@dataclass(frozen=True)
class Probe:
    """Compiles all but the device code. Its wheel is good only for the checks, and for other probes."""


Scope = WholeBuild | Shard | Probe


@dataclass(frozen=True)
class Launch:
    """The options of one attempt at a build."""

    limits: Limits
    scope: Scope
    unity: int = 0
    interpreter: str = sys.executable  # the Python that runs the launcher
    assume_gpu: bool = False
    edits_installed_files: bool = False
    nvcc_flags: Sequence[str] = ()  # after the recipe's


@dataclass(frozen=True)
class Workspace:
    scratch: Path  # holds the workspace, and beside it what the build may not change
    job: BuildJob
    toolchain: Toolchain
    python: Path  # the prefix of the cell's Python
    venv: Venv
    source: SourceTree
    launch: Launch
    objects: ObjectExchange

    @staticmethod
    def root_in(scratch: Path) -> Path:
        return scratch / "build"

    @property
    def root(self) -> Path:
        return self.root_in(self.scratch)

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def output(self) -> Path:
        """Returns the folder in which the backend leaves its wheel."""
        return self.scratch / "raw"

    @property
    def verdicts(self) -> PtxVerdicts:
        return PtxVerdicts(self.job, self.source.kernels, self.objects)

    @property
    def sandbox(self) -> Sandbox:
        interpreter = self.launch.interpreter
        python = own_python_paths() if interpreter == sys.executable else [Path(interpreter).parent.parent]
        readable = [*self.venv.paths, self.toolchain.prefix, self.objects.folder, self.scratch / OWNER_LOCK, *python]
        writable = [self.root, self.output]
        if self.launch.edits_installed_files:
            writable.append(self.venv.site_packages)
        return Sandbox(writable, readable)

    def installed_files(self, is_sandboxed: bool) -> AbstractContextManager[None]:
        """Gives a run of the backend its own copy of the installed files, if it edits them or no sandbox stops it."""
        if is_sandboxed and not self.launch.edits_installed_files:
            return nullcontext()
        return self.venv.private_copy(with_libraries=is_sandboxed)

    def lay_out(self, torch_version: str) -> None:
        self.output.mkdir()
        for name in ("bin", "home", "tmp", "state"):
            (self.root / name).mkdir()
        (self.root / "home/.pydistutils.cfg").write_text(_SETUPTOOLS_DEFAULTS)
        for target, name in self._links():
            (self.root / name).symlink_to(target)
        make_cuda_home(self.root / "cuda", self.toolchain, self.venv)
        if isinstance(self.launch.scope, Probe):
            self._replace_cicc()
        for name in _BINUTILS:
            (self.root / "bin" / name).symlink_to(self.toolchain.program(name))
        if self.launch.assume_gpu:
            script = resources.files(__package__) / "assumed_gpu_script.py"
            write_whole(self.venv.site_packages / "sitecustomize.py", script.read_bytes())
        self._install_launcher()
        (self.state / "sources.json").write_text(json.dumps(self.source.files))
        self._settings(torch_version).save(self.state / "settings.json")

    def _links(self) -> list[tuple[Path, str]]:
        (headers,) = self.python.glob("include/python3*")
        return [
            (self.venv.site_packages, "site"),
            (self.venv.root, "env"),
            (headers, "python-include"),
            (self.python, "python"),
            (self.toolchain.prefix, "toolchain"),
        ]

    def _replace_cicc(self) -> None:
        nvvm = self.root / "cuda/nvvm"
        nvvm.unlink()
        write_whole(nvvm / "bin/cicc", EMPTY_CICC.encode())
        (nvvm / "bin/cicc").chmod(0o755)
        (nvvm / "libdevice").symlink_to(self.toolchain.prefix / "nvvm/libdevice")

    def _install_launcher(self) -> None:
        shutil.copytree(Path(launcher.__file__).parent, self.root / "launcher")
        (self.root / "launch.py").write_text(_ENTRY_POINT)
        shims = {f"bin/{name}": tool for name, tool in _COMPILER_NAMES.items()}
        shims |= {f"bin/{self.toolchain.program(name).name}": tool for name, tool in _COMPILER_NAMES.items()}
        shims |= {"cuda/bin/nvcc": "nvcc"}
        python = [self.launch.interpreter, "-I", "-S", "-X", "utf8"]
        if self.launch.interpreter == sys.executable and (variables := own_python_variables()):
            python = ["env", *(f"{name}={value}" for name, value in variables.items()), *python]
        start = [*python, str(self.root / "launch.py"), str(self.state / "settings.json")]
        scripts = {name: f'exec {shlex.join([*start, tool])} "$@"' for name, tool in shims.items()}
        scripts |= dict.fromkeys(["bin/ccache", "bin/sccache"], _NO_CACHE)
        for name, script in scripts.items():
            (self.root / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
            (self.root / name).chmod(0o755)

    def _settings(self, torch_version: str) -> Settings:
        recipe, launch = self.job.recipe, self.launch
        is_probe = isinstance(launch.scope, Probe)
        shard = launch.scope if isinstance(launch.scope, Shard) else None
        gpus = [self.job.gpus[0].removesuffix("+PTX")] if is_probe else self.job.gpus
        claims = self.verdicts.claims()
        content = self.source.kernels.digest if self.source.kernels else self.job.source.identity
        compilers = {tool: f"toolchain/bin/{self.toolchain.program(tool).name}" for tool in ("gcc", "g++")}
        own_flags = [recipe.cxx_flags, recipe.nvcc_flags, recipe.env, recipe.config_settings]
        last_includes = ["cuda/include", "cuda/include/cccl"]
        if recipe.conda_requires:
            last_includes.append("toolchain/include")
        return Settings(
            workspace=str(self.root),
            compilers=compilers | {"nvcc": f"cuda/{REAL_NVCC}"},
            toolchain=self.toolchain.digest,
            torch=f"{torch_version} {self.job.channel.label}",
            source=digest_of([self.job.version, content, recipe.digest]),
            project=recipe.distribution,
            cache=str(self.objects.folder),
            offered=list(map(str, self.objects.offered)),
            path=f"{self.root / 'bin'}{os.pathsep}{os.defpath}",
            aliases=[[str(target), name] for target, name in self._links()],
            last_includes=last_includes,
            gpus=[f"{gpu.nvcc_name}+PTX" if gpu.ptx else gpu.nvcc_name for gpu in map(parse_gpu, gpus)],
            shared_ptx=[[parse_gpu(gpu).nvcc_name for gpu in group] for group in claims.shared_ptx],
            torch_free_kernels=claims.torch_free_kernels,
            claimed_files=None if claims.files is None else list(claims.files),
            cxx_standard=self.job.target.cxx_standard,
            names_cxx20=self.source.script.names_cxx20 or bool(CXX20.search(str(own_flags))),
            compress=Version(self.job.channel.cuda) >= _FIRST_COMPRESSING_CUDA,
            seeded_nvcc=Version(self.job.target.toolkit) >= _FIRST_SEEDED_NVCC,
            cxx_flags=list(recipe.cxx_flags),
            nvcc_flags=[*recipe.nvcc_flags, *launch.nvcc_flags],
            cpu_level=recipe.usage.cpu_level,
            debug=recipe.debug,
            unity=launch.unity,
            shard=[shard.number, shard.count] if shard else None,
            only=list(shard.patterns) if shard and shard.patterns else None,
            probe=is_probe,
            probe_exclude=list(recipe.probe_exclude),
            cores=launch.limits.cores,
            memory=max(launch.limits.memory - BUILD_OVERHEAD, 1),
            estimate=recipe.memory,
            history=digest_of([self.job.version, self.job.object_set, is_probe]),
            owner_lock=str(self.scratch / OWNER_LOCK),
        )


def build_variables(workspace: Workspace, cores: int) -> dict[str, str]:
    """Returns the build's whole environment. It runs a stranger's code, so it inherits no variable of ours."""
    root, job = workspace.root, workspace.job
    programs = [root / "bin", root / "cuda/bin", workspace.venv.python.parent, workspace.toolchain.prefix / "bin"]
    targets = [parse_gpu(gpu) for gpu in job.gpus]
    capabilities = dict.fromkeys(
        target.capability if target.capability in _MINORS_KNOWN_TO_TORCH else f"{target.major}.0" for target in targets
    )
    cmake_targets = ";".join(capability.replace(".", "") for capability in capabilities)
    paths = {
        "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        # scikit-build-core's own has a random name, which would change the key of each file with a generated header.
        "SKBUILD_BUILD_DIR": str(root / "tmp" / "build"),
        "VIRTUAL_ENV": str(workspace.venv.root),
        "LIBRARY_PATH": f"{root / 'cuda/lib64'}{os.pathsep}{root / 'cuda/lib64/stubs'}",
        "CMAKE_PREFIX_PATH": f"{root / 'site/torch/share/cmake'}{os.pathsep}{root / 'toolchain'}",
        "GIT_CEILING_DIRECTORIES": str(root),
    }
    if library_path := workspace.venv.library_path:
        paths["LD_LIBRARY_PATH"] = os.pathsep.join(library_path)
    paths |= dict.fromkeys(
        ["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CUDNN_PATH", "NCCL_HOME"], str(root / "cuda")
    )
    # Bare names, as these are split at spaces.
    compilers = {"CC": "gcc", "CXX": "g++", "PYTORCH_NVCC": "nvcc", "CUDACXX": "nvcc", "CUDAHOSTCXX": "g++", "AR": "ar"}
    compilers |= {
        "LDSHARED": "gcc -shared",
        "LDCXXSHARED": "g++ -shared",
        "CFLAGS": _HOST_FLAGS,
        "CXXFLAGS": _HOST_FLAGS,
    }
    defaults = dict.fromkeys(CUDA_SWITCHES, "1") | {
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONHASHSEED": "0",
        "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
        "SETUPTOOLS_SCM_PRETEND_VERSION": job.version,
        "CUDA_VISIBLE_DEVICES": "",
        "TORCH_CUDA_ARCH_LIST": ";".join(capabilities),
        "CUDAARCHS": cmake_targets,
        # A build RPATH would leave the length of this folder's name in the library.
        "CMAKE_ARGS": f"-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_CUDA_ARCHITECTURES={cmake_targets}",
    }
    variables = paths | compilers | defaults | workspace.source.script.forcing_variables
    for name, value in job.recipe.env.items():
        value = value.replace(GPUS, defaults["TORCH_CUDA_ARCH_LIST"]).replace(CORES, str(cores))
        value = value.replace(SITE_PACKAGES, str(root / "site"))
        if name in _LIST_SEPARATORS and name in variables:
            variables[name] += _LIST_SEPARATORS[name] + value
        else:
            variables[name] = value
    # The launcher's gate decides how many of these really run.
    return variables | {"MAX_JOBS": str(cores), "CMAKE_BUILD_PARALLEL_LEVEL": str(cores)}
