"""What each job will cost, how many shards it gets, and which jobs go first."""

import math
from collections.abc import Sequence
from typing import Any

from wheelyard.model.axes import as_version
from wheelyard.model.plans import Job
from wheelyard.model.recipes import Recipe

MAX_SHARDS = 64
_UNKNOWN_HOURS = 0.25
_HOURS_FOR_EACH_PYTHON = 0.04  # its one host file, two environments and the checks


def estimated_hours(recipe: Recipe, gpus: int, pythons: int, recorded: float | None) -> float:
    """`recorded` and the recipe's figure are for one GPU target."""
    each_target = recorded or recipe.cpu_hours or _UNKNOWN_HOURS
    return round(each_target * (1 if recipe.kernels is False else gpus) + _HOURS_FOR_EACH_PYTHON * pythons, 2)


def shards_for(hours: float, shard_hours: float, unfinished: int) -> int:
    """Each run that did not finish doubles the count."""
    return min(MAX_SHARDS, max(1, math.ceil(hours / shard_hours)) << min(unfinished, 3))


def in_order_of_need(jobs: Sequence[tuple[Job, int]]) -> list[Job]:
    """Newest first; but a job goes behind all that have been left unfinished less often, so it cannot starve them."""

    def newness(job: Job) -> tuple[Any, ...]:
        return as_version(job.torch), as_version(job.version), as_version(job.cuda)

    newest_first = sorted(jobs, key=lambda pair: newness(pair[0]), reverse=True)
    return [job for job, _ in sorted(newest_first, key=lambda pair: pair[1])]
