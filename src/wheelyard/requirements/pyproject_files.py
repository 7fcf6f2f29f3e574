"""Reads the dependencies in a pyproject.toml, with those of every extra and group, and the project itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.installer.requirement_files import Line, parse_line, read_requirements
from wheelyard.model.platforms import known_platforms
from wheelyard.requirements.dependencies import (
    Dependencies,
    TomlTable,
    all_of,
    location_in,
    poetry_range,
    without_extras,
)
from wheelyard.requirements.user_indexes import is_torchs_index
from wheelyard.sources.facts import facts_of_folder


def read_pyproject(path: Path, document: TomlTable) -> Dependencies:
    project, tools = document.get("project", {}), document.get("tool", {})
    poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
    found = Dependencies()
    found.python = project.get("requires-python") or poetry_range(poetry.get("dependencies", {}).get("python", ""))
    files = _requirements_files(tools)
    for group, names in files.items():
        included = read_requirements([path.parent / name for name in names])
        found.requirements += replace(included, lines=[replace(line, group=group) for line in included.lines])
    requirements = found.requirements

    lines = [*requirements.lines, *_stated_lines(document, path)]
    if "dependencies" in project.get("dynamic", ()) and not (files or poetry.get("dependencies")):
        lines += _lines(facts_of_folder(path.parent).mentions, path)
        found.notes.append(
            f"{path} leaves its dependencies to the build, so only those that setup.py spells out were seen. "
            "A requirements file or an environment may show more"
        )
    if "pixi" in tools:
        found.notes.append(f"The tables of pixi in {path} were not read. Its environment may show more")
    own_name = canonicalize_name(project.get("name") or poetry.get("name") or "")
    lines = _overridden(lines, _lines(uv.get("override-dependencies", ()), path))
    requirements.lines = [placed for line in lines if line.name != own_name for placed in _with_sources(line, uv, path)]
    if path.name.lower() == "pyproject.toml" and ("project" in document or "build-system" in document):
        own_requirement = parse_line(own_name, str(path)).requirement if own_name else None
        requirements.lines.append(Line(str(path), own_requirement, str(path.parent.absolute())))

    to_build = _lines(document.get("build-system", {}).get("requires", ()), path)
    requirements.constraints += _lines(uv.get("constraint-dependencies", ()), path)
    if not any(line.name == "torch" for line in lines):
        requirements.constraints += [line for line in to_build if line.name == "torch"]
    requirements.options += _index_options(tools)
    return found


def _lines(texts: Sequence[str], path: Path, group: str = "") -> list[Line]:
    lines = (parse_line(text, str(path), start=path.parent) for text in texts)
    return [replace(line, marker=without_extras(line.marker), group=group) for line in lines]


def _requirements_files(tools: TomlTable) -> dict[str, list[str]]:
    """Returns the files that setuptools or hatch takes the dependencies from, by extra."""
    dynamic = tools.get("setuptools", {}).get("dynamic", {})
    tables = {"": dynamic.get("dependencies", {}), **dynamic.get("optional-dependencies", {})}
    files = {group: table["file"] for group, table in tables.items() if "file" in table}
    hook = tools.get("hatch", {}).get("metadata", {}).get("hooks", {}).get("requirements_txt")
    if hook is not None:
        files |= hook.get("optional-dependencies", {})
        if names := hook.get("files") or hook.get("filename") or (None if files else "requirements.txt"):
            files[""] = names
    return {group: [names] if isinstance(names, str) else names for group, names in files.items()}


def _stated_lines(document: TomlTable, path: Path) -> Iterator[Line]:
    project, tools = document.get("project", {}), document.get("tool", {})
    named_groups = document.get("dependency-groups", {})
    groups = [
        ("", project.get("dependencies", [])),
        ("dev", tools.get("uv", {}).get("dev-dependencies", [])),
        *project.get("optional-dependencies", {}).items(),
        *((name, resolve_dependency_groups(named_groups, name)) for name in named_groups),
    ]
    for group, texts in groups:
        yield from _lines(texts, path, group)
    poetry = tools.get("poetry", {})
    indexes = {source["name"]: source.get("url") for source in poetry.get("source", ())}
    for group, table in [("", poetry), *poetry.get("group", {}).items()]:
        for name, value in table.get("dependencies", {}).items():
            if name != "python":
                entries = value if isinstance(value, list) else [value]
                yield from (_poetry_line(name, entry, group, indexes, path) for entry in entries)


def _poetry_line(name: str, entry: str | TomlTable, group: str, indexes: Mapping[str, str], path: Path) -> Line:
    keys = {"version": entry} if isinstance(entry, str) else entry
    pythons = Requirement(f"python{poetry_range(keys.get('python', ''))}").specifier
    markers = [f'python_full_version {clause.operator} "{clause.version}"' for clause in pythons]
    markers += [f'sys_platform == "{keys["platform"]}"'] if "platform" in keys else []
    marker = all_of(*markers, without_extras(keys.get("markers", "")))
    line = parse_line(f"{name}{poetry_range(keys.get('version', ''))}{f'; {marker}' if marker else ''}", str(path))
    if keys.get("optional") or "extra" in keys.get("markers", ""):
        group = group or keys.get("source") or name
    return replace(
        line, location=location_in(keys, path.parent), index=indexes.get(keys.get("source", "")), group=group
    )


def _overridden(lines: list[Line], overrides: list[Line]) -> list[Line]:
    """An override of torch counts even if nothing here names torch."""
    kept = [line for line in lines if all(line.name != override.name for override in overrides)]
    for override in overrides:
        groups = [line.group for line in lines if line.name == override.name] or [""] * (override.name == "torch")
        kept += [replace(override, group=group) for group in dict.fromkeys(groups)]
    return kept


def _with_sources(line: Line, uv: TomlTable, path: Path) -> Iterator[Line]:
    """Yields the line once for each of uv's sources that can apply on Linux, and as it is if none always does."""
    sources = {canonicalize_name(name): source for name, source in uv.get("sources", {}).items()}
    listed = sources.get(canonicalize_name(line.name or ""), [])
    indexes = {index.get("name"): index["url"] for index in uv.get("index", ())}
    wanted_on = {python for python in known_platforms().pythons if line.applies_to(python, "x86_64")}
    served: set[str] = set()
    for source in listed if isinstance(listed, list) else [listed]:
        group = source.get("extra") or source.get("group") or line.group
        placed = replace(
            line,
            location=location_in(source, path.parent) or _workspace_member(line, source, uv, path) or line.location,
            marker=all_of(line.marker, without_extras(source.get("marker", ""))),
            index=indexes.get(source.get("index", "")),
            group=group,
        )
        pythons = {python for python in wanted_on if placed.applies_to(python, "x86_64")}
        if pythons and line.group in {"", group}:
            served |= pythons if group == line.group else set()
            yield placed
    if not served or served != wanted_on:
        yield line


def _workspace_member(line: Line, source: TomlTable, uv: TomlTable, path: Path) -> str | None:
    patterns = uv.get("workspace", {}).get("members", ()) if source.get("workspace") else ()
    folders = (folder for pattern in patterns for folder in path.parent.glob(pattern))
    return next((str(folder.absolute()) for folder in folders if facts_of_folder(folder).name == line.name), None)


def _index_options(tools: TomlTable) -> Iterator[tuple[str, str]]:
    uv = tools.get("uv", {})
    for table in (uv, uv.get("pip", {})):
        if "index-url" in table:
            yield "--index-url", table["index-url"]
        for key in ("extra-index-url", "find-links"):
            yield from ((f"--{key}", url) for url in table.get(key, ()) if "://" in url)
        if "torch-backend" in table:
            yield "--torch-backend", table["torch-backend"]
    poetry, pdm = (tools.get(name, {}).get("source", ()) for name in ("poetry", "pdm"))
    for index in (*uv.get("index", ()), *poetry, *pdm):
        is_explicit = index.get("explicit") or index.get("priority") == "explicit"
        if "url" not in index or (is_explicit and is_torchs_index(index["url"])):
            continue
        if index.get("format") == "flat" or index.get("type") == "find_links":
            yield "--find-links", index["url"]
        else:
            yield "--index-url" if index.get("default") else "--extra-index-url", index["url"]
