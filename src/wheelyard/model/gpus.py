"""GPU targets: what nvcc compiles for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache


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
    """`sm_90`, `90` and `9.0` are one target; `9.0a`, `10.0f` and `12.0+PTX` are others."""
    match = re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)([af]?)(\s*\+\s*ptx)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a GPU target; write it like 9.0, sm_90, 9.0a or 12.0+PTX")
    return GpuTarget(int(match[1]), int(match[2]), match[3], bool(match[4]))


def parse_gpus(text: str) -> tuple[str, ...]:
    """A list in one text, as in `--gpus` or TORCH_CUDA_ARCH_LIST."""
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
        """A cubin runs on later cards of its major version, and plain PTX on any later card. No code runs anywhere."""
        gpu = parse_gpu(capability)

        def serves(target: GpuTarget, is_ptx: bool) -> bool:
            if target.suffix == "a":
                return target.capability == gpu.capability
            in_family = target.major == gpu.major and target.minor <= gpu.minor
            return in_family or (is_ptx and not target.suffix and target.major < gpu.major)

        cubins, ptx = map(parse_gpu, self.cubins), map(parse_gpu, self.ptx)
        return not self or any(serves(one, False) for one in cubins) or any(serves(one, True) for one in ptx)

    def has(self, target: GpuTarget) -> bool:
        # A source that needs 9.0a gets it in place of 9.0, and it runs on the same cards.
        names = {target.capability + suffix for suffix in ([target.suffix] if target.suffix else ["", "a", "f"])}
        return not names.isdisjoint(self.cubins) and (not target.ptx or target.capability + target.suffix in self.ptx)
