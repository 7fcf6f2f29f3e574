"""Lists a vendor's releases, and finds the wheel of each that fits a cell."""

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
        self._source = source
        self._table = table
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

    def _list_versions(self) -> dict[str, str | None]:
        return {str(version): None for version in self._files if not version.is_prerelease}

    def _verdict(self, cell: Cell) -> IndexFile | str:
        """Returns the cell's wheel, or the reason why it has none."""
        if cell not in self._verdicts:
            self._verdicts[cell] = self._choose_wheel(cell)
        return self._verdicts[cell]

    def _choose_wheel(self, cell: Cell) -> IndexFile | str:
        files = [file for file in self._files[as_version(cell.version)] if file.wheel_name.serves(cell)]
        if not files:
            return f"the vendor has no wheel of {cell.version} for Python {cell.python} on {cell.arch}"
        files.sort(key=lambda file: file.filename)
        verdicts = [self._misfit(file, cell) or file for file in reversed(files)]
        return next((verdict for verdict in verdicts if isinstance(verdict, IndexFile)), verdicts[0])

    def _misfit(self, file: IndexFile, cell: Cell) -> str | None:
        """Returns why the wheel does not fit the cell's Python, torch or CUDA, or None if it fits."""
        metadata = metadata_of(file, self._context)
        if not python_allowed(metadata.get("requires_python"), cell.python):
            return f"it requires Python {metadata['requires_python']}"
        requirements = requirements_for(metadata, cell.python, cell.arch)
        for requirement in requirements:
            if is_on_torch(requirement) and cell.channel.objection_to(requirement.specifier):
                return f"it requires {requirement}"
        labels = cuda_labels_in(file.version.local or "", cell.channel.cuda)
        evidence = {f"it is labelled {label}": fit for label, fit in labels.items()}
        for requirement in requirements:
            fit = _fits_cuda(requirement, cell.channel.cuda)
            if fit is not None:
                evidence[f"it requires {requirement}"] = fit
        if not evidence and self._source.url.rstrip("/") == pypi_url(self._context.mirrors).rstrip("/"):
            on_pypi = self._table.build(cell.channel.torch, cell.channel.cuda, cell.arch).on_pypi
            evidence = {"a wheel on PyPI is built for the CUDA of PyPI's torch": on_pypi}
        if not labels:
            evidence["a wheel with no label has the C++ ABI of PyPI's torch"] = self._has_pypis_abi(cell)
        return next((why for why, fit in evidence.items() if not fit), None)

    def _has_pypis_abi(self, cell: Cell) -> bool:
        torch, arch = cell.channel.torch, cell.arch
        builds = (self._table.build(torch, cuda, arch) for cuda in self._table.cudas_of(torch, arch))
        cxx11_abi = self._table.build(torch, cell.channel.cuda, arch).cxx11_abi
        return all(build.cxx11_abi == cxx11_abi for build in builds if build.on_pypi)

    def _pinned_file(self, file: IndexFile) -> VendorFile:
        requires_python = metadata_of(file, self._context).get("requires_python")
        url = without_credentials(file.url)
        return VendorFile(file.filename, url, file.sha256, file.size, file.metadata_sha256, requires_python)


def _fits_cuda(requirement: Requirement, cuda: str) -> bool | None:
    """Returns whether the requirement allows this CUDA, or None if it says nothing of CUDA."""
    name = canonicalize_name(requirement.name)
    major = cuda.partition(".")[0]  # within a major version, CUDA's libraries are compatible
    if suffix := re.search(r"-cu(\d\d)(-|$)", name):
        return suffix[1] == major
    if name not in _VERSIONED_AS_CUDA or not requirement.specifier:
        return None
    bounds = [specifier.version for specifier in requirement.specifier]
    named = [bound.removesuffix(".*") for bound in bounds if bound.startswith(f"{major}.")]
    return any(requirement.specifier.contains(version) for version in [*named, f"{major}.0", f"{major}.99"])
