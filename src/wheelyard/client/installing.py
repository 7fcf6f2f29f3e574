"""Installs the chosen wheels with the environment's own pip, or with uv, and proves that they import."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from wheelyard.client.catalog import Offer
from wheelyard.client.environment import Environment, read_environment
from wheelyard.diagnose.blame import blame
from wheelyard.model.errors import ProgramError, WheelyardError
from wheelyard.model.events import Notice, Phase, Reporter
from wheelyard.model.sources import Mirrors
from wheelyard.pages.instructions import index_options, torch_options
from wheelyard.platforms.table import known_platforms
from wheelyard.system.logs import redact
from wheelyard.system.processes import run

_LINES_SHOWN = 30
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"


def install_commands(offers: Sequence[Offer], environment: Environment, store_url: str) -> list[list[str]]:
    """None of them can compile, or change a torch that is there."""
    pip = [environment.interpreter, "-m", "pip", "install"]
    if not environment.has_pip:
        pip = [find_uv_bin(), "pip", "install", "--python", environment.interpreter]
    cell = offers[0].cell
    options = index_options([offer.usage for offer in offers], cell.channel, store_url)
    commands = []
    if torch := environment.distributions.get("torch"):
        torch_pin = f"torch=={torch.version}"
    else:
        torch_pin = cell.channel.torch_pin
        on_pypi = known_platforms().build(cell.torch, cell.cuda, cell.arch).on_pypi
        index = [] if on_pypi else torch_options(cell.channel, uv=not environment.has_pip)
        commands.append([*pip, torch_pin, "--only-binary", ":all:", *index])
    # An installer takes another build of the same version for the one that we want, and then obeys its torch pin.
    if stale := [f"{offer.project}=={offer.version}" for offer in offers if _is_stale(offer, environment)]:
        commands.append([*pip, "--force-reinstall", "--no-deps", *stale, *options])
    wanted = [one.requirement for one in offers] + [f"{one.project}=={one.version}" for one in offers]
    return [*commands, [*pip, *dict.fromkeys(wanted), torch_pin, *options]]


def install(offers: Sequence[Offer], environment: Environment, store_url: str, report: Reporter) -> None:
    names = ", ".join(offer.cell.package for offer in offers)
    report(Phase(names, "installing"))
    for command in install_commands(offers, environment, store_url):
        _run("the install", command, {}, report)
    after = read_environment(environment.interpreter)
    for offer in offers:
        report(Phase(names, f"importing {offer.cell.package}"))
        if _is_stale(offer, after):
            raise WheelyardError(
                f"the installer took another build of {offer.project}; look for other indexes in its settings"
            )
        modules = ["torch"] * offer.usage.import_torch_first + list(offer.usage.imports or _modules_of(offer, after))
        variables = offer.usage.variables(environment.site_packages)
        _run(
            f"{offer.filename} is installed, but importing it",
            [environment.interpreter, "-c", _IMPORT, *modules],
            variables,
            report,
        )


def _is_stale(offer: Offer, environment: Environment) -> bool:
    installed = environment.distributions.get(offer.project)
    if not installed or installed.version.partition("+")[0] != offer.version.partition("+")[0]:
        return False
    return (installed.version, installed.build_tag) != (offer.version, offer.build_tag)


def _modules_of(offer: Offer, environment: Environment) -> list[str]:
    """The packages that hold its compiled code."""
    site = Path(environment.site_packages)
    paths = [Path(path) for path in environment.distributions[offer.project].libraries]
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
