"""mamba-ssm's and causal-conv1d's patched kernels, beside upstream's own command."""

import json
import shutil
from pathlib import Path

from support.commands import REPOSITORY

from benchmarks.builds import download_for, held_to_one_target, our_build, pip_wheel, unpacked_sdist
from benchmarks.measuring import WHEELYARD, measure

WHEELS_FOR_A_GPU = REPOSITORY / ".nox/mamba"


def mamba_ssm(scratch: Path) -> dict[str, bool]:
    return _two_torches("mamba-ssm", "2.3.2.post1", {"MAMBA_FORCE_BUILD": "TRUE"}, scratch)


def causal_conv1d(scratch: Path) -> dict[str, bool]:
    return _two_torches("causal-conv1d", "1.7.0", {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}, scratch)


def compression(scratch: Path) -> dict[str, bool]:
    """Leaves causal-conv1d with and without compressed machine code, for mamba_gpu_script.py."""
    download_for(["3.12"], ["ninja"])
    sizes = {}
    for name, flags in {"compressed": [], "uncompressed": ["--no-compress"]}.items():
        print(f"  {name}")
        our_build({"causal-conv1d": {"versions": "1.7.0", "nvcc_flags": flags}}, ["3.12"], scratch / name)
        sizes[name] = _keep(next(scratch.glob(f"{name}/built/*.whl")), name).stat().st_size
    ratio = sizes["compressed"] / sizes["uncompressed"]
    return {f"the compressed wheel is smaller: {ratio:.0%}": ratio < 1}


def _two_torches(project: str, version: str, force_build: dict[str, str], scratch: Path) -> dict[str, bool]:
    """Leaves a patched and an unpatched wheel, for mamba_gpu_script.py to compare."""
    download_for(["3.12"], ["ninja"])
    ours = our_build({project: {"versions": version}}, ["3.12"], scratch)
    _keep(next(scratch.glob("built/*.whl")), "patched")
    measure(*WHEELYARD, "publish", scratch / "built", "--matrix", scratch / "matrix.yaml")

    print("  torch 2.15 with CUDA 13.2, from the store and an empty compiler cache")
    shutil.rmtree(scratch / "objects")
    second = our_build({project: {"versions": version, "torch": "2.15", "cuda": "13.2"}}, ["3.12"], scratch)
    compiled = json.loads(second.stdout)["built"][0]["cost"]["cuda_files_compiled"]

    setup = unpacked_sdist(project, version, scratch) / "setup.py"
    setup.write_text(held_to_one_target(setup.read_text()))
    pips = pip_wheel(setup.parent, force_build, ["ninja"], keep_in=scratch)
    _keep(next(scratch.glob("*.whl")), "upstream")
    return {
        f"one target costs no more than upstream's: {ours.cpu / pips.cpu:.0%}": ours.cpu <= pips.cpu,
        "a second torch compiles no CUDA file": compiled == 0,
    }


def _keep(wheel: Path, kind: str) -> Path:
    (WHEELS_FOR_A_GPU / kind).mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(wheel, WHEELS_FOR_A_GPU / kind))
