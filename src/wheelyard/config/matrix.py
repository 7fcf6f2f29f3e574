"""Reads and checks matrix.yaml. Nothing here uses the network."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from wheelyard.config.fields import as_values
from wheelyard.config.keys import DEFAULT_STORE, Exclusion, LocationKeys, MatrixFile, PackageKeys, RunnerKeys
from wheelyard.config.recipe_book import RecipeBook, RecipeRules
from wheelyard.config.yaml_files import KeyPath, Problem, YamlFile, validated
from wheelyard.jobs.jobs import Builder, Container
from wheelyard.jobs.prebuilt import NONE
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
    prebuilt: tuple[str, ...]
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
        return next((package for package in self.packages if name in {package.name, package.rules.distribution}), None)

    def reason_to_skip(self, package: Package, cell: Mapping[str, str]) -> str | None:
        index = self._excluded.first_match(cell)
        if index is None:
            return package.rules.skip_reason(cell)
        _, reason = self.exclusions[index]
        return reason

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
        """Returns whether the file names a torch, CUDA or Python that may be newer than our table."""
        return any(may_be_new for _, may_be_new in _unknown_in(self._file, known_platforms()))

    @property
    def mirrors(self) -> Mirrors:
        """Returns the file's mirrors, even if it has other problems. If they are malformed, returns the defaults."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            data: Any = self._file.data
            return Mirrors(**{name: parse_url(url) for name, url in data["mirrors"].items() if url})
        return Mirrors()

    def checked(self, table: Table | None = None, doubt: str = "") -> Matrix:
        """Returns the matrix, or raises InputError with every problem in the file.

        Without a `table`, ours is used, and a value that may be newer than it is accepted. With one, such a value is a
        problem, and `doubt` is appended to its message.
        """
        problems = list(self._file.problems)
        for problem, may_be_new in _unknown_in(self._file, table or known_platforms()):
            if not may_be_new:
                problems.append(problem)
            elif table:
                problems.append(replace(problem, text=problem.text + doubt))
        if problems or not self._matrix:
            problems.sort(key=lambda problem: problem.line)
            raise InputError(*map(str, problems))
        return self._matrix


def read_matrix(path: Path) -> Matrix:
    return MatrixDraft(path).checked()


def read_locations(path: Path) -> Locations:
    """Reads only the store, its URL and the mirrors.

    This is for the commands that build nothing, which must work on a machine that lacks the packages' sources.
    """
    file = _read(path)
    if isinstance(file.data, dict):
        build_keys = set(MatrixFile.names()) - set(LocationKeys.names())
        file.data = {key: value for key, value in file.data.items() if key not in build_keys}
    keys = validated(file, LocationKeys)
    if file.problems or not keys:
        raise InputError(*map(str, file.problems))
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
            file.add_problem(("packages", spelling), str(error))
    names_by_alias = {
        alias: package.name for package in packages.values() for alias in (package.name, package.rules.distribution)
    }
    exclusions = tuple(_exclusion(file, index, entry, names_by_alias) for index, entry in enumerate(keys.exclude))
    environments = {
        name: NamedEnvironment(entry.python, file.where("environments", name))
        for name, entry in keys.environments.items()
    }
    for index, exclusion in enumerate(keys.exclude):
        for name in exclusion.environment or ():
            if name and name not in environments:
                file.add_problem(("exclude", index, "environment"), f"{name} is not among the environments")
    locations = _locations(file, keys)
    return Matrix(file.path, locations, keys.max_jobs, book, tuple(packages.values()), exclusions, environments)


def _package(file: YamlFile, top: MatrixFile, spelling: str, entry: PackageKeys, book: RecipeBook) -> Package:
    def setting(key: str) -> Any:
        """Returns the package's own value for a key, or else the one at the top of the file."""
        value = getattr(entry, key)
        return getattr(top, key) if value is None else value

    rules = book.rules_for(parse_package(spelling), entry)
    default_torch = top.torch if rules.links_torch else (NO_TORCH,)
    torch = entry.torch or default_torch
    missing = [axis for axis, value in [("torch", torch), ("python", setting("python"))] if value is None]
    is_only_for_environments = bool(top.environments) and torch in {None, (NO_TORCH,)}
    if missing and not is_only_for_environments:
        raise ValueError(f"{spelling} has no {' and no '.join(missing)}; set that at the top of the file, or here")
    if torch == (NO_TORCH,) and rules.source and rules.source.wheels:
        raise ValueError(f"{spelling} is a vendor's, whose wheels are listed by their torch; give it a `torch`")
    if rules.source and not rules.source.wheels and not all(map(is_exact, entry.versions)):
        raise ValueError(
            f"{spelling} comes from a folder or git, so `versions` must name the version to give its wheel"
        )
    return Package(
        rules=rules,
        versions={
            version: file.where("packages", spelling, "versions", index) for index, version in enumerate(entry.versions)
        },
        torch=torch or (),
        matrix_torch=tuple(choice for choice in top.torch or () if choice != NO_TORCH),
        cuda=setting("cuda"),
        python=setting("python") or (),
        arch=tuple(dict.fromkeys(setting("arch") or ["x86_64"])),
        gpus=setting("gpus") or known_platforms().default_gpus,
        build_number=entry.build_number,
        prebuilt=tuple(source for source in setting("prebuilt") or () if source != NONE),
        require_gpu_test=bool(setting("require_gpu_test")),
        builder=setting("builder") or "native",
        container=Container(**dict(setting("container") or {})),
        runners=_FREE_RUNNERS | _labels(top.runners) | _labels(entry.runners),
        gpu_runners=_labels(top.gpu_runners) | _labels(entry.gpu_runners),
        shard_hours=setting("shard_hours") or _SHARD_HOURS,
    )


def _labels(runners: RunnerKeys | None) -> dict[str, tuple[str, ...]]:
    return {arch: labels for arch, labels in runners or () if labels}


def _exclusion(
    file: YamlFile, index: int, entry: Exclusion, names_by_alias: Mapping[str, str]
) -> tuple[Selection, str]:
    choices = dict(entry.selection().choices)
    if entry.package:
        for alias in entry.package:
            if alias not in names_by_alias:
                file.add_problem(("exclude", index, "package"), f"{alias} is not among the packages")
        choices["package"] = tuple(names_by_alias.get(alias, alias) for alias in entry.package)
    return Selection(choices), entry.reason or "excluded by the matrix"


def _unknown_in(file: YamlFile, table: Table) -> Iterator[tuple[Problem, bool]]:
    """Yields a problem for each axis value that the table lacks, and whether the value may be newer than the table.

    It works on the raw data, so that these problems are reported together with any other.
    """
    capabilities = sorted({gpu for toolkit in table.toolkits.values() for gpu in toolkit.gpus}, key=parse_gpu)
    axes: dict[str, tuple[Callable[[str], str], list[str]]] = {
        "torch": (parse_torch, table.torches),
        "cuda": (parse_cuda, table.cudas),
        "python": (parse_python, table.pythons),
        "gpus": (lambda text: parse_gpu(text).capability, capabilities),
    }
    for key_path, axis, text in _axis_values(file.data):
        parse, known = axes[axis]
        # An exclusion may name what does not exist, but 2.1 for 2.10 has surely lost its zero.
        must_exist = key_path[0] != "exclude" or f"{text}0" in known
        if text.lower() == LATEST or not must_exist:
            continue
        with suppress(ValueError):  # the validation of the keys reports a malformed value
            choice = parse_choice(text, parse)
            if not any(fits(value, choice) for value in known):
                is_newer = (">" in choice) if is_range(choice) else as_version(choice) > as_version(known[-1])
                message = f"there is no {axis} {text}; choose from {', '.join(known)}"
                yield Problem(file.path, file.line_of(key_path), message), is_newer and axis != "gpus"


def _axis_values(data: Any) -> Iterator[tuple[KeyPath, str, str]]:
    """Yields the position, the axis and the text of each torch, CUDA, Python and GPU target in unvalidated data."""
    for key_path, keys in _mappings_with_axes(data):
        for axis in ("torch", "cuda", "python", "gpus"):
            entries = as_values(keys.get(axis))
            if not isinstance(entries, list):
                continue
            for index, entry in enumerate(entries):
                if isinstance(entry, str):
                    texts = entry.split() if axis == "gpus" else [entry]
                    for text in texts:
                        yield (*key_path, axis, index), axis, text


def _mappings_with_axes(data: Any) -> list[tuple[KeyPath, dict[str, Any]]]:
    """Returns the top of the file, each package and each exclusion, leaving out any that is not a mapping."""
    if not isinstance(data, dict):
        return []
    entries: list[tuple[KeyPath, Any]] = [((), data)]
    if isinstance(data.get("packages"), dict):
        entries += [(("packages", name), entry) for name, entry in data["packages"].items()]
    if isinstance(data.get("exclude"), list):
        entries += [(("exclude", index), entry) for index, entry in enumerate(data["exclude"])]
    return [(key_path, entry) for key_path, entry in entries if isinstance(entry, dict)]
