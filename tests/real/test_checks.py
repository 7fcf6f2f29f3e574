"""For each check on compiled code, a wheel that fails it."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.builds import SMALL_TORCH_CELL, small_torch
from support.commands import run
from support.environments import TRITON
from support.wheels import job_for, target_for, write_wheel

from wheelyard.diagnose.blame import blame
from wheelyard.environments import sandbox
from wheelyard.environments.conda import driver_stubs
from wheelyard.environments.venvs import LocalWheels
from wheelyard.model.errors import CellError, ProgramError
from wheelyard.model.urls import Mirrors
from wheelyard.model.usage import Usage
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.checks import check_contents, gpu_code_of, require_gpu_code
from wheelyard.wheels.imports import check_import

NAME = "demo-1.0+cu130torch2.10-cp312-cp312-manylinux_2_28_x86_64.whl"
USAGE = Usage("demo", import_torch_first=False)
MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", 0, -1};
PyMODINIT_FUNC PyInit__C(void) { %s; return PyModule_Create(&definition); }
"""


@pytest.fixture
def check(context, tmp_path):
    job, context = job_for(SMALL_TORCH_CELL), replace(context, mirrors=Mirrors(**small_torch()["mirrors"]))

    def check(files, usage=USAGE):
        path = write_wheel(tmp_path, NAME, {"demo/__init__.py": ""} | files, requires=["torch==2.10.*"])
        with open_wheel(path) as wheel, context.cache.scratch() as scratch:
            binaries = wheel.binaries(scratch / "binaries")
            check_contents(wheel, binaries, SMALL_TORCH_CELL, job.identity)
            try:
                check_import(wheel, binaries, SMALL_TORCH_CELL, job.target, usage, LocalWheels(), context)
            except ProgramError as error:
                raise blame(error) from None

    return check


def test_a_wheel_may_need_the_gpu_driver(check, library, context):
    code = "int cuInit(), nvmlInit_v2();" + MODULE % "void* volatile used[] = {cuInit, nvmlInit_v2}"
    check({"demo/_C.so": library(code, *driver_stubs(target_for(), context).values())})


def test_a_builders_folder_in_rpath(check, library):
    with pytest.raises(CellError, match="build machine's folder '/opt/toolchain/lib'"):
        check({"demo/lib.so": library("", "-Wl,-rpath,$ORIGIN:/opt/toolchain/lib")})


def test_a_symbol_version_newer_than_manylinux(check, library):
    Path("versions").write_text("GLIBCXX_3.4.30 { global: newer; };")
    library("void newer(void) {}", "-Wl,--version-script=versions,-soname,libstdc++.so.6", name="libnewer.so")
    with pytest.raises(CellError, match=r"needs GLIBCXX_3\.4\.30 of libstdc\+\+\.so\.6"):
        check({"demo/lib.so": library("void newer(void); void use(void) { newer(); }", "-lnewer")})


def test_a_library_that_nothing_declared_supplies(check, library):
    library("void mpi(void) {}", "-Wl,-soname,libmpi.so.40", name="libmpi.so")
    with pytest.raises(CellError, match=r"needs libmpi\.so\.40, which neither"):
        check({"demo/_C.so": library("void mpi(void);" + MODULE % "mpi()", "-lmpi")})


def test_an_undefined_symbol_that_is_never_called_and_whose_error_is_swallowed(check, library):
    swallowing = "try:\n    from . import _C\nexcept ImportError:\n    pass"
    code = "void absent(void); void later(void) { absent(); }" + MODULE % ""
    with pytest.raises(CellError, match="undefined symbol: absent"):
        check({"demo/_C.so": library(code), "demo/__init__.py": swallowing})


def test_an_undefined_symbol_in_a_library_that_import_does_not_load(check, library):
    with pytest.raises(CellError, match="undefined symbol: absent"):
        check({"demo/_C.so": library(MODULE % ""), "demo/ops.so": library("void absent(void); void f() { absent(); }")})


def test_a_symbol_that_only_a_newer_glibc_has(check, library):
    with pytest.raises(CellError, match=r"symbol:? gettid"):
        check({"demo/_C.so": library("int gettid(void);" + MODULE % "gettid()")})


def test_a_module_that_crashes(check, library):
    with pytest.raises(CellError, match="Segmentation fault"):
        check({"demo/_C.so": library(MODULE % "raise(SIGSEGV)", "-include", "signal.h")})


def test_a_python_requirement_that_is_not_declared(check, library):
    with pytest.raises(CellError, match="No module named 'numpy'"):
        check({"demo/_C.so": library(MODULE % ""), "demo/__init__.py": "import numpy"})


def test_the_builders_cuda_loaded_from_python(check, library, tmp_path):
    library("", name="libnvrtc.so.13")
    loading = f"import ctypes; ctypes.CDLL({str(tmp_path / 'libnvrtc.so.13')!r})"
    with pytest.raises(CellError, match="no declared requirement supplies it"):
        check({"demo/_C.so": library(MODULE % ""), "demo/__init__.py": loading})


def test_the_builders_cuda_loaded_from_c(check, library, tmp_path, monkeypatch):
    monkeypatch.setitem(sandbox._SYSTEM, str(tmp_path), "libcudnn.so.9")
    library("", name="libcudnn.so.9")
    code = "#include <dlfcn.h>\n" + MODULE % f'dlopen("{tmp_path}/libcudnn.so.9", RTLD_NOW)'
    with pytest.raises(CellError, match=r"only by loading this machine's own libcudnn\.so\.9"):
        check({"demo/_C.so": library(code, "-ldl")})


def test_the_check_does_what_the_recipe_says_a_user_must_and_no_more(check, library, monkeypatch):
    monkeypatch.setenv("NEEDED", "/")
    demanding = "import os, sys\nassert os.path.isdir(os.environ['NEEDED'])\nassert 'torch' in sys.modules, 'no torch'"
    files = {"demo/_C.so": library(MODULE % ""), "demo/__init__.py": demanding}
    with pytest.raises(CellError, match="KeyError: 'NEEDED'"):
        check(files)
    with pytest.raises(CellError, match="no torch"):
        check(files, replace(USAGE, env={"NEEDED": "{site}/nvidia"}))
    check(files, Usage("demo", env={"NEEDED": "{site}/nvidia"}))


def test_a_wheel_that_lacks_a_gpu_target(toolchain, tmp_path):
    Path("k.cu").write_text("__global__ void k() {}")
    nvcc = [toolchain.prefix / "bin/nvcc", "-ccbin", toolchain.program("g++")]
    run(*nvcc, "-shared", "-Xcompiler=-fPIC", "-arch=sm_80", "k.cu", "-o", "k.so").ok()
    with open_wheel(write_wheel(tmp_path, NAME, {"k.so": Path("k.so").read_bytes()})) as wheel:
        binaries = wheel.binaries(tmp_path / "binaries")
        assert gpu_code_of(binaries).cubins == ("8.0",)
        require_gpu_code(wheel, binaries, ["8.0+PTX"], expected=True)
        with pytest.raises(CellError, match=r"no code for GPU target 9\.0, only for 8\.0"):
            require_gpu_code(wheel, binaries, ["8.0", "9.0"], expected=True)


def test_variants_that_cannot_share_a_process_are_each_imported_alone(check, library):
    code = "#include <stdlib.h>\n" + MODULE % 'if (getenv("TAKEN")) abort(); setenv("TAKEN", "1", 1)'
    check({"demo/cpu/_C.so": library(code), "demo/cuda/_C.so": library(code)})


def test_a_wheel_is_not_refused_because_triton_asks_for_a_driver_but_is_for_what_comes_after(check, library):
    files = TRITON | {"demo/_C.so": library(MODULE % "")}
    check(files | {"demo/__init__.py": "import triton; triton.autotune()"})
    with pytest.raises(CellError, match="lost_module"):
        check(files | {"demo/__init__.py": "import triton; triton.autotune(); import lost_module"})
