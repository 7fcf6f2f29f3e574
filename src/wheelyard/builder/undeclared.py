"""Finds the requirement that a wheel imports without declaring it, where there is no doubt which that is."""

import re
from importlib import metadata

from wheelyard.installer.inspection import Environment

_MISSING_MODULE = re.compile(r"(?m)^ModuleNotFoundError: No module named '(\w+)'")
# What packages count on torch to bring and some torches do not, each with the error that shows it is missing.
# Triton 3.2 itself imports setuptools.
_LEFT_OUT_BY_TORCH = {
    "setuptools": re.compile(r'/(torch|triton)/[^"\n]+", line .*\n.*\n.*No module named .setuptools.'),
    "triton": re.compile(r"No module named 'triton'"),
    "numpy": re.compile(r"(?m)^ModuleNotFoundError: No module named 'numpy'"),
}


def undeclared_requirement(output: str, users_environment: Environment | None) -> str | None:
    """`output` is that of a failed import. A module's name proves no project's, unless the user has installed it."""
    for name, sign in _LEFT_OUT_BY_TORCH.items():
        if sign.search(output):
            return name
    missing = _MISSING_MODULE.findall(output)
    if not (missing and users_environment):
        return None
    folders = sorted({distribution.folder for distribution in users_environment.distributions.values()})
    for installed in metadata.distributions(path=folders):
        is_from_an_index = not installed.read_text("direct_url.json")
        if is_from_an_index and any(file.parts[0].partition(".")[0] == missing[-1] for file in installed.files or ()):
            return installed.name
    return None
