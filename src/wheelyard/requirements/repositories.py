"""Finds the extensions in a repository, as a paper keeps them in models/ops or in submodules."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from wheelyard.installer.requests import COMMAND_LINE
from wheelyard.installer.requirement_files import Line
from wheelyard.jobs.sources import GitSource
from wheelyard.model.errors import InputError
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.urls import path_of, without_credentials
from wheelyard.requirements.classifier import source_of
from wheelyard.sources.facts import Compiles, SourceFacts, facts_of, facts_of_folder
from wheelyard.sources.folders import FETCH_SUBMODULES, empty_submodules, is_leftover
from wheelyard.sources.pinning import pinned_source
from wheelyard.system.processes import Context
from wheelyard.trees.fetching import check_out

_DEEPEST = 7
_NOT_ITS_OWN = {"docs", "example", "examples", "test", "tests", "site-packages", "node_modules"}
_MOST_OFFERED = 8


def projects_in(line: Line, may_build: bool, context: Context, report: Reporter) -> list[Line]:
    """Returns the lines that a folder or a git URL stands for: itself, or the extensions inside it, or both."""
    location = str(line.location)
    is_searched_anyway = may_build and _is_open_ended(line)
    if Path(location).is_dir():
        root = Path(location)
        return _search(line, root, report) if is_searched_anyway or not facts_of_folder(root).is_project else [line]
    if not location.startswith("git+"):
        return [line]
    source = pinned_source(source_of(line, context), line.origin, context)
    assert isinstance(source, GitSource)
    facts = facts_of(source, "", "", context)
    if facts and facts.is_project and not (is_searched_anyway and facts.compiles is Compiles.NOTHING):
        return [line]
    with context.cache.scratch() as scratch:
        check_out(source, scratch / "tree", context)
        return _search(line, scratch / "tree" / source.subdirectory, report)


def _is_open_ended(line: Line) -> bool:
    """Returns whether the user has asked for the place, and not for one project in it."""
    return line.origin == COMMAND_LINE and not line.requirement


def _search(line: Line, root: Path, report: Reporter) -> list[Line]:
    shown = _shown(line)
    facts = facts_of_folder(root)
    extensions = dict(_extensions_in(root, root))
    compiles_itself = facts.compiles is not Compiles.NOTHING
    _check_submodules(line, root, [root] if compiles_itself else list(extensions), facts.is_project, report)
    inside = [_line_for(line, root, folder.relative_to(root)) for folder in extensions]
    offered = " ".join(map(_shown, inside[:_MOST_OFFERED]))
    if compiles_itself:
        if inside:
            report(Notice(f"{shown} has more extensions, which are installed only if you name them: {offered}"))
        return [line]
    if not (inside or facts.is_project):
        raise InputError(f"{line.origin}: {shown} has no setup.py or pyproject.toml, and no extension further down")
    if not (facts.is_project or _is_open_ended(line)):
        raise InputError(f"{line.origin}: {shown} has no setup.py or pyproject.toml; name its extensions: {offered}")
    by_name = defaultdict(list)
    for (folder, own_facts), own_line in zip(extensions.items(), inside, strict=True):
        by_name[own_facts.name or folder].append(_shown(own_line))
    for name, places in by_name.items():
        if len(places) > 1:
            raise InputError(f"{' and '.join(places)} are each called {name}; name those that you want: {offered}")
    if inside:
        report(Notice(f"the extensions in {shown} are {', '.join(map(_shown, inside))}"))
    return [*([line] if facts.is_project else []), *inside]


def _extensions_in(folder: Path, root: Path) -> Iterator[tuple[Path, SourceFacts]]:
    with os.scandir(folder) as entries:
        children = sorted(Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False))
    for child in children:
        if child.name.startswith(".") or child.name in _NOT_ITS_OWN or not os.access(child, os.R_OK | os.X_OK):
            continue
        if is_leftover(child):
            continue
        facts = facts_of_folder(child)
        if facts.compiles is Compiles.CUDA:
            yield child, facts
        elif len(child.relative_to(root).parts) < _DEEPEST:
            yield from _extensions_in(child, root)


def _check_submodules(line: Line, root: Path, to_build: list[Path], is_project: bool, report: Reporter) -> None:
    """An empty submodule is an error if a build would meet it, or if there is nothing else to install."""
    around = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    tops = dict.fromkeys([around, root, *to_build])
    empty = sorted({folder for top in tops for folder in empty_submodules(top) if folder.is_relative_to(root)})
    needed = [folder for folder in empty if any(map(folder.is_relative_to, to_build))]
    if empty and not (to_build or is_project):
        needed = empty
    if empty:
        names = ", ".join(os.path.relpath(folder) for folder in needed or empty)
        problem = (
            f"the submodule {names} is empty" if len(needed or empty) == 1 else f"the submodules {names} are empty"
        )
        if needed:
            raise InputError(f"{line.origin}: {problem}; {FETCH_SUBMODULES}")
        report(Notice(f"{problem}. If an extension is missing, {FETCH_SUBMODULES}"))


def _line_for(line: Line, root: Path, inside: Path) -> Line:
    location = str(line.location)
    if "://" in location:
        address, _, fragment = location.partition("#")
        outer = re.search(r"subdirectory=([^&]*)", fragment)
        location = f"{address}#subdirectory={Path(outer[1] if outer else '', inside)}"
    elif height := min(_reach_of(root / inside / "setup.py"), len(inside.parts)):  # never above what the user named
        top = (root / inside).parents[height - 1]
        location = f"{top.as_uri()}#subdirectory={quote(str((root / inside).relative_to(top)))}"
    else:
        location = str(root / inside)
    return replace(line, location=location, requirement=None, extras="")


def _reach_of(setup: Path) -> int:
    """Returns how many folders above itself a setup.py takes files from."""
    code = re.sub(rb"#.*", b"", setup.read_bytes()) if setup.is_file() else b""
    return max((len(path) // 3 for path in re.findall(rb"""["'](?:-I)?/?((?:\.\./)+)""", code)), default=0)


def _shown(line: Line) -> str:
    """Returns the line as the user could type it."""
    location = str(line.location)
    if location.startswith("file:"):
        location = str(path_of(location) / unquote(location.partition("#subdirectory=")[2]))
    if "://" in location:
        return f"'{without_credentials(location)}'"
    return f"./{os.path.relpath(location)}" if Path(location).is_relative_to(Path.cwd()) else location
