"""The entry point that a build tool reaches when it calls gcc, g++ or nvcc."""

import os
import re
import shlex
import sys
from pathlib import Path

from . import probing, unity
from .arguments import Command
from .compiling import compile_object, label_of, pretend
from .flags import asks_for_this_cpu, for_linking, rewrite
from .state import Entry, Journal, Settings
from .supervisor import compiler_words, supervise

_CONFIGURE_CHECK = re.compile(r"CompilerId|CMakeTmp|CMakeScratch|CompilerABI|meson-private|\bconftest\b")
_NO_CPU_LEVEL = (
    "the build asks for -march=native, which fits only this machine, so its host code gets no vector instructions. "
    "To give it AVX2, set `cpu_level: x86-64-v3`"
)


def main(arguments: list[str]) -> int:
    settings_file, tool, *words = arguments
    settings = Settings.load(Path(settings_file))
    if tool == "nvcc":
        # As arguments, they are rewritten and counted in the key like any other.
        before = shlex.split(os.environ.pop("NVCC_PREPEND_FLAGS", ""))
        after = shlex.split(os.environ.pop("NVCC_APPEND_FLAGS", ""))
        words = [*before, *words, *after]
    command = Command.parse(tool, words)
    if not command.makes_code or _is_configure_check(command, settings):
        _become_compiler(command, settings)
    if command.sources and asks_for_this_cpu(command) and not settings.cpu_level:
        Journal(settings.state).add(Entry("advice", _NO_CPU_LEVEL))
    settings = settings.for_files(label_of(source, settings) for source in command.sources)
    command = rewrite(command, settings)
    if command.compiles_only and command.output and len(command.sources) == 1:
        return _compile(command, settings)
    return _link(command, settings)


def _is_configure_check(command: Command, settings: Settings) -> bool:
    """Returns whether a configure step is testing the compiler, and so must get the compiler's own answer."""
    paths = [str(Path.cwd()), *command.inputs]
    return any(_CONFIGURE_CHECK.search(path.removeprefix(settings.workspace)) for path in paths)


def _become_compiler(command: Command, settings: Settings) -> None:
    # By absolute path: CMake keeps the folders that the compiler prints.
    words = compiler_words(command, settings.workspace, settings)
    if settings.probe and command.is_cuda:
        sys.exit(probing.run_naming_launcher(words, settings))
    os.execv(words[0], words)


def _compile(command: Command, settings: Settings) -> int:
    objects = [os.path.realpath(command.output or "")]
    label = label_of(command.sources[0], settings)
    if settings.shard and not _is_in_shard(label, settings):
        pretend(command)
        return 0
    if settings.probe and command.is_cuda and probing.is_left_out(label, settings):
        probing.leave_out(command, settings)
        Journal(settings.state).add(Entry("left out", label, objects, cuda=True))
        return 0
    Journal(settings.state).add(Entry("started", str(Path.cwd()), objects))
    if unity.may_defer(command, settings):
        unity.defer(command, settings)
        return 0
    status, messages = compile_object(command, label, objects, settings)
    sys.stderr.buffer.write(messages)
    return status


def _link(command: Command, settings: Settings) -> int:
    """Runs a link, or any compile that is not of one source to one object. Neither is cached."""
    if settings.shard and not command.sources:
        pretend(command)
        return 0
    objects = [os.path.realpath(name) for name in command.inputs if name.endswith(".o")]
    try:
        command = for_linking(unity.with_real_objects(command, settings), settings)
    except unity.CompileError as error:
        sys.stderr.write(str(error))
        return 1
    journal = Journal(settings.state)
    if settings.probe and not command.compiles_only and any(entry.cuda for entry in journal.entries()):
        command = probing.with_stand_ins(command, settings)
    output = command.output or "a.out"
    attempt = supervise(command, f"linking {Path(output).name}", os.environ, settings)
    sys.stderr.buffer.write(attempt.output)
    if attempt.status == 0:
        for source in command.sources:
            label = label_of(source, settings)
            made = [os.path.realpath(f"{Path(source).stem}.o")]
            cpu_seconds = attempt.cpu_seconds / len(command.sources)
            journal.add(Entry("compiled", label, made, command.is_cuda, attempt.peak_memory, cpu_seconds))
        journal.add(Entry("linked", os.path.realpath(output), objects))
    return attempt.status


def _is_in_shard(label: str, settings: Settings) -> bool:
    """Returns whether this shard compiles the file. It only pretends to compile the others.

    Files are dealt out in turn, in name order, because neighbours cost much the same.
    """
    assert settings.shard
    number, count = settings.shard
    same_suffix = [name for name in settings.original_files() if Path(name).suffix == Path(label).suffix]
    # Any other file is generated, or is setup.py trying a flag. It needs a true answer in every shard.
    if label not in same_suffix:
        return True
    is_wanted = settings.only is None or any(Path(label).match(pattern) for pattern in settings.only)
    return is_wanted and same_suffix.index(label) % count == number - 1
