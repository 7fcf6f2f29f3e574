"""The `wheelyard` command: arguments and display only. Each command imports what it needs when it runs."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from types import FrameType

import click

from wheelyard import __version__
from wheelyard.cli import build_commands, ci_commands, install_commands, setup_commands, store_commands
from wheelyard.model.errors import InputError, ProgramError, WheelyardError

# Every command, by audience and in the order that people use them.
SECTIONS: dict[str, Sequence[click.Command]] = {
    "Installing": (install_commands.install, install_commands.doctor, install_commands.explain),
    "Setting up": (setup_commands.init, setup_commands.recipes, setup_commands.schema, setup_commands.check),
    "Building and publishing": (
        build_commands.plan,
        build_commands.release,
        build_commands.build,
        build_commands.gpu_test,
        store_commands.publish,
        store_commands.adopt,
        store_commands.upload,
        build_commands.check_ptx,
        setup_commands.cache,
    ),
    "Looking after a store": (
        store_commands.serve,
        store_commands.yank,
        store_commands.retire,
        store_commands.prune,
        store_commands.audit,
        store_commands.index,
        store_commands.restore,
        store_commands.copy,
    ),
    "Workflow steps": (ci_commands.ci,),
}


class _SectionedGroup(click.Group):
    """Lists its commands under the headings of SECTIONS. A summary that does not fit is wrapped, and never cut off."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))  # so that the sections line up
        for heading, commands in SECTIONS.items():
            rows = [(f"{command.name:{width}}", command.get_short_help_str(sys.maxsize)) for command in commands]
            with formatter.section(heading):
                formatter.write_dl(rows)


@click.group(
    cls=_SectionedGroup,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="wheelyard")
def wheelyard() -> None:
    """Build CUDA wheels for every torch, and serve them from an index."""


def main() -> None:
    """Runs the command line. This is the one place where errors become messages and exit statuses."""
    gc.set_threshold(100_000)  # records and cells are many, long-lived and free of cycles
    for number in signal.Signals:  # by name, as not every system has SIGHUP
        if number.name in {"SIGINT", "SIGTERM", "SIGHUP"} and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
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
        sys.exit(128 + stopped.signal_number)


class _Stopped(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def _stop(number: int, frame: FrameType | None) -> None:
    # A second Ctrl-C must not interrupt the ending of the compilers.
    signal.signal(number, signal.SIG_IGN)
    raise _Stopped(number)


def _fail(error: WheelyardError) -> None:
    from wheelyard.cli.output import printable

    problems = error.problems if isinstance(error, InputError) else [str(error)]
    for problem in problems:
        click.echo(f"error: {printable(problem)}", err=True)
    sys.exit(error.exit_status)
