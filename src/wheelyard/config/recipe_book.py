"""Finds a package's recipe, and applies its rules to a cell."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from wheelyard.config.keys import RecipeFile, RecipeKeys, SourceKeys
from wheelyard.config.yaml_files import YamlFile, validated
from wheelyard.jobs.recipes import Patch, Recipe
from wheelyard.model.axes import NO_TORCH, Selection, parse_package
from wheelyard.model.errors import InputError
from wheelyard.model.urls import without_credentials
from wheelyard.model.usage import Usage

# These keys name files, and the Recipe field of the same name holds the files' text.
_FILE_KEYS = {"patches", "optional_patches", "smoke"}


@dataclass
class RecipeRules:
    """A recipe file and the matrix's own keys, as layers. Each layer applies to some cells, and a later one wins."""

    package: str
    distribution: str
    install: str
    source: SourceKeys | None
    layers: Sequence[tuple[Selection, RecipeKeys]]
    links_torch: bool  # by its recipe; the matrix's `torch` for the package has the last word
    _resolved: dict[object, Recipe] = field(default_factory=dict)

    @classmethod
    def of(cls, package: str, files: Sequence[RecipeFile]) -> "RecipeRules":
        distribution = _last_given(file.distribution for file in files) or package
        layers: list[tuple[Selection, RecipeKeys]] = []
        for file in files:
            layers.append((Selection(), file))
            layers += [(rule.when.selection(), rule) for rule in file.rules]
        return cls(
            package=package,
            distribution=distribution,
            install=_last_given(file.install for file in files) or distribution,
            source=_last_given(file.source for file in files),
            layers=layers,
            links_torch=all(file.torch != NO_TORCH for file in files),
        )

    @cached_property
    def _skips_last_first(self) -> list[tuple[Selection, str]]:
        return [(when, keys.skip) for when, keys in reversed(self.layers) if keys.skip is not None]

    def skip_reason(self, cell: Mapping[str, str]) -> str | None:
        for when, reason in self._skips_last_first:
            if when.matches(cell):
                return reason or None  # `skip: false` is stored as "", and lifts an earlier skip
        return None

    def recipe_for(self, cell: Mapping[str, str]) -> Recipe:
        matching = tuple(index for index, (when, _) in enumerate(self.layers) if when.matches(cell))
        has_torch = cell.get("torch") != NO_TORCH
        is_x86 = cell.get("arch") != "aarch64"
        cache_key = (matching, has_torch, is_x86)
        if cache_key not in self._resolved:
            layers = [keys for index, (_, keys) in enumerate(self.layers) if index in matching]
            self._resolved[cache_key] = self._merged(layers, has_torch, is_x86)
        return self._resolved[cache_key]

    def _merged(self, layers: list[RecipeKeys], has_torch: bool, is_x86: bool) -> Recipe:
        names = (Recipe.__dataclass_fields__.keys() & RecipeKeys.model_fields.keys()) - _FILE_KEYS
        values = {name: _merged_value(name, layers) for name in names}
        usage = Usage(
            install=self.install,
            imports=_merged_value("imports", layers) or (),
            import_torch_first=has_torch and _last_given(keys.before_import.torch for keys in layers) is not False,
            env={name: value for keys in layers for name, value in keys.before_import.env.items()},
            pure_sdists=_merged_value("pure_sdists", layers),
            torch_packages=_merged_value("torch_packages", layers),
            system_packages=_merged_value("system_packages", layers),
            needs_cuda_toolkit=bool(_merged_value("needs_cuda_toolkit", layers)),
            needs_libpython=bool(_merged_value("needs_libpython", layers)),
            indexes=tuple(map(without_credentials, _merged_value("indexes", layers))),
            cpu_level=_merged_value("cpu_level", layers) if is_x86 else None,
        )
        smoke = _merged_value("smoke", layers)
        return Recipe(
            distribution=self.distribution,
            usage=usage,
            patches=_patches(_merged_value("patches", layers)),
            optional_patches=_patches(_merged_value("optional_patches", layers)),
            smoke=_text(smoke) if smoke else None,
            **{name: value for name, value in values.items() if value is not None},
        )


class RecipeBook:
    """The built-in recipes and the user's. A user's recipe replaces the built-in one of the same name."""

    def __init__(self, own_folder: Path | None = None) -> None:
        self.own_folder = own_folder
        folders = [Path(str(resources.files("wheelyard") / "recipes"))]
        if own_folder:
            folders.append(own_folder)
        paths = {_package_of(path): path for folder in folders for path in sorted(folder.glob("*/recipe.yaml"))}
        files = {name: YamlFile.read(path) for name, path in paths.items()}
        recipes = {name: validated(file, RecipeFile) for name, file in files.items()}
        if problems := [str(problem) for file in files.values() for problem in file.problems]:
            raise InputError(*problems)
        self.folders = {name: path.parent for name, path in paths.items()}
        self.recipes = {name: _with_smoke(recipe, paths[name]) for name, recipe in recipes.items() if recipe}

    @cached_property
    def names(self) -> set[str]:
        """Returns the name of every package that has a recipe, and of every distribution that one builds."""
        return {*self.recipes, *(recipe.distribution for recipe in self.recipes.values() if recipe.distribution)}

    def is_users_own(self, name: str) -> bool:
        folder = self.folders.get(self.package_named(name))
        return bool(folder and folder.parent == self.own_folder)

    def package_named(self, name: str) -> str:
        """Returns the package that a name stands for, which may be the name of the distribution that it builds."""
        if name in self.recipes:
            return name
        return next((package for package, recipe in self.recipes.items() if recipe.distribution == name), name)

    def rules_for(self, name: str, *overrides: RecipeFile) -> RecipeRules:
        package = self.package_named(name)
        if package in self.recipes:
            return RecipeRules.of(package, [self.recipes[package], *overrides])
        return RecipeRules.of(package, overrides)


def namesake_warning(name: str) -> str | None:
    """Returns a warning if, on PyPI, the package's name belongs to an unrelated project."""
    namesakes = tomllib.loads(resources.files("wheelyard").joinpath("recipes/namesakes.toml").read_text("utf-8"))
    namesake = namesakes.get(name)
    if not namesake:
        return None
    return f"on PyPI, {name} is {namesake['on_pypi']}. The CUDA project of that name is at {namesake['repository']}"


def _package_of(recipe_file: Path) -> str:
    try:
        return parse_package(recipe_file.parent.name)
    except ValueError as error:
        raise InputError(f"{recipe_file}: a recipe's folder is named after its package, but {error}") from None


def _with_smoke(recipe: RecipeFile, path: Path) -> RecipeFile:
    """Gives a recipe that names no smoke test the smoke.py beside its file, if there is one."""
    script = path.with_name("smoke.py")
    if recipe.smoke or not script.exists():
        return recipe
    return recipe.model_copy(update={"smoke": str(script)})


def _merged_value(name: str, layers: Sequence[RecipeKeys]) -> Any:
    """Merges a key across layers by its default's type: lists are joined, mappings merged, and the rest replaced."""
    values = [getattr(keys, name) for keys in layers]
    match RecipeKeys.model_fields[name].default:
        case tuple():
            return tuple(item for value in values for item in value)
        case dict():
            return {key: item for value in values for key, item in value.items()}
    return _last_given(values)


def _last_given(values: Iterable[Any]) -> Any:
    return next((value for value in reversed(list(values)) if value is not None), None)


def _patches(paths: Iterable[str]) -> tuple[Patch, ...]:
    return tuple(Patch(Path(path).name, _text(path)) for path in paths)


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
