"""Estimates what each job will cost, and picks the job that compiles the kernels that several share.

A compile's cost for one GPU target comes from the package's last wheel, or else from its recipe.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.records import WheelRecord
from wheelyard.launcher.object_files import ObjectName
from wheelyard.model.text import MB
from wheelyard.store.interface import Files
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import OBJECTS, objects_folder
from wheelyard.store.objects import objects_in

MAX_SHARDS = 64
# For a package with no recipe. A file of causal-conv1d or flash-attn takes 0.04 hours, and most others' take less.
_HOURS_FOR_A_CUDA_FILE = 0.03
_USUAL_CUDA_FILES = 3
_UNKNOWN_SIZE = 2 * MB
HOURS_FOR_EACH_PYTHON = 0.02  # its binding, two environments and the checks; measured at 39 to 58 seconds


@dataclass(frozen=True)
class _Work:
    """Holds the hours of compiling that one job would do alone."""

    shared: float  # for files that include no torch header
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
        self._leaders: dict[tuple[str, str], str] = {}  # the id of the first job to compile each set of shared objects

    def estimated(self, job: BuildJob, shard_hours: float, times_unfinished: int) -> BuildJob:
        if job.reuses_wheel:
            return replace(job, cpu_hours=round(HOURS_FOR_EACH_PYTHON * len(job.pythons), 2))
        if job.is_all_prebuilt and not times_unfinished:  # a run that had to compile after all may need shards
            hours = round(HOURS_FOR_EACH_PYTHON * len(job.pythons), 2)
            return replace(job, cpu_hours=hours, wheel_size=self._wheel_size(job))
        work = self._work_left(job)
        follows = None
        if work.may_share and self._shares_objects:
            leader = self._leaders.setdefault((objects_folder(job, sees_torch=False), job.recipe.digest), job.id)
            if leader != job.id:
                follows = leader
        shared = 0 if follows else work.shared
        hours = round(shared + work.unshared + HOURS_FOR_EACH_PYTHON * len(job.pythons), 2)
        shards = max(1, math.ceil(hours / shard_hours))
        shards *= 2 ** min(times_unfinished, 3)  # each run that did not finish doubles the count
        return replace(
            job,
            follows=follows,
            cpu_hours=hours,
            shared_hours=round(shared, 2),
            unshared_hours=round(work.unshared, 2),
            wheel_size=self._wheel_size(job),
            shards=min(MAX_SHARDS, shards),
        )

    def _wheel_size(self, job: BuildJob) -> int:
        """Estimates a wheel's size, which is nearly all GPU code, from an earlier wheel or else from the recipe."""
        wheel = self._by_version.get(job.version) or next(iter(self._newest_first), None)
        for_one_target = wheel.size // max(1, len(wheel.inputs.gpus)) if wheel else job.recipe.wheel_size
        return (for_one_target or _UNKNOWN_SIZE) * max(1, len(job.inputs.gpus))

    def _work_left(self, job: BuildJob) -> _Work:
        """Returns the job's work, less that of the objects which the store has already."""
        shared_objects = self._usable_objects(job, sees_torch=False)
        unshared_objects = self._usable_objects(job, sees_torch=True)
        # A wheel that holds these very objects says exactly what all of them cost.
        holders = (self._holders[name.id][job.recipe.digest] for name in shared_objects if name.id in self._holders)
        holder = next(holders, None)
        whole = _whole_work(job, holder or self._by_version.get(job.version) or next(iter(self._newest_first), None))
        shared_left = whole.shared - _hours_of(shared_objects)
        unshared_left = whole.unshared - _hours_of(unshared_objects)
        if not whole.shared and whole.may_share:  # it is not known which part of the estimate is shared
            unshared_left += shared_left
        is_done = holder is not None and shared_left < 0.01 * whole.shared + 0.1 / 3600  # records round their seconds
        return _Work(max(0, shared_left), max(0, unshared_left), whole.may_share and not is_done)

    def _usable_objects(self, job: BuildJob, sees_torch: bool) -> list[ObjectName]:
        """Returns the job's stored objects, one for each key, without those of another recipe, which may not fit."""
        if not self._stored:
            return []
        by_key = {
            name.key: name
            for name in self._stored.get(objects_folder(job, sees_torch), ())
            if name.id not in self._holders or job.recipe.digest in self._holders[name.id]
        }
        return list(by_key.values())


def _whole_work(job: BuildJob, wheel: WheelRecord | None) -> _Work:
    """Estimates a build with no stored objects, from an earlier wheel's cost or else from the recipe."""
    recipe = job.recipe
    guess = _HOURS_FOR_A_CUDA_FILE * (job.cuda_files or _USUAL_CUDA_FILES)
    hours = (recipe.cpu_hours or guess) * job.target_weight
    if wheel:
        cost = wheel.cost
        scale = job.target_weight / (cost.target_weight or max(1, len(wheel.inputs.gpus))) / 3600
        hours = cost.cold_cpu_seconds * scale
        if wheel.objects and wheel.inputs.recipe == recipe.digest:
            shared = cost.shared_cpu_seconds * scale
            return _Work(shared=shared, unshared=hours - shared, may_share=shared > 0)
    # Until a wheel shows it, only the recipe can promise that anything is shared.
    if recipe.torch_free_kernels:
        return _Work(shared=hours, unshared=0, may_share=True)
    return _Work(shared=0, unshared=hours, may_share=recipe.kernels is not False)


def _hours_of(objects: Sequence[ObjectName]) -> float:
    return sum(name.cpu_seconds for name in objects) / 3600
