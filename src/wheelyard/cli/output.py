"""Prints results on stdout, as text or as JSON, and progress on stderr."""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from wheelyard.model.reports import OUTPUT_SCHEMA, Event, Finding, Notice, Phase, Progress, Question, Reporter
from wheelyard.model.text import counted, format_size

_HEARTBEAT_SECONDS = 30.0
_NO_PROGRESS = Progress(0, 0, 0)


def printable(text: str) -> str:
    """Blanks control characters, so that a package's text cannot move the cursor or start a line that CI would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours > 0 else f"{minutes}:{seconds:02}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_result(as_json: bool, lines: Sequence[str], **data: object) -> None:
    """Prints `data` as JSON, or else `lines`."""
    click.echo(json.dumps({"schema": OUTPUT_SCHEMA} | data) if as_json else "\n".join(map(printable, lines)))


def print_findings(as_json: bool, findings: Sequence[Finding], heading: Sequence[str] = (), **data: object) -> None:
    """Prints the findings, and exits with 1 unless all are harmless."""
    lines = list(heading)
    for finding in findings:
        kind = "note" if finding.harmless else "PROBLEM"
        lines.append(f"{kind}: {finding.subject}: {finding.problem}; {finding.fix}")
    problems = [finding for finding in findings if not finding.harmless]
    lines.append(f"{counted(len(problems), 'problem')}.")
    print_result(as_json, lines, **data, findings=list(map(vars, findings)))
    if problems:
        raise SystemExit(1)


class _Status:
    def __init__(self) -> None:
        self.phase = Phase("wheelyard", "starting")
        self.progress = _NO_PROGRESS
        self._started = time.monotonic()

    def update(self, event: Phase | Progress) -> None:
        if isinstance(event, Progress):
            self.progress = event
            return
        if event.subject != self.phase.subject:
            self._started = time.monotonic()
        self.phase = event
        self.progress = _NO_PROGRESS

    def figures(self) -> str:
        figures = []
        if self.progress.files_total:
            figures.append(f"{self.progress.files_done}/{self.progress.files_total} files")
        elif self.progress.files_done:
            figures.append(counted(self.progress.files_done, "file"))
        figures.append(duration(time.monotonic() - self._started))
        if self.progress.memory:
            figures.append(f"{format_size(self.progress.memory)} of memory")
        return ", ".join(figures)


@contextmanager
def showing_progress() -> Iterator[Reporter]:
    """Yields a reporter that shows a live bar on a terminal, and plain lines elsewhere."""
    is_watched = sys.stderr.isatty() and not os.environ.get("CI")  # some CI systems log through a terminal
    display = _live_bar() if is_watched else plain_lines(_HEARTBEAT_SECONDS)
    with display as report:
        yield report


@contextmanager
def plain_lines(heartbeat: float) -> Iterator[Reporter]:
    """Yields a reporter that prints a line at each step, and every `heartbeat` seconds if there is none."""
    status = _Status()
    finished = threading.Event()
    last_shown = 0.0
    last_subject = None

    def show() -> None:
        nonlocal last_shown, last_subject
        last_shown = time.monotonic()
        heading = "" if status.phase.subject == last_subject else f"{status.phase.subject}:\n"
        last_subject = status.phase.subject
        click.echo(f"{heading}  {status.phase.name} ({status.figures()})", err=True)

    def report(event: Event) -> None:
        if isinstance(event, Notice):
            click.echo(f"note: {printable(event.text)}", err=True)
            return
        if isinstance(event, Question):
            return
        done = status.progress.files_done
        status.update(event)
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

    status = _Status()
    console = Console(stderr=True)

    def render() -> Group:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(status.progress.files_total or None, status.progress.files_done, width=24)
        row.add_row(bar, Text(status.phase.name), Text(status.figures(), style="dim"))
        return Group(Text(status.phase.subject, style="bold"), row)

    def report(event: Event) -> None:
        if isinstance(event, Notice):
            console.print(Text(f"note: {printable(event.text)}", style="yellow"))
        elif not isinstance(event, Question):
            status.update(event)
        elif sys.stdin.isatty():
            live.stop()
            event.is_agreed = click.confirm(printable(event.text), err=True)
            live.start()

    with Live(get_renderable=render, console=console, transient=True, redirect_stdout=False) as live:
        yield report
