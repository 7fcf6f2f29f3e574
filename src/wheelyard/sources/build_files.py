"""Reads a source's build files, without running any of its code. What setup.py computes cannot be seen."""

import ast
import configparser
import re
import tomllib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.model.text import MB

_OWN_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
BUILD_FILES = (*_OWN_FILES, "PKG-INFO", "requirements.txt", "CMakeLists.txt", "meson.build")
_SETUP_KEYS = ("install_requires", "setup_requires")
_MAX_FILE_SIZE = MB


def read_folder(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    paths = (folder / name for name in names)
    return {path.name: path.read_bytes() for path in paths if path.is_file() and path.stat().st_size <= _MAX_FILE_SIZE}


def requirements_in(texts: Mapping[str, str]) -> list[str]:
    readers = {
        "pyproject.toml": _in_pyproject,
        "setup.cfg": _in_setup_cfg,
        "setup.py": _in_setup_py,
        "PKG-INFO": _in_pkg_info,
    }
    found: list[object] = []
    for name, read in readers.items():
        # A file that cannot be read fails the build, which says why.
        with suppress(ValueError, TypeError, AttributeError, SyntaxError, RecursionError, configparser.Error):
            found += read(texts.get(name, ""))
    # The file is often for developers alone, so it counts only if the project's own files name it.
    if any(re.search(r"(?<![\w/.-])requirements\.txt", texts.get(name, "")) for name in _OWN_FILES):
        found += texts.get("requirements.txt", "").splitlines()
    return list(dict.fromkeys(filter(None, map(_as_requirement, found))))


def fixed_requirements_in(texts: Mapping[str, str]) -> list[str]:
    """Its run-time requirements, without any that setup.py may have worked out from the machine that made the sdist."""
    found: list[object] = []
    with suppress(ValueError, TypeError, AttributeError):
        found += tomllib.loads(texts.get("pyproject.toml", "")).get("project", {}).get("dependencies", ())
    with suppress(SyntaxError, ValueError, RecursionError, configparser.Error):
        if not (texts.get("PKG-INFO") or computes_requirements(texts)):
            found += _in_setup_py(texts.get("setup.py", ""), ["install_requires"])
            found += _in_setup_cfg(texts.get("setup.cfg", ""), ["install_requires"])
    written = "".join(texts.get(name, "") for name in (*_OWN_FILES, "requirements.txt")).replace(" ", "")
    for text in filter(None, map(_as_requirement, _in_pkg_info(texts.get("PKG-INFO", "")))):
        found += [text] if all(str(one) in written for one in Requirement(text).specifier) else []
    return list(filter(None, map(_as_requirement, found)))


def build_requirements_in(texts: Mapping[str, str]) -> list[str]:
    with suppress(ValueError, TypeError, AttributeError):
        project = tomllib.loads(texts.get("pyproject.toml", ""))
        return list(filter(None, map(_as_requirement, project.get("build-system", {}).get("requires", ()))))
    return []


def _in_pyproject(text: str) -> list[object]:
    document = tomllib.loads(text)
    return [*document.get("build-system", {}).get("requires", ()), *document.get("project", {}).get("dependencies", ())]


def _in_setup_cfg(text: str, keys: Sequence[str] = _SETUP_KEYS) -> list[object]:
    config = configparser.ConfigParser(interpolation=None)
    config.read_string(text)
    return [line for key in keys for line in config.get("options", key, fallback="").splitlines()]


def _in_pkg_info(text: str) -> list[object]:
    return list(parse_email(text)[0].get("requires_dist", ()))


def _in_setup_py(text: str, keys: Sequence[str] = _SETUP_KEYS) -> list[object]:
    return [
        node.value
        for value in setup_arguments(text, keys)
        for node in ast.walk(value)
        if isinstance(node, ast.Constant)
    ]


def stated_values(key: str, texts: Mapping[str, str]) -> Iterator[str]:
    """The project's name or version, wherever it is given as plain text."""
    with suppress(ValueError, LookupError, TypeError):
        yield str(tomllib.loads(texts["pyproject.toml"])["project"][key])
    if value := parse_email(texts["PKG-INFO"])[0].get(key):
        yield str(value)
    with suppress(configparser.Error):
        config = configparser.ConfigParser(interpolation=None)
        config.read_string(texts["setup.cfg"])
        yield config.get("metadata", key)
    with suppress(SyntaxError, ValueError, RecursionError):
        values = setup_arguments(texts["setup.py"], [key])
        # Anything else is computed.
        if all(isinstance(value, ast.Constant | ast.Name) for value in values):
            constants = [value.value for value in values if isinstance(value, ast.Constant)]
            yield from map(str, constants if len(constants) == 1 else ())


def computes_requirements(texts: Mapping[str, str]) -> bool:
    """Whether only its build backend can say what it requires."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return "dependencies" in tomllib.loads(texts["pyproject.toml"])["project"].get("dynamic", ())
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = (node for value in setup_arguments(texts["setup.py"], ["install_requires"]) for node in ast.walk(value))
        return not all(isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Name | ast.Load) for node in nodes)
    return False


def setup_arguments(text: str, keys: Sequence[str]) -> list[ast.expr]:
    """What a setup.py passes as those keys, and the values of the variables in that."""
    with warnings.catch_warnings(action="ignore"):  # such as for its escape sequences
        nodes = list(ast.walk(ast.parse(text)))
    variables = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    # An extension has a `name` too.
    calls = (node for node in nodes if isinstance(node, ast.Call) and "Extension" not in ast.unparse(node.func)[-30:])
    values = [keyword.value for call in calls for keyword in call.keywords if keyword.arg in keys]
    values += [
        variables.get(node.id, node) for value in values for node in ast.walk(value) if isinstance(node, ast.Name)
    ]
    return values


def _as_requirement(text: object) -> str | None:
    try:
        return str(Requirement(str(text).partition(" #")[0].strip())) if isinstance(text, str) else None
    except InvalidRequirement:
        return None
