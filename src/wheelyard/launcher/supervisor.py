"""Runs one real compiler, once there is a core and memory for it. ccache calls this on a miss, so a hit never waits.

The launchers of one build share a file of tickets, which they change under a lock.
"""

import fcntl
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .arguments import Command
from .flags import stable_path
from .state import Journal, Settings, estimate, remember

POLL_SECONDS = 0.3
_OUT_OF_MEMORY = re.compile(
    # A line that starts with white space quotes the source.
    rb"^(Killed$|virtual memory exhausted"
    rb"|\S+( *:| error| fatal| ERROR).*(Killed signal terminated|due to signal 9|out of memory( allocating|$)))",
    re.MULTILINE,
)
_KILLED = {-signal.SIGKILL, 128 + signal.SIGKILL}


@dataclass
class Ticket:
    pid: int
    need: int  # bytes for one thread
    alone: bool = False
    threads: int = 0  # 0 while it waits
    used: int = 0
    admitted: float = 0

    @property
    def reserved(self) -> int:
        return max(self.need * self.threads, self.used)


def threads_for(ticket: Ticket, others: list[Ticket], most: int, *, cores: int, memory: int, free: int) -> int:
    """How many threads the ticket may start with now; 0 if it must wait. `free` is the machine's spare memory."""
    running = [other for other in others if other.threads]
    if ticket.alone:
        return 0 if running else 1
    if any(other.alone for other in others):
        return 0
    room = min(
        memory - sum(other.reserved for other in running),
        free - sum(other.reserved - other.used for other in running),
    )
    idle = cores - sum(other.threads for other in running)
    if running and (idle < 1 or room < ticket.need):
        return 0
    # More files at once beat more threads for one, so each waiting file keeps its share.
    sharers = 1 + len(others) - len(running)
    return max(1, min(most, idle // sharers, room // sharers // ticket.need))


def must_yield(ticket: Ticket, others: list[Ticket], memory: int) -> bool:
    """When the estimates were too low, the compiler that started last loses the least by starting again."""
    running = [other for other in others if other.threads]
    crowded = bool(running) or ticket.threads > 1
    youngest = all(other.admitted < ticket.admitted for other in running)
    return crowded and youngest and ticket.used + sum(other.used for other in running) > 0.95 * memory


class Gate:
    def __init__(self, settings: Settings, need: int, alone: bool) -> None:
        self._settings = settings
        self._tickets = settings.state / "tickets.json"
        self._tickets.touch()
        self.ticket = Ticket(os.getpid(), need, alone)

    def enter(self, most_threads: int) -> None:
        if most_threads > 1:
            with self._others():
                pass
            time.sleep(2 * POLL_SECONDS)  # lets the files that start with this one join the queue
        settings = self._settings
        while True:
            self.stop_if_orphaned()
            with self._others() as others:
                self.ticket.admitted = time.monotonic()
                self.ticket.threads = threads_for(
                    self.ticket, others, most_threads, cores=settings.cores, memory=settings.memory, free=_free_memory()
                )
            if self.ticket.threads:
                return
            time.sleep(POLL_SECONDS)

    def may_go_on(self, used: int) -> bool:
        with self._others() as others:
            self.ticket.used = used
            return not must_yield(self.ticket, others, self._settings.memory)

    def leave(self) -> None:
        with self._others(stay=False):
            pass

    def stop_if_orphaned(self) -> None:
        """After the builder is killed outright, nobody else is left to end the compilers."""
        try:
            with Path(self._settings.owner_lock).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        raise SystemExit("wheelyard: the builder is gone")

    @contextmanager
    def _others(self, stay: bool = True) -> Iterator[list[Ticket]]:
        with self._tickets.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # Only the first line counts, so one write replaces the whole, even if we are killed right after it.
            tickets = [Ticket(**fields) for fields in json.loads(file.read().partition(b"\n")[0] or "[]")]
            others = [one for one in tickets if one.pid != self.ticket.pid and _is_running(one.pid)]
            yield others
            file.seek(0)
            kept = [*others, self.ticket] if stay else others
            file.write(json.dumps(list(map(vars, kept))).encode() + b"\n")


def _is_running(pid: int) -> bool:
    """A process that has ended stays in /proc until its parent reaps it, which may be never."""
    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1]
    except OSError:
        return False
    return state not in {b"Z", b"X"}


def _free_memory() -> int:
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024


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
    try:
        gate.enter(most_threads)
        threads = gate.ticket.threads
        threaded = command.plus("-t", str(threads)) if threads > 1 else command
        return _run_compiler(compiler_words(threaded, stable_path(settings.workspace, settings), settings), gate)
    finally:
        gate.leave()


def _run_compiler(words: list[str], gate: Gate) -> Attempt:
    peak, yielded = 0, False
    with tempfile.TemporaryFile() as output:
        try:
            compiler = subprocess.Popen(words, stdout=output, stderr=output, process_group=0)
        except OSError as error:
            return Attempt(1, f"error: the compiler could not be started: {error}\n".encode(), 0, False)
        waiter = threading.Thread(target=compiler.wait)  # `wait` with a timeout would spin
        waiter.start()
        try:
            while not yielded and _still_runs(waiter):
                gate.stop_if_orphaned()
                used = _memory_of_group(compiler.pid)
                peak = max(peak, used // gate.ticket.threads)
                yielded = not gate.may_go_on(used)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(compiler.pid, signal.SIGKILL)
            waiter.join()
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
