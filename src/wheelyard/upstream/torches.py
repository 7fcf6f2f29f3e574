"""Which patch releases of a torch build exist, and how to ask uv for one."""

from dataclasses import dataclass

from packaging.version import Version

from wheelyard.model.cells import Cell
from wheelyard.model.errors import MachineError
from wheelyard.model.wheel_names import wheel_serves
from wheelyard.platforms.table import known_platforms
from wheelyard.system.context import Context
from wheelyard.upstream.discovery import cuda_of
from wheelyard.upstream.indexes import IndexFile, files_of, pypi_url, torch_index_url


@dataclass(frozen=True)
class TorchRelease:
    version: str
    requirement: str
    indexes: tuple[str, ...]  # in order of preference


def is_on_pypi(cell: Cell, context: Context) -> bool:
    """Whether PyPI's torch of this minor has the cell's CUDA. For a torch that our table lacks, PyPI is asked."""
    table = known_platforms()
    if cell.torch in table.torches:
        return table.build(cell.torch, cell.cuda, cell.arch).on_pypi
    files = list(_wheels_for(cell, pypi_url(context.mirrors), context).values())
    return bool(files) and cuda_of(files[0], cell.arch, context) == cell.cuda


def torch_releases(cell: Cell, context: Context) -> list[TorchRelease]:
    """Oldest first, and never empty."""
    on_pypi, pypi = is_on_pypi(cell, context), pypi_url(context.mirrors)
    index = pypi if on_pypi else torch_index_url(cell.channel.cuda_tag, context.mirrors)
    files = _wheels_for(cell, index, context)
    if not files:
        name = "PyPI" if on_pypi else f"PyTorch's {cell.channel.cuda_tag} index"
        raise MachineError(
            f"{name} shows no torch {cell.torch} for Python {cell.python} on {cell.arch}. "
            "Check the matrix's `mirrors`, or exclude this cell"
        )
    if on_pypi:
        return [TorchRelease(str(version), f"torch=={version}", (pypi,)) for version in sorted(files)]
    # By URL, as some of these wheels have no label to tell them from PyPI's. PyPI comes first for what they need:
    # PyTorch's index has lost some of it, and answers 403 for a project that it lacks.
    return [
        TorchRelease(
            str(version), f"torch @ {file.url}" + (f"#sha256={file.sha256}" if file.sha256 else ""), (pypi, index)
        )
        for version, file in sorted(files.items())
    ]


def _wheels_for(cell: Cell, index: str, context: Context) -> dict[Version, IndexFile]:
    files = {
        file.version: file
        for file in files_of("torch", index, context.mirrors)
        if file.is_wheel
        and not (file.yanked or file.version.is_prerelease)
        and f"{file.version.major}.{file.version.minor}" == cell.torch
        and file.version.local in {None, cell.channel.cuda_tag}
        and wheel_serves(file.filename, cell)
    }
    # Beside labelled wheels, one with no label may be for the CPU alone.
    return {version: file for version, file in files.items() if version.local} or files
