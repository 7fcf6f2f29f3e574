"""Describes the GPU, and says whether this environment holds exactly the wheel's files.

Runs in the environment under test, on Python 3.8 or later: `python -I gpu_script.py WHEEL ANSWER`.
"""

from __future__ import annotations

import importlib
import json
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path


def difference(wheel: Path) -> str | None:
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


def gpu() -> dict[str, str] | None:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        driver = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError):
        driver = "unknown"
    major, minor = torch.cuda.get_device_capability()
    name = torch.cuda.get_device_name()
    return {"gpu": name, "capability": f"{major}.{minor}", "driver": driver, "torch": str(torch.__version__)}


if __name__ == "__main__":
    problem = difference(Path(sys.argv[1]))
    answer = {"difference": problem, "gpu": None if problem else gpu(), "site_packages": sysconfig.get_path("platlib")}
    Path(sys.argv[2]).write_text(json.dumps(answer))
