"""What a job costs once the store has its kernels. flash-attn's are stand-ins, as its own take hours to compile."""

import json
import os
import platform
import shutil
from collections import defaultdict
from pathlib import Path

from support.builds import write_matrix

from benchmarks.builds import GPU, our_build
from benchmarks.flash_attn import VERSION, patch_without_kernels
from benchmarks.measuring import WHEELYARD, measure

_LEADING_TORCH, _NEW_TORCH = "2.12", "2.16"


def flash_attn_cells(scratch: Path) -> dict[str, bool]:
    packages = {"flash-attn": _flash_attn([VERSION], scratch)}
    _fill_store(packages, scratch)
    for title in ("with the downloads, and torch's bytecode to compile", "with those cached"):
        print(f"  {title}")
        for folder in ("objects", "built"):
            shutil.rmtree(scratch / folder, ignore_errors=True)
        ours = our_build(packages, ["3.12", "3.13"], scratch)
    first, further = (wheel["cost"] for wheel in json.loads(ours.stdout)["built"])
    ratio = first["cpu_seconds"] / further["cpu_seconds"]
    overhead = further["cpu_seconds"] - (further["cold_cpu_seconds"] - further["shared_cpu_seconds"])
    return {
        f"a following job's first cell costs at most 1.5 further Pythons: {ratio:.2f}": ratio <= 1.5,
        f"a further Python costs at most its binding and 15 s of CPU: {overhead:.1f}": overhead <= 15,
    }


def new_torch(scratch: Path) -> dict[str, bool]:
    """The shipped matrix's cells for its newest torch and this machine's arch, with one GPU target."""
    packages = {name: {"versions": "latest"} for name in ("causal-conv1d", "mamba-ssm")}
    packages["flash-attn"] = _flash_attn([VERSION, "latest"], scratch)
    _fill_store(packages, scratch)
    packages["transformer-engine"] = {"versions": "latest"}
    axes = {"torch": _NEW_TORCH, "cuda": ">=13", "python": ">=3.10", "arch": platform.machine(), "gpus": GPU}
    options = ["--matrix", write_matrix(scratch, packages, **axes), "--json"]
    estimated = json.loads(measure(*WHEELYARD, "plan", *options).stdout)["cpu_hours"]
    env = os.environ | {"WHEELYARD_COMPILER_CACHE": str(scratch / "objects")}
    run = measure(*WHEELYARD, "build", *options, "--out", scratch / "built", env=env)
    costs = defaultdict(list)
    for wheel in json.loads(run.stdout)["built"]:
        costs[wheel["cell"]["package"], wheel["cell"]["version"]].append(wheel["cost"])
    for (package, version), cells in costs.items():
        seconds = ", ".join(f"{cost['cpu_seconds']:.0f}" for cost in cells)
        print(f"  {package} {version}: {seconds} s of CPU")
    compiled = sum(cost["cuda_files_compiled"] for cells in costs.values() for cost in cells)
    hours = run.cpu / 3600
    return {
        f"its {sum(map(len, costs.values()))} cells compile no CUDA file: {compiled}": compiled == 0,
        f"they take at most 1 CPU-hour, half of the target for two archs: {hours:.2f}": hours <= 1,
        f"that is within a factor of 1.5 of the estimate, {estimated}": 1 / 1.5 <= estimated / hours <= 1.5,
    }


def _flash_attn(versions: list[str], scratch: Path) -> dict[str, object]:
    return {"versions": versions, "patches": [patch_without_kernels(scratch)], "probe": False}


def _fill_store(packages: dict[str, dict], scratch: Path) -> None:
    """This is not measured, so it uses the usual compiler cache, and is quick the second time."""
    matrix = write_matrix(scratch, packages, torch=_LEADING_TORCH, gpus=GPU)
    measure(*WHEELYARD, "release", "--matrix", matrix)
