"""Holds a compiler back until there is a core and memory for it.

The launchers of one build share a file of tickets, changed under a lock.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .settings import Settings

POLL_SECONDS = 0.3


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
            others = [one for one in tickets if one.pid != self.ticket.pid and Path(f"/proc/{one.pid}").exists()]
            yield others
            file.seek(0)
            file.write(json.dumps([vars(one) for one in others + [self.ticket] * stay]).encode() + b"\n")


def _free_memory() -> int:
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024
