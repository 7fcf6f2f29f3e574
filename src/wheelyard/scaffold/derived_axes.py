"""The torch, CUDA and Python that a project's files or an environment call for."""

import re
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from wheelyard.installer.inspection import Environment, obstacle_in_torch
from wheelyard.installer.machine import why_no_release
from wheelyard.installer.requirement_files import RequirementSet, pinned_version
from wheelyard.model.axes import as_version, parse_cuda
from wheelyard.model.errors import InputError
from wheelyard.model.libraries import CUDA_RUNTIME
from wheelyard.model.platforms import TorchBuild, known_platforms

_USUAL_PYTHON = "3.12"


def axes_of_requirements(found: RequirementSet, notes: list[str]) -> dict[str, list[str]]:
    """Adds to `notes` wherever it has to guess."""
    builds = _torch_builds(found, notes)
    return {
        "torch": list(dict.fromkeys(build.torch for build in builds)),
        "cuda": list(dict.fromkeys(build.cuda for build in builds)),
        "python": _pythons(found.python, builds[-1], notes),
    }


def axes_of_environment(environment: Environment, matrix_folder: Path) -> dict[str, object]:
    if obstacle := obstacle_in_torch(environment):
        raise InputError(str(obstacle))
    torch = environment.torch
    assert torch
    if why_no_release(environment) or (torch.minor, torch.cuda, environment.arch) not in known_platforms().builds:
        python = Path(environment.interpreter)
        name = re.sub(r"[^a-z0-9]+", "-", python.parent.parent.name.lower()).strip("-")
        place = python.relative_to(matrix_folder) if python.is_relative_to(matrix_folder) else python
        is_name = re.fullmatch(r"[a-z][a-z0-9]{0,30}(-[a-z0-9]{1,30}){0,5}", name) and name != "none"
        return {"environments": {name if is_name else "ours": {"python": str(place)}}}
    return {"torch": [torch.minor], "cuda": [torch.cuda], "python": [environment.python], "arch": [environment.arch]}


def _torch_builds(found: RequirementSet, notes: list[str]) -> list[TorchBuild]:
    """One for each torch that is pinned; or else for the newest that fits, as pip would take it."""
    table, lines = known_platforms(), [*found.lines, *found.constraints]
    wanted = [line.requirement for line in lines if line.requirement and line.name == "torch"]
    pins = (Version(pin) for pin in map(pinned_version, wanted) if pin)
    torches = sorted({f"{pin.major}.{pin.minor}" for pin in pins}, key=as_version)
    if not torches:
        releases = {release: build.torch for build in table.builds.values() for release in build.releases}
        fitting = list(wanted[0].specifier.filter(releases) if wanted else releases)
        for requirement in wanted[1:]:  # one of an extra may contradict it
            fitting = list(requirement.specifier.filter(fitting)) or fitting
        torches = [releases[max(fitting, key=as_version)]] if fitting else []
        notes += [f"No one torch is pinned, so the matrix has the newest that fits, {one}" for one in torches]
    if not (known := [torch for torch in torches if torch in table.torches]):
        known = (
            table.torches[:1]
            if not torches or as_version(torches[0]) < as_version(table.torches[0])
            else table.torches[-1:]
        )
        asked = ", ".join(map(str, wanted))
        notes.append(
            f"No channel has {asked}, so the matrix has torch {known[0]}. "
            "To keep that torch, give --from an environment that has it"
        )
    stated = _stated_cudas(found)
    builds = []
    for torch in known:
        usable = [
            table.build(torch, cuda, "x86_64")
            for cuda in table.cudas_of(torch, "x86_64")
            if not table.toolkit(cuda).unavailable
        ]
        chosen = [build for build in usable if build.cuda in stated]
        builds += chosen or [build for build in usable if build.on_pypi]
        if stated and not chosen:
            notes.append(
                f"Torch {torch} has no channel for CUDA {', '.join(stated)}, so the matrix has that of PyPI's torch"
            )
    return builds


def _stated_cudas(found: RequirementSet) -> list[str]:
    """By torch's label, by the pin of CUDA's runtime, or by the index."""
    lines = [*found.lines, *found.constraints]
    labels = [f"{line.requirement} {line.location}" for line in lines if line.name == "torch"]
    runtimes = (line.requirement for line in lines if line.requirement and CUDA_RUNTIME.fullmatch(str(line.name)))
    for texts in (labels, [f"/cu{pinned_version(one)}" for one in runtimes], [value for _, value in found.options]):
        if names := re.findall(r"(?:[+/]|%2B)(cu\d\d\.?\d)", " ".join(texts)):
            return list(dict.fromkeys(map(parse_cuda, names)))
    return []


def _pythons(stated: str, build: TorchBuild, notes: list[str]) -> list[str]:
    usable = [one for one in build.pythons if not one.endswith("t")]
    try:
        wanted = SpecifierSet(stated)
    except InvalidSpecifier:
        raise InputError(f"{stated!r} is not a range of Pythons; write it like >=3.10") from None
    if stated and (fitting := [one for one in usable if any(f"{one}.{patch}" in wanted for patch in range(30))]):
        return fitting
    notes.append(f"The file names no Python that this torch supports, so the matrix has {_USUAL_PYTHON}")
    return [_USUAL_PYTHON]
