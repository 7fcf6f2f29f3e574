"""A user's environment: its Python, torch, system and GPUs."""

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

from packaging.utils import canonicalize_name

from wheelyard.model.cpus import cpu_level_of
from wheelyard.model.errors import InputError

_SECONDS = 300
NO_METADATA = "none"  # the installer of a torch that is only on the path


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
class Gpu:
    name: str
    capability: str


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
    copies: dict[str, list[Distribution]]  # of those that are there more than once
    gpus: tuple[Gpu, ...]
    driver: str | None
    cpu_level: str | None = None


class Obstacle(NamedTuple):
    """Something about an environment that no choice of wheel can get round."""

    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.problem}. {self.fix}"


def read_environment(python: str | None, imports_torch: bool = True) -> Environment:
    """By default, that of the `python` which the user's shell would run. It writes nothing there, not even bytecode."""
    interpreter = find_interpreter(python)
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        script, options = Path(__file__).with_name("inspection_script.py"), [] if imports_torch else ["--no-torch"]
        output = _output_of([interpreter, "-B", str(script), str(answer), *options])
        if not answer.exists():
            last = next(reversed(output.splitlines()), "it gave no answer")
            raise InputError(f"{interpreter} is not a working Python 3.8 or later ({last}); name one with --python")
        facts = json.loads(answer.read_bytes())
    torch = facts["torch"] and InstalledTorch(**facts["torch"])
    copies = _by_name([Distribution(**one) for one in facts["distributions"]])
    if torch:
        copies["torch"] = _imported_first(copies.get("torch", []), torch)
    gpus, driver = _read_gpus()
    facts.update(torch=torch, distributions={name: found[0] for name, found in copies.items()})
    repeated = {name: found for name, found in copies.items() if len(found) > 1}
    return Environment(
        interpreter=interpreter, gpus=gpus, driver=driver, cpu_level=read_cpu_level(), copies=repeated, **facts
    )


def obstacle_in_torch(environment: Environment) -> Obstacle | None:
    """Why no CUDA extension can be built for its torch, or installed beside it."""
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
    if environment.distributions["torch"].installer == NO_METADATA:
        return Obstacle(
            f"torch {torch.version} in {torch.folder} is on Python's path, but is not installed", "Install it with pip"
        )
    return None


def _imported_first(found: list[Distribution], torch: InstalledTorch) -> list[Distribution]:
    """A leftover dist-info may be listed before the true one, and a source tree on the path has none."""

    def rank(one: Distribution) -> tuple[bool, bool]:
        return one.folder != torch.folder, not torch.version.startswith(one.version)

    if not found or (not torch.error and all(all(rank(one)) for one in found)):
        found = [*found, Distribution("torch", torch.version, [], None, NO_METADATA, torch.folder, [])]
    return sorted(found, key=rank)


def _by_name(distributions: list[Distribution]) -> dict[str, list[Distribution]]:
    """Of several with one name, the first on the path is the one that is imported."""
    found: dict[str, list[Distribution]] = {}
    for one in {(one.name, one.version, one.folder): one for one in distributions}.values():
        found.setdefault(canonicalize_name(one.name), []).append(one)
    return found


def find_interpreter(python: str | None) -> str:
    if python is None:
        return shutil.which("python") or shutil.which("python3") or sys.executable
    found = shutil.which(os.fspath(Path(python, "bin", "python")) if Path(python).is_dir() else python)
    if not found:
        raise InputError(f"--python {python} is neither a program nor an environment's folder")
    return str(Path(found).absolute())


def read_cpu_level() -> str | None:
    """None on any CPU but x86-64, and where Linux does not say."""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        return next((cpu_level_of(line.split()) for line in lines if line.startswith("flags")), None)
    return None


def _read_gpus() -> tuple[tuple[Gpu, ...], str | None]:
    """From nvidia-smi, which answers even when torch and the driver do not fit each other."""
    program = shutil.which("nvidia-smi") or shutil.which("/usr/lib/wsl/lib/nvidia-smi")
    query = ["--query-gpu=driver_version,compute_cap,name", "--format=csv,noheader"]
    rows = (
        [[part.strip() for part in line.split(",", 2)] for line in _output_of([program, *query]).splitlines()]
        if program
        else []
    )
    rows = [row for row in rows if len(row) == 3 and all(part.replace(".", "").isdigit() for part in row[:2])]
    return tuple(dict.fromkeys(Gpu(name, capability) for _, capability, name in rows)), rows[0][0] if rows else None


def _output_of(command: list[str]) -> str:
    """Not through system.processes, which needs Linux: other systems must get as far as their message."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stdout + done.stderr
