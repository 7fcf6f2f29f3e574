import io
import tarfile
from dataclasses import replace

import pytest
from support.commands import git_repository, run, write_files
from support.wheels import CELL, job_for, sdist_bytes

from wheelyard.build.sources import prepare_source
from wheelyard.environments.venvs import Venv
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.recipes import Patch
from wheelyard.model.sources import FolderSource, GitSource, Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context
from wheelyard.upstream.downloads import download
from wheelyard.upstream.folders import folder_digest
from wheelyard.upstream.sdists import find_sdist, unpack
from wheelyard.upstream.torches import torch_releases


@pytest.fixture
def context(index):
    return Context(Cache.from_environment(), Mirrors(pypi=index.url, torch=f"{index.root}/whl"))


def fetch(context):
    return download(find_sdist("demo", "1.0", context.mirrors), context)


def folder_job(path):
    return job_for(source=FolderSource(str(path), digest=folder_digest(path)))


def test_a_download_is_cached_and_fetched_again_if_damaged(index, context):
    index.add("demo-1.0.tar.gz", b"source")
    fetch(context)
    fetch(context).write_bytes(b"rot")
    assert len(index.requests) == 2
    assert fetch(context).read_bytes() == b"source"


def test_a_cut_download_goes_on_from_where_it_stopped(index, context):
    content = bytes(range(256)) * 1024
    index.add("demo-1.0.tar.gz", content)
    index.cut_after = [65536, 65536]
    assert fetch(context).read_bytes() == content
    assert [header for _, header in index.requests[1:]] == [None, "bytes=65536-", "bytes=131072-"]


def test_a_download_with_the_wrong_hash_is_refused(index, context):
    index.add("demo-1.0.tar.gz", b"tampered", sha256="0" * 64)
    with pytest.raises(MachineError, match="does not have the sha256"):
        fetch(context)
    assert not list(context.cache.root.rglob("demo*"))


@pytest.mark.parametrize("members", [[("../escaped", None)], [("top/link", "../.."), ("top/link/escaped", None)]])
def test_an_sdist_cannot_write_outside_its_folder(tmp_path, members):
    with tarfile.open(tmp_path / "evil.tar.gz", "w:gz") as archive:
        for name, target in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = (tarfile.SYMTYPE, target) if target else (tarfile.REGTYPE, "")
            archive.addfile(info, io.BytesIO())
    with pytest.raises(CellError, match="outside its folder"):
        unpack(tmp_path / "evil.tar.gz", tmp_path / "tree")
    assert not (tmp_path / "escaped").exists()


def test_an_sdist_is_patched_and_its_hash_recorded(index, context, tmp_path):
    git_repository(tmp_path, {"a repository above the cache": ""})
    index.add("demo-1.0.tar.gz", sdist_bytes("demo-1.0", {"setup.py": "old\n"}))
    patch = Patch("one.patch", "--- a/setup.py\n+++ b/setup.py\n@@ -1 +1 @@\n-old\n+new\n")
    source = prepare_source(job_for(recipe={"patches": (patch,)}), tmp_path / "tree", context)
    assert (source.root / "setup.py").read_text() == "new\n"
    assert source.provenance["sha256"] in index.links["/simple/demo/"][0]
    with pytest.raises(ProgramError, match=r"applying one\.patch"):
        prepare_source(job_for(recipe={"patches": (patch, patch)}), tmp_path / "again", context)


def test_git_gives_the_whole_checkout_with_its_submodules(context, tmp_path):
    git_repository(tmp_path / "library", {"library.h": ""})
    git_repository(tmp_path / "repo", {"hopper/setup.py": "", "elsewhere.cu": ""})
    run("git", "-c", "protocol.file.allow=always", "submodule", "add", "../library", "third", cwd="repo").ok()
    commit = git_repository(tmp_path / "repo")
    git_repository(tmp_path / "repo", {"later.py": ""})
    job = job_for(source=GitSource(str(tmp_path / "repo"), "v1", "hopper", commit))
    source = prepare_source(job, tmp_path / "tree", context)
    assert source.files == (".gitmodules", "elsewhere.cu", "hopper/setup.py", "third/library.h")
    assert source.project == tmp_path / "tree/hopper"
    assert source.provenance == {"ref": "v1", "commit": commit}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"setup.py": "", ".gitmodules": '[submodule "x"]\n\tpath = third\n'}, "the submodule third is empty"),
        ({"setup.py": "", "lib.a": "version https://git-lfs.github.com/spec/v1\n"}, "lib.a is a Git LFS pointer"),
        ({"inner/setup.py": ""}, "give `subdirectory:`"),
    ],
)
def test_a_gap_in_the_source_is_reported_before_compiling(context, tmp_path, files, message):
    (write_files(tmp_path / "code", files) / "third").mkdir()
    with pytest.raises(CellError, match=message):
        prepare_source(folder_job(tmp_path / "code"), tmp_path / "tree", context)


def test_a_folder_that_changed_since_the_plan_is_not_built(context, tmp_path):
    job = folder_job(write_files(tmp_path / "code", {"setup.py": ""}))
    write_files(tmp_path / "code", {"setup.py": "changed"})
    with pytest.raises(MachineError, match="plan again"):
        prepare_source(job, tmp_path / "tree", context)


def test_torch_comes_from_pypi_or_from_its_own_index(index, context):
    for version in ("2.11.1", "2.11.0", "2.12.0", "2.11.2rc1", "2.11.0+cu128", "2.11.3+cpu"):
        index.add(f"torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl")
        index.add(f"torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl", folder="whl/cu128")
    index.add("torch-2.11.4-cp311-cp311-manylinux_2_28_x86_64.whl")
    assert [one.requirement for one in torch_releases(CELL, context)] == [
        "torch==2.11.0",
        "torch==2.11.1",
    ]

    own = torch_releases(replace(CELL, cuda="12.8"), context)[1]
    assert own.requirement.startswith(f"torch @ {index.root}/files/torch-2.11.0%2Bcu128-cp312")
    assert own.indexes == (index.url, f"{index.root}/whl/cu128")
    assert index.requests[-1][0] == "/whl/cu128/torch/"
    with pytest.raises(CellError, match=r"no torch 2\.11 for Python 3\.13"):
        torch_releases(replace(CELL, python="3.13"), context)


@pytest.mark.parametrize(("line", "found"), [("cuda: Optional[str] = '12.8'", "CUDA 12.8"), ("cuda = None", "no CUDA")])
def test_a_torch_with_another_cuda_is_noticed(tmp_path, line, found):
    write_files(tmp_path, {"lib/python3.12/site-packages/torch/version.py": line})
    with pytest.raises(MachineError, match=f"has {found}, not CUDA 13.0"):
        Venv(tmp_path).require_torch_cuda("13.0")
