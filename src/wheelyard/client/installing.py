"""`install`: picks the wheels, installs them with the environment's own pip or with uv, and proves that they import."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelyard.client.catalog import Candidate, Catalog
from wheelyard.client.choosing import choose, request_for
from wheelyard.client.constraints import Constraints, NoFitError, constraints_of, environment_for, extra_torches_in
from wheelyard.client.environment import Environment, read_environment
from wheelyard.model.errors import ProgramError, WheelyardError
from wheelyard.model.locations import without_credentials
from wheelyard.model.reports import Notice, Phase, Reporter
from wheelyard.pages.instructions import Installer, Packages, before_import, index_options
from wheelyard.platforms.table import known_platforms

_LINES_SHOWN = 30
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"


@dataclass(frozen=True)
class InstallOptions:
    index: str
    python: str | None
    stated: Mapping[str, str]  # any of torch, cuda, gpu, python and arch
    dry_run: bool
    find_uv: Callable[[], str]  # for an environment with no pip


def install(packages: Sequence[str], options: InstallOptions, report: Reporter) -> tuple[list[str], dict[str, Any]]:
    """Returns the result for people, and for programs. Raises ProgramError if the installer or an import fails."""
    environment = read_environment(options.python)
    if torches := extra_torches_in(environment):
        if not (torches.harmless or options.dry_run):
            raise NoFitError(f"{torches.problem}. Nothing was changed; {torches.fix}")
        report(Notice(torches.problem))
    constraints = constraints_of(environment, options.stated, options.dry_run)
    catalog = Catalog(options.index)
    candidates = choose([request_for(text, catalog) for text in packages], constraints)
    if not constraints.torch:
        raise NoFitError(_advice_without_torch(candidates[0], environment, constraints))
    environment = environment_for(constraints, environment)
    commands = _commands(candidates, environment, catalog.url, options.find_uv)
    shown = [without_credentials(shlex.join(command)) for command in commands]
    steps = list(dict.fromkeys(line for candidate in candidates for line in before_import(candidate.usage)))
    if options.dry_run:
        lines = [*(f"Would install {one.filename}" for one in candidates), *(f"  {line}" for line in shown)]
    else:
        _install(candidates, commands, environment, report)
        lines = [f"Installed and imported {one.filename}" for one in candidates]
    return [*lines, *(f"  {line}" for line in steps)], {
        "channel": candidates[0].cell.channel.path,
        "wheels": [candidate.filename for candidate in candidates],
        "installed": not options.dry_run,
        "commands": shown,
        "before_import": steps,
    }


def _advice_without_torch(candidate: Candidate, environment: Environment, constraints: Constraints) -> str:
    cell, driver = candidate.cell, constraints.driver
    why = f"driver {driver} can run it" if driver else "no driver was found, so check that yours can run it"
    return (
        f"{environment.interpreter} has no torch, so nothing was changed. Torch {cell.torch} with CUDA "
        f"{cell.cuda} has these wheels, and {why}. To install both, add: --torch {cell.torch} --cuda {cell.cuda}"
    )


def _commands(
    candidates: Sequence[Candidate], environment: Environment, store_url: str, find_uv: Callable[[], str]
) -> list[list[str]]:
    """None of them can compile, or change a torch that is there."""
    python, cell = environment.interpreter, candidates[0].cell
    installer = Installer.pip_of(python) if environment.has_pip else Installer.uv_for(python, find_uv())
    torch = environment.distributions.get("torch")
    pin = f"torch=={torch.version}" if torch else cell.channel.torch_pin
    built = [one.pin for one in candidates]
    wanted = dict.fromkeys([*(one.requirement for one in candidates), *built, pin])
    packages = Packages.of(list(wanted), built, [one.usage for one in candidates])
    index = index_options(store_url, cell.channel)
    commands = []
    if not torch or packages.torch_packages:
        on_pypi = known_platforms().build(cell.torch, cell.cuda, cell.arch).on_pypi
        commands.append([*installer.torch_command(packages, cell.channel, on_pypi), *([pin] if torch else [])])
    if stale := [one.pin for one in candidates if _is_stale(one, environment)]:
        commands.append(installer.replacing_command(stale, index))
    return [*commands, installer.command(packages, index)]


def _install(
    candidates: Sequence[Candidate], commands: Sequence[list[str]], environment: Environment, report: Reporter
) -> None:
    names = ", ".join(candidate.cell.package for candidate in candidates)
    report(Phase(names, "installing"))
    for command in commands:
        _run("the install", command, {}, report)
    after = read_environment(environment.interpreter)
    for candidate in candidates:
        report(Phase(names, f"importing {candidate.cell.package}"))
        if candidate.project not in after.distributions or _is_stale(candidate, after):
            raise WheelyardError(
                f"the environment did not get {candidate.filename}; "
                "look for another index or target folder in the installer's settings"
            )
        usage = candidate.usage
        modules = [*(["torch"] if usage.import_torch_first else []), *(usage.imports or _modules_of(candidate, after))]
        task = f"{candidate.filename} is installed, but importing it"
        if usage.system_packages:
            task += f", which needs the system's {' and '.join(usage.system_packages)},"
        variables = usage.variables(after.distributions[candidate.project].folder)
        _run(task, [environment.interpreter, "-c", _IMPORT, *modules], variables, report)


def _is_stale(candidate: Candidate, environment: Environment) -> bool:
    installed = environment.distributions.get(candidate.project)
    if not installed or installed.version.partition("+")[0] != candidate.version.partition("+")[0]:
        return False
    return (installed.version, installed.build_tag) != (candidate.version, candidate.build_tag)


def _modules_of(candidate: Candidate, environment: Environment) -> list[str]:
    """The packages that hold its compiled code."""
    installed = environment.distributions[candidate.project]
    tops = {Path(os.path.relpath(path, installed.folder)).parts[0] for path in installed.libraries}
    folders = {top for top in tops if Path(installed.folder, top).is_dir()}
    modules = {top.partition(".")[0] for top in tops - folders if not top.startswith("lib")}
    return sorted(filter(str.isidentifier, folders | modules))


def _run(task: str, command: list[str], variables: dict[str, str], report: Reporter) -> None:
    with tempfile.TemporaryDirectory() as elsewhere:  # so that a checkout of the package is not what gets imported
        done = subprocess.run(
            command,
            env={**os.environ, **variables},
            cwd=elsewhere,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    if done.returncode:
        output = without_credentials(done.stdout)
        for line in filter(str.strip, output.splitlines()[-_LINES_SHOWN:]):
            report(Notice(line))
        raise ProgramError(task, output)
