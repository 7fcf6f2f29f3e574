"""The requirements in a pyproject.toml, or in a lock file: uv's, Poetry's or pylock.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.model.errors import InputError
from wheelyard.upstream.requirement_files import Line, RequirementSet, parse_line, read_requirements, text_of
from wheelyard.upstream.requirements import read_folder, requirements_in

Table = Mapping[str, Any]


def read_toml_requirements(path: Path) -> RequirementSet:
    """Its kind is told by its content, since people rename these files."""
    try:
        document = tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from None
    try:
        if "lock-version" in document:
            return _locked(path, document.get("packages", ()), document.get("requires-python", ""))
        if "package" in document and "metadata" in document:
            return _locked(path, document["package"], _poetry_range(document["metadata"].get("python-versions", "")))
        if "package" in document:
            return _locked(path, document["package"], document.get("requires-python", ""))
        if document.keys() & {"project", "tool", "dependency-groups", "build-system"}:
            return _declared(path, document)
    except ValueError as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: has a key that is missing or of the wrong type ({error}); fix or remake it"
        ) from None
    raise InputError(f"{path}: is neither a pyproject.toml nor a lock file of uv, Poetry or pip")


def _locked(path: Path, packages: list[Table], python: str) -> RequirementSet:
    found = RequirementSet(python=python)
    for package in packages:
        source = package.get("source") or package.get("vcs") or package.get("directory") or package.get("archive") or {}
        if "virtual" in source:
            continue
        version = f"=={package['version']}" if "version" in package else ""
        files = [*package.get("wheels", ()), *package.get("files", ())]
        names = [one.get("name") or one.get("file") or one.get("url") or one.get("path", "") for one in files]
        line = Line(
            str(path),
            parse_line(package["name"] + version, str(path)).requirement,
            _location(source, path.parent),
            has_wheel=any(re.search(r"(linux.*|-any)\.whl$", name) for name in names),
        )
        found.lines.append(line)
        index = source.get("registry") or package.get("index") or (source.get("type") == "legacy" and source["url"])
        if index and ("--extra-index-url", index) not in found.options:
            found.options.append(("--extra-index-url", index))
    return found


def _location(source: Table, folder: Path) -> str | None:
    """As a requirements file would have it, from any of these tools' keys."""
    kind = source.get("type")
    if repository := source.get("git") or (kind == "git" and source.get("url")):
        address = urlsplit(re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+")))
        keys = {**dict(parse_qsl(address.query)), **source}
        refs = (keys.get(key) for key in ("commit-id", "resolved_reference", "rev", "tag", "branch", "reference"))
        ref = next(filter(None, [address.fragment, *refs]), None)
        subdirectory = f"#subdirectory={keys['subdirectory']}" if keys.get("subdirectory") else ""
        return f"git+{address._replace(query='', fragment='').geturl()}{f'@{ref}' if ref else ''}{subdirectory}"
    paths = [source.get(key) for key in ("path", "directory", "editable")]
    paths += [source.get("url")] if kind in {"directory", "file"} else []
    if path := next((one for one in paths if isinstance(one, str)), None):
        return str((folder / path).absolute())
    return None if kind == "legacy" else source.get("url")


def _declared(path: Path, document: Table) -> RequirementSet:
    """With every extra and group, and the project itself."""
    project, tools = document.get("project", {}), document.get("tool", {})
    poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
    files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    found = read_requirements([path.parent / name for name in ([files] if isinstance(files, str) else files)])
    groups = [project.get("dependencies", []), uv.get("dev-dependencies", [])]
    groups += [*project.get("optional-dependencies", {}).values(), *document.get("dependency-groups", {}).values()]
    if "dependencies" in project.get("dynamic", ()) and not files:
        groups.append(requirements_in(read_folder(path.parent, ["setup.py", "setup.cfg", "requirements.txt"])))
        found.notes.append(
            f"{path} leaves its dependencies to the build, so only those that setup.py spells out were seen. "
            "A requirements file or an environment may show more"
        )
    lines = [parse_line(text, str(path)) for group in groups for text in [*group] if isinstance(text, str)]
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


def _poetry_lines(dependencies: Table, path: Path) -> Iterator[Line]:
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
