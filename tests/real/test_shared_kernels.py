"""Kernels that torches, toolkits and GPU targets share, through the store."""

import shutil

import pytest
from support.builds import KERNEL, MODULE, nvcc_setup, project_matrix, small_torches, write_matrix
from support.commands import wheelyard, write_files

from wheelyard.builder.sources import content_digest

FILES = {"kernel.cu": KERNEL, "module.cpp": MODULE, "setup.py": nvcc_setup(["kernel.cu", "module.cpp"])}


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Builds one torch on a machine with an empty compiler cache, and returns its record."""
    package = {"versions": "1.0", "source": {"path": "project"}, "torch_free_kernels": True, "oldest_toolkit": True}
    package["checked_on"] = content_digest(write_files(tmp_path / "project", FILES))
    write_matrix(tmp_path, {"demo": package}, **small_torches("2.9", "2.10", "2.13", "2.14"))
    monkeypatch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path / "objects"))

    def release(torch):
        shutil.rmtree(tmp_path / "objects", ignore_errors=True)
        (record,) = wheelyard("release", "--torch", torch, "--json").ok().json["built"]
        return record

    return release


def test_a_kernel_is_compiled_once_for_every_torch_of_a_cuda_major_unless_it_is_damaged_or_yanked(release, tmp_path):
    assert release("2.10")["cost"]["cuda_files_compiled"] == 1

    on_13_2 = release("2.13")
    assert (on_13_2["cell"]["cuda"], on_13_2["cost"]["cuda_files_compiled"]) == ("13.2", 0)
    assert on_13_2["toolchain"]["nvcc"].startswith("13.0.")

    for path in tmp_path.glob("wheelhouse/objects/**/*.obj"):
        path.write_bytes(path.read_bytes()[:-1])
    after_damage = release("2.9")
    assert after_damage["cost"]["cuda_files_compiled"] == 1

    wheelyard("yank", after_damage["filename"], "--reason=wrong results").ok()
    assert release("2.14")["cost"]["cuda_files_compiled"] == 1


def test_check_ptx_finds_the_file_whose_code_depends_on_the_target(tmp_path):
    depends = "__global__ void which(int* out) {\n#if __CUDA_ARCH__ >= 900\n*out = 9;\n#else\n*out = 8;\n#endif\n}"
    files = FILES | {"depends.cu": depends, "setup.py": nvcc_setup(["kernel.cu", "depends.cu", "module.cpp"])}
    project_matrix(tmp_path, files, gpus=["8.0", "9.0"])
    ran = wheelyard("check-ptx", "--targets=8.0,9.0", "--json")
    found = [(row["file"], row["target"], row["kernels"], row["is_identical"]) for row in ran.json["comparisons"]]
    assert (ran.status, found) == (1, [("depends.cu", "9.0", 1, False), ("kernel.cu", "9.0", 1, True)])
    assert wheelyard("check-ptx").status == 2
