"""Finds a target's torch, and makes an environment with it to build in or to import in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.environments.bytecode import BESIDE_TORCH, share_bytecode
from wheelyard.environments.conda import conda_environment
from wheelyard.environments.pure_sdists import needed_versions, newest_sdist, wheel_from
from wheelyard.environments.torch_copies import copy_torch, linked_folders, requirements_of_torch
from wheelyard.environments.venvs import LocalWheels, Venv
from wheelyard.installer.inspection import Environment, obstacle_in_torch, read_environment
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.jobs.targets import Target, TorchSource
from wheelyard.model.axes import NO_TORCH
from wheelyard.model.cells import Cell
from wheelyard.model.errors import InputError, MachineError
from wheelyard.model.urls import Mirrors
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelName
from wheelyard.sources.indexes import IndexFile, files_of, indexes_in, pypi_url, torch_index_url
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class InstallableTorch:
    """Says how to get one release of torch into an environment."""

    version: str
    requirement: str  # empty for a package that needs no torch
    indexes: tuple[str, ...] = ()  # searched for its requirements, after the usual indexes
    copied_from: Environment | None = None  # the user's environment, if torch is copied and not installed

    @property
    def task(self) -> str:
        """The name of the step that sets this torch up, for progress and errors."""
        if not self.requirement:
            return "installing NVIDIA's libraries"
        return f"{'copying' if self.copied_from else 'installing'} torch {self.version}"


class _NoSuchTorchError(MachineError):
    pass


def _no_torch(source: TorchSource, cell: Cell, context: Context) -> list[InstallableTorch]:
    return [InstallableTorch(NO_TORCH, "")]


def _from_pypi(source: TorchSource, cell: Cell, context: Context) -> list[InstallableTorch]:
    pypi = pypi_url(context.mirrors)
    try:
        files = _wheels_on(pypi, "PyPI", source, cell, context.mirrors)
    except _NoSuchTorchError:
        if not source.location:
            raise
        return _from_pytorchs_index(source, cell, context)  # it has a new Python sooner than PyPI
    return [InstallableTorch(str(file.version), f"torch=={file.version}") for file in files]


def _from_pytorchs_index(source: TorchSource, cell: Cell, context: Context) -> list[InstallableTorch]:
    mirrors = context.mirrors
    index = torch_index_url(source.location or "", mirrors)
    files = _wheels_on(index, f"PyTorch's {cell.channel.cuda_tag} index", source, cell, mirrors)
    # By URL, as some of these wheels have no label to tell them from PyPI's. PyPI comes first for what they need:
    # PyTorch's index has lost some of it, and answers 403 for a project that it lacks.
    releases = []
    for file in files:
        url = f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url
        releases.append(InstallableTorch(str(file.version), f"torch @ {url}", (index,)))
    return releases


def _from_environment(source: TorchSource, cell: Cell, context: Context) -> list[InstallableTorch]:
    try:
        environment = read_users_environment(str(source.location), context)
    except InputError as error:
        raise MachineError(
            f"the environment {cell.channel.environment} cannot be used on this machine: {error}"
        ) from None
    if (torch_id_of(environment), environment.python) != (cell.channel.axes["torch_id"], cell.python):
        raise MachineError(
            f"the torch or Python of {environment.interpreter} is not the one that was planned for; plan again"
        )
    return [InstallableTorch(environment.distributions["torch"].version, "torch", copied_from=environment)]


def read_users_environment(python: str, context: Context) -> Environment:
    """Reads an environment, or raises InputError if it cannot be built for. `python` may be relative to the matrix."""
    # Links are not followed: a venv's Python is a link to one that lacks its packages.
    path = context.matrix_folder / os.path.expanduser(python)  # noqa: PTH111 (pathlib's raises for an unknown user)
    if not path.exists():
        raise InputError(f"there is no {path}; name the environment's Python or its folder")
    if str(path) not in context.environments:
        context.environments[str(path)] = read_environment(str(path))
    environment = context.environments[str(path)]
    if obstacle := obstacle_in_torch(environment):
        raise InputError(str(obstacle))
    if not torch_id_of(environment):
        raise InputError(f"the torch of {path} has no lib/libtorch_cpu.so that can be read. Reinstall torch")
    return environment


_FINDERS_BY_KIND = {
    "none": _no_torch,
    "pypi": _from_pypi,
    "pytorch-index": _from_pytorchs_index,
    "environment": _from_environment,
}


def torch_releases(target: Target, cell: Cell, context: Context) -> list[InstallableTorch]:
    """Returns the releases of torch that the cell can have, oldest first. There is always at least one."""
    if target.torch.kind not in _FINDERS_BY_KIND:
        raise InputError(f"the plan's torch, of kind {target.torch.kind!r}, needs a newer wheelyard; upgrade this one")
    return _FINDERS_BY_KIND[target.torch.kind](target.torch, cell, context)


class TorchEnvironment:
    def __init__(
        self,
        root: Path,
        target: Target,
        cell: Cell,
        project: str,
        torch: InstallableTorch,
        usage: Usage,
        local: LocalWheels,
        context: Context,
    ) -> None:
        self.python = conda_environment(target.python(cell.python), context).prefix  # a folder, not the interpreter
        self.venv = Venv.create(root, self.python / "bin/python", context)
        self.torch = torch
        self.local = replace(local, find_links=[*local.find_links, *indexes_in(context).find_links])
        self._target = target
        self._cell = cell
        self._usage = usage
        self._context = context
        self._indexes = [*indexes_in(context).urls, *torch.indexes, *usage.indexes]
        self._awaits_torch = bool(torch.requirement)
        self._torch_requirements = [torch.requirement]
        self._excluded: list[str] = []
        self._pins: list[str] = []
        self._sdist_wheels: dict[str, Path | None] = {}  # None: no index has a fitting sdist
        if torch.copied_from:
            built = [cell.package, Requirement(usage.install).name]
            built += [WheelName.parse(wheel.name).project for wheel in local.needed]
            left_out = {project, *map(canonicalize_name, built)}
            self._excluded, self._pins = copy_torch(torch.copied_from, self.venv, left_out, context.cache)
            self._torch_requirements = requirements_of_torch(torch.copied_from, self._excluded)
            self.venv = replace(self.venv, linked=linked_folders(self.venv))

    def install(self, task: str, requirements: Sequence[str], constraints: Sequence[str] = ()) -> None:
        """Installs requirements. Torch is part of every install, or excluded from all, so that none can replace it."""
        self._install(task, requirements, constraints)
        while self._build_pure_sdists([*requirements, *constraints]):
            self._install(task, requirements, constraints)
        if self._awaits_torch:
            self.venv.require_torch_cuda(self._target.channel.cuda)
            share_bytecode(self.venv, self._plain_venv, self._context)
            self._awaits_torch = False

    def _install(self, task: str, requirements: Sequence[str], constraints: Sequence[str] = ()) -> None:
        sdist_wheels = [wheel for wheel in self._sdist_wheels.values() if wheel]
        self.venv.install(
            task,
            [*self._torch_requirements, *requirements],
            self._indexes,
            self._context,
            local=replace(self.local, needed=[*self.local.needed, *sdist_wheels]),
            constraints=[*self._pins, *constraints],
            excluded=[*self._excluded, *self._unbuilt_sdists()],
        )

    def _unbuilt_sdists(self) -> list[str]:
        return sorted(set(map(canonicalize_name, self._usage.pure_sdists)) - self._sdist_wheels.keys())

    def _build_pure_sdists(self, requirements: Sequence[str]) -> bool:
        """Builds the sdists that the installed packages turn out to need. Returns whether there were any."""
        unbuilt = self._unbuilt_sdists()
        if not unbuilt:
            return False
        versions = needed_versions(self.venv, requirements, self._cell)
        needed = [project for project in unbuilt if project in versions]
        for project in needed:
            sdist = newest_sdist(project, versions[project], self._cell, self._indexes, self._context)
            wheel = wheel_from(sdist, project, self.venv.base, self._indexes, self._context) if sdist else None
            self._sdist_wheels[project] = wheel
        return bool(needed)

    def _plain_venv(self, root: Path) -> Venv:
        usage = Usage(self._usage.install)
        plain = TorchEnvironment(root, self._target, self._cell, "", self.torch, usage, LocalWheels(), self._context)
        plain._install("installing torch", BESIDE_TORCH)
        return plain.venv


def _wheels_on(index: str, index_name: str, source: TorchSource, cell: Cell, mirrors: Mirrors) -> list[IndexFile]:
    files = {
        file.version: file
        for file in files_of("torch", index, mirrors)
        if file.is_wheel
        and not (file.yanked or file.version.is_prerelease)
        and f"{file.version.major}.{file.version.minor}" == cell.channel.torch
        and (not source.releases or file.version.public in source.releases)
        and file.version.local in {None, cell.channel.cuda_tag}
        and file.wheel_name.serves(cell)
    }
    if not files:
        wanted = " or ".join(source.releases) or cell.channel.torch
        raise _NoSuchTorchError(
            f"{index_name} shows no torch {wanted} for Python {cell.python} on {cell.arch}. "
            "Check the matrix's `mirrors`, or exclude this cell"
        )
    # Beside labelled wheels, one with no label may be for the CPU alone.
    labelled = [version for version in files if version.local]
    return [files[version] for version in sorted(labelled or files)]
