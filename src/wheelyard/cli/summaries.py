"""Describes how a build or a publish ended."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from wheelyard.cli.output import duration, print_result
from wheelyard.jobs.jobs import Job
from wheelyard.jobs.plans import Plan, State
from wheelyard.jobs.records import Cost, WheelRecord, record_to_data
from wheelyard.model.axes import python_order
from wheelyard.model.cells import Cell
from wheelyard.model.text import counted, format_size
from wheelyard.model.urls import without_credentials
from wheelyard.site.instructions import TORCH_WARNING, instructions_for, script_command

if TYPE_CHECKING:
    from wheelyard.cli.config import CommandConfig
    from wheelyard.publish.publisher import Publication
    from wheelyard.supply.job_runner import Outcome

_MOST_COMMANDS = 6


class Summary:
    """Collects a command's results both as lines and as JSON data, and prints them in one of the two forms."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._data: dict[str, Any] = {}
        self._failed = False
        self._blocked: dict[Cell, str] = {}

    def add_left_alone(self, plan: Plan) -> None:
        """Adds the cells and packages that the plan does not build, with the reasons."""
        building = {cell for job in plan.jobs for cell in job.cells}
        for planned in plan.cells:
            cell, reason = planned.cell, planned.reason
            if planned.is_blocked:
                self._blocked[cell] = str(reason)
            elif planned.state is State.STALE:
                self._lines.append(f"stale   {cell.id}: {reason}")
            elif planned.state is State.FAILED and cell not in building:
                self._lines.append(f"failed before, and not tried again without --retry-failed: {cell.id}: {reason}")
        if not plan.cells:
            for skip in plan.skipped:
                if skip.is_unresolvable:
                    self._blocked[skip.cell] = skip.reason
                    self._failed = True
                else:
                    self._lines.append(f"skipped {skip.cell.id}: {skip.reason}")
        for package in plan.unplanned:
            self._lines.append(f"FAILED  {package} was not planned, as its index is out of reach")
            self._failed = True
        if not plan.jobs:
            self._lines.append("Nothing to build.")

    def add_outcomes(self, outcomes: "Sequence[Outcome]") -> None:
        records = [outcome.wheel for outcome in outcomes if outcome.wheel]
        wheels = {(wheel.filename, wheel.channel): wheel for wheel in records}.values()  # one may fill several cells
        self._data["built"] = [record_to_data(wheel) for wheel in wheels]
        for wheel in wheels:
            if wheel.is_reused:
                self._lines.append(f"reused  {wheel.filename} (imported in {wheel.channel.path})")
            elif "prebuilt" in wheel.source:
                self._lines.append(f"took    {wheel.filename} (prebuilt, from {wheel.source['prebuilt']})")
            else:
                size, time = format_size(wheel.size), duration(wheel.cost.wall_seconds)
                files = f"{_files_compiled(wheel.cost)}, {wheel.cost.files_from_cache} cached"
                self._lines.append(f"built   {wheel.filename} ({size}, {time}, {files})")
        self._add_failures(outcomes)

    def add_probes(self, outcomes: "Sequence[Outcome]") -> None:
        costs = {outcome.cell: outcome.wheel.cost for outcome in outcomes if outcome.wheel}
        self._data["built"] = []
        self._data["probed"] = [cell.to_data() | {"cost": vars(cost)} for cell, cost in costs.items()]
        self._lines += [f"probed  {cell.id} ({duration(cost.wall_seconds)})" for cell, cost in costs.items()]
        self._add_failures(outcomes)

    def _add_failures(self, outcomes: "Sequence[Outcome]") -> None:
        self._data["failed"] = []
        for outcome in outcomes:
            if outcome.error:
                self._data["failed"].append(outcome.cell.to_data() | {"error": outcome.error, "log": str(outcome.log)})
                self._lines += [f"FAILED  {outcome.cell.id}: {outcome.error}", f"        log: {outcome.log}"]
                self._failed = True
            if outcome.blocked:
                self._blocked[outcome.cell] = outcome.blocked
                self._failed = True
        self._data["blocked"] = [cell.to_data() | {"reason": reason} for cell, reason in self._blocked.items()]
        self._lines += [f"blocked {cell.id}: {reason}" for cell, reason in self._blocked.items()]

    def add_shard(self, job: Job, shard: tuple[int, int], cost: Cost) -> None:
        number, count = shard
        self._data.setdefault("shards", []).append({"job": job.id, "shard": shard, "cost": vars(cost)})
        self._lines.append(f"shard {number}/{count} of {job.id}: {_files_compiled(cost)} into the cache")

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
        if publication.refusals or len(publication.in_store) < len(publication.wheels):
            self._failed = True

    def add_instructions(
        self, wheels: Iterable[WheelRecord], new: Sequence[WheelRecord], config: "CommandConfig"
    ) -> None:
        """Adds the commands that install these wheels. Only those for the `new` ones are shown as text."""
        store_url = config.url_for_users
        served_by = instructions_for(wheels, config.log, store_url)
        self._data["install"] = [instructions.data for instructions in served_by]
        new_files = {wheel.filename for wheel in new}
        shown = [
            instructions
            for instructions, served in served_by.items()
            if any(wheel.filename in new_files for wheel in served)
        ]
        for instructions in shown[:_MOST_COMMANDS]:
            cell = served_by[instructions][0].cell
            pythons = " or ".join(sorted({wheel.cell.python for wheel in served_by[instructions]}, key=python_order))
            heading = f"To install {cell.package} {cell.version} for Python {pythons} on {cell.channel.title}:"
            self._lines += ["", heading, *(f"  {line}" for line in instructions.lines)]
        if len(shown) > _MOST_COMMANDS:
            self._lines += [
                "",
                f"The site and --json give the other {counted(len(shown) - _MOST_COMMANDS, 'command')}.",
            ]
        if replacing := [instructions for instructions in shown if instructions.may_replace_torch]:
            package = served_by[replacing[0]][0].cell.package
            self._lines += ["", TORCH_WARNING, f"  {script_command(package, store_url)}"]
        if served_by and store_url.startswith("http"):
            self._lines += ["", f"The site: {without_credentials(store_url)}/index.html"]
        elif served_by:
            self._lines += ["", "`wheelyard serve` shows the site."]

    def finish(self, as_json: bool) -> None:
        """Prints the results, and exits with 1 if anything failed."""
        print_result(as_json, self._lines, **self._data)
        if self._failed:
            raise SystemExit(1)


def _files_compiled(cost: Cost) -> str:
    return f"{counted(cost.cuda_files_compiled + cost.host_files_compiled, 'file')} compiled"


def print_publication(publication: "Publication", config: "CommandConfig", as_json: bool) -> None:
    summary = Summary()
    summary.add_publication(publication)
    summary.add_instructions(publication.in_store, publication.in_store, config)
    summary.finish(as_json)
