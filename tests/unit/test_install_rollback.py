"""An install that fails, is stopped or is killed leaves the environment working."""

import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from support.commands import WHEELYARD, run, wheelyard, write_files
from support.environments import (
    PYTHON,
    fake_gpu,
    main_index_variables,
    make_environment,
    site_packages_of,
    torch_wheel,
    versions_in,
)
from support.stores import publisher_for
from support.wheels import add_built_wheel, cell_with, job_for, write_wheel

INSTALL = ("install", "--index=store", "--python=env")
# By then pip has moved the old package aside.
SIGNAL_AS_PIP_WRITES = """
    import os, sys

    def on_event(event, arguments):
        if event == "open" and str(arguments[0]).endswith("/demo/libcode.so") and "w" in (arguments[1] or ""):
            os.killpg(0, int(os.environ["SIGNAL"]))

    if "SIGNAL" in os.environ:
        sys.addaudithook(on_event)
"""


@pytest.fixture(autouse=True)
def _store(tmp_path, index, monkeypatch):
    publisher = publisher_for(tmp_path / "store")
    for version, requires in {"1.0": [], "2.0": ["helper"], "3.0": ["absent"], "4.0": ["spoiler"]}.items():
        job = job_for(cell_with(python=PYTHON, version=version))
        record = add_built_wheel("built", job, marker=version, requires=["torch==2.11.*", *requires])
        publisher.add_wheel(Path("built", record.filename), record)
    publisher.pages.update()
    spoiler = {"demo/__init__.py": "raise ImportError('spoilt')"}
    for name, files in {"helper": {"helper.py": ""}, "spoiler": spoiler}.items():
        wheel = write_wheel("wheels", f"{name}-1-py3-none-any.whl", files)
        index.add(wheel.name, wheel.read_bytes())
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    fake_gpu(monkeypatch, "bin", "No devices were found")


def environment_with_first_version(has_pip=True):
    make_environment("env", torch_wheel("2.11.0", "13.0"), *Path("built").glob("demo-1.0*.whl"), pip=has_pip)
    write_files(site_packages_of("env"), {"stopper.py": SIGNAL_AS_PIP_WRITES, "stopper.pth": "import stopper"})
    return contents()


def contents():
    paths = (path for path in site_packages_of("env").rglob("*") if "__pycache__" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def imported_version():
    return run("env/bin/python", "-c", "import demo; print(demo.MARKER)").ok().stdout.strip()


def install_until(signal_number, program, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL", str(int(signal_number)))
        command = [*program, "demo==2.0", "--index=store", "--python=env"]
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        return subprocess.run(command, start_new_session=True, capture_output=True, preexec_fn=heed_ctrl_c).returncode


@pytest.mark.parametrize("has_pip", [True, False], ids=["pip", "uv"])
@pytest.mark.parametrize(("version", "cause"), [("3.0", "absent"), ("4.0", "spoilt")])
def test_a_missing_requirement_or_a_failed_import_changes_nothing(has_pip, version, cause):
    before = environment_with_first_version(has_pip)
    ran = wheelyard(*INSTALL, f"demo=={version}")
    assert ran.status == 1
    assert cause in ran.stderr
    assert contents() == before
    assert imported_version() == "1.0"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("program", [(*WHEELYARD, "install"), ("env/bin/python", "store/install.py")], ids=str)
def test_an_install_that_is_stopped_puts_the_old_package_back(signal_number, program, monkeypatch):
    before = environment_with_first_version()
    assert install_until(signal_number, program, monkeypatch) > 128
    assert contents() == before


def test_after_a_kill_doctor_reports_it_and_the_next_run_repairs_it(monkeypatch):
    environment_with_first_version()
    assert install_until(signal.SIGKILL, (*WHEELYARD, "install"), monkeypatch) == -signal.SIGKILL
    assert list(site_packages_of("env").glob("~*"))
    ran = wheelyard("doctor", "--python=env")
    assert ran.status == 1
    assert "has not ended" in ran.stdout

    assert wheelyard(*INSTALL, "demo==3.0").status == 1
    assert imported_version() == "1.0"
    wheelyard(*INSTALL, "demo==2.0").ok()
    assert versions_in("env") == ["demo-2.0+cu130torch2.11", "helper-1", "torch-2.11.0"]
    assert imported_version() == "2.0"
    assert list(site_packages_of("env").glob("[~.]*")) == []


@pytest.mark.parametrize("has_pip", [True, False])
def test_the_files_of_a_package_that_was_not_to_change_are_put_back_too(index, has_pip):
    headless = write_wheel("wheels", "headless-1-py3-none-any.whl", {"shared.py": "headless = True"})
    spoiler = {"demo/__init__.py": "raise ImportError('spoilt')", "shared.py": "raise ImportError('overwritten')"}
    wheel = write_wheel("wheels", "spoiler-2-py3-none-any.whl", spoiler)
    index.add(wheel.name, wheel.read_bytes())
    make_environment("env", torch_wheel("2.11.0", "13.0"), headless, pip=has_pip)
    before = contents()
    assert wheelyard(*INSTALL, "demo==4.0").status == 1
    assert contents() == before


def test_a_develop_install_is_put_back():
    make_environment("env", torch_wheel("2.11.0", "13.0"), pip=True)
    checkout = write_files("checkout", {"demo.egg-info/PKG-INFO": "Metadata-Version: 2.1\nName: demo\nVersion: 0.1"})
    links = {"demo.egg-link": f"{checkout.absolute()}\n.", "easy-install.pth": f"{checkout.absolute()}\n"}
    write_files(site_packages_of("env"), links)
    before = contents()
    assert wheelyard(*INSTALL, "demo==4.0").status == 1
    assert contents() == before


def test_what_the_user_has_installed_since_a_killed_run_stays(monkeypatch):
    environment_with_first_version()
    install_until(signal.SIGKILL, [*WHEELYARD, "install"], monkeypatch)
    run("env/bin/pip", "install", "--no-deps", "--ignore-installed", *Path("built").glob("demo-3.0*.whl")).ok()
    wheelyard(*INSTALL, "helper").ok()
    assert imported_version() == "3.0"
