"""Finds the torch builds that came out after our table was written."""

import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from packaging.tags import parse_tag

from wheelyard.model.axes import ARCHS, as_version, parse_python, python_order
from wheelyard.model.channels import cuda_tag
from wheelyard.model.errors import MachineError
from wheelyard.model.libraries import CUDA_RUNTIME
from wheelyard.model.platforms import Table, known_platforms
from wheelyard.sources.indexes import IndexFile, files_of, pypi_url, torch_index_url
from wheelyard.sources.metadata import metadata_of, requirements_for
from wheelyard.system.processes import Context

_OLDEST_PROBED = "12.6"  # older channels get no new torch
_MINORS_AHEAD = 6

_Key = tuple[str, str, str]  # torch, CUDA, arch


@dataclass(frozen=True)
class Discovery:
    table: Table
    unreachable: tuple[str, ...]  # indexes that might have had something new


def discover(context: Context) -> Discovery:
    table = known_platforms()
    builds = dict(table.builds)
    unreachable = []
    for search, on_pypi in ((_on_torchs_index, False), (_on_pypi, True)):
        try:
            found = search(table, context)
        except MachineError as error:
            name = "PyPI" if on_pypi else "PyTorch's index"
            unreachable.append(f"{name} may have torch builds that are not planned: {error}")
            continue
        for key, wheels in found.items():
            old = builds.get(key) or replace(table.build(*key), pythons=())
            pythons = {*old.pythons, *(python for file in wheels for python in _pythons_of(file))}
            releases = {*old.releases, *(file.version.public for file in wheels)}
            builds[key] = replace(
                old,
                pythons=tuple(sorted(pythons, key=python_order)),
                releases=tuple(sorted(releases, key=as_version)),
                on_pypi=old.on_pypi or on_pypi,
            )
    return Discovery(replace(table, builds=builds), tuple(unreachable))


def _cuda_of(file: IndexFile, arch: str, context: Context) -> str | None:
    """Returns the CUDA of a torch wheel on PyPI, which has no label and shows it only in its requirements."""
    python = next(iter(_pythons_of(file)), "3.12")
    for requirement in requirements_for(metadata_of(file, context), python, arch):
        pin = re.match(r"==(\d+\.\d+)", str(requirement.specifier))
        if pin and CUDA_RUNTIME.fullmatch(requirement.name.replace("_", "-")):
            return pin[1]
    return None


def _on_pypi(table: Table, context: Context) -> dict[_Key, list[IndexFile]]:
    files = files_of("torch", pypi_url(context.mirrors), context.mirrors)
    known = {(build.torch, build.arch): build.cuda for build in table.builds.values() if build.on_pypi}
    found = {}
    for (torch, arch), wheels in _by_minor_and_arch(files, table).items():
        cuda = known.get((torch, arch)) if torch in table.torches else _cuda_of(wheels[0], arch, context)
        if cuda:
            found[torch, cuda, arch] = wheels
    return found


def _on_torchs_index(table: Table, context: Context) -> dict[_Key, list[IndexFile]]:
    """Returns the torch wheels on PyTorch's index. It does not list its CUDAs, so each that may exist is asked for."""

    def files_in(cuda: str) -> tuple[IndexFile, ...]:
        index = torch_index_url(table.torch_index_of(cuda), context.mirrors)
        return files_of("torch", index, context.mirrors, probing=True)

    newest = as_version(table.cudas[-1])
    candidates = [cuda for cuda in table.cudas if as_version(cuda) >= as_version(_OLDEST_PROBED)]
    candidates += [f"{newest.major}.{minor}" for minor in range(newest.minor + _MINORS_AHEAD + 1)]
    candidates += [f"{newest.major + 1}.{minor}" for minor in range(_MINORS_AHEAD)]
    candidates = list(dict.fromkeys(candidates))
    with ThreadPoolExecutor(8) as pool:
        pages = dict(zip(candidates, pool.map(files_in, candidates), strict=True))
    if not any(pages.values()):
        raise MachineError("it shows no torch at all, not even those that we know")
    return {
        (torch, cuda, arch): wheels
        for cuda, files in pages.items()
        for (torch, arch), wheels in _by_minor_and_arch(_labelled(files, cuda), table).items()
    }


def _labelled(files: Iterable[IndexFile], cuda: str) -> list[IndexFile]:
    """Returns the files with this CUDA's label. Its page also lists wheels with none, which may be CPU-only."""
    return [file for file in files if file.version.local == cuda_tag(cuda)]


def _by_minor_and_arch(files: Iterable[IndexFile], table: Table) -> dict[tuple[str, str], list[IndexFile]]:
    groups = defaultdict(list)
    for file in files:
        torch = f"{file.version.major}.{file.version.minor}"
        usable = file.is_wheel and not (file.yanked or file.version.is_prerelease) and "linux" in file.filename
        if usable and as_version(torch) >= as_version(table.torches[0]):
            for arch in ARCHS:
                if file.filename.endswith(f"_{arch}.whl"):
                    groups[torch, arch].append(file)
    return groups


def _pythons_of(file: IndexFile) -> set[str]:
    return {parse_python(tag.abi) for tag in parse_tag(file.wheel_name.tags) if re.fullmatch(r"cp3\d+t?", tag.abi)}
