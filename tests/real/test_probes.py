"""A probe finds what a build would, short of the device code, and leaves nothing that could be published."""

from pathlib import Path

import pytest
from support.builds import KERNEL, MODULE, build, built, nvcc_setup
from support.commands import wheelyard

USES_THE_KERNEL = MODULE + 'extern "C" void launch(int*); void* volatile used = (void*) launch;'
PROJECT = {"setup.py": nvcc_setup(["module.cpp", "kernel.cu"]), "module.cpp": USES_THE_KERNEL, "kernel.cu": KERNEL}
BAD_DEVICE_CODE = '__global__ void bad() { asm("no_such_instruction;"); }'


def probe(folder, files, **keys):
    return build(folder, PROJECT | files, "--probe", **keys)


def test_a_probe_compiles_no_device_code_and_leaves_only_its_log(tmp_path):
    files = {"kernel.cu": KERNEL + BAD_DEVICE_CODE}
    (probed,) = probe(tmp_path, files).ok().json["probed"]
    assert (probed["package"], probed["python"]) == ("demo", "3.12")
    assert [path.suffixes[-2:] for path in Path("built").rglob("*") if path.is_file()] == [[".probe", ".log"]]
    assert "no_such_instruction" in build(tmp_path, PROJECT | files).json["failed"][0]["error"]


def test_a_probe_stands_in_for_static_kernels_whose_addresses_are_taken(tmp_path):
    kernels = "static __global__ void a() {} namespace { __global__ void b() {} }"
    probe(tmp_path, {"kernel.cu": KERNEL + kernels + "void* pick(int n) { return n ? (void*) a : (void*) b; }"}).ok()


def test_a_build_takes_no_cuda_object_from_a_probe(tmp_path):
    files = PROJECT | {"kernel.cu": KERNEL + "int only_here;"}
    probe(tmp_path, files).ok()
    record = built(tmp_path, files)
    assert (record["cost"]["cuda_files_compiled"], record["gpu_code"]["cubins"]) == (1, ["9.0"])


def test_a_probe_leaves_out_the_files_that_the_recipe_excludes_and_a_build_does_not(tmp_path):
    files = {"kernel.cu": KERNEL + "int wrong = not_declared;"}
    probe(tmp_path, files, probe_exclude=["k*.cu"]).ok()
    assert "not_declared" in probe(tmp_path, files, probe_exclude=["other.cu"]).json["failed"][0]["error"]
    assert "not_declared" in build(tmp_path, PROJECT | files, probe_exclude=["k*.cu"]).json["failed"][0]["error"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"kernel.cu": KERNEL + "#ifndef __CUDA_ARCH__\nint wrong = not_declared;\n#endif"}, "not_declared"),
        ({"module.cpp": USES_THE_KERNEL + "namespace c10 { void gone(); } auto volatile lost = c10::gone;"}, "gone"),
    ],
    ids=["the host pass of a CUDA file", "a symbol that torch lacks"],
)
def test_a_probe_fails_for(tmp_path, files, words):
    ran = probe(tmp_path, files)
    assert ran.status == 1, ran.text
    assert words in ran.json["failed"][0]["error"], ran.text


def test_a_long_build_that_cannot_import_compiles_no_kernel_and_counts_as_failed(tmp_path):
    files = PROJECT | {"kernel.cu": KERNEL + BAD_DEVICE_CODE}
    keys = {"cpu_hours": 2, "imports": ["demo", "torch.not_in_this_release"]}
    (failed,) = build(tmp_path, files, **keys).json["failed"]
    assert "a part of torch which this release lacks" in failed["error"]
    wheelyard("publish", "built").ok()
    assert wheelyard("plan", "--json").ok().json["cells"][0]["state"] == "failed"
    assert "no_such_instruction" in build(tmp_path, files, probe=False, **keys).json["failed"][0]["error"]


def test_a_long_build_goes_on_after_its_probe(tmp_path):
    ran = build(tmp_path, PROJECT, cpu_hours=2).ok()
    assert "probe of demo-1.0" in ran.stderr
    assert ran.json["built"][0]["gpu_code"]["cubins"] == ["9.0"]
