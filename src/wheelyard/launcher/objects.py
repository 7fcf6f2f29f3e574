"""Compiles one source to one object, through ccache.

A stale object is the worst fault that we can have. Three rules prevent it:
- ccache runs only in depend mode, with -MD. Its other modes miss changes to host-only code, to code for a second GPU
  target, and to system headers.
- The compiler sees only variables that are either fixed or part of the key.
- The toolchain and torch are part of the key, through CCACHE_COMPILERCHECK.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .arguments import Command
from .flags import stable_path
from .state import Entry, Journal, Kind, Settings
from .supervisor import supervise

DEPENDENCY_FLAGS = (
    "-MD",
    "-MMD",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
)
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# nvcc.profile appends to these, so they reach nvcc's own tools.
_NVCC_VARIABLES = ("CUDAFE_FLAGS", "INCLUDES", "NVVM_FLAGS", "OCG_FLAGS", "PTXAS_FLAGS", "SYSTEM_INCLUDES")


def label_of(source: str, settings: Settings) -> str:
    return os.path.relpath(source, settings.source_tree)


def dependency_file(command: Command) -> str | None:
    """Where the build tool expects the list of headers, if it does."""
    if not command.has(*DEPENDENCY_FLAGS):
        return None
    return next(reversed(command.values("-MF")), str(Path(command.output or "").with_suffix(".d")))


def compile_object(command: Command, label: str, objects: list[str], settings: Settings) -> tuple[int, bytes]:
    """Returns the exit status and the compiler's messages. `objects` are those of the package that this stands for."""
    wanted = dependency_file(command)
    depfile = wanted or f"{command.output}.wheelyard.d"
    command = command.without(*DEPENDENCY_FLAGS, "-MF").plus("-MD", "-MF", depfile, *_seeds(command, label, settings))
    with tempfile.NamedTemporaryFile(dir=settings.state) as report:
        # No -ccbin: the supervisor adds what differs between machines, out of ccache's sight.
        finished = subprocess.run(
            [settings.ccache, f"{settings.workspace}/{settings.compilers[command.tool]}", *command.words()],
            env=_environment(command, settings) | _miss_variables(command, label, report.name),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        peak = report.read()
    if not wanted:
        Path(depfile).unlink(missing_ok=True)
    kind: Kind = "failed" if finished.returncode else "compiled" if peak else "cached"
    Journal(settings.state).add(Entry(kind, label, objects, command.is_cuda, int(peak or 0)))
    return finished.returncode, finished.stdout


def on_cache_miss(words: list[str], settings: Settings) -> int:
    """ccache's `prefix_command`: `words` are the compiler and its arguments."""
    command = Command.parse(os.environ["WHEELYARD_TOOL"], words[1:])
    attempt = supervise(command, os.environ["WHEELYARD_LABEL"], settings)
    Path(os.environ["WHEELYARD_REPORT"]).write_text(str(attempt.peak_memory))
    sys.stderr.flush()
    return attempt.status


def _miss_variables(command: Command, label: str, report: str) -> dict[str, str]:
    return {"WHEELYARD_TOOL": command.tool, "WHEELYARD_LABEL": label, "WHEELYARD_REPORT": report}


def _seeds(command: Command, label: str, settings: Settings) -> list[str]:
    """Without these, the names of private symbols depend on chance and on the source's absolute path."""
    seed = "".join(char if char.isascii() and char.isalnum() else f"_{ord(char):x}" for char in label)
    if not command.is_cuda:
        return [f"-frandom-seed={seed}"]
    if not settings.seeded_nvcc:
        return []
    path = f"--orig_src_path_name={seed}"
    return [f"--frandom-seed={seed}", "-Xcudafe", path, "-Xcicc", path]


def _environment(command: Command, settings: Settings) -> dict[str, str]:
    keyed = {name: os.environ[name] for name in (*_NVCC_VARIABLES, "SOURCE_DATE_EPOCH") if name in os.environ}
    for name in filter(os.environ.get, _INCLUDE_VARIABLES):
        keyed[name] = ":".join(stable_path(folder, settings) for folder in os.environ[name].split(":"))
    fixed = {"PATH": settings.path, "TMPDIR": f"{settings.workspace}/tmp", "LC_ALL": "C"}
    ccache = settings.ccache_env | {
        "CCACHE_COMPILERTYPE": "nvcc" if command.is_cuda else "gcc",
        "CCACHE_COMPILERCHECK": f"{settings.ccache_env['CCACHE_COMPILERCHECK']} {sorted(keyed.items())!r}",
    }
    return keyed | fixed | ccache


def pretend(command: Command, content: bytes = b"") -> None:
    """Leave the files that the build tool expects, without compiling. They never pass through the cache."""
    output = command.output or "a.out"
    Path(output).write_bytes(content)
    if depfile := dependency_file(command):
        Path(depfile).write_text(f"{output}:\n".replace(" ", "\\ "))
