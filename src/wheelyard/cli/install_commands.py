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

_python_option = click.option(
    "--python",
    metavar="PATH",
    help="The environment to work on, given by its Python or its folder. Default: `python` on PATH.",
)
_BUILD_ADVICE = "Add --build to build a wheel that the index lacks. It needs no CUDA toolkit."
_MOST_NAMES = 12
_SERVE_URL = "http://127.0.0.1:8000"  # where `wheelyard serve` listens by default
_FULL_LOG_ADVICE = "Run it again with `pip install -v ... 2>&1 | tee install.log`, and explain the whole of that file."


def _is_bucket(index: str | None) -> bool:
    return bool(index and index.lower().startswith("s3://"))


@contextmanager
def _reachable_url(index: str | None) -> Iterator[str | None]:
    """Yields the index as installers can read it. They cannot sign S3 requests, so a bucket is served on loopback."""
    if not (index and index.lower().startswith(("s3://", "github://"))):  # what is imported below needs Linux
        yield index
        return
    from wheelyard.store.kinds import open_store
    from wheelyard.store.serving import serving_privately

    store = open_store(index.rstrip("/"))
    if not _is_bucket(index):
        yield store.hosting.url
        return
    if not store.site.read("catalog.json"):
        raise InputError(f"nothing is published at {index}; --index is the store's top")
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if no_proxy != "*":
        no_proxy = f"{no_proxy},127.0.0.1" if no_proxy else "127.0.0.1"
    os.environ.update(no_proxy=no_proxy, NO_PROXY=no_proxy)
    with serving_privately(store) as url:
        yield url


def _import_in_sandbox(*arguments: Any) -> None:
    """Loads the sandbox's modules only once there is something to import, as they are slow to load."""
    from wheelyard.install.sandboxed_imports import import_in_sandbox

    import_in_sandbox(*arguments)


def _parse_source(text: str) -> str:
    from wheelyard.jobs.prebuilt import parse_source

    return parse_source(text)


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
    help="Install from this requirements file, pylock.toml or environment.yml. "
    "Whatever needs no compiling is left to pip or uv. Repeatable.",
)
@click.option(
    "-e",
    "--editable",
    "editables",
    multiple=True,
    metavar="DIR",
    help="Install this folder so that an edit of its Python code needs no reinstall. "
    "With --build, its compiled modules are copied into it. Repeatable.",
)
@click.option(
    "--index",
    envvar="WHEELYARD_URL",
    metavar="URL",
    help="The store to take wheels from: its root URL, its folder, github://OWNER/REPO or s3://BUCKET/PREFIX. "
    "A plain index will do too. No public source is then asked, unless --prebuilt names it. "
    "Default: the variable WHEELYARD_URL.",
)
@click.option("--no-index", is_flag=True, help="Ask no package index, as for pip, and no source that is not named.")
@click.option(
    "--prebuilt",
    multiple=True,
    envvar="WHEELYARD_PREBUILT",
    type=Parsed("source", _parse_source),
    help="Take prebuilt wheels from this source: authors, astral, pytorch, mjun0812, the URL of an index or of a page "
    "of links, or none. Repeatable. Default: the variable WHEELYARD_PREBUILT, or else the package's authors, and "
    "the others if you agree when asked.",
)
@click.option(
    "--build",
    is_flag=True,
    help="Build any wheel that no store or source has, for exactly this environment. "
    "This needs no store and no CUDA toolkit.",
)
@_python_option
@click.option("--dry-run", is_flag=True, help="Choose the wheels and print the commands, but change nothing.")
@click.option(
    "--torch",
    type=Parsed("torch", parse_torch),
    help="The torch version to install for, such as 2.11. It is installed too if the environment has no torch. "
    "Default: the environment's.",
)
@click.option(
    "--cuda",
    type=Parsed("cuda", parse_cuda),
    help="The CUDA version to install for, such as 13.0, if the environment has no torch yet. "
    "Default: that of the environment's torch.",
)
@click.option(
    "--gpu",
    type=Parsed("gpu", _parse_gpu),
    help="The GPUs that will run the packages, by name or compute capability, such as H100 or 8.0,9.0. "
    "Default: this machine's.",
)
@click.option(
    "--python-version",
    type=Parsed("python", parse_python),
    help="With --dry-run, print the commands for this Python version, such as 3.12. Default: the environment's.",
)
@click.option(
    "--arch",
    type=Parsed("arch", parse_arch),
    help="With --dry-run, print the commands for this CPU architecture: x86_64 or aarch64. Default: the environment's.",
)
@click.option(
    "--recipes",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="With --build, also use the recipes in this folder, each at PACKAGE/recipe.yaml. "
    "They take the place of built-in recipes of the same name.",
)
@click.option(
    "-C",
    "--config-settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="With --build, pass this setting to the build backend of each PKG. Repeatable.",
)
@click.option(
    "--env",
    "variables",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="With --build, set this environment variable for the build of each PKG. "
    "A NAME alone passes on your own value. Repeatable.",
)
@cores_option
@memory_option
@sandbox_options
@json_option
def install(
    packages: tuple[str, ...],
    files: tuple[Path, ...],
    editables: tuple[str, ...],
    index: str | None,
    no_index: bool,
    prebuilt: tuple[str, ...],
    build: bool,
    python: str | None,
    dry_run: bool,
    torch: str | None,
    cuda: str | None,
    gpu: str | None,
    python_version: str | None,
    arch: str | None,
    recipes: Path | None,
    config_settings: tuple[str, ...],
    variables: tuple[str, ...],
    cores: int | None,
    memory: int | None,
    sandbox: "SandboxOptions",
    as_json: bool,
) -> None:
    """Install wheels that fit your torch, and check that they import.

    Each PKG is a requirement, such as flash-attn or flash-attn==2.8.3. With --build, it may also be a folder or a git
    URL. The environment's torch is never replaced, and if anything fails, the environment is left as it was.
    """
    from uv import find_uv_bin

    from wheelyard.install.command import (
        BuildOptions,
        Places,
        loading_meanwhile,
        require_gpu_for_builds,
        requirements_of,
        sources_for,
    )
    from wheelyard.installer.pipeline import InstallOptions, install

    if not (packages or editables or files):
        raise InputError("name the packages to install, or a requirements file with -r")
    flags = {"torch": torch, "cuda": cuda, "gpu": gpu, "python": python_version, "arch": arch}
    stated = {name: value for name, value in flags.items() if value}
    # The sandbox is not required, because its user is about to run the package anyway.
    sandbox = replace(sandbox, is_required=False, may_download=build or not index)
    build_options = BuildOptions(build, recipes, config_settings, variables, cores, memory, sandbox)
    try:
        with showing_progress() as report, _reachable_url(index) as url:
            requirements = requirements_of(packages, editables, files, build_options, report)
            if no_index:
                requirements = replace(requirements, options=[*requirements.options, ("--no-index", "")])
            if build and not (index or gpu):
                require_gpu_for_builds(requirements)
            options = InstallOptions(python, stated, dry_run, find_uv_bin, partial(_import_in_sandbox, sandbox, report))
            sources = partial(sources_for, requirements, Places(url, prebuilt), build_options, dry_run, report)
            result = install(requirements, sources if index else loading_meanwhile(sources), options, report)
    except ProgramError as error:
        from wheelyard.diagnose.blame import blame

        raise WheelyardError(f"{blame(error)}. The environment is as it was; `wheelyard doctor` may say more") from None
    lines, data = result.lines(), result.data()
    if url and _is_bucket(index):  # the loopback server has stopped by now
        lines = [line.replace(url, _SERVE_URL) for line in lines]
        if dry_run:
            lines.append(f"Those commands need `wheelyard serve --store {index}` to be running.")
        data["commands"] = [command.replace(url, _SERVE_URL) for command in data["commands"]]
    print_result(as_json, lines, **data)


@click.command()
@_python_option
@click.option(
    "--index",
    metavar="URL",
    help="Also ask the store at this URL, folder or s3:// location whether it has yanked an installed wheel.",
)
@json_option
def doctor(python: str | None, index: str | None, as_json: bool) -> None:
    """Describe an environment, and find extensions that do not fit.

    The description is meant for a bug report. Every installed extension is examined, whoever built it, and nothing but
    torch is imported. The exit status is 1 if there is a problem.
    """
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
        "torch": (torch.error or torch.version) if torch else "not installed",
        "torch's CUDA": torch.cuda if torch and torch.cuda else "none",
        "C++11 ABI": str(int(torch.cxx11_abi)) if torch and not torch.error else "unknown",
        "torch's id": torch_id_of(environment) or "unknown",
        "driver": environment.driver or "not found",
        "GPU": ", ".join(f"{gpu.name} ({gpu.capability})" for gpu in environment.gpus) or "not found",
    }
    distributions = sorted(environment.distributions.items())
    compiled = {name: distribution.version for name, distribution in distributions if distribution.libraries}
    shown = [(name, version) for name, version in compiled.items() if not name.startswith(("nvidia-", "cuda-"))]
    heading = [*table(list(facts.items())), "", *table(shown), ""]
    with _reachable_url(index) as url:
        findings = examine(environment, Catalog(url) if url else None)
    print_findings(as_json, findings, heading, environment=facts, compiled_packages=compiled)


@click.command()
@click.argument("log", metavar="[FILE]", type=click.File("rb"), default="-")
@click.option(
    "--index",
    metavar="URL",
    help="Also look in the store at this URL, folder or s3:// location for a wheel that would avoid the failure.",
)
@json_option
def explain(log: BinaryIO, index: str | None, as_json: bool) -> None:
    """Read the log of a failed install, and give its cause and fix.

    FILE is the log, such as the output of `pip install -v`. The default is standard input.
    """
    from wheelyard.diagnose.blame import own_error
    from wheelyard.diagnose.explaining import explain

    text = io.TextIOWrapper(log, encoding="utf-8-sig", errors="replace")
    chunks = iter(partial(text.read, 1 << 20), "")
    explanation = explain(chunks)
    text.detach()
    cause = explanation.cause
    line = explanation.line or (own_error(explanation.tail.splitlines()) if explanation.failed else None)
    is_stalled = cause is not None and cause.id == "build-stalled"
    incomplete = explanation.failed and (not line or is_stalled)
    if cause:
        lines = [f"Line:  {line}", f"Cause: {cause.meaning} ({cause.id})", f"Fix:   {cause.fix}"]
    elif line:
        lines = ["No known cause is in this log. Its error seems to be:", f"  {line}"]
    elif explanation.failed:
        lines = ["This log says that something failed, but not why."]
    else:
        lines = ["This log shows no failure."]
    if incomplete:
        lines.append(f"The log stops before the real error, or lacks it. {_FULL_LOG_ADVICE}")
    wheel = None
    if index and explanation.failed:
        advice, wheel = _suggest_wheel(explanation, index)
        lines += advice
    elif explanation.failed:
        advice, wheel = _suggest_prebuilt_wheel(explanation)
        lines += advice
    print_result(
        as_json,
        lines,
        cause=cause.id if cause else None,
        line=line,
        meaning=cause.meaning if cause else None,
        fix=cause.fix if cause else None,
        incomplete=incomplete,
        wheel=wheel,
    )


def _suggest_prebuilt_wheel(explanation: "Explanation") -> tuple[list[str], dict[str, Any] | None]:
    """Looks for a public wheel, if the log shows all that one must fit."""
    from packaging.utils import canonicalize_name

    from wheelyard.install.prebuilt_advice import PrebuiltAdviser
    from wheelyard.installer.machine import Machine

    if not (explanation.python and explanation.torch and explanation.cuda):
        return [], None
    machine = Machine(explanation.python, explanation.arch or "x86_64", explanation.torch, explanation.cuda, (), None)
    adviser = PrebuiltAdviser(python_with_pip=None, glibc=None)
    for package in explanation.packages:
        if advice := adviser.advice_for(canonicalize_name(package), machine):
            return [f"Wheel: {advice}"], {"filename": advice.wheel.filename, "command": advice.command, "guessed": []}
    return [], None


def _suggest_wheel(explanation: "Explanation", index: str) -> tuple[list[str], dict[str, Any] | None]:
    """Looks for a wheel that would avoid the failure. Returns the lines to print, and the wheel as JSON data."""
    from wheelyard.install.suggesting import suggest
    from wheelyard.installer.catalog import Catalog

    with _reachable_url(index) as url:
        catalog = Catalog(str(url))
        suggestion = suggest(explanation, catalog)
    package, candidate = suggestion.package, suggestion.candidate
    shown_index = index if _is_bucket(index) else without_credentials(catalog.url)
    # We suggest `install` because it reads the real environment, of which a log gives only hints.
    command = shlex.join(["wheelyard", "install", package or "NAME", "--index", shown_index])
    if not package:
        names = ", ".join(sorted(catalog.projects)[:_MOST_NAMES])
        if len(catalog.projects) > _MOST_NAMES:
            names += ", ..."
        unnamed = f"The log names none of the index's packages ({names}). If it is about one:"
        return [unnamed, f"  {command}", _BUILD_ADVICE], None
    facts = {"torch": explanation.torch, "CUDA": explanation.cuda, "Python": explanation.python}
    if not candidate:
        shown = ", ".join(f"{name} {value}" for name, value in (facts | {"CPU": explanation.arch}).items() if value)
        lacking = f"The index has no wheel of {package}"
        if shown:
            lacking += f" for what the log shows ({shown})"
        return [f"{lacking}. This names the nearest:", f"  {command} --dry-run", _BUILD_ADVICE], None
    lines = [f"Wheel: {candidate.filename}"]
    guessed = [name for name, value in facts.items() if not value]
    if guessed:
        unknown = " or ".join(guessed)
        lines.append(f"That is a guess, as the log does not show your {unknown}. This installs the one that fits:")
    lines.append(f"  {command}")
    return lines, {"filename": candidate.filename, "command": command, "guessed": [name.lower() for name in guessed]}
