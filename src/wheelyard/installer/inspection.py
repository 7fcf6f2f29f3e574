"""Describes a user's environment: its Python, torch, system and GPUs."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.installer.gpu_detection import Gpu, find_gpus
from wheelyard.model.cpus import cpu_level_of
from wheelyard.model.errors import InputError

_TIMEOUT_SECONDS = 300
_NO_METADATA = "none"  # the installer of a torch that is only on the path


@dataclass(frozen=True)
class InstalledTorch:
    version: str = ""
    cuda: str | None = None
    rocm: str | None = None
    cxx11_abi: bool = True
    folder: str = ""  # that it is imported from
    loaded_libraries: Sequence[str] = ()  # once it is imported
    error: str | None = None  # why it cannot be imported

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    requires: list[str]
    build_tag: str | None
    installer: str
    folder: str
    libraries: list[str]
    cpu_level: str | None = None  # that our wheel states


@dataclass(frozen=True)
class Environment:
    interpreter: str
    python: str
    system: str
    arch: str
    glibc: str | None
    site_packages: str
    user_site: str | None
    pip_version: str | None
    is_ngc: bool
    torch: InstalledTorch | None
    distributions: dict[str, Distribution]  # by normalised name
    copies: dict[str, list[Distribution]]  # of the distributions that are installed more than once
    gpus: tuple[Gpu, ...]
    driver: str | None
    cpu_level: str | None = None

    def satisfies(self, requirement: Requirement) -> bool:
        """Returns whether a version that the requirement allows is installed."""
        installed = self.distributions.get(canonicalize_name(requirement.name))
        return bool(installed and requirement.specifier.contains(installed.version, prereleases=True))


class Obstacle(NamedTuple):
    """Something about an environment that no choice of wheel can get round."""

    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.problem}. {self.fix}"


def read_environment(python: str | None, imports_torch: bool = True) -> Environment:
    """Inspects the environment of this Python, or else of the `python` that the user's shell would run.

    Nothing is written there, not even bytecode.
    """
    interpreter = find_interpreter(python)
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        command = [interpreter, "-B", str(Path(__file__).with_name("inspection_script.py")), str(answer)]
        if not imports_torch:
            command.append("--no-torch")
        output = _output_of(command)
        if not answer.exists():
            reason = output.splitlines()[-1] if output else "it gave no answer"
            raise InputError(f"{interpreter} is not a working Python 3.8 or later ({reason}); name one with --python")
        facts = json.loads(answer.read_bytes())
    by_name = _by_name([Distribution(**fields) for fields in facts.pop("distributions")])
    torch = None
    if torch_fields := facts.pop("torch"):
        torch = InstalledTorch(**torch_fields)
        by_name["torch"] = _imported_first(by_name.get("torch", []), torch)
    gpus, driver = find_gpus(facts.pop("driver"), _output_of)
    return Environment(
        interpreter=interpreter,
        torch=torch,
        distributions={name: copies[0] for name, copies in by_name.items()},
        copies={name: copies for name, copies in by_name.items() if len(copies) > 1},
        gpus=gpus,
        driver=driver,
        cpu_level=read_cpu_level(),
        **facts,
    )


def obstacle_in_torch(environment: Environment) -> Obstacle | None:
    """Returns why no CUDA extension can be built for the environment's torch or installed beside it, or None."""
    torch = environment.torch
    if not torch:
        return Obstacle(f"{environment.interpreter} has no torch", "Install the one that you want first")
    if torch.error:
        return Obstacle(f"torch is installed but cannot be imported ({torch.error})", "Reinstall torch first")
    if torch.rocm:
        return Obstacle(
            f"torch {torch.version} is a ROCm build, and these wheels are for CUDA", "Use the package's ROCm build"
        )
    if not torch.cuda:
        return Obstacle(f"torch {torch.version} is a CPU-only build", "Install a CUDA build")
    if environment.distributions["torch"].installer == _NO_METADATA:
        return Obstacle(
            f"torch {torch.version} in {torch.folder} is on Python's path, but is not installed", "Install it with pip"
        )
    return None


def _imported_first(copies: list[Distribution], torch: InstalledTorch) -> list[Distribution]:
    """Sorts torch's distributions so that the one which Python imports comes first.

    A leftover dist-info may be listed before the true one, and a source tree on the path has none.
    """

    def mismatches(copy: Distribution) -> tuple[bool, bool]:
        return copy.folder != torch.folder, not torch.version.startswith(copy.version)

    if not copies or (not torch.error and all(mismatches(copy) == (True, True) for copy in copies)):
        copies = [*copies, Distribution("torch", torch.version, [], None, _NO_METADATA, torch.folder, [])]
    return sorted(copies, key=mismatches)


def _by_name(distributions: list[Distribution]) -> dict[str, list[Distribution]]:
    """Groups distributions by name in the order of the path, so that the first of each group is the one imported."""
    unique = {(copy.name, copy.version, copy.folder): copy for copy in distributions}
    by_name: dict[str, list[Distribution]] = {}
    for copy in unique.values():
        by_name.setdefault(canonicalize_name(copy.name), []).append(copy)
    return by_name


def find_interpreter(python: str | None) -> str:
    if python is None:
        return shutil.which("python") or shutil.which("python3") or sys.executable
    interpreter = shutil.which(os.fspath(Path(python, "bin", "python")) if Path(python).is_dir() else python)
    if not interpreter:
        raise InputError(f"--python {python} is neither a program nor an environment's folder")
    return str(Path(interpreter).absolute())


def read_cpu_level() -> str | None:
    """Returns this CPU's x86-64 level, or None on any other CPU and where Linux does not say."""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        return next((cpu_level_of(line.split()) for line in lines if line.startswith("flags")), None)
    return None


def _output_of(command: list[str]) -> str:
    """Returns a command's output, or why it could not run.

    It avoids system.processes, which needs Linux, so that other systems get as far as their error message.
    """
    try:
        process = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return process.stdout + process.stderr
