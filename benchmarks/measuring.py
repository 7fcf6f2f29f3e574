"""Measures a command from outside, with everything that it starts."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from wheelyard.model.text import format_size

WHEELYARD = (sys.executable, "-m", "wheelyard")


@dataclass(frozen=True)
class Measurement:
    cpu: float
    wall: float
    memory: int  # the most that all its processes held at once
    stdout: str

    def __str__(self) -> str:
        return f"{self.cpu:.2f} s of CPU, {self.wall:.2f} s of wall time, {format_size(self.memory)}"


def measure(*command: object, env: dict[str, str] | None = None, poll: float = 0.25) -> Measurement:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started, peak = time.monotonic(), 0
        process = psutil.Popen(list(map(str, command)), env=env, stdout=stdout, stderr=stderr, stdin=subprocess.DEVNULL)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                )
            time.sleep(poll)
        wall = time.monotonic() - started
        stdout.seek(0)
        stderr.seek(0)
        if ended[1]:
            sys.exit(f"{command} failed:\n{(stdout.read() + stderr.read())[-4000:].decode(errors='replace')}")
        usage = ended[2]
        # A child's high-water mark starts at its parent's, so it tells something only above ours.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            peak = max(peak, usage.ru_maxrss * 1024)
        return Measurement(usage.ru_utime + usage.ru_stime, wall, peak, stdout.read().decode())
