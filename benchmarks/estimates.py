"""What `plan` estimates for a package's first cell, beside what building it then takes."""

import json
import os
from pathlib import Path

from support.builds import write_matrix

from benchmarks.builds import CUDA, GPU, TORCH
from benchmarks.measuring import WHEELYARD, measure

# The other recipes take an hour or more each, or have a benchmark of their own.
_WITH_A_RECIPE = (
    *("megablocks", "nerfacc", "nv-grouped-gemm", "pycuda", "xformers"),
    *("deepspeed", "torch-scatter", "torch-cluster", "torch-sparse", "gsplat"),
)
_WITH_NONE = ("torchsort", "inplace-abn", "spatial-correlation-sampler", "diso", "torchlpc")
_NEEDS = {"torch-sparse": ["torch-scatter"]}
_FACTOR = 1.5


def recipes(scratch: Path) -> dict[str, bool]:
    return dict(_compared(package, scratch) for package in _WITH_A_RECIPE)


def no_recipe(scratch: Path) -> dict[str, bool]:
    return dict(_compared(package, scratch) for package in _WITH_NONE)


def _compared(package: str, scratch: Path) -> tuple[str, bool]:
    packages = {name: {"versions": "latest"} for name in (*_NEEDS.get(package, ()), package)}
    matrix = write_matrix(scratch, packages, torch=TORCH, cuda=CUDA, gpus=GPU)
    jobs = json.loads(measure(*WHEELYARD, "plan", "--matrix", matrix, "--json").stdout)["jobs"]
    (estimated,) = (job["cpu_hours"] * 3600 for job in jobs if job["package"] == package)
    env = os.environ | {"WHEELYARD_COMPILER_CACHE": str(scratch / "objects")}
    built = measure(*WHEELYARD, "build", "--matrix", matrix, "--out", scratch / f"built-{package}", "--json", env=env)
    (wheel,) = (wheel for wheel in json.loads(built.stdout)["built"] if wheel["cell"]["package"] == package)
    cost = wheel["cost"]
    files = f"{cost['cuda_files_compiled']} CUDA and {cost['host_files_compiled']} other files"
    name, measured = f"{package} {wheel['cell']['version']}", cost["cpu_seconds"]
    print(f"  {name}: {measured:.0f} s of CPU, {cost['cold_cpu_seconds']:.0f} of them for {files}", flush=True)
    is_close = 1 / _FACTOR <= estimated / measured <= _FACTOR
    return f"{name} is within a factor of {_FACTOR}: {estimated:.0f} s estimated, {measured:.0f} measured", is_close
