"""Plain text for a terminal or a log, and JSON for programs."""

import json
import re
from collections.abc import Sequence

import click

from wheelyard.model import SCHEMA
from wheelyard.model.findings import Finding
from wheelyard.model.words import counted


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
    click.echo(json.dumps({"schema": SCHEMA} | data) if as_json else "\n".join(map(printable, lines)))


def print_findings(as_json: bool, findings: Sequence[Finding], heading: Sequence[str] = (), **data: object) -> None:
    """Exits with 1 if any is a problem."""
    problems = [finding for finding in findings if not finding.harmless]
    lines = [f"{'note' if one.harmless else 'PROBLEM'}: {one.subject}: {one.problem}; {one.mend}" for one in findings]
    summary = f"{counted(len(problems), 'problem')}."
    print_result(as_json, [*heading, *lines, summary], **data, findings=list(map(vars, findings)))
    if problems:
        raise SystemExit(1)
