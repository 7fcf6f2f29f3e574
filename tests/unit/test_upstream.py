import io
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import git_repository, run, write_files
from support.wheels import CELL, cell_with, job_for, sdist_bytes, target_for, write_wheel

from wheelyard.builder.sources import prepare_source
from wheelyard.diagnose.blame import blame
from wheelyard.environments.torches import torch_releases
from wheelyard.environments.venvs import Venv
from wheelyard.jobs.recipes import Patch
from wheelyard.jobs.sources import FolderSource, GitSource, SdistSource
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.urls import Mirrors
from wheelyard.sources.downloads import download
from wheelyard.sources.folders import folder_digest
from wheelyard.sources.indexes import files_of
from wheelyard.sources.metadata import metadata_of
from wheelyard.sources.pinning import pinned_source
from wheelyard.sources.sdists import find_sdist, unpack
from wheelyard.system.cache import Cache
from wheelyard.system.files import OUTPUT_MARKER, written_aside
from wheelyard.system.processes import Context


@pytest.fixture
def context(index):
    return Context(Cache.from_environment(), Mirrors(pypi=index.url, torch=f"{index.root}/whl"))


def fetch(context):
    return download(find_sdist(SdistSource(), "demo", "1.0", context.mirrors), context)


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


def test_a_download_that_fills_the_disk_names_it_and_is_fetched_once_there_is_room(index, context):
    index.add("demo-1.0.tar.gz", b"source")
    file = fetch(context)
    file.unlink()
    partial = file.with_name(f"{file.name}.partial")
    partial.symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space.*demo-1\.0"):
        fetch(context)
    partial.unlink()
    assert fetch(context).read_bytes() == b"source"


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
    with pytest.raises(CellError, match="outside the destination"):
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
    assert source.has_cuda_files


def test_a_checkout_keeps_every_tracked_file_even_after_the_cache_loses_one(context, tmp_path):
    files = ("build/generate.py", "prebuilt.o", "setup.py")
    job = job_for(source=GitSource(str(tmp_path / "repo"), commit=git_repository("repo", dict.fromkeys(files, ""))))
    assert prepare_source(job, tmp_path / "one", context).files == files
    next(context.cache.root.glob("checkouts/*/prebuilt.o")).unlink()
    assert prepare_source(job, tmp_path / "two", context).files == files


def test_a_repository_that_cannot_be_fetched_is_not_the_cells_fault(context, tmp_path):
    with pytest.raises(ProgramError) as failure:
        prepare_source(job_for(source=GitSource(str(tmp_path / "gone"), commit="a" * 40)), tmp_path / "tree", context)
    assert isinstance(blame(failure.value), MachineError)


def test_nothing_is_built_from_behind_a_link_that_no_digest_covers(context, tmp_path):
    git_repository(tmp_path, {"code/setup.py": "", "csrc/k.cu": "", "LICENSE": "text"})
    for name in ("csrc", "LICENSE"):
        (tmp_path / "code" / name).symlink_to(f"../{name}")
    source = prepare_source(folder_job(tmp_path / "code"), tmp_path / "tree", context)
    assert source.files == ("LICENSE", "setup.py")
    assert not (source.root / "LICENSE").is_symlink()
    assert source.notes[0].startswith("csrc leads outside the source")


def test_a_project_may_hold_its_own_matrix_plan_and_cache(context, tmp_path):
    before = folder_digest(write_files(tmp_path, {"setup.py": "", "matrix.yaml": "old"}))
    write_files(tmp_path, {"matrix.yaml": "new", "plan.json": ""})
    (tmp_path / "shards").mkdir()
    with context.cache.scratch():
        assert folder_digest(tmp_path) == before


def test_a_folder_is_pinned_without_a_cache_or_a_marker_that_is_just_being_made(context, tmp_path):
    before = folder_digest(write_files(tmp_path, {"setup.py": ""}))
    write_files(context.cache.root, {"metadata/found": ""})
    with written_aside(tmp_path / "built" / OUTPUT_MARKER) as partial:
        partial.touch()
        assert pinned_source(FolderSource(str(tmp_path)), "", context).digest == before


def test_a_file_on_a_mirrors_own_host_gets_its_password_and_no_other_does(index):
    page = f'<a href="{index.root}/demo-1.0.tar.gz">demo-1.0.tar.gz</a><a href="http://127.0.0.2/demo-2.0.tar.gz">demo-2.0.tar.gz</a>'
    index.links["/simple/demo/"] = [page]
    mirrors = Mirrors(pypi=index.url.replace("//", "//me:pw@"))
    assert ["me:pw@" in find_sdist(SdistSource(), "demo", version, mirrors).url for version in ("1.0", "2.0")] == [
        True,
        False,
    ]


def test_a_bad_download_with_no_hash_is_neither_kept_nor_blamed_on_the_cell(index, context, tmp_path):
    index.add("demo-1.0.tar.gz", b"<html>down for maintenance", sha256="none")
    with pytest.raises(MachineError, match="may be at fault"):
        prepare_source(job_for(), tmp_path / "one", context)
    index.files["demo-1.0.tar.gz"] = sdist_bytes("demo-1.0", {"setup.py": ""})
    assert prepare_source(job_for(), tmp_path / "two", context).files == ("setup.py",)


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-9], lambda old: old[:20] + b"rot" + old[23:]])
def test_damaged_metadata_is_fetched_again(index, context, damage):
    name = "demo-1.0-py3-none-any.whl"
    index.add(name, write_wheel("wheels", name, requires=["einops"]).read_bytes())
    (file,) = files_of("demo", index.url, context.mirrors)
    metadata_of(file, context)
    (cached,) = context.cache.root.glob("metadata/*")
    cached.write_bytes(damage(cached.read_bytes()))
    assert metadata_of(file, context)["requires_dist"] == ["einops"]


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
    def releases(cell):
        target = target_for(cell)
        known = replace(target.torch, releases=("2.11.0", "2.11.1", "2.11.2", "2.11.3", "2.11.4"))
        return torch_releases(replace(target, torch=known), cell, context)

    for version in ("2.11.1", "2.11.0", "2.11.5", "2.12.0", "2.11.2rc1", "2.11.0+cu128", "2.11.3+cpu"):
        index.add(f"torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl")
        index.add(f"torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl", folder="whl/cu128")
    index.add("torch-2.11.4-cp311-cp311-manylinux_2_28_x86_64.whl")
    assert [release.requirement for release in releases(CELL)] == [
        "torch==2.11.0",
        "torch==2.11.1",
    ]

    (own,) = releases(cell_with(cuda="12.8"))
    assert own.requirement.startswith(f"torch @ {index.root}/files/torch-2.11.0%2Bcu128-cp312")
    assert own.indexes == (f"{index.root}/whl/cu128",)
    assert index.requests[-1][0] == "/whl/cu128/torch/"
    with pytest.raises(MachineError, match=r"no torch 2\.11\.0 or .* for Python 3\.13"):
        releases(cell_with(python="3.13"))


@pytest.mark.parametrize(("line", "found"), [("cuda: Optional[str] = '12.8'", "CUDA 12.8"), ("cuda = None", "no CUDA")])
def test_a_torch_with_another_cuda_is_noticed(tmp_path, line, found):
    write_files(tmp_path, {"lib/python3.12/site-packages/torch/version.py": line})
    with pytest.raises(MachineError, match=f"has {found}, not CUDA 13.0"):
        Venv(tmp_path, tmp_path).require_torch_cuda("13.0")


@pytest.mark.parametrize("target", ["{secret}", "../../../secret", "../source.unpacking/../../secret"])
def test_an_sdist_with_a_link_that_leads_outside_is_refused(tmp_path, target):
    secret = write_files(tmp_path, {"secret": "secret"}) / "secret"
    with tarfile.open("demo-1.0.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("demo-1.0/setup.py")
        link.type, link.linkname = tarfile.SYMTYPE, target.format(secret=secret)
        archive.addfile(link)
    (tmp_path / "a/b").mkdir(parents=True)
    with pytest.raises(CellError, match=r"is refused: 'demo-1\.0/setup\.py' .*link"):
        unpack(Path("demo-1.0.tar.gz"), tmp_path / "a/b/source")


@pytest.mark.parametrize("kind", ["folder", "repository"])
def test_a_sources_link_to_a_file_of_the_users_is_left_out(context, tmp_path, kind):
    write_files(tmp_path, {"code/setup.py": "", "secret": "secret"})
    (tmp_path / "code/data.txt").symlink_to(tmp_path / "secret")
    job = folder_job(tmp_path / "code")
    if kind == "repository":
        job = job_for(source=GitSource(str(tmp_path / "code"), commit=git_repository(tmp_path / "code")))
    source = prepare_source(job, tmp_path / "tree", context)
    assert source.files == ("setup.py",)
    assert source.notes[0].startswith("data.txt leads outside")
