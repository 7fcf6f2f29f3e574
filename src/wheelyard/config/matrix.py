"""matrix.yaml, read and checked. Nothing here uses the network."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from wheelyard.config.fields import as_values
from wheelyard.config.keys import DEFAULT_STORE, Exclusion, LocationKeys, MatrixFile, PackageKeys, RunnerKeys
from wheelyard.config.recipe_book import RecipeBook, RecipeRules
from wheelyard.config.yaml_files import KeyPath, YamlFile, validated
from wheelyard.jobs.jobs import Builder, Container
from wheelyard.jobs.sources import WheelsSource
from wheelyard.model.axes import (
    LATEST,
    NO_TORCH,
    Selection,
    Selections,
    as_version,
    fits,
    is_exact,
    is_range,
    parse_choice,
    parse_cuda,
    parse_package,
    parse_python,
    parse_torch,
)
from wheelyard.model.errors import InputError
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.platforms import Table, known_platforms
from wheelyard.model.urls import Mirrors, parse_url
from wheelyard.system.files import resolve_location

_FREE_RUNNERS: dict[str, tuple[str, ...]] = {"x86_64": ("ubuntu-24.04",), "aarch64": ("ubuntu-24.04-arm",)}
# A free runner has memory for two large compiles at a time, and six hours.
_SHARD_HOURS = 8.0


@dataclass(frozen=True)
class Locations:
    store: str = DEFAULT_STORE
    url: str | None = None
    single_writer: bool = False
    mirrors: Mirrors = field(default_factory=Mirrors)
    private: bool = False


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
    matrix_torch: tuple[str, ...]  # the file's own axis, whose CUDAs are the default for a package with no torch

    @property
    def name(self) -> str:
        return self.rules.package

    @property
    def links_torch(self) -> bool:
        return self.torch != (NO_TORCH,)

    @property
    def vendor(self) -> WheelsSource | None:
        source = self.rules.source
        return WheelsSource(source.wheels, source.copied) if source and source.wheels else None


@dataclass(frozen=True)
class NamedEnvironment:
    python: str  # as it was written, so it may be relative to the matrix
    origin: str  # the file and line


@dataclass(frozen=True)
class Matrix:
    path: Path
    locations: Locations
    max_jobs: int
    book: RecipeBook
    packages: tuple[Package, ...]
    exclusions: tuple[tuple[Selection, str], ...]  # each with its reason
    environments: Mapping[str, NamedEnvironment]

    @property
    def folder(self) -> Path:
        return self.path.resolve().parent

    def package_named(self, name: str) -> Package | None:
        return next((one for one in self.packages if name in {one.name, one.rules.distribution}), None)

    def reason_to_skip(self, package: Package, cell: Mapping[str, str]) -> str | None:
        number = self._excluded.first_match(cell)
        return package.rules.skip_reason(cell) if number is None else self.exclusions[number][1]

    @cached_property
    def _excluded(self) -> Selections:
        return Selections([when for when, _ in self.exclusions])


class MatrixDraft:
    """A matrix file that has been parsed. Whether its torches, CUDAs and Pythons exist is still to be checked."""

    def __init__(self, path: Path) -> None:
        self._file = _read(path)
        keys = validated(self._file, MatrixFile)
        self._matrix = _matrix(self._file, keys) if keys else None

    @property
    def names_newer_values(self) -> bool:
        """Whether it names one that may have come out since our table was written."""
        return any(may_be_new for _, may_be_new in _unknown_in(self._file, known_platforms()))

    @property
    def mirrors(self) -> Mirrors:
        """Even of a file with problems."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            data: Any = self._file.data
            return Mirrors(**{name: parse_url(url) for name, url in data["mirrors"].items() if url})
        return Mirrors()

    def checked(self, table: Table | None = None, doubt: str = "") -> Matrix:
        """Raises InputError with every problem in the file.

        With no `table`, ours is used, and a value that may be newer passes. `doubt` is said of each such value.
        """
        problems = list(self._file.problems)
        for problem, may_be_new in _unknown_in(self._file, table or known_platforms()):
            if not may_be_new:
                problems.append(problem)
            elif table:
                problems.append(problem + doubt)
        if problems or not self._matrix:
            raise InputError(*sorted(problems, key=_line_number))
        return self._matrix


def read_matrix(path: Path) -> Matrix:
    return MatrixDraft(path).checked()


def read_locations(path: Path) -> Locations:
    """For the commands that build nothing, which must work on a machine that lacks the packages' sources."""
    file = _read(path)
    if isinstance(file.data, dict):
        others = set(MatrixFile.names()) - set(LocationKeys.names())
        file.data = {key: value for key, value in file.data.items() if key not in others}
    keys = validated(file, LocationKeys)
    if file.problems or not keys:
        raise InputError(*file.problems)
    return _locations(file, keys)


def _read(path: Path) -> YamlFile:
    if not path.exists():
        raise InputError(f"{path}: no such file; run `wheelyard init` to start one, or give --matrix")
    return YamlFile.read(path)


def _locations(file: YamlFile, keys: LocationKeys) -> Locations:
    store = resolve_location(keys.store, file.path.resolve().parent)
    return Locations(store, keys.url, keys.single_writer, Mirrors(**dict(keys.mirrors)), keys.private)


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
    environments = {
        name: NamedEnvironment(entry.python, file.where("environments", name))
        for name, entry in keys.environments.items()
    }
    file.problems += [
        f"{file.where('exclude', number, 'environment')}: {name} is not among the environments"
        for number, entry in enumerate(keys.exclude)
        for name in entry.environment or ()
        if name and name not in environments
    ]
    locations = _locations(file, keys)
    return Matrix(file.path, locations, keys.max_jobs, book, tuple(packages.values()), exclusions, environments)


def _package(file: YamlFile, top: MatrixFile, spelling: str, entry: PackageKeys, book: RecipeBook) -> Package:
    def axis(name: str) -> Any:
        return getattr(top, name) if getattr(entry, name) is None else getattr(entry, name)

    rules = book.rules_for(parse_package(spelling), entry)
    torch = entry.torch or (top.torch if rules.links_torch else (NO_TORCH,))
    missing = [name for name, value in {"torch": torch, "python": axis("python")}.items() if value is None]
    if missing and not (top.environments and torch in {None, (NO_TORCH,)}):
        raise ValueError(f"{spelling} has no {' and no '.join(missing)}; set that at the top of the file, or here")
    if torch == (NO_TORCH,) and rules.source and rules.source.wheels:
        raise ValueError(f"{spelling} is a vendor's, whose wheels are listed by their torch; give it a `torch`")
    if rules.source and not rules.source.wheels and not all(map(is_exact, entry.versions)):
        raise ValueError(
            f"{spelling} comes from a folder or git, so `versions` must name the version to give its wheel"
        )
    return Package(
        rules=rules,
        versions={one: file.where("packages", spelling, "versions", n) for n, one in enumerate(entry.versions)},
        torch=torch or (),
        matrix_torch=tuple(one for one in top.torch or () if one != NO_TORCH),
        cuda=axis("cuda"),
        python=axis("python") or (),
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


def _unknown_in(file: YamlFile, table: Table) -> Iterator[tuple[str, bool]]:
    """Each value that does not exist, and whether it may have come out since the table was written.

    It works on the raw data, so that these problems are reported together with any other.
    """
    capabilities = sorted({gpu for toolkit in table.toolkits.values() for gpu in toolkit.gpus}, key=parse_gpu)
    axes: dict[str, tuple[Callable[[str], str], list[str]]] = {
        "torch": (parse_torch, table.torches),
        "cuda": (parse_cuda, table.cudas),
        "python": (parse_python, table.pythons),
        "gpus": (lambda text: parse_gpu(text).capability, capabilities),
    }
    for key_path, text in _axis_values(file.data):
        axis = next(part for part in reversed(key_path) if isinstance(part, str))
        parse, known = axes[axis]
        with suppress(ValueError):  # reported with the other keys
            choice = parse_choice(text, parse) if text.lower() != LATEST else known[-1]
            # An exclusion may name what does not exist, but 2.1 for 2.10 has surely lost its zero.
            must_exist = key_path[0] != "exclude" or f"{text}0" in known
            if must_exist and not any(fits(value, choice) for value in known):
                is_later = ">" in choice if is_range(choice) else as_version(choice) > as_version(known[-1])
                problem = f"{file.where(*key_path)}: there is no {axis} {text}; choose from {', '.join(known)}"
                yield problem, is_later and axis != "gpus"


def _axis_values(data: Any) -> Iterator[tuple[KeyPath, str]]:
    if not isinstance(data, dict):
        return
    packages = data["packages"] if isinstance(data.get("packages"), dict) else {}
    scopes: list[tuple[KeyPath, Any]] = [((), data), *((("packages", name), entry) for name, entry in packages.items())]
    exclusions = data["exclude"] if isinstance(data.get("exclude"), list) else []
    scopes += [(("exclude", number), entry) for number, entry in enumerate(exclusions)]
    for scope, keys in scopes:
        for axis in ("torch", "cuda", "python", "gpus"):
            values = as_values(keys.get(axis) if isinstance(keys, dict) else None)
            for index, text in enumerate(values if isinstance(values, list) else []):
                if isinstance(text, str):
                    yield from (((*scope, axis, index), one) for one in (text.split() if axis == "gpus" else [text]))
