"""Runs one real compiler inside the build's memory. ccache calls this on a miss, so a hit never waits."""

import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .arguments import Command
from .estimates import estimate, remember
from .flags import stable_path
from .gate import POLL_SECONDS, Gate
from .journal import Journal
from .settings import Settings

_OUT_OF_MEMORY = re.compile(
    # A line that starts with white space quotes the source.
    rb"^(Killed$|virtual memory exhausted"
    rb"|\S+( *:| error| fatal| ERROR).*(Killed signal terminated|due to signal 9|out of memory( allocating|$)))",
    re.MULTILINE,
)
_KILLED = {-signal.SIGKILL, 128 + signal.SIGKILL}


@dataclass(frozen=True)
class Attempt:
    status: int
    output: bytes
    peak_memory: int  # for one thread
    yielded: bool  # ended by us, to make room

    @property
    def out_of_memory(self) -> bool:
        return self.status != 0 and (self.status in _KILLED or bool(_OUT_OF_MEMORY.search(self.output)))


def supervise(command: Command, label: str, settings: Settings) -> Attempt:
    journal = Journal(settings.state)
    need = estimate(label, command.is_cuda, settings)
    most_threads = len({code.partition(",")[0] for code in command.values("-gencode")})
    alone = False
    while True:
        attempt = _run_once(command, Gate(settings, need, alone), most_threads, settings)
        if attempt.yielded:
            journal.note(f"{label} was started again later, to stay inside the memory limit")
            need, most_threads = max(need, attempt.peak_memory) * 3 // 2, 1
        elif attempt.out_of_memory and not alone:
            journal.note(f"{label} was killed for memory, and was run again alone")
            alone = True
        else:
            break
    if attempt.status == 0:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        remember(label, attempt.peak_memory, usage.ru_utime + usage.ru_stime, settings)
    sys.stderr.buffer.write(attempt.output)
    if attempt.out_of_memory:
        sys.stderr.buffer.write(f"error: the compiler ran out of memory on {label}, even alone\n".encode())
    return attempt


def compiler_words(command: Command, workspace: str, settings: Settings) -> list[str]:
    """The real compiler and its arguments. nvcc spells its own headers' paths as `workspace` is spelt here."""
    host = ["-ccbin", f"{workspace}/{settings.compilers['g++']}"] if command.is_cuda else []
    return [f"{workspace}/{settings.compilers[command.tool]}", *host, *command.without("-ccbin").words()]


def _run_once(command: Command, gate: Gate, most_threads: int, settings: Settings) -> Attempt:
    gate.enter(most_threads)
    threads = gate.ticket.threads
    threaded = command.plus("-t", str(threads)) if threads > 1 else command
    words = compiler_words(threaded, stable_path(settings.workspace, settings), settings)
    peak, yielded = 0, False
    with tempfile.TemporaryFile() as output:
        compiler = subprocess.Popen(words, stdout=output, stderr=output, process_group=0)
        waiter = threading.Thread(target=compiler.wait)  # `wait` with a timeout would spin
        waiter.start()
        try:
            while not yielded and _still_runs(waiter):
                gate.stop_if_orphaned()
                used = _memory_of_group(compiler.pid)
                peak = max(peak, used // threads)
                yielded = not gate.may_go_on(used)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(compiler.pid, signal.SIGKILL)
            waiter.join()
            gate.leave()
        output.seek(0)
        largest_process = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        return Attempt(compiler.returncode, output.read(), max(peak, largest_process), yielded)


def _still_runs(waiter: threading.Thread) -> bool:
    waiter.join(POLL_SECONDS)
    return waiter.is_alive()


def _memory_of_group(group: int) -> int:
    pages = 0
    for entry in os.scandir("/proc"):
        with suppress(OSError, ValueError):
            if entry.name.isdigit() and os.getpgid(int(entry.name)) == group:
                pages += int(Path(entry.path, "statm").read_text().split()[1])
    return pages * resource.getpagesize()
