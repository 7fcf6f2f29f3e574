"""Results for people and for programs on stdout, and progress on stderr."""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from wheelyard.model.reports import OUTPUT_SCHEMA, Event, Finding, Notice, Phase, Progress, Reporter
from wheelyard.model.text import counted, format_size

_HEARTBEAT_SECONDS = 30.0
_NO_PROGRESS = Progress(0, 0, 0)


def printable(text: str) -> str:
    """Text from a package must not move the cursor, or start a line that a CI system would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return "\n".join("  ".join([*map(str.ljust, row, widths), row[-1]]).rstrip() for row in rows)


def print_result(as_json: bool, lines: Sequence[str], **data: object) -> None:
    click.echo(json.dumps({"schema": OUTPUT_SCHEMA} | data) if as_json else "\n".join(map(printable, lines)))


def print_findings(as_json: bool, findings: Sequence[Finding], heading: Sequence[str] = (), **data: object) -> None:
    """Exits with 1 if any is a problem."""
    problems = [finding for finding in findings if not finding.harmless]
    lines = [f"{'note' if one.harmless else 'PROBLEM'}: {one.subject}: {one.problem}; {one.fix}" for one in findings]
    summary = f"{counted(len(problems), 'problem')}."
    print_result(as_json, [*heading, *lines, summary], **data, findings=list(map(vars, findings)))
    if problems:
        raise SystemExit(1)


class _Status:
    def __init__(self) -> None:
        self.phase = Phase("wheelyard", "starting")
        self.progress = _NO_PROGRESS
        self._started = time.monotonic()

    def take(self, event: Phase | Progress) -> None:
        if isinstance(event, Progress):
            self.progress = event
            return
        if event.subject != self.phase.subject:
            self._started = time.monotonic()
        self.phase, self.progress = event, _NO_PROGRESS

    def figures(self) -> str:
        progress = self.progress
        files = f"{progress.files_done}/{progress.files_total} files" if progress.files_total else None
        memory = format_size(progress.memory) if progress.memory else None
        return ", ".join(filter(None, [files, duration(time.monotonic() - self._started), memory]))

    def line(self) -> str:
        return f"{self.phase.subject}: {self.phase.name} ({self.figures()})"


@contextmanager
def showing_progress() -> Iterator[Reporter]:
    """A live bar on a terminal, and plain lines elsewhere."""
    is_watched = sys.stderr.isatty() and not os.environ.get("CI")  # some CI systems log through a terminal
    with _live_bar() if is_watched else plain_lines(_HEARTBEAT_SECONDS) as report:
        yield report


@contextmanager
def plain_lines(heartbeat: float) -> Iterator[Reporter]:
    status, finished = _Status(), threading.Event()
    last_shown = 0.0

    def show() -> None:
        nonlocal last_shown
        last_shown = time.monotonic()
        click.echo(status.line(), err=True)

    def report(event: Event) -> None:
        if isinstance(event, Notice):
            click.echo(f"note: {printable(event.text)}", err=True)
            return
        done = status.progress.files_done
        status.take(event)
        if isinstance(event, Phase) or event.files_done != done:
            show()

    def beat() -> None:
        while not finished.wait(heartbeat):
            if time.monotonic() - last_shown >= heartbeat / 2:
                show()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield report
    finally:
        finished.set()
        thread.join()


@contextmanager
def _live_bar() -> Iterator[Reporter]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    status, console = _Status(), Console(stderr=True)

    def picture() -> Group:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(status.progress.files_total or None, status.progress.files_done, width=24)
        row.add_row(bar, Text(status.phase.name), Text(status.figures(), style="dim"))
        return Group(Text(status.phase.subject, style="bold"), row)

    def report(event: Event) -> None:
        if isinstance(event, Notice):
            console.print(Text(f"note: {printable(event.text)}", style="yellow"))
        else:
            status.take(event)

    with Live(get_renderable=picture, console=console, transient=True, redirect_stdout=False):
        yield report
