"""How a build or a publish ended, for people and for programs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from wheelyard.cli.text import duration, print_result
from wheelyard.model.axes import python_order
from wheelyard.model.documents import record_to_data
from wheelyard.model.plans import Job, Plan, State
from wheelyard.model.records import Cost, WheelRecord
from wheelyard.model.sizes import format_size
from wheelyard.model.sources import without_credentials
from wheelyard.model.words import counted
from wheelyard.pages.instructions import before_import, pip_command
from wheelyard.publish.folders import Publication
from wheelyard.publish.wheels import Result

if TYPE_CHECKING:
    from wheelyard.build.jobs import Outcome

_MOST_COMMANDS = 12


class Summary:
    """Collects both forms, and prints one."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._data: dict[str, Any] = {}
        self._failed = False

    def add_left_alone(self, plan: Plan, jobs: Sequence[Job]) -> None:
        building = {cell for job in jobs for cell in job.cells}
        for one in plan.cells:
            if one.state is State.STALE:
                self._lines.append(f"stale   {one.cell.id}: {one.reason}")
            elif one.state is State.FAILED and one.cell not in building:
                self._lines.append(
                    f"failed before, and not tried again without --retry-failed: {one.cell.id}: {one.reason}"
                )
        if not plan.cells:
            self._lines += [f"skipped {skip.cell.id}: {skip.reason}" for skip in plan.skipped]
        if not jobs:
            self._lines.append("Nothing to build.")

    def add_outcomes(self, outcomes: "Sequence[Outcome]") -> None:
        wheels = {one.wheel.filename: one.wheel for one in outcomes if one.wheel}
        failed = [one for one in outcomes if one.error]
        self._data["built"] = [record_to_data(wheel) for wheel in wheels.values()]
        self._data["failed"] = [vars(one.cell) | {"error": one.error, "log": str(one.log)} for one in failed]
        for wheel in wheels.values():
            cost = wheel.cost
            files = f"{counted(cost.cuda_files_compiled + cost.host_files_compiled, 'file')} compiled"
            figures = (
                f"{format_size(wheel.size)}, {duration(cost.wall_seconds)}, {files}, {cost.files_from_cache} cached"
            )
            self._lines.append(f"built   {wheel.filename} ({figures})")
        for one in failed:
            self._lines += [f"FAILED  {one.cell.id}: {one.error}", f"        log: {one.log}"]
        self._failed |= bool(failed)

    def add_shard(self, job: Job, shard: tuple[int, int], cost: Cost) -> None:
        self._data.setdefault("shards", []).append({"job": job.id, "shard": shard, "cost": vars(cost)})
        files = counted(cost.cuda_files_compiled + cost.host_files_compiled, "file")
        self._lines.append(f"shard {shard[0]}/{shard[1]} of {job.id}: {files} compiled into the cache")

    def add_publication(self, publication: Publication) -> None:
        self._data["published"] = [
            {"filename": wheel.filename, "sha256": wheel.sha256, "result": result.name.lower()}
            for wheel, result in publication.wheels
        ]
        self._data["refused"] = publication.refusals
        self._lines += [f"{wheel.filename}: {result}" for wheel, result in publication.wheels]
        self._lines += [f"{failure.cell.id}: its failure is recorded" for failure in publication.failures]
        self._lines += [f"FAILED  {refusal}" for refusal in publication.refusals]
        self._failed |= bool(publication.refusals) or any(result is Result.LOST for _, result in publication.wheels)

    def add_instructions(self, wheels: Iterable[WheelRecord], store_url: str) -> None:
        commands: dict[str, list[WheelRecord]] = defaultdict(list)
        for wheel in wheels:
            commands[pip_command(wheel.cell, wheel.usage, store_url)].append(wheel)
        steps = {command: before_import(served[-1].usage) for command, served in commands.items()}
        self._data["install"] = [{"command": command, "before_import": steps[command]} for command in commands]
        for command, served in list(commands.items())[:_MOST_COMMANDS]:
            cell, pythons = served[0].cell, sorted({wheel.cell.python for wheel in served}, key=python_order)
            needs = f"torch {cell.torch}, CUDA {cell.cuda} and Python {' or '.join(pythons)}"
            heading = f"To install {cell.package} {cell.version} in an environment for {needs}:"
            self._lines += ["", heading, *(f"  {line}" for line in [command, *steps[command]])]
        if len(commands) > _MOST_COMMANDS:
            self._lines += ["", f"--json gives the other {counted(len(commands) - _MOST_COMMANDS, 'command')}."]
        if commands and store_url.startswith("http"):
            self._lines += ["", f"The site, which also serves as --index: {without_credentials(store_url)}/index.html"]
        elif commands:
            self._lines += ["", "`wheelyard serve` shows the site."]

    def finish(self, as_json: bool) -> None:
        print_result(as_json, self._lines, **self._data)
        if self._failed:
            raise SystemExit(1)


def print_publication(publication: Publication, store_url: str, as_json: bool) -> None:
    summary = Summary()
    summary.add_publication(publication)
    summary.add_instructions(publication.in_store, store_url)
    summary.finish(as_json)
