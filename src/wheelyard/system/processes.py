"""The one place that starts other programs, and keeps their logs."""

import fcntl
import math
import os
import secrets
import select
import shlex
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from wheelyard.installer.inspection import Environment
from wheelyard.jobs.recipes import Recipe
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.model.urls import Mirrors, PackageIndexes, redact
from wheelyard.system.cache import Cache
from wheelyard.system.files import naming

_TICK_SECONDS = 1.0
_READ_SIZE = 1 << 16
_KEPT_CHUNKS = 4096
_MARKER = "WHEELYARD_PROCESS"  # a variable that descendants inherit, whichever session they move to


class Log:
    """One file that gets everything done for a cell. It never holds a credential or a mirror's address."""

    def __init__(self, path: Path, mirrors: Mirrors) -> None:
        self.path = path
        self._mirrors = mirrors
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("")

    def write(self, text: str) -> None:
        with naming(self.path), self.path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(redact(text, self._mirrors))


@dataclass(frozen=True)
class Finished:
    status: int
    output: str  # stdout and stderr together; of a very long one, the end
    timed_out: bool = False

    @property
    def failed(self) -> bool:
        return self.status != 0


class _TimedOutError(Exception):
    pass


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str],
    log: Log | None = None,
    cwd: Path | None = None,
    watch: Callable[[int], None] | None = None,
    timeout: float | None = None,
    ends_daemons: bool = False,
) -> Finished:
    """Run a program to its end. However this returns or raises, nothing of the program's session is left running.

    `ends_daemons` also ends those that left the session. git's and podman's own must stay.
    `watch` is called once a second with the memory that the program and its descendants hold.
    """
    words = [os.fspath(word) for word in command]
    chunks: deque[str] = deque(maxlen=_KEPT_CHUNKS)
    marker = secrets.token_hex(8) if ends_daemons else None

    def keep(text: str) -> None:
        chunks.append(text)
        if log:
            log.write(text)

    if log:
        log.write(f"$ {shlex.join(words)}\n")
    try:
        process = subprocess.Popen(
            words,
            env={**env, _MARKER: marker} if marker else env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise MachineError(f"{words[0]} was not found; install it, or put it on PATH") from None
    timed_out = False
    with process:
        try:
            for text in _output_of(process, watch, timeout):
                keep(text)
        except _TimedOutError:
            timed_out = True
            keep(f"\nerror: stopped after {timeout:.0f} s without finishing\n")
        finally:
            _end_all(process.pid, marker)
    return Finished(process.returncode, "".join(chunks), timed_out)


def _output_of(
    process: subprocess.Popen[bytes], watch: Callable[[int], None] | None, timeout: float | None
) -> Iterator[str]:
    """Yields whole lines, so that no secret is split between two pieces."""
    assert process.stdout
    pipe = process.stdout.fileno()
    started = last_tick = time.monotonic()
    pending = b""
    is_open, left_to_read = True, math.inf
    while left_to_read > 0:
        # What it left behind may hold the pipe open, and write on. So only what is in the pipe by its end is read.
        if left_to_read == math.inf and process.poll() is not None:
            left_to_read = fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
        if not is_open:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TICK_SECONDS)
                break
        elif select.select([pipe], [], [], _TICK_SECONDS if process.returncode is None else 0)[0]:
            chunk = os.read(pipe, _READ_SIZE)
            is_open, left_to_read, pending = bool(chunk), left_to_read - len(chunk), pending + chunk
            end = pending.rfind(b"\n") + 1 if len(pending) < 16 * _READ_SIZE else len(pending)
            yield pending[:end].decode(errors="replace")
            pending = pending[end:]
        elif process.returncode is not None:
            break
        now = time.monotonic()
        if timeout is not None and now - started > timeout and process.returncode is None:
            yield pending.decode(errors="replace")
            raise _TimedOutError
        if watch and now - last_tick >= _TICK_SECONDS:
            last_tick = now
            watch(sum(_private_memory(member) for member in _session(process.pid)))
    yield pending.decode(errors="replace")


def _session(leader: int) -> list[psutil.Process]:
    """The living members. A process group would not do: ninja gives each compiler one of its own."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and (member := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                members.append(member)
    return members


def _private_memory(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - memory.shared)


def _marked(marker: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if process.environ().get(_MARKER) == marker:
                found.append(process)
    return found


def _end_all(leader: int, marker: str | None) -> None:
    while members := [*_session(leader), *(_marked(marker) if marker else ())]:
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        time.sleep(0.01)


@dataclass(frozen=True)
class SandboxOptions:
    is_on: bool = True
    allows_network: bool = False
    is_required: bool = True  # False: where the kernel offers no means, the work goes on without one
    may_download: bool = True  # bubblewrap, where the system has none


@dataclass(frozen=True)
class Context:
    """What every step that fetches or runs something needs."""

    cache: Cache
    mirrors: Mirrors
    log: Log | None = None
    matrix_folder: Path = Path()  # where a source's relative path starts
    environments: dict[str, Environment] = field(
        default_factory=dict
    )  # users' own, by Python: reading one takes seconds
    sandbox: SandboxOptions = SandboxOptions()
    indexes: PackageIndexes | None = None  # the user's own, in place of PyPI or its mirror

    def for_recipe(self, recipe: Recipe) -> "Context":
        return replace(self, sandbox=replace(self.sandbox, allows_network=True)) if recipe.network else self

    def run(
        self,
        task: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        watch: Callable[[int], None] | None = None,
        timeout: float | None = None,
        blameless: bool = False,
        ends_daemons: bool = False,
    ) -> str:
        """Run a program that must succeed, and return its output. `task` completes "... failed"."""
        finished = run(command, env=env, log=self.log, cwd=cwd, watch=watch, timeout=timeout, ends_daemons=ends_daemons)
        if finished.failed:
            was_killed = finished.status < 0 and not finished.timed_out
            killed = f"\nerror: ended by signal {-finished.status}" if was_killed else ""
            output = redact(finished.output, self.mirrors) + killed
            raise ProgramError(task, output, blameless, finished.timed_out, finished.status)
        return finished.output


def own_python_variables() -> dict[str, str]:
    """What `sys.executable` needs in order to start and to find our packages, from whichever folder it starts in."""

    def folders_in(name: str) -> list[Path]:
        return [Path(folder).absolute() for folder in os.environ.get(name, "").split(os.pathsep) if folder]

    variables = {name: folders_in(name) for name in ("PYTHONPATH", "PYTHONUSERBASE")}
    # As setup-python's does on a self-hosted runner.
    variables["LD_LIBRARY_PATH"] = [one for one in folders_in("LD_LIBRARY_PATH") if any(one.glob("libpython3*.so*"))]
    return {name: os.pathsep.join(map(str, folders)) for name, folders in variables.items() if folders}
