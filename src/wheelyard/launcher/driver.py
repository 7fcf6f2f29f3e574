"""What a build tool reaches when it calls gcc, g++ or nvcc."""

import os
import re
import shlex
import sys
from pathlib import Path

from . import unity
from .arguments import Command
from .flags import for_linking, rewrite
from .objects import compile_object, label_of, on_cache_miss, pretend
from .state import Entry, Journal, Settings
from .supervisor import compiler_words, supervise

ON_CACHE_MISS = "wheelyard-compile"
_PROBE = re.compile(r"CompilerId|CMakeTmp|CMakeScratch|CompilerABI|meson-private|\bconftest\b")


def main(arguments: list[str]) -> int:
    settings_file, tool, *words = arguments
    settings = Settings.load(Path(settings_file))
    if tool == ON_CACHE_MISS:
        return on_cache_miss(words, settings)
    if tool == "nvcc":
        # ccache does not see these variables, so they become arguments.
        before, after = (shlex.split(os.environ.pop(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
        words = [*before, *words, *after]
    command = Command.parse(tool, words)
    if not command.makes_code or _is_probe(command, settings):
        _become_compiler(command, settings)
    command = rewrite(command, settings)
    if command.compiles_only and command.output and len(command.sources) == 1:
        return _compile(command, settings)
    return _link(command, settings)


def _is_probe(command: Command, settings: Settings) -> bool:
    """A configure step is asking about the compiler, and must get the compiler's own answer."""
    paths = [str(Path.cwd()), *command.inputs]
    return any(_PROBE.search(path.removeprefix(settings.workspace)) for path in paths)


def _become_compiler(command: Command, settings: Settings) -> None:
    # By absolute path: CMake keeps the folders that the compiler prints.
    words = compiler_words(command, settings.workspace, settings)
    os.execv(words[0], words)


def _compile(command: Command, settings: Settings) -> int:
    objects, label = [os.path.realpath(command.output or "")], label_of(command.sources[0], settings)
    if settings.shard and not is_in_slice(label, settings):
        pretend(command)
        return 0
    Journal(settings.state).add(Entry("started", str(Path.cwd()), objects))
    if unity.may_defer(command, settings):
        unity.defer(command, settings)
        return 0
    status, messages = compile_object(command, label, objects, settings)
    sys.stderr.buffer.write(messages)
    return status


def _link(command: Command, settings: Settings) -> int:
    """Also compiles, uncached, whatever does not have the form of one source to one object."""
    if settings.shard and not command.sources:
        pretend(command)
        return 0
    objects = [os.path.realpath(name) for name in command.inputs if name.endswith(".o")]
    try:
        command = for_linking(unity.with_real_objects(command, settings), settings)
    except unity.CompileError as error:
        sys.stderr.write(str(error))
        return 1
    output = command.output or "a.out"
    attempt = supervise(command, f"linking {Path(output).name}", settings)
    if attempt.status == 0:
        journal = Journal(settings.state)
        for source in command.sources:
            made = [os.path.realpath(f"{Path(source).stem}.o")]
            journal.add(Entry("compiled", label_of(source, settings), made, command.is_cuda, attempt.peak_memory))
        journal.add(Entry("linked", os.path.realpath(output), objects))
    return attempt.status


def is_in_slice(label: str, settings: Settings) -> bool:
    """Whether this shard compiles the file, or only pretends to.

    Files are dealt out in turn, in name order, because neighbours cost much the same.
    """
    assert settings.shard
    number, count = settings.shard
    same_kind = [name for name in settings.original_files() if Path(name).suffix == Path(label).suffix]
    # Any other file is generated, or is setup.py trying a flag. It needs a true answer in every shard.
    return label not in same_kind or same_kind.index(label) % count == number - 1
