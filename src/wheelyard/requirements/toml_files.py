"""Reads the requirements in a pyproject.toml, or in a lock file: uv's, Poetry's or pylock.toml."""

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
    """Reads any of these files. It tells their kind by their content, since people rename them."""
    try:
        document = tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from None
    try:
        if "lock-version" in document:
            return _from_pylock(path, Pylock.from_dict(document))
        if "package" in document and "metadata" in document:
            python = _poetry_range(document["metadata"].get("python-versions", ""))
            return _from_uv_or_poetry_lock(path, document["package"], python)
        if "package" in document:
            return _from_uv_or_poetry_lock(path, document["package"], document.get("requires-python", ""))
        if document.keys() & {"project", "tool", "dependency-groups", "build-system"}:
            return _from_pyproject(path, document)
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
    requirements = RequirementSet(python=str(lock.requires_python or ""))
    for package in lock.packages:
        source: TomlTable = {}
        if vcs := package.vcs:
            source = {
                "git": vcs.url or (path.parent / str(vcs.path)).absolute().as_uri(),
                "rev": vcs.commit_id,
                "subdirectory": vcs.subdirectory,
            }
        elif location := package.directory or package.archive:
            source = vars(location)
        requirement = Requirement(f"{package.name}=={package.version}" if package.version else package.name)
        has_wheel = any(_WHEEL_FOR_LINUX.search(wheel.filename) for wheel in package.wheels or ())
        requirements.lines.append(Line(str(path), requirement, _location(source, path.parent), has_wheel=has_wheel))
    indexes = dict.fromkeys(package.index for package in lock.packages)
    requirements.options = [("--extra-index-url", index) for index in indexes if index]
    return requirements


def _from_uv_or_poetry_lock(path: Path, packages: list[TomlTable], python: str) -> RequirementSet:
    requirements = RequirementSet(python=python)
    for package in packages:
        source = package.get("source", {})
        if "virtual" in source:
            continue
        pin = f"=={package['version']}" if "version" in package else ""
        files = [*package.get("wheels", ()), *package.get("files", ())]
        names = [file.get("name") or file.get("file") or file.get("url") or file.get("path", "") for file in files]
        line = Line(
            str(path),
            parse_line(package["name"] + pin, str(path)).requirement,
            _location(source, path.parent),
            has_wheel=any(_WHEEL_FOR_LINUX.search(name) for name in names),
        )
        requirements.lines.append(line)
        index = source["url"] if source.get("type") == "legacy" else source.get("registry")
        if index and ("--extra-index-url", index) not in requirements.options:
            requirements.options.append(("--extra-index-url", index))
    return requirements


def _location(source: TomlTable, folder: Path) -> str | None:
    """Returns the URL or path that any of these tools' source tables gives, as a requirements file would write it."""
    kind = source.get("type")
    if source.get("git"):
        return _git_location(source["git"], source)
    if kind == "git" and source.get("url"):
        return _git_location(source["url"], source)
    paths = [source.get(key) for key in ("path", "directory", "editable")]
    if kind in {"directory", "file"}:
        paths.append(source.get("url"))
    if path := next((path for path in paths if isinstance(path, str)), None):
        return str((folder / path).absolute())
    return None if kind == "legacy" else source.get("url")


def _git_location(repository: str, source: TomlTable) -> str:
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))  # from git@host:path
    address = urlsplit(url)
    keys = {**dict(parse_qsl(address.query)), **source}
    location = f"git+{address._replace(query='', fragment='').geturl()}"
    refs = [keys[key] for key in ("resolved_reference", "rev", "tag", "branch", "reference") if keys.get(key)]
    if address.fragment or refs:
        location += f"@{address.fragment or refs[0]}"
    if subdirectory := keys.get("subdirectory"):
        location += f"#subdirectory={subdirectory}"
    return location


def _from_pyproject(path: Path, document: TomlTable) -> RequirementSet:
    """Returns a project's dependencies, with those of every extra and group, and the project itself."""
    project = document.get("project", {})
    tools = document.get("tool", {})
    poetry = tools.get("poetry", {})
    uv = tools.get("uv", {})
    files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    requirements = read_requirements([path.parent / name for name in ([files] if isinstance(files, str) else files)])
    named_groups = document.get("dependency-groups", {})
    groups = [
        project.get("dependencies", []),
        uv.get("dev-dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        resolve_dependency_groups(named_groups, *named_groups),
    ]
    if "dependencies" in project.get("dynamic", ()) and not files:
        groups.append(facts_of_folder(path.parent).mentions)
        requirements.notes.append(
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
        if isinstance(source, list):
            source = source[0] if source else {}
        if line.name != own_name:
            requirements.lines.append(replace(line, location=_location(source, path.parent) or line.location))
    if path.name.lower() == "pyproject.toml":
        own_requirement = parse_line(own_name, str(path)).requirement if own_name else None
        requirements.lines.append(Line(str(path), own_requirement, str(path.parent.absolute())))
    indexes = [*uv.get("index", ()), *poetry.get("source", ())]
    requirements.options += [("--extra-index-url", index["url"]) for index in indexes if "url" in index]
    poetry_python = poetry.get("dependencies", {}).get("python", "")
    requirements.python = project.get("requires-python") or _poetry_range(poetry_python)
    return requirements


def _poetry_lines(dependencies: TomlTable, path: Path) -> Iterator[Line]:
    for name, value in dependencies.items():
        if name == "python":
            continue
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            keys = {"version": entry} if isinstance(entry, str) else entry
            requirement = Requirement(name + _poetry_range(keys.get("version", "")))
            yield Line(str(path), requirement, _location(keys, path.parent))


def _poetry_range(text: str) -> str:
    """Converts one of Poetry's version ranges to PEP 440's form. Of alternatives, only the last counts."""
    clauses = []
    for operator, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*+!]*)", text.split("|")[-1]):
        numbers = [int(part) for part in re.findall(r"\d+", version)[:3]]
        if operator in {"^", "~"}:
            first_nonzero = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
            place = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
            upper_bound = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
            clauses.append(f">={version},<{upper_bound}")
        elif operator in {"", "="}:
            clauses.append(f"=={version}")
        else:
            clauses.append(f"{operator}{version}")
    return ",".join(clauses)
