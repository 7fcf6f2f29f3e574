"""The gate and the supervisor, with a stand-in for the compiler that uses memory as it is told."""

import fcntl
import json
import shlex
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from support.commands import wait_until
from support.launchers import settings_in

from wheelyard.launcher.state import Entry, Journal, estimate, remember
from wheelyard.launcher.supervisor import Attempt, Ticket, must_yield, threads_for
from wheelyard.model.text import GB, MB


def running(need, **fields):
    return Ticket(1, need, **{"threads": 1} | fields)


@pytest.mark.parametrize(
    ("ticket", "others", "most", "expected"),
    [
        (Ticket(0, 99), [], 1, 1),  # one compiler can always run
        (Ticket(0, 4), [running(6)], 1, 1),
        (Ticket(0, 5), [running(6)], 1, 0),
        (Ticket(0, 4), [running(1, used=7)], 1, 0),  # real use outranks an estimate
        (Ticket(0, 1), [running(1)] * 4, 1, 0),  # no core
        (Ticket(0, 1, alone=True), [running(1)], 1, 0),
        (Ticket(0, 1, alone=True), [Ticket(1, 1)], 4, 1),
        (Ticket(0, 1), [Ticket(1, 1, alone=True)], 1, 0),  # or it would wait for ever
        (Ticket(0, 1), [], 3, 3),  # idle cores become nvcc threads
        (Ticket(0, 4), [], 3, 2),
        (Ticket(0, 1), [Ticket(1, 1)], 3, 2),
    ],
)
def test_admission(ticket, others, most, expected):
    assert threads_for(ticket, others, most, cores=4, memory=10, free=100) == expected


def test_memory_that_other_programs_took_is_respected():
    assert threads_for(Ticket(0, 4), [running(2, used=1)], 1, cores=4, memory=10, free=4) == 0


def test_only_the_youngest_compiler_yields_and_never_the_last():
    old, young = running(1, used=6, admitted=1), running(1, used=6, admitted=2)
    assert must_yield(young, [old], 10)
    assert not must_yield(old, [young], 10)
    assert not must_yield(young, [], 1)


def test_an_estimate_goes_by_the_recipe_then_by_what_files_really_used(tmp_path):
    (tmp_path / "state").mkdir()
    settings = settings_in(tmp_path, estimate=2 * GB)
    assert estimate("a.cu", True, settings) == 2 * GB
    Journal(settings.state).add(Entry("compiled", "b.cu", cuda=True, peak_memory=5 * GB))
    assert estimate("a.cu", True, settings) >= 5 * GB
    assert estimate("a.cpp", False, settings) == 2 * GB
    remember("a.cu", GB, settings)
    assert GB < estimate("a.cu", True, settings) < 2 * GB


COMPILER = """\
import os, pathlib, signal, sys, time
name, megabytes = sys.argv[1], int(sys.argv[2])
def log(event):
    with open("events", "a") as file:
        file.write(f"{event} {name}\\n")
def seen(text):
    return pathlib.Path("events").read_text().count(text)
log("start")
if name == "doomed.c" or (name == "victim.c" and seen("start victim.c") == 1):
    os.kill(os.getpid(), signal.SIGKILL)
ballast = b"x" * (megabytes << 20)
while name == "patient.c" and not pathlib.Path("go").exists():
    time.sleep(0.02)
time.sleep(1.5 if name == "greedy.c" else 0.2)
log("end")
"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "compiler.py").write_text(COMPILER)
    # Through a shell, because a #! line cannot hold a path with a space.
    (tmp_path / "compiler").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -S "$0.py" "$@"')
    (tmp_path / "compiler").chmod(0o755)
    (tmp_path / "events").touch()
    started = []

    def launch(name, megabytes=1, **changes):
        file = tmp_path / f"{name}.json"
        replace(settings_in(tmp_path, estimate=MB, debug=True), **changes).save(file)
        code = "import sys; from wheelyard.launcher.driver import main; sys.exit(main(sys.argv[1:]))"
        command = [sys.executable, "-c", code, file, "gcc", name, str(megabytes), "-o", name]
        with (tmp_path / "stderr").open("a") as stderr:
            started.append(subprocess.Popen(command, stderr=stderr))
        return started[-1]

    with (tmp_path / "owner.lock").open("w") as launch.owner:
        fcntl.flock(launch.owner, fcntl.LOCK_EX)
        launch.events = lambda: (tmp_path / "events").read_text().splitlines()
        launch.notes = lambda: [entry.text for entry in Journal(tmp_path / "state").entries() if entry.kind == "note"]
        yield launch
    for process in started:
        process.wait()


def test_compilers_that_do_not_fit_together_take_turns(launch):
    compilers = [launch(name, estimate=600 * MB, memory=GB) for name in ("a.c", "b.c", "c.c")]
    assert [compiler.wait() for compiler in compilers] == [0, 0, 0]
    assert [event.split()[0] for event in launch.events()] == ["start", "end"] * 3


def test_compilers_that_fit_run_together(launch, tmp_path):
    patient = launch("patient.c")
    wait_until(launch.events)
    assert launch("a.c").wait() == 0
    (tmp_path / "go").touch()
    assert patient.wait() == 0


def test_a_compiler_that_outgrows_the_limit_starts_again_later(launch, tmp_path):
    patient = launch("patient.c", 100, memory=180 * MB)
    wait_until(lambda: sum(child.memory_info().rss for child in psutil.Process(patient.pid).children()) > 100 * MB)
    greedy = launch("greedy.c", 100, memory=180 * MB)
    wait_until(launch.notes)
    (tmp_path / "go").touch()
    assert (patient.wait(), greedy.wait()) == (0, 0)
    assert launch.events() == ["start patient.c", "start greedy.c", "end patient.c", "start greedy.c", "end greedy.c"]


def test_a_compiler_killed_for_memory_runs_again_alone(launch, tmp_path):
    patient = launch("patient.c")
    wait_until(launch.events)
    victim = launch("victim.c")
    assert "killed for memory" in wait_until(launch.notes)[0]
    (tmp_path / "go").touch()
    assert (patient.wait(), victim.wait()) == (0, 0)
    assert launch.events() == ["start patient.c", "start victim.c", "end patient.c", "start victim.c", "end victim.c"]


def test_a_compiler_killed_twice_fails_and_says_why(launch, tmp_path):
    assert launch("doomed.c").wait() != 0
    assert launch.events() == ["start doomed.c"] * 2
    assert "ran out of memory" in (tmp_path / "stderr").read_text()


def test_a_compiler_ends_when_the_builder_is_gone(launch):
    patient = launch("patient.c")
    wait_until(launch.events)
    (compiler,) = psutil.Process(patient.pid).children()
    launch.owner.close()
    assert patient.wait() != 0
    assert not compiler.is_running()


def test_a_launcher_that_cannot_start_its_compiler_says_so_and_gives_its_ticket_back(launch, tmp_path):
    assert launch("a.c", compilers={"gcc": "absent"}).wait() == 1
    assert "the compiler could not be started" in (tmp_path / "stderr").read_text()
    assert (tmp_path / "state/tickets.json").read_text().startswith("[]\n")


def test_a_dead_launcher_that_nobody_has_reaped_holds_no_one_back(launch, tmp_path):
    with subprocess.Popen(["true"]) as dead:
        wait_until(lambda: psutil.Process(dead.pid).status() == psutil.STATUS_ZOMBIE)
        (tmp_path / "state/tickets.json").write_text(json.dumps([vars(Ticket(dead.pid, GB, alone=True, threads=1))]))
        assert launch("a.c").wait(timeout=60) == 0


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b"cc1plus: out of memory allocating 65536 bytes", True),
        (b"g++: fatal error: Killed signal terminated program cc1plus", True),
        (b"nvcc error   : 'cicc' died due to signal 9 (Kill signal)", True),
        (b"LLVM ERROR: out of memory", True),
        (b'a.cpp:1:1: error: expected ;\n    1 | throw Error("out of memory")', False),
    ],
)
def test_only_a_compilers_own_words_mean_that_it_ran_out_of_memory(output, expected):
    assert Attempt(1, output, 0, False).out_of_memory is expected


def test_a_line_that_a_full_disk_tore_does_not_hide_the_rest(tmp_path):
    (tmp_path / "journal.jsonl").write_text('{"kind": "comp')
    for text in ("lost with it", "whole"):
        Journal(tmp_path).note(text)
    assert [entry.text for entry in Journal(tmp_path).entries()] == ["whole"]
