"""Every way to install chooses the same wheels, and looks for the rest where the user's installer would."""

import random
from pathlib import Path

import pytest
from support.commands import run, wheelyard, write_files
from support.environments import PYTHON, fake_gpu, main_index_variables, make_environment, torch_wheel, versions_in
from support.stores import publisher_for
from support.wheels import add_built_wheel, cell_with, job_for, sdist_bytes, write_wheel

from wheelyard.model.wheel_names import WheelName

CUDA_SETUP = {"setup.py": "from torch.utils.cpp_extension import CUDAExtension"}
TORCHES = [("2.10", "12.8"), ("2.10", "13.0"), ("2.11", "13.0")]
NO_TORCHES = [("none", "12.6"), ("none", "12.8"), ("none", "13.0")]
INSTALLERS = pytest.mark.parametrize("has_pip", [True, False], ids=["pip", "uv"])


@pytest.fixture(autouse=True)
def _pypi(index, monkeypatch):
    offer(index, "six-1")
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    fake_gpu(monkeypatch, "bin", "No devices were found")


def offer(index, name, **options):
    wheel = write_wheel("wheels", f"{name}-py3-none-any.whl", **options)
    index.add(wheel.name, wheel.read_bytes())


def fill_store(*wheels):
    """Each is a package, a version, a torch, a CUDA, and its requirements."""
    publisher = publisher_for(Path("store").absolute())
    for package, version, torch, cuda, *requires in wheels:
        cell = cell_with(package=package, version=version, torch=torch, cuda=cuda, python=PYTHON)
        record = add_built_wheel("built", job_for(cell), requires=[*cell.channel.runtime.pins, *requires])
        publisher.add_wheel(Path("built", record.filename), record)
    publisher.pages.update()


def choices(requirements):
    """For each way to install, the wheels that it chooses, or None if it finds none."""
    write_files(".", {"requirements.txt": "\n".join(requirements)})
    options = ["--index=store", "--python=env", "--dry-run", "--json"]
    runs = {
        "by name": wheelyard("install", *requirements, *options),
        "from a file": wheelyard("install", "-r", "requirements.txt", *options),
        "with --build": wheelyard("install", *requirements, "--build", *options),
        "by install.py": run("env/bin/python", "store/install.py", *requirements, *options),
    }
    return {way: sorted(ran.json["wheels"]) if ran.status == 0 else None for way, ran in runs.items()}


def test_packages_with_no_torch_get_one_cuda_and_others_are_left_to_the_installer():
    fill_store(("aaa", "1.0", "none", "12.8"), ("aaa", "1.0", "none", "13.0"), ("bbb", "1.0", "none", "12.8"))
    make_environment("env")
    for way, wheels in choices(["aaa", "bbb", "six"]).items():
        assert [WheelName.parse(wheel).version for wheel in wheels] == ["1.0+cu128", "1.0+cu128"], way


def test_all_ways_choose_the_same_wheels_from_random_stores(monkeypatch):
    outcomes = []
    for seed in range(10):
        draw = random.Random(seed)
        Path(str(seed)).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(str(seed))
            torch = draw.choice([*TORCHES, None, None])
            make_environment("env", *([torch_wheel(f"{torch[0]}.0", torch[1])] if torch else []))
            stocked = []
            for package in ("aaa", "bbb", "ccc"):
                channels = draw.choice([TORCHES, NO_TORCHES]) if torch else NO_TORCHES
                cells = [(package, version, *channel) for version in ("1.0", "2.0") for channel in channels]
                stocked += draw.sample(cells, draw.randint(2, 5))
            fill_store(*stocked)
            asked = [name + draw.choice(["", "", "<2"]) for name in draw.sample(["aaa", "bbb", "ccc"], 2)]
            chosen = choices(asked)
        wheels = chosen["by name"]
        assert chosen == dict.fromkeys(chosen, wheels), seed
        cuda_majors = {WheelName.parse(wheel).built_for.cuda.partition(".")[0] for wheel in wheels or ()}
        assert len(cuda_majors) <= 1, seed
        outcomes.append(wheels is not None)
    assert set(outcomes) == {True, False}


@INSTALLERS
@pytest.mark.parametrize("asked", ["libb", "app"])
def test_a_requirement_that_the_store_has_comes_from_the_store_and_not_from_a_namesake(index, has_pip, asked):
    fill_store(("liba", "1.0", "2.11", "13.0"), ("libb", "1.0", "2.11", "13.0", "liba"))
    offer(index, "liba-99")
    offer(index, "app-1", requires=["libb"])
    offer(index, "libb-99")
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=has_pip)
    wheelyard("install", asked, "--index=store", "--python=env").ok()
    installed = [name for name in versions_in("env") if name.startswith("lib")]
    assert installed == ["liba-1.0+cu130torch2.11", "libb-1.0+cu130torch2.11"]


@pytest.mark.parametrize("label", ["cu13torch2.10cxx11abiTRUE", "cu130torch2.10.0cxx11abiTRUE", "cu128torch2.11.0"])
def test_of_a_url_for_another_torchs_wheel_only_the_version_is_taken(label):
    fill_store(("demo", "1.0", "2.11", "13.0"), ("demo", "2.0", "2.11", "13.0"))
    make_environment("env", torch_wheel("2.11.0", "13.0"))
    write_files(".", {"requirements.txt": f"http://127.0.0.1:1/demo-1.0%2B{label}-py3-none-linux_x86_64.whl"})
    ran = wheelyard("install", "-r", "requirements.txt", "--index=store", "--python=env").ok()
    assert "does not fit (its label says" in ran.stderr
    assert versions_in("env") == ["demo-1.0+cu130torch2.11", "torch-2.11.0"]


@INSTALLERS
@pytest.mark.parametrize("setting", ["--index-url", "--find-links", "configuration file"])
def test_a_build_takes_the_sdist_that_the_installer_would(index, monkeypatch, has_pip, setting):
    ours = sdist_bytes("kernels-1.0", CUDA_SETUP)
    index.add("kernels-99.tar.gz", sdist_bytes("kernels-99", CUDA_SETUP))
    index.add("kernels-1.0.tar.gz", ours, folder="whl/simple")
    Path("sdists").mkdir()
    Path("sdists/kernels-1.0.tar.gz").write_bytes(ours)
    team_index = f"{index.root}/whl/simple"
    lines = {"--index-url": f"--index-url {team_index}", "--find-links": "--no-index\n--find-links sdists"}
    write_files(".", {"requirements.txt": f"{lines.get(setting, '')}\nkernels"})
    if setting == "configuration file":
        write_files(".", {"pip.conf": f"[global]\nindex-url = {team_index}", "uv.toml": f'index-url = "{team_index}"'})
        monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
        monkeypatch.delenv("PIP_INDEX_URL")
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        monkeypatch.delenv("UV_INDEX_URL", raising=False)
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=has_pip)
    ran = wheelyard("install", "-r", "requirements.txt", "--build", "--gpu=9.0", "--python=env", "--dry-run").ok()
    assert "kernels 1.0 will be built" in ran.stdout


@INSTALLERS
def test_a_dry_run_fails_where_the_real_run_would(has_pip):
    fill_store(("demo", "1.0", "2.11", "13.0", "six>=2"))
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=has_pip)
    ran = wheelyard("install", "demo", "--index=store", "--python=env", "--dry-run")
    assert ran.status == 1
    assert "six>=2" in ran.stderr
