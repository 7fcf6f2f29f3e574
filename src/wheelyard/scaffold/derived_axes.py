"""Derives the torch, CUDA and Python axes of a matrix from a project's requirements, or from an environment."""

import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from wheelyard.installer.inspection import Environment, obstacle_in_torch
from wheelyard.installer.machine import why_no_release
from wheelyard.installer.requirement_files import RequirementSet, pinned_version
from wheelyard.model.axes import as_version, parse_cuda, parse_environment
from wheelyard.model.errors import InputError
from wheelyard.model.libraries import CUDA_RUNTIME
from wheelyard.model.platforms import TorchBuild, known_platforms

_USUAL_PYTHON = "3.12"
_CUDA_MINOR = r"\d\d\.?\d"


def axes_of_requirements(requirements: RequirementSet, notes: list[str]) -> dict[str, list[str]]:
    """Returns the axes that the requirements call for, and adds a note to `notes` for each guess."""
    torches = _torches(requirements, notes)
    cudas = _stated_cudas(requirements)
    builds = [build for torch in torches for build in _builds_of(torch, cudas, notes)]
    return {
        "torch": list(dict.fromkeys(build.torch for build in builds)),
        "cuda": list(dict.fromkeys(build.cuda for build in builds)),
        "python": _pythons(requirements.python, builds[-1], notes),
    }


def axes_of_environment(environment: Environment, matrix_folder: Path) -> dict[str, object]:
    """Returns the axes of the environment's torch release or, for a custom torch, an `environments` entry."""
    if obstacle := obstacle_in_torch(environment):
        raise InputError(str(obstacle))
    torch = environment.torch
    assert torch
    if why_no_release(environment) or (torch.minor, torch.cuda, environment.arch) not in known_platforms().builds:
        python = Path(environment.interpreter)
        path = python.relative_to(matrix_folder) if python.is_relative_to(matrix_folder) else python
        return {"environments": {_environment_name(python): {"python": str(path)}}}
    return {"torch": [torch.minor], "cuda": [torch.cuda], "python": [environment.python], "arch": [environment.arch]}


def _environment_name(python: Path) -> str:
    """Names an environment after its folder, if that gives a valid name."""
    name = re.sub(r"[^a-z0-9]+", "-", python.parent.parent.name.lower()).strip("-")
    try:
        return parse_environment(name) or "ours"
    except ValueError:
        return "ours"


def _torches(requirements: RequirementSet, notes: list[str]) -> list[str]:
    """Returns each torch minor that is pinned or, if none is, the newest that fits, as pip would choose it."""
    lines = [*requirements.lines, *requirements.constraints]
    on_torch = [line.requirement for line in lines if line.requirement and line.name == "torch"]
    pins = [Version(pin) for pin in map(pinned_version, on_torch) if pin]
    wanted = sorted({f"{pin.major}.{pin.minor}" for pin in pins}, key=as_version)
    if not wanted:
        newest = _newest_fitting_torch(on_torch)
        if newest:
            notes.append(f"The matrix has torch {newest}, the newest that the requirements allow")
            return [newest]
    known = known_platforms().torches
    if available := [torch for torch in wanted if torch in known]:
        return available
    is_too_old = not wanted or as_version(wanted[0]) < as_version(known[0])
    nearest = known[0] if is_too_old else known[-1]
    notes.append(
        f"No channel has {', '.join(map(str, on_torch))}, so the matrix has torch {nearest}. "
        "To keep that torch, give --from an environment that has it"
    )
    return [nearest]


def _newest_fitting_torch(on_torch: list[Requirement]) -> str | None:
    minors = {release: build.torch for build in known_platforms().builds.values() for release in build.releases}
    fitting = list(minors)
    for index, requirement in enumerate(on_torch):
        if narrowed := list(requirement.specifier.filter(fitting)):
            fitting = narrowed
        elif index == 0:  # a later one may come from an extra, and is ignored if it contradicts the first
            return None
    return minors[max(fitting, key=as_version)]


def _builds_of(torch: str, cudas: list[str], notes: list[str]) -> list[TorchBuild]:
    """Returns the torch's builds for these CUDA versions or, if it has none, its build on PyPI."""
    table = known_platforms()
    usable = [
        table.build(torch, cuda, "x86_64")
        for cuda in table.cudas_of(torch, "x86_64")
        if not table.toolkit(cuda).unavailable
    ]
    if chosen := [build for build in usable if build.cuda in cudas]:
        return chosen
    if cudas:
        notes.append(
            f"Torch {torch} has no channel for CUDA {', '.join(cudas)}, so the matrix has that of PyPI's torch"
        )
    else:
        notes.append(f"The file gives no CUDA version, so the matrix has that of PyPI's torch {torch}")
    return [build for build in usable if build.on_pypi]


def _stated_cudas(requirements: RequirementSet) -> list[str]:
    """Returns the CUDA versions named by torch's label or URL, or else by a CUDA runtime's pin, or else by an index."""
    in_torch = []
    in_runtime = []
    for line in [*requirements.lines, *requirements.constraints]:
        if line.name == "torch":
            in_torch += _cuda_tags_in(str(line.requirement)) + _cuda_tags_in(line.location or "")
        elif line.requirement and CUDA_RUNTIME.fullmatch(str(line.name)):
            in_runtime += re.findall(f"^{_CUDA_MINOR}", pinned_version(line.requirement) or "")
    in_indexes = [tag for _, value in requirements.options for tag in _cuda_tags_in(value)]
    return list(dict.fromkeys(map(parse_cuda, in_torch or in_runtime or in_indexes)))


def _cuda_tags_in(text: str) -> list[str]:
    """Finds tags such as `cu128` at the start of a version label, or of a folder in a URL."""
    return re.findall(f"(?:[+/]|%2B)(cu{_CUDA_MINOR})", text)


def _pythons(stated: str, build: TorchBuild, notes: list[str]) -> list[str]:
    """Returns the build's Pythons that have a patch release in the stated range, without the free-threaded ones."""
    try:
        wanted = SpecifierSet(stated)
    except InvalidSpecifier:
        raise InputError(f"{stated!r} is not a range of Pythons; write it like >=3.10") from None
    usable = [python for python in build.pythons if not python.endswith("t")]
    fitting = [python for python in usable if any(f"{python}.{patch}" in wanted for patch in range(30))]
    if stated and fitting:
        return fitting
    why = f"This torch supports no Python in {stated}" if stated else "The file gives no Python version"
    notes.append(f"{why}, so the matrix has {_USUAL_PYTHON}")
    return [_USUAL_PYTHON]
