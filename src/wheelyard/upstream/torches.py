"""Which patch releases of a torch build exist, and how to ask uv for one."""

from dataclasses import dataclass

from wheelyard.model.cells import Cell
from wheelyard.model.errors import CellError
from wheelyard.model.sources import Mirrors
from wheelyard.model.wheel_names import tags_of, tags_serve
from wheelyard.platforms.table import known_platforms
from wheelyard.upstream.indexes import files_of, pypi_url, torch_index_url


@dataclass(frozen=True)
class TorchRelease:
    version: str
    requirement: str
    indexes: tuple[str, ...]  # in order of preference


def torch_releases(cell: Cell, mirrors: Mirrors) -> list[TorchRelease]:
    """Oldest first, and never empty."""
    on_pypi = known_platforms().builds[cell.torch, cell.cuda, cell.arch].on_pypi
    pypi = pypi_url(mirrors)
    index = pypi if on_pypi else torch_index_url(cell.channel.cuda_tag, mirrors)
    files = {
        file.version: file
        for file in files_of("torch", index, mirrors)
        if file.is_wheel
        and not (file.yanked or file.version.is_prerelease)
        and f"{file.version.major}.{file.version.minor}" == cell.torch
        and file.version.local in {None, cell.channel.cuda_tag}
        and tags_serve(tags_of(file.filename), cell.python, cell.arch)
    }
    if not files:
        name = "PyPI" if on_pypi else f"PyTorch's {cell.channel.cuda_tag} index"
        raise CellError(f"{name} has no torch {cell.torch} for Python {cell.python} on {cell.arch}")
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
