"""What a workflow run planned and how it ended, as Markdown."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from wheelyard.installer.commands import before_import
from wheelyard.jobs.jobs import Job
from wheelyard.jobs.plans import Plan, State
from wheelyard.jobs.records import FailureRecord, WheelRecord
from wheelyard.model.cells import Cell
from wheelyard.model.text import format_size
from wheelyard.plan.cost_summary import explain_hours
from wheelyard.site.instructions import pip_command
from wheelyard.store.inventory import Inventory

# GitHub drops a summary of over a megabyte.
_MOST_ROWS = 300


def plan_summary(plan: Plan, heading: str) -> str:
    missing: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for one in plan.cells:
        if one.state is not State.PUBLISHED:
            cell = one.cell
            state = ": ".join(filter(None, [one.state, one.reason]))
            missing[cell.package, cell.version, cell.channel.path, cell.arch, state].append(cell.python)
    skips = Counter((skip.cell.package, skip.reason) for skip in plan.skipped)
    return _sections(
        f"## {heading}",
        f"{len(plan.jobs):,} job(s) to run, about {plan.cpu_hours:,.1f} CPU-hours.",
        "\n".join(f"- {_text(line.strip())}" for line in explain_hours(plan.jobs)),
        *(f"**Not reached:** {_text(problem)}" for problem in plan.unreachable),
        _table(
            ("Package", "Version", "Channel", "Arch", "State", "Python"),
            [(*key, " ".join(pythons)) for key, pythons in missing.items()],
        ),
        _table(("Skipped cells", "Package", "Why"), [(str(count), *key) for key, count in skips.items()]),
        "\n".join(f"- {_text(note)}" for note in plan.notes),
    )


def ends_of(jobs: Sequence[Job], inventory: Inventory) -> dict[Cell, WheelRecord | FailureRecord | None]:
    """Each cell's live wheel, or else its failure."""
    ends: dict[Cell, WheelRecord | FailureRecord | None] = {}
    for job in jobs:
        own = inventory.by_project.get(job.recipe.distribution) or Inventory(())
        for cell in job.cells:
            published = own.wheel_for(cell, job.build_number)
            ends[cell] = published.wheel if published and published.is_live else own.open_failures.get(cell)
    return ends


def run_summary(
    ends: Mapping[Cell, WheelRecord | FailureRecord | None], blocked: Mapping[Cell, str], store_url: str
) -> str:
    wheels = list({(one.channel, one.filename): one for one in ends.values() if isinstance(one, WheelRecord)}.values())
    failures = {cell: end for cell, end in ends.items() if not isinstance(end, WheelRecord) and cell not in blocked}
    hours = sum(one.cost.cpu_seconds for one in [*wheels, *failures.values()] if one) / 3600
    commands = dict.fromkeys(
        "\n".join([pip_command(wheel.project, wheel.cell, wheel.usage, store_url), *before_import(wheel.usage)])
        for wheel in wheels
    )
    return _sections(
        "## Result",
        f"{len(wheels):,} wheel(s) published and {len(failures):,} cell(s) failed.",
        f"That took {hours:,.2f} CPU-hours, not counting shards.",
        _table(
            ("Failed", "Cause"),
            [(cell.id, end.error if end else "it was not published") for cell, end in failures.items()],
        ),
        _table(("Still missing", "Why"), [(cell.id, why) for cell, why in blocked.items()]),
        _table(
            ("Published", "Size", "CPU minutes"),
            [(one.filename, format_size(one.size), f"{one.cost.cpu_seconds / 60:.1f}") for one in wheels],
        ),
        *(f"<pre>{html.escape(command)}</pre>" for command in list(commands)[:_MOST_ROWS]),
    )


def _sections(*sections: str) -> str:
    return "\n\n".join(filter(None, sections)) + "\n\n"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [headings, ["---"] * len(headings), *([_text(value) for value in row] for row in rows[:_MOST_ROWS])]
    more = f"\n\nAnd {len(rows) - _MOST_ROWS:,} more." if len(rows) > _MOST_ROWS else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + more


def _text(text: str) -> str:
    """An error's text comes from a package, and must not become a link, an image or a mention."""
    return re.sub(r"[\\`*_\[\]|~$<>&@#:]", r"\\\g<0>", " ".join(text.split()))
