"""Records: the store's only state. They are created, and never changed or deleted."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from wheelyard.model.cells import Cell
from wheelyard.model.gpus import GpuCode
from wheelyard.model.recipes import Usage


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Inputs:
    """What a cell was built from. When these change, its wheel is stale and its failure is tried again."""

    source: str
    recipe: str
    gpus: tuple[str, ...]
    build_number: int


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float = 0
    wall_seconds: float = 0
    peak_memory: int = 0
    cuda_files_compiled: int = 0
    host_files_compiled: int = 0
    files_from_cache: int = 0


@dataclass(frozen=True, kw_only=True)
class _Record:
    schema: Literal[1] = 1
    project: str  # the distribution's normalised name
    cell: Cell
    time: datetime = field(default_factory=now)


@dataclass(frozen=True, kw_only=True)
class WheelRecord(_Record):
    kind: Literal["wheel"] = "wheel"
    filename: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    inputs: Inputs
    source: dict[str, str]  # an sdist's name and hash, a commit, or a folder's digest
    toolchain: dict[str, str]
    gpu_code: GpuCode
    checks: tuple[str, ...]
    usage: Usage
    cost: Cost
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FailureRecord(_Record):
    kind: Literal["failure"] = "failure"
    inputs: Inputs
    attempt: str  # a digest of all that went into the attempt; see Job.attempt
    phase: str
    error: str
    cost: Cost


@dataclass(frozen=True, kw_only=True)
class GpuTestRecord(_Record):
    kind: Literal["gpu-test"] = "gpu-test"
    filename: str
    sha256: str
    passed: bool
    gpu: str
    capability: str
    driver: str
    torch: str
    error: str | None = None


Record = WheelRecord | FailureRecord | GpuTestRecord
