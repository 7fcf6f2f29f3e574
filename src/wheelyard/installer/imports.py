"""Proves that an environment got the wheels, and that they import there."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Callable

from wheelyard.installer import triton
from wheelyard.installer.inspection import Environment
from wheelyard.installer.steps import run_as_user
from wheelyard.installer.supplier import Candidate
from wheelyard.model.errors import ProgramError, WheelyardError
from wheelyard.model.reports import Notice, Reporter

# torch makes many objects and little garbage, so the collector only slows its import.
_IMPORT = "import gc, importlib, sys; gc.disable(); [importlib.import_module(name) for name in sys.argv[1:]]"
# Takes a task's name, a command, more variables and the environment. Raises ProgramError.
RunImport = Callable[[str, "Sequence[str]", "Mapping[str, str]", Environment], None]


def import_directly(task: str, command: Sequence[str], variables: Mapping[str, str], environment: Environment) -> None:
    with tempfile.TemporaryDirectory() as elsewhere:  # so that a checkout of the package is not what gets imported
        run_as_user(task, command, variables, cwd=elsewhere)


def require_import(wheel: Candidate, environment: Environment, run: RunImport, report: Reporter) -> None:
    if not wheel.is_installed_in(environment):
        raise WheelyardError(
            f"the environment did not get {wheel.filename}; look for another target folder in the installer's settings"
        )
    usage = wheel.usage
    task = f"importing {wheel.filename}"
    if usage.system_needs:
        task += f" (which needs {'; '.join(usage.system_needs)})"
    modules = [*usage.first_imports, *(usage.imports or _modules_of(wheel, environment))]
    variables = usage.variables(environment.distributions[wheel.project].folder)
    if run_import(task, modules, variables, environment, run):
        report(Notice("with this torch's Triton, it imports only where there is a GPU"))


def run_import(
    task: str, modules: Sequence[str], variables: Mapping[str, str], environment: Environment, run: RunImport
) -> bool:
    """Imports the modules, or raises ProgramError. Returns whether that took a stand-in for the GPU's driver."""
    try:
        run(task, [environment.interpreter, "-c", _IMPORT, *modules], variables, environment)
    except ProgramError as error:
        if triton.NO_DRIVER not in error.output or environment.gpus:
            raise
        run(task, [environment.interpreter, "-c", triton.STAND_IN_DRIVER + _IMPORT, *modules], variables, environment)
        return True
    return False


def _modules_of(wheel: Candidate, environment: Environment) -> list[str]:
    """Returns the top-level packages and modules that hold the wheel's compiled code."""
    installed = environment.distributions[wheel.project]
    tops = {Path(os.path.relpath(path, installed.folder)).parts[0] for path in installed.libraries}
    folders = {top for top in tops if Path(installed.folder, top).is_dir()}
    modules = {top.partition(".")[0] for top in tops - folders if not top.startswith("lib")}
    return sorted(filter(str.isidentifier, folders | modules))
