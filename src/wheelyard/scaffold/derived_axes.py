"""Derives the torch, CUDA and Python axes of a matrix from a file's clues, or from an environment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from packaging.version import Version

from wheelyard.installer.inspection import Environment, obstacle_in_torch
from wheelyard.installer.machine import why_no_release
from wheelyard.model.axes import as_version, parse_environment, python_order
from wheelyard.model.errors import InputError
from wheelyard.model.platforms import TorchBuild, known_platforms
from wheelyard.scaffold.clues import ARCH, Clue

USUAL_PYTHON = "3.12"
_MOST_CLUES_SHOWN = 3
_Setup = tuple[TorchBuild, str]  # a build of torch, and a Python


@dataclass
class _Choice:
    """The setups that some clues lead to, and how."""

    setups: list[_Setup]
    used: list[Clue] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def axes_of_clues(clues: Sequence[Clue], notes: list[str]) -> dict[str, list[str]]:
    """Returns the axes that the clues call for, and adds to `notes` how. Raises InputError if two conflict.

    Extras may exclude each other, so each that leads elsewhere adds its own torch and CUDA.
    """
    clues = [clue for clue in clues if any(_counts(clue, python) for _, python in _all_setups())]
    main = _choose([clue for clue in clues if not _group_of(clue)])
    choices, conflicts = [], []
    for group in filter(None, dict.fromkeys(map(_group_of, clues))):
        try:
            choice = _choose([clue for clue in clues if _group_of(clue) in {"", group}])
        except InputError as error:
            conflicts.append(error)
            notes.append(f"No channel is added for `{group}`, as {error.problems[0].partition('. ')[0]}")
            continue
        if choice.setups != main.setups or any(clue.axis == "torch" and _group_of(clue) for clue in choice.used):
            choices.append(choice)
    names_torch = any(clue.axis == "torch" for clue in main.used)
    if conflicts and not (choices or names_torch):
        raise conflicts[0]
    if names_torch or not choices:
        choices.insert(0, main)
    first_of_each = {tuple(choice.setups): choice for choice in reversed(choices)}
    notes += dict.fromkeys(note for choice in reversed(first_of_each.values()) for note in choice.notes)
    setups = [setup for choice in choices for setup in choice.setups]
    return {
        "torch": sorted({build.torch for build, _ in setups}, key=as_version),
        "cuda": sorted({build.cuda for build, _ in setups}, key=as_version),
        "python": sorted({python for _, python in setups}, key=python_order),
    }


@cache
def _all_setups() -> list[_Setup]:
    table = known_platforms()
    builds = (build for build in table.builds.values() if build.arch == ARCH)
    usable = (build for build in builds if not table.toolkit(build.cuda).unavailable)
    return [(build, python) for build in usable for python in build.pythons if not python.endswith("t")]


def _group_of(clue: Clue) -> str:
    return clue.line.group if clue.line else ""


def _counts(clue: Clue, python: str) -> bool:
    return not clue.line or clue.line.applies_to(python, ARCH)


def _narrowed(setups: Sequence[_Setup], clue: Clue) -> list[_Setup]:
    counts = {python: _counts(clue, python) for python in {python for _, python in setups}}
    return [(build, python) for build, python in setups if not counts[python] or clue.fits(build, python)]


def _choose(clues: Sequence[Clue]) -> _Choice:
    choice = _Choice(_all_setups())
    for clue in sorted(clues, key=lambda clue: not clue.is_firm):
        if not any(clue.fits(*setup) for setup in _all_setups()):
            if not (clue.is_firm and clue.axis == "torch"):
                if all(used.text != clue.text for used in choice.used if used.axis == clue.axis):
                    choice.notes.append(f"No channel has the {clue.axis} of {clue.text}")
                continue
            clue = _for_the_nearest_torch(clue, choice.notes)
        narrowed = _narrowed(choice.setups, clue)
        if any(_counts(clue, python) for _, python in narrowed):
            choice.setups = narrowed
            choice.used.append(clue)
        elif not any(_counts(clue, python) for _, python in choice.setups):
            continue
        elif clue.is_firm:
            raise _conflict(clue, choice.used)
        elif all(used.text != clue.text for used in choice.used):
            choice.notes.append(f"{clue.text} does not fit the rest, and was not used")
    _settle(choice)
    return choice


def _for_the_nearest_torch(clue: Clue, notes: list[str]) -> Clue:
    torches = known_platforms().torches
    newest, python = _all_setups()[-1]
    later = (replace(newest, torch=f"2.{Version(torches[-1]).minor + step}") for step in range(1, 100))
    nearest = torches[-1] if any(clue.fits(build, python) for build in later) else torches[0]
    advice = "To keep that torch, give --from an environment that has it"
    if not any(note.endswith(advice) for note in notes):
        notes.append(f"No channel has {clue.text}, so the matrix has torch {nearest}. {advice}")
    return replace(clue, fits=lambda build, _: build.torch == nearest)


def _conflict(clue: Clue, earlier: Sequence[Clue]) -> InputError:
    alone = _narrowed(_all_setups(), clue)
    opposed = [other for other in earlier if not _narrowed(alone, other)][:1] or earlier
    texts = " and ".join(dict.fromkeys([*(other.text for other in opposed), clue.text]))
    return InputError(
        f"no build of torch fits {texts}. Correct the file, or give --from an environment in which the project works"
    )


def _settle(choice: _Choice) -> None:
    """Decides what the clues leave open as pip would: the newest torch, in its build on PyPI."""
    axes = {clue.axis for clue in choice.used if clue.is_firm or clue.axis != "Python"}
    if "Python" not in axes:
        choice.setups = [setup for setup in choice.setups if setup[1] == USUAL_PYTHON] or choice.setups
    possible = choice.setups
    # A marker may give some Pythons a torch of their own.
    by_clues: dict[tuple[bool, ...], list[_Setup]] = {}
    for setup in possible:
        key = tuple(_counts(clue, setup[1]) for clue in choice.used if clue.axis == "torch")
        by_clues.setdefault(key, []).append(setup)
    choice.setups = []
    for setups in by_clues.values():
        best = max(setups, key=lambda setup: (as_version(setup[0].torch), setup[0].on_pypi, as_version(setup[0].cuda)))
        choice.setups += [setup for setup in setups if setup[0] == best[0]]

    choice.used = [clue for clue in choice.used if any(_counts(clue, python) for _, python in choice.setups)]
    torches = dict.fromkeys(build.torch for build, _ in choice.setups)
    is_open = any(build.torch not in torches for build, _ in possible)
    values = {
        "torch": ", ".join(torches),
        "CUDA": ", ".join(dict.fromkeys(build.cuda for build, _ in choice.setups)),
        "Python": ", ".join(dict.fromkeys(python for _, python in choice.setups)),
    }
    defaults = {
        "torch": "the newest that the requirements allow",
        "CUDA": "that of PyPI's torch",
        "Python": "as the file gives none",
    }
    for axis, value in values.items():
        texts = list(dict.fromkeys(clue.text for clue in choice.used if clue.axis == axis and axis in axes))
        reasons = [defaults[axis]] if not texts or (axis == "torch" and is_open) else []
        reasons += [f"by {' and '.join(texts[:_MOST_CLUES_SHOWN])}"] if texts else []
        choice.notes.append(f"The matrix has {axis} {value}, {', '.join(reasons)}")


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
