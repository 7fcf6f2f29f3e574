"""The `wheelyard` command: arguments and display only. Each command imports what it needs when it runs."""

import atexit
import gc
import signal
import sys
from types import FrameType

import click

from wheelyard import __version__
from wheelyard.cli import build_commands, ci_commands, install_commands, setup_commands, store_commands
from wheelyard.model.errors import InputError, ProgramError, WheelyardError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="wheelyard")
def wheelyard() -> None:
    """Build CUDA wheels for every torch, and serve them from a static index."""


for _command in (
    *install_commands.COMMANDS,
    *setup_commands.COMMANDS,
    *build_commands.COMMANDS,
    *store_commands.COMMANDS,
    *ci_commands.COMMANDS,
):
    wheelyard.add_command(_command)


def main() -> None:
    """The one place where errors become messages and exit statuses."""
    gc.set_threshold(100_000)  # records and cells are many, long-lived and free of cycles
    for stop in (one for one in signal.Signals if one.name in {"SIGINT", "SIGTERM", "SIGHUP"}):
        if signal.getsignal(stop) is not signal.SIG_IGN:
            signal.signal(stop, _stop)
    atexit.register(gc.freeze)  # spares the collection that Python makes as it exits
    try:
        wheelyard(prog_name="wheelyard")
    except OSError as error:
        from wheelyard.system.files import describe_os_error

        _fail(WheelyardError(describe_os_error(error)))
    except ProgramError as error:
        from wheelyard.diagnose.blame import blame

        _fail(blame(error))
    except WheelyardError as error:
        _fail(error)
    except _Stopped as stopped:
        click.echo("Stopped. What was finished is kept; run the same command to go on.", err=True)
        sys.exit(128 + stopped.args[0])


class _Stopped(BaseException):
    pass


def _stop(number: int, frame: FrameType | None) -> None:
    # A second Ctrl-C must not interrupt the ending of the compilers.
    signal.signal(number, signal.SIG_IGN)
    raise _Stopped(number)


def _fail(error: WheelyardError) -> None:
    from wheelyard.cli.output import printable

    for line in error.problems if isinstance(error, InputError) else [str(error)]:
        click.echo(f"error: {printable(line)}", err=True)
    sys.exit(error.exit_status)
