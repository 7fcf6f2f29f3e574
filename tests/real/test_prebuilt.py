"""Other people's wheels, with real GPU code and symbols, through `install`, `doctor`, `explain` and `release`."""

import json
import os
import pty
import subprocess
import zipfile
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest
from support.builds import KERNEL, MODULE, nvcc_setup, python_prefix, small_torch, write_matrix
from support.commands import WHEELYARD, run, wheelyard, write_files
from support.environments import main_index_variables, make_environment, torch_wheel, versions_in
from support.public_hosts import standing_in_for_public_hosts
from support.servers import FakeIndex
from support.wheels import sdist_bytes, write_wheel

from wheelyard.model.urls import Mirrors
from wheelyard.sources.indexes import pypi_url

TAGS = "cp312-cp312-linux_x86_64.whl"
REPOSITORY = "Dao-AILab/causal-conv1d"
AUTHORS = f"causal_conv1d-1.7.0+cu13torch2.11cxx11abiTRUE-{TAGS}"
ASTRALS = f"causal_conv1d-1.7.0+cu.13.0.torch.2.11-{TAGS}"
OURS = "causal_conv1d-1.7.0+cu130torch2.11"


@pytest.fixture(scope="module")
def compile_library(toolchain, context, tmp_path_factory):
    @cache
    def compile_library(code, *flags):
        folder = write_files(tmp_path_factory.mktemp("library"), {"code.cu": code})
        nvcc = [toolchain.prefix / "bin/nvcc", "-ccbin", toolchain.program("g++"), "-shared", "-Xcompiler=-fPIC"]
        headers = python_prefix("3.12", context) / "include/python3.12"
        run(*nvcc, f"-I{headers}", "-cudart=static", *flags, "code.cu", "-o", "lib.so", cwd=folder).ok()
        return (folder / "lib.so").read_bytes()

    return compile_library


@pytest.fixture
def wheel_of(compile_library):
    def wheel_of(project="causal_conv1d", release="1.7.0", *, gpu="90", code="", init="", requires=(), **options):
        """Returns a wheel's bytes. As with one that is renamed after its build, its METADATA has no label."""
        library = compile_library(dedent(MODULE + KERNEL) + code, f"-gencode=arch=compute_{gpu},code=sm_{gpu}")
        files = {f"{project}/__init__.py": f"from . import demo\n{init}", f"{project}/demo.so": library}
        files[f"{project}-{release}.dist-info/licenses/LICENSE"] = "Theirs."
        name = f"{project}-{release}-{TAGS}"
        return write_wheel("made", name, files, requires=["torch", *requires], **options).read_bytes()

    return wheel_of


@pytest.fixture
def hosts(index, context, monkeypatch):
    """The public hosts, beside an index with causal-conv1d's sdist, and an environment with a stand-in for torch."""
    monkeypatch.delenv("WHEELYARD_PREBUILT")
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    index.add("causal_conv1d-1.7.0.tar.gz", sdist_bytes("causal_conv1d-1.7.0", {"setup.py": "CUDAExtension"}))
    helper = write_wheel("main", "helper-1.0-py3-none-any.whl", {"helper.py": ""})
    index.add(helper.name, helper.read_bytes())
    make_environment("env", torch_wheel("2.11.0", "13.0"), python=python_prefix("3.12", context) / "bin/python")
    with standing_in_for_public_hosts() as hosts:
        yield hosts


def install(*arguments):
    return wheelyard("install", *(arguments or ["causal-conv1d"]), "--python=env", "--gpu=H100")


def test_the_authors_wheel_is_found_checked_and_installed_with_no_option(hosts, wheel_of):
    content = wheel_of(init="import helper", requires=["helper"])
    hosts.add_release_asset(REPOSITORY, "v1.7.0", AUTHORS, content)
    hosts.add_to_astral("cu130", ASTRALS, content)
    (prebuilt,) = install("causal-conv1d", "--dry-run", "--json").ok().json["prebuilt"]
    assert (prebuilt["source"], prebuilt["url"].rpartition("/")[2]) == ("authors", AUTHORS)
    assert versions_in("env") == ["torch-2.11.0"]
    ran = install().ok()
    assert f"Installed and imported {OURS}-{TAGS}, from its authors" in ran.stdout
    assert f"no hash is listed for {AUTHORS}; the file that came has sha256 {prebuilt['sha256']}" in ran.stderr
    assert versions_in("env") == [OURS, "helper-1.0", "torch-2.11.0"]


@pytest.mark.parametrize(
    ("flaw", "why"),
    [
        ({"gpu": "80"}, "it has no code for GPU 9.0, only for 8.0"),
        ({"code": "namespace c10 { void gone(); } auto volatile lost = c10::gone;"}, "which torch 2.11.0 lacks"),
        ({"code": "void absent(); void lazily() { absent(); }"}, "absent"),
        ({"version": "1.6.0"}, "its METADATA says that it is causal-conv1d 1.6.0"),
        ({"init": "raise ImportError('it is broken')"}, "it is broken"),
        ({"init": "open(__import__('sys').prefix + '/escaped', 'w')"}, "escaped"),
        ({"requires": ["torch==2.10.0"]}, "it requires torch==2.10.0"),
        ({"edit": lambda members: members.update({"causal_conv1d/added.py": b""})}, "added.py"),
    ],
)
def test_a_wheel_that_fails_is_passed_over_with_its_reason_and_the_next_is_tried(flaw, why, hosts, wheel_of):
    hosts.add_release_asset(REPOSITORY, "v1.7.0", AUTHORS, wheel_of(**flaw))
    hosts.add_to_astral("cu130", ASTRALS, wheel_of())
    ran = install("causal-conv1d", "--prebuilt=authors", "--prebuilt=astral").ok()
    assert why in ran.stderr.partition("the wheel from its authors is passed over: ")[2].partition("\n")[0]
    assert "from Astral" in ran.stdout
    assert not Path("env/escaped").exists()


def test_a_file_that_differs_from_its_listed_hash_changes_nothing(hosts, wheel_of):
    hosts.add_to_astral("cu130", ASTRALS, wheel_of(), sha256="0" * 64)
    ran = install("causal-conv1d", "--prebuilt=astral")
    assert (ran.status, versions_in("env")) == (1, ["torch-2.11.0"])
    assert "does not have the sha256" in ran.stderr


def test_with_no_terminal_a_third_partys_wheel_is_named_and_not_downloaded(hosts, wheel_of):
    hosts.add_to_astral("cu130", ASTRALS, wheel_of())
    ran = install()
    assert ran.status == 1
    assert not [address for address in hosts.downloads if "astral" in address]
    assert f"Astral, who did not write it, has {ASTRALS}. To run their binaries, add --prebuilt astral" in ran.stderr


@pytest.mark.parametrize(("answer", "installed"), [("y", [OURS.replace("1.7", "1.6")]), ("n", [])])
def test_an_older_version_is_offered_beside_the_cost_of_the_newest(answer, installed, hosts, wheel_of):
    with FakeIndex() as source:
        source.add(AUTHORS.replace("1.7", "1.6"), wheel_of(release="1.6.0"))
        ran = install("causal-conv1d", f"--prebuilt={source.url}")
        assert ran.status == 1
        assert "ask for causal-conv1d==1.6.0. Building the newest, 1.7.0, takes about" in ran.stderr

        ours, theirs = pty.openpty()
        command = [*WHEELYARD, "install", "causal-conv1d", "--python=env", "--gpu=H100", f"--prebuilt={source.url}"]
        variables = {name: value for name, value in os.environ.items() if name != "CI"}
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=variables):
            os.close(theirs)
            os.write(ours, f"{answer}\n".encode())
            shown = "".join(iter(lambda: read_terminal(ours), ""))
        os.close(ours)
    assert "Take the older one? [y/N]" in shown
    assert versions_in("env") == [*installed, "torch-2.11.0"]


def read_terminal(descriptor):
    try:
        return os.read(descriptor, 4096).decode(errors="replace")
    except OSError:  # the program has ended
        return ""


@pytest.mark.parametrize(
    "arguments",
    [
        ["causal-conv1d", "--index=store"],
        ["causal-conv1d", "--no-index"],
        ["causal-conv1d", "--prebuilt=none"],
        ["causal-conv1d", "--build", "--dry-run", "--env=A=1"],
        ["causal-conv1d", "--build", "--dry-run", "--recipes=recipes"],
        ["./checkout"],
    ],
    ids=" ".join,
)
def test_no_public_source_is_asked_with(arguments, hosts, wheel_of):
    hosts.add_release_asset(REPOSITORY, "v1.7.0", AUTHORS, wheel_of())
    files = {"store/catalog.json": '{"schema": 2, "projects": {}}', "recipes/causal-conv1d/recipe.yaml": "needs: []"}
    write_files(".", files | {"checkout/setup.py": "setup(name='causal_conv1d', version='1.7.0'); CUDAExtension"})
    assert "its authors" not in install(*arguments).text
    assert hosts.requests == []


def test_a_plain_index_with_a_password_serves_a_package_that_has_no_recipe_or_sdist(hosts, wheel_of):
    with FakeIndex() as source:
        source.add(f"private-2.0+cu130torch2.11-{TAGS}", wheel_of("private", "2.0"))
        ran = install("private", f"--index={source.url.replace('//', '//me:hunter2@')}", "--json").ok()
        assert "Basic bWU6aHVudGVyMg==" in source.authorizations
    assert "hunter2" not in ran.text
    assert versions_in("env") == ["private-2.0+cu130torch2.11", "torch-2.11.0"]
    assert hosts.requests == []


def test_pypis_namesake_is_taken_only_by_its_exact_version(hosts, index, wheel_of):
    namesake = write_wheel("main", "sageattention-1.0.6-py3-none-any.whl", {"sageattention/__init__.py": ""})
    index.add(namesake.name, namesake.read_bytes())
    for options in ([], ["--build"]):
        ran = install("sageattention", *options)
        assert (ran.status, versions_in("env")) == (1, ["torch-2.11.0"])
        assert "on PyPI, sageattention is only version 1, which has no CUDA code" in ran.stderr
    assert "has no CUDA code" in install("sageattention==1.0.6").ok().stderr
    hosts.add_to_astral("cu130", f"sageattention-2.2.0+cu.13.0.torch.2.11-{TAGS}", wheel_of("sageattention", "2.2.0"))
    install("sageattention", "--prebuilt=astral").ok()
    assert "sageattention-2.2.0+cu130torch2.11" in versions_in("env")


def test_doctor_and_explain_offer_the_wheel(hosts, library):
    hosts.add_to_astral("cu130", ASTRALS, b"")
    library("", name="libtorch.so")
    files = {"causal_conv1d/code.so": library("", "-Wl,--no-as-needed", "-ltorch")}
    old = write_wheel("old", f"causal_conv1d-1.7.0+cu130torch2.10-{TAGS}", files)
    run(WHEELYARD[0], "-m", "uv", "pip", "install", "--python=env", old).ok()
    advice = f"`wheelyard install causal-conv1d==1.7.0 --prebuilt astral` checks and installs {ASTRALS}, from Astral"
    assert advice in [finding["fix"] for finding in wheelyard("doctor", "--python=env", "--json").json["findings"]]

    log = """
        Collecting causal-conv1d
        torch.__version__  = 2.11.0+cu130
          File "/env/lib/python3.12/site-packages/torch/utils/cpp_extension.py", line 1, in build
        OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.
        ERROR: Failed building wheel for causal-conv1d
    """
    assert advice in wheelyard("explain", write_files(".", {"log": log}) / "log").ok().stdout


def test_one_release_fills_some_cells_from_a_source_and_compiles_the_rest(index, wheel_of):
    sources = {"module.cpp": MODULE, "kernel.cu": KERNEL}
    sources["setup.py"] = nvcc_setup(list(sources), options="version='1.0'")
    index.add("demo-1.0.tar.gz", sdist_bytes("demo-1.0", {name: dedent(text) for name, text in sources.items()}))
    index.fallback = pypi_url(Mirrors())
    with FakeIndex() as source:
        source.add(f"demo-1.0+cu13torch2.10cxx11abiTRUE-{TAGS}", wheel_of("demo", "1.0"))
        lacking = wheel_of("demo", "1.0", gpu="80", tag="cp311-cp311-linux_x86_64")
        source.add("demo-1.0+cu13torch2.10cxx11abiTRUE-cp311-cp311-linux_x86_64.whl", lacking)
        keys = small_torch()
        keys["mirrors"]["pypi"] = index.url
        secret = source.url.replace("//", "//me:hunter2@")
        write_matrix(Path(), {"demo": {"versions": "1.0"}}, python=["3.11", "3.12"], prebuilt=[secret], **keys)
        assert "hunter2" not in wheelyard("plan", "--json").ok().text
        compiled, taken = wheelyard("release", "--json").ok().json["built"]
    assert compiled["cost"]["cuda_files_compiled"] == 1
    assert "has no code for GPU target 9.0, only for 8.0" in compiled["notes"][0]
    assert taken["filename"] == "demo-1.0+cu130torch2.10-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert taken["source"]["url"].startswith(f"{source.root}/files/demo-1.0")
    assert {"import", "symbols", "gpu-code", "symbol-versions"} <= set(taken["checks"])
    details = Path("wheelhouse/packages/demo/cu130torch2.10.html").read_text()
    assert all(value in details for value in taken["source"].values())
    assert "hunter2" not in details + json.dumps([compiled, taken])
    with zipfile.ZipFile(next(Path("wheelhouse/files").glob("*/*cp312*.whl"))) as wheel:
        assert wheel.read("demo-1.0+cu130torch2.10.dist-info/licenses/LICENSE") == b"Theirs."
    assert wheelyard("plan", "--json").ok().json["jobs"] == []
