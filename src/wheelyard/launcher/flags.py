"""Our rules for compiler flags."""

import os
import re
from contextlib import suppress
from pathlib import Path

from .arguments import Argument, Command
from .settings import Settings
from .targets import retarget

_NATIVE = r"-m(arch|tune|cpu)=native"
_DEBUG = (
    r"-g(gdb|dwarf)?-?\d?|-G|--?lineinfo|--generate-line-info|--debug|--device-debug|-fdebug-prefix-map=.*"
    r"|--emit-relocs"  # for profilers; the linker cannot both keep these and strip
)
_MESON_FOLDER = re.compile(r"(.+)\.cpython-[^./]+\.so\.p")
_PATH_OPTIONS = {"", "-o", "-I", "-MF", "-include", "-isystem", "-idirafter", "-imacros", "-iquote"}


def rewrite(command: Command, settings: Settings) -> Command:
    """The command that we run in place of the package's."""
    if command.is_cuda:
        command = retarget(command.plus(*settings.nvcc_flags), settings.gpus).without("-t", "-ccbin")
    elif command.sources:
        command = command.plus(*settings.cxx_flags)
    if command.sources:
        command = command.plus(*_last_includes(command, settings))
    unwanted = re.compile(_NATIVE if settings.debug else f"{_NATIVE}|{_DEBUG}")
    kept = (_filtered(argument, unwanted) for argument in command.arguments)
    arguments = [_with_standard(argument, settings.cxx_standard) for argument in kept if argument]
    return command.using(_with_stable_path(argument, settings) for argument in arguments)


def for_linking(command: Command, settings: Settings) -> Command:
    """A library keeps neither its symbol table, which differs on every run, nor a folder of this machine."""
    if not command.has("-shared", "--shared"):
        return command
    # CMake edits the RPATH that it asked for, and fails if it is gone. Repair removes that one.
    if not any("CMakeFiles/" in name for name in command.inputs):
        absolute_rpath = re.compile(r"-Wl,(--enable-new-dtags,)?(-R|-rpath),?=?/[^,$]*")
        command = command.using(arg for arg in command.arguments if not absolute_rpath.fullmatch(arg.name))
    return command if settings.debug else command.plus("-Xlinker", "--strip-all")


def stable_path(path: str, settings: Settings) -> str:
    """The same text for every Python and every workspace, so that builds share objects and repeat exactly."""
    here = Path.cwd()
    if not here.is_relative_to(settings.workspace):
        return path
    for real, alias in [*settings.aliases, (settings.workspace, "")]:
        if path == real or path.startswith(real + "/"):
            # Joined by hand: tidying the rest would be wrong where ".." follows a link.
            return "/".join(filter(None, [os.path.relpath(settings.workspace, here), alias])) + path.removeprefix(real)
    return path


def _last_includes(command: Command, settings: Settings) -> list[str]:
    folders = [stable_path(f"{settings.workspace}/{folder}", settings) for folder in settings.last_includes]
    if command.is_cuda:
        return [word for folder in folders for word in ("-Xcompiler", f"-idirafter{folder}")]
    return [word for folder in folders for word in ("-idirafter", folder)]


def _filtered(argument: Argument, unwanted: re.Pattern[str]) -> Argument | None:
    """Also looks inside the lists of flags that a compiler passes on to another program."""
    if argument.name.startswith("-Wl,"):
        kept = [part for part in argument.name.split(",") if not unwanted.fullmatch(part)]
        return Argument(",".join(kept)) if len(kept) > 1 else None
    if argument.name in {"-Xcompiler", "-Xptxas", "-Xlinker"} and argument.value:
        parts = [part.strip("'\"") for part in re.split(r"[, ]+", argument.value)]
        kept = [part for part in parts if not unwanted.fullmatch(part)]
        if len(kept) < len(parts):
            return Argument(argument.name, ",".join(kept)) if kept else None
    return None if unwanted.fullmatch(argument.name) else argument


def _with_standard(argument: Argument, needed: int) -> Argument:
    if argument.name not in {"-std", "-Xcompiler"} or not argument.value:
        return argument

    def raised(match: re.Match[str]) -> str:
        year = int(match[2]) % 98 if match[2].isdigit() else {"0x": 11, "1y": 14, "1z": 17}.get(match[2])
        return match[0] if year is None or year >= needed else f"{match[1]}{needed}"

    return Argument(argument.name, re.sub(r"((?:^|-std=)(?:c|gnu)\+\+)(\w\w)\b", raised, argument.value))


def _with_stable_path(argument: Argument, settings: Settings) -> Argument:
    if argument.name == "-I" and (folder := _MESON_FOLDER.fullmatch(argument.value or "")):
        # meson names a module's own include folder after the Python, which would keep kernels from being shared.
        argument = Argument("-I", f"{folder[1]}.any-python.p")
        with suppress(FileExistsError):
            Path(str(argument.value)).symlink_to(Path(folder[0]).name)
    if argument.name in _PATH_OPTIONS and argument.value:
        return Argument(argument.name, stable_path(argument.value, settings))
    return argument
