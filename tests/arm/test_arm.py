"""A real Arm CUDA wheel through repair, the checks, publishing and `install`, with PyPI's Arm torch under qemu.

wheelyard itself runs natively, and only the Arm Python is emulated. Unlike on an Arm machine, the wheel is
cross-compiled, and the import has no stub of the driver. qemu is called directly, so the kernel needs no setting.
"""

import shutil
from pathlib import Path

import pytest
from support.commands import run, wheelyard, write_files
from support.real_fixtures import context, toolchain  # noqa: F401
from support.servers import serving_plainly
from support.stores import publish
from support.wheels import cell_with, job_for, write_wheel

from wheelyard.builder.cell_work import JobInputs, JobWork
from wheelyard.environments import torches
from wheelyard.environments.conda import CondaEnvironment, conda_environment, conda_programs
from wheelyard.environments.venvs import LocalWheels, Venv
from wheelyard.sources.indexes import pypi_url
from wheelyard.supply.job_runner import supply_job
from wheelyard.system.resources import limits_of
from wheelyard.wheels import imports, repair
from wheelyard.wheels.built import BuiltFolder
from wheelyard.wheels.recording import SuppliedWheel, contents_check, gpu_code_check

# ruff: noqa: F811 (the fixtures are imported)
CELL = cell_with(python="3.12", torch="2.11", cuda="13.0", arch="aarch64")
CROSS_TOOLS = ("qemu-execve-aarch64", "gxx_impl_linux-aarch64=14", "sysroot_linux-aarch64=2.28")
STATIC_LIBSTDCXX = "-static-libstdc++"  # this gcc's shared one is newer than manylinux_2_28 allows
MODULE = "demo/_C.cpython-312-aarch64-linux-gnu.so"
SOURCES = {
    "kernel.cu": """
        __global__ void twice(float* values) { values[threadIdx.x] *= 2; }
        void launch(float* values, int count, void* stream) { twice<<<1, count, 0, (cudaStream_t)stream>>>(values); }
    """,
    "binding.cpp": """
        #include <Python.h>
        #include <ATen/core/Tensor.h>
        #include <c10/cuda/CUDAStream.h>
        #include <torch/library.h>

        void launch(float* values, int count, void* stream);

        at::Tensor twice(const at::Tensor& values) {
            if (!values.is_cuda()) return values.mul(2);
            auto result = values.clone();
            launch(result.data_ptr<float>(), result.numel(), c10::cuda::getCurrentCUDAStream());
            return result;
        }
        TORCH_LIBRARY(demo, library) { library.def("twice", &twice); }

        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1};
        PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
    """,
    "absent_symbol.cpp": "namespace c10 { void absent(); } void caller() { c10::absent(); }",
}
USE = "import platform, torch, demo; print(platform.machine(), torch.ops.demo.twice(torch.tensor([21.0])).item())"


@pytest.fixture(scope="module")
def scratch(context):
    with context.cache.scratch() as folder:
        yield folder


@pytest.fixture(scope="module")
def cross_tools(context):
    return conda_programs("arm-cross-tools", CROSS_TOOLS, context)


@pytest.fixture(scope="module")
def arm_python(cross_tools, scratch, context):
    """A copy of the cell's real Python, which starts under qemu with glibc 2.28. The sandbox sees only its prefix."""
    spec = job_for(CELL).target.python(CELL.python)
    prefix = scratch / "python"
    shutil.copytree(conda_environment(spec, context).prefix, prefix, symlinks=True)
    shutil.copytree(cross_tools.parent / "aarch64-conda-linux-gnu/sysroot/lib64", prefix / "lib/sysroot/lib64", True)
    (prefix / "lib/sysroot/lib").symlink_to("lib64")
    shutil.copytree(cross_tools.parent / "lib", prefix / "lib/qemu/lib", True, shutil.ignore_patterns("gcc", "python*"))
    (prefix / "lib/qemu/bin").mkdir()
    qemu = shutil.copy(cross_tools / "qemu-execve-aarch64", prefix / "lib/qemu/bin")
    launcher = prefix / "bin/python3.12"
    real = launcher.rename(prefix / "bin/python-for-arm")
    launcher.write_text(f'#!/bin/sh\nexec "{qemu}" -L "{prefix}/lib/sysroot" -0 "$0" "{real}" "$@"\n')
    launcher.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torches, "conda_environment", lambda *_: CondaEnvironment(prefix, spec.packages))
        patch.setattr(imports, "driver_stubs", lambda *_: {})
        yield prefix


@pytest.fixture(scope="module")
def arm_auditwheel(scratch):
    """auditwheel takes only this machine's policies, so a module in the returned folder tells it that this is Arm."""
    folder = scratch / "auditwheel"
    write_files(folder, {"sitecustomize.py": "import platform; platform.machine = lambda: 'aarch64'"})
    variables = repair.own_python_variables()
    variables["PYTHONPATH"] = f"{folder}:{variables.get('PYTHONPATH', '')}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repair, "own_python_variables", lambda: variables)
        yield folder


@pytest.fixture(scope="module")
def venv_with_torch(arm_python, scratch, context):
    def create(name):
        venv = Venv.create(scratch / name, arm_python / "bin/python", context)
        venv.install("installing torch", ["torch==2.11.0", "pip"], [pypi_url(context.mirrors)], context)
        run(venv.python, "-c", "import torch").ok()  # without its bytecode, each import would take a minute
        return venv

    return create


@pytest.fixture(scope="module")
def supply(cross_tools, toolchain, arm_python, arm_auditwheel, venv_with_torch, scratch, context):
    """Returns a function that links the extension with more arguments, and takes its wheel through a job's steps."""
    venv = venv_with_torch("build-env")
    site, work_folder = venv.site_packages, scratch / "objects"
    compiler = cross_tools / "aarch64-conda-linux-gnu-g++"
    write_files(work_folder, SOURCES)
    nvcc = [toolchain.prefix / "bin/nvcc", "-ccbin", compiler, "--target-directory", "x86_64-linux"]
    run(*nvcc, "-c", "-Xcompiler=-fPIC", "-arch=sm_90", "kernel.cu", cwd=work_folder).ok()
    headers = [site / "torch/include", arm_python / "include/python3.12", toolchain.cuda_target / "include"]
    files = [name for name in SOURCES if name.endswith(".cpp")]
    run(compiler, "-c", "-O2", "-fPIC", "-std=c++17", *(f"-I{path}" for path in headers), *files, cwd=work_folder).ok()
    libraries = [site / f"torch/lib/lib{name}.so" for name in ("c10", "c10_cuda", "torch_cpu")]
    libraries.append(site / "nvidia/cu13/lib/libcudart.so.13")

    def supply(*link_arguments, gpus=("9.0",)):
        library = Path("extension.so").absolute()
        inputs = ["kernel.o", "binding.o", *link_arguments, *libraries]
        run(compiler, "-shared", *inputs, "-o", library, cwd=work_folder).ok()
        members = {"demo/__init__.py": "from demo import _C\n", MODULE: library.read_bytes()}
        raw = write_wheel("raw", "demo-1.0-cp312-cp312-linux_aarch64.whl", members).absolute()
        job = job_for(CELL, gpus=gpus)

        def cross_compiled(work):
            folder = Path("repair").absolute()
            path, identity = repair.repair(raw, job, CELL, venv, print, [arm_auditwheel], folder, work.context)
            checks = [contents_check(CELL, identity), gpu_code_check(gpus, True), work.import_check(LocalWheels())]
            return work.accept(
                SuppliedWheel(file=path, cell=CELL, inputs=job.inputs, usage=job.recipe.usage, source={}, checks=checks)
            )

        out = BuiltFolder(Path("built").absolute())
        (outcome,) = supply_job(JobWork(job, JobInputs(), out, limits_of(None, None), context, print), [cross_compiled])
        return outcome

    return supply


def test_a_good_wheel_is_published_and_installed_and_runs(supply, venv_with_torch):
    outcome = supply(STATIC_LIBSTDCXX)
    assert outcome.error is None
    record = outcome.wheel
    assert record.filename == "demo-1.0+cu130torch2.11-cp312-cp312-manylinux_2_28_aarch64.whl"
    assert record.gpu_code.cubins == ("9.0",)
    assert {"import", "symbols", "gpu-code"} <= set(record.checks)
    publish(Path("built"), [job_for(CELL)], "store")
    wheelyard("audit", "--deep", "--store=store").ok()

    python = venv_with_torch("users-env").python
    with serving_plainly(Path("store")) as url:
        wheelyard("install", "demo", "--index", url, "--python", python, "--gpu=H100").ok()
        assert run(python, "-c", USE).ok().stdout == "aarch64 42.0\n"
        run(python, "-m", "pip", "uninstall", "--yes", "demo").ok()
        run(python, "-m", "pip", "install", "demo", "--no-deps", "--index-url", f"{url}/cu130/torch2.11/simple/").ok()
        run(python, "-c", "import demo").ok()  # by its RPATH alone, with no torch loaded first


@pytest.mark.parametrize(
    ("link_arguments", "gpus", "reason"),
    [
        ([STATIC_LIBSTDCXX, "absent_symbol.o"], ("9.0",), "absent"),
        ([], ("9.0",), "newer than manylinux_2_28 allows"),
        ([STATIC_LIBSTDCXX], ("8.0", "9.0"), "no code for GPU target 8.0"),
    ],
)
def test_a_bad_wheel_is_refused(supply, link_arguments, gpus, reason):
    assert reason in supply(*link_arguments, gpus=gpus).error
