"""Finds the GPUs and the driver that an environment's programs will get."""

from __future__ import annotations

import ctypes.util
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wheelyard.model.platforms import known_platforms

NO_GPU = "no GPU is in sight, as on a login node. Name those that will run it: --gpu H100, or --gpu 8.0,9.0"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str


def find_gpus(
    from_library: Mapping[str, Any] | None, output_of: Callable[[list[str]], str]
) -> tuple[tuple[Gpu, ...], str | None]:
    """Returns the visible GPUs and the driver's version.

    `from_library` is what the environment's own libcuda said, if it works. That is the best source: it leaves out the
    GPUs that CUDA_VISIBLE_DEVICES hides, and with forward compatibility it is newer than the driver that nvidia-smi
    shows. nvidia-smi answers even where the library does not work.
    """
    if not from_library:
        return _from_nvidia_smi(output_of)
    gpus = tuple(dict.fromkeys(Gpu(*gpu) for gpu in from_library["gpus"]))
    return gpus, from_library["version"] or _from_nvidia_smi(output_of)[1]


def has_driver() -> bool:
    return bool(_nvidia_smi() or ctypes.util.find_library("cuda"))


def _nvidia_smi() -> str | None:
    return shutil.which("nvidia-smi") or shutil.which("/usr/lib/wsl/lib/nvidia-smi")


def _from_nvidia_smi(output_of: Callable[[list[str]], str]) -> tuple[tuple[Gpu, ...], str | None]:
    program = _nvidia_smi()
    if not program:
        return (), None

    def query(*fields: str) -> list[list[str]]:
        output = output_of([program, f"--query-gpu=driver_version,{','.join(fields)}", "--format=csv,noheader"])
        rows = [[part.strip() for part in line.split(",", len(fields))] for line in output.splitlines()]
        return [row for row in rows if len(row) > len(fields) and row[0].replace(".", "").isdigit()]

    rows = query("compute_cap", "name")
    if not rows:  # a driver before 510 refuses the whole query
        rows = [[driver, "", name] for driver, name in query("name")]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = [choice.strip() for choice in (visible or "").split(",")]
    uuids = [uuid for _, uuid in query("uuid")] if any(choice.startswith("GPU-") for choice in chosen) else []
    gpus = []
    for index, (_, capability, name) in enumerate(rows):
        names = [uuid[: len(choice)] for uuid in uuids[index : index + 1] for choice in chosen if choice]
        if visible is None or visible.startswith("MIG-") or set(chosen) & {str(index), *names}:
            with suppress(ValueError):
                gpus.append(Gpu(name, known_platforms().capability_of(capability if "." in capability else name)))
    return tuple(dict.fromkeys(gpus)), rows[0][0] if rows else None
