"""The commands for people who install wheels. They load none of the builder's libraries."""

import shlex

import click

from wheelyard import __version__
from wheelyard.cli.options import Parsed, json_option
from wheelyard.cli.progress import showing_progress
from wheelyard.cli.text import print_findings, print_result, table
from wheelyard.model.axes import parse_arch, parse_cuda, parse_python, parse_torch
from wheelyard.model.sources import without_credentials

_python_option = click.option("--python", metavar="PATH", help="The environment's Python. Default: `python` on PATH.")


def _parse_gpu(text: str) -> str:
    from wheelyard.platforms.table import known_platforms

    return known_platforms().capability_of(text)


@click.command()
@click.argument("packages", metavar="PKG...", nargs=-1, required=True)
@click.option("--index", required=True, envvar="WHEELYARD_URL", metavar="URL", help="The top of the store.")
@_python_option
@click.option("--dry-run", is_flag=True, help="Only print the commands.")
@click.option("--torch", type=Parsed("torch", parse_torch), help="The torch to install for, if there is none yet.")
@click.option("--cuda", type=Parsed("cuda", parse_cuda), help="Its CUDA.")
@click.option("--gpu", type=Parsed("gpu", _parse_gpu), help="The GPU that will run it, such as H100 or 9.0.")
@click.option("--python-version", type=Parsed("python", parse_python), help="With --dry-run: another Python.")
@click.option("--arch", type=Parsed("arch", parse_arch), help="With --dry-run: another CPU.")
@json_option
def install(
    packages: tuple[str, ...], index: str, python: str | None, dry_run: bool, as_json: bool, **flags: str | None
) -> None:
    """Install the wheels that fit an environment, and prove that they import."""
    from wheelyard.client.catalog import Catalog
    from wheelyard.client.choosing import choose, wish_for
    from wheelyard.client.environment import read_environment
    from wheelyard.client.installing import install, install_commands
    from wheelyard.client.needs import NoFitError, environment_for, needs_of
    from wheelyard.pages.instructions import before_import

    environment = read_environment(python)
    needs = needs_of(environment, {name.removesuffix("_version"): one for name, one in flags.items() if one}, dry_run)
    catalog = Catalog(index)
    offers = choose([wish_for(text, catalog) for text in packages], needs)
    cell = offers[0].cell
    if not needs.torch:
        why = (
            f"driver {needs.driver} can run it"
            if needs.driver
            else "no driver was found, so check that yours can run it"
        )
        raise NoFitError(
            f"{environment.interpreter} has no torch, so nothing was changed. Torch {cell.torch} with CUDA "
            f"{cell.cuda} has these wheels, and {why}. To install both, add: --torch {cell.torch} --cuda {cell.cuda}"
        )
    environment = environment_for(needs, environment)
    commands = [without_credentials(shlex.join(one)) for one in install_commands(offers, environment, catalog.url)]
    if not dry_run:
        with showing_progress() as report:
            install(offers, environment, catalog.url, report)
    steps = list(dict.fromkeys(line for offer in offers for line in before_import(offer.usage)))
    lines = [f"{'Would install' if dry_run else 'Installed and imported'} {offer.filename}" for offer in offers]
    data = {"channel": cell.channel.path, "wheels": [offer.filename for offer in offers], "installed": not dry_run}
    print_result(
        as_json,
        lines + [f"  {line}" for line in commands * dry_run + steps],
        **data,
        commands=commands,
        before_import=steps,
    )


@click.command()
@_python_option
@json_option
def doctor(python: str | None, as_json: bool) -> None:
    """Describe an environment for a bug report, and find the extensions that do not fit it."""
    from wheelyard.client.doctor import examine
    from wheelyard.client.environment import read_environment

    environment = read_environment(python)
    torch = environment.torch
    facts = {
        "wheelyard": __version__,
        "system": f"{environment.system} {environment.arch}, glibc {environment.glibc}",
        "python": environment.python,
        "torch": "not installed" if not torch else torch.error or torch.version,
        "torch's CUDA": torch.cuda or "none" if torch else "none",
        "C++11 ABI": str(int(torch.cxx11_abi)) if torch and not torch.error else "unknown",
        "driver": environment.driver or "not found",
        "GPU": ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in environment.gpus) or "not found",
    }
    compiled = {name: one.version for name, one in sorted(environment.distributions.items()) if one.libraries}
    shown = [(name, version) for name, version in compiled.items() if not name.startswith(("nvidia-", "cuda-"))]
    heading = [*table(list(facts.items())).splitlines(), "", *table(shown).splitlines(), ""]
    print_findings(as_json, examine(environment), heading, environment=facts, compiled_packages=compiled)


COMMANDS = (install, doctor)
