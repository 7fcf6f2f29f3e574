"""A vendor's releases, and the channels that each fits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.config.matrix import Package
from wheelyard.jobs.sources import VendorFile, WheelsSource
from wheelyard.model.axes import as_version, is_exact
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.errors import InputError
from wheelyard.model.labels import cuda_labels_in
from wheelyard.model.libraries import is_on_torch
from wheelyard.model.platforms import Table
from wheelyard.model.urls import without_credentials
from wheelyard.plan.versions import Release, Releases
from wheelyard.sources.indexes import IndexFile, files_of, pypi_url
from wheelyard.sources.metadata import metadata_of, requirements_for
from wheelyard.system.processes import Context

# Their major version is CUDA's.
_VERSIONED_AS_CUDA = {"cuda-python", "cuda-bindings", "cuda-toolkit", "nvidia-cuda-runtime", "nvidia-cuda-nvrtc"}


class VendorReleases(Releases):
    def __init__(self, package: Package, source: WheelsSource, table: Table, context: Context) -> None:
        self._source, self._table = source, table
        self._files = defaultdict(list)
        self._verdicts: dict[Cell, IndexFile | str] = {}
        project = package.rules.distribution
        for file in files_of(project, source.url, context.mirrors):
            if file.is_wheel and not file.yanked and file.wheel_name.project == project:
                self._files[as_version(file.version.public)].append(file)
        for version, origin in package.versions.items():
            if is_exact(version) and as_version(version) not in self._files:
                raise InputError(f"{origin}: the vendor's index has no wheel of {project} {version}")
        super().__init__(package, context)

    def reason_against(self, release: Release, cell: Cell) -> str | None:
        verdict = self._verdict(cell)
        return verdict if isinstance(verdict, str) else None

    def source_of(self, release: Release, cells: Sequence[Cell]) -> WheelsSource:
        files = {file.filename: file for file in map(self._verdict, cells) if isinstance(file, IndexFile)}
        return replace(self._source, files=tuple(map(self._pinned_file, files.values())))

    def _list(self) -> dict[str, str | None]:
        return {str(version): None for version in self._files if not version.is_prerelease}

    def _verdict(self, cell: Cell) -> IndexFile | str:
        """The cell's wheel, or why it has none."""
        if cell not in self._verdicts:
            files = [one for one in self._files[as_version(cell.version)] if one.wheel_name.serves(cell)]
            verdicts = [self._misfit(file, cell) or file for file in sorted(files, key=lambda one: one.filename)[::-1]]
            none = f"the vendor has no wheel of {cell.version} for Python {cell.python} on {cell.arch}"
            self._verdicts[cell] = min(verdicts, key=lambda verdict: isinstance(verdict, str), default=none)
        return self._verdicts[cell]

    def _misfit(self, file: IndexFile, cell: Cell) -> str | None:
        metadata = metadata_of(file, self._context)
        if not python_allowed(metadata.get("requires_python"), cell.python):
            return f"it requires Python {metadata['requires_python']}"
        requirements = requirements_for(metadata, cell.python, cell.arch)
        for requirement in requirements:
            if is_on_torch(requirement) and cell.channel.objection_to(requirement.specifier):
                return f"it requires {requirement}"
        labels = cuda_labels_in(file.version.local or "", cell.channel.cuda)
        evidence = {f"it is labelled {label}": fit for label, fit in labels.items()}
        evidence |= {
            f"it requires {one}": fit for one in requirements if (fit := _fits_cuda(one, cell.channel.cuda)) is not None
        }
        if not evidence and self._source.url.rstrip("/") == pypi_url(self._context.mirrors).rstrip("/"):
            on_pypi = self._table.build(cell.channel.torch, cell.channel.cuda, cell.arch).on_pypi
            evidence = {"a wheel on PyPI is built for the CUDA of PyPI's torch": on_pypi}
        if not labels:
            evidence["a wheel with no label has the C++ ABI of PyPI's torch"] = self._has_pypis_abi(cell)
        return next((why for why, fit in evidence.items() if not fit), None)

    def _has_pypis_abi(self, cell: Cell) -> bool:
        table = self._table
        builds = (
            table.build(cell.channel.torch, cuda, cell.arch) for cuda in table.cudas_of(cell.channel.torch, cell.arch)
        )
        own = table.build(cell.channel.torch, cell.channel.cuda, cell.arch)
        return all(build.cxx11_abi == own.cxx11_abi for build in builds if build.on_pypi)

    def _pinned_file(self, file: IndexFile) -> VendorFile:
        requires_python = metadata_of(file, self._context).get("requires_python")
        url = without_credentials(file.url)
        return VendorFile(file.filename, url, file.sha256, file.size, file.metadata_sha256, requires_python)


def _fits_cuda(requirement: Requirement, cuda: str) -> bool | None:
    """None if the requirement says nothing of CUDA. Within a major version, CUDA's libraries are compatible."""
    name, major = canonicalize_name(requirement.name), cuda.partition(".")[0]
    if suffix := re.search(r"-cu(\d\d)(-|$)", name):
        return suffix[1] == major
    if name not in _VERSIONED_AS_CUDA or not requirement.specifier:
        return None
    named = [one.version.removesuffix(".*") for one in requirement.specifier if one.version.startswith(f"{major}.")]
    return any(requirement.specifier.contains(version) for version in [*named, f"{major}.0", f"{major}.99"])
