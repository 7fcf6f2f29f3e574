"""Checks that a prebuilt wheel is what its source says, before it gets our label, which would hide that it is not."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.jobs.prebuilt import PrebuiltWheel
from wheelyard.jobs.recipes import DROP, Recipe
from wheelyard.model.cells import Cell
from wheelyard.wheels.archive import Binary, Wheel
from wheelyard.wheels.checks import require_compiled_code, require_same_pythons


def require_as_named(wheel: Wheel, binaries: Sequence[Binary], cell: Cell, recipe: Recipe) -> None:
    """Its METADATA need not have its file name's label, because many builders rename their wheels."""
    name, version = canonicalize_name(wheel.metadata.get("name", "")), wheel.metadata.get("version", "")
    try:
        is_same = name == recipe.distribution and Version(Version(version).public) == Version(cell.version)
    except InvalidVersion:
        is_same = False
    if not is_same:
        raise wheel.refuse(f"its METADATA says that it is {name} {version}")
    wheel.require_true_record()
    require_compiled_code(wheel, binaries, cell.arch)
    require_same_pythons(wheel, binaries)


def recipe_of(wheel: Wheel, recipe: Recipe, is_for_another_torch: bool = False) -> Recipe:
    """Returns what of a recipe holds for a wheel that was compiled elsewhere."""
    overrides = {project: override for project, override in recipe.overrides.items() if project != "torch"}
    if is_for_another_torch:
        overrides["torch"] = DROP
    return replace(recipe, overrides=overrides, usage=replace(recipe.usage, cpu_level=wheel.cpu_level))


def hash_note(prebuilt: PrebuiltWheel, sha256: str) -> str | None:
    return (
        None
        if prebuilt.sha256
        else f"no hash is listed for {prebuilt.filename}; the file that came has sha256 {sha256}"
    )
