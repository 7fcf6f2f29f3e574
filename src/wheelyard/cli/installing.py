"""The commands for people who install wheels. They load none of the builder's libraries."""

import io
import shlex
from typing import TYPE_CHECKING, BinaryIO

import click

from wheelyard import __version__
from wheelyard.cli.options import Parsed, json_option
from wheelyard.cli.progress import showing_progress
from wheelyard.cli.text import print_findings, print_result, table
from wheelyard.model.axes import parse_arch, parse_cuda, parse_python, parse_torch
from wheelyard.model.sources import without_credentials

if TYPE_CHECKING:
    from wheelyard.diagnose.explaining import Explanation

_python_option = click.option("--python", metavar="PATH", help="The environment's Python. Default: `python` on PATH.")
_GET_THE_REST = "Run it again with `pip install -v ... 2>&1 | tee install.log`, and explain the whole of that file."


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


@click.command()
@click.argument("log", metavar="[FILE]", type=click.File("rb"), default="-")
@click.option("--index", metavar="URL", help="A store in which to look for a wheel that would avoid it.")
@json_option
def explain(log: BinaryIO, index: str | None, as_json: bool) -> None:
    """Read a failed install's log, from a file or standard input, and give its cause and mend."""
    from wheelyard.diagnose.blame import own_error
    from wheelyard.diagnose.explaining import explain

    text = io.TextIOWrapper(log, encoding="utf-8-sig", errors="replace")
    found = explain(iter(lambda: text.read(1 << 20), ""))
    text.detach()
    cause = found.cause
    line = found.line or (own_error(found.tail.splitlines()) if found.failed else None)
    incomplete = found.failed and (not line or (cause is not None and cause.id == "build-stalled"))
    if cause:
        lines = [f"Line:  {line}", f"Cause: {cause.meaning} ({cause.id})", f"Mend:  {cause.mend}"]
    elif line:
        lines = ["No known cause is in this log. Its error seems to be:", f"  {line}"]
    else:
        lines = ["This log says that something failed, but not why." if found.failed else "This log shows no failure."]
    wheel = _wheel_for(found, index) if index and found.failed else None
    lines += [f"The log stops before the real error, or lacks it. {_GET_THE_REST}"] * incomplete
    if wheel:
        lines += [f"Wheel: {wheel['filename']}", f"  {wheel['command']}"]
    elif index and found.failed:
        lines.append("The index has no wheel for it. To build one, with no CUDA toolkit, start with `wheelyard init`.")
    details = {
        "meaning": cause and cause.meaning,
        "mend": cause and cause.mend,
        "incomplete": incomplete,
        "wheel": wheel,
    }
    print_result(as_json, lines, cause=cause and cause.id, line=line, **details)


def _wheel_for(found: "Explanation", index: str) -> dict[str, str] | None:
    from wheelyard.client.catalog import Catalog
    from wheelyard.client.choosing import best_guess

    catalog = Catalog(index)
    if not (offer := best_guess(found, catalog)):
        return None
    # `install` reads the real environment, where a log gives only hints.
    command = shlex.join(["wheelyard", "install", offer.cell.package, "--index", without_credentials(catalog.url)])
    return {"filename": offer.filename, "command": command}


COMMANDS = (install, doctor, explain)
