"""Works out each cell's state from the store's records, and which jobs go first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from wheelyard.jobs.jobs import BuildJob, Job
from wheelyard.jobs.plans import PlannedCell, State, in_running_order
from wheelyard.jobs.records import ADOPTED, MOST_UNFINISHED_RUNS, FailureRecord, now
from wheelyard.model.axes import as_version, torch_order
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.errors import NETWORK_CLOSED
from wheelyard.model.wheel_names import WheelName
from wheelyard.store.inventory import Inventory, PublishedWheel

FAILURE_LIFE = timedelta(days=30)


class History:
    """Works out the states of one project's cells from its inventory."""

    def __init__(self, inventory: Inventory, allows_network: bool = False) -> None:
        self.inventory = inventory
        self._allows_network = allows_network
        self._failures: dict[Cell, list[FailureRecord]] = {}
        for cell, failures in inventory.failures.items():
            if recent := [failure for failure in failures if now() - failure.time < FAILURE_LIFE]:
                self._failures[cell] = recent

    def times_unfinished(self, job: Job) -> int:
        return max(sum(failure.is_unfinished for failure in self._failures.get(cell, ())) for cell in job.cells)

    def wheel_of(self, cell: Cell, job: Job) -> PublishedWheel | None:
        return self.inventory.wheel_for(cell, job.build_number)

    def has_wheel(self, cell: Cell) -> bool:
        return self.inventory.wheel_for(cell) is not None

    def own_failure(self, job: BuildJob) -> FailureRecord | None:
        """Returns a failure that is the package's own fault, unless one of the job's cells has ever had a wheel."""
        if any(map(self.has_wheel, job.cells)):
            return None
        for cell in job.cells:
            for failure in self._failures.get(cell, ()):
                if failure.attempt == job.attempt and not failure.is_unfinished and failure.cause != NETWORK_CLOSED:
                    return failure
        return None

    @property
    def has_failures(self) -> bool:
        return bool(self._failures)

    def build_number_for(self, job: BuildJob, rebuild: bool) -> int:
        """Returns the present build number, or with `rebuild` the next one if any of the job's cells has used it."""
        number = max(job.build_number, self.inventory.present_build(job.version, job.channel))
        return self.next_build(job) if rebuild and self._is_taken(job, number) else number

    def next_build(self, job: BuildJob) -> int:
        """Returns the next build number that no wheel of the job's version and channel has had."""
        number = job.build_number
        for published in self.inventory.builds_of(job.version, job.channel):
            number = max(number, published.wheel.inputs.build_number + 1)
        while self._is_taken(job, number):
            number += 1
        return number

    def _is_taken(self, job: BuildJob, number: int) -> bool:
        job = replace(job, build_number=number)
        return any(self.wheel_of(cell, job) or self._is_void(cell, job) for cell in job.cells)

    def is_superseded(self, filename: str) -> bool:
        """Returns whether the wheel of this name is yanked, or has a later build that is not."""
        return any(
            not published.is_live or self.inventory.wheel_for(published.wheel.cell) != published
            for published in self.inventory.wheels_ever
            if published.wheel.filename == filename
        )

    def has_stable_abi(self, job: BuildJob) -> bool:
        """Returns whether the newest wheel of the job's version, or else of any version, uses only the stable ABI."""
        wheels = (published.wheel for published in self.inventory.wheels_ever)
        alike = [wheel for wheel in wheels if type(wheel.channel.runtime) is type(job.channel.runtime)]
        last = max(alike, key=lambda wheel: (wheel.cell.version == job.version, wheel.time), default=None)
        return bool(last and last.wheel_name.is_stable_abi)

    def has_reusable_wheel(self, job: BuildJob, cell: Cell) -> bool:
        return any(job.can_reuse(wheel, cell) for wheel in self.inventory.live_wheels)

    def state_of(self, cell: Cell, job: Job) -> PlannedCell:
        if published := self.wheel_of(cell, job):
            return self._state_of_published(cell, job, published)
        if isinstance(job, BuildJob):
            attempted = self._state_after_attempts(cell, job)
            if attempted:
                return attempted
        earlier = self.inventory.wheel_for(cell)
        if earlier and earlier.is_live:
            return PlannedCell(cell, State.MISSING, f"to replace build {earlier.wheel.inputs.build_number}")
        last = self._last_channels.get(cell.channel.path, cell.channel)
        if last != cell.channel:
            return PlannedCell(cell, State.MISSING, f"its torch was replaced; the last wheel is for {last.label}")
        return PlannedCell(cell, State.MISSING)

    @cached_property
    def _last_channels(self) -> dict[str, Channel]:
        """Maps each index to the channel of its newest wheel. An environment's index outlives its torch."""
        oldest_first = sorted(self.inventory.wheels_ever, key=lambda published: published.wheel.time)
        return {published.wheel.channel.path: published.wheel.channel for published in oldest_first}

    def _is_void(self, cell: Cell, job: BuildJob) -> bool:
        """Returns whether `prune` deleted an unfinished publish under the name that the cell's wheel would get."""
        names = (name for name in self.inventory.void_names if WheelName.parse(name).serves(cell))
        return any(job.identity.names(name) or job.stable_identity(job.channel).names(name) for name in names)

    def _state_of_published(self, cell: Cell, job: Job, published: PublishedWheel) -> PlannedCell:
        wheel = published.wheel
        fix = "a vendor's file is listed once for good" if wheel.is_vendors else "--rebuild replaces it"
        changed = [] if wheel.inputs.source == ADOPTED else job.differences_from(wheel)
        if changed:
            reason = f"published from another {' and '.join(changed)}; {fix}"
            return PlannedCell(cell, State.STALE, reason, is_yanked=not published.is_live)
        if not published.is_live:
            return PlannedCell(cell, State.PUBLISHED, f"yanked; {fix}", is_yanked=True)
        return PlannedCell(cell, State.PUBLISHED)

    def _state_after_attempts(self, cell: Cell, job: BuildJob) -> PlannedCell | None:
        if self._is_void(cell, job):
            return PlannedCell(
                cell, State.STALE, "prune deleted an unfinished publish under its name; --rebuild builds it"
            )
        attempts = [failure for failure in self._failures.get(cell, ()) if failure.attempt == job.attempt]
        if self._allows_network:
            attempts = [failure for failure in attempts if failure.cause != NETWORK_CLOSED]
        if not attempts:
            return None
        attempts.sort(key=lambda failure: failure.time)
        if failures := [failure for failure in attempts if not failure.is_unfinished]:
            return PlannedCell(cell, State.FAILED, failures[-1].error)
        if len(attempts) >= MOST_UNFINISHED_RUNS:
            reason = f"it needs a person: {len(attempts)} runs ended in an error of the machine. The last: "
            return PlannedCell(cell, State.FAILED, reason + attempts[-1].error)
        return PlannedCell(cell, State.MISSING, f"its last run did not finish: {attempts[-1].error}")


@dataclass(frozen=True)
class PlannedJob:
    """Holds a job with all its Pythons, and the state of each."""

    job: Job
    cells: Mapping[str, PlannedCell]  # by Python
    history: History


def in_order_of_priority(jobs: Sequence[Job], times_unfinished: Mapping[str, int]) -> list[Job]:
    """Returns the jobs newest first, but each after those that it needs. `times_unfinished` is by job id.

    A job goes behind all that have been left unfinished less often, so that it cannot starve them.
    """

    def priority(job: Job) -> tuple[Any, ...]:
        newness = torch_order(job.channel.torch), as_version(job.version), as_version(job.channel.cuda)
        return -times_unfinished[job.id], newness

    return in_running_order(sorted(jobs, key=priority, reverse=True))
