import hashlib
import json
import re
import zipfile
from base64 import urlsafe_b64encode
from dataclasses import replace
from importlib import resources
from pathlib import Path

import pytest
from support.wheels import CELL, empty_library, job_for, write_wheel

from wheelyard.binaries.elf import read_elf
from wheelyard.model.errors import CellError
from wheelyard.model.gpus import GpuCode, parse_gpu
from wheelyard.model.libraries import MANYLINUX_POLICY, is_manylinux_library, is_too_new
from wheelyard.wheels import archive
from wheelyard.wheels.archive import Binary, open_wheel
from wheelyard.wheels.checks import check_contents, gpu_code_of, require_gpu_code, require_project, require_true_abi3
from wheelyard.wheels.repair import relabel

TAGS = "cp312-cp312-manylinux_2_28_x86_64"
NAME = f"demo-1.0+cu130torch2.11-{TAGS}.whl"
INFO = "demo-1.0+cu130torch2.11.dist-info"
GOOD = {"filename": NAME, "files": {"demo/lib.so": empty_library()}, "requires": ["torch==2.11.*"]}


def check(path, job=None):
    with open_wheel(path) as wheel:
        check_contents(wheel, wheel.binaries(path.parent / "scratch"), CELL, (job or job_for()).identity)


def relabelled(folder, job=None, **options):
    job = job or job_for()
    with open_wheel(write_wheel(folder / "raw", **GOOD | {"filename": f"Demo-0.1-{TAGS}.whl"} | options)) as wheel:
        return relabel(wheel, folder, job.identity, job.cells[0], job.recipe)


def with_md5_hashes(members):
    digest = urlsafe_b64encode(hashlib.md5(members["demo/lib.so"]).digest()).rstrip(b"=")
    members[f"{INFO}/RECORD"] = re.sub(rb"sha256=[\w-]+", b"md5=" + digest, members[f"{INFO}/RECORD"], count=1)


def test_a_good_wheel_passes(tmp_path):
    check(write_wheel(tmp_path, **GOOD))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"filename": f"demo-1.0-{TAGS}.whl"}, "its name is not that of"),
        ({"filename": NAME.replace("312", "311")}, "its name is not that of"),
        ({"version": "1.0"}, "its METADATA says demo 1.0"),
        ({"name": "torch"}, "its METADATA says torch"),
        ({"tag": "py3-none-any"}, "tags in its WHEEL file"),
        ({"requires": ["torch>=2.11,<2.12"]}, r"does not require torch==2\.11\.\*"),
        ({"files": {"demo/__init__.py": ""}}, "holds no compiled code"),
        ({"files": {"demo/lib.so": empty_library("aarch64")}}, "compiled for aarch64"),
        ({"files": {"demo/lib.so": b"\x7fELF, and no more"}}, "damaged binary"),
        (
            {"edit": lambda members: members.update({"demo/lib.so": empty_library() + b"!"})},
            "RECORD is wrong: hash / size of demo/lib.so",
        ),
        ({"edit": lambda members: members.update({"extra.py": b""})}, "RECORD is wrong: extra.py is not mentioned"),
        ({"edit": with_md5_hashes}, "weaker than sha256"),
        ({"edit": lambda members: members.pop("demo/lib.so")}, "RECORD lists 'demo/lib.so'"),
        ({"edit": lambda members: members.pop(f"{INFO}/RECORD")}, "has no RECORD"),
        ({"files": {"other.dist-info/METADATA": ""}}, "2 .dist-info folders"),
        ({"files": {"../up.py": ""}}, "outside its folder"),
        ({"files": {"/etc/up.py": ""}}, "outside its folder"),
    ],
)
def test_each_fault_is_refused(tmp_path, fault, message):
    with pytest.raises(CellError, match=message):
        check(write_wheel(tmp_path, **GOOD | fault))


def test_a_truncated_wheel_is_refused(tmp_path):
    path = write_wheel(tmp_path, **GOOD)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(CellError, match="truncated or corrupt"):
        check(path)


@pytest.mark.parametrize("limit", ["MAX_SIZE", "MAX_UNPACKED", "MAX_MEMBERS"])
def test_a_wheel_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 2)
    with pytest.raises(CellError, match="over"):
        check(write_wheel(tmp_path, **GOOD))


def test_a_build_that_makes_another_project_or_version_is_refused(tmp_path):
    with open_wheel(write_wheel(tmp_path, **GOOD)) as wheel:
        require_project(wheel, "demo", "1.0.0")
        with pytest.raises(CellError, match="set `distribution: demo`"):
            require_project(wheel, "other", None)
        with pytest.raises(CellError, match=r"builds version 1\.0"):
            require_project(wheel, "demo", "2.0")


@pytest.mark.parametrize(
    ("changes", "stem"),
    [
        ({}, "demo-1.0+cu130torch2.11"),
        ({"build_number": 10}, "demo-1.0+cu130torch2.11.build.10"),
        ({"recipe": {"label": False}}, "demo-1.0-1_cu130torch2.11"),
        ({"recipe": {"label": False}, "build_number": 2}, "demo-1.0-2_cu130torch2.11"),
    ],
)
def test_relabelling_gives_a_wheel_that_passes(tmp_path, changes, stem):
    path = relabelled(tmp_path, job_for(**changes))
    assert path.name == f"{stem}-{TAGS}.whl"
    check(path, job_for(**changes))


def test_relabelling_changes_only_the_version_and_requirements(tmp_path):
    headers = "License: one\n        two\n\nVersion: in the text, café\r\n"
    requires = ["Torch >=2.1", "einops", 'torch<3; extra == "old"']
    with open_wheel(write_wheel(tmp_path / "raw", f"Demo-0.1-{TAGS}.whl", requires=requires, headers=headers)) as raw:
        path = relabel(raw, tmp_path, job_for().identity, CELL, job_for(recipe={"requires": ("nvidia-curand",)}).recipe)
    with open_wheel(path) as wheel:
        assert wheel.dist_info_file("METADATA").decode() == (
            "Metadata-Version: 2.1\nName: Demo\nVersion: 1.0+cu130torch2.11\n"
            "Requires-Dist: torch==2.11.*\nRequires-Dist: einops\n"
            'Requires-Dist: torch<3; extra == "old"\nRequires-Dist: nvidia-curand\n' + headers
        )


def test_the_data_folder_is_renamed_too(tmp_path):
    with open_wheel(relabelled(tmp_path, files={"Demo-0.1.data/scripts/tool": "#!python"})) as wheel:
        assert "demo-1.0+cu130torch2.11.data/scripts/tool" in wheel.archive.namelist()


def test_a_package_that_rules_out_the_channels_torch_is_refused(tmp_path):
    with open_wheel(write_wheel(tmp_path, f"demo-1.0-{TAGS}.whl", requires=["torch<2.11"])) as wheel:
        with pytest.raises(CellError, match=r"leaves out torch 2\.11"):
            relabel(wheel, tmp_path / "out", job_for().identity, CELL, job_for().recipe)
        assert not (tmp_path / "out").exists()


def test_the_order_of_members_does_not_reach_the_output(tmp_path):
    one = relabelled(tmp_path / "one", files={"a.py": "", "b.py": ""})
    other = relabelled(tmp_path / "other", files={"b.py": "", "a.py": ""})
    assert one.read_bytes() == other.read_bytes()
    with zipfile.ZipFile(one) as wheel:
        assert wheel.namelist()[-1] == f"{INFO}/RECORD"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("9.0", True),
        ("9.0a", True),
        ("8.0", True),
        ("8.0+PTX", True),
        ("9.0+PTX", False),
        ("8.6", False),
        ("12.0f", False),
    ],
)
def test_gpu_code_must_hold_the_very_target(target, expected):
    assert GpuCode(("8.0", "9.0a", "12.0"), ("8.0", "9.0a")).has(parse_gpu(target)) is expected


def binary_with(member, **facts):
    Path("empty.so").write_bytes(empty_library())
    return Binary(member, Path(), replace(read_elf(Path("empty.so")), **facts))


def test_one_librarys_gpu_code_does_not_stand_in_for_anothers(tmp_path):
    whole, hopper = (
        binary_with("a.so", gpu_code=GpuCode(("8.0", "9.0"))),
        binary_with("b.so", gpu_code=GpuCode(("9.0a",))),
    )
    with open_wheel(write_wheel(tmp_path, **GOOD)) as wheel:
        require_gpu_code(wheel, [whole, hopper], ["8.0", "9.0"], True)
        assert gpu_code_of([whole, hopper]).cubins == ("8.0", "9.0", "9.0a")
        with pytest.raises(CellError, match=r"c\.so has no code for GPU target 9\.0"):
            require_gpu_code(wheel, [whole, binary_with("c.so", gpu_code=GpuCode(("8.0",)))], ["8.0", "9.0"], True)
        with pytest.raises(CellError, match="CPU-only"):
            require_gpu_code(wheel, [replace(whole, member="demo.libs/libother.so")], ["8.0"], True)


def test_a_false_abi3_tag_is_refused(tmp_path):
    binaries = [
        binary_with("a.so", unversioned_needs=("_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb",))
    ]
    with open_wheel(write_wheel(tmp_path, **GOOD)) as wheel:
        require_true_abi3(wheel, binaries)
    with (
        open_wheel(write_wheel(tmp_path, NAME.replace("-cp312-m", "-abi3-m"))) as wheel,
        pytest.raises(CellError, match="tagged abi3"),
    ):
        require_true_abi3(wheel, binaries)


def test_our_manylinux_policy_is_auditwheels():
    policies = json.loads(resources.files("auditwheel.policy").joinpath("manylinux-policy.json").read_bytes())
    (policy,) = (policy for policy in policies if policy["name"] == MANYLINUX_POLICY)
    for library in {library for other in policies for library in other["lib_whitelist"]}:
        assert is_manylinux_library(library) == (library in policy["lib_whitelist"]), library
    for arch in ("x86_64", "aarch64"):
        for family, allowed in policy["symbol_versions"][arch].items():
            known = {number for other in policies for number in other["symbol_versions"].get(arch, {}).get(family, ())}
            numbered = {number for number in known if number[0].isdigit()}
            assert {number for number in numbered if not is_too_new(f"{family}_{number}")} == numbered & set(allowed)
