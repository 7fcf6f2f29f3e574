"""Makes one object from one source: from the compiler cache or the store if they have it, or else by compiling."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import object_files
from .arguments import DEPENDENCY_FLAGS, OUTPUT_FLAGS, Command
from .cache_keys import NVCC_VARIABLES, Preprocessed, digest_of, preprocess
from .flags import for_any_torch, stable_path, with_older_torchs_standard
from .reads import tracing
from .state import Entry, Journal, Settings
from .supervisor import supervise

_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def label_of(source: str, settings: Settings) -> str:
    return os.path.relpath(source, settings.source_tree)


def compile_object(command: Command, label: str, objects: list[str], settings: Settings) -> tuple[int, bytes]:
    """Returns the exit status and the compiler's messages.

    `objects` are the package's object files that the output stands for: several, in a unity build.
    """
    env = _environment(settings)
    for chosen, preprocessed in _commands_to_try(command, env, settings):
        status, messages = _compile(chosen, preprocessed, label, objects, env, settings)
        if not status:
            break
    return status, messages


def _compile(
    command: Command,
    preprocessed: Preprocessed | None,
    label: str,
    objects: list[str],
    env: Mapping[str, str],
    settings: Settings,
) -> tuple[int, bytes]:
    output = Path(command.output or "")
    journal = Journal(settings.state)
    key = _object_key(command, label, preprocessed, settings)
    entry = Entry("compiled", label, objects, command.is_cuda, sees_torch=not preprocessed or preprocessed.sees_torch)
    if preprocessed and (cached := object_files.find(key, settings.object_paths(key))):
        output.write_bytes(cached.code)
        _write_depfile(command, preprocessed.files)
        journal.add(replace(entry, kind="cached", object_file=cached.path.name))
        return 0, cached.messages

    with tracing(env, settings) as trace:
        attempt = supervise(command.plus(*_seed_flags(command, key, settings)), label, trace.env, settings)
        reads = trace.reads()
    entry = replace(entry, peak_memory=attempt.peak_memory, cpu_seconds=attempt.cpu_seconds)
    if attempt.status:
        entry = replace(entry, kind="failed")
    elif preprocessed and (unforeseen := preprocessed.unforeseen(reads, settings)):
        journal.add(Entry("advice", f"{label} is not cached, as only its compile looks for {unforeseen[0]}"))
    # is_current is asked again, as a header may have changed during the compile.
    elif preprocessed and reads.headers and output.is_file() and preprocessed.is_current():
        messages = attempt.output.replace(os.fsencode(Path(settings.workspace).parents[2]), b"<cache>")
        saved = object_files.save(settings.outbox / "compiled", key, output.read_bytes(), messages, attempt.cpu_seconds)
        entry = replace(entry, object_file=saved.name)
    journal.add(entry)
    return attempt.status, attempt.output


def pretend(command: Command, content: bytes = b"") -> None:
    """Writes the files that the build tool expects, without compiling. They never pass through the cache."""
    Path(command.output or "a.out").write_bytes(content)
    _write_depfile(command, [])


def _commands_to_try(
    command: Command, env: Mapping[str, str], settings: Settings
) -> list[tuple[Command, Preprocessed | None]]:
    """Returns each command with what the preprocessor found for it. One that every torch shares comes first.

    A kernel that is claimed to be free of torch, but turns out to see it, keeps torch's own C++ standard and ABI.
    """
    if command.is_cuda and settings.torch_free_kernels:
        torch_free = for_any_torch(command, settings)
        preprocessed = preprocess(torch_free, env, settings)
        if preprocessed and not preprocessed.sees_torch:
            return [(torch_free, preprocessed)]
    as_asked = preprocess(command, env, settings)
    older = with_older_torchs_standard(command, settings)
    if older != command and as_asked and not as_asked.sees_torch:
        as_older = preprocess(older, env, settings)
        # If the package's own code reads the same, its types agree with those of the files that do need C++20.
        if as_older and as_older.own_text == as_asked.own_text:
            return [(older, as_older), (command, as_asked)]
    return [(command, as_asked)]


def _object_key(command: Command, label: str, preprocessed: Preprocessed | None, settings: Settings) -> str:
    """Returns the object's key, which also seeds the names of its private symbols.

    nvcc gives those symbols weak linkage, so two objects with one seed would be merged. Even a compile that repeats
    another exactly has private symbols of its own, so the repeats in a build are numbered.
    """
    content = preprocessed.key if preprocessed else command.without(*OUTPUT_FLAGS).words()
    key = digest_of([settings.project, label, content])
    if not command.is_cuda:
        return key
    (settings.state / "seeds").mkdir(exist_ok=True)
    repeat = 0
    while True:
        numbered = digest_of([key, repeat, "host pass"] if settings.probe else [key, repeat])
        with suppress(FileExistsError):
            (settings.state / "seeds" / numbered).touch(exist_ok=False)
            return numbered
        repeat += 1


def _seed_flags(command: Command, key: str, settings: Settings) -> list[str]:
    """Returns the flags that keep private symbols' names from depending on chance and on the source's absolute path."""
    seed = f"seed{key}"
    if not command.is_cuda:
        return [f"-frandom-seed={seed}"]
    if not settings.seeded_nvcc:
        return []
    source_name = f"--orig_src_path_name={seed}"
    return [f"--frandom-seed={seed}", "-Xcudafe", source_name, "-Xcicc", source_name]


def _environment(settings: Settings) -> dict[str, str]:
    """Returns the compiler's environment: only variables that are fixed, or that count in the key."""
    env = {name: os.environ[name] for name in (*NVCC_VARIABLES, "SOURCE_DATE_EPOCH") if name in os.environ}
    for name in _INCLUDE_VARIABLES:
        if folders := os.environ.get(name):
            env[name] = ":".join(stable_path(folder, settings) for folder in folders.split(":"))
    return env | {"PATH": settings.path, "TMPDIR": f"{settings.workspace}/tmp", "LC_ALL": "C"}


def _write_depfile(command: Command, files: Iterable[str]) -> None:
    """Writes the list of headers, if the build tool asked for one."""
    if not command.has(*DEPENDENCY_FLAGS):
        return
    output = command.output or "a.out"
    depfile = next(reversed(command.values("-MF")), Path(output).with_suffix(".d"))
    targets = [*command.values("-MT"), *map(_for_make, command.values("-MQ"))] or [_for_make(output)]
    Path(depfile).write_bytes(os.fsencode(f"{' '.join(targets)}: {' '.join(map(_for_make, files))}\n"))


def _for_make(path: str) -> str:
    return path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#")
