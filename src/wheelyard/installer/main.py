"""The command line of a store's install.py. `wheelyard install` has the same options."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable

from wheelyard.installer.catalog import Catalog
from wheelyard.installer.pipeline import InstallOptions, InstallResult, Sources, install
from wheelyard.installer.requests import parse_argument
from wheelyard.installer.requirement_files import RequirementSet
from wheelyard.model.axes import parse_arch, parse_cuda, parse_python, parse_torch
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.reports import OUTPUT_SCHEMA, Event, Notice, Phase

_UNSUPPORTED = (
    "install.py has no -r, --build or s3://. It installs the packages that you name, from a store's URL or folder"
)


def main(own_store: str | None) -> int:
    for name in ("SIGTERM", "SIGHUP"):  # so that the environment is put back, as after Ctrl-C
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    arguments = _parser(own_store).parse_args()
    try:
        result = _install(arguments)
    except (WheelyardError, OSError) as error:
        print(f"error: {_printable(str(error))}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        print(json.dumps({"schema": OUTPUT_SCHEMA, **result.data()}))
    else:
        print(_printable("\n".join(result.lines())))
    return 0


def _install(arguments: argparse.Namespace) -> InstallResult:
    lines = [parse_argument(package) for package in arguments.packages]
    has_location = any(line.location for line in lines)
    if arguments.requirement or arguments.build or has_location or (arguments.index or "").startswith("s3://"):
        raise InputError(_UNSUPPORTED)
    if not lines:
        raise InputError("name the packages, as in: install.py flash-attn")
    if not arguments.index:
        raise InputError("this script's store has no `url`; add --index with the address that the script came from")
    flags = {name: getattr(arguments, name) for name in ("torch", "cuda", "gpu", "arch")}
    flags["python"] = arguments.python_version
    stated = {name: value for name, value in flags.items() if value}
    options = InstallOptions(arguments.python, stated, arguments.dry_run, _find_uv)
    return install(RequirementSet(lines), lambda environment: Sources(Catalog(arguments.index)), options, _show)


def _parser(own_store: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="install.py", description="Install the wheels that fit this Python's torch, and prove that they import."
    )
    add = parser.add_argument
    add("packages", metavar="PKG", nargs="*", help="such as flash-attn or flash-attn==2.8.3")
    add(
        "--index",
        metavar="URL",
        default=os.environ.get("WHEELYARD_URL") or own_store,
        help="the store's root URL; default: this script's own store",
    )
    add("--python", metavar="PATH", default=sys.executable, help="the environment's Python; default: this one")
    add("--dry-run", action="store_true", help="only resolve, and print the commands")
    add("--torch", type=_parsed(parse_torch), help="the torch to install for, if there is none yet")
    add("--cuda", type=_parsed(parse_cuda), help="its CUDA")
    add(
        "--gpu",
        type=_parsed(known_platforms().capabilities_of),
        help="the GPUs that will run it, such as H100 or 8.0,9.0",
    )
    add("--python-version", type=_parsed(parse_python), help="with --dry-run: another Python")
    add("--arch", type=_parsed(parse_arch), help="with --dry-run: another CPU")
    add("--json", action="store_true", help="print one JSON object, alone on stdout")
    add("-r", "--requirement", help=argparse.SUPPRESS)
    add("--build", action="store_true", help=argparse.SUPPRESS)
    return parser


def _parsed(parse: Callable[[str], str]) -> Callable[[str], str]:
    """Wraps a parser so that argparse shows the message of its ValueError, which it would otherwise hide."""

    def convert(text: str) -> str:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _find_uv() -> str:
    if uv := shutil.which("uv"):
        return uv
    raise WheelyardError("this environment has no pip, and uv is not on PATH; run `python -m ensurepip` first")


def _show(event: Event) -> None:
    if isinstance(event, (Phase, Notice)):
        text = f"{event.subject}: {event.name}" if isinstance(event, Phase) else event.text
        print(_printable(text), file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """Replaces control characters, so that a yank's reason or a program's output cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)
