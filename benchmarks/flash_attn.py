"""A few of flash-attn's real files, each with all its variants, beside upstream's own command."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from support.commands import REPOSITORY

from benchmarks.builds import download_for, our_build, pip_wheel, unpacked_sdist
from benchmarks.measuring import WHEELYARD, measure

VERSION = "2.8.3"
FORWARD, BACKWARD, KV_CACHE = (f"flash_{kind}_hdim64_fp16_causal_sm80.cu" for kind in ("fwd", "bwd", "fwd_split"))
WHEELS_FOR_A_GPU = REPOSITORY / ".nox/flash-attn"
_REQUIRES = ["einops", "psutil", "ninja"]
_FORCE_BUILD = {"FLASH_ATTENTION_FORCE_BUILD": "TRUE"}
# The linker prefers a kernel file's own function to one that is made from these templates.
_LEFT_OUT = """
namespace FLASH_NAMESPACE {
#define LEFT_OUT(name, Params) template <typename T, int Headdim, bool Is_causal> __attribute__((noipa)) \\
    void name(Params &, cudaStream_t) { TORCH_CHECK(false, "this build leaves that kernel out"); }
LEFT_OUT(run_mha_fwd_, Flash_fwd_params)
LEFT_OUT(run_mha_fwd_splitkv_dispatch, Flash_fwd_params)
LEFT_OUT(run_mha_bwd_, Flash_bwd_params)
}
"""
_KV_CACHE_IS_KEPT = """
namespace FLASH_NAMESPACE {
extern template void run_mha_fwd_splitkv_dispatch<cutlass::half_t, 64, true>(Flash_fwd_params &, cudaStream_t);
}
"""


def four_targets_and_a_second_torch(scratch: Path) -> dict[str, bool]:
    download_for(["3.12"], _REQUIRES)
    source = _cut_down_to([FORWARD, FORWARD.replace("fp16", "bf16")], scratch)
    package = {"versions": VERSION, "source": {"path": str(source)}, "gpus": ["8.0", "9.0", "10.0", "12.0"]}
    ours = our_build({"flash-attn": package}, ["3.12"], scratch)
    measure(*WHEELYARD, "publish", scratch / "built", "--matrix", scratch / "matrix.yaml")

    print("  torch 2.15 with CUDA 13.2, from the store and an empty compiler cache")
    shutil.rmtree(scratch / "objects")
    second = our_build({"flash-attn": package | {"torch": "2.15", "cuda": "13.2"}}, ["3.12"], scratch)
    compiled = json.loads(second.stdout)["built"][0]["cost"]["cuda_files_compiled"]

    pips = pip_wheel(source, _FORCE_BUILD, _REQUIRES)
    return {
        f"four targets cost at most 60% of upstream's: {ours.cpu / pips.cpu:.0%}": ours.cpu <= 0.6 * pips.cpu,
        "a second torch compiles no CUDA file": compiled == 0,
    }


def wheels_for_a_gpu(scratch: Path) -> dict[str, bool]:
    """Leaves a patched and an unpatched wheel, for flash_attn_gpu_script.py to compare."""
    download_for(["3.12"], _REQUIRES)
    source = _cut_down_to([FORWARD, BACKWARD, KV_CACHE], scratch)
    ours = our_build({"flash-attn": {"versions": VERSION, "source": {"path": str(source)}}}, ["3.12"], scratch)
    shutil.rmtree(WHEELS_FOR_A_GPU, ignore_errors=True)
    WHEELS_FOR_A_GPU.mkdir(parents=True)
    shutil.copy(next(scratch.glob("built/*.whl")), WHEELS_FOR_A_GPU)
    pips = pip_wheel(source, _FORCE_BUILD | {"FLASH_ATTN_CUDA_ARCHS": "90"}, _REQUIRES, keep_in=WHEELS_FOR_A_GPU)
    print(f"  the two wheels are in {WHEELS_FOR_A_GPU}")
    return {f"one target costs no more than upstream's: {ours.cpu / pips.cpu:.0%}": ours.cpu <= pips.cpu}


def _cut_down_to(files: Sequence[str], scratch: Path) -> Path:
    source = unpacked_sdist("flash-attn", VERSION, scratch)
    setup, binding = source / "setup.py", source / "csrc/flash_attn/flash_api.cpp"
    listed = re.compile(r'"csrc/flash_attn/src/(\w+\.cu)",')
    setup.write_text(listed.sub(lambda match: match[0] if match[1] in files else "", setup.read_text()))
    binding.write_text(binding.read_text() + _LEFT_OUT + (_KV_CACHE_IS_KEPT if KV_CACHE in files else ""))
    return source
