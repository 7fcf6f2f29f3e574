"""Records: the store's only state. They are created, and never changed or deleted."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from wheelyard.model.axes import as_version, torch_order
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.gpus import GpuCode, parse_gpu
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WHEEL_NAME, WheelName

ADOPTED = "adopted"  # the source of a wheel that was built elsewhere
UNFINISHED = "unfinished"  # the phase of a failure that is blamed on the machine, and not on its cell
# An error that is blamed on the machine, and that comes in this many runs, will come in the next one too.
MOST_UNFINISHED_RUNS = 5
NO_RESULT = "its job left no wheel to publish: it timed out, the runner failed, or the wheel was refused"
NEWER = "it was written by a newer wheelyard; upgrade this one"
_SHA256 = re.compile(r"[0-9a-f]{64}")
MAX_RECORD_SIZE = 1024**2


def now() -> datetime:
    return datetime.now(UTC)


def _from_axes(kind: type[Cell] | type[Channel], value: object) -> Cell | Channel:
    """Validates a stored cell or channel, and raises ValueError for a damaged one."""
    if isinstance(value, kind):
        return value
    if not (isinstance(value, dict) and all(isinstance(text, str) for text in value.values())):
        raise ValueError("its axes are not text")
    try:
        return kind.from_axes(value)
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None


# In JSON, both are a flat object of their axes.
StoredCell = Annotated[Cell, PlainValidator(partial(_from_axes, Cell)), PlainSerializer(Cell.to_data)]
StoredChannel = Annotated[
    Channel, PlainValidator(partial(_from_axes, Channel)), PlainSerializer(lambda channel: channel.axes)
]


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
    cold_cpu_seconds: float = 0  # what all its files took to compile, here or wherever the cache got them
    shared_cpu_seconds: float = 0  # the part of that for files that see none of torch
    target_weight: float = 0  # what its GPU targets cost, as a multiple of one target's cost

    def __post_init__(self) -> None:
        if not all(0 <= figure < 1e18 for figure in vars(self).values()):
            raise ValueError("a cost is out of range")


@dataclass(frozen=True, kw_only=True)
class _Record:
    schema: Literal[1] = 1
    project: str  # the distribution's normalised name
    time: datetime = field(default_factory=now)


@dataclass(frozen=True, kw_only=True)
class _CellRecord(_Record):
    cell: StoredCell

    def __post_init__(self) -> None:
        """Rejects values that readers could not parse, because a record can never be changed or deleted."""
        cell = self.cell
        for value in (cell.version, cell.channel.cuda, cell.python):
            as_version(value)
        torch_order(cell.channel.torch)
        if self.time.tzinfo is None:
            raise ValueError("its time has no zone")

    @property
    def channel(self) -> Channel:
        return self.cell.channel


@dataclass(frozen=True, kw_only=True)
class WheelRecord(_CellRecord):
    kind: Literal["wheel"] = "wheel"
    filename: str
    sha256: str
    size: int
    metadata_sha256: str | None  # None: a vendor's file with no .metadata beside it
    requires_python: str | None
    inputs: Inputs
    source: dict[str, str]  # an sdist's name and hash, a commit, or a folder's digest
    toolchain: dict[str, str]
    gpu_code: GpuCode
    checks: tuple[str, ...]
    usage: Usage
    cost: Cost
    notes: tuple[str, ...] = ()
    link: str | None = None  # where a vendor's file is, if it is not in the store
    objects: tuple[str, ...] = ()  # the ids of the object files that were linked into it

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (WHEEL_NAME.fullmatch(self.filename) and _SHA256.fullmatch(self.sha256)):
            raise ValueError("its file name or hash is not a wheel's")
        for target in (*self.gpu_code.cubins, *self.gpu_code.ptx):
            parse_gpu(target)

    @property
    def wheel_name(self) -> WheelName:
        return WheelName.parse(self.filename)

    def fills(self, cell: Cell, build_number: int) -> bool:
        """Returns whether this wheel is enough for a cell of its job that wants `build_number` or a later build."""
        return self.inputs.build_number >= build_number and self.wheel_name.serves(cell)

    @property
    def is_reused(self) -> bool:
        """Returns whether the record lists a stable-ABI wheel in a channel that it was not built for."""
        return self.wheel_name.is_stable_abi and self.wheel_name.built_for != self.channel

    @property
    def has_bare_version(self) -> bool:
        """Returns whether our label is in the build tag, so that the wheel has the same version in every channel."""
        return "+" not in self.filename and not self.is_vendors

    @property
    def built_with(self) -> dict[str, WheelName]:
        """Returns the wheels of the other packages that this one was built with, by file name."""
        filenames = self.toolchain.get("built_with", "").split()
        return {filename: name for filename in filenames if (name := WheelName.find(filename))}

    @property
    def claims(self) -> list[str]:
        """Returns the recipe's claims about kernels that this wheel's build relied on."""
        return [claim for claim in self.source.get("claims", "").split("; ") if claim]

    @property
    def has_obsolete_objects(self) -> bool:
        """Returns whether wheelyard 0.1 built the wheel. Its objects are never used, and `prune` deletes them."""
        return self.toolchain.get("wheelyard", "").startswith("0.1.")

    @property
    def is_vendors(self) -> bool:
        return self.inputs.source.startswith("wheels")


@dataclass(frozen=True, kw_only=True)
class FailureRecord(_CellRecord):
    kind: Literal["failure"] = "failure"
    inputs: Inputs
    attempt: str  # a digest of all that went into the attempt; see BuildJob.attempt
    phase: str
    error: str
    cause: str | None = None  # as `explain` names it
    cost: Cost

    @property
    def is_unfinished(self) -> bool:
        return self.phase == UNFINISHED


@dataclass(frozen=True, kw_only=True)
class GpuTestRecord(_CellRecord):
    kind: Literal["gpu-test"] = "gpu-test"
    filename: str
    sha256: str
    passed: bool
    gpu: str
    capability: str
    driver: str
    torch: str
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class StatusRecord(_CellRecord):
    """Records that a wheel was yanked, restored or removed.

    Only one writer gets each `sequence`, so the order does not depend on any clock.
    """

    kind: Literal["status"] = "status"
    filename: str
    sequence: int
    status: Literal["yanked", "restored", "removed"]
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class VoidRecord(_Record):
    """Takes the place of a file's missing wheel record, so that no publisher claims the file while it is deleted."""

    kind: Literal["void"] = "void"
    channel: StoredChannel
    filename: str


@dataclass(frozen=True, kw_only=True)
class CurrentTorchRecord(_Record):
    """Records which torch an environment's index is for. The highest `sequence` across all projects wins."""

    kind: Literal["current-torch"] = "current-torch"
    channel: StoredChannel
    sequence: int


@dataclass(frozen=True, kw_only=True)
class RetirementRecord(_Record):
    """Records that a channel is closed to new wheels, or reopened. The highest `sequence` across all projects wins."""

    kind: Literal["retired", "reopened"]
    channel: StoredChannel
    sequence: int


Record = WheelRecord | FailureRecord | GpuTestRecord | StatusRecord | VoidRecord | CurrentTorchRecord | RetirementRecord


_AnyRecord = Annotated[Record, Field(discriminator="kind")]


# Adapters are slow to build, so each is built on first use.
@cache
def _record_adapter() -> TypeAdapter[Record]:
    return TypeAdapter(_AnyRecord)


@cache
def _list_adapter() -> TypeAdapter[list[Record]]:
    return TypeAdapter(list[_AnyRecord])


@cache
def _snapshot_adapter() -> TypeAdapter[dict[str, Record]]:
    return TypeAdapter(dict[str, _AnyRecord])


def record_to_json(record: Record) -> bytes:
    return _record_adapter().dump_json(record, indent=1) + b"\n"


def record_to_data(record: Record) -> dict[str, Any]:
    return dict(_record_adapter().dump_python(record, mode="json"))


def records_to_data(records: list[Record]) -> list[dict[str, Any]]:
    return list(_list_adapter().dump_python(records, mode="json"))


def record_from_json(document: bytes | str) -> Record:
    """Parses a record. Raises ValueError, with one line for the user, if it is invalid."""
    try:
        return _record_adapter().validate_json(document)
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None


def snapshot_to_json(records: dict[str, Record]) -> bytes:
    return _snapshot_adapter().dump_json(records)


def snapshot_from_json(document: bytes) -> dict[str, Record]:
    """Parses a snapshot of records. Raises ValueError if it is invalid."""
    return _snapshot_adapter().validate_json(document)


def describe_invalid(error: ValidationError) -> str:
    problems = error.errors()
    if any(problem["loc"][-1:] == ("schema",) or problem["type"] == "union_tag_invalid" for problem in problems):
        return NEWER
    location = ".".join(map(str, problems[0]["loc"])) or "the document"
    return f"it is damaged ({location}: {problems[0]['msg']})"
