"""Wheels that we did not build."""

import json
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support.builds import python_prefix, small_torch, write_matrix
from support.commands import run, wheelyard
from support.environments import main_index_variables, make_environment, versions_in
from support.servers import FakeIndex, serving
from support.vendors import REQUIRES, add_tensorrt_llm
from support.wheels import sdist_bytes, write_wheel
from uv import find_uv_bin

from wheelyard.model.platforms import known_platforms
from wheelyard.sources.indexes import pypi_url

NAME = "demo-1.0-cp312-cp312-linux_x86_64.whl"


def release(packages, **axes):
    Path("matrix.yaml").write_text(json.dumps({"python": "3.12", "packages": packages} | axes))
    return wheelyard("release", "--json").ok().json


@pytest.mark.parametrize("copy", [False, True])
def test_real_torchvision_wheels(copy, context, users_venv, tmp_path):
    source = {"wheels": pypi_url(context.mirrors), "copy": copy}
    summary = release({"torchvision": {"versions": ["0.25.0", "0.26.0"], "source": source}}, torch=["2.10", "2.11"])
    pages = sorted(str(page.relative_to("wheelhouse")) for page in Path("wheelhouse").glob("*/*/simple/torchvision"))
    assert pages == ["cu128/torch2.10/simple/torchvision", "cu130/torch2.11/simple/torchvision"]
    assert len(summary["published"]) == 2

    uv = [find_uv_bin(), "pip", "install", "--no-config", "-p", users_venv.python]
    run(*uv, "pillow").ok()
    with serving(tmp_path / "wheelhouse") as url:
        run(*uv, "--no-cache", "--default-index", f"{url}/cu130/torch2.11/simple/", "torchvision").ok()
    code = "import torch, torchvision; print(torchvision.__version__, torch.ops.torchvision.nms)"
    assert run(users_venv.python, "-c", code).ok().stdout.startswith("0.26.0")


def version_for(requirement):
    named = [specifier.version for specifier in requirement.specifier if specifier.operator in {"==", ">=", "~=", "<="}]
    return min(filter(requirement.specifier.contains, named), key=Version, default="1.0")


def test_the_command_for_tensorrt_llm_resolves_and_never_takes_the_stub(context):
    with FakeIndex() as main, FakeIndex() as nvidia:
        add_tensorrt_llm(nvidia)
        main.add("tensorrt_llm-1.3.0.tar.gz", sdist_bytes("tensorrt_llm-1.3.0", {"setup.py": "raise SystemExit"}))
        for requirement in map(Requirement, REQUIRES["1.2.1"]):
            stem = f"{requirement.name.lower().replace('-', '_')}-{version_for(requirement)}"
            if requirement.name == "tensorrt":  # an sdist, as on PyPI, whose libraries only NVIDIA's index has
                backend = (
                    f"import shutil\ndef build_wheel(to, *rest): return shutil.copy('{stem}-py3-none-any.whl', to)"
                )
                main.add(f"{stem}.tar.gz", tensorrt_sdist(stem, backend))
            elif requirement.name not in {"torch", "torchvision"}:
                main.add(f"{stem}-py3-none-any.whl", write_wheel("main", f"{stem}-py3-none-any.whl").read_bytes())
        # Each torchvision pins its torch. PyPI has the same version for another CUDA, and newer ones.
        for torch, vision, label in [("2.9.1", "0.24.1", "+cu130"), ("2.9.1", "0.24.1", ""), ("2.11.0", "0.26.0", "")]:
            for stem, requires in [(f"torch-{torch}", []), (f"torchvision-{vision}", [f"torch=={torch}"])]:
                wheel = write_wheel("main", f"{stem}{label}-py3-none-any.whl", requires=requires)
                main.add(wheel.name, wheel.read_bytes(), **({"folder": "whl/cu130"} if label else {}))
        libraries = "tensorrt_cu13_libs-1.0-py3-none-any.whl"
        nvidia.add(libraries, write_wheel("vendor", libraries).read_bytes())

        recipe = Path(__file__).parents[2].joinpath("recipes/tensorrt-llm/recipe.yaml").read_text()
        Path("recipes/tensorrt-llm").mkdir(parents=True)
        Path("recipes/tensorrt-llm/recipe.yaml").write_text(recipe.replace("https://pypi.nvidia.com", nvidia.url))
        (install,) = release({"tensorrt-llm": {"versions": "latest"}}, torch="2.9", cuda="13.0")["install"]

        python = python_prefix("3.12", context) / "bin/python"
        root = make_environment("env", pip=True, python=python)
        env = main_index_variables(main.url)
        command = install["command"].replace(known_platforms().torch_index, f"{main.root}/whl")
        run("sh", "-c", f'. "$0/bin/activate" && {command}', root, env=env).ok()
    wanted = {"tensorrt_llm-1.2.1", "torch-2.9.1+cu130", "torchvision-0.24.1+cu130", "tensorrt_cu13_libs-1.0"}
    assert wanted <= set(versions_in(root))
    assert "libopenmpi-dev" in install["before_import"][0]
    assert not [path for path, _ in main.requests if "tensorrt_llm-" in path]


def tensorrt_sdist(stem, backend):
    wheel = write_wheel("main", f"{stem}-py3-none-any.whl", requires=["tensorrt-cu13-libs"])
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    return sdist_bytes(stem, {"pyproject.toml": project, "backend.py": backend, wheel.name: wheel.read_bytes()})


def adopt(library, *options, cuda="13.0", torch="2.11"):
    write_wheel("in", NAME, {"demo/__init__.py": "", "demo/ops.so": library})
    return wheelyard("adopt", "in", "--cuda", cuda, "--torch", torch, "--json", *options)


def test_adopt_imports_a_wheel_and_fixes_its_rpath(library):
    write_matrix(Path(), {"other": {"versions": "1"}}, **small_torch())
    broken = adopt(library("void absent(void); void f() { absent(); }"), torch="2.10")
    assert "undefined symbol: absent" in broken.json["refused"][0]
    adopt(library("", "-Wl,-rpath,/opt/conda/lib"), torch="2.10").ok()
    (wheel,) = json.loads(Path("wheelhouse/catalog/demo.json").read_text())["wheels"]
    assert {"rpath", "import"} <= set(wheel["checks"])


def test_adopt_reads_the_cuda_and_the_abi_from_the_code(library):
    library("void cuda(void) {}", "-Wl,-soname,libcudart.so.12", name="libcudart.so")
    needs_12 = library("void cuda(void); void f() { cuda(); }", "-lcudart")
    assert "needs libcudart.so.12" in adopt(needs_12, "--no-import").json["refused"][0]

    code = "#include <string>\nnamespace c10 { void fail(const std::string&); }\nvoid f() { c10::fail({}); }"
    old, new = (library(code, f"-D_GLIBCXX_USE_CXX11_ABI={abi}", compiler="g++") for abi in (0, 1))
    assert "CXX11_ABI=0" in adopt(old, "--no-import").json["refused"][0]
    assert "CXX11_ABI=1" in adopt(new, "--no-import", cuda="12.4", torch="2.6").json["refused"][0]
    adopt(old, "--no-import", cuda="12.4", torch="2.6").ok()
    adopt(new, "--no-import").ok()
