"""The commands for people who install wheels. For a store's wheels, they load none of the builder's libraries."""

import io
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from wheelyard import __version__
from wheelyard.cli.options import Parsed, cores_option, json_option, memory_option, sandbox_options
from wheelyard.cli.output import print_findings, print_result, showing_progress, table
from wheelyard.model.axes import parse_arch, parse_cuda, parse_python, parse_torch
from wheelyard.model.errors import InputError, ProgramError, WheelyardError
from wheelyard.model.urls import without_credentials

if TYPE_CHECKING:
    from wheelyard.diagnose.explaining import Explanation
    from wheelyard.system.processes import SandboxOptions

_python_option = click.option("--python", metavar="PATH", help="The environment's Python. Default: `python` on PATH.")
_BUILD_ONE = "Add --build to build a wheel that the index lacks. It needs no CUDA toolkit."
_MOST_NAMES = 12
_SERVED = "http://127.0.0.1:8000"
_GET_THE_REST = "Run it again with `pip install -v ... 2>&1 | tee install.log`, and explain the whole of that file."


@contextmanager
def _within_reach(index: str | None) -> Iterator[str | None]:
    """Installers cannot sign S3 requests, so a bucket is served to them on loopback."""
    if not (index and index.lower().startswith("s3://")):
        yield index
        return
    from wheelyard.store.kinds import open_store
    from wheelyard.store.serving import serving_privately

    store = open_store(index.rstrip("/"))
    if not store.site.read("catalog.json"):
        raise InputError(f"nothing is published at {index}; --index is the store's top")
    for name in ("no_proxy", "NO_PROXY"):
        others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ[name] = "*" if others == "*" else ",".join(filter(None, [others, "127.0.0.1"]))
    with serving_privately(store) as url:
        yield url


def _import(*arguments: Any) -> None:
    from wheelyard.install.sandboxed_imports import import_in_sandbox

    import_in_sandbox(*arguments)


def _parse_gpu(text: str) -> str:
    from wheelyard.model.platforms import known_platforms

    return known_platforms().capabilities_of(text)


@click.command()
@click.argument("packages", metavar="[PKG]...", nargs=-1)
@click.option(
    "-r",
    "--requirement",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A requirements file; repeatable.",
)
@click.option("--index", envvar="WHEELYARD_URL", metavar="URL", help="The top of the store: a URL, a folder or s3://.")
@click.option("--build", is_flag=True, help="Build what no index has, for exactly this environment.")
@_python_option
@click.option("--dry-run", is_flag=True, help="Only resolve, and print the commands.")
@click.option("--torch", type=Parsed("torch", parse_torch), help="The torch to install for, if there is none yet.")
@click.option("--cuda", type=Parsed("cuda", parse_cuda), help="Its CUDA.")
@click.option("--gpu", type=Parsed("gpu", _parse_gpu), help="The GPUs that will run it, such as H100 or 8.0,9.0.")
@click.option("--python-version", type=Parsed("python", parse_python), help="With --dry-run: another Python.")
@click.option("--arch", type=Parsed("arch", parse_arch), help="With --dry-run: another CPU.")
@click.option(
    "--recipes", type=click.Path(exists=True, file_okay=False, path_type=Path), help="With --build: your own recipes."
)
@click.option(
    "-C",
    "--config-settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="With --build: for the build backend; repeatable.",
)
@click.option(
    "--env",
    "variables",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="With --build: a variable for the build; repeatable.",
)
@cores_option
@memory_option
@sandbox_options
@json_option
def install(
    packages: tuple[str, ...],
    files: tuple[Path, ...],
    index: str | None,
    build: bool,
    python: str | None,
    dry_run: bool,
    recipes: Path | None,
    config_settings: tuple[str, ...],
    variables: tuple[str, ...],
    cores: int | None,
    memory: int | None,
    sandbox: "SandboxOptions",
    as_json: bool,
    **flags: str | None,
) -> None:
    """Install the wheels that fit an environment, and prove that they import. With --build, PKG may be a folder."""
    from uv import find_uv_bin

    from wheelyard.install.command import BuildOptions, requirements_of, sources_for
    from wheelyard.installer.pipeline import InstallOptions, install

    if not (packages or files):
        raise InputError("name the packages to install, or a requirements file with -r")
    if not (index or build or files):
        raise InputError("give --index URL to install from a store, or --build to build on this machine")
    stated = {name.removesuffix("_version"): value for name, value in flags.items() if value}
    sandbox = replace(sandbox, is_required=False, may_download=build)  # its user is about to run the package anyway
    building = BuildOptions(build, recipes, config_settings, variables, cores, memory, sandbox)
    found = requirements_of(packages, files, building)
    try:
        with showing_progress() as report, _within_reach(index) as url:
            options = InstallOptions(python, stated, dry_run, find_uv_bin, partial(_import, sandbox, report))
            result = install(found, partial(sources_for, found, url, building, report), options, report)
    except ProgramError as error:
        from wheelyard.diagnose.blame import blame

        raise WheelyardError(f"{blame(error)}. The environment is as it was; `wheelyard doctor` may say more") from None
    lines, data = result.lines(), result.data()
    if url and url != index:  # that address is gone by now
        lines = [line.replace(url, _SERVED) for line in lines]
        lines += [f"Those commands need `wheelyard serve --store {index}` to be running."] if dry_run else []
        data["commands"] = [command.replace(url, _SERVED) for command in data["commands"]]
    print_result(as_json, lines, **data)


@click.command()
@_python_option
@click.option("--index", metavar="URL", help="A store, to ask whether it has yanked an installed wheel.")
@json_option
def doctor(python: str | None, index: str | None, as_json: bool) -> None:
    """Describe an environment for a bug report, and find the extensions that do not fit it."""
    from wheelyard.install.doctor import examine
    from wheelyard.installer.catalog import Catalog
    from wheelyard.installer.inspection import read_environment
    from wheelyard.installer.torch_identity import torch_id_of

    environment = read_environment(python)
    torch = environment.torch
    facts = {
        "wheelyard": __version__,
        "system": f"{environment.system} {environment.arch}, glibc {environment.glibc}",
        "python": environment.python,
        "torch": "not installed" if not torch else torch.error or torch.version,
        "torch's CUDA": torch.cuda or "none" if torch else "none",
        "C++11 ABI": str(int(torch.cxx11_abi)) if torch and not torch.error else "unknown",
        "torch's id": torch_id_of(environment) or "unknown",
        "driver": environment.driver or "not found",
        "GPU": ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in environment.gpus) or "not found",
    }
    compiled = {name: one.version for name, one in sorted(environment.distributions.items()) if one.libraries}
    shown = [(name, version) for name, version in compiled.items() if not name.startswith(("nvidia-", "cuda-"))]
    heading = [*table(list(facts.items())).splitlines(), "", *table(shown).splitlines(), ""]
    with _within_reach(index) as url:
        findings = examine(environment, Catalog(url) if url else None)
    print_findings(as_json, findings, heading, environment=facts, compiled_packages=compiled)


@click.command()
@click.argument("log", metavar="[FILE]", type=click.File("rb"), default="-")
@click.option("--index", metavar="URL", help="A store in which to look for a wheel that would avoid it.")
@json_option
def explain(log: BinaryIO, index: str | None, as_json: bool) -> None:
    """Read a failed install's log, from a file or standard input, and give its cause and fix."""
    from wheelyard.diagnose.blame import own_error
    from wheelyard.diagnose.explaining import explain

    text = io.TextIOWrapper(log, encoding="utf-8-sig", errors="replace")
    found = explain(iter(lambda: text.read(1 << 20), ""))
    text.detach()
    cause = found.cause
    line = found.line or (own_error(found.tail.splitlines()) if found.failed else None)
    incomplete = found.failed and (not line or (cause is not None and cause.id == "build-stalled"))
    if cause:
        lines = [f"Line:  {line}", f"Cause: {cause.meaning} ({cause.id})", f"Fix:   {cause.fix}"]
    elif line:
        lines = ["No known cause is in this log. Its error seems to be:", f"  {line}"]
    else:
        lines = ["This log says that something failed, but not why." if found.failed else "This log shows no failure."]
    if incomplete:
        lines.append(f"The log stops before the real error, or lacks it. {_GET_THE_REST}")
    advice, wheel = _wheel_for(found, index) if index and found.failed else ([], None)
    details = {
        "meaning": cause and cause.meaning,
        "fix": cause and cause.fix,
        "incomplete": incomplete,
        "wheel": wheel,
    }
    print_result(as_json, lines + advice, cause=cause and cause.id, line=line, **details)


def _wheel_for(found: "Explanation", index: str) -> tuple[list[str], dict[str, Any] | None]:
    """For people, and for programs."""
    from wheelyard.install.suggesting import suggest
    from wheelyard.installer.catalog import Catalog

    with _within_reach(index) as url:
        catalog = Catalog(str(url))
        suggestion = suggest(found, catalog)
    package, candidate = suggestion.package, suggestion.candidate
    # `install` reads the real environment, where a log gives only hints.
    shown = without_credentials(catalog.url) if url == index else index
    command = shlex.join(["wheelyard", "install", package or "NAME", "--index", shown])
    if not package:
        names = ", ".join(sorted(catalog.projects)[:_MOST_NAMES])
        if len(catalog.projects) > _MOST_NAMES:
            names += ", ..."
        unnamed = f"The log names none of the index's packages ({names}). If it is about one:"
        return [unnamed, f"  {command}", _BUILD_ONE], None
    facts = {"torch": found.torch, "CUDA": found.cuda, "Python": found.python}
    if not candidate:
        shown = ", ".join(f"{name} {value}" for name, value in (facts | {"CPU": found.arch}).items() if value)
        lacking = f"The index has no wheel of {package}"
        if shown:
            lacking += f" for what the log shows ({shown})"
        return [f"{lacking}. This names the nearest:", f"  {command} --dry-run", _BUILD_ONE], None
    guessed = [name for name, value in facts.items() if not value]
    doubt = f"That is a guess, as the log does not show your {' or '.join(guessed)}. This installs the one that fits:"
    wheel = {"filename": candidate.filename, "command": command, "guessed": [name.lower() for name in guessed]}
    return [f"Wheel: {candidate.filename}", *([doubt] if guessed else []), f"  {command}"], wheel


COMMANDS = (install, doctor, explain)
