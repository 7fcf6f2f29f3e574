"""What each job will cost, and which job compiles the kernels that several share.

A compile's cost for one GPU target comes from the package's last wheel, or else from its recipe.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.records import WheelRecord
from wheelyard.launcher.object_files import ObjectName
from wheelyard.store.interface import Files
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import OBJECTS, objects_folder
from wheelyard.store.objects import objects_in

MAX_SHARDS = 64
_UNKNOWN_HOURS = 0.25
HOURS_FOR_EACH_PYTHON = 0.02  # its binding, two environments and the checks; measured at 39 to 58 seconds


@dataclass(frozen=True)
class _Work:
    """The hours of compiling that one job would do alone."""

    shared: float  # for files that see none of torch
    unshared: float
    may_share: bool


class ProjectCosts:
    """Estimates one project's jobs. They must come in the order in which they will run."""

    def __init__(self, project: str, inventory: Inventory, files: Files | None, shares_objects: bool) -> None:
        self._shares_objects = shares_objects
        wheels = (published.wheel for published in inventory.wheels_ever if published.wheel.cost.cold_cpu_seconds)
        self._newest_first = sorted(wheels, key=lambda wheel: wheel.time, reverse=True)
        self._by_version = {wheel.cell.version: wheel for wheel in reversed(self._newest_first)}
        self._holders: dict[str, dict[str, WheelRecord]] = defaultdict(dict)  # by object, then by recipe
        for wheel in reversed(self._newest_first):
            for object_id in wheel.objects:
                self._holders[object_id][wheel.inputs.recipe] = wheel
        self._stored: dict[str, list[ObjectName]] = defaultdict(list)
        if files and shares_objects:
            for stored in objects_in(files, f"{OBJECTS}{project}/"):
                if stored.name.id not in inventory.withdrawn_objects:
                    self._stored[stored.folder].append(stored.name)
        self._leaders: dict[tuple[str, str], str] = {}

    def estimated(self, job: BuildJob, shard_hours: float, times_unfinished: int) -> BuildJob:
        if job.reuses_wheel:
            return replace(job, cpu_hours=round(HOURS_FOR_EACH_PYTHON * len(job.pythons), 2))
        work, follows = self._work_left(job), None
        if work.may_share and self._shares_objects:
            leader = self._leaders.setdefault((objects_folder(job, sees_torch=False), job.recipe.digest), job.id)
            follows = None if leader == job.id else leader
        shared = 0 if follows else work.shared
        hours = round(shared + work.unshared + HOURS_FOR_EACH_PYTHON * len(job.pythons), 2)
        return replace(
            job,
            follows=follows,
            cpu_hours=hours,
            shared_hours=round(shared, 2),
            unshared_hours=round(work.unshared, 2),
            # Each run that did not finish doubles the count.
            shards=min(MAX_SHARDS, max(1, math.ceil(hours / shard_hours)) << min(times_unfinished, 3)),
        )

    def _work_left(self, job: BuildJob) -> _Work:
        shared, unshared = (self._usable_objects(job, sees_torch) for sees_torch in (False, True))
        # A wheel that holds these very objects says exactly what all of them cost.
        twin = next((self._holders[name.id][job.recipe.digest] for name in shared if name.id in self._holders), None)
        whole = _whole_work(job, twin or self._by_version.get(job.version) or next(iter(self._newest_first), None))
        shared_left, unshared_left = whole.shared - _hours_of(shared), whole.unshared - _hours_of(unshared)
        if not whole.shared and whole.may_share:  # it is not known which part of the estimate they are
            unshared_left += shared_left
        is_done = twin is not None and shared_left < 0.01 * whole.shared + 0.1 / 3600  # records round their seconds
        return _Work(max(0, shared_left), max(0, unshared_left), whole.may_share and not is_done)

    def _usable_objects(self, job: BuildJob, sees_torch: bool) -> list[ObjectName]:
        """One of each key. Those that were made by another recipe may not fit, and are not counted on."""
        stored = self._stored.get(objects_folder(job, sees_torch), ()) if self._stored else ()
        usable = (one for one in stored if one.id not in self._holders or job.recipe.digest in self._holders[one.id])
        return list({name.key: name for name in usable}.values())


def _whole_work(job: BuildJob, wheel: WheelRecord | None) -> _Work:
    recipe = job.recipe
    hours = (recipe.cpu_hours or _UNKNOWN_HOURS) * job.target_weight
    if wheel:
        cost = wheel.cost
        scale = job.target_weight / (cost.target_weight or max(1, len(wheel.inputs.gpus))) / 3600
        hours, shared = cost.cold_cpu_seconds * scale, cost.shared_cpu_seconds * scale
        if wheel.objects and wheel.inputs.recipe == recipe.digest:
            return _Work(shared, hours - shared, shared > 0)
    # Until a wheel shows it, only the recipe can promise that anything is shared.
    return _Work(hours, 0, True) if recipe.torch_free_kernels else _Work(0, hours, recipe.kernels is not False)


def _hours_of(objects: Sequence[ObjectName]) -> float:
    return sum(name.cpu_seconds for name in objects) / 3600
