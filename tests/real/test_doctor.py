"""`doctor` and `adopt` on real libraries, beside a stand-in for torch."""

import shutil
from pathlib import Path

import pytest
from support.builds import python_prefix
from support.commands import wheelyard
from support.environments import fake_gpu, make_environment, torch_wheel
from support.wheels import write_wheel


def findings():
    ran = wheelyard("doctor", "--python=env", "--json")
    return ran.status, {finding["subject"]: finding["problem"] for finding in ran.json["findings"]}


def test_a_library_that_needs_a_newer_glibc_is_found(library):
    wheels = []
    for name, glibc in (("too_new", "2.380"), ("old_enough", "2.17")):
        Path("versions").write_text(f"GLIBC_{glibc} {{ global: *; }};")
        library("void feature() {}", "-nostdlib", "-Wl,--version-script=versions,-soname,libc.so.6", name="libfake.so")
        code = library("void feature(); void use() { feature(); }", "-nostdlib", "-lfake")
        wheels.append(write_wheel("w", f"{name}-1.0-py3-none-any.whl", {f"{name}/lib.so": code}))
    make_environment("env", torch_wheel("2.11.0", "13.0"), *wheels)
    status, found = findings()
    assert (status, list(found)) == (1, ["too_new 1.0"])
    assert found["too_new 1.0"].startswith("lib.so needs glibc 2.380, and this system has 2.")


@pytest.fixture
def extension(library):
    library("void stub() {}", name="libc10.so")
    return {"probe/lib.so": library("void stub(); void use() { stub(); }", "-lc10")}


@pytest.mark.parametrize(("label", "status"), [("+cu129torch2.8", 1), ("+nv25.06", 0), ("", 0)])
def test_a_releases_wheel_beside_ngcs_torch_is_a_problem(extension, label, status):
    wheel = write_wheel("w", f"probe-1.0{label}-py3-none-any.whl", extension)
    make_environment("env", torch_wheel("2.8.0a0+5228986c39.nv25.06", "12.9"), wheel)
    ran = wheelyard("doctor", "--python=env")
    assert (ran.status, "this torch has no release's ABI" in ran.stdout) == (status, bool(status))


def test_an_extension_without_torch_is_a_problem(extension):
    make_environment("env", write_wheel("w", "probe-1.0-py3-none-any.whl", extension))
    assert findings() == (1, {"probe 1.0": "it is linked to torch, which is not installed"})


def test_an_extension_without_its_requirements_is_a_problem(extension):
    requires = ["torch", "einops", "pytest; extra == 'test'"]
    wheel = write_wheel("w", "probe-1.0-py3-none-any.whl", extension, requires=requires)
    make_environment("env", torch_wheel("2.11.0", "13.0"), wheel)
    assert findings() == (1, {"probe 1.0": "it requires einops, which is not installed"})


def test_a_user_site_hides_the_torch_of_a_python_that_is_no_venv(context, tmp_path, monkeypatch):
    python = python_prefix("3.12", context) / "bin/python"
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.setenv("PYTHONHOME", str(tmp_path / "home"))
    own, users = (tmp_path / name / "lib/python3.12/site-packages" for name in ("home", "user"))
    own.mkdir(parents=True)
    for path in python.parent.parent.glob("lib/python3.12/*"):
        if path.name != "site-packages":
            own.with_name(path.name).symlink_to(path)
    for folder, torch in ((own, ("2.11.0", "13.0")), (users, ("2.10.0", "12.8"))):
        shutil.unpack_archive(torch_wheel(*torch), folder, "zip")
    problem = f"there are 2 torches: 2.10.0 in {users} and 2.11.0 in {own}. Python imports 2.10.0 from {users}"
    for command in (["doctor"], ["install", "probe", "--index=store"]):
        ran = wheelyard(*command, "--python", python)
        assert ran.status == 1
        assert problem in ran.text


def test_a_module_that_was_renamed_for_another_python_is_not_adopted(library):
    files = {"demo.so": library("void* PyInit_demo() { return 0; }")}
    path = write_wheel("in", "demo-1.0-cp312-cp312-linux_x86_64.whl", files, tag="cp311-cp311-linux_x86_64")
    ran = wheelyard("adopt", path, "--cuda=13.0", "--torch=2.11", "--no-import")
    assert ran.status == 1
    assert f"{path.name} is refused: its name says cp312-cp312-linux_x86_64, but it was built for cp311" in ran.text


def test_the_environments_own_libcuda_outranks_nvidia_smi(library, monkeypatch):
    """As in an NGC image, where a newer library runs over the machine's older driver."""
    code = """
        #include <string.h>
        int cuInit(int flags) { return 0; }
        int cuDeviceGetCount(int* count) { *count = 1; return 0; }
        int cuDeviceGet(int* device, int index) { *device = index; return 0; }
        int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "NVIDIA H100"); return 0; }
        int cuDeviceComputeCapability(int* major, int* minor, int device) { *major = 9; *minor = 0; return 0; }
    """
    library(code, name="libcuda.so.580.65.06")
    Path("libcuda.so.1").symlink_to("libcuda.so.580.65.06")
    fake_gpu(monkeypatch, "bin", "535.104.05, 9.0, NVIDIA H100")
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    assert findings() == (1, {"driver": "driver 535.104.05 is too old for torch's CUDA 13.0"})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path.cwd()))
    assert findings() == (0, {})
