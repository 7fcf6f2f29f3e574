"""Describes the GPU, and says whether this environment holds exactly the wheel's files.

Runs in the environment under test, on Python 3.8 or later: `python -I gpu_script.py WHEEL ANSWER [torch]`.
With `--try [torch]`, it fails unless torch, or else the driver, can use a GPU.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path


def difference_from_installed(wheel: Path) -> str | None:
    try:
        installed = metadata.distribution(wheel.name.partition("-")[0])
    except metadata.PackageNotFoundError:
        return "it is not installed"
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if not name.endswith(("/", ".dist-info/RECORD")) and not name.partition("/")[0].endswith(".data"):
                path = Path(str(installed.locate_file(name)))
                if not path.is_file() or path.read_bytes() != archive.read(name):
                    return f"its {name} is another build's"
    return None


def driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def gpu_by_torch() -> dict[str, str] | None:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        return None
    major, minor = torch.cuda.get_device_capability()
    name = torch.cuda.get_device_name()
    return {"gpu": name, "capability": f"{major}.{minor}", "driver": driver_version(), "torch": str(torch.__version__)}


def gpu_by_driver() -> dict[str, str] | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    # Each call returns 0 if it succeeds.
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0):
        return None
    name = ctypes.create_string_buffer(256)
    major, minor = ctypes.c_int(), ctypes.c_int()
    cuda.cuDeviceGetName(name, len(name), 0)
    cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    capability = f"{major.value}.{minor.value}"
    return {"gpu": name.value.decode(), "capability": capability, "driver": driver_version(), "torch": "none"}


def write_answer(wheel: Path, answer_file: Path, uses_torch: bool) -> None:
    difference = difference_from_installed(wheel)
    gpu = None
    if not difference:
        gpu = gpu_by_torch() if uses_torch else gpu_by_driver()
    answer = {"difference": difference, "gpu": gpu, "site_packages": sysconfig.get_path("platlib")}
    answer_file.write_text(json.dumps(answer))


def can_use_gpu(uses_torch: bool) -> bool:
    if not uses_torch:
        return gpu_by_driver() is not None
    torch = importlib.import_module("torch")
    count = 1 << 20
    return bool(torch.ones(count, device="cuda").sum().item() == count)


def main(arguments: list[str]) -> None:
    uses_torch = arguments[-1] == "torch"
    if arguments[0] != "--try":
        write_answer(Path(arguments[0]), Path(arguments[1]), uses_torch)
    elif not can_use_gpu(uses_torch):
        sys.exit("no GPU can be used")


if __name__ == "__main__":
    main(sys.argv[1:])
