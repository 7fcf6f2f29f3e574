"""A stale object is the worst fault that we can have. Each change here must recompile, and nothing else may."""

import shutil
from dataclasses import replace

import pytest
from support.builds import nvcc_setup, python_prefix, torch_setup
from support.commands import write_files
from support.wheels import job_for

from wheelyard.builder.sources import prepare_source
from wheelyard.builder.workspace import Launch, Workspace, build_variables
from wheelyard.environments.venvs import Venv
from wheelyard.launcher.state import Journal
from wheelyard.model.locations import FolderSource
from wheelyard.model.text import GB
from wheelyard.system.resources import Limits
from wheelyard.upstream.folders import folder_digest
from wheelyard.upstream.indexes import pypi_url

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

    def __init__(self, folder, builder, toolchain, context):
        self.project, self.toolchain = folder / "project", toolchain
        self.requirements = ["setuptools"] if builder == "plain" else ["setuptools", "torch==2.11.0"]
        self.context = replace(context, cache=replace(context.cache, objects=folder / "objects"))
        before = """import os; os.environ["CXXFLAGS"] += " -isystem vendor" """
        flags = 'extra_compile_args=["-isystem", os.path.abspath("vendor")]'
        setup = torch_setup(sorted(SOURCES), ninja=builder == "ninja", options=flags, before="import os")
        if builder == "plain":
            setup = nvcc_setup(sorted(SOURCES), before=before)
        write_files(self.project, ORIGINAL | {"setup.py": setup})

    def __call__(self, *, python="3.12", torch="2.11.0", toolchain=None, **recipe):
        """Returns the files that were compiled."""
        context = self.context
        source = FolderSource(str(self.project), digest=folder_digest(self.project))
        job = job_for(gpus=("8.0", "9.0"), source=source, recipe=recipe)
        with context.cache.scratch() as root:
            prefix = python_prefix(python, context)
            venv = Venv.create(root / "env", prefix / "bin/python", context)
            venv.install("installing", self.requirements, [pypi_url(context.mirrors)], context)
            if "torch==2.11.0" in self.requirements:
                venv.share_bytecode(context.cache)
            tree = prepare_source(job, root / "src", context)
            workspace = Workspace(root, job, toolchain or self.toolchain, prefix, venv, tree)
            workspace.lay_out(torch, Launch(Limits(2, 16 * GB)), context.cache)
            command = [venv.python, "setup.py", "build_ext", "--inplace"]
            context.run("compiling", command, env=build_variables(workspace, 2), cwd=tree.root)
            self.library = next(tree.root.glob("*.so")).read_bytes()
            entries = Journal(workspace.state).entries()
        assert {entry.text for entry in entries if entry.kind in {"compiled", "cached"}} == SOURCES
        return {entry.text for entry in entries if entry.kind == "compiled"}


@pytest.mark.parametrize("builder", ["ninja", "no-ninja"])
def test_under_torchs_builder_another_python_compiles_only_what_a_header_changed(builder, tmp_path, toolchain, context):
    """One header has host-only code, one has code for one target, and one is a system header."""
    compiled = Compiler(tmp_path, builder, toolchain, context)
    assert compiled() == SOURCES
    write_files(compiled.project, CHANGED)
    assert compiled(python="3.11") == SOURCES - UNCHANGED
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
    assert compiled(cxx_flags=("-DNEW",), env={"NVCC_APPEND_FLAGS": "-DNEW"}) == SOURCES


def test_another_torch(compiled):
    assert compiled(torch="2.11.1") == SOURCES


def test_another_part_of_the_toolchain(compiled, toolchain):
    packages = {**toolchain.environment.packages, "linux-64/cuda-nvvm-tools-13.0.99-0.conda": "0" * 64}
    assert (
        compiled(toolchain=replace(toolchain, environment=replace(toolchain.environment, packages=packages))) == SOURCES
    )
