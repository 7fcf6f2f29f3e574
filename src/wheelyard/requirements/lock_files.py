"""Reads pylock.toml, and the lock files of uv and Poetry."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from packaging.pylock import Package, Pylock
from packaging.requirements import Requirement

from wheelyard.installer.requirement_files import Line, RequirementSet, parse_line
from wheelyard.requirements.dependencies import Dependencies, TomlTable, location_in, poetry_range, without_extras
from wheelyard.requirements.user_indexes import is_torchs_index


def read_pylock(path: Path, document: TomlTable, with_all_extras: bool) -> Dependencies:
    lock = Pylock.from_dict(document)
    is_chosen = None if with_all_extras else set(lock.default_groups or ()).__contains__
    requirements = RequirementSet([_line_for(package, path, is_chosen) for package in lock.packages])
    files = [file for package in lock.packages for file in (*(package.wheels or ()), package.sdist) if file]
    options = [("--extra-index-url", package.index) for package in lock.packages if package.index]
    options += [("--find-links", (path.parent / file.path).parent.absolute().as_uri()) for file in files if file.path]
    # A repository or a folder has no hash.
    requirements.options = [*dict.fromkeys(options), ("--no-require-hashes", "")]
    return Dependencies(requirements, str(lock.requires_python or ""), is_resolved=True)


def _line_for(package: Package, path: Path, is_chosen: Callable[[str], bool] | None) -> Line:
    source: TomlTable = {}
    if vcs := package.vcs:
        url = vcs.url or (path.parent / str(vcs.path)).absolute().as_uri()
        source = {"git": url, "rev": vcs.commit_id, "subdirectory": vcs.subdirectory}
    elif place := package.directory or package.archive:
        source = vars(place)
    files = [file for file in (*(package.wheels or ()), package.sdist, package.archive) if file]
    pin = f"=={package.version}" if package.version else ""
    return Line(
        str(path),
        Requirement(package.name + pin),
        location_in(source, path.parent),
        marker=without_extras(str(package.marker or ""), is_chosen),
        options=" ".join(f"--hash=sha256:{file.hashes['sha256']}" for file in files if "sha256" in file.hashes),
        is_editable=bool(package.directory and package.directory.editable),
        wheels=[wheel.filename for wheel in package.wheels or ()],
        index=package.index,
    )


def read_uv_or_poetry_lock(path: Path, document: TomlTable) -> Dependencies:
    requirements = RequirementSet()
    for package in document["package"]:
        source = package.get("source", {})
        if "virtual" in source:
            continue
        pin = f"=={package['version']}" if "version" in package else ""
        files = [*package.get("wheels", ()), *package.get("files", ())]
        names = [file.get("filename") or file.get("file") or file.get("url") or file.get("path", "") for file in files]
        index = source["url"] if source.get("type") == "legacy" else source.get("registry")
        line = replace(
            parse_line(f"{package['name']}{pin}{_marker_of(package)}", str(path)),
            location=location_in(source, path.parent),
            wheels=[unquote(name).rpartition("/")[2] for name in names],
            index=index,
        )
        requirements.lines.append(line)
        if index and not is_torchs_index(index) and ("--extra-index-url", index) not in requirements.options:
            requirements.options.append(("--extra-index-url", index))
    poetry_python = document.get("metadata", {}).get("python-versions", "")
    return Dependencies(requirements, document.get("requires-python") or poetry_range(poetry_python), is_resolved=True)


def _marker_of(package: TomlTable) -> str:
    """Returns the end of the package's requirement. Poetry may give a marker for each group."""
    markers = package.get("resolution-markers") or package.get("markers") or []
    if isinstance(markers, dict):
        markers = list(markers.values()) if markers.keys() >= set(package.get("groups", ())) else []
    elif isinstance(markers, str):
        markers = [markers]
    return f"; {' or '.join(f'({without_extras(marker)})' for marker in markers)}" if markers else ""
