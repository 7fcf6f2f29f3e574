"""flash-attn's probe, and a few of its real files with all their variants, beside upstream's own command."""

import json
import os
import random
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from support.builds import torch_setup, write_matrix
from support.commands import REPOSITORY, run, write_files
from support.wheels import job_for

from benchmarks.builds import CONTEXT, CUDA, TORCH, download_for, our_build, pip_wheel, unpacked_sdist
from benchmarks.measuring import WHEELYARD, measure
from wheelyard.config.recipe_book import RecipeBook
from wheelyard.jobs.sources import FolderSource
from wheelyard.sources.folders import folder_digest
from wheelyard.trees.kernels import kernels_of

VERSION = "2.8.3"
FORWARD, BACKWARD, KV_CACHE = (f"flash_{kind}_hdim64_fp16_causal_sm80.cu" for kind in ("fwd", "bwd", "fwd_split"))
WHEELS_FOR_A_GPU = REPOSITORY / ".nox/flash-attn"
_REQUIRES = ["einops", "psutil", "ninja"]
_FORCE_BUILD = {"FLASH_ATTENTION_FORCE_BUILD": "TRUE"}
_FEWER_VARIANTS = [f"-DFLASHATTENTION_DISABLE_{name}" for name in ("ALIBI", "SOFTCAP", "LOCAL", "UNEVEN_K", "DROPOUT")]
_KERNEL_FILE = re.compile(r'"csrc/flash_attn/src/(flash_(\w+)_hdim(\d+)_(fp16|bf16)(_causal)?_sm80\.cu)",')
_BYTES_OF_A_KERNEL_FILE = 423_000  # a forward file's compressed machine code for 9.0
_BINDING = '"csrc/flash_attn/flash_api.cpp",'
_FUNCTIONS = {"fwd": "run_mha_fwd_", "bwd": "run_mha_bwd_", "fwd_split": "run_mha_fwd_splitkv_dispatch"}
_TYPES = {"fp16": "cutlass::half_t", "bf16": "cutlass::bfloat16_t"}
_LEFT_OUT = """
#include <stdexcept>
struct CUstream_st;
namespace cutlass { struct half_t; struct bfloat16_t; }
namespace flash { struct Flash_fwd_params; struct Flash_bwd_params; }
#define LEFT_OUT(name, Params, ...) namespace flash { \\
    template <typename, int, bool> void name(Params &, CUstream_st *); \\
    template <> void name<__VA_ARGS__>(Params &, CUstream_st *) { throw std::runtime_error("left out"); } }
"""


def probe(scratch: Path) -> dict[str, bool]:
    """The baseline is the least that any torch extension costs: one file that includes torch's headers."""
    matrix = write_matrix(scratch, {"flash-attn": {"versions": VERSION}}, torch=TORCH, cuda=CUDA)
    for title in ("with the downloads", "with those cached"):
        env = os.environ | {"WHEELYARD_COMPILER_CACHE": str(scratch / title)}
        ours = measure(*WHEELYARD, "build", "--probe", "--matrix", matrix, "--out", scratch / "built", env=env)
        print(f"  wheelyard build --probe, {title}: {ours}")
    code = "#include <torch/extension.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {}"
    pip_wheel(write_files(scratch / "empty", {"empty.cpp": code, "setup.py": torch_setup(["empty.cpp"])}), {})
    return {f"at most 90 s of CPU: {ours.cpu:.0f}": ours.cpu <= 90}


def four_targets_and_a_second_torch(scratch: Path) -> dict[str, bool]:
    download_for(["3.12"], _REQUIRES)
    source = _cut_down_to([FORWARD, FORWARD.replace("fp16", "bf16")], scratch)
    package = _package_for(source, scratch) | {"gpus": ["8.0", "9.0", "10.0", "12.0"]}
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
    ours = our_build({"flash-attn": _package_for(source, scratch)}, ["3.12"], scratch)
    shutil.rmtree(WHEELS_FOR_A_GPU, ignore_errors=True)
    WHEELS_FOR_A_GPU.mkdir(parents=True)
    shutil.copy(next(scratch.glob("built/*.whl")), WHEELS_FOR_A_GPU)
    pips = pip_wheel(source, _FORCE_BUILD | {"FLASH_ATTN_CUDA_ARCHS": "90"}, _REQUIRES, keep_in=WHEELS_FOR_A_GPU)
    print(f"  the two wheels are in {WHEELS_FOR_A_GPU}")
    return {f"one target costs no more than upstream's: {ours.cpu / pips.cpu:.0%}": ours.cpu <= pips.cpu}


def versions(scratch: Path) -> dict[str, bool]:
    """Six real files with fewer variants."""
    files = [name.replace("fp16", dtype) for name in (FORWARD, BACKWARD, KV_CACHE) for dtype in _TYPES]
    download_for(["3.12"], _REQUIRES)
    package = {"patches": [_as_patch(_cut_down_to(files, scratch), scratch)], "nvcc_flags": _FEWER_VARIANTS}
    _costs_on_a_new_machine(package | {"versions": VERSION}, ["3.12"], scratch)
    (later,) = _costs_on_a_new_machine(package | {"versions": f"{VERSION}.post2"}, ["3.12"], scratch)
    compiled = later["cuda_files_compiled"]
    return {f"post2 compiles only its two backward files: {compiled}": compiled == 2}


def _costs_on_a_new_machine(package: dict, pythons: list[str], scratch: Path) -> list[dict]:
    """Builds and publishes, with the store's objects and an empty compiler cache."""
    print(f"  {package['versions']} for torch {package.get('torch', TORCH)}")
    for folder in ("objects", "built"):
        shutil.rmtree(scratch / folder, ignore_errors=True)
    ours = our_build({"flash-attn": package}, pythons, scratch)
    measure(*WHEELYARD, "publish", scratch / "built", "--matrix", scratch / "matrix.yaml")
    return [wheel["cost"] for wheel in json.loads(ours.stdout)["built"]]


def _as_patch(edited: Path, scratch: Path) -> str:
    """Returns a patch that makes the same edits, so that the source is still the index's."""
    edited.rename(scratch / "b")
    unpacked_sdist("flash-attn", VERSION, scratch).rename(scratch / "a")
    (patch := scratch / "edits.patch").write_text(run("diff", "-ruN", "a", "b", cwd=scratch).stdout)
    return str(patch)


def patch_without_kernels(scratch: Path) -> str:
    """Leaves all 72 files their real headers, and gives them random data of the same size in place of their kernels."""
    source = unpacked_sdist("flash-attn", VERSION, scratch)
    folder = source / "csrc/flash_attn/src"
    data = "".join(f"\\{byte:o}" for byte in random.Random(0).randbytes(_BYTES_OF_A_KERNEL_FILE))
    (folder / "data.h").write_text(f'static __device__ __attribute__((used)) const char data[] = "{data}";\n')
    for path in folder.glob("flash_*_sm80.cu"):
        code = re.sub(r"run_mha_.wd_hdim\d+<.*;", "", path.read_text())
        path.write_text(re.sub(r"template void (.*);", r"template<> void \1 {}", code) + '\n#include "data.h"\n')
    return _as_patch(source, scratch)


def _package_for(source: Path, scratch: Path) -> dict[str, object]:
    """Its kernels are some of those for which the recipe's claims were checked."""
    recipe = RecipeBook().rules_for("flash-attn").recipe_for({"version": VERSION})
    folder = FolderSource(str(source), digest=folder_digest(source))
    job = replace(job_for(source=folder), recipe=recipe)
    digest = kernels_of(job, CONTEXT).digest
    return {"versions": VERSION, "source": {"path": str(source)}, "checked_on": digest}


def _cut_down_to(files: Sequence[str], scratch: Path) -> Path:
    """The function of each kernel file that is left out is replaced by one that throws."""
    source = unpacked_sdist("flash-attn", VERSION, scratch)
    setup, lines = source / "setup.py", [_LEFT_OUT]
    for file, kind, size, dtype, causal in _KERNEL_FILE.findall(setup.read_text()):
        if file not in files:
            arguments = f"{_TYPES[dtype]}, {size}, {str(bool(causal)).lower()}"
            lines.append(f"LEFT_OUT({_FUNCTIONS[kind]}, Flash_{kind[:3]}_params, {arguments})")
    (source / "csrc/left_out.cpp").write_text("\n".join(lines) + "\n")
    kept = _KERNEL_FILE.sub(lambda match: match[0] if match[1] in files else "", setup.read_text())
    setup.write_text(kept.replace(_BINDING, f'{_BINDING} "csrc/left_out.cpp",'))
    return source
