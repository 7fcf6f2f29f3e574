"""`install` and `doctor`, on small environments with a stand-in for torch."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import run, wheelyard, write_files
from support.environments import (
    PYTHON,
    TRITON,
    fake_gpu,
    main_index_variables,
    make_environment,
    site_packages_of,
    torch_wheel,
    versions_in,
)
from support.stores import publish, publisher_for
from support.wheels import add_built_wheel, cell_with, empty_library, job_for, sdist_bytes, write_wheel
from uv import find_uv_bin

from wheelyard.installer.inspection import read_environment
from wheelyard.installer.machine import obstacle_in
from wheelyard.model.gpus import GpuCode
from wheelyard.model.platforms import known_platforms
from wheelyard.model.usage import Usage


@pytest.fixture(autouse=True)
def _store(tmp_path, index, monkeypatch):
    publisher = publisher_for(tmp_path / "store")
    for torch, cuda, gpus in [("2.11", "13.0", ("9.0",)), ("2.10", "12.8", ("8.0", "9.0"))]:
        job = job_for(cell_with(python=PYTHON, torch=torch, cuda=cuda), recipe={"label": False})
        record = replace(add_built_wheel("built", job, marker=torch), gpu_code=GpuCode(gpus))
        publisher.add_wheel(Path("built", record.filename), record)
    publisher.pages.update()
    for version in ("2.11.0", "2.11.1"):
        index.add(f"torch-{version}-py3-none-any.whl", torch_wheel(version, "13.0").read_bytes())
    index.add("demo-2.0.tar.gz", sdist_bytes("demo-2.0", {"setup.py": "raise SystemExit"}))
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    fake_gpu(monkeypatch, "bin", "No devices were found")


def install(*options):
    return wheelyard("install", "Demo", "--index", "store", "--python", "env", *options)


@pytest.mark.parametrize("pip", [True, False], ids=["pip", "uv"])
def test_a_stale_build_of_the_same_version_is_replaced_and_torch_is_kept(pip):
    stale = next(Path("built").glob("*torch2.10*.whl"))
    make_environment("env", torch_wheel("2.11.0", "13.0", shown="2.11.0+cu130"), stale, pip=pip)
    assert "Installed and imported demo-1.0-1_cu130torch2.11" in install().ok().stdout
    assert versions_in("env") == ["demo-1.0", "torch-2.11.0"]
    assert run("env/bin/python", "-c", "import demo; print(demo.MARKER)").stdout == "2.11\n"
    assert len(install("--dry-run", "--json").ok().json["commands"]) == 1


@pytest.mark.parametrize(
    ("torch", "options", "message"),
    [
        (("2.12.0", "13.0"), [], "fits torch 2.12, so nothing was changed. The nearest needs torch 2.11"),
        (("2.11.0", "12.8"), [], "fits CUDA 12.8, so nothing was changed. The nearest needs CUDA 13.0"),
        (("2.11.0", "13.0"), ["--gpu=A100"], "The nearest needs torch 2.10 and CUDA 12.8"),
        (("2.11.0", "13.0"), ["--gpu=RTX 5090"], "fits GPU 12.0"),
        (("2.11.0", "13.0"), ["--dry-run", "--python-version=3.9"], "fits Python 3.9"),
    ],
)
def test_where_nothing_fits_it_names_the_fact_and_the_nearest(torch, options, message):
    make_environment("env", torch_wheel(*torch))
    ran = install(*options)
    assert (ran.status, versions_in("env")) == (1, [f"torch-{torch[0]}"])
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("version", "cuda", "options", "message"),
    [
        ("2.11.0+cpu", None, {}, "CPU-only"),
        ("2.11.0+rocm7.1", None, {"hip": "7.1"}, "ROCm build"),
        ("2.11.0.dev20260101+cu130", "13.0", {}, "nightly"),
        ("2.11.0+custom", "13.0", {}, "custom build"),
        ("2.11.0", "13.0", {"shown": "2.11.0+git1234abc"}, "custom build"),
        ("2.11.0+cu128", "13.0", {}, "custom build"),
        ("2.11.0.post300", "13.0", {}, "custom build"),
        ("2.11.0a0+eb65b36.nv26.02", "13.1", {}, "NGC container"),
        ("2.11.0", "13.0", {"code": "raise OSError('libcudnn.so.9')"}, "cannot be imported (OSError: libcudnn.so.9)"),
        ("2.11.0", "13.0", {"code": "import os; os.abort()"}, "crashes Python"),
        ("2.6.0", "12.4", {"abi": True}, "_GLIBCXX_USE_CXX11_ABI=1"),
    ],
)
def test_each_odd_torch_has_its_own_message(version, cuda, options, message):
    make_environment("env", torch_wheel(version, cuda, **options))
    ran = install()
    assert ran.status == 1
    assert message in ran.stderr
    assert message in wheelyard("doctor", "--python=env").stdout


def test_a_torch_that_conda_installed_is_no_release():
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    next(Path("env").glob("lib/*/site-packages/torch-*/INSTALLER")).write_text("conda\n")
    assert "is conda's build" in install().stderr


@pytest.mark.parametrize(
    ("facts", "message"),
    [({"system": "Windows"}, "WSL2"), ({"system": "Darwin"}, "macOS"), ({"glibc": "2.17"}, "glibc 2.28")],
)
def test_each_other_system_has_its_own_message(facts, message):
    assert message in str(obstacle_in(replace(read_environment(str(make_environment("env"))), **facts)))


def test_with_no_torch_it_proposes_what_the_driver_can_run_and_flags_install_both(monkeypatch):
    make_environment("env")
    fake_gpu(monkeypatch, "bin", "550.54.14, 9.0, NVIDIA H100")
    assert "add: --torch 2.10 --cuda 12.8" in install().stderr
    fake_gpu(monkeypatch, "bin", "580.65.06, 9.0, NVIDIA H100")
    assert "add: --torch 2.11 --cuda 13.0" in install().stderr
    assert versions_in("env") == []
    install("--torch=2.11", "--cuda=13.0").ok()
    assert versions_in("env") == ["demo-1.0", "torch-2.11.1"]
    assert install("--torch=2.10").status == 2


def test_a_misspelt_package_or_index_is_bad_input(index):
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    assert (
        "did you mean 'demo'?"
        in wheelyard("install", "dmeo", "--index=store/cu130/torch2.11/simple/", "--python=env").stderr
    )
    Path("empty").mkdir()
    for mistyped in ("stoer", "empty", f"{index.root}/stoer"):
        ran = wheelyard("install", "demo", f"--index={mistyped}", "--python=env")
        assert (ran.status, "Check --index" in ran.stderr) == (2, True)


def findings():
    return {
        finding["subject"]: finding["problem"]
        for finding in wheelyard("doctor", "--python=env", "--json").json["findings"]
    }


def test_doctor_finds_an_old_driver_a_split_set_and_a_shadowing_cudnn(monkeypatch):
    pins = ['transformer_engine_torch==2.12.0; extra == "pytorch"']
    make_environment(
        "env",
        torch_wheel("2.11.0", "13.0"),
        write_wheel("w", "transformer_engine-2.12.0-py3-none-any.whl", requires=pins),
        write_wheel("w", "transformer_engine_torch-2.11.0-py3-none-any.whl"),
        write_wheel("w", "nvidia_cudnn_cu13-9.19.0.56-py3-none-any.whl", {"nvidia/cudnn/lib/libcudnn.so.9": ""}),
    )
    fake_gpu(monkeypatch, "bin", "550.54.14, 7.0, Tesla V100")
    (write_files("system", {"libcudnn.so.9.1.0": ""}) / "libcudnn.so.9").symlink_to("libcudnn.so.9.1.0")
    monkeypatch.setenv("LD_LIBRARY_PATH", "system")
    assert findings() == {
        "transformer_engine 2.12.0": "it belongs to a set whose versions must be equal, but there is "
        "transformer_engine_torch 2.11.0",
        "driver": "driver 550.54.14 is too old for torch's CUDA 13.0",
        "torch": "CUDA 13.0 has no code for the Tesla V100 (7.0)",
        "cuDNN": "cuDNN 9.1.0 in system can be loaded in place of torch's 9.19.0.56, or mixed with it",
    }
    monkeypatch.setenv("LD_LIBRARY_PATH", f"env/lib/python{PYTHON}/site-packages/nvidia/cudnn/lib:system")
    assert "cuDNN" not in findings()


@pytest.mark.parametrize(
    ("code", "runs", "does_not"),
    [
        (GpuCode(("8.0",)), ["8.0", "8.9"], ["7.5", "9.0"]),
        (GpuCode(("8.6",), ("8.6",)), ["8.9", "12.0"], ["8.0"]),
        (GpuCode(("9.0a", "10.0f"), ("9.0a",)), ["9.0", "10.3"], ["12.0"]),
    ],
)
def test_which_code_runs_where(code, runs, does_not):
    assert [gpu for gpu in runs + does_not if code.runs_on(gpu)] == runs


def test_a_dry_run_for_another_machine_says_nothing_of_this_one():
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    commands = install("--dry-run", "--torch=2.10", "--cuda=12.8", "--json").ok().json["commands"]
    assert [command.split()[:4] for command in commands] == [["python", "-m", "pip", "install"]] * 2
    assert [command for command in commands if "torch==2.10.*" not in command] == []


def test_extras_are_passed_on():
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    assert "demo[fast]==1.0" in wheelyard("install", "demo[fast]", "--index=store", "--python=env", "--dry-run").stdout


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA A100-SXM4-40GB", "8.0"),
        ("a10", "8.6"),
        ("rtx4090", "8.9"),
        ("GTX 1080Ti", "6.1"),
        ("NVIDIA GeForce RTX 3080 Ti", "8.6"),
        ("RTX 6000 Ada", "8.9"),
        ("sm_120", "12.0"),
    ],
)
def test_a_gpu_is_known_by_the_names_that_people_use(name, capability):
    assert known_platforms().capability_of(name) == capability


def test_a_gpu_that_we_do_not_know_is_not_guessed():
    assert "give its compute capability" in install("--gpu=RTX 5000 Ada").stderr


def test_a_yank_is_given_as_the_reason():
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    yank = wheelyard("yank", "--package=demo", "--version=1.0", "--torch=2.11", "--reason=wrong sums", "--store=store")
    assert "pip still takes it, with a warning, for ==1.0" in yank.ok().stdout
    assert "is yanked (wrong sums), and no other wheel fits" in install().stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_explain_knows_the_error_that_the_wrong_channel_gives(installer):
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=installer == "pip")
    pip = (
        ["env/bin/python", "-m", "pip", "install"]
        if installer == "pip"
        else [find_uv_bin(), "pip", "install", "-p", "env"]
    )
    channel = Path("store/cu128/torch2.10/simple").resolve().as_uri()
    Path("log").write_text(run(*pip, "demo==1.0", "torch==2.11.0", "--extra-index-url", channel).text)
    found = wheelyard("explain", "log", "--index=store", "--json").json
    assert found["cause"] == "torch-pin-conflict"
    assert "cu130torch2.11" in found["wheel"]["filename"]


def test_doctor_finds_a_yanked_wheel_when_it_is_given_the_index():
    make_environment("env", torch_wheel("2.11.0", "13.0"), next(Path("built").glob("*torch2.11*.whl")))
    wheelyard("yank", "--package=demo", "--version=1.0", "--torch=2.10", "--reason=another", "--store=store").ok()
    wheelyard("doctor", "--python=env", "--index=store").ok()
    wheelyard("yank", "--package=demo", "--version=1.0", "--torch=2.11", "--reason=wrong sums", "--store=store").ok()
    ran = wheelyard("doctor", "--python=env", "--index=store")
    assert ran.status == 1
    assert "is yanked: wrong sums" in ran.stdout
    assert "nothing to replace it" in ran.stdout
    job = job_for(cell_with(python=PYTHON), build_number=2)
    add_built_wheel("rebuilt", job)
    publish(Path("rebuilt"), [job], "store")
    assert (
        f"--index {Path('store').absolute().as_uri()}` replaces it"
        in wheelyard("doctor", "--python=env", "--index=store").stdout
    )


@pytest.mark.parametrize(
    ("others", "problem"),
    [
        ([], "it is an empty meta package"),
        (["transformer_engine_cu13"], "transformer-engine-torch, which holds its code for torch, is not installed"),
        (["transformer_engine_cu13", "transformer_engine_torch"], ""),
    ],
)
def test_doctor_finds_a_meta_package_without_its_code(others, problem):
    wheels = [write_wheel("w", f"{name}-2.12.0-py3-none-any.whl") for name in ["transformer_engine", *others]]
    make_environment("env", torch_wheel("2.11.0", "13.0"), *wheels)
    assert [text[: len(problem)] for text in findings().values()] == ([problem] if problem else [])


def test_doctor_finds_a_module_that_cannot_load():
    modules = {
        "gone": {"gone.abi3.so": empty_library()},
        "cut": {"cut.abi3.so": empty_library()[:30]},
        "arm": {"arm.abi3.so": empty_library("aarch64")},
        "old": {"old.cpython-39-x86_64-linux-gnu.so": empty_library()},
        "good": {"good.abi3.so": empty_library()},
    }
    wheels = [write_wheel("w", f"{name}-1-py3-none-any.whl", files) for name, files in modules.items()]
    folder = site_packages_of(make_environment("env", *wheels))
    (folder / "gone.abi3.so").unlink()
    assert findings() == {
        "gone 1": f"its compiled module {folder}/gone.abi3.so is missing",
        "cut 1": f"its compiled module {folder}/cut.abi3.so is damaged",
        "arm 1": f"its compiled module {folder}/arm.abi3.so is for aarch64",
        "old 1": "it is compiled for Python 3.9",
    }


def test_a_source_tree_that_hides_the_installed_torch_is_a_second_torch(monkeypatch):
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    tree = add_torch_to_the_user_site(monkeypatch)
    shutil.rmtree(tree / "torch-2.10.0.dist-info")
    monkeypatch.setenv("PYTHONPATH", str(tree))
    assert f"there are 2 torches: 2.10.0 in {tree}" in findings()["torch"]
    assert "there are 2 torches" in install().stderr


def add_torch_to_the_user_site(monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(Path("user").absolute()))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    folder = Path(f"user/lib/python{PYTHON}/site-packages").absolute()
    shutil.unpack_archive(torch_wheel("2.10.0", "12.8"), folder, "zip")
    return folder


def test_a_torch_that_hides_the_environments_own_stops_the_install(monkeypatch):
    own = site_packages_of(make_environment("env", torch_wheel("2.11.0", "13.0")))
    users = add_torch_to_the_user_site(monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(users))  # first on the path, as a user site is in conda's Python
    problem = f"there are 2 torches: 2.10.0 in {users} and 2.11.0 in {own}. Python imports 2.10.0 from {users}"
    assert findings() == {"torch": problem}
    ran = install()
    assert ran.status == 1
    assert problem in ran.stderr
    assert versions_in("env") == ["torch-2.11.0"]


def test_a_torch_that_the_environments_own_hides_is_named(monkeypatch):
    root = make_environment("env", torch_wheel("2.11.0", "13.0"), options=["--system-site-packages"])
    users = add_torch_to_the_user_site(monkeypatch)
    assert f"2.10.0 in {users}. Python imports 2.11.0 from {site_packages_of(root)}" in findings()["torch"]
    assert "there are 2 torches" in install().ok().stderr


@pytest.mark.parametrize("leftover", ["2.11.0", "2.1.0"])
def test_a_leftover_dist_info_of_torch_is_named(leftover):
    folder = site_packages_of(make_environment("env", torch_wheel("2.10.0", "12.8")))
    write_files(folder, {f"torch-{leftover}.dist-info/METADATA": f"Name: torch\nVersion: {leftover}"})
    for ran in (install(), wheelyard("doctor", "--python=env")):
        assert ran.status == 1
        assert f"delete the leftover {folder}/torch-{leftover}.dist-info" in ran.text


@pytest.mark.parametrize(("gpu", "status"), [("No devices were found", 0), ("580.65.06, 9.0, NVIDIA H100", 1)])
def test_tritons_call_for_a_driver_fails_an_install_only_where_there_is_a_gpu(gpu, status, monkeypatch):
    fake_gpu(monkeypatch, "bin", gpu)
    triton = write_wheel("w", "triton-3.2-py3-none-any.whl", TRITON | {"tuned.py": "import triton; triton.autotune()"})
    make_environment("env", torch_wheel("2.11.0", "13.0"), triton)
    job = job_for(cell_with(python=PYTHON, version="3.0"), recipe={"usage": Usage("demo", imports=("demo", "tuned"))})
    add_built_wheel("tuned", job)
    publish(Path("tuned"), [job], "store")
    ran = install()
    assert ran.status == status, ran.text
    assert ("0 active drivers" if status else "it imports only where there is a GPU") in ran.stderr


def test_a_bare_name_is_a_package_even_beside_a_folder_of_that_name():
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    write_files("Demo", {"setup.py": "raise SystemExit"})
    ambiguous = install("--build")
    assert ambiguous.status == 2
    assert "Write ./Demo for the folder, or 'Demo>0' for the package" in ambiguous.stderr
    install().ok()
    assert "demo-1.0" in versions_in("env")
