import os
import sys
from pathlib import Path

import psutil
import pytest
from support.commands import wait_until, write_files

from wheelyard.cli.output import plain_lines
from wheelyard.diagnose.blame import blame
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.model.reports import Notice, Phase, Progress
from wheelyard.model.text import GB, MB
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.files import describe_os_error
from wheelyard.system.network import download_variables
from wheelyard.system.processes import Context, Log, run
from wheelyard.system.resources import machine_limits

LEAVES_A_CHILD = "import subprocess, time; print(subprocess.Popen(['sleep', '600'], process_group=0).pid, flush=True)"


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_nothing_outlives_a_program():
    assert not is_alive(int(run([sys.executable, "-c", LEAVES_A_CHILD], env=dict(os.environ)).output))


def test_nothing_outlives_an_interrupt(tmp_path):
    log = Log(tmp_path / "log", Mirrors())

    def interrupt(memory):
        if log.path.read_text().split()[-1].isdigit():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(
            [sys.executable, "-c", f"{LEAVES_A_CHILD}; time.sleep(600)"], env=dict(os.environ), log=log, watch=interrupt
        )
    assert not is_alive(int(log.path.read_text().split()[-1]))


def test_a_program_that_hangs_is_stopped_and_no_cell_is_blamed():
    with pytest.raises(ProgramError, match=r"waiting failed: error: stopped after 0 s without finishing$") as failure:
        Context(Cache.from_environment(), Mirrors()).run("waiting", ["/bin/sleep", "600"], env={}, timeout=0)
    assert isinstance(blame(failure.value), MachineError)


def test_a_program_that_is_killed_is_told_from_one_that_hangs():
    script = "echo 'stopped after 0 s without finishing'; kill -9 $$"
    with pytest.raises(ProgramError, match=r"ended by signal 9$"):
        Context(Cache.from_environment(), Mirrors()).run("waiting", ["/bin/sh", "-c", script], env={})


def test_a_log_holds_no_credential_and_no_mirror(tmp_path):
    log = Log(tmp_path / "log", Mirrors(pypi="https://me:hunter2@private.example/t0ken/simple"))
    log.write("GET https://me:hunter2@private.example/t0ken/simple/torch/ and /t0ken/files/a.whl\n")
    log.write("host='private.example' via http://you:pa@ss@proxy.example/\n")
    assert log.path.read_text() == (
        "GET <pypi mirror>/torch/ and <pypi mirror>/files/a.whl\nhost='<pypi mirror>' via http://proxy.example/\n"
    )


def test_one_ca_setting_reaches_every_tool(monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CERT", "/corporate.pem")
    monkeypatch.setenv("https_proxy", "http://proxy.example")
    variables = download_variables()
    assert (variables["SSL_CERT_FILE"], variables["https_proxy"]) == ("/corporate.pem", "http://proxy.example")
    assert "AWS_SECRET_ACCESS_KEY" not in variables


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/outer/inner\n",
            "outer/memory.max": str(300 * MB),
            "outer/memory.stat": f"anon {100 * MB}\nfile {150 * MB}\n",
            "outer/inner/memory.max": "max",
            "outer/inner/cpu.max": "50000 100000",
        },
        {
            "own": "4:memory:/job\n2:cpu,cpuacct:/job\n",
            "memory/job/memory.limit_in_bytes": str(200 * MB),
            "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
            "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_count(tmp_path, files, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    limits = machine_limits(write_files(tmp_path, files), tmp_path / "own")
    assert (limits.cores, limits.memory) == (1, 200 * MB)


def test_cpu_affinity_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 5, 9})
    assert machine_limits(tmp_path, tmp_path / "none").cores == 3


def test_scratch_folders_of_killed_runs_are_removed_and_live_ones_are_not():
    cache = Cache.from_environment()
    dead = write_files(cache.root / "work/dead", {"owner.lock": "", "big": ""})
    with cache.scratch() as live, cache.scratch():
        assert live.exists()
        assert not dead.exists()
    assert not live.exists()


def test_progress_is_never_silent(capsys):
    lines = []
    with plain_lines(heartbeat=0.01) as report:
        report(Phase("demo", "compiling"))
        report(Progress(3, 28, 2 * GB))
        report(Notice("a\n::error::b\x1b[2J"))
        wait_until(lambda: lines.extend(capsys.readouterr().err.splitlines()) or len(lines) > 5)
    assert "note: a ::error::b [2J" in lines
    assert lines.count("demo:") == 1
    assert lines[-1].startswith("  compiling (3/28 files, 0:")
    assert lines[-1].endswith(", 2.0 GB of memory)")


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space") as failure:
        Log(tmp_path / "log", Mirrors()).write("text")
    assert f"{tmp_path / 'log'}. Free some space" in describe_os_error(failure.value)


def test_a_full_disk_under_a_scratch_folder_is_named():
    cache = Cache.from_environment()
    with pytest.raises(OSError, match="No space") as failure, cache.scratch():
        Path("/dev/full").write_text("text")
    assert str(cache.root) in describe_os_error(failure.value)
