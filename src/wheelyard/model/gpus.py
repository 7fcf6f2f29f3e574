"""GPU targets: what nvcc compiles for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

# NVIDIA leaves Jetson's GPUs out of its promise that a cubin runs on the later cards of its major version.
_TEGRA = {"5.3", "6.2", "7.2", "8.7", "10.1", "11.0"}


@dataclass(frozen=True, order=True)
class GpuTarget:
    major: int
    minor: int
    suffix: str = ""  # "a": this GPU only; "f": this GPU's family
    ptx: bool = False

    @property
    def capability(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def nvcc_name(self) -> str:
        return f"{self.major}{self.minor}{self.suffix}"

    def __str__(self) -> str:
        return self.capability + self.suffix + ("+PTX" if self.ptx else "")


@lru_cache(maxsize=None)
def parse_gpu(text: str) -> GpuTarget:
    """Parses a GPU target. `sm_90`, `90` and `9.0` are the same target; `9.0a`, `10.0f` and `12.0+PTX` are others."""
    match = re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)([af]?)(\s*\+\s*ptx)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a GPU target; write it like 9.0, sm_90, 9.0a or 12.0+PTX")
    return GpuTarget(int(match[1]), int(match[2]), match[3], bool(match[4]))


def parse_gpus(text: str) -> tuple[str, ...]:
    """Parses a list such as `--gpus` or TORCH_CUDA_ARCH_LIST into sorted, normalised targets."""
    parts = re.split(r"[,;\s]+", re.sub(r"\s*\+\s*", "+", text).strip(",; "))
    return tuple(str(target) for target in sorted({parse_gpu(part) for part in parts}))


@dataclass(frozen=True)
class GpuCode:
    """The GPU code found in a binary, as targets such as `9.0a`."""

    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.cubins or self.ptx)

    def runs_on(self, capability: str) -> bool:
        """Returns whether the binary runs on a GPU of this compute capability. One with no GPU code runs on any."""
        gpu = parse_gpu(capability)
        return (
            not self
            or any(_cubin_runs_on(parse_gpu(target), gpu) for target in self.cubins)
            or any(_ptx_runs_on(parse_gpu(target), gpu) for target in self.ptx)
        )

    def has(self, target: GpuTarget) -> bool:
        """Returns whether the binary has a cubin for the target, and its PTX too if the target asks for that."""
        # A source that needs 9.0a gets it in place of 9.0, and it runs on the same cards.
        suffixes = [target.suffix] if target.suffix else ["", "a", "f"]
        has_cubin = any(target.capability + suffix in self.cubins for suffix in suffixes)
        return has_cubin and (not target.ptx or target.capability + target.suffix in self.ptx)


def _cubin_runs_on(target: GpuTarget, gpu: GpuTarget) -> bool:
    if target.suffix == "a" or {target.capability, gpu.capability} & _TEGRA:
        return target.capability == gpu.capability
    return target.major == gpu.major and target.minor <= gpu.minor


def _ptx_runs_on(target: GpuTarget, gpu: GpuTarget) -> bool:
    """PTX runs wherever the cubin would. Without a suffix, it also runs on every later GPU."""
    return _cubin_runs_on(target, gpu) or (not target.suffix and (target.major, target.minor) < (gpu.major, gpu.minor))
