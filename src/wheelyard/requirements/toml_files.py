"""The requirements in a pyproject.toml, or in a lock file: uv's, Poetry's or pylock.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.dependency_groups import resolve_dependency_groups
from packaging.pylock import Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.installer.requirement_files import Line, RequirementSet, parse_line, read_requirements, text_of
from wheelyard.model.errors import InputError
from wheelyard.sources.facts import facts_of_folder

TomlTable = Mapping[str, Any]
_WHEEL_FOR_LINUX = re.compile(r"(linux.*|-any)\.whl$")


def read_toml_requirements(path: Path) -> RequirementSet:
    """Its kind is told by its content, since people rename these files."""
    try:
        document = tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from None
    try:
        if "lock-version" in document:
            return _from_pylock(path, Pylock.from_dict(document))
        if "package" in document and "metadata" in document:
            return _locked(path, document["package"], _poetry_range(document["metadata"].get("python-versions", "")))
        if "package" in document:
            return _locked(path, document["package"], document.get("requires-python", ""))
        if document.keys() & {"project", "tool", "dependency-groups", "build-system"}:
            return _declared(path, document)
    except ExceptionGroup as errors:
        raise InputError(*(f"{path}: {error}" for error in errors.exceptions)) from None
    except (ValueError, PylockValidationError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: has a key that is missing or of the wrong type ({error}); fix or remake it"
        ) from None
    raise InputError(f"{path}: is neither a pyproject.toml nor a lock file of uv, Poetry or pip")


def _from_pylock(path: Path, lock: Pylock) -> RequirementSet:
    found = RequirementSet(python=str(lock.requires_python or ""))
    for package in lock.packages:
        source: TomlTable = {}
        if vcs := package.vcs:
            source = {
                "git": vcs.url or (path.parent / str(vcs.path)).absolute().as_uri(),
                "rev": vcs.commit_id,
                "subdirectory": vcs.subdirectory,
            }
        elif place := package.directory or package.archive:
            source = vars(place)
        requirement = Requirement(f"{package.name}=={package.version}" if package.version else package.name)
        has_wheel = any(_WHEEL_FOR_LINUX.search(wheel.filename) for wheel in package.wheels or ())
        found.lines.append(Line(str(path), requirement, _location(source, path.parent), has_wheel=has_wheel))
    indexes = dict.fromkeys(package.index for package in lock.packages)
    found.options = [("--extra-index-url", index) for index in indexes if index]
    return found


def _locked(path: Path, packages: list[TomlTable], python: str) -> RequirementSet:
    """Reads uv's or Poetry's."""
    found = RequirementSet(python=python)
    for package in packages:
        source = package.get("source", {})
        if "virtual" in source:
            continue
        version = f"=={package['version']}" if "version" in package else ""
        files = [*package.get("wheels", ()), *package.get("files", ())]
        names = [one.get("name") or one.get("file") or one.get("url") or one.get("path", "") for one in files]
        line = Line(
            str(path),
            parse_line(package["name"] + version, str(path)).requirement,
            _location(source, path.parent),
            has_wheel=any(_WHEEL_FOR_LINUX.search(name) for name in names),
        )
        found.lines.append(line)
        index = source.get("registry") or (source.get("type") == "legacy" and source["url"])
        if index and ("--extra-index-url", index) not in found.options:
            found.options.append(("--extra-index-url", index))
    return found


def _location(source: TomlTable, folder: Path) -> str | None:
    """As a requirements file would have it, from any of these tools' keys."""
    kind = source.get("type")
    if repository := source.get("git") or (kind == "git" and source.get("url")):
        address = urlsplit(re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+")))
        keys = {**dict(parse_qsl(address.query)), **source}
        refs = (keys.get(key) for key in ("resolved_reference", "rev", "tag", "branch", "reference"))
        ref = next(filter(None, [address.fragment, *refs]), None)
        subdirectory = f"#subdirectory={keys['subdirectory']}" if keys.get("subdirectory") else ""
        return f"git+{address._replace(query='', fragment='').geturl()}{f'@{ref}' if ref else ''}{subdirectory}"
    paths = [source.get(key) for key in ("path", "directory", "editable")]
    paths += [source.get("url")] if kind in {"directory", "file"} else []
    if path := next((one for one in paths if isinstance(one, str)), None):
        return str((folder / path).absolute())
    return None if kind == "legacy" else source.get("url")


def _declared(path: Path, document: TomlTable) -> RequirementSet:
    """With every extra and group, and the project itself."""
    project, tools = document.get("project", {}), document.get("tool", {})
    poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
    files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    found = read_requirements([path.parent / name for name in ([files] if isinstance(files, str) else files)])
    groups = [project.get("dependencies", []), uv.get("dev-dependencies", [])]
    named_groups = document.get("dependency-groups", {})
    groups += [
        *project.get("optional-dependencies", {}).values(),
        resolve_dependency_groups(named_groups, *named_groups),
    ]
    if "dependencies" in project.get("dynamic", ()) and not files:
        groups.append(facts_of_folder(path.parent).mentions)
        found.notes.append(
            f"{path} leaves its dependencies to the build, so only those that setup.py spells out were seen. "
            "A requirements file or an environment may show more"
        )
    lines = [parse_line(text, str(path)) for group in groups for text in group]
    for table in [poetry, *poetry.get("group", {}).values()]:
        lines += _poetry_lines(table.get("dependencies", {}), path)
    sources = {canonicalize_name(name): source for name, source in uv.get("sources", {}).items()}
    own_name = canonicalize_name(project.get("name") or poetry.get("name") or "")
    for line in lines:
        source = sources.get(canonicalize_name(line.name or ""), {})
        source = next(iter(source), {}) if isinstance(source, list) else source
        if line.name != own_name:
            found.lines.append(replace(line, location=_location(source, path.parent) or line.location))
    if path.name.lower() == "pyproject.toml":
        found.lines.append(
            Line(
                str(path),
                parse_line(own_name, str(path)).requirement if own_name else None,
                str(path.parent.absolute()),
            )
        )
    indexes = [*uv.get("index", ()), *poetry.get("source", ())]
    found.options += [("--extra-index-url", index["url"]) for index in indexes if "url" in index]
    found.python = project.get("requires-python") or _poetry_range(poetry.get("dependencies", {}).get("python", ""))
    return found


def _poetry_lines(dependencies: TomlTable, path: Path) -> Iterator[Line]:
    for name, value in dependencies.items():
        for entry in value if isinstance(value, list) else [value]:
            keys = {"version": entry} if isinstance(entry, str) else entry
            if name != "python":
                requirement = Requirement(name + _poetry_range(keys.get("version", "")))
                yield Line(str(path), requirement, _location(keys, path.parent))


def _poetry_range(text: str) -> str:
    """In PEP 440's form. Of alternatives, the last counts."""
    clauses = []
    for operator, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*+!]*)", text.split("|")[-1]):
        numbers = [int(part) for part in re.findall(r"\d+", version)[:3]]
        if operator in {"^", "~"}:
            first_nonzero = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
            place = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
            clauses.append(f">={version},<{'.'.join(map(str, [*numbers[:place], numbers[place] + 1]))}")
        else:
            clauses.append(f"{'==' if operator in {'', '='} else operator}{version}")
    return ",".join(clauses)
