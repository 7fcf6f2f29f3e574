"""matrix.yaml, read and checked."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelyard.config.recipes import RecipeBook, RecipeRules
from wheelyard.config.schema import Exclusion, MatrixFile, PackageKeys
from wheelyard.config.validation import validated
from wheelyard.config.yaml_files import Place, YamlFile
from wheelyard.model.axes import parse_cuda, parse_package, parse_python, parse_torch, python_order
from wheelyard.model.choices import LATEST, Selection, fits, is_exact, parse_choice
from wheelyard.model.errors import InputError
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.sources import Mirrors
from wheelyard.platforms.table import known_platforms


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

    @property
    def name(self) -> str:
        return self.rules.package


@dataclass(frozen=True)
class Matrix:
    path: Path
    store: str
    url: str | None
    single_writer: bool
    mirrors: Mirrors
    packages: tuple[Package, ...]
    exclusions: tuple[tuple[Selection, str], ...]  # each with its reason

    def package_named(self, name: str) -> Package | None:
        return next((one for one in self.packages if name in {one.name, one.rules.distribution}), None)


def read_matrix(path: Path) -> Matrix:
    """Raises InputError with every problem in the file."""
    if not path.exists():
        raise InputError(f"{path}: no such file; run `wheelyard init` to start one, or give --matrix")
    file = YamlFile.read(path)
    keys = validated(file, MatrixFile)
    file.problems += _unknown_platforms(file)
    matrix = _matrix(file, keys) if keys else None
    if file.problems or not matrix:
        raise InputError(*sorted(file.problems, key=_line_number))
    return matrix


def _matrix(file: YamlFile, keys: MatrixFile) -> Matrix:
    folder = file.path.resolve().parent
    book = RecipeBook(Path(keys.recipes or folder / "recipes"))
    packages: dict[str, Package] = {}
    for spelling, entry in keys.packages.items():
        try:
            package = _package(file, keys, spelling, entry, book)
            if any(other.rules.distribution == package.rules.distribution for other in packages.values()):
                raise ValueError(f"{spelling} is in the matrix already, under another spelling; keep one")
            packages[package.name] = package
        except ValueError as error:
            file.problems.append(f"{file.where('packages', spelling)}: {error}")
    names = {alias: one.name for one in packages.values() for alias in (one.name, one.rules.distribution)}
    exclusions = tuple(_exclusion(file, number, entry, names) for number, entry in enumerate(keys.exclude))
    store = keys.store if "://" in keys.store else str((folder / Path(keys.store).expanduser()).resolve())
    return Matrix(
        file.path,
        store,
        keys.url,
        keys.single_writer,
        Mirrors(**dict(keys.mirrors)),
        tuple(packages.values()),
        exclusions,
    )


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
    )


def _exclusion(file: YamlFile, number: int, entry: Exclusion, names: Mapping[str, str]) -> tuple[Selection, str]:
    choices = dict(entry.selection().choices)
    for name in choices.get("package", ()):
        if name not in names:
            file.problems.append(f"{file.where('exclude', number, 'package')}: {name} is not among the packages")
    if "package" in choices:
        choices["package"] = tuple(names.get(name, name) for name in choices["package"])
    return Selection(choices), entry.reason


def _unknown_platforms(file: YamlFile) -> Iterator[str]:
    """Works on the raw data, so that these are reported together with any other problem."""
    table = known_platforms()
    capabilities = sorted({gpu for toolkit in table.toolkits.values() for gpu in toolkit.gpus}, key=parse_gpu)
    axes: dict[str, tuple[Callable[[str], str], list[str]]] = {
        "torch": (parse_torch, table.torches),
        "cuda": (parse_cuda, list(table.toolkits)),
        "python": (parse_python, sorted(table.pythons, key=python_order)),
        "gpus": (lambda text: parse_gpu(text).capability, capabilities),
    }
    for place, text in _axis_values(file.data):
        axis = next(part for part in reversed(place) if isinstance(part, str))
        parse, known = axes[axis]
        with suppress(ValueError):
            if text != LATEST and not any(fits(value, parse_choice(text, parse)) for value in known):
                yield f"{file.where(*place)}: there is no {axis} {text}; choose from {', '.join(known)}"


def _axis_values(data: Any) -> Iterator[tuple[Place, str]]:
    if not isinstance(data, dict):
        return
    packages = data["packages"] if isinstance(data.get("packages"), dict) else {}
    scopes: list[tuple[Place, Any]] = [((), data), *((("packages", name), entry) for name, entry in packages.items())]
    for scope, keys in scopes:
        for axis in ("torch", "cuda", "python", "gpus"):
            value = keys.get(axis) if isinstance(keys, dict) else None
            if isinstance(value, str) and value[:1].isalnum():
                value = re.split(r"\s*[,;]\s*", value)
            for index, text in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(text, str):
                    yield (*scope, axis, index), text


def _line_number(problem: str) -> int:
    match = re.search(r":(\d+): ", problem)
    return int(match[1]) if match else 0
