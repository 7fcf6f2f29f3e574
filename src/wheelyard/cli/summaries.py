"""A plan, and how a build or a publish ended, for people and for programs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from wheelyard.cli.output import duration, print_result, printable, table
from wheelyard.installer.commands import before_import
from wheelyard.jobs.jobs import Job
from wheelyard.jobs.plans import Plan, State
from wheelyard.jobs.records import Cost, WheelRecord, record_to_data
from wheelyard.model.axes import python_order
from wheelyard.model.cells import Cell
from wheelyard.model.text import counted, format_size
from wheelyard.model.urls import without_credentials
from wheelyard.plan.cost_summary import explain_hours
from wheelyard.site.instructions import pip_command, script_command

if TYPE_CHECKING:
    from wheelyard.publish.publisher import Publication
    from wheelyard.supply.job_runner import Outcome

_HEADINGS = ("package", "version", "torch", "cuda", "arch", "python", "state")
_MOST_COMMANDS = 12


def describe_plan(plan: Plan) -> str:
    """Cells that differ only in Python share a row."""
    entries = [(one.cell, str(one.state), one.reason) for one in plan.cells]
    entries += [(skip.cell, "skipped", skip.reason) for skip in plan.skipped]
    pythons = defaultdict(list)
    for cell, state, reason in entries:
        words = f"{state}: {printable(reason)}" if reason else state
        pythons[cell.package, cell.version, cell.channel.runtime.summary, cell.channel.cuda, cell.arch, words].append(
            cell.python
        )
    rows = [(*key[:-1], " ".join(group), key[-1]) for key, group in pythons.items()]
    states = Counter(one.state for one in plan.cells)
    totals = [f"{states[state]:,} {state}" for state in State if states[state] or state is State.MISSING]
    summary = f"{', '.join(totals)}, {len(plan.skipped):,} skipped; {counted(len(plan.jobs), 'job')} to run"
    if plan.jobs:
        summary += f", about {max(0.1, plan.cpu_hours):,.1f} CPU-hours"
    notes = [f"note: {note}" for note in plan.notes]
    return "\n".join([table([_HEADINGS, *rows]), "", *notes, *explain_hours(plan.jobs), summary])


class Summary:
    """Collects both forms, and prints one."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._data: dict[str, Any] = {}
        self._failed = False
        self._blocked: dict[Cell, str] = {}

    def add_left_alone(self, plan: Plan) -> None:
        building = {cell for job in plan.jobs for cell in job.cells}
        for one in plan.cells:
            if one.is_blocked:
                self._blocked[one.cell] = str(one.reason)
            elif one.state is State.STALE:
                self._lines.append(f"stale   {one.cell.id}: {one.reason}")
            elif one.state is State.FAILED and one.cell not in building:
                self._lines.append(
                    f"failed before, and not tried again without --retry-failed: {one.cell.id}: {one.reason}"
                )
        if not plan.cells:
            self._lines += [
                f"skipped {skip.cell.id}: {skip.reason}" for skip in plan.skipped if not skip.is_unresolvable
            ]
            self._blocked |= {skip.cell: skip.reason for skip in plan.skipped if skip.is_unresolvable}
            self._failed |= bool(self._blocked)
        self._lines += [
            f"FAILED  {package} was not planned, as its index is out of reach" for package in plan.unplanned
        ]
        self._failed |= bool(plan.unplanned)
        if not plan.jobs:
            self._lines.append("Nothing to build.")

    def add_outcomes(self, outcomes: "Sequence[Outcome]") -> None:
        wheels = {(one.wheel.filename, one.wheel.channel): one.wheel for one in outcomes if one.wheel}
        self._data["built"] = [record_to_data(wheel) for wheel in wheels.values()]
        for wheel in wheels.values():
            cost = wheel.cost
            files = f"{counted(cost.cuda_files_compiled + cost.host_files_compiled, 'file')} compiled"
            figures = (
                f"{format_size(wheel.size)}, {duration(cost.wall_seconds)}, {files}, {cost.files_from_cache} cached"
            )
            reused = f"reused  {wheel.filename} (imported in {wheel.channel.path})"
            self._lines.append(reused if wheel.is_reused else f"built   {wheel.filename} ({figures})")
        self._add_failures(outcomes)

    def add_probes(self, outcomes: "Sequence[Outcome]") -> None:
        costs = {one.cell: one.wheel.cost for one in outcomes if one.wheel}
        self._data["built"] = []
        self._data["probed"] = [cell.to_data() | {"cost": vars(cost)} for cell, cost in costs.items()]
        self._lines += [f"probed  {cell.id} ({duration(cost.wall_seconds)})" for cell, cost in costs.items()]
        self._add_failures(outcomes)

    def _add_failures(self, outcomes: "Sequence[Outcome]") -> None:
        failed = [one for one in outcomes if one.error]
        self._data["failed"] = [one.cell.to_data() | {"error": one.error, "log": str(one.log)} for one in failed]
        for one in failed:
            self._lines += [f"FAILED  {one.cell.id}: {one.error}", f"        log: {one.log}"]
        self._blocked |= {one.cell: one.blocked for one in outcomes if one.blocked}
        self._data["blocked"] = [cell.to_data() | {"reason": reason} for cell, reason in self._blocked.items()]
        self._lines += [f"blocked {cell.id}: {reason}" for cell, reason in self._blocked.items()]
        self._failed |= any(one.error or one.blocked for one in outcomes)

    def add_shard(self, job: Job, shard: tuple[int, int], cost: Cost) -> None:
        self._data.setdefault("shards", []).append({"job": job.id, "shard": shard, "cost": vars(cost)})
        files = counted(cost.cuda_files_compiled + cost.host_files_compiled, "file")
        self._lines.append(f"shard {shard[0]}/{shard[1]} of {job.id}: {files} compiled into the cache")

    def add_publication(self, publication: "Publication") -> None:
        self._data["published"] = [
            {"filename": wheel.filename, "sha256": wheel.sha256, "result": result.name.lower()}
            for wheel, result in publication.wheels
        ]
        self._data["refused"] = publication.refusals
        self._data["notes"] = publication.notes
        self._data["objects"] = publication.objects
        for wheel, result in publication.wheels:
            self._lines.append(f"{wheel.filename} in {wheel.channel.path}: {result}")
        if publication.objects:
            self._lines.append(f"{counted(publication.objects, 'compiled object')} stored for later builds")
        for failure in publication.failures:
            end = "it did not finish, and stays missing" if failure.is_unfinished else "its failure is recorded"
            self._lines.append(f"{failure.cell.id}: {end}")
        self._lines += [f"note: {note}" for note in publication.notes]
        self._lines += [f"FAILED  {refusal}" for refusal in publication.refusals]
        self._failed |= bool(publication.refusals) or len(publication.in_store) < len(publication.wheels)

    def add_instructions(self, wheels: Iterable[WheelRecord], store_url: str) -> None:
        commands: dict[str, list[WheelRecord]] = defaultdict(list)
        for wheel in wheels:
            commands[pip_command(wheel.project, wheel.cell, wheel.usage, store_url)].append(wheel)
        steps = {command: before_import(served[-1].usage) for command, served in commands.items()}
        self._data["install"] = [{"command": command, "before_import": steps[command]} for command in commands]
        for command, served in list(commands.items())[:_MOST_COMMANDS]:
            cell, pythons = served[0].cell, sorted({wheel.cell.python for wheel in served}, key=python_order)
            heading = (
                f"To install {cell.package} {cell.version} for Python {' or '.join(pythons)} on {cell.channel.title}:"
            )
            self._lines += ["", heading, *(f"  {line}" for line in [command, *steps[command]])]
        if len(commands) > _MOST_COMMANDS:
            self._lines += ["", f"--json gives the other {counted(len(commands) - _MOST_COMMANDS, 'command')}."]
        if commands and store_url.startswith("http"):
            package = next(iter(commands.values()))[0].cell.package
            self._lines += ["", "Or, for whichever torch is installed:", f"  {script_command(package, store_url)}"]
            self._lines += ["", f"The site, which also serves as --index: {without_credentials(store_url)}/index.html"]
        elif commands:
            self._lines += ["", "`wheelyard serve` shows the site."]

    def finish(self, as_json: bool) -> None:
        print_result(as_json, self._lines, **self._data)
        if self._failed:
            raise SystemExit(1)


def print_publication(publication: "Publication", store_url: str, as_json: bool) -> None:
    summary = Summary()
    summary.add_publication(publication)
    summary.add_instructions(publication.in_store, store_url)
    summary.finish(as_json)
