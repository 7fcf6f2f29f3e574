"""A plan, for people."""

from collections import Counter, defaultdict

from wheelyard.cli.text import printable, table
from wheelyard.model.plans import Plan, State
from wheelyard.model.words import counted

_HEADINGS = ("package", "version", "torch", "cuda", "arch", "python", "state")


def describe_plan(plan: Plan) -> str:
    """Cells that differ only in Python share a row."""
    entries = [(one.cell, str(one.state), one.reason) for one in plan.cells]
    entries += [(skip.cell, "skipped", skip.reason) for skip in plan.skipped]
    pythons = defaultdict(list)
    for cell, state, reason in entries:
        words = f"{state}: {printable(reason)}" if reason else state
        pythons[cell.package, cell.version, cell.torch, cell.cuda, cell.arch, words].append(cell.python)
    rows = [(*key[:-1], " ".join(group), key[-1]) for key, group in pythons.items()]
    states = Counter(one.state for one in plan.cells)
    totals = [f"{states[state]:,} {state}" for state in State if states[state] or state is State.MISSING]
    summary = f"{', '.join(totals)}, {len(plan.skipped):,} skipped; {counted(len(plan.jobs), 'job')} to run"
    summary += f", about {max(0.1, sum(job.cpu_hours for job in plan.jobs)):,.1f} CPU-hours" * bool(plan.jobs)
    return "\n".join([table([_HEADINGS, *rows]), "", *(f"note: {note}" for note in plan.notes), summary])
