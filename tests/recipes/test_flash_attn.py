"""The flash-attn recipe against the real sdists and the real torches. No GPU is needed."""

from pathlib import Path

import pytest
from support.builds import python_prefix
from support.commands import REPOSITORY, run
from support.wheels import cell_with, target_for
from uv import find_uv_bin

from wheelyard.config.recipe_book import RecipeBook
from wheelyard.environments.toolchains import toolchain_for
from wheelyard.environments.torches import TorchEnvironment, torch_releases
from wheelyard.environments.venvs import LocalWheels
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.usage import Usage
from wheelyard.sources.downloads import download
from wheelyard.sources.git import apply_patch
from wheelyard.sources.sdists import find_sdist, unpack
from wheelyard.trees.fetching import content_digest

RULES = RecipeBook().rules_for("flash-attn")
PATCHED = ["2.6.3", "2.7.4.post1", "2.8.3", "2.8.3.post1", "2.8.3.post2"]
# torch's struct is built over bytes that are not zero, so a copy that took its padding for data would show.
PROGRAM = """
#include <cstdio>
#include <cstring>
#include "torch_free_binding.h"

template <typename... Arguments> void show(Arguments... arguments) {
    alignas(at::PhiloxCudaState) unsigned char memory[sizeof(at::PhiloxCudaState)];
    memset(memory, 0xff, sizeof memory);
    auto [seed, offset] = torch_free::seed_and_offset(
        torch_free::philox_state_from(*new (memory) at::PhiloxCudaState(arguments...)));
    printf("%lu %lu\\n", seed, offset);
}

int main() {
    printf("%zu\\n", sizeof(at::PhiloxCudaState::offset_intragraph_));
    show(uint64_t{1} << 40, uint64_t{1} << 41);
    int64_t seed = int64_t{1} << 42, offset = int64_t{1} << 43;
    show(&seed, &offset, 0xfffffff0u);
}
"""


def patched_source(version, context):
    tree = Path("source").absolute()
    unpack(download(find_sdist(SdistSource(), "flash-attn", version, context.mirrors), context), tree)
    recipe = RULES.recipe_for({"version": version})
    for patch in (*recipe.patches, *recipe.optional_patches):
        apply_patch(patch.name, REPOSITORY / "recipes/flash-attn" / patch.name, tree, context)
    return tree


@pytest.mark.parametrize("version", PATCHED)
def test_the_patches_apply_and_leave_no_torch_in_the_kernels(version, context):
    tree = patched_source(version, context)
    assert content_digest(tree) in RULES.recipe_for({"version": version}).checked_on
    including = run("grep", "-rlE", r'#include [<"](ATen|c10|torch/|philox_unpack)', tree / "csrc/flash_attn/src")
    assert {Path(name).name for name in including.stdout.splitlines()} <= {"philox_unpack.cuh"}  # no longer included


@pytest.mark.parametrize(
    ("version", "torch", "cuda"),
    [
        ("2.6.3", "2.4", "12.1"),
        ("2.7.4.post1", "2.8", "12.8"),
        ("2.8.3", "2.4", "12.1"),
        ("2.8.3.post2", "2.15", "13.2"),
    ],
)
def test_the_patched_binding_compiles_with_the_oldest_and_newest_torch(version, torch, cuda, context):
    tree, cell = patched_source(version, context), cell_with(torch=torch, cuda=cuda)
    target = target_for(cell)
    toolchain, release = toolchain_for(target, context), torch_releases(target, cell, context)[0]
    with context.cache.scratch() as scratch:
        environment = TorchEnvironment(
            scratch / "env", target, cell, "flash-attn", release, Usage(""), LocalWheels(), context
        )
        environment.install("installing torch", [])
        site = environment.venv.site_packages
        folders = [tree / "csrc" / name for name in ("flash_attn", "flash_attn/src", "cutlass/include")]
        folders += [site / "torch/include", site / "torch/include/torch/csrc/api/include"]
        folders += [*toolchain.prefix.glob("targets/*/include"), *toolchain.prefix.glob("targets/*/include/cccl")]
        folders += [*site.glob("nvidia/*/include"), python_prefix("3.12", context) / "include/python3.12"]
        flags = [f"-std=c++{target.cxx_standard}", "-DTORCH_EXTENSION_NAME=a", *(f"-I{folder}" for folder in folders)]
        run(toolchain.program("g++"), "-fsyntax-only", *flags, tree / "csrc/flash_attn/flash_api.cpp").ok()


@pytest.mark.parametrize(("torch", "offset_size"), [("2.9.1", 4), ("2.11.0", 8), ("2.15.0", 8)])
def test_the_binding_copies_the_random_state_whatever_its_layout(torch, offset_size, tmp_path, toolchain, context):
    apply_patch("headers", REPOSITORY / "recipes/flash-attn/torch-free-headers.patch", tmp_path, context)
    Path("main.cpp").write_text(PROGRAM)
    with context.cache.scratch() as site:
        install = ["pip", "install", "--no-deps", "--python-version=3.12", "--target", site, f"torch=={torch}"]
        run(find_uv_bin(), *install, "--cache-dir", context.cache.root / "uv").ok()
        folders = ["csrc/flash_attn", "csrc/flash_attn/src", site / "torch/include"]
        folders += toolchain.prefix.glob("targets/*/include")
        flags = ["-std=c++20", "-ffunction-sections", "-Wl,--gc-sections", *(f"-I{folder}" for folder in folders)]
        run(toolchain.program("g++"), *flags, "main.cpp", "-o", "main").ok()
    expected = [offset_size, 2**40, 2**41, 2**42, 2**43 + 0xFFFFFFF0]
    assert list(map(int, run("./main").ok().stdout.split())) == expected
