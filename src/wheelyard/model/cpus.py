"""CPU levels: the sets of x86-64 instructions that gcc's -march and glibc both know by name."""

from __future__ import annotations

from collections.abc import Iterable

# The flags that each level adds to the one before, as /proc/cpuinfo spells them.
_FLAGS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
_KNOWN_AS = {"x86-64-v2": "SSE4.2", "x86-64-v3": "AVX2", "x86-64-v4": "AVX-512"}
BASELINE = "x86-64"


def parse_cpu_level(text: str) -> str:
    """Normalises `x86_64_v3`, `v3` and `AVX2` to `x86-64-v3`. Raises ValueError for an unknown level."""
    name = text.strip().lower().replace("_", "-")
    for level, known_as in _KNOWN_AS.items():
        if name in {level, level.rpartition("-")[2], known_as.lower(), known_as.lower().replace("-", "")}:
            return level
    raise ValueError(f"{text!r} is not a CPU level; choose from {', '.join(map(describe_cpu_level, _KNOWN_AS))}")


def describe_cpu_level(level: str) -> str:
    return f"{level} ({_KNOWN_AS[level]})" if level in _KNOWN_AS else level


def flags_of(level: str) -> list[str]:
    """Returns all the flags that a CPU of this level has."""
    return [flag for name, flags in _FLAGS.items() if name <= level for flag in flags.split()]


def cpu_level_of(flags: Iterable[str]) -> str:
    present = set(flags)
    reached = BASELINE
    for level, needed in _FLAGS.items():
        if not present.issuperset(needed.split()):
            break
        reached = level
    return reached


def cpu_runs(cpu: str | None, needed: str | None) -> bool:
    """Returns whether a CPU of one level runs code for the `needed` level. An unknown CPU is assumed to."""
    if not cpu or not needed:
        return True
    return cpu >= needed  # the names sort in the order of the levels
