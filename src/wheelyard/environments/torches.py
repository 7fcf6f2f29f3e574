"""An environment with a target's torch, to build in or to import in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.environments.conda import conda_environment
from wheelyard.environments.venvs import LocalWheels, Venv
from wheelyard.model.cells import Cell, wheel_serves
from wheelyard.model.errors import InputError, MachineError
from wheelyard.model.locations import Mirrors
from wheelyard.model.recipes import Usage
from wheelyard.model.targets import Target, TorchSource
from wheelyard.system.processes import Context
from wheelyard.upstream.indexes import IndexFile, files_of, pypi_url, torch_index_url


@dataclass(frozen=True)
class TorchRelease:
    """One torch, and how to ask uv for it."""

    version: str
    requirement: str
    indexes: tuple[str, ...]  # in order of preference


def _from_pypi(source: TorchSource, cell: Cell, mirrors: Mirrors) -> list[TorchRelease]:
    pypi = pypi_url(mirrors)
    files = _wheels_on(pypi, "PyPI", source, cell, mirrors)
    return [TorchRelease(str(file.version), f"torch=={file.version}", (pypi,)) for file in files]


def _from_pytorchs_index(source: TorchSource, cell: Cell, mirrors: Mirrors) -> list[TorchRelease]:
    index = torch_index_url(source.location or "", mirrors)
    files = _wheels_on(index, f"PyTorch's {cell.channel.cuda_tag} index", source, cell, mirrors)
    # By URL, as some of these wheels have no label to tell them from PyPI's. PyPI comes first for what they need:
    # PyTorch's index has lost some of it, and answers 403 for a project that it lacks.
    urls = [f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url for file in files]
    return [
        TorchRelease(str(file.version), f"torch @ {url}", (pypi_url(mirrors), index))
        for file, url in zip(files, urls, strict=True)
    ]


# For each `TorchSource.kind`: the releases that the cell can have, oldest first and never none.
_KINDS = {"pypi": _from_pypi, "pytorch-index": _from_pytorchs_index}


def torch_releases(target: Target, cell: Cell, mirrors: Mirrors) -> list[TorchRelease]:
    if target.torch.kind not in _KINDS:
        raise InputError(f"the plan's torch, of kind {target.torch.kind!r}, needs a newer wheelyard; upgrade this one")
    return _KINDS[target.torch.kind](target.torch, cell, mirrors)


class TorchEnvironment:
    def __init__(
        self,
        root: Path,
        target: Target,
        cell: Cell,
        torch: TorchRelease,
        usage: Usage,
        local: LocalWheels,
        context: Context,
    ) -> None:
        self.python = conda_environment(target.python(cell.python), context).prefix
        self.venv = Venv.create(root, self.python / "bin/python", context)
        self.torch, self.local = torch, local
        self._cuda, self._usage, self._context = target.channel.cuda, usage, context
        self._has_torch = False

    def install(self, task: str, requirements: Sequence[str]) -> None:
        """Torch is part of every install, so that no requirement can replace it."""
        self.venv.install(
            task,
            [self.torch.requirement, *requirements],
            [*self.torch.indexes, *self._usage.indexes],
            self._context,
            pure_sdists=self._usage.pure_sdists,
            local=self.local,
        )
        if not self._has_torch:
            self.venv.require_torch_cuda(self._cuda)
            self.venv.share_bytecode(self._context.cache)
            self._has_torch = True


def _wheels_on(index: str, name: str, source: TorchSource, cell: Cell, mirrors: Mirrors) -> list[IndexFile]:
    files = {
        file.version: file
        for file in files_of("torch", index, mirrors)
        if file.is_wheel
        and not (file.yanked or file.version.is_prerelease)
        and f"{file.version.major}.{file.version.minor}" == cell.torch
        and (not source.releases or file.version.public in source.releases)
        and file.version.local in {None, cell.channel.cuda_tag}
        and wheel_serves(file.filename, cell)
    }
    if not files:
        raise MachineError(
            f"{name} shows no torch {' or '.join(source.releases) or cell.torch} for Python {cell.python} on "
            f"{cell.arch}. Check the matrix's `mirrors`, or exclude this cell"
        )
    # Beside labelled wheels, one with no label may be for the CPU alone.
    labelled = [version for version in files if version.local]
    return [files[version] for version in sorted(labelled or files)]
