"""Builds that are stopped half way, and builds side by side."""

import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from support.builds import MODULE, plain_setup, project_matrix
from support.commands import WHEELYARD, run, wait_until, wheelyard

from wheelyard.environments.conda import conda_programs


def compilers_under(pid):
    with suppress(psutil.Error):
        return [
            child
            for child in psutil.Process(pid).children(recursive=True)
            if "stuck.cpp" in " ".join(child.cmdline()) and child.name() == "cc1plus"
        ]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_build_leaves_nothing_behind_and_resumes(tmp_path, stop, status, context):
    shutil.rmtree(context.cache.projects, ignore_errors=True)
    files = {"module.cpp": f"{MODULE}// {stop}", "stuck.cpp": '#include "header.h"'}
    pipe = "import os; os.path.exists('header.h') or os.mkfifo('header.h')"  # the compiler waits on it
    matrix = project_matrix(tmp_path, files | {"setup.py": plain_setup(list(files), before=pipe)})
    with subprocess.Popen(
        [*WHEELYARD, "release", "--matrix", matrix], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as release:
        wait_until(lambda: compilers_under(release.pid) or release.poll() is not None)
        wait_until(lambda: list(context.cache.projects.glob("demo/*/compiled/*.obj")))
        started = psutil.Process(release.pid).children(recursive=True)
        release.send_signal(stop)
    assert release.returncode == status
    if stop == signal.SIGKILL:
        wait_until(lambda: all(map(has_ended, started)))
    assert all(map(has_ended, started))
    assert not (tmp_path / "wheelhouse").exists()

    (tmp_path / "project/header.h").touch()
    cost = wheelyard("release", "--matrix", matrix, "--json").ok().json["built"][0]["cost"]
    assert (cost["files_from_cache"], cost["host_files_compiled"]) == (1, 1)


def test_two_builds_share_the_cache_at_once(tmp_path):
    matrix = project_matrix(tmp_path, {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE})
    builds = [subprocess.Popen([*WHEELYARD, "build", "--matrix", matrix, "--out", out]) for out in ("one", "two")]
    assert [build.wait() for build in builds] == [0, 0]
    one, two = (next(tmp_path.glob(f"{out}/*.whl")).read_bytes() for out in ("one", "two"))
    assert one == two


def test_sigterm_in_each_phase_is_said_and_the_next_run_needs_no_cleaning_up(tmp_path):
    matrix = project_matrix(tmp_path, {"setup.py": plain_setup(["module.cpp"]), "module.cpp": MODULE})
    for phase in ("fetching", "the toolchain", "installing torch", "repairing", "checking", "importing"):
        with subprocess.Popen(
            [*WHEELYARD, "release", "--matrix", matrix], stderr=subprocess.PIPE, text=True
        ) as release:
            next(line for line in release.stderr if phase in line)
            release.terminate()
            assert release.stderr.read().splitlines()[-1].startswith("Stopped."), phase
        assert release.returncode == 143
    assert wheelyard("release", "--matrix", matrix, "--json").ok().json["published"][0]["result"] == "published"
    wheelyard("audit", "--deep", "--matrix", matrix).ok()


@pytest.mark.parametrize("name", ["bin/tree", "wheelyard-manifest.json"])
def test_a_damaged_conda_environment_is_made_again(context, name):
    prefix = conda_programs("damage-test", ["tree"], context).parent
    (prefix / name).write_bytes(b"")  # in place, so the package that it is linked to is damaged too
    conda_programs("damage-test", ["tree"], context)
    assert run(prefix / "bin/tree", "--version").ok().stdout.startswith("tree")
