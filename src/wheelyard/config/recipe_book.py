"""Finds a package's recipe, and applies its rules to a cell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from wheelyard.config.keys import RecipeFile, RecipeKeys, SourceKeys
from wheelyard.config.yaml_files import YamlFile, validated
from wheelyard.model.axes import Selection, parse_package
from wheelyard.model.errors import InputError
from wheelyard.model.locations import without_credentials
from wheelyard.model.recipes import Patch, Recipe, Usage

_APPENDED = ("cxx_flags", "nvcc_flags", "build_requires", "conda_requires", "requires")
_REPLACED = ("label", "unity", "debug", "assume_gpu", "kernels", "supported_gpus", "memory", "cpu_hours", "needs")


@dataclass
class RecipeRules:
    """A recipe file and the matrix's own keys, as layers: each holds for some cells, and a later one wins."""

    package: str
    distribution: str
    install: str
    source: SourceKeys | None
    layers: Sequence[tuple[Selection, RecipeKeys]]
    _resolved: dict[tuple[int, ...], Recipe] = field(default_factory=dict)

    @classmethod
    def of(cls, package: str, files: Sequence[RecipeFile]) -> "RecipeRules":
        distribution = _last(file.distribution for file in files) or package
        layers: list[tuple[Selection, RecipeKeys]] = []
        for file in files:
            layers += [(Selection(), file), *((rule.when.selection(), rule) for rule in file.rules)]
        install = _last(file.install for file in files) or distribution
        return cls(package, distribution, install, _last(file.source for file in files), layers)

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
        if chosen not in self._resolved:
            self._resolved[chosen] = self._merged([self.layers[number][1] for number in chosen])
        return self._resolved[chosen]

    def _merged(self, layers: list[RecipeKeys]) -> Recipe:
        values: dict[str, Any] = {name: _last(getattr(keys, name) for keys in layers) for name in _REPLACED}
        values |= {name: tuple(item for keys in layers for item in getattr(keys, name)) for name in _APPENDED}
        usage = Usage(
            install=self.install,
            imports=_last(keys.imports for keys in layers) or (),
            import_torch_first=_last(keys.before_import.torch for keys in layers) is not False,
            env={name: value for keys in layers for name, value in keys.before_import.env.items()},
            pure_sdists=tuple(name for keys in layers for name in keys.pure_sdists),
            indexes=tuple(without_credentials(url) for keys in layers for url in keys.indexes),
        )
        smoke = _last(keys.smoke for keys in layers)
        return Recipe(
            distribution=self.distribution,
            usage=usage,
            env={name: value for keys in layers for name, value in keys.env.items()},
            config_settings={name: value for keys in layers for name, value in keys.config_settings.items()},
            patches=tuple(Patch(Path(path).name, _text(path)) for keys in layers for path in keys.patches),
            smoke=_text(smoke) if smoke else None,
            **{name: value for name, value in values.items() if value is not None},
        )


class RecipeBook:
    """Our recipes and the user's. One of theirs replaces ours of the same name."""

    def __init__(self, own_folder: Path | None = None) -> None:
        folders = [Path(str(resources.files("wheelyard") / "recipes")), *filter(None, [own_folder])]
        paths = {_package_of(path): path for folder in folders for path in sorted(folder.glob("*/recipe.yaml"))}
        files = {name: YamlFile.read(path) for name, path in paths.items()}
        recipes = {name: validated(file, RecipeFile) for name, file in files.items()}
        if problems := [problem for file in files.values() for problem in file.problems]:
            raise InputError(*problems)
        self.recipes = {name: _with_smoke(recipe, paths[name]) for name, recipe in recipes.items() if recipe}

    def package_named(self, name: str) -> str:
        """A package answers to what users ask for, and to the distribution that we build."""
        if name in self.recipes:
            return name
        return next((package for package, recipe in self.recipes.items() if recipe.distribution == name), name)

    def rules_for(self, name: str, *overrides: RecipeFile) -> RecipeRules:
        package = self.package_named(name)
        return RecipeRules.of(package, [*filter(None, [self.recipes.get(package)]), *overrides])


def _package_of(recipe_file: Path) -> str:
    try:
        return parse_package(recipe_file.parent.name)
    except ValueError as error:
        raise InputError(f"{recipe_file}: a recipe's folder is named after its package, but {error}") from None


def _with_smoke(recipe: RecipeFile, path: Path) -> RecipeFile:
    beside = path.with_name("smoke.py")
    return recipe if recipe.smoke or not beside.exists() else recipe.model_copy(update={"smoke": str(beside)})


def _last(values: Iterable[Any]) -> Any:
    return next((value for value in reversed(list(values)) if value is not None), None)


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
