"""Runs one real compiler, once there is a core and memory for it. An object from the cache never waits here.

The launchers of one build share a file of tickets, which they change under a lock.
"""

import fcntl
import json
import os
import re
import resource
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .arguments import Command
from .flags import stable_path
from .state import Journal, Settings, estimate, remember

_POLL_SECONDS = 0.3
_OUT_OF_MEMORY = re.compile(
    # A line that starts with white space quotes the source.
    rb"^(Killed$|virtual memory exhausted"
    rb"|\S+( *:| error| fatal| ERROR).*(Killed signal terminated|due to signal 9|out of memory( allocating|$)))",
    re.MULTILINE,
)
_KILLED = {-signal.SIGKILL, 128 + signal.SIGKILL}


@dataclass
class Ticket:
    pid: int  # of its thread, since a unity build compiles in several
    need: int  # bytes for one thread
    alone: bool = False
    threads: int = 0  # 0 while it waits
    used: int = 0
    admitted: float = 0

    @property
    def reserved(self) -> int:
        return max(self.need * self.threads, self.used)


def threads_for(ticket: Ticket, others: list[Ticket], most: int, *, cores: int, memory: int, free: int) -> int:
    """Returns how many threads the ticket may start with now, or 0 to wait. `free` is the machine's spare memory."""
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
    """Returns whether the ticket's compiler must stop and start again later, because the estimates were too low.

    The compiler that started last is chosen, as it loses the least.
    """
    running = [other for other in others if other.threads]
    is_crowded = bool(running) or ticket.threads > 1
    is_youngest = all(other.admitted < ticket.admitted for other in running)
    return is_crowded and is_youngest and ticket.used + sum(other.used for other in running) > 0.95 * memory


class Gate:
    """Makes one compiler wait until there is a core and memory for it."""

    def __init__(self, settings: Settings, need: int, alone: bool) -> None:
        self._settings = settings
        self._tickets = settings.state / "tickets.json"
        self._tickets.touch()
        self.ticket = Ticket(threading.get_native_id(), need, alone)

    def enter(self, most_threads: int) -> None:
        if most_threads > 1:
            with self._other_tickets():
                pass  # joins the queue
            time.sleep(2 * _POLL_SECONDS)  # lets the files that start with this one join the queue
        settings = self._settings
        while True:
            _stop_if_orphaned(settings)
            with self._other_tickets() as others:
                self.ticket.admitted = time.monotonic()
                self.ticket.threads = threads_for(
                    self.ticket, others, most_threads, cores=settings.cores, memory=settings.memory, free=_free_memory()
                )
            if self.ticket.threads:
                return
            time.sleep(_POLL_SECONDS)

    def may_go_on(self, used: int) -> bool:
        with self._other_tickets() as others:
            self.ticket.used = used
            return not must_yield(self.ticket, others, self._settings.memory)

    def leave(self) -> None:
        with self._other_tickets(stay=False):
            pass

    @contextmanager
    def _other_tickets(self, stay: bool = True) -> Iterator[list[Ticket]]:
        """Yields the other tickets under the lock, and then saves them, with ours if it is to `stay`."""
        with self._tickets.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # Only the first line counts, so one write replaces the whole, even if we are killed right after it.
            tickets = [Ticket(**fields) for fields in json.loads(file.read().partition(b"\n")[0] or "[]")]
            others = [other for other in tickets if other.pid != self.ticket.pid and _is_running(other.pid)]
            yield others
            file.seek(0)
            kept = [*others, self.ticket] if stay else others
            file.write(json.dumps([vars(ticket) for ticket in kept]).encode() + b"\n")


def _stop_if_orphaned(settings: Settings) -> None:
    """Exits if the builder was killed outright, as nobody else is then left to end the compilers."""
    try:
        with Path(settings.owner_lock).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    raise SystemExit("wheelyard: the builder is gone")


def _is_running(pid: int) -> bool:
    """Returns whether a process lives. One that has ended stays in /proc until it is reaped, which may be never."""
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
    cpu_seconds: float = 0

    @property
    def out_of_memory(self) -> bool:
        return self.status != 0 and (self.status in _KILLED or bool(_OUT_OF_MEMORY.search(self.output)))


def supervise(command: Command, label: str, env: Mapping[str, str], settings: Settings) -> Attempt:
    journal = Journal(settings.state)
    need = estimate(label, command.is_cuda, settings)
    most_threads = len({code.partition(",")[0] for code in command.values("-gencode")})
    alone = False
    while True:
        attempt = _run_when_admitted(command, Gate(settings, need, alone), most_threads, env, settings)
        if attempt.yielded:
            journal.note(f"{label} was started again later, to stay inside the memory limit")
            need = max(need, attempt.peak_memory) * 3 // 2
            most_threads = 1
        elif attempt.out_of_memory and not alone:
            journal.note(f"{label} was killed for memory, and was run again alone")
            alone = True
        else:
            break
    if attempt.status == 0:
        remember(label, attempt.peak_memory, settings)
    if attempt.out_of_memory:
        error = f"error: the compiler ran out of memory on {label}, even alone\n"
        return replace(attempt, output=attempt.output + error.encode())
    return attempt


def run_watched(words: Sequence[str], env: Mapping[str, str], settings: Settings) -> tuple[int, bytes]:
    """Runs a step that needs too little memory to wait for any, and returns its exit status and messages."""
    attempt = _run(words, env, settings, may_go_on=lambda group: True)
    return attempt.status, attempt.output


def compiler_words(command: Command, workspace: str, settings: Settings) -> list[str]:
    """Returns the real compiler's command line. nvcc spells its own headers' paths as `workspace` is spelt here."""
    words = [f"{workspace}/{settings.compilers[command.tool]}"]
    if command.is_cuda:
        words += ["-ccbin", f"{workspace}/{settings.compilers['g++']}"]
    return words + command.without("-ccbin").words()


def _run_when_admitted(
    command: Command, gate: Gate, most_threads: int, env: Mapping[str, str], settings: Settings
) -> Attempt:
    peak = 0

    def may_go_on(group: int) -> bool:
        nonlocal peak
        used = _memory_of_group(group)
        peak = max(peak, used // gate.ticket.threads)
        return gate.may_go_on(used)

    try:
        gate.enter(most_threads)
        threads = gate.ticket.threads
        threaded = command.plus("-t", str(threads)) if threads > 1 else command
        words = compiler_words(threaded, stable_path(settings.workspace, settings), settings)
        attempt = _run(words, env, settings, may_go_on)
        return replace(attempt, peak_memory=max(peak, attempt.peak_memory))
    finally:
        gate.leave()


def _run(words: Sequence[str], env: Mapping[str, str], settings: Settings, may_go_on: Callable[[int], bool]) -> Attempt:
    """Runs a program until it exits, or until `may_go_on`, which is polled with its process group, says no."""
    yielded = False
    with tempfile.TemporaryFile() as output:
        try:
            program = subprocess.Popen(words, env=env, stdout=output, stderr=output, process_group=0)
        except OSError as error:
            return Attempt(1, f"error: the compiler could not be started: {error}\n".encode(), 0, False)
        # In a thread, because waiting with a timeout would spin.
        exits: list[tuple[int, int, resource.struct_rusage]] = []
        waiter = threading.Thread(target=lambda: exits.append(os.wait4(program.pid, 0)))
        waiter.start()
        try:
            while not yielded and _still_runs(waiter):
                _stop_if_orphaned(settings)
                yielded = not may_go_on(program.pid)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
            waiter.join()
        _, status, usage = exits[0]
        program.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        largest_process = usage.ru_maxrss * 1024
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Attempt(program.returncode, output.read(), largest_process, yielded, cpu_seconds)


def _still_runs(waiter: threading.Thread) -> bool:
    waiter.join(_POLL_SECONDS)
    return waiter.is_alive()


def _memory_of_group(group: int) -> int:
    pages = 0
    for entry in os.scandir("/proc"):
        with suppress(OSError, ValueError):
            if entry.name.isdigit() and os.getpgid(int(entry.name)) == group:
                pages += int(Path(entry.path, "statm").read_text().split()[1])
    return pages * resource.getpagesize()
