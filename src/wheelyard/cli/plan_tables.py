"""Describes a plan: each of its cells, or a summary that fits one screen."""

from collections import Counter, defaultdict
from textwrap import shorten

from wheelyard.cli.output import printable, table
from wheelyard.jobs.jobs import build_jobs_in
from wheelyard.jobs.plans import Plan, PlannedCell, State
from wheelyard.model.text import GB, MB, counted, format_size
from wheelyard.plan.cost_summary import explain_hours

_MOST_ROWS = 12
_MOST_NOTES = 3
_LONGEST_NOTE = 200
_COUNTED = ("missing", "published", "yanked", "failed", "stale", "skipped")


def describe_plan(plan: Plan, every_cell: bool) -> str:
    """Returns a table with the plan's totals. It has a row for each package, unless the cells' rows are few."""
    rows = _cell_rows(plan)
    notes = [f"note: {note}" for note in plan.notes]
    if every_cell or len(rows) <= _MOST_ROWS:
        lines = table([("package", "version", "torch", "cuda", "arch", "python", "state"), *rows])
        return "\n".join([*lines, "", *notes, *explain_hours(plan.jobs), _totals(plan)])
    shown = [shorten(note, _LONGEST_NOTE, placeholder=" ...") for note in notes[:_MOST_NOTES]]
    more = f", and {counted(len(notes) - len(shown), 'more note')}" if len(notes) > len(shown) else ""
    hint = f"--cells lists each cell with its reason{more}."
    return "\n".join([*table(_package_rows(plan)), "", *shown, *explain_hours(plan.jobs), hint, _totals(plan)])


def _cell_rows(plan: Plan) -> list[tuple[str, ...]]:
    """Returns a row for each group of cells that differ only in their Python."""
    entries = [(planned.cell, str(planned.state), _remark_on(planned)) for planned in plan.cells]
    entries += [(skip.cell, "skipped", skip.reason) for skip in plan.skipped]
    pythons_by_row = defaultdict(list)
    for cell, state, reason in entries:
        axes = (cell.package, cell.version, cell.channel.runtime.summary, cell.channel.cuda, cell.arch)
        status = f"{state}: {printable(reason)}" if reason else state
        pythons_by_row[axes, status].append(cell.python)
    return [(*axes, " ".join(pythons), status) for (axes, status), pythons in pythons_by_row.items()]


def _remark_on(planned: PlannedCell) -> str | None:
    prebuilt = planned.prebuilt and f"prebuilt, from {planned.prebuilt}"
    return "; ".join(filter(None, [planned.reason, prebuilt])) or None


def _counts_by_package(plan: Plan) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for planned in plan.cells:
        counts[planned.cell.package]["yanked" if planned.is_yanked else str(planned.state)] += 1
    for skip in plan.skipped:
        counts[skip.cell.package]["skipped"] += 1
    return counts


def _package_rows(plan: Plan) -> list[tuple[str, ...]]:
    hours: dict[str, float] = defaultdict(float)
    sizes: Counter[str] = Counter()
    for job in build_jobs_in(plan.jobs):
        hours[job.package] += job.cpu_hours
        sizes[job.package] += job.wheel_size * len(job.pythons)
    rows: list[tuple[str, ...]] = [("package", *_COUNTED, "CPU-hours", "GB")]
    for package, counts in _counts_by_package(plan).items():
        figures = (f"{hours[package]:,.1f}", f"{sizes[package] / GB:,.1f}")
        rows.append((package, *(f"{counts[state]:,}" for state in _COUNTED), *figures))
    return rows


def _totals(plan: Plan) -> str:
    counts = sum(_counts_by_package(plan).values(), Counter())
    always = {State.MISSING, "skipped"}
    totals = ", ".join(f"{counts[state]:,} {state}" for state in _COUNTED if counts[state] or state in always)
    line = f"{totals}; {counted(len(plan.jobs), 'job')} to run"
    if plan.jobs:
        line += (
            f", about {max(0.1, plan.cpu_hours):,.1f} CPU-hours and {format_size(max(MB, int(plan.gigabytes * GB)))}"
        )
    sources = Counter(planned.prebuilt for planned in plan.cells if planned.prebuilt)
    if not sources:
        return line
    by_source = ", ".join(f"{count:,} from {source}" for source, count in sources.items())
    filled = f"prebuilt wheels can fill {counted(sources.total(), 'cell')} ({by_source})"
    return f"{filled}, which saves {plan.hours_saved:,.1f} CPU-hours\n{line}"
