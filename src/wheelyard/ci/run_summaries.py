"""Describes in Markdown what a workflow run planned and how it ended."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from wheelyard.jobs.jobs import Job
from wheelyard.jobs.plans import Plan, State
from wheelyard.jobs.records import FailureRecord, WheelRecord
from wheelyard.model.cells import Cell
from wheelyard.model.text import format_size
from wheelyard.plan.cost_summary import explain_hours
from wheelyard.site.instructions import instructions_for
from wheelyard.store.inventory import Inventory
from wheelyard.store.record_log import RecordLog

# GitHub drops a summary of over a megabyte.
_MOST_ROWS = 300

_CellResult = WheelRecord | FailureRecord | None


def plan_summary(plan: Plan, heading: str) -> str:
    missing: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for planned in plan.cells:
        if planned.state is not State.PUBLISHED:
            cell = planned.cell
            state = f"{planned.state}: {planned.reason}" if planned.reason else str(planned.state)
            missing[cell.package, cell.version, cell.channel.path, cell.arch, state].append(cell.python)
    skips = Counter((skip.cell.package, skip.reason) for skip in plan.skipped)
    return _sections(
        f"## {heading}",
        f"{len(plan.jobs):,} job(s) to run, about {plan.cpu_hours:,.1f} CPU-hours and {plan.gigabytes:,.1f} GB.",
        "\n".join(f"- {_escaped(line.strip())}" for line in explain_hours(plan.jobs)),
        *(f"**Not reached:** {_escaped(problem)}" for problem in plan.unreachable),
        _table(
            ("Package", "Version", "Channel", "Arch", "State", "Python"),
            [(*key, " ".join(pythons)) for key, pythons in missing.items()],
        ),
        _table(("Skipped cells", "Package", "Why"), [(str(count), *key) for key, count in skips.items()]),
        "\n".join(f"- {_escaped(note)}" for note in plan.notes),
    )


def results_of(jobs: Sequence[Job], inventory: Inventory) -> dict[Cell, _CellResult]:
    """Returns each cell's live wheel, or else its failure, or else None."""
    results: dict[Cell, _CellResult] = {}
    for job in jobs:
        project_inventory = inventory.by_project.get(job.recipe.distribution) or Inventory(())
        for cell in job.cells:
            published = project_inventory.wheel_for(cell, job.build_number)
            if published and published.is_live:
                results[cell] = published.wheel
            else:
                results[cell] = project_inventory.open_failures.get(cell)
    return results


def run_summary(
    results: Mapping[Cell, _CellResult], blocked: Mapping[Cell, str], log: RecordLog, store_url: str
) -> str:
    records = [result for result in results.values() if isinstance(result, WheelRecord)]
    wheels = list({(wheel.channel, wheel.filename): wheel for wheel in records}.values())
    failures = {
        cell: result for cell, result in results.items() if not isinstance(result, WheelRecord) and cell not in blocked
    }
    hours = sum(record.cost.cpu_seconds for record in [*wheels, *failures.values()] if record) / 3600
    commands = ["\n".join(instructions.lines) for instructions in instructions_for(wheels, log, store_url)]
    return _sections(
        "## Result",
        f"{len(wheels):,} wheel(s) published and {len(failures):,} cell(s) failed.",
        f"That took {hours:,.2f} CPU-hours, not counting shards.",
        _table(
            ("Failed", "Cause"),
            [(cell.id, failure.error if failure else "it was not published") for cell, failure in failures.items()],
        ),
        _table(("Still missing", "Why"), [(cell.id, why) for cell, why in blocked.items()]),
        _table(
            ("Published", "Size", "CPU minutes"),
            [(wheel.filename, format_size(wheel.size), f"{wheel.cost.cpu_seconds / 60:.1f}") for wheel in wheels],
        ),
        *(f"<pre>{html.escape(command)}</pre>" for command in commands[:_MOST_ROWS]),
    )


def _sections(*sections: str) -> str:
    return "\n\n".join(section for section in sections if section) + "\n\n"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    shown = [[_escaped(value) for value in row] for row in rows[:_MOST_ROWS]]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *shown])
    if len(rows) > _MOST_ROWS:
        table += f"\n\nAnd {len(rows) - _MOST_ROWS:,} more."
    return table


def _escaped(text: str) -> str:
    """Escapes Markdown. An error's text comes from a package, and must not become a link, an image or a mention."""
    return re.sub(r"[\\`*_\[\]|~$<>&@#:]", r"\\\g<0>", " ".join(text.split()))
