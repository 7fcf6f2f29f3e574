"""Installs the chosen wheels with the environment's own pip, or with uv, and proves that they import."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from wheelyard.client.catalog import Candidate
from wheelyard.client.environment import Environment, read_environment
from wheelyard.diagnose.blame import blame
from wheelyard.model.errors import ProgramError, WheelyardError
from wheelyard.model.locations import Mirrors
from wheelyard.model.reports import Notice, Phase, Reporter
from wheelyard.pages.instructions import Installer
from wheelyard.platforms.table import known_platforms
from wheelyard.system.network import redact
from wheelyard.system.processes import run

_LINES_SHOWN = 30
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"


def install_commands(candidates: Sequence[Candidate], environment: Environment, store_url: str) -> list[list[str]]:
    """None of them can compile, or change a torch that is there."""
    python = environment.interpreter
    installer = Installer.pip_of(python) if environment.has_pip else Installer.uv_for(python, find_uv_bin())
    cell, usages = candidates[0].cell, [one.usage for one in candidates]
    commands = []
    if torch := environment.distributions.get("torch"):
        torch_pin = f"torch=={torch.version}"
    else:
        torch_pin = cell.channel.torch_pin
        on_pypi = known_platforms().build(cell.torch, cell.cuda, cell.arch).on_pypi
        commands.append(installer.torch_command(cell.channel, on_pypi))
    if stale := [f"{one.project}=={one.version}" for one in candidates if _is_stale(one, environment)]:
        commands.append(installer.replacing_command(stale, usages, cell.channel, store_url))
    wanted = [one.requirement for one in candidates] + [f"{one.project}=={one.version}" for one in candidates]
    return [*commands, installer.command([*dict.fromkeys(wanted), torch_pin], usages, cell.channel, store_url)]


def install(candidates: Sequence[Candidate], environment: Environment, store_url: str, report: Reporter) -> None:
    names = ", ".join(candidate.cell.package for candidate in candidates)
    report(Phase(names, "installing"))
    for command in install_commands(candidates, environment, store_url):
        _run("the install", command, {}, report)
    after = read_environment(environment.interpreter)
    for candidate in candidates:
        report(Phase(names, f"importing {candidate.cell.package}"))
        if _is_stale(candidate, after):
            raise WheelyardError(
                f"the installer took another build of {candidate.project}; look for other indexes in its settings"
            )
        modules = list(candidate.usage.imports or _modules_of(candidate, after))
        if candidate.usage.import_torch_first:
            modules.insert(0, "torch")
        variables = candidate.usage.variables(environment.site_packages)
        _run(
            f"{candidate.filename} is installed, but importing it",
            [environment.interpreter, "-c", _IMPORT, *modules],
            variables,
            report,
        )


def _is_stale(candidate: Candidate, environment: Environment) -> bool:
    installed = environment.distributions.get(candidate.project)
    if not installed or installed.version.partition("+")[0] != candidate.version.partition("+")[0]:
        return False
    return (installed.version, installed.build_tag) != (candidate.version, candidate.build_tag)


def _modules_of(candidate: Candidate, environment: Environment) -> list[str]:
    """The packages that hold its compiled code."""
    site = Path(environment.site_packages)
    paths = [Path(path) for path in environment.distributions[candidate.project].libraries]
    tops = {path.relative_to(site).parts[0] for path in paths if path.is_relative_to(site)}
    names = {
        top if (site / top).is_dir() else top.partition(".")[0]
        for top in tops
        if not top.startswith("lib") or (site / top).is_dir()
    }
    return sorted(filter(str.isidentifier, names))


def _run(task: str, command: list[str], variables: dict[str, str], report: Reporter) -> None:
    with tempfile.TemporaryDirectory() as elsewhere:  # so that a checkout of the package is not what gets imported
        finished = run(command, env=os.environ | variables, cwd=Path(elsewhere))
    if finished.failed:
        output = redact(finished.output, Mirrors())
        for line in filter(str.strip, output.splitlines()[-_LINES_SHOWN:]):
            report(Notice(line))
        raise WheelyardError(f"{blame(ProgramError(task, output))}. `wheelyard doctor` may say more")
