"""Reads a source's build files, without running any of its code. What setup.py computes cannot be seen."""

import ast
import configparser
import re
import tomllib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.model.text import MB

_OWN_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
BUILD_FILES = (*_OWN_FILES, "PKG-INFO", "requirements.txt", "CMakeLists.txt", "meson.build")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:import|from) +(\w[\w.]{0,200})(?: +import +\(?\s*([\w, ]{1,200}))?")
_SETUP_KEYS = ("install_requires", "setup_requires")
_MAX_FILE_SIZE = MB


def read_folder(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    paths = (folder / name for name in names)
    return {path.name: path.read_bytes() for path in paths if path.is_file() and path.stat().st_size <= _MAX_FILE_SIZE}


def modules_imported_by(code: str) -> list[str]:
    """Returns the dotted names in the import statements. What follows `from … import` may or may not be a module."""
    modules = []
    for module, members in _IMPORT.findall(code):
        modules += [module, *(f"{module}.{member}" for member in re.findall(r"\w+", members))]
    return list(dict.fromkeys(modules))


def read_own_modules(folder: Path, modules: Iterable[str]) -> str:
    """Returns the code of those of the modules that are in the folder."""
    paths = [module.replace(".", "/") + ending for module in modules for ending in (".py", "/__init__.py")]
    contents = (content for path in paths for content in read_folder(folder, [path]).values())
    return b"\n".join(contents).decode("utf-8", "replace")


def requirements_in(texts: Mapping[str, str]) -> list[str]:
    """Returns every build or run-time requirement that the files spell out."""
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
    return list(dict.fromkeys(_valid_requirements(found)))


def fixed_requirements_in(texts: Mapping[str, str], imported_code: str) -> list[str]:
    """Returns the run-time requirements, without any that setup.py may have derived from the sdist maker's machine.

    `imported_code` is that of the project's own modules that setup.py imports.
    """
    found: list[object] = []
    with suppress(ValueError, TypeError, AttributeError):
        found += tomllib.loads(texts.get("pyproject.toml", "")).get("project", {}).get("dependencies", ())
    with suppress(SyntaxError, ValueError, RecursionError, configparser.Error):
        if not (texts.get("PKG-INFO") or computes_requirements(texts)):
            found += _in_setup_py(texts.get("setup.py", ""), ["install_requires"])
            found += _in_setup_cfg(texts.get("setup.cfg", ""), ["install_requires"])
    own_files = (texts.get(name, "") for name in (*_OWN_FILES, "requirements.txt"))
    own_text = "".join([*own_files, imported_code]).replace(" ", "")
    for requirement in _valid_requirements(_in_pkg_info(texts.get("PKG-INFO", ""))):
        if all(str(specifier) in own_text for specifier in Requirement(requirement).specifier):
            found.append(requirement)
    return _valid_requirements(found)


def build_requirements_in(texts: Mapping[str, str]) -> list[str]:
    with suppress(ValueError, TypeError, AttributeError):
        document = tomllib.loads(texts.get("pyproject.toml", ""))
        return _valid_requirements(document.get("build-system", {}).get("requires", ()))
    return []


def stated_setup_requires(setup_py: str) -> list[str] | None:
    """Returns a setup.py's `setup_requires` if it is a plain list, and None if it is computed or not there."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        (argument,) = _setup_arguments(setup_py, ["setup_requires"])
        if isinstance(argument, ast.List | ast.Tuple):
            return [str(Requirement(text)) for text in ast.literal_eval(argument)]
    return None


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
        for value in _setup_arguments(text, keys)
        for node in ast.walk(value)
        if isinstance(node, ast.Constant)
    ]


def stated_value(key: str, texts: Mapping[str, str]) -> str:
    """Returns the project's name or version, or an empty string if no file gives it as plain text."""
    with suppress(ValueError, LookupError, TypeError):
        return str(tomllib.loads(texts["pyproject.toml"])["project"][key])
    if value := parse_email(texts["PKG-INFO"])[0].get(key):
        return str(value)
    with suppress(configparser.Error):
        config = configparser.ConfigParser(interpolation=None)
        config.read_string(texts["setup.cfg"])
        return config.get("metadata", key)
    with suppress(SyntaxError, ValueError, RecursionError):
        arguments = _setup_arguments(texts["setup.py"], [key])
        is_computed = not all(isinstance(argument, ast.Constant | ast.Name) for argument in arguments)
        constants = [argument.value for argument in arguments if isinstance(argument, ast.Constant)]
        if len(constants) == 1 and not is_computed:
            return str(constants[0])
    return ""


def computes_requirements(texts: Mapping[str, str]) -> bool:
    """Returns whether only the build backend can say what the project requires."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return "dependencies" in tomllib.loads(texts["pyproject.toml"])["project"].get("dynamic", ())
    with suppress(SyntaxError, ValueError, RecursionError):
        arguments = _setup_arguments(texts["setup.py"], ["install_requires"])
        nodes = (node for argument in arguments for node in ast.walk(argument))
        return not all(isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Name | ast.Load) for node in nodes)
    return False


def _setup_arguments(text: str, keys: Sequence[str]) -> list[ast.expr]:
    """Returns what a setup.py passes for these keywords, and the values of the variables used there."""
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


def _valid_requirements(values: Iterable[object]) -> list[str]:
    """Returns the values that parse as requirements, normalised and without comments."""
    requirements = []
    for value in values:
        if isinstance(value, str):
            with suppress(InvalidRequirement):
                requirements.append(str(Requirement(value.partition(" #")[0].strip())))
    return requirements
