"""A stale object is the worst fault that we can have. Each change here must recompile, and nothing else may."""

import shutil
from dataclasses import replace

import pytest
from support.builds import nvcc_setup, python_prefix, torch_setup
from support.commands import write_files
from support.wheels import job_for

from wheelyard.builder.compiler_cache import ObjectExchange
from wheelyard.builder.sources import prepare_source
from wheelyard.builder.workspace import Launch, WholeBuild, Workspace, build_variables
from wheelyard.environments.venvs import Venv
from wheelyard.jobs.sources import FolderSource
from wheelyard.launcher.state import Journal
from wheelyard.model.text import GB
from wheelyard.sources.folders import folder_digest
from wheelyard.sources.indexes import pypi_url
from wheelyard.system.resources import Limits
from wheelyard.trees.fetching import content_digest
from wheelyard.wheels.built import BuiltFolder

ORIGINAL = {
    "host.cu": '#include "host.h"\nconst char* host = HOST;',
    "host.h": '#ifndef __CUDA_ARCH__\n#define HOST "host one"\n#else\n#define HOST ""\n#endif',
    "target.cu": '#include <cstdio>\n__global__ void say() {\n#if __CUDA_ARCH__ == 900\n#include "hopper.h"\n#endif\n}',
    "hopper.h": 'printf("hopper one");',
    "system.cpp": "#include <vendored.h>\nconst char* vendored = VENDORED;",
    "vendor/vendored.h": '#define VENDORED "system one"',
    "same.cpp": 'const char* same = "same";',
    "kept.cu": "__global__ void kept() {}",
}
CHANGED = {name: ORIGINAL[name].replace(" one", " two") for name in ("host.h", "hopper.h", "vendor/vendored.h")}
UNCHANGED = {"same.cpp", "kept.cu"}
SOURCES = {"host.cu", "target.cu", "system.cpp", *UNCHANGED}


class Compiler:
    """Runs setup.py in a real workspace, without the repair and checks that these tests do not need."""

    def __init__(self, folder, builder, toolchain, context, files=ORIGINAL):
        self.sources = {name for name in files if name.endswith((".cu", ".cpp"))}
        self.project, self.toolchain = folder / "project", toolchain
        self.requirements = ["setuptools"] if builder == "plain" else ["setuptools", "torch==2.11.0"]
        self.context = replace(context, cache=replace(context.cache, objects=folder / "objects"))
        before = """import os; os.environ["CXXFLAGS"] += " -isystem vendor" """
        flags = 'extra_compile_args=["-isystem", os.path.abspath("vendor")]'
        setup = torch_setup(sorted(self.sources), ninja=builder == "ninja", options=flags, before="import os")
        if builder == "plain":
            setup = nvcc_setup(sorted(self.sources), before=before)
        write_files(self.project, files | {"setup.py": setup})

    def __call__(self, *, python="3.12", torch="2.11.0", toolchain=None, site=(), gpus=("8.0", "9.0"), **recipe):
        """Returns the files that were compiled. `site` has more files for site-packages."""
        context = self.context
        source = FolderSource(str(self.project), digest=folder_digest(self.project))
        job = job_for(gpus=gpus, source=source, recipe={"checked_on": (content_digest(self.project),)} | recipe)
        objects = ObjectExchange(job, BuiltFolder(self.project.with_name("out")), context)
        objects.folder = context.cache.projects / "shared-by-copies"
        with context.cache.scratch() as scratch:
            prefix = python_prefix(python, context)
            venv = Venv.create(scratch / "env", prefix / "bin/python", context)
            venv.install("installing", self.requirements, [pypi_url(context.mirrors)], context)
            write_files(venv.site_packages, dict(site))
            Workspace.root_in(scratch).mkdir()
            tree = prepare_source(job, Workspace.root_in(scratch) / "src", context)
            launch = Launch(Limits(2, 16 * GB), WholeBuild())
            workspace = Workspace(scratch, job, toolchain or self.toolchain, prefix, venv, tree, launch, objects)
            workspace.lay_out(torch)
            command = [venv.python, "setup.py", "build_ext", "--inplace"]
            workspace.sandbox.run("compiling", command, context, env=build_variables(workspace, 2), cwd=tree.root)
            self.library = next(tree.root.glob("*.so")).read_bytes()
            entries = Journal(workspace.state).entries()
            objects.keep_objects(entries, workspace.root)
            objects.keep_notes(workspace.root)
        assert {entry.text for entry in entries if entry.kind in {"compiled", "cached"}} == self.sources
        return {entry.text for entry in entries if entry.kind == "compiled"}


@pytest.mark.parametrize("builder", ["ninja", "no-ninja"])
def test_under_torchs_builder_another_python_compiles_only_what_a_header_changed(builder, tmp_path, toolchain, context):
    """One header has host-only code, one has code for one target, and one is a system header."""
    compiled = Compiler(tmp_path, builder, toolchain, context)
    readable = ("--no-compress",)  # so that the texts can be found in the machine code
    assert compiled(nvcc_flags=readable) == SOURCES
    write_files(compiled.project, CHANGED)
    assert compiled(python="3.11", nvcc_flags=readable) == SOURCES - UNCHANGED
    for text in (b"host two", b"hopper two", b"system two"):
        assert text in compiled.library


@pytest.fixture(scope="module")
def warm(tmp_path_factory, toolchain, context):
    folder = tmp_path_factory.mktemp("warm")
    assert Compiler(folder, "plain", toolchain, context)() == SOURCES
    return folder


@pytest.fixture
def compiled(warm, tmp_path, toolchain, context):
    shutil.copytree(warm / "objects", tmp_path / "objects")
    return Compiler(tmp_path, "plain", toolchain, context)


def test_another_python_and_a_changed_readme_compile_nothing(compiled):
    write_files(compiled.project, {"README.md": "new"})
    assert compiled(python="3.11") == set()


def test_a_flag_and_nvcc_append_flags(compiled):
    assert compiled(cxx_flags=("-ffast-math",), env={"NVCC_APPEND_FLAGS": "--use_fast_math"}) == SOURCES


def test_another_part_of_the_toolchain(compiled, toolchain):
    packages = {**toolchain.environment.packages, "linux-64/cuda-nvvm-tools-13.0.99-0.conda": "0" * 64}
    assert (
        compiled(toolchain=replace(toolchain, environment=replace(toolchain.environment, packages=packages))) == SOURCES
    )


# Each file depends on torch in one way, or in none.
BESIDE_TORCH = {
    "free.cu": "#include <string>\n__global__ void untouched() {}",
    "includes.cu": "#include <torch/version.h>\n__global__ void includes() {}",
    "asks.cu": "__global__ void asks() {\n#if __CUDA_ARCH__ && __has_include(<torch/new.h>)\n__trap();\n#endif\n}",
    "macro.cpp": "#ifdef PYBIND11_BUILD_ABI\nint with_abi;\n#endif",
    "hidden.cpp": "#include <vendored.h>\nint vendored = VENDORED;",
    "vendor/vendored.h": "#define VENDORED 1",
}
TORCH_FILES = {"torch/include/torch/version.h": "#define TORCH_VERSION_MAJOR 2"}


class CompilerBesideTorch(Compiler):
    def __init__(self, folder, toolchain, context):
        super().__init__(folder, "plain", toolchain, context, BESIDE_TORCH)

    def __call__(self, flags="-std=c++17", headers=(), **options):
        env = dict.fromkeys(["CXXFLAGS", "NVCC_APPEND_FLAGS"], f"-I../site/torch/include {flags}")
        site = TORCH_FILES | {f"torch/include/{name}": text for name, text in dict(headers).items()}
        return super().__call__(site=site, env=env, gpus=("9.0",), **options)


@pytest.fixture(scope="module")
def warm_beside_torch(tmp_path_factory, toolchain, context):
    folder = tmp_path_factory.mktemp("warm")
    compiled = CompilerBesideTorch(folder, toolchain, context)
    assert compiled() == compiled.sources
    return folder


@pytest.fixture
def beside_torch(warm_beside_torch, tmp_path, toolchain, context):
    shutil.copytree(warm_beside_torch / "objects", tmp_path / "objects")
    return CompilerBesideTorch(tmp_path, toolchain, context)


def test_another_torch_compiles_the_files_that_include_it_or_use_a_macro_that_differs(beside_torch):
    assert beside_torch("-std=c++17 -DPYBIND11_BUILD_ABI=1", torch="2.11.1") == {"includes.cu", "macro.cpp"}


def test_a_new_header_that_one_targets_pass_only_asks_for_or_that_hides_another(beside_torch):
    """All else is the same, so this also tests the launcher's memory of what each file read."""
    assert beside_torch(headers={"torch/new.h": "", "vendored.h": "#define VENDORED 2"}) == {"asks.cu", "hidden.cpp"}


@pytest.mark.parametrize("flags", ["-std=c++20", "-std=c++17 -D_GLIBCXX_USE_CXX11_ABI=0"])
def test_the_standard_and_the_abi_always_count(beside_torch, flags):
    assert beside_torch(flags) == beside_torch.sources


def test_a_recipe_fixes_both_but_only_for_kernels_that_see_no_torch(beside_torch):
    beside_torch(torch_free_kernels=True)
    compiled = beside_torch("-std=c++20 -D_GLIBCXX_USE_CXX11_ABI=0", torch_free_kernels=True)
    assert compiled == {"includes.cu", "macro.cpp", "hidden.cpp"}


def test_a_file_that_reads_what_the_preprocessor_does_not_see_is_never_cached(tmp_path, toolchain, context):
    files = {"embeds.cpp": 'asm(".section .rodata\\n.incbin \\"data.bin\\"\\n.text");', "data.bin": "data one"}
    compiled = Compiler(tmp_path, "plain", toolchain, context, files)
    assert compiled() == {"embeds.cpp"}
    write_files(compiled.project, {"data.bin": "data two"})
    assert compiled() == {"embeds.cpp"}
    assert b"data two" in compiled.library
