"""Kernels that torches, toolkits and GPU targets share, through the store."""

import shutil

import pytest
from support.builds import (
    KERNEL,
    MODULE,
    built,
    extracted_library,
    nvcc_setup,
    project_matrix,
    small_torch,
    small_torches,
    write_matrix,
)
from support.commands import git_repository, wheelyard, write_files

from wheelyard.launcher import object_files
from wheelyard.launcher.object_files import ObjectName
from wheelyard.trees.fetching import content_digest

FILES = {"kernel.cu": KERNEL, "module.cpp": MODULE, "setup.py": nvcc_setup(["kernel.cu", "module.cpp"])}
TELLS_TARGETS_APART = "#if __CUDA_ARCH__ >= 900\n#define WHICH 9\n#else\n#define WHICH 8\n#endif"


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


def compiled_files(record):
    return record["cost"]["cuda_files_compiled"]


@pytest.fixture
def on_a_new_machine(tmp_path, monkeypatch):
    """Releases with an empty compiler cache, and returns the wheel's record."""
    monkeypatch.setenv("WHEELYARD_COMPILER_CACHE", str(tmp_path / "objects"))

    def release(*options):
        shutil.rmtree(tmp_path / "objects", ignore_errors=True)
        (record,) = wheelyard("release", "--json", *options).ok().json["built"]
        return record

    return release


def test_a_repositorys_next_version_compiles_what_changed_and_a_fork_compiles_all(tmp_path, on_a_new_machine):
    files = FILES | {"setup.py": nvcc_setup(["kernel.cu", "changes.cu", "module.cpp"])}
    counts = []
    for repository, version in (("upstream", "1.0"), ("upstream", "1.1"), ("fork", "1.2")):
        git_repository(tmp_path / repository, files | {"changes.cu": f"__global__ void v{version[-1]}() {{}}"})
        source = {"git": str(tmp_path / repository)}
        write_matrix(tmp_path, {"demo": {"versions": version, "source": source}}, **small_torch())
        counts.append(compiled_files(on_a_new_machine()))
    assert counts == [2, 1, 2]


def test_with_no_claim_a_file_is_shared_across_torch_2_13_unless_the_standard_matters_to_it(tmp_path):
    files = {
        "kernel.cu": f"#include <vector>\n{KERNEL}",
        "reads.cu": "struct Params {\n#if __cplusplus >= 202002L\nint more;\n#endif\n};\n__global__ void f(Params) {}",
    }
    # As torch adds it. The package itself names no standard.
    standard = '"-std=c++%d" % (17 if "2.10" in torch.__version__ else 20)'
    setup = nvcc_setup([*files, "module.cpp"], before=f'import os, torch; os.environ["NVCC_APPEND_FLAGS"] = {standard}')
    write_files(tmp_path / "project", files | {"module.cpp": MODULE, "setup.py": setup})
    package = {"versions": "1.0", "source": {"path": "project"}, "oldest_toolkit": True}
    write_matrix(tmp_path, {"demo": package}, **small_torches("2.10", "2.13"))
    records = [wheelyard("build", "--json", f"--torch={torch}").ok().json["built"][0] for torch in ("2.10", "2.13")]
    assert list(map(compiled_files, records)) == [2, 1]

    write_files(tmp_path / "project", {"reads.cu": "template <typename T> concept Any = true;"})
    assert compiled_files(wheelyard("build", "--json", "--torch=2.13").ok().json["built"][0]) == 1


@pytest.mark.parametrize(("library", "holds"), [("#define WHICH 1", True), (TELLS_TARGETS_APART, False)])
def test_a_build_checks_a_claim_on_a_new_source_and_the_next_torch_takes_its_word(
    tmp_path, on_a_new_machine, library, holds
):
    kernel = '#include "third_party/which.h"\n__global__ void which(int* out) { *out = WHICH; }'
    write_files(tmp_path / "project", FILES | {"kernel.cu": kernel, "third_party/which.h": library})
    claim = {"targets": ["8.0", "9.0"], "versions": "0.9", "toolkits": "13.0"}
    package = {"versions": "1.0", "source": {"path": "project"}, "shared_ptx": [claim], "gpus": claim["targets"]}
    write_matrix(tmp_path, {"demo": package}, **small_torches("2.9", "2.10"))
    first = on_a_new_machine("--torch=2.10")
    assert first["source"].get("claims") == ("shared_ptx 8.0 9.0 checked by the build" if holds else None)
    assert any("kernel.cu gets other machine code" in note for note in first["notes"]) != holds
    if holds:
        stored = set(tmp_path.glob("wheelhouse/objects/demo/any-torch/**/*.obj"))
        second = on_a_new_machine("--torch=2.9")
        assert (second["source"], compiled_files(second)) == (first["source"], 0)
        assert set(first["objects"]) & set(second["objects"]) >= {ObjectName.parse(path.name).id for path in stored}
        # It has neither compiled nor preprocessed a kernel.
        assert not [path for path in tmp_path.glob("objects/**/compiled/*") if b"which" in object_files.read(path).code]
        assert {cell["state"] for cell in wheelyard("plan", "--json").ok().json["cells"]} == {"published"}


def test_machine_code_is_compressed_unless_the_recipe_says_otherwise(tmp_path):
    sums = "".join(f"out[{number}] += out[{number + 1}] * out[{number + 2}];" for number in range(2000))
    files = FILES | {"kernel.cu": f"__global__ void sums(float* out) {{ {sums} }}"}
    sizes = {}
    for name, flags in {"default": [], "switched off": ["--no-compress"]}.items():
        record = built(tmp_path / name, files, nvcc_flags=flags)
        assert record["gpu_code"]["cubins"] == ["9.0"]
        sizes[name] = extracted_library(tmp_path / name / "built" / record["filename"], tmp_path / name).stat().st_size
    assert sizes["default"] < 0.6 * sizes["switched off"]
