"""Finds the prebuilt wheels whose names and metadata fit a cell. None is downloaded here."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from wheelyard.jobs.prebuilt import AUTHORS, NONE, PrebuiltSource, PrebuiltWheel, source_at, third_parties
from wheelyard.jobs.recipes import Recipe
from wheelyard.model.axes import as_version, python_and_abi_tags
from wheelyard.model.cells import Cell, applies, python_allowed
from wheelyard.model.channels import cuda_tag
from wheelyard.model.errors import MachineError
from wheelyard.model.labels import RELEASE_IN_LABEL, label_agrees
from wheelyard.model.libraries import is_on_torch
from wheelyard.model.platforms import TorchBuild, known_platforms
from wheelyard.model.wheel_names import WheelName
from wheelyard.sources.indexes import IndexFile, files_in, indexes_in, torch_index_url
from wheelyard.sources.prebuilt_listings import Listings, metadata_of
from wheelyard.system.processes import Context

# The indexes that pip or uv would ask anyway.
OWN_INDEXES = PrebuiltSource("index", "", owner="its authors, on your package index")
_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


@dataclass(frozen=True)
class WantedWheel:
    cell: Cell
    recipe: Recipe
    build: TorchBuild
    glibc: str  # the newest that a wheel may need

    @property
    def builds(self) -> list[TorchBuild]:
        """The torch builds whose wheels may do: the cell's own, and then those that the recipe allows."""
        table, own = known_platforms(), self.build
        builds = [own]
        for torch in dict.fromkeys([own.torch, self.recipe.prebuilt_torch or own.torch]):
            minors = [cuda for cuda in table.cudas if as_version(cuda).major == as_version(own.cuda).major]
            cudas = [own.cuda, *reversed(minors)] if self.recipe.prebuilt_any_cuda_minor else [own.cuda]
            builds += [replace(own, torch=torch, cuda=cuda) for cuda in cudas]
        return list(dict.fromkeys(builds))


def sources_named(names: Sequence[str], recipe: Recipe) -> list[PrebuiltSource]:
    sources = []
    for name in names:
        if name == AUTHORS:
            sources += [OWN_INDEXES, *recipe.authors_wheels]
        elif name != NONE:
            sources.append(third_parties().get(name) or source_at(name))
    return sources


class PrebuiltFinder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._listings = Listings()

    @property
    def notes(self) -> list[str]:
        return [f"the wheels of {owner} are left out, as {why}" for owner, why in self._listings.problems.items()]

    def versions_at(self, source: PrebuiltSource, wanted: WantedWheel) -> set[Version]:
        """Returns the versions that a source lists. The wanted cell's own version does not matter."""
        if source.kind == "file":
            return set()
        return {Version(file.version.public) for build in wanted.builds for file in self._files(source, wanted, build)}

    def wheels_for(self, wanted: WantedWheel, sources: Sequence[PrebuiltSource]) -> list[PrebuiltWheel]:
        """Returns the wheels to try, in the order of the sources. Those for another torch or CUDA come last."""
        cell = wanted.cell
        found: dict[str, PrebuiltWheel] = {}
        for build in wanted.builds:
            for source in sources:
                files = [file for file in self._files(source, wanted, build) if _is_version(file, cell.version)]
                fitting = [file for file in files if _fits(file, source, wanted, build)]
                for file in _portable_first(fitting):
                    if file.url not in found and not _metadata_rules_out(file, wanted, build):
                        found[file.url] = PrebuiltWheel(
                            filename=file.filename,
                            url=file.url,
                            sha256=file.sha256,
                            python=cell.python,
                            source=source.name,
                            owner=source.owner,
                            is_for_another_torch=build != wanted.build,
                        )
        return list(found.values())

    def _files(self, source: PrebuiltSource, wanted: WantedWheel, build: TorchBuild) -> list[IndexFile]:
        project, context = wanted.recipe.distribution, self._context
        if source is not OWN_INDEXES:
            return self._listings.wheels_at(source, self._address(source, wanted.cell, build), project)
        with suppress(MachineError):  # whatever else needs that index will say so
            return [file for file in files_in(indexes_in(context), project, context.mirrors) if file.is_wheel]
        return []

    def _address(self, source: PrebuiltSource, cell: Cell, build: TorchBuild) -> str:
        values = {
            "version": quote(cell.version),
            "cuda": cuda_tag(build.cuda),
            "cuda_major": str(as_version(build.cuda).major),
            "torch": f"torch{build.torch}",
            "torch_version": build.torch,
            "cxx11_abi": str(build.cxx11_abi).upper(),
            "python": python_and_abi_tags(cell.python),
            "arch": cell.arch,
            "torch_index": torch_index_url(known_platforms().torch_index_of(build.cuda), self._context.mirrors),
        }
        return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), source.url)


def _fits(file: IndexFile, source: PrebuiltSource, wanted: WantedWheel, build: TorchBuild) -> bool:
    """Returns whether a listed wheel's name allows that it is for this build of torch."""
    name, cell = file.wheel_name, wanted.cell
    if file.yanked or name.tags.endswith("-any") or not name.serves(cell):
        return False
    glibc = _glibc_of(name)
    if (glibc and glibc > Version(wanted.glibc)) or not python_allowed(file.requires_python, cell.python):
        return False
    label = re.sub(source.ignored_in_label, "", f"{name.label} {name.build_tag or ''}".strip().lower())
    if not cell.channel.runtime.is_known_by_version and RELEASE_IN_LABEL.search(label):
        return False
    return source.kind == "file" or label_agrees(label, build)


def _is_version(file: IndexFile, version: str) -> bool:
    return Version(file.version.public) == Version(version)


def _glibc_of(name: WheelName) -> Version | None:
    """Returns the oldest glibc that the tags promise, or None for a plain `linux` wheel, which promises nothing."""
    versions = [f"{major}.{minor}" for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", name.tags)]
    versions += [version for tag, version in _OLD_MANYLINUX.items() if f"{tag}_" in name.tags]
    return min(map(Version, versions), default=None)


def _portable_first(files: Sequence[IndexFile]) -> list[IndexFile]:
    """Returns one file of each name, the manylinux ones first. A source may list a name again for an older build."""
    by_name = {file.filename: file for file in reversed(files)}
    return sorted(by_name.values(), key=lambda file: (_glibc_of(file.wheel_name) is None, file.filename))


def _metadata_rules_out(file: IndexFile, wanted: WantedWheel, build: TorchBuild) -> bool:
    cell = wanted.cell
    for text in parse_email(metadata_of(file) or b"")[0].get("requires_dist", ()):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if is_on_torch(requirement) and applies(requirement, cell.python, cell.arch):
                return bool(build.channel.objection_to(requirement.specifier))
    return False
