"""Makes one object from one source: from the compiler cache or the store if they have it, or else by compiling."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from . import object_files
from .arguments import DEPENDENCY_FLAGS, Command
from .cache_keys import NVCC_VARIABLES, Preprocessed, preprocess
from .flags import for_any_torch, stable_path
from .state import Entry, Journal, Settings
from .supervisor import supervise

_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def label_of(source: str, settings: Settings) -> str:
    return os.path.relpath(source, settings.source_tree)


def compile_object(command: Command, label: str, objects: list[str], settings: Settings) -> tuple[int, bytes]:
    """Returns the exit status and the compiler's messages. `objects` are those of the package that this stands for."""
    env, output = _environment(settings), Path(command.output or "")
    command, seen = _preprocessed(command.plus(*_seeds(command, label, settings)), env, settings)
    journal, own = Journal(settings.state), Path(settings.own_objects)
    entry = Entry("compiled", label, objects, command.is_cuda, sees_torch=seen is None or seen.sees_torch)
    if seen and (found := object_files.find(seen.key, [*own.glob(f"{seen.key}-*"), *map(Path, settings.offered)])):
        output.write_bytes(found.code)
        _write_depfile(command, seen.files)
        journal.add(replace(entry, kind="cached", object_file=str(found.path)))
        return 0, found.messages

    attempt = supervise(command, label, env, settings)
    entry = replace(entry, peak_memory=attempt.peak_memory, cpu_seconds=attempt.cpu_seconds)
    if attempt.status:
        entry = replace(entry, kind="failed")
    elif seen and output.is_file() and seen.is_current():  # a header may have been rewritten meanwhile
        messages = attempt.output.replace(os.fsencode(Path(settings.workspace).parents[1]), b"<cache>")
        saved = object_files.save(own, seen.key, output.read_bytes(), messages, attempt.cpu_seconds)
        entry = replace(entry, object_file=str(saved))
    journal.add(entry)
    return attempt.status, attempt.output


def pretend(command: Command, content: bytes = b"") -> None:
    """Leave the files that the build tool expects, without compiling. They never pass through the cache."""
    Path(command.output or "a.out").write_bytes(content)
    _write_depfile(command, [])


def _preprocessed(command: Command, env: Mapping[str, str], settings: Settings) -> tuple[Command, Preprocessed | None]:
    """A kernel that turns out to see torch keeps torch's own C++ standard and ABI."""
    if command.is_cuda and settings.torch_free_kernels:
        fixed = for_any_torch(command, settings)
        if (seen := preprocess(fixed, env, settings)) and not seen.sees_torch:
            return fixed, seen
    return command, preprocess(command, env, settings)


def _seeds(command: Command, label: str, settings: Settings) -> list[str]:
    """Without these, the names of private symbols depend on chance and on the source's absolute path."""
    seed = "".join(char if char.isascii() and char.isalnum() else f"_{ord(char):x}" for char in label)
    if not command.is_cuda:
        return [f"-frandom-seed={seed}"]
    if not settings.seeded_nvcc:
        return []
    path = f"--orig_src_path_name={seed}"
    return [f"--frandom-seed={seed}", "-Xcudafe", path, "-Xcicc", path]


def _environment(settings: Settings) -> dict[str, str]:
    """The compiler sees only variables that are fixed, or that count in the key."""
    env = {name: os.environ[name] for name in (*NVCC_VARIABLES, "SOURCE_DATE_EPOCH") if name in os.environ}
    for name in filter(os.environ.get, _INCLUDE_VARIABLES):
        env[name] = ":".join(stable_path(folder, settings) for folder in os.environ[name].split(":"))
    return env | {"PATH": settings.path, "TMPDIR": f"{settings.workspace}/tmp", "LC_ALL": "C"}


def _write_depfile(command: Command, files: Iterable[str]) -> None:
    """The list of headers, where the build tool expects one."""
    if not command.has(*DEPENDENCY_FLAGS):
        return
    output = command.output or "a.out"
    depfile = next(reversed(command.values("-MF")), Path(output).with_suffix(".d"))
    targets = [*command.values("-MT"), *map(_for_make, command.values("-MQ"))] or [_for_make(output)]
    Path(depfile).write_bytes(os.fsencode(f"{' '.join(targets)}: {' '.join(map(_for_make, files))}\n"))


def _for_make(path: str) -> str:
    return path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#")
