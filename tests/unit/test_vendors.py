"""A vendor's own wheels, from a loopback index that carries TensorRT-LLM's real requirements."""

import hashlib
import json
from pathlib import Path

import pytest
from support.commands import wheelyard
from support.stores import assert_links_hold, links
from support.vendors import add_tensorrt_llm
from support.wheels import write_wheel

from wheelyard.store.folder import FolderStore

PAGE = "cu130/torch2.9/simple/tensorrt-llm/index.html"
NEWEST = "tensorrt_llm-1.2.1-cp312-cp312-linux_x86_64.whl"


def write_matrix(index, versions="latest", source=None, package="tensorrt-llm", **axes):
    packages = {package: {"versions": versions, "source": {"wheels": index.url} | (source or {})}}
    Path("matrix.yaml").write_text(
        json.dumps({"torch": "2.9", "cuda": "13.0", "python": "3.12", "packages": packages} | axes)
    )


@pytest.fixture
def nvidia(index):
    add_tensorrt_llm(index)
    return index


def cells():
    return [
        " ".join(cell[axis] for axis in ("version", "torch", "cuda"))
        for cell in wheelyard("plan", "--json").ok().json["cells"]
    ]


@pytest.mark.parametrize("ranges", [True, False])
def test_each_release_goes_to_the_channels_that_its_requirements_fit(nvidia, ranges):
    nvidia.ranges = ranges
    write_matrix(nvidia, ">=1", torch=">=2.6,<2.12", cuda=None)
    assert cells() == ["1.0.0 2.7 12.6", "1.0.0 2.7 12.8", "1.1.0 2.9 13.0", "1.2.1 2.9 13.0"]
    write_matrix(nvidia, torch=">=2.6,<2.12", cuda=None)
    nvidia.requests.clear()
    assert cells() == ["1.0.0 2.7 12.6", "1.0.0 2.7 12.8", "1.2.1 2.9 13.0"]
    assert not [path for path, _ in nvidia.requests if path.startswith("/files")]


def test_a_cell_without_a_wheel_says_why(nvidia):
    write_matrix(nvidia, "1.2.1", torch=["2.9", "2.10"], cuda=["12.8"], python=["3.11", "3.12"])
    assert [skip["reason"] for skip in wheelyard("plan", "--json").json["skipped"]] == [
        "the vendor has no wheel of 1.2.1 for Python 3.11 on x86_64",
        "it requires cuda-python>=13",
        "the vendor has no wheel of 1.2.1 for Python 3.11 on x86_64",
        "it requires torch<=2.10.0a0,>=2.9.1",
    ]
    write_matrix(nvidia, "7.0")
    assert wheelyard("plan").status == 2


def test_by_default_the_page_links_to_the_vendors_file(nvidia, tmp_path):
    write_matrix(nvidia, arch=["x86_64", "aarch64"])
    (install, *_) = wheelyard("release", "--json").ok().json["install"]
    store = FolderStore(tmp_path / "wheelhouse")
    link = links(store, PAGE)[NEWEST]
    assert link.url == f"{nvidia.root}/files/{NEWEST}#sha256={hashlib.sha256(nvidia.files[NEWEST]).hexdigest()}"
    assert "data-core-metadata" not in link.attrs
    assert (len(links(store, PAGE)), store.keys("files/")) == (2, [])
    assert "--no-binary tensorrt-cu13" in install["command"]
    for need in ("libopenmpi-dev", "CUDA_HOME", "shared libpython"):
        assert need in str(install["before_import"])
    assert all(header for path, header in nvidia.requests if path.startswith("/files"))
    assert wheelyard("plan", "--json").json["jobs"] == []
    wheelyard("audit", "--deep").ok()


def test_a_copy_keeps_its_bytes_resumes_and_leaks_no_password(nvidia, tmp_path):
    write_matrix(nvidia, source={"wheels": nvidia.url.replace("//", "//me:hunter2@"), "copy": True})
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    wheelyard("build", "--plan", "plan.json").ok()
    nvidia.cut_after = [65536]
    wheelyard("publish", "built", "--plan", "plan.json").ok()
    store = FolderStore(tmp_path / "wheelhouse")
    assert store.read(store.keys("files/")[0]).content == nvidia.files[NEWEST]
    assert nvidia.requests[-1][1] == "bytes=65536-"
    assert_links_hold(store, PAGE)
    assert not any(
        b"hunter2" in path.read_bytes() for path in [Path("plan.json"), *store.root.rglob("*")] if path.is_file()
    )


def test_a_copy_that_is_not_what_the_index_promised_is_refused(nvidia):
    write_matrix(nvidia, source={"copy": True})
    wheelyard("plan").ok()
    nvidia.files[NEWEST] += b"tampered"
    ran = wheelyard("release")
    assert ran.status == 1
    assert "does not have the sha256" in ran.stdout
    assert not Path("wheelhouse/files").exists()


def test_a_link_cannot_carry_a_password(index):
    write_matrix(index, source={"wheels": "https://me:hunter2@example.invalid"})
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "set `copy: true`" in ran.stderr
    assert "hunter2" not in ran.stderr


def test_a_label_names_the_cuda_and_on_pypi_its_torch_does(index):
    for name in ("labelled-1.0+cu128-cp312-cp312-linux_x86_64.whl", "bare-1.0-cp312-cp312-linux_x86_64.whl"):
        index.add(name, write_wheel("vendor", name, requires=["torch==2.11.0"]).read_bytes())
    write_matrix(index, package="labelled", torch="2.11", cuda=None)
    assert cells() == ["1.0 2.11 12.8"]
    write_matrix(index, package="bare", torch="2.11", cuda=None, mirrors={"pypi": index.url})
    assert cells() == ["1.0 2.11 13.0"]


def test_a_release_is_listed_only_where_torch_has_its_cxx_abi(index):
    name = "tensorrt_llm-0.19.0-cp312-cp312-linux_x86_64.whl"
    requires = ["torch<=2.7.0a0,>=2.6.0", "cuda-python", "nvidia-nccl-cu12"]
    index.add(name, write_wheel("vendor", name, requires=requires).read_bytes())
    write_matrix(index, "0.19.0", torch="2.6", cuda=["12.4", "12.6"])
    assert cells() == ["0.19.0 2.6 12.4"]
    assert "C++ ABI" in wheelyard("plan", "--json").json["skipped"][0]["reason"]
