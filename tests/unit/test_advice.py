"""The errors are those of real packages."""

import pytest
from support.commands import write_files

from wheelyard.builder.advice import SetupScript, Stage, advice_for
from wheelyard.model.errors import CellError, MachineError
from wheelyard.sources.facts import facts_of_folder

SETUP = """
    FORCE_BUILD = os.getenv("HADAMARD_FORCE_BUILD", "FALSE") == "TRUE"
    if os.environ.get('TLA_BUILD_CUDA') != "1" or not torch.cuda.is_available() or os.environ["HOME"]:
"""


@pytest.mark.parametrize(
    ("stage", "error", "key"),
    [
        (Stage.COMPILING, "ModuleNotFoundError: No module named 'Cython'", "`build_requires:`"),
        (Stage.COMPILING, "a.cpp:3:10: fatal error: Eigen/Dense.h: No such file or directory", "`conda_requires:`"),
        (Stage.COMPILING, "ggml-cuda.cu:102:10: fatal error: nvml.h: No such file or directory", "[cuda-nvml-dev]`"),
        (Stage.COMPILING, 'meson.build:3:6: ERROR: Dependency "mpi" not found, tried pkgconfig', "`conda_requires:`"),
        (Stage.COMPILING, "meson.build:4:0: ERROR: Program 'swig' not found or not executable", "`conda_requires:`"),
        (Stage.COMPILING, "ld: cannot find -lmpi: No such file or directory", "`conda_requires:`"),
        (
            Stage.COMPILING,
            "FileNotFoundError: [Errno 2] No such file or directory: '/home/me/.cache/bin/swig'",
            "`conda_requires:`",
        ),
        (Stage.COMPILING, "No such file or directory: 'requirements.txt'", "`source: {git"),
        (
            Stage.COMPILING,
            "ninja: error: 'csrc/a.cpp', needed by 'a.o', missing and no known rule to make it",
            "`source: {git",
        ),
        (Stage.COMPILING, 'CUDA_ARCHITECTURES is set to "native", but no GPU was detected.', "`patches:`"),
        (
            Stage.COMPILING,
            'lap_kernels.cuh(174): error: namespace "cub" has no member "Max"',
            "define cub::Max, Min",
        ),
        (Stage.COMPILING, 'k.cu(3): error: identifier "THCudaMalloc" is undefined', "raw_alloc(size) for THCudaMalloc"),
        (Stage.COMPILING, "k.cu(9): error: texture is not a template", "cudaCreateTextureObject"),
        (Stage.IMPORTING, "importing the wheel failed: KeyError: 'DATA'", "`imports:`"),
        (Stage.COMPILING, "k.cu(12): error: no suitable conversion function", "does not compile with this torch"),
        (Stage.IMPORTING, "ModuleNotFoundError: No module named 'numpy'", "`requires:`"),
        (Stage.IMPORTING, "RuntimeError: Found no NVIDIA driver on your system", "`imports:`"),
    ],
)
def test_an_error_names_the_key_that_fixes_it(stage, error, key):
    assert key in advice_for(CellError(error), stage, SetupScript())


def test_what_setup_py_reads_is_named_when_nothing_else_explains_the_failure(tmp_path):
    script = SetupScript.of(facts_of_folder(write_files(tmp_path, {"setup.py": SETUP})))
    assert script.forcing_variables == {"HADAMARD_FORCE_BUILD": "TRUE"}
    assert (
        advice_for(CellError("it came out CPU-only"), Stage.OTHER, script)
        == "Its setup.py reads TLA_BUILD_CUDA, which `env:` can set"
    )
    assert script.asks_for_gpu
    assert advice_for(CellError("its RECORD cannot be read"), Stage.OTHER, script) is None
    assert advice_for(MachineError("No space left on device"), Stage.COMPILING, script) is None
    assert "downloads something itself" in advice_for(MachineError("Each download failed!"), Stage.COMPILING, script)
