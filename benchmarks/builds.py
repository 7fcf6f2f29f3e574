"""Our builds beside plain `pip wheel`, with the same toolchain, downloads cached and the compiler cache empty."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from support.builds import python_prefix, torch_setup, write_matrix
from support.commands import write_files
from support.wheels import target_for

from benchmarks.measuring import WHEELYARD, Measurement, measure
from wheelyard.environments.toolchains import make_cuda_home, toolchain_for
from wheelyard.environments.venvs import Venv
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.text import GB, MB, format_size
from wheelyard.model.urls import Mirrors
from wheelyard.sources.downloads import download
from wheelyard.sources.indexes import pypi_url
from wheelyard.sources.sdists import find_sdist, unpack
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

CONTEXT = Context(Cache.from_environment(), Mirrors())
TORCH, CUDA, GPU = "2.11", "13.0", "9.0"
_UNCONFINED = """
import contextlib, sys
from wheelyard.cli import main
from wheelyard.environments.venvs import Venv
Venv.private_copy = lambda *arguments, **options: contextlib.nullcontext()
sys.argv[1:1] = ["build", "--no-sandbox"]
main()
"""


def transformer_engine(scratch: Path) -> dict[str, bool]:
    requires = ["transformer-engine[core-cu13]==2.12.0", "einops", "onnxscript", "onnx", "pydantic", "nvdlfw-inspect"]
    download_for(["3.12"], requires)
    ours = our_build({"transformer-engine": {"versions": "2.12.0"}}, ["3.12"], scratch)
    env = {"NVTE_PYTORCH_FORCE_BUILD": "TRUE", "NVTE_NO_LOCAL_VERSION": "1"}
    pips = pip_wheel(unpacked_sdist("transformer-engine-torch", "2.12.0", scratch), env)
    return {
        f"at most a sixth of pip's CPU time: 1/{pips.cpu / ours.cpu:.1f}": ours.cpu <= pips.cpu / 6,
        f"under 4 GB: {format_size(ours.memory)}": ours.memory < 4 * GB,
    }


def sandbox(scratch: Path) -> dict[str, bool]:
    """The baseline is spared even the copy of torch's files that `--no-sandbox` makes."""
    matrix = write_matrix(scratch, {"transformer-engine": {"versions": "2.12.0"}}, torch=TORCH, cuda=CUDA, gpus=GPU)
    commands = {"in the sandbox": [*WHEELYARD, "build"], "with none": [sys.executable, "-c", _UNCONFINED]}
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    first, second = commands
    for number, name in enumerate([first, first, second, second, first, first, second]):
        env = os.environ | {"WHEELYARD_COMPILER_CACHE": str(scratch / f"objects{number}")}
        found = measure(*commands[name], "--matrix", matrix, "--out", scratch / f"built{number}", env=env)
        if number:  # the first fills the cache with downloads
            print(f"  {name}: {found}")
            runs[name].append(found)
    costs = {
        what: statistics.median(map(of, runs[first])) / statistics.median(map(of, runs[second])) - 1
        for what, of in {"CPU": lambda usage: usage.cpu, "wall": lambda usage: usage.wall}.items()
    }
    return {f"at most 5% more {what} time: {cost:+.1%}": cost <= 0.05 for what, cost in costs.items()}


def five_pythons(scratch: Path) -> dict[str, bool]:
    pythons = ["3.10", "3.11", "3.12", "3.13", "3.14"]
    download_for(pythons, ["ninja"])
    ours = our_build({"causal-conv1d": {"versions": "1.7.0"}}, pythons, scratch)
    first, *rest = (wheel["cost"] for wheel in json.loads(ours.stdout)["built"])
    setup = unpacked_sdist("causal-conv1d", "1.7.0", scratch) / "setup.py"
    setup.write_text(held_to_one_target(setup.read_text()))
    pips = pip_wheel(setup.parent, {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"})
    share = max(cost["cpu_seconds"] for cost in rest) / first["cpu_seconds"]
    return {
        "later Pythons compile no CUDA file": not any(cost["cuda_files_compiled"] for cost in rest),
        f"each costs at most a quarter of the first: {share:.0%}": share <= 0.25,
        f"the first costs no more than pip's: {first['cpu_seconds'] / pips.cpu:.0%}": first["cpu_seconds"] <= pips.cpu,
    }


def memory_limit(scratch: Path) -> dict[str, bool]:
    download_for(["3.12"], [])
    files = {f"part{number}.cpp": "#include <torch/extension.h>\n" for number in (1, 2)}
    files["part1.cpp"] += "PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {}"
    source = write_files(scratch / "source", files | {"setup.py": torch_setup(list(files))})
    pips = pip_wheel(source, {})
    limit = pips.memory * 3 // 4
    package = {"versions": "1.0", "source": {"path": str(source)}}
    ours = our_build({"demo": package}, ["3.12"], scratch, f"--memory={limit // MB}MB")
    return {f"inside {format_size(limit)}, three quarters of what pip took": ours.memory <= limit}


def unpacked_sdist(project: str, version: str, scratch: Path) -> Path:
    unpack(download(find_sdist(SdistSource(), project, version, CONTEXT.mirrors), CONTEXT), scratch / "source")
    return scratch / "source"


def held_to_one_target(setup: str) -> str:
    return re.sub(r'cc_flag.append\("-gencode"\)\s+cc_flag.append\("arch=compute_(?!90,)[^"]*"\)', "pass", setup)


def users_environment(root: Path, python: str, requires: Sequence[str]) -> Venv:
    venv = Venv.create(root, python_prefix(python, CONTEXT) / "bin" / "python", CONTEXT)
    requirements = [f"torch=={TORCH}.0", "setuptools", "wheel", "packaging", "numpy", "pip", *requires]
    venv.install("installing torch", requirements, [pypi_url(CONTEXT.mirrors)], CONTEXT)
    # Its environment can write its own bytecode, and a user's has that already.
    subprocess.run([venv.python, "-c", "import torch.utils.cpp_extension"], check=True)
    return venv


def download_for(pythons: Sequence[str], requires: Sequence[str]) -> None:
    toolchain_for(target_for(), CONTEXT)
    for python in pythons:
        with CONTEXT.cache.scratch() as scratch:
            users_environment(scratch / "env", python, requires)


def our_build(packages: dict[str, dict], pythons: Sequence[str], scratch: Path, *options: str) -> Measurement:
    matrix = write_matrix(scratch, packages, torch=TORCH, cuda=CUDA, python=pythons, gpus=GPU)
    env = os.environ | {"WHEELYARD_COMPILER_CACHE": str(scratch / "objects")}
    ours = measure(*WHEELYARD, "build", "--matrix", matrix, "--out", scratch / "built", "--json", *options, env=env)
    print(f"  wheelyard build, with repair and checks: {ours}")
    for wheel in json.loads(ours.stdout)["built"]:
        cost = wheel["cost"]
        figures = f"{cost['cpu_seconds']} s of CPU, {cost['cuda_files_compiled']} CUDA files compiled"
        print(f"    Python {wheel['cell']['python']}: {figures}, a wheel of {format_size(wheel['size'])}")
    return ours


def pip_wheel(
    source: Path, env: dict[str, str], requires: Sequence[str] = (), keep_in: Path | None = None
) -> Measurement:
    toolchain = toolchain_for(target_for(), CONTEXT)
    with CONTEXT.cache.scratch() as root:
        venv = users_environment(root / "env", "3.12", requires)
        make_cuda_home(root / "cuda", toolchain, venv)
        for name in ("nvcc", "nvcc.profile"):
            (root / "cuda/bin" / name).symlink_to(toolchain.prefix / "bin" / name)
        env = env | {
            "PATH": os.pathsep.join([str(venv.python.parent), str(toolchain.prefix / "bin"), os.defpath]),
            "HOME": str(root),
            "CC": toolchain.program("gcc").name,
            "CXX": toolchain.program("g++").name,
            "CUDA_HOME": str(root / "cuda"),
            "CPATH": str(root / "cuda/include/cccl"),
            "TORCH_CUDA_ARCH_LIST": GPU,
            "MAX_JOBS": str(len(os.sched_getaffinity(0))),
        }
        options = ["--no-build-isolation", "--no-deps", "--no-index", "--wheel-dir", root / "out"]
        pips = measure(venv.python, "-m", "pip", "wheel", *options, source, env=env)
        (wheel,) = (root / "out").glob("*.whl")
        print(f"  pip wheel, Python 3.12: {pips}, a wheel of {format_size(wheel.stat().st_size)}")
        if keep_in:
            shutil.copy(wheel, keep_in)
    return pips
