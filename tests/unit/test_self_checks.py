"""The check that a wheel runs when it is imported, beside stand-ins for torch."""

import ast
import shutil
import sys
from pathlib import Path

import pytest
from support.commands import run
from support.environments import torch_wheel
from support.wheels import CELL, cell_with, write_wheel

from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelIdentity
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.self_checks import self_check_members, usage_of, with_import

NAME = "demo-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
FILES = {"demo/__init__.py": "import sys; HAD_TORCH = 'torch' in sys.modules", "tests/__init__.py": ""}
USAGE = Usage("demo")
OWN_TORCH = cell_with(environment="lab", torch_id="0123456789")


def members_for(cell=CELL, usage=USAGE, files=FILES, stable_abi=False):
    identity = WheelIdentity.of("demo", "1.0", cell.channel, 1, label=True, stable_abi=stable_abi)
    with open_wheel(write_wheel("raw", NAME, files)) as wheel:
        return self_check_members(wheel, [], cell, identity, usage, Path("site/torch"))


def install(**options):
    for name, content in members_for(**options).items():
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_bytes(content)


def install_torch(version, cuda, **options):
    shutil.rmtree("site/torch", ignore_errors=True)
    shutil.unpack_archive(torch_wheel(version, cuda, **options), "site", "zip")


def import_error(**variables):
    code = "import os; before = dict(os.environ); import demo; assert os.environ == before"
    ran = run(sys.executable, "-B", "-c", code, cwd="site", env=variables)
    return ran.stderr.splitlines()[-1] if ran.status else None


@pytest.mark.parametrize(
    ("version", "cuda", "stable_abi", "found"),
    [
        ("2.11.0", "13.0", False, None),
        ("2.11.1+cu132", "13.2", False, None),
        ("2.11.0a0+5228986c39.nv26.02", "13.1", False, None),
        ("2.12.0", "13.0", True, None),
        ("2.12.0+cu130", "13.0", False, "torch 2.12.0+cu130 with CUDA 13.0"),
        ("2.1.0", "13.0", False, "torch 2.1.0 with CUDA 13.0"),
        ("2.9.1", "13.0", True, "torch 2.9.1 with CUDA 13.0"),
        ("2.11.0+cu128", "12.8", False, "torch 2.11.0+cu128 with CUDA 12.8"),
        ("2.11.0+cpu", None, False, "torch 2.11.0+cpu with no CUDA"),
    ],
)
def test_it_raises_only_where_its_pin_or_cuda_major_is_violated(version, cuda, stable_abi, found):
    install(stable_abi=stable_abi)
    install_torch(version, cuda)
    error = import_error()
    assert (error and error.partition("but this is ")[2].partition(", so")[0]) == found
    assert import_error(WHEELYARD_SKIP_CHECK="1") is None


def test_the_message_is_one_sentence_with_the_fix():
    install()
    assert "but torch is not installed" in import_error()
    install_torch("2.12.0", "13.0")
    assert import_error() == (
        "ImportError: demo 1.0 was built for torch 2.11 with CUDA 13.0, but this is torch 2.12.0 with CUDA 13.0, so "
        "run `pip install --force-reinstall --no-deps demo==1.0 --index-url STORE/cu130/torch2.12/simple/`, where "
        "STORE is the site that it came from, or build it for this torch with `wheelyard install demo==1.0 --build` "
        "(WHEELYARD_SKIP_CHECK=1 turns this check off)."
    )


def test_it_imports_torch_first_so_that_users_are_not_told_to():
    install()
    install_torch("2.11.0", "13.0")
    run(sys.executable, "-c", "import demo; assert demo.HAD_TORCH", cwd="site").ok()
    with open_wheel(write_wheel("checked", NAME, members_for())) as wheel:
        assert not usage_of(wheel, USAGE).import_torch_first
        assert usage_of(wheel, Usage("demo", imports=("demo_cuda", "demo"))).import_torch_first


def test_a_wheel_for_one_build_of_torch_knows_another():
    install_torch("2.11.0", "13.0", binary="ours")
    install(cell=OWN_TORCH)
    assert import_error() is None
    install_torch("2.11.0", "13.0", binary="conda's")
    assert "but this is another build of torch 2.11.0 with CUDA 13.0, so build it for this torch" in import_error()


def test_a_cpu_that_lacks_the_wheels_level_is_named(monkeypatch):
    no_torch = cell_with(torch="none")
    install(cell=no_torch, usage=Usage("demo", cpu_level="x86-64-v2"))
    assert import_error() is None
    monkeypatch.setattr("wheelyard.wheels.self_checks.flags_of", lambda level: ["sse2", "avx9000"])
    install(cell=no_torch, usage=Usage("demo", cpu_level="x86-64-v4"))
    assert "was built for a CPU of level x86-64-v4 (AVX-512), but this one lacks avx9000" in import_error()


def test_only_the_wheels_own_imported_packages_get_it():
    assert sorted(members_for()) == ["demo/__init__.py", "demo/_wheelyard_check.py"]
    assert b"://" not in members_for()["demo/_wheelyard_check.py"]
    assert members_for(files=members_for()) == members_for()
    assert members_for(cell_with(torch="none")) == {}
    assert members_for(usage=Usage("engine", imports=("engine.pytorch",))) == {}
    assert members_for(files={"demo/__init__.py": "__path__ = __import__('pkgutil').extend_path(__path__, 1)"}) == {}
    assert "demo-1.0.data/platlib/demo/_wheelyard_check.py" in members_for(
        usage=Usage("demo", imports=("demo",)), files={"demo-1.0.data/platlib/demo/__init__.py": ""}
    )


@pytest.mark.parametrize(
    "source",
    [
        b"",
        b"# only a comment",
        b'"""Only a docstring."""',
        b"import first",
        b'\xef\xbb\xbf"""Saved by Notepad."""\r\nimport first\r\n',
        b"\xef\xbb\xbffrom first import a\n",
        b'#!py\n# coding: latin-1\n\n"""caf\xe9\n"""\nfrom __future__ import (\n  annotations,\n)\nimport first',
        b"from __future__ import annotations\nfrom __future__ import division\n\n@first\nclass A: ...\n",
        b'"""One."""\n"two"\nimport first',
        b"try:\n    import first\nexcept ImportError:\n    pass\n",
    ],
)
def test_its_import_comes_before_all_code_and_changes_nothing_else(source):
    before, after = ast.parse(source), ast.parse(with_import(source))
    compile(after, "__init__.py", "exec")
    assert ast.get_docstring(after) == ast.get_docstring(before)
    statements = [ast.unparse(statement) for statement in after.body]
    position = statements.index("from . import _wheelyard_check")
    assert not any("first" in statement for statement in statements[:position])
    assert statements[:position] + statements[position + 1 :] == list(map(ast.unparse, before.body))


def test_syntax_that_is_newer_than_our_python_is_no_obstacle():
    assert with_import(b'"""Doc."""\nlazy import x\n').splitlines()[1].startswith(b"from . import ")
