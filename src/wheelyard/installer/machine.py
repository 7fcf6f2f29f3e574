"""What a wheel must fit: facts from the environment, or stated by flags."""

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
        """The release's channel that it belongs to, if its torch and CUDA are settled."""
        return Channel(self.cuda, TorchRelease(self.torch)) if self.torch and self.cuda else None


def machine_of(environment: Environment, stated: Mapping[str, str], dry_run: bool) -> Machine:
    """A flag that contradicts the environment is allowed only when nothing will be installed."""
    torch = environment.torch
    is_elsewhere = dry_run and {"torch", "cuda"} <= stated.keys()
    if not is_elsewhere and (obstacle := _obstacle_in_system(environment)):
        raise NoFitError(str(obstacle))
    found = {"python": environment.python, "arch": environment.arch}
    if torch and torch.cuda:
        found.update(torch=torch.minor, cuda=torch.cuda)
    for name in found.keys() & stated.keys():
        if stated[name] != found[name] and not dry_run:
            raise InputError(
                f"{name} {stated[name]} was asked for, but {environment.interpreter} has {found[name]}. "
                "Leave the flag out, or add --dry-run to see the command for that other machine"
            )
    facts = {**found, **stated}
    seen = dict.fromkeys(gpu.capability for gpu in environment.gpus)
    capabilities = tuple(stated["gpu"].split(",") if "gpu" in stated else seen)
    driver = None if "gpu" in stated else environment.driver
    is_here, obstacle = facts == {**stated, **found}, obstacle_in(environment)
    wanted = Machine(
        facts["python"],
        facts["arch"],
        facts.get("torch"),
        facts.get("cuda"),
        capabilities,
        driver,
        cpu_level=environment.cpu_level if is_here else None,
        unusable_torch=str(obstacle) if obstacle and not is_elsewhere else None,
    )
    if obstacle or not (torch and is_here):
        return wanted
    return replace(wanted, foreign_torch=why_no_release(environment), find_torch_id=lambda: torch_id_of(environment))


def with_coming_torch(machine: Machine, version: str) -> Machine:
    """The machine as it will be once an index's torch of this version is installed."""
    parsed, table = Version(version), known_platforms()
    minor = f"{parsed.major}.{parsed.minor}"
    for cuda in table.cudas_of(minor, machine.arch):
        is_this_build = (
            parsed.local == cuda_tag(cuda) if parsed.local else table.build(minor, cuda, machine.arch).on_pypi
        )
        if is_this_build and not parsed.is_prerelease:
            return replace(machine, torch=minor, cuda=cuda)
    unknown = f"the requirements would bring torch {version}, which is no CUDA release that we know. Install it first"
    return replace(machine, unusable_torch=unknown)


def environment_for(machine: Machine, here: Environment) -> Environment:
    """Returns `here`; or where a dry run describes another machine, a new environment that has only pip."""
    has_usable_torch = here.torch and not machine.unusable_torch
    torch = (here.torch.minor, here.torch.cuda) if here.torch and has_usable_torch else (machine.torch, machine.cuda)
    if (here.python, here.arch, *torch) == (machine.python, machine.arch, machine.torch, machine.cuda):
        return here
    return replace(here, interpreter="python", pip_version="unknown", torch=None, distributions={}, copies={})


def extra_torches_in(environment: Environment) -> Finding | None:
    """It is harmless only if the environment's own torch hides the others, as a venv's may hide the system's."""
    torch, copies = environment.torch, environment.copies.get("torch")
    if not (torch and copies):
        return None
    imported, *others = copies
    listed = " and ".join(f"{one.version} in {one.folder}" for one in copies)
    which = f"Python imports {torch.version} from {torch.folder}" if torch.folder else "Python can import none"
    problem = f"there are {len(copies)} torches: {listed}. {which}"
    if leftovers := [one for one in others if one.folder == imported.folder]:
        return Finding(
            "torch", problem, f"delete the leftover {imported.folder}/torch-{leftovers[0].version}.dist-info"
        )
    fix = "uninstall the one that you do not want; PYTHONNOUSERSITE=1 hides one in your home folder"
    return Finding("torch", problem, fix, harmless=torch.folder == environment.site_packages)


def _obstacle_in_system(environment: Environment) -> Obstacle | None:
    if environment.system == "Windows":
        return Obstacle("these wheels are for Linux, and this is Windows", "Use WSL2, where the same GPU works")
    if environment.system != "Linux":
        return Obstacle("these wheels are for Linux with an NVIDIA GPU, and macOS has no CUDA", "Use a Linux machine")
    needed = MANYLINUX_GLIBC
    if not environment.glibc or Version(environment.glibc) < Version(needed):
        found = environment.glibc or "another C library"
        return Obstacle(
            f"these wheels need glibc {needed}, and this system has {found}", "Use a newer system, or a container"
        )
    return None


def obstacle_in(environment: Environment) -> Obstacle | None:
    """Why no wheel for a torch can fit it."""
    if problem := _obstacle_in_system(environment):
        return problem
    torch = environment.torch
    obstacle = obstacle_in_torch(environment) if torch else None
    if obstacle and torch and not (torch.error or torch.rocm or torch.cuda):
        table = known_platforms()
        cuda = next(reversed(table.cudas_of(torch.minor, environment.arch)), table.cudas[-2])
        return obstacle._replace(fix=f"{obstacle.fix}, for example from --index-url {table.torch_index_of(cuda)}")
    return obstacle


def why_no_release(environment: Environment) -> str | None:
    """For a torch with no obstacle: why the wheels for PyTorch's own releases do not fit it."""
    torch, table = environment.torch, known_platforms()
    assert torch
    if origin := origin_of_torch(environment):
        return f"torch {torch.version} is {origin}, whose ABI is no release's"
    build = table.build(torch.minor, str(torch.cuda), environment.arch)
    if as_version(torch.minor) >= as_version(table.torches[0]) and torch.cxx11_abi != build.cxx11_abi:
        return f"this torch has _GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}, unlike PyTorch's own {torch.version}"
    return None
