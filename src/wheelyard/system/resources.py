"""How many cores and how much memory this process may really use."""

import math
import os
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Limits:
    cores: int
    memory: int


def limits_of(cores: int | None, memory: int | None) -> Limits:
    """Returns the given limits, with the machine's in place of any that is not given."""
    machine = machine_limits()
    return Limits(cores or machine.cores, memory or machine.memory)


def machine_limits(cgroup_root: Path = _CGROUP_ROOT, own_cgroups: Path = _OWN_CGROUPS) -> Limits:
    """Returns the tightest limits of the machine, CPU affinity, and every cgroup (v1 or v2) that holds this process."""
    cores = [len(os.sched_getaffinity(0))]
    memory = [psutil.virtual_memory().available]
    for group in _cgroups(cgroup_root, own_cgroups):
        if limit := _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes"):
            memory.append(min([limit[0], *_numbers(group, "memory.high")]) - _unreclaimable(group))
        quota = _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us") + _numbers(group, "cpu.cfs_period_us")
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
    return Limits(min(cores), max(min(memory), 0))


def cpu_seconds() -> float:
    """Returns the CPU time used so far by this process and the children that it has waited for."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _cgroups(root: Path, own_cgroups: Path) -> Iterator[Path]:
    for line in _read_or_empty(own_cgroups).splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            yield root / controllers / folder


def _numbers(group: Path, name: str) -> list[int]:
    """Returns the numbers in a cgroup's file. "No limit" is spelt "max" or -1, and gives no number."""
    return [int(word) for word in _read_or_empty(group / name).split() if word.isdigit()]


def _unreclaimable(group: Path) -> int:
    """Returns the memory that a cgroup uses, less its file pages, which the kernel can take back."""
    statistics = dict(line.split() for line in _read_or_empty(group / "memory.stat").splitlines())
    return sum(int(statistics.get(name, 0)) for name in ("anon", "shmem", "total_rss", "total_shmem"))


def _read_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
