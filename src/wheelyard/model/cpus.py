"""CPU levels: the sets of x86-64 instructions that gcc's -march and glibc both know by name."""

from __future__ import annotations

from collections.abc import Iterable

# What each adds to the one before, as /proc/cpuinfo spells it, and the part of that which people know.
_LEVELS = {
    "x86-64-v2": ("cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3", "SSE4.2"),
    "x86-64-v3": ("abm avx avx2 bmi1 bmi2 f16c fma movbe xsave", "AVX2"),
    "x86-64-v4": ("avx512bw avx512cd avx512dq avx512f avx512vl", "AVX-512"),
}
BASELINE = "x86-64"


def parse_cpu_level(text: str) -> str:
    """Raises ValueError."""
    name = text.strip().lower().replace("_", "-")
    for level, (_, known_as) in _LEVELS.items():
        if name in {level, level.rpartition("-")[2], known_as.lower(), known_as.lower().replace("-", "")}:
            return level
    raise ValueError(f"{text!r} is not a CPU level; choose from {', '.join(map(describe_cpu_level, _LEVELS))}")


def describe_cpu_level(level: str) -> str:
    return f"{level} ({_LEVELS[level][1]})" if level in _LEVELS else level


def cpu_level_of(flags: Iterable[str]) -> str:
    present, reached = set(flags), BASELINE
    for level, (needed, _) in _LEVELS.items():
        if not present.issuperset(needed.split()):
            break
        reached = level
    return reached


def cpu_runs(cpu: str | None, needed: str | None) -> bool:
    """A CPU that is not known gets the benefit of the doubt. The names sort in the order of the levels."""
    return not (cpu and needed) or cpu >= needed
