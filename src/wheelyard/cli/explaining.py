"""`wheelyard explain`. It loads none of the builder's libraries."""

import io
import shlex
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from wheelyard.cli.options import json_option
from wheelyard.cli.text import print_result
from wheelyard.model.sources import without_credentials

if TYPE_CHECKING:
    from wheelyard.diagnose.explaining import Explanation

_BUILD_ONE = "To build a wheel yourself, with no CUDA toolkit, start with `wheelyard init`."
_MOST_NAMES = 12
_GET_THE_REST = "Run it again with `pip install -v ... 2>&1 | tee install.log`, and explain the whole of that file."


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
    lines += [f"The log stops before the real error, or lacks it. {_GET_THE_REST}"] * incomplete
    advice, wheel = _wheel_for(found, index) if index and found.failed else ([], None)
    details = {
        "meaning": cause and cause.meaning,
        "mend": cause and cause.mend,
        "incomplete": incomplete,
        "wheel": wheel,
    }
    print_result(as_json, lines + advice, cause=cause and cause.id, line=line, **details)


def _wheel_for(found: "Explanation", index: str) -> tuple[list[str], dict[str, Any] | None]:
    """For people, and for programs."""
    from wheelyard.client.catalog import Catalog
    from wheelyard.client.suggesting import suggest

    catalog = Catalog(index)
    suggestion = suggest(found, catalog)
    package, offer = suggestion.package, suggestion.offer
    # `install` reads the real environment, where a log gives only hints.
    command = shlex.join(["wheelyard", "install", package or "NAME", "--index", without_credentials(catalog.url)])
    if not package:
        names = ", ".join(sorted(catalog.projects)[:_MOST_NAMES]) + ", ..." * (len(catalog.projects) > _MOST_NAMES)
        unnamed = f"The log names none of the index's packages ({names}). If it is about one:"
        return [unnamed, f"  {command}", _BUILD_ONE], None
    facts = {"torch": found.torch, "CUDA": found.cuda, "Python": found.python}
    if not offer:
        shown = ", ".join(f"{name} {value}" for name, value in (facts | {"CPU": found.arch}).items() if value)
        lacking = f"The index has no wheel of {package}" + f" for what the log shows ({shown})" * bool(shown)
        return [f"{lacking}. This names the nearest:", f"  {command} --dry-run", _BUILD_ONE], None
    guessed = [name for name, value in facts.items() if not value]
    doubt = f"That is a guess, as the log does not show your {' or '.join(guessed)}. This installs the one that fits:"
    wheel = {"filename": offer.filename, "command": command, "guessed": [name.lower() for name in guessed]}
    return [f"Wheel: {offer.filename}", *[doubt] * bool(guessed), f"  {command}"], wheel


COMMANDS = (explain,)
