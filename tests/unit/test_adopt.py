import hashlib
import zipfile
from base64 import urlsafe_b64encode
from pathlib import Path

import pytest
from support.commands import wheelyard, write_files
from support.stores import assert_links_hold, links
from support.wheels import empty_library, write_wheel

from wheelyard.store.folder import FolderStore

TAGS = "cp312-cp312-linux_x86_64"
FILES = {"demo/lib.so": empty_library()}


def adopt(*arguments, cuda="12.8", torch="2.8"):
    return wheelyard("adopt", *arguments, "--cuda", cuda, "--torch", torch, "--no-import", "--json")


def upstream_wheel(label, name="demo", **options):
    """As upstream does it: built under its plain version, then renamed."""
    path = write_wheel("in", f"{name}-2.8.3-{TAGS}.whl", **{"files": FILES, "requires": ["torch"]} | options)
    return path.rename(path.with_name(f"{name}-2.8.3{label}-{TAGS}.whl"))


@pytest.mark.parametrize(
    "label",
    ["", "+cu12torch2.8cxx11abiTRUE", "+pt28cu128", "+cu.12.8.torch.2.8", "+cu128torch2.8.0", "+torch280", "-1"],
)
def test_a_wheel_from_elsewhere_is_labelled_pinned_and_published(label, tmp_path):
    (wheel,) = adopt(upstream_wheel(label)).ok().json["published"]
    assert wheel["filename"] == f"demo-2.8.3+cu128torch2.8-{TAGS}.whl"
    store = FolderStore(tmp_path / "wheelhouse")
    metadata = store.read(f"files/{wheel['sha256']}/{wheel['filename']}.metadata").content.decode()
    assert "Version: 2.8.3+cu128torch2.8\nRequires-Dist: torch==2.8.*\n" in metadata
    assert_links_hold(store, "cu128/torch2.8/simple/demo/index.html")
    assert adopt("in").ok().json["published"][0]["result"] == "unchanged"


def test_a_packages_recipe_decides_its_label_and_a_build_number_replaces_it():
    path = upstream_wheel("+cu12torch2.8cxx11abiTRUE", name="flash_attn")
    assert (
        adopt(path, "--build-number=2").ok().json["published"][0]["filename"]
        == f"flash_attn-2.8.3-2_cu128torch2.8-{TAGS}.whl"
    )


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        ("+cu13torch2.8", {}, "its label says cu13"),
        ("+cu126", {}, "its label says cu126"),
        ("+cu128torch2.9", {}, "its label says torch2.9"),
        ("+pt210cu128", {}, "its label says pt210"),
        ("+cu12torch2.8cxx11abiFALSE", {}, "its label says cxx11abifalse"),
        ("+cu118torch2.8", {}, "its label says cu118"),
        ("+nv25.06", {}, "its label says nv25.06, an NGC container"),
        ("+cu12torch25.06cxx11abiTRUE", {}, "its label says torch25"),
        ("+cu128torch2.8.0a0.git1234", {}, "a torch that is no release"),
        ("+cu128torch2.8.0.dev20250501", {}, "a torch that is no release"),
        ("+cu128torch2.8nightly", {}, "a torch that is no release"),
        ("+cpu", {}, "its label says cpu"),
        ("", {"version": "2.8.3+cu130"}, "its label says cu130"),
        ("", {"requires": ["torch==2.9.0"]}, "leaves out torch 2.8"),
        ("", {"name": "torch"}, "it is torch itself"),
        ("", {"files": {"demo.py": ""}}, "no compiled code"),
        ("", {"files": FILES | {"../escape": ""}}, "outside its folder"),
        ("", {"edit": lambda members: members.update({"demo/lib.so": empty_library() + b"rot"})}, "RECORD is wrong"),
    ],
)
def test_a_wheel_that_contradicts_the_channel_or_is_damaged_is_refused(label, options, message):
    ran = adopt(upstream_wheel(label, **options))
    assert ran.status == 1
    (refusal,) = ran.json["refused"]
    assert message in refusal
    assert not Path("wheelhouse").exists()


def test_one_refusal_does_not_stop_the_folder(tmp_path):
    upstream_wheel("")
    Path(f"in/cut-1.0-{TAGS}.whl").write_bytes(b"PK\x03\x04")
    write_wheel("in", "demo-1.0-cp312-cp312-win_amd64.whl", FILES)
    ran = adopt("in")
    assert "truncated or corrupt" in ran.json["refused"][0]
    assert "no Linux build" in ran.json["refused"][1]
    assert len(links(FolderStore(tmp_path / "wheelhouse"), "cu128/torch2.8/simple/demo/index.html")) == 1


def test_a_channel_that_does_not_exist_is_bad_input():
    ran = adopt(upstream_wheel(""), cuda="13.0")
    assert (ran.status, ran.stderr) == (2, "error: there is no torch 2.8 for CUDA 13.0, only for 12.6, 12.8, 12.9\n")


def test_the_users_own_recipe_counts_and_an_adopted_wheel_fills_its_cell():
    matrix = "{torch: 2.8, cuda: 12.8, python: 3.12, packages: {%s: {versions: 2.8.3}}}"
    write_files(".", {"matrix.yaml": matrix % "other", "recipes/demo/recipe.yaml": "label: false"})
    assert adopt(upstream_wheel("")).ok().json["published"][0]["filename"].startswith("demo-2.8.3-1_cu128")
    write_files(".", {"matrix.yaml": matrix % "demo"})
    assert wheelyard("plan", "--json").json["cells"][0]["state"] == "published"


@pytest.mark.parametrize(
    ("label", "cuda", "torch"),
    [
        ("+cu123torch2.4cxx11abiFALSE", "12.4", "2.4"),
        ("+cu123torch2.4cxx11abiFALSE", "12.1", "2.4"),
        ("+cu122torch2.4cxx11abiFALSE", "12.1", "2.4"),
        ("+cu12torch2.11cxx11abiTRUE", "12.8", "2.11"),
        ("+pt210cu130", "13.0", "2.10"),
        ("+torch280cu128", "12.8", "2.8"),
        ("+torch2100cu128", "12.8", "2.10"),
        ("+cu128torch28avx2", "12.8", "2.8"),
    ],
)
def test_a_label_may_name_the_toolkit_that_built_it(label, cuda, torch):
    assert len(adopt(upstream_wheel(label, name="flash_attn"), cuda=cuda, torch=torch).ok().json["published"]) == 1


@pytest.mark.parametrize(
    ("named", "inner"),
    [
        ("py3-none-manylinux2010_x86_64", "cp36-cp36m-manylinux2010_x86_64"),
        ("cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-linux_x86_64"),
    ],
)
def test_a_renamed_wheel_gets_one_tag_in_both_places(named, inner):
    (wheel,) = adopt(write_wheel("in", f"a-1.0-{named}.whl", FILES, tag=inner)).ok().json["published"]
    with zipfile.ZipFile(f"wheelhouse/files/{wheel['sha256']}/{wheel['filename']}") as archive:
        lines = archive.read("a-1.0+cu128torch2.8.dist-info/WHEEL").decode().splitlines()
    assert [line for line in lines if line.startswith("Tag")] == [f"Tag: {named}"]


def test_a_rebuild_for_only_some_pythons_is_reported():
    def wheel(python, code=""):
        return write_wheel("in", f"probe-1.0-{python}-{python}-linux_x86_64.whl", FILES | {"demo/a.py": code})

    assert adopt(wheel("cp311"), wheel("cp312")).ok().json["notes"] == []
    (note,) = adopt(wheel("cp312", "rebuilt"), "--build-number=2").ok().json["notes"]
    assert "build 2 lacks Python 3.11 on x86_64, which a uv lock" in note
    audit = wheelyard("audit")
    assert audit.status == 1
    assert "build 2 lacks Python 3.11" in audit.stdout
    assert adopt(wheel("cp311", "rebuilt"), "--build-number=2").ok().json["notes"] == []
    wheelyard("audit").ok()


def test_a_name_that_is_not_ascii_is_refused():
    ran = adopt(upstream_wheel("", name="démo"))
    assert ran.status == 1
    assert "in ASCII" in ran.json["refused"][0]
    assert not Path("wheelhouse").exists()


def test_a_torch_requirement_counts_where_its_marker_holds():
    assert (
        "leaves out torch 2.8"
        in adopt(upstream_wheel("", requires=['torch<2.5; sys_platform == "linux"'])).json["refused"][0]
    )
    adopt(upstream_wheel("", requires=['torch<2.5; sys_platform == "darwin"', 'torch<2.5; extra == "old"'])).ok()


def test_of_two_build_tags_the_higher_is_taken_and_two_labels_are_refused():
    for tag in ("-2", "-10"):
        upstream_wheel(tag, files=FILES | {"demo/tag": tag})
    assert "left out for demo-2.8.3-10-" in adopt("in").ok().json["notes"][0]
    (published,) = Path("wheelhouse").glob("files/*/*.whl")
    assert zipfile.Path(published, "demo/tag").read_text() == "-10"

    upstream_wheel("+pt28", files=FILES | {"demo/tag": "label"})
    ran = adopt("in", "--store=other")
    assert ran.status == 1
    assert "would get one name" in ran.json["refused"][0]
    assert not Path("other").exists()


@pytest.mark.parametrize("name", ["demo-2.8.3.data", "blob.data", "demo-2.8.3.dist-info/RECORDS.md"])
def test_a_file_with_an_odd_name_is_kept(name):
    adopt(upstream_wheel("", files=FILES | {name: empty_library()})).ok()
    (published,) = Path("wheelhouse").glob("files/*/*.whl")
    with zipfile.ZipFile(published) as archive:
        assert name.rpartition("/")[2] in {member.rpartition("/")[2] for member in archive.namelist()}


def test_a_wheel_for_an_older_generic_python_with_sha512_hashes_is_taken():
    def with_sha512(members):
        (record,) = (name for name in members if name.endswith("/RECORD"))
        hashes = {
            name: urlsafe_b64encode(hashlib.sha512(content).digest()).decode().rstrip("=")
            for name, content in members.items()
        }
        rows = [f"{name},sha512={hashes[name]},{len(content)}" for name, content in members.items() if name != record]
        members[record] = "\n".join([*rows, f"{record},,"]).encode()

    adopt(write_wheel("in", "demo-1.0-py38-none-manylinux_2_28_x86_64.whl", FILES, edit=with_sha512)).ok()


def test_a_recipe_that_lifts_a_torch_pin_does_not_lift_that_of_a_wheel_built_elsewhere():
    assert (
        "leaves out torch 2.8" in adopt(upstream_wheel("", "megablocks", requires=["torch==2.7.0"])).json["refused"][0]
    )


def test_from_a_releases_folder_the_channels_own_wheel_is_taken():
    for label in ("+cu12torch2.8cxx11abiTRUE", "+cu12torch2.8cxx11abiFALSE", "+cu12torch2.7cxx11abiTRUE"):
        upstream_wheel(label, files=FILES | {"demo/label": label})
    result = adopt("in").json
    assert (len(result["published"]), len(result["refused"])) == (1, 2)
