"""matrix.yaml, read and checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelyard.config.known_values import unknown_values
from wheelyard.config.matrix_keys import Exclusion, MatrixFile, PackageKeys, PlaceKeys, RunnerKeys
from wheelyard.config.recipes import RecipeBook, RecipeRules
from wheelyard.config.validation import validated
from wheelyard.config.yaml_files import YamlFile
from wheelyard.model.axes import parse_package
from wheelyard.model.choices import Selection, is_exact
from wheelyard.model.errors import InputError
from wheelyard.model.places import Places
from wheelyard.model.plans import Builder, Container
from wheelyard.model.sources import Mirrors
from wheelyard.platforms.table import known_platforms
from wheelyard.store.places import resolve_place

_FREE_RUNNERS: dict[str, tuple[str, ...]] = {"x86_64": ("ubuntu-24.04",), "aarch64": ("ubuntu-24.04-arm",)}
# A free runner has memory for two large compiles at a time, and six hours.
_SHARD_HOURS = 8.0


@dataclass(frozen=True)
class Package:
    rules: RecipeRules
    versions: Mapping[str, str]  # each version, range or `latest`, and the file and line that has it
    torch: tuple[str, ...]
    cuda: tuple[str, ...] | None
    python: tuple[str, ...]
    arch: tuple[str, ...]
    gpus: tuple[str, ...]
    build_number: int
    require_gpu_test: bool
    builder: Builder
    container: Container
    runners: Mapping[str, tuple[str, ...]]  # by arch
    gpu_runners: Mapping[str, tuple[str, ...]]
    shard_hours: float

    @property
    def name(self) -> str:
        return self.rules.package


@dataclass(frozen=True)
class Matrix:
    path: Path
    places: Places
    max_jobs: int
    book: RecipeBook
    packages: tuple[Package, ...]
    exclusions: tuple[tuple[Selection, str], ...]  # each with its reason

    def package_named(self, name: str) -> Package | None:
        return next((one for one in self.packages if name in {one.name, one.rules.distribution}), None)

    def reason_to_skip(self, package: Package, cell: Mapping[str, str]) -> str | None:
        for when, reason in self.exclusions:
            if when.matches(cell):
                return reason
        return package.rules.skip_reason(cell)


def read_matrix(path: Path, offline: bool = False) -> Matrix:
    """Raises InputError with every problem in the file. Only a version newer than our table is looked up."""
    file = _read(path)
    keys = validated(file, MatrixFile)
    file.problems += unknown_values(file, offline)
    matrix = _matrix(file, keys) if keys else None
    if file.problems or not matrix:
        raise InputError(*sorted(file.problems, key=_line_number))
    return matrix


def read_places(path: Path) -> Places:
    """For the commands that build nothing, which must work on a machine that lacks the packages' sources."""
    file = _read(path)
    if isinstance(file.data, dict):
        others = set(MatrixFile.names()) - set(PlaceKeys.names())
        file.data = {key: value for key, value in file.data.items() if key not in others}
    keys = validated(file, PlaceKeys)
    if file.problems or not keys:
        raise InputError(*file.problems)
    return _places(file, keys)


def _read(path: Path) -> YamlFile:
    if not path.exists():
        raise InputError(f"{path}: no such file; run `wheelyard init` to start one, or give --matrix")
    return YamlFile.read(path)


def _places(file: YamlFile, keys: PlaceKeys) -> Places:
    store = resolve_place(keys.store, file.path.resolve().parent)
    return Places(store, keys.url, keys.single_writer, Mirrors(**dict(keys.mirrors)))


def _matrix(file: YamlFile, keys: MatrixFile) -> Matrix:
    folder = file.path.resolve().parent
    book = RecipeBook(Path(keys.recipes or folder / "recipes"))
    packages: dict[str, Package] = {}
    for spelling, entry in keys.packages.items():
        try:
            package = _package(file, keys, spelling, entry, book)
            if package.rules.distribution in packages:
                raise ValueError(f"{spelling} is in the matrix already, under another spelling; keep one")
            packages[package.rules.distribution] = package
        except ValueError as error:
            file.problems.append(f"{file.where('packages', spelling)}: {error}")
    names = {alias: one.name for one in packages.values() for alias in (one.name, one.rules.distribution)}
    exclusions = tuple(_exclusion(file, number, entry, names) for number, entry in enumerate(keys.exclude))
    return Matrix(file.path, _places(file, keys), keys.max_jobs, book, tuple(packages.values()), exclusions)


def _package(file: YamlFile, top: MatrixFile, spelling: str, entry: PackageKeys, book: RecipeBook) -> Package:
    def axis(name: str) -> Any:
        return getattr(top, name) if getattr(entry, name) is None else getattr(entry, name)

    rules = book.rules_for(parse_package(spelling), entry)
    if missing := [name for name in ("torch", "python") if axis(name) is None]:
        raise ValueError(f"{spelling} has no {' and no '.join(missing)}; set that at the top of the file, or here")
    if rules.source and not rules.source.wheels and not all(map(is_exact, entry.versions)):
        raise ValueError(
            f"{spelling} comes from a folder or git, so `versions` must name the version to give its wheel"
        )
    return Package(
        rules=rules,
        versions={one: file.where("packages", spelling, "versions", n) for n, one in enumerate(entry.versions)},
        torch=axis("torch"),
        cuda=axis("cuda"),
        python=axis("python"),
        arch=tuple(dict.fromkeys(axis("arch") or ["x86_64"])),
        gpus=axis("gpus") or known_platforms().default_gpus,
        build_number=entry.build_number,
        require_gpu_test=bool(axis("require_gpu_test")),
        builder=axis("builder") or "native",
        container=Container(**dict(axis("container") or {})),
        runners=_FREE_RUNNERS | _labels(top.runners) | _labels(entry.runners),
        gpu_runners=_labels(top.gpu_runners) | _labels(entry.gpu_runners),
        shard_hours=axis("shard_hours") or _SHARD_HOURS,
    )


def _labels(runners: RunnerKeys | None) -> dict[str, tuple[str, ...]]:
    return {arch: labels for arch, labels in runners or () if labels}


def _exclusion(file: YamlFile, number: int, entry: Exclusion, names: Mapping[str, str]) -> tuple[Selection, str]:
    choices = dict(entry.selection().choices)
    for name in choices.get("package", ()):
        if name not in names:
            file.problems.append(f"{file.where('exclude', number, 'package')}: {name} is not among the packages")
    if "package" in choices:
        choices["package"] = tuple(names.get(name, name) for name in choices["package"])
    return Selection(choices), entry.reason or "excluded by the matrix"


def _line_number(problem: str) -> int:
    match = re.search(r":(\d+): ", problem)
    return int(match[1]) if match else 0
