"""The one place that starts other programs, and keeps their logs."""

import fcntl
import os
import secrets
import select
import shlex
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
_LONGEST_LINE = 16 * _READ_SIZE
_KEPT_CHUNKS = 4096
_MARKER_VARIABLE = "WHEELYARD_PROCESS"  # descendants inherit it, whichever session they move to


class Log:
    """The log of everything done for one cell. It never holds a credential or a mirror's address."""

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
    output: str  # stdout and stderr together; only the end, if it is very long
    timed_out: bool = False

    @property
    def failed(self) -> bool:
        return self.status != 0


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
    """Runs a program to its end. However this returns or raises, nothing of the program's session is left running.

    `ends_daemons` also ends the descendants that left the session. It is optional, as git's and podman's must stay.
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
            env={**env, _MARKER_VARIABLE: marker} if marker else env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise MachineError(f"{words[0]} was not found; install it, or put it on PATH") from None
    with process:
        try:
            for text in _whole_lines(_output_of(process, watch, timeout)):
                keep(text)
            timed_out = process.returncode is None
            if timed_out:
                keep(f"\nerror: stopped after {timeout:.0f} s without finishing\n")
        finally:
            _end_all(process.pid, marker)
    return Finished(process.returncode, "".join(chunks), timed_out)


def _output_of(
    process: subprocess.Popen[bytes], watch: Callable[[int], None] | None, timeout: float | None
) -> Iterator[bytes]:
    """Yields the program's output until it exits or the time is up. In the second case, it has no return code yet."""
    assert process.stdout
    pipe = process.stdout.fileno()
    started = last_tick = time.monotonic()
    is_open = True
    while process.poll() is None:
        if not is_open:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TICK_SECONDS)
                return
        elif _is_readable(pipe, _TICK_SECONDS):
            chunk = os.read(pipe, _READ_SIZE)
            is_open = bool(chunk)
            yield chunk
        now = time.monotonic()
        if timeout is not None and now - started > timeout:
            return
        if watch and now - last_tick >= _TICK_SECONDS:
            last_tick = now
            watch(sum(_private_memory(member) for member in _session_members(process.pid)))
    # A descendant may hold the pipe open and keep writing, so read only what is in the pipe now.
    if _is_readable(pipe, 0):
        yield os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))


def _is_readable(pipe: int, timeout: float) -> bool:
    readable, _, _ = select.select([pipe], [], [], timeout)
    return bool(readable)


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decodes output in pieces that end with a line, so that no secret is split between two and escapes redaction."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        end = pending.rfind(b"\n") + 1 if len(pending) < _LONGEST_LINE else len(pending)
        yield pending[:end].decode(errors="replace")
        pending = pending[end:]
    yield pending.decode(errors="replace")


def _session_members(leader: int) -> list[psutil.Process]:
    """Returns a session's live processes. A process group would not do: ninja gives each compiler one of its own."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                member = psutil.Process(pid)
                if member.status() != psutil.STATUS_ZOMBIE:
                    members.append(member)
    return members


def _private_memory(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - memory.shared)


def _marked_processes(marker: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if process.environ().get(_MARKER_VARIABLE) == marker:
                found.append(process)
    return found


def _end_all(leader: int, marker: str | None) -> None:
    while True:
        members = _session_members(leader)
        if marker:
            members += _marked_processes(marker)
        if not members:
            return
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        time.sleep(0.01)


@dataclass(frozen=True)
class SandboxOptions:
    is_on: bool = True
    allows_network: bool = False
    is_required: bool = True  # if not, the work goes on without a sandbox where the kernel supports none
    may_download: bool = True  # whether bubblewrap may be downloaded, where the system has none


@dataclass(frozen=True)
class Context:
    """The settings and folders that every step needs in order to fetch or run something."""

    cache: Cache
    mirrors: Mirrors
    log: Log | None = None
    matrix_folder: Path = Path()  # where a source's relative path starts
    # The user's own environments, by Python. They are kept because inspecting one takes seconds.
    environments: dict[str, Environment] = field(default_factory=dict)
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
        """Runs a program that must succeed, and returns its output. `task` is the subject of "... failed"."""
        finished = run(command, env=env, log=self.log, cwd=cwd, watch=watch, timeout=timeout, ends_daemons=ends_daemons)
        if finished.failed:
            output = redact(finished.output, self.mirrors)
            if finished.status < 0 and not finished.timed_out:
                output += f"\nerror: ended by signal {-finished.status}"
            raise ProgramError(task, output, blameless, finished.timed_out, finished.status)
        return finished.output


def own_python_variables() -> dict[str, str]:
    """Returns the variables that `sys.executable` needs to start and to find our packages, from any working folder."""

    def folders_in(name: str) -> list[Path]:
        return [Path(folder).absolute() for folder in os.environ.get(name, "").split(os.pathsep) if folder]

    variables = {name: folders_in(name) for name in ("PYTHONPATH", "PYTHONUSERBASE")}
    # Some Pythons find libpython only this way, such as setup-python's on a self-hosted runner.
    library_folders = folders_in("LD_LIBRARY_PATH")
    variables["LD_LIBRARY_PATH"] = [folder for folder in library_folders if any(folder.glob("libpython3*.so*"))]
    return {name: os.pathsep.join(map(str, folders)) for name, folders in variables.items() if folders}
