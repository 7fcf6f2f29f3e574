"""Estimates what each job will cost, and picks the job that compiles the kernels that several share.

A compile's cost for one GPU target comes from the package's last wheel, or else from its recipe.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.records import WheelRecord
from wheelyard.jobs.sources import CodeFiles
from wheelyard.launcher.object_files import ObjectName
from wheelyard.model.axes import as_version
from wheelyard.model.text import MB
from wheelyard.store.interface import Files
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import OBJECTS, folder_of_versions, objects_folder, version_in_folder
from wheelyard.store.objects import objects_in
from wheelyard.trees.claims import Claims, claims_for
from wheelyard.trees.kernels import Kernels

MAX_SHARDS = 64
# For a package with no recipe. Most of a usual file's time goes to torch's headers.
_SECONDS_FOR_PLAIN_CUDA, _SECONDS_FOR_CUDA_WITH_TORCH, _SECONDS_FOR_CXX_WITH_TORCH = 10, 50, 15
_USUAL_FILES = CodeFiles(plain_cuda=1, cuda_with_torch=2, cxx_with_torch=2)
_UNKNOWN_SIZE = 2 * MB
HOURS_FOR_EACH_PYTHON = 0.0125  # its binding, two environments and the checks; measured at 39 to 58 seconds


@dataclass(frozen=True)
class _Work:
    """Holds the hours of compiling that one job would do alone."""

    shared: float  # for files that include no torch header
    unshared: float
    may_share: bool


@dataclass(frozen=True)
class _Loan:
    """A folder of another version's objects."""

    folder: str
    share: float | None  # of the job's files that it should have; None if that is not known
    job_id: str | None  # of the job that fills it, if that is still to run


KernelsOf = Callable[[BuildJob, str], Kernels | None]  # for a version of the job's package


class ProjectCosts:
    """Estimates one project's jobs. They must come in the order in which they will run."""

    def __init__(
        self, project: str, inventory: Inventory, files: Files | None, shares_objects: bool, kernels_of: KernelsOf
    ) -> None:
        self._kernels_of = kernels_of
        self._shares_objects = shares_objects
        wheels = (published.wheel for published in inventory.wheels_ever if published.wheel.cost.cold_cpu_seconds)
        self._newest_first = sorted(wheels, key=lambda wheel: wheel.time, reverse=True)
        self._by_version = {wheel.cell.version: wheel for wheel in reversed(self._newest_first)}
        self._holders: dict[str, dict[tuple[str, str], WheelRecord]] = defaultdict(dict)  # by object, then by kind
        for wheel in reversed(self._newest_first):
            for object_id in wheel.objects:
                self._holders[object_id][wheel.inputs.recipe, wheel.cell.version] = wheel
        self._stored: dict[str, list[ObjectName]] = defaultdict(list)
        if files and shares_objects:
            for stored in sorted(objects_in(files, f"{OBJECTS}{project}/"), key=lambda stored: stored.entry.modified):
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
        shared, follows, loans = work.shared, None, []
        if work.may_share and self._shares_objects:
            leader = self._leaders.setdefault((objects_folder(job, sees_torch=False), job.recipe.digest), job.id)
            if leader != job.id:
                shared, follows = 0, leader
            elif loan := self._best_loan(job, sees_torch=False):
                shared, follows = self._left_after(loan, job, shared), loan.job_id
                loans.append(loan)
        if work.unshared and not self.claims_of(job).torch_free_kernels:
            loans += filter(None, [self._best_loan(job, sees_torch=True)])
        unshared = _for_all_pythons(work.unshared, job)
        hours = round(shared + unshared + HOURS_FOR_EACH_PYTHON * len(job.pythons), 2)
        shards = max(1, math.ceil(hours / shard_hours))
        shards *= 2 ** min(times_unfinished, 3)  # each run that did not finish doubles the count
        return replace(
            job,
            follows=follows,
            borrows_from=tuple(loan.folder for loan in loans),
            cpu_hours=hours,
            shared_hours=round(shared, 2),
            unshared_hours=round(unshared, 2),
            wheel_size=self._wheel_size(job),
            shards=min(MAX_SHARDS, shards),
        )

    def claims_of(self, job: BuildJob) -> Claims:
        """Returns the claims that the job's build should use. With no source to read, the recipe is believed."""
        kernels = self._kernels_of(job, job.version)
        return claims_for(job, kernels) if kernels else _as_claimed(job)

    def hours_of_version_before(self, jobs: Sequence[BuildJob]) -> float:
        """Estimates one version's jobs as if its kernels were as shared, and as costly, as the last version's."""
        version = as_version(jobs[0].version)
        earlier = [wheel for wheel in self._by_version.values() if as_version(wheel.cell.version) < version]
        wheel = max(earlier, key=lambda wheel: as_version(wheel.cell.version), default=None)
        sets = {}
        hours = 0.0
        for job in jobs:
            work = _measured_work(wheel, job.target_weight) if wheel else _whole_work(job, None, _as_claimed(job))
            sets[objects_folder(job, sees_torch=False)] = work.shared
            hours += _for_all_pythons(work.unshared, job) + HOURS_FOR_EACH_PYTHON * len(job.pythons)
        return hours + sum(sets.values())

    def _best_loan(self, job: BuildJob, sees_torch: bool) -> _Loan | None:
        """Returns the other version whose objects are most likely to fit: one of the job's two neighbours."""
        own, parent = objects_folder(job, sees_torch), folder_of_versions(job, sees_torch)
        fillers: dict[str, str | None] = dict.fromkeys(self._stored)
        fillers |= {folder: job_id for (folder, _), job_id in self._leaders.items()}
        by_version: dict[Version, str] = {}  # the newest folder of each
        for folder in fillers:
            if folder.startswith(parent) and folder != own:
                with suppress(InvalidVersion):
                    by_version[Version(version_in_folder(folder))] = folder
        version = as_version(job.version)
        neighbours = [max((other for other in by_version if other <= version), default=None)]
        neighbours.append(min((other for other in by_version if other > version), default=None))
        loans = [self._loan(job, by_version[other], fillers[by_version[other]]) for other in neighbours if other]
        # A job does not wait for another on a mere chance.
        useful = [loan for loan in loans if loan.share or (loan.share is None and not loan.job_id)]
        return max(useful, key=lambda loan: loan.share or 0, default=None)

    def _left_after(self, loan: _Loan, job: BuildJob, hours: float) -> float:
        """Returns what is left of the job's `hours` for shared files, once it has the loan's objects."""
        own = self._usable_objects(job, objects_folder(job, sees_torch=False))
        differing = min(hours, (hours + _hours_of(own)) * (1 - (loan.share or 0)))
        if loan.job_id:
            return differing
        own_keys = {name.key for name in own}
        on_offer = [name for name in self._usable_objects(job, loan.folder) if name.key not in own_keys]
        return max(differing, hours - _hours_of(on_offer))

    def _loan(self, job: BuildJob, folder: str, job_id: str | None) -> _Loan:
        version = version_in_folder(folder)
        own = self._kernels_of(job, job.version)
        other = self._kernels_of(job, version) if own and version != job.version else None
        return _Loan(folder, own.share_with(other) if own and other else None, job_id)

    def _wheel_size(self, job: BuildJob) -> int:
        """Estimates a wheel's size, which is nearly all GPU code, from an earlier wheel or else from the recipe."""
        wheel = self._by_version.get(job.version) or next(iter(self._newest_first), None)
        for_one_target = wheel.size // max(1, len(wheel.inputs.gpus)) if wheel else job.recipe.wheel_size
        return (for_one_target or _UNKNOWN_SIZE) * max(1, len(job.inputs.gpus))

    def _work_left(self, job: BuildJob) -> _Work:
        """Returns the job's work, less that of the objects which the store has already."""
        shared_objects = self._usable_objects(job, objects_folder(job, sees_torch=False))
        unshared_objects = self._usable_objects(job, objects_folder(job, sees_torch=True))
        # A wheel that holds these very objects says exactly what all of them cost.
        holders = (self._holders[name.id].get(_kind_of(job)) for name in shared_objects if name.id in self._holders)
        holder = next(filter(None, holders), None)
        wheel = holder or self._by_version.get(job.version) or next(iter(self._newest_first), None)
        whole = _whole_work(job, wheel, self.claims_of(job))
        shared_left = whole.shared - _hours_of(shared_objects)
        unshared_left = whole.unshared - _hours_of(unshared_objects)
        if not whole.shared and whole.may_share:  # it is not known which part of the estimate is shared
            unshared_left += shared_left
        is_done = holder is not None and shared_left < 0.01 * whole.shared + 0.1 / 3600  # records round their seconds
        return _Work(max(0, shared_left), max(0, unshared_left), whole.may_share and not is_done)

    def _usable_objects(self, job: BuildJob, folder: str) -> list[ObjectName]:
        """Returns a folder's objects, one for each key, without those of another recipe, which may not fit."""
        by_key = {
            name.key: name
            for name in self._stored.get(folder, ())
            if name.id not in self._holders or any(recipe == job.recipe.digest for recipe, _ in self._holders[name.id])
        }
        return list(by_key.values())


def _kind_of(job: BuildJob) -> tuple[str, str]:
    return job.recipe.digest, job.version


def _as_claimed(job: BuildJob) -> Claims:
    return Claims(job.recipe.torch_free_kernels, job.shared_ptx)


def _whole_work(job: BuildJob, wheel: WheelRecord | None, claims: Claims) -> _Work:
    """Estimates a build with no stored objects, from an earlier wheel's cost or else from the recipe."""
    recipe = job.recipe
    weight = job.weight_with(claims.shared_ptx)
    hours = recipe.cpu_hours * weight if recipe.cpu_hours else _guessed_hours(job.code_files or _USUAL_FILES, weight)
    if wheel:
        if wheel.cell.version == job.version and job.would_build(wheel):
            weight = wheel.cost.target_weight or weight  # its build may have found a claim false
        measured = _measured_work(wheel, weight)
        hours = measured.shared + measured.unshared
        is_like_it = wheel.cell.version == job.version or not recipe.torch_free_kernels
        if wheel.objects and wheel.inputs.recipe == recipe.digest and is_like_it:
            return measured
    # Until a wheel shows it, only the recipe can promise that anything is shared.
    if claims.torch_free_kernels:
        return _Work(shared=hours, unshared=0, may_share=True)
    return _Work(shared=0, unshared=hours, may_share=recipe.kernels is not False)


def _for_all_pythons(unshared_hours: float, job: BuildJob) -> float:
    """A package with no kernels is all binding, so each Python compiles it again."""
    return unshared_hours * len(job.pythons) if job.recipe.kernels is False else unshared_hours


def _guessed_hours(files: CodeFiles, weight: float) -> float:
    cuda = files.plain_cuda * _SECONDS_FOR_PLAIN_CUDA + files.cuda_with_torch * _SECONDS_FOR_CUDA_WITH_TORCH
    beside_the_binding = max(0, files.cxx_with_torch - 1)
    return (cuda * weight + beside_the_binding * _SECONDS_FOR_CXX_WITH_TORCH) / 3600


def _measured_work(wheel: WheelRecord, weight: float) -> _Work:
    cost = wheel.cost
    scale = weight / (cost.target_weight or max(1, len(wheel.inputs.gpus))) / 3600
    shared = cost.shared_cpu_seconds * scale
    return _Work(shared=shared, unshared=cost.cold_cpu_seconds * scale - shared, may_share=shared > 0)


def _hours_of(objects: Sequence[ObjectName]) -> float:
    return sum(name.cpu_seconds for name in objects) / 3600
