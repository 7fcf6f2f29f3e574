import csv
import re
import sys
from pathlib import Path

import pytest
from support.commands import run, wheelyard
from support.stores import publish
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.diagnose.causes import causes, signs
from wheelyard.diagnose.explaining import explain
from wheelyard.store.folder import FolderStore

LOGS = Path(__file__).with_name("logs")
EXPECTED = dict(list(csv.reader((LOGS / "expected.tsv").read_text().splitlines(), delimiter="\t"))[1:])
UV_HINT = "You're on Linux (`manylinux_2_39_{}`), but it only has wheels for `manylinux_2_28_{}`"
FORMS = {
    "as it is": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "docker": lambda text: re.sub(r"(?m)^", "#9 12.34 ", text),
    "timestamps": lambda text: re.sub(r"(?m)^", "2026-01-02T03:04:05.1234567Z ", text),
    "colour": lambda text: re.sub(r"(?i)error|\S+\.h\b", "\x1b[01;31m\x1b[K\\g<0>\x1b[m", text),
    "no line breaks": lambda text: text.replace("\n", " "),
    "after a harmless warning": lambda text: (
        "UserWarning: Failed to load image: undefined symbol: _ZN3c104impl\n" + text
    ),
}


def cause_of(text, size=1 << 20):
    cause = explain(text[start : start + size] for start in range(0, len(text), size)).cause
    return cause.id if cause else "none"


@pytest.mark.parametrize("form", FORMS)
def test_every_case_in_every_form(form):
    assert {name: cause_of(FORMS[form]((LOGS / name).read_text())) for name in EXPECTED} == EXPECTED


def test_where_a_log_is_cut_into_pieces_does_not_matter():
    assert {name: cause_of((LOGS / name).read_text(), size=397) for name in EXPECTED} == EXPECTED


def test_a_difference_in_the_minor_version_is_not_called_a_major_one():
    assert "major" not in wheelyard("explain", LOGS / "log-081.txt").ok().stdout


def test_each_cause_has_a_case_and_each_phrase_a_word_to_look_for():
    assert set(causes()) == set(EXPECTED.values()) - {"none"}
    assert min(len(sign.phrase.word) for sign in signs()) >= 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c++: fatal error: Killed signal terminated program cc1plus", "compiler-out-of-memory"),
        ("Loading checkpoint shards: 40%\nKilled\n", "none"),
        ("torch.OutOfMemoryError: CUDA out of memory", "none"),
        ("$ python train.py\nModuleNotFoundError: No module named 'torch'", "none"),
        ("setup.py\nModuleNotFoundError: No module named 'torchvision'", "none"),
        ("FileNotFoundError: [Errno 2] No such file or directory: ':/usr/local/cuda/bin/nvcc'", "nvcc-missing"),
        ("error: nvcc not found at '/opt/bin/nvcc'. Ensure CUDA path '/opt' is correct.", "nvcc-missing"),
        ("/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found", "nvcc-missing"),
        ("ImportError: a.so: undefined\n      symbol: _ZN2at4_ops5zeros4callE", "torch-version-mismatch"),
        (
            "torch==2.9.1\nImportError: a.so: undefined symbol: _ZN3c105ErrorC2ENSt7__cxx1112basic",
            "torch-version-mismatch",
        ),
        (
            "pytorch   2.7.1\nImportError: a.so: undefined symbol: _ZN3c105ErrorC2ENSt7__cxx1112basic",
            "torch-version-mismatch",
        ),
        (
            "transformer_engine_torch-2.12.0\nImportError: a.so: undefined symbol: _ZN3c105ErrorC2ENSt7__cxx1112basic",
            "cxx11-abi-mismatch",
        ),
        ("a.cpp:1:10: fatal error: cuda_runtime_api.h: No such file or directory", "cuda-headers-missing"),
        ("cuda_fp16.h:9:10: fatal error: nv/target: No such file or directory", "cuda-headers-missing"),
        ("a.h:1:10: fatal error: thrust/complex.h: No such file or directory", "cuda-headers-missing"),
        ("a.cpp:1:10: fatal error: cuda_utils.h: No such file or directory", "none"),
        ("a.cpp:1:10: fatal error: ops/cuda.h: No such file or directory", "none"),
        ("a.cpp:1:10: fatal error: comm_nccl.h: No such file or directory", "none"),
        ("a.cpp:1:10: fatal error: my-mpi.h: No such file or directory", "none"),
        ("a.cpp:1:10: fatal error: conv_cudnn.h: No such file or directory", "none"),
        ("a.cpp:1:10: fatal error: THPython.h: No such file or directory", "none"),
        ("ImportError: a.so: undefined symbol: PyUnicode_Foo", "none"),
        ("ImportError: libGL.so.1: cannot open shared object file", "none"),
        ("ImportError: libstdc++.so.6: version `CXXABI_1.3.15' not found", "libstdcxx-too-old"),
        ("-- Could NOT find NCCL (missing: NCCL_LIBRARY)\n-- Configuring done", "none"),
        ("CMake Error at F.cmake:230 (message):\n  Could NOT find MPI (missing: MPI_C_FOUND)", "mpi-missing"),
        ("setup.py\nurllib.error.HTTPError: HTTP Error 404: Not Found", "none"),
        ("a.h:1: fatal error: cudnn.h: No such file or directory\n$ pip ...\nSuccessfully installed a-1", "none"),
        ("Building wheel for flash-attn (setup.py) ... /", "build-stalled"),
        ("Building wheel for flash-attn (setup.py): still running...\n" * 3, "build-stalled"),
        ("[2/2] Building CXX object a.o\nBuilding wheel for a (setup.py) ... done", "none"),
        (
            "File \"/s/setup.py\", line 3, in <module>\n  import einops\nModuleNotFoundError: No module named 'einops'",
            "build-requirement-missing",
        ),
        ("$ python train.py\nModuleNotFoundError: No module named 'psutil'", "none"),
        ("setup.py\nUserWarning: Failed to initialize NumPy: No module named 'numpy'\nerror: no", "none"),
        ("RuntimeError: nms_impl: implementation for device cuda:0 not found.", "built-without-cuda"),
        ("AssertionError: Torch not compiled with CUDA enabled", "none"),
        ("ModuleNotFoundError: No module named 'mmcv._ext'", "compiled-module-absent"),
        ("ImportError: cannot import name '_C' from 'detectron2'", "compiled-module-absent"),
        ("ModuleNotFoundError: No module named 'pycuda'", "none"),
        ("/usr/bin/ld: cannot find -lcuda\ncollect2: error: ld returned 1 exit status", "driver-library-not-linked"),
        ("/usr/bin/ld: cannot find -lcudart\ncollect2: error: ld returned 1 exit status", "none"),
        (
            "OSError: symbol cublasLtGetStatusString, version libcublasLt.so.11 not defined in file libcublasLt.so.11",
            "cuda-library-shadowed",
        ),
        ("$ python train.py\nRuntimeError: No CUDA GPUs are available", "none"),
        (
            "compiler_compat/ld: /usr/lib/libmpi.so: undefined reference to `opal'\nerror: Cannot link MPI programs",
            "conda-linker",
        ),
        (
            "compiler_compat/ld: /lib/a.so: undefined reference to `dlsym'\na.cu(3): error: x\nninja: build stopped",
            "none",
        ),
        ("ImportError: /e/lib/libtorch_cuda.so: undefined symbol: _ZN3c105ErrorC2ENSt7__cxx1112basic", "none"),
        ("UserWarning: Failed to load image: undefined symbol: _ZN3c104impl\nKeyError: 'lr'", "none"),
        ("WARNING[XFORMERS]: xFormers was built for:\n  PyTorch 2.3.0 (you have 2.1.0)\nKeyError: 'lr'", "none"),
        ('File "/v/trainer/setup.py", line 9, in _log\nRuntimeError: Found no NVIDIA driver on your system', "none"),
        ("File \"/a/logging_setup.py\", line 2, in <module>\nModuleNotFoundError: No module named 'wandb'", "none"),
        ("File \"/a/setup.py\", line 2, in <module>\nModuleNotFoundError: No module named 'torch._six'", "none"),
        (
            "$ python setup.py develop\nInstalled /a\nFinished processing dependencies for a==1\n"
            "ModuleNotFoundError: No module named 'numpy'",
            "none",
        ),
        (
            "exec(code, locals())\nFile \"<string>\", line 1, in <module>\nModuleNotFoundError: No module named 'six'",
            "build-requirement-missing",
        ),
        (
            "ImportError: libcudart.so.11.0: cannot open shared object file\nNameError: name '_C' is not defined",
            "cuda-library-not-found",
        ),
        (
            "compiler_compat/ld: /usr/lib/a.so: undefined reference to `dlopen'\n"
            "collect2: error: ld returned 1 exit status\nrunning build_ext\n/usr/bin/ld: cannot find -laio\n"
            "collect2: error: ld returned 1 exit status\nerror: command 'g++' failed",
            "none",
        ),
        ("ImportError: /e/a/_C.so: undefined symbol: cudnnGetLastError, version libcudnn.so.9", "cuda-library-too-old"),
        ("ImportError: /e/a/core.so: undefined symbol: ncclCommQueryProperties", "cuda-library-too-old"),
        ("ImportError: /e/libcublas.so.12: undefined symbol: f, version libcublasLt.so.12", "cuda-library-shadowed"),
        ("ImportError: /e/libtorch_cuda.so: undefined symbol: ncclCommRegister", "none"),
        ("ImportError: /e/a/_C.so: undefined symbol: ncclGroupStart", "none"),
        ("OSError: libcudnn_cnn.so.8: undefined symbol: f, version libcudnn_ops.so.8", "cuda-library-shadowed"),
        ("ld: a.so: hidden symbol `_ZN1a1fIiEEvv' isn't defined", "none"),
        ("a.h(3): error: exception specification is incompatible with that of previous function", "none"),
        ("AssertionError: MMCV==2.2.0 is used but incompatible. Please install mmcv<2.2", "companion-version-mismatch"),
        ("RuntimeError: system CUDA version 12.1 does not match torch CUDA version 13.0. Install it", "none"),
        ("ValueError: checkpoint version (2.1) does not match model version (3.0)", "none"),
        ("error: Package metadata name `a` does not match given name `b`", "package-name-mismatch"),
        ("Discarding a: has inconsistent name: expected 'a', but metadata has 'unknown'\nERROR: none", "none"),
        ("", "none"),
    ],
)
def test_other_forms_and_near_misses(text, expected):
    assert cause_of(text) == expected


@pytest.mark.parametrize(
    ("text", "torch"),
    [
        ("Collecting torch==2.11.0", "2.11"),
        ("pytorch 2.5.1", "2.5"),
        ("Collecting transformer_engine_torch==2.12.0", None),
        ("Installed torch-2.11.0 transformer-engine-torch-2.12.0 botorch-2.1.0", "2.11"),
    ],
)
def test_another_packages_version_is_not_torchs(text, torch):
    assert explain([text]).torch == torch


def test_a_log_that_lacks_the_real_error_says_how_to_get_it():
    Path("log").write_text("RuntimeError: Error compiling objects for extension\nERROR: Failed building wheel for a\n")
    found = wheelyard("explain", "log", "--json").ok().json
    assert found["cause"] is None
    assert found["line"] is None
    assert (found["incomplete"]) is True
    assert "pip install -v" in wheelyard("explain", "log").stdout


@pytest.fixture
def _store(tmp_path):
    jobs = [
        job_for(cell_with(package="flash-attn", version="2.8.3", cuda="12.8", torch=torch)) for torch in ("2.7", "2.8")
    ]
    for job in jobs:
        add_built_wheel("built", job)
    publish(Path("built"), jobs, FolderStore(tmp_path / "store"))


@pytest.mark.usefixtures("_store")
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("ERROR: Failed to build 'flash-attn' when getting requirements", "wheelyard install flash-attn --index"),
        ("Running setup.py install for flash_attn did not run successfully", "wheelyard install flash-attn --index"),
        (f"cwd: /tmp/pip-install-a_b/flash-attn_{'0' * 32}", "wheelyard install flash-attn --index"),
        ("creating /tmp/x/flash_attn.egg-info", "wheelyard install flash-attn --index"),
        ("ERROR: No matching distribution found for flash-attn==2.8.3", "wheelyard install flash-attn --index"),
        ("Failed to build flash-attn", "a guess, as the log does not show your torch or CUDA or Python"),
        ("torch-2.7.1 in /lib/python3.12/\nFailed to build flash-attn", "does not show your CUDA."),
        ("torch-2.7.1+cu128 in /lib/python3.12/\nFailed to build flash-attn", "_x86_64.whl\n  wheelyard install"),
        ("creating /tmp/x/flash_attn.egg-info\nFailed to build other", "names none"),
        ("Failed to build installable wheels for some pyproject.toml based projects (flash-attn)", "Wheel: "),
        ("Failed to build flash-attn\naarch64-linux-gnu-g++ -c a.cpp", "(CPU aarch64)"),
        (f"Failed to build flash-attn\n{UV_HINT.format('aarch64', 'x86_64')}", "(CPU aarch64)"),
        (f"Failed to build flash-attn\n{UV_HINT.format('x86_64', 'aarch64')}", "Wheel: "),
        ("torch-2.9.0\nFailed to build flash-attn", "no wheel of flash-attn for what the log shows (torch 2.9)"),
        ("ERROR: Failed to build 'file:///src'", "names none of the index's packages (flash-attn)"),
    ],
)
def test_it_says_no_more_of_the_index_than_the_log_allows(text, advice):
    Path("log").write_text(f"{text}\nerror: subprocess-exited-with-error\n")
    assert advice in wheelyard("explain", "log", "--index=store").ok().stdout


@pytest.mark.usefixtures("_store")
def test_with_an_index_it_names_the_wheel():
    found = wheelyard("explain", LOGS / "log-011.txt", "--index=store", "--json").ok().json
    assert found["line"].startswith("OSError: CUDA_HOME environment variable is not set")
    assert found["wheel"]["filename"].startswith("flash_attn-2.8.3+cu128torch2.7-cp312")
    assert found["wheel"]["guessed"] == []
    assert wheelyard("explain", LOGS / "log-013.txt", "--index=store", "--json").json["wheel"] is None
    Path("arm.log").write_text((LOGS / "log-011.txt").read_text() + "creating build/temp.linux-aarch64-cpython-312\n")
    assert wheelyard("explain", "arm.log", "--index=store", "--json").json["wheel"] is None


@pytest.mark.usefixtures("_store")
@pytest.mark.parametrize(
    "arguments", [["--help"], ["doctor"], ["explain"], ["install", "flash-attn", "--index=store", "--dry-run"]]
)
def test_the_installers_commands_load_nothing_of_the_builder(arguments):
    ran = run("sh", "-c", '"$@" </dev/null', "sh", sys.executable, "-X", "importtime", "-m", "wheelyard", *arguments)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "click" in loaded
    assert loaded.isdisjoint(
        {"auditwheel", "boto3", "build", "cibuildwheel", "jinja2", "nox", "pydantic", "rattler", "ruamel"}
    )
