"""Describes the machine that a wheel must fit, from the environment and from the user's flags."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelyard.installer.inspection import Environment, Obstacle, obstacle_in_torch
from wheelyard.installer.torch_identity import origin_of_torch, torch_id_of
from wheelyard.model.axes import as_version
from wheelyard.model.channels import Channel, TorchRelease, cuda_tag
from wheelyard.model.errors import InputError, NoFitError
from wheelyard.model.libraries import MANYLINUX_GLIBC
from wheelyard.model.platforms import known_platforms
from wheelyard.model.reports import Finding


@dataclass(frozen=True)
class Machine:
    python: str
    arch: str
    torch: str | None  # None: there is no torch yet, and any will do
    cuda: str | None
    capabilities: tuple[str, ...]
    driver: str | None
    cpu_level: str | None = None  # None: it is not known
    unusable_torch: str | None = None  # why only a wheel that needs no torch can fit
    foreign_torch: str | None = None  # why no release's wheel fits this torch
    find_torch_id: Callable[[], str | None] = lambda: None  # it may have to hash gigabytes

    @property
    def has_odd_torch(self) -> bool:
        return bool(self.foreign_torch or self.unusable_torch)

    @property
    def channel(self) -> Channel | None:
        """Returns the channel of its torch release and CUDA, or None while either is still open."""
        return Channel(self.cuda, TorchRelease(self.torch)) if self.torch and self.cuda else None


def machine_of(environment: Environment, stated: Mapping[str, str], dry_run: bool) -> Machine:
    """Combines the environment with the flags in `stated`. Only in a dry run may a flag contradict it."""
    torch = environment.torch
    is_elsewhere = dry_run and {"torch", "cuda"} <= stated.keys()
    system_obstacle = _obstacle_in_system(environment)
    if system_obstacle and not is_elsewhere:
        raise NoFitError(str(system_obstacle))
    detected = {"python": environment.python, "arch": environment.arch}
    if torch and torch.cuda:
        detected.update(torch=torch.minor, cuda=torch.cuda)
    contradicted = [name for name in detected if name in stated and stated[name] != detected[name]]
    if contradicted and not dry_run:
        name = contradicted[0]
        raise InputError(
            f"{name} {stated[name]} was asked for, but {environment.interpreter} has {detected[name]}. "
            "Leave the flag out, or add --dry-run to see the command for that other machine"
        )
    if "gpu" in stated:
        capabilities = tuple(stated["gpu"].split(","))
        driver = None
    else:
        capabilities = tuple(dict.fromkeys(gpu.capability for gpu in environment.gpus))
        driver = environment.driver
    facts = {**detected, **stated}
    obstacle = obstacle_in(environment)
    machine = Machine(
        facts["python"],
        facts["arch"],
        facts.get("torch"),
        facts.get("cuda"),
        capabilities,
        driver,
        cpu_level=None if contradicted else environment.cpu_level,
        unusable_torch=str(obstacle) if obstacle and not is_elsewhere else None,
    )
    if obstacle or contradicted or not torch:
        return machine
    return replace(machine, foreign_torch=why_no_release(environment), find_torch_id=lambda: torch_id_of(environment))


def with_coming_torch(machine: Machine, version: str) -> Machine:
    """Returns the machine as it will be once an index's torch of this version is installed."""
    parsed = Version(version)
    minor = f"{parsed.major}.{parsed.minor}"
    for cuda in known_platforms().cudas_of(minor, machine.arch):
        if parsed.local:
            is_this_build = parsed.local == cuda_tag(cuda)
        else:
            is_this_build = known_platforms().build(minor, cuda, machine.arch).on_pypi
        if is_this_build and not parsed.is_prerelease:
            return replace(machine, torch=minor, cuda=cuda)
    reason = f"the requirements would bring torch {version}, which is no CUDA release that we know. Install it first"
    return replace(machine, unusable_torch=reason)


def environment_for(machine: Machine, here: Environment) -> Environment:
    """Returns `here`, or a new environment that has only pip if a dry run describes another machine."""
    is_here = (here.python, here.arch) == (machine.python, machine.arch)
    if is_here and here.torch and not machine.unusable_torch:
        is_here = (here.torch.minor, here.torch.cuda) == (machine.torch, machine.cuda)
    if is_here:
        return here
    return replace(here, interpreter="python", pip_version="unknown", torch=None, distributions={}, copies={})


def extra_torches_in(environment: Environment) -> Finding | None:
    """Returns a finding if the environment has more than one torch.

    That is harmless only if the environment's own torch hides the others, as a venv's may hide the system's.
    """
    torch = environment.torch
    copies = environment.copies.get("torch")
    if not (torch and copies):
        return None
    imported, *others = copies
    listed = " and ".join(f"{copy.version} in {copy.folder}" for copy in copies)
    import_result = f"Python imports {torch.version} from {torch.folder}" if torch.folder else "Python can import none"
    problem = f"there are {len(copies)} torches: {listed}. {import_result}"
    if leftovers := [copy for copy in others if copy.folder == imported.folder]:
        fix = f"delete the leftover {imported.folder}/torch-{leftovers[0].version}.dist-info"
        return Finding("torch", problem, fix)
    fix = "uninstall the one that you do not want; PYTHONNOUSERSITE=1 hides one in your home folder"
    return Finding("torch", problem, fix, harmless=torch.folder == environment.site_packages)


def _obstacle_in_system(environment: Environment) -> Obstacle | None:
    if environment.system == "Windows":
        return Obstacle("these wheels are for Linux, and this is Windows", "Use WSL2, where the same GPU works")
    if environment.system != "Linux":
        return Obstacle("these wheels are for Linux with an NVIDIA GPU, and macOS has no CUDA", "Use a Linux machine")
    if not environment.glibc or Version(environment.glibc) < Version(MANYLINUX_GLIBC):
        libc = environment.glibc or "another C library"
        problem = f"these wheels need glibc {MANYLINUX_GLIBC}, and this system has {libc}"
        return Obstacle(problem, "Use a newer system, or a container")
    return None


def obstacle_in(environment: Environment) -> Obstacle | None:
    """Returns why no wheel that is built for a torch can fit the environment, or None."""
    if obstacle := _obstacle_in_system(environment):
        return obstacle
    torch = environment.torch
    if not torch:
        return None
    obstacle = obstacle_in_torch(environment)
    is_cpu_only = not (torch.error or torch.rocm or torch.cuda)
    if obstacle and is_cpu_only:
        platforms = known_platforms()
        cuda = next(reversed(platforms.cudas_of(torch.minor, environment.arch)), platforms.cudas[-2])
        return obstacle._replace(fix=f"{obstacle.fix}, for example from --index-url {platforms.torch_index_of(cuda)}")
    return obstacle


def why_no_release(environment: Environment) -> str | None:
    """Returns why the wheels for PyTorch's own releases do not fit this torch, which must have no obstacle."""
    torch = environment.torch
    assert torch
    if origin := origin_of_torch(environment):
        return f"torch {torch.version} is {origin}, whose ABI is no release's"
    platforms = known_platforms()
    build = platforms.build(torch.minor, str(torch.cuda), environment.arch)
    if as_version(torch.minor) >= as_version(platforms.torches[0]) and torch.cxx11_abi != build.cxx11_abi:
        return f"this torch has _GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}, unlike PyTorch's own {torch.version}"
    return None
