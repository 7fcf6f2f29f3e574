"""Code for an older gcc, CUDA or torch is fixed in our copy, where the fix cannot change a result."""

import pytest
from support.builds import MODULE, built, failure, nvcc_setup, plain_setup, torch_setup

from wheelyard.wheels.archive import open_wheel

LAUNCH = 'extern "C" void launch(int* out) { fill<true><<<1, 1>>>(out); }'
OLD_CUDA = {
    "cub::Max": {
        "a.cu": """
            #include <cub/thread/thread_operators.cuh>
            __global__ void larger(float* out) { *out = cub::Max()(out[0], out[1]) + FLT_MAX; }
        """
    },
    "-static-global-template-stub=false": {
        "a.cu": """
            template <bool> __global__ void fill(int* out) { *out = 1; }
            template __global__ void fill<true>(int*);
        """,
        "b.cu": f"template <bool> __global__ void fill(int*);\n{LAUNCH}",
    },
}


@pytest.mark.parametrize("edit", OLD_CUDA)
def test_old_cuda_code_builds_and_the_record_says_how(tmp_path, edit):
    files = OLD_CUDA[edit] | {"module.cpp": MODULE}
    record = built(tmp_path, files | {"setup.py": nvcc_setup(sorted(files))})
    assert any(edit in note and "our copy" in note for note in record["notes"])
    assert "old_cub" not in (tmp_path / "project/a.cu").read_text()


def test_a_missing_header_and_a_name_that_cxx20_has_taken_are_fixed_in_turn(tmp_path):
    files = {
        "lerp.h": "#include <math.h>\nconstexpr float lerp(float t, float a, float b) { return a + t * (b - a); }",
        "a.cpp": """
            #include "lerp.h"
            constexpr float (*by_name)(float, float, float) = lerp;
            static_assert(by_name(.5f, 10, 20) == 15 && 16>lerp(.5f, 10, 20) && sizeof("lerp(") == 6);
        """,
        "b.cpp": "\ufeffstd::uintptr_t address;\nstatic_assert(__LINE__ == 2);",
        "module.cpp": MODULE,
    }
    setup = plain_setup(["a.cpp", "b.cpp", "module.cpp"])
    notes = " ".join(built(tmp_path, files | {"setup.py": setup}, cxx_flags="-std=c++20")["notes"])
    assert "<cstdint>" in notes
    assert "own_lerp" in notes


def test_code_for_an_old_torch_builds(tmp_path):
    code = """
        #include <THC/THC.h>
        #include <ATen/Dispatch.h>
        #include <ATen/core/Tensor.h>
        extern THCState *state;
        int blocks(const at::Tensor& x) {
            AT_CHECK(x.type().is_cuda(), "on a GPU");
            THCudaCheck(cudaGetLastError());
            CHECK_EQ(x.dim(), 2);
            return AT_DISPATCH_FLOATING_TYPES(x.type(), "blocks", [&] { return THCCeilDiv((int)sizeof(scalar_t), 2); });
        }
    """
    files = {"old.cpp": code + MODULE, "setup.py": torch_setup(["old.cpp"])}
    notes = " ".join(built(tmp_path, files, real_torch=True, before_import={"torch": True})["notes"])
    assert all(name in notes for name in ("THC.h", "AT_CHECK", "scalar_type", "THCCeilDiv", "CHECK_EQ"))


def test_code_that_builds_is_left_alone(tmp_path):
    files = {"module.cpp": f"int lerp(int a) {{ return a; }}{MODULE}", "setup.py": plain_setup(["module.cpp"])}
    assert not any("our copy" in note for note in built(tmp_path, files)["notes"])


@pytest.mark.parametrize(
    ("code", "edit"),
    [
        ("__global__ void f(int* x) { *x = __shfl_down(*x, 1); }", "__shfl_down_sync(0xffffffff"),
        ("#define CALL(name) AT_##name\nvoid f() { CALL(CHECK)(true); }", "TORCH_CHECK for AT_CHECK"),
    ],
)
def test_a_break_that_we_cannot_fix_gets_its_cause_and_the_edit(tmp_path, code, edit):
    files = {"a.cu": code, "module.cpp": MODULE, "setup.py": nvcc_setup(["a.cu", "module.cpp"])}
    assert edit in failure(tmp_path, files)


def test_a_folder_that_only_imports_inside_a_larger_package_is_not_imported(tmp_path):
    setup = plain_setup(["module.cpp"], options='packages=["functions", "modules"]')
    files = {"functions/__init__.py": "", "modules/__init__.py": "from ..functions import *", "module.cpp": MODULE}
    assert "import" in built(tmp_path, files | {"setup.py": setup})["checks"]


def test_a_url_that_only_an_extra_asks_for_is_left_out_and_stops_no_build(tmp_path):
    setup = plain_setup(["module.cpp"], options='extras_require={"all": ["tool @ http://127.0.0.1:1/tool.zip"]}')
    record = built(tmp_path, {"module.cpp": MODULE, "setup.py": setup})
    assert any("asks for tool from a URL" in note for note in record["notes"])
    with open_wheel(tmp_path / "built" / record["filename"]) as wheel:
        assert not [text for text in wheel.metadata["requires_dist"] if "tool" in text]
