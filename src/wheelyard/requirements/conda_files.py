"""Reads conda's environment.yml."""

from functools import partial
from pathlib import Path

from rattler import MatchSpec, Version, VersionSpec
from rattler.exceptions import InvalidMatchSpecError

from wheelyard.config.yaml_files import YamlFile
from wheelyard.installer.requirement_files import read_embedded_lines
from wheelyard.model.errors import InputError
from wheelyard.model.urls import without_credentials
from wheelyard.requirements.dependencies import CondaPackage, Dependencies


def read_environment_file(path: Path) -> Dependencies:
    file = YamlFile.read(path)
    entries = file.data.get("dependencies") if isinstance(file.data, dict) else None
    if not isinstance(entries, list):
        raise InputError(f"{path}: has no list of `dependencies`; give an environment.yml or a requirements file")
    found = Dependencies()
    for_pip = []
    for number, entry in enumerate(entries):
        key_path = ("dependencies", number)
        lines = (entry.get("pip") or []) if isinstance(entry, dict) and entry.keys() == {"pip"} else None
        if isinstance(lines, list) and all(isinstance(line, str | None) for line in lines):
            for_pip += [(file.line_of((*key_path, "pip", place)), line or "") for place, line in enumerate(lines)]
        elif isinstance(entry, str):
            try:
                found.conda_packages.append(_conda_package(entry, file.where(*key_path)))
            except InvalidMatchSpecError:
                file.add_problem(
                    key_path, f"{without_credentials(entry)!r} is not a conda package; write it like a=1.2"
                )
        elif entry is not None:
            file.add_problem(key_path, "this is neither a conda package nor `pip:` with a list of requirements")
    if file.problems:
        raise InputError(*map(str, file.problems))
    found.requirements = read_embedded_lines(for_pip, path)
    return found


def _conda_package(text: str, origin: str) -> CondaPackage:
    spec = MatchSpec(text)
    return CondaPackage(origin, text, spec.name.normalized, partial(_allows, VersionSpec(spec.version or "*")))


def _allows(versions: VersionSpec, version: str) -> bool:
    return versions.matches(Version(version))
