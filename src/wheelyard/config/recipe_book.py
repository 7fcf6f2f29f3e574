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

# A key that is a field of Recipe too is merged by its type. These are files, whose text the recipe holds.
_FILE_KEYS = {"patches", "smoke"}


@dataclass
class RecipeRules:
    """A recipe file and the matrix's own keys, as layers: each holds for some cells, and a later one wins."""

    package: str
    distribution: str
    install: str
    source: SourceKeys | None
    layers: Sequence[tuple[Selection, RecipeKeys]]
    links_torch: bool  # by its recipe; the matrix's `torch` for the package has the last word
    _resolved: dict[object, Recipe] = field(default_factory=dict)

    @classmethod
    def of(cls, package: str, files: Sequence[RecipeFile]) -> "RecipeRules":
        distribution = _last(file.distribution for file in files) or package
        layers: list[tuple[Selection, RecipeKeys]] = []
        for file in files:
            layers += [(Selection(), file), *((rule.when.selection(), rule) for rule in file.rules)]
        install = _last(file.install for file in files) or distribution
        return cls(
            package,
            distribution,
            install,
            _last(file.source for file in files),
            layers,
            all(file.torch != NO_TORCH for file in files),
        )

    @cached_property
    def _skips_last_first(self) -> list[tuple[Selection, str]]:
        return [(when, keys.skip) for when, keys in reversed(self.layers) if keys.skip is not None]

    def skip_reason(self, cell: Mapping[str, str]) -> str | None:
        for when, reason in self._skips_last_first:
            if when.matches(cell):
                return reason or None
        return None

    def recipe_for(self, cell: Mapping[str, str]) -> Recipe:
        chosen = tuple(number for number, (when, _) in enumerate(self.layers) if when.matches(cell))
        key = chosen, cell.get("torch") != NO_TORCH, cell.get("arch") != "aarch64"
        if key not in self._resolved:
            self._resolved[key] = self._merged([self.layers[number][1] for number in chosen], *key[1:])
        return self._resolved[key]

    def _merged(self, layers: list[RecipeKeys], has_torch: bool, is_x86: bool) -> Recipe:
        names = (Recipe.__dataclass_fields__.keys() & RecipeKeys.model_fields.keys()) - _FILE_KEYS
        values = {name: _merged_value(name, layers) for name in names}
        usage = Usage(
            install=self.install,
            imports=_merged_value("imports", layers) or (),
            import_torch_first=has_torch and _last(keys.before_import.torch for keys in layers) is not False,
            env={name: value for keys in layers for name, value in keys.before_import.env.items()},
            pure_sdists=_merged_value("pure_sdists", layers),
            torch_packages=_merged_value("torch_packages", layers),
            system_packages=_merged_value("system_packages", layers),
            indexes=tuple(map(without_credentials, _merged_value("indexes", layers))),
            cpu_level=_merged_value("cpu_level", layers) if is_x86 else None,
        )
        smoke = _merged_value("smoke", layers)
        return Recipe(
            distribution=self.distribution,
            usage=usage,
            patches=tuple(Patch(Path(path).name, _text(path)) for path in _merged_value("patches", layers)),
            smoke=_text(smoke) if smoke else None,
            **{name: value for name, value in values.items() if value is not None},
        )


class RecipeBook:
    """Our recipes and the user's. One of theirs replaces ours of the same name."""

    def __init__(self, own_folder: Path | None = None) -> None:
        self.own_folder = own_folder
        folders = [Path(str(resources.files("wheelyard") / "recipes")), *filter(None, [own_folder])]
        paths = {_package_of(path): path for folder in folders for path in sorted(folder.glob("*/recipe.yaml"))}
        files = {name: YamlFile.read(path) for name, path in paths.items()}
        recipes = {name: validated(file, RecipeFile) for name, file in files.items()}
        if problems := [problem for file in files.values() for problem in file.problems]:
            raise InputError(*problems)
        self.folders = {name: path.parent for name, path in paths.items()}
        self.recipes = {name: _with_smoke(recipe, paths[name]) for name, recipe in recipes.items() if recipe}

    @cached_property
    def names(self) -> set[str]:
        """All that the packages answer to."""
        return {*self.recipes, *(recipe.distribution for recipe in self.recipes.values() if recipe.distribution)}

    def package_named(self, name: str) -> str:
        """A package answers to what users ask for, and to the distribution that we build."""
        if name in self.recipes:
            return name
        return next((package for package, recipe in self.recipes.items() if recipe.distribution == name), name)

    def rules_for(self, name: str, *overrides: RecipeFile) -> RecipeRules:
        package = self.package_named(name)
        return RecipeRules.of(package, [*filter(None, [self.recipes.get(package)]), *overrides])


def namesake_warning(name: str) -> str | None:
    """For a package that is to come from PyPI, where its name is another project's."""
    namesakes = tomllib.loads(resources.files("wheelyard").joinpath("recipes/namesakes.toml").read_text("utf-8"))
    if not (found := namesakes.get(name)):
        return None
    return f"on PyPI, {name} is {found['on_pypi']}. The CUDA project of that name is at {found['repository']}"


def _package_of(recipe_file: Path) -> str:
    try:
        return parse_package(recipe_file.parent.name)
    except ValueError as error:
        raise InputError(f"{recipe_file}: a recipe's folder is named after its package, but {error}") from None


def _with_smoke(recipe: RecipeFile, path: Path) -> RecipeFile:
    beside = path.with_name("smoke.py")
    return recipe if recipe.smoke or not beside.exists() else recipe.model_copy(update={"smoke": str(beside)})


def _merged_value(name: str, layers: Sequence[RecipeKeys]) -> Any:
    """The key's default says how: lists are appended, mappings are merged, and anything else is replaced."""
    values = [getattr(keys, name) for keys in layers]
    match RecipeKeys.model_fields[name].default:
        case tuple():
            return tuple(item for value in values for item in value)
        case dict():
            return {key: item for value in values for key, item in value.items()}
    return _last(values)


def _last(values: Iterable[Any]) -> Any:
    return next((value for value in reversed(list(values)) if value is not None), None)


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
