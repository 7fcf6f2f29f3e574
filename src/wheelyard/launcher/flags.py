"""Our rules for compiler flags and GPU targets. A target is written as nvcc writes it: `80`, `90a`, `100f`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .arguments import Argument, Command
from .state import Settings

OLD_ABI = "_GLIBCXX_USE_CXX11_ABI=0"
_KERNEL_STANDARD = "c++17"
_NATIVE = r"-m(arch|tune|cpu)=native"
_DEBUG = (
    r"-g(gdb|dwarf)?-?\d?|-G|--?lineinfo|--generate-line-info|--debug|--device-debug|-fdebug-prefix-map=.*"
    r"|--emit-relocs"  # for profilers; the linker cannot both keep these and strip
)
_ABSOLUTE_RPATH = re.compile(r"-Wl,(--enable-new-dtags,)?(-R|-rpath),?=?/[^,$]*")
_CHOOSES_COMPRESSION = re.compile(r"-compress-mode\b|-no-compress\b|-compress=false")
_MESON_FOLDER = re.compile(r"(.+)\.cpython-[^./]+\.so\.p")
_PATH_OPTIONS = {"", "-o", "-I", "-MF", "-include", "-isystem", "-idirafter", "-imacros", "-iquote"}
# Link-time optimisation of device code cannot be combined with -gencode.
_TARGET_OPTIONS = ("-gencode", "-arch", "-code", "-dlto", "--dlink-time-opt")


def rewrite(command: Command, settings: Settings) -> Command:
    """Returns the command that we run in place of the package's."""
    if command.is_cuda:
        command = retarget(command.plus(*settings.nvcc_flags), settings.gpus, settings.shared_ptx)
        command = command.without("-t", "-ccbin")
        if settings.compress and not any(_CHOOSES_COMPRESSION.search(word) for word in command.words()):
            command = command.plus("--compress-mode=size")
    elif command.sources:
        command = command.plus(*settings.cxx_flags)
    if command.sources:
        command = command.plus(*_cpu_level_flags(command, settings), *_last_includes(command, settings))
    unwanted = re.compile(_NATIVE if settings.debug else f"{_NATIVE}|{_DEBUG}")
    kept = (_without_flags(argument, unwanted) for argument in command.arguments)
    arguments = [_with_standard(argument, settings.cxx_standard) for argument in kept if argument]
    return command.using(_with_stable_path(argument, settings) for argument in arguments)


def asks_for_this_cpu(command: Command) -> bool:
    return any(re.search(r"-m(arch|cpu)=native", word) for argument in command.arguments for word in argument.words())


def _cpu_level_flags(command: Command, settings: Settings) -> list[str]:
    """Returns the flags that apply the recipe's `cpu_level`.

    A file that names a CPU itself keeps it, as the package chooses among such files when it runs.
    """
    if not settings.cpu_level:
        return []
    flag = f"-march={settings.cpu_level}"
    if command.is_cuda:
        return ["-Xcompiler", flag] if asks_for_this_cpu(command) else []
    names_a_cpu = any(re.match(r"-march=(?!native)", argument.name) for argument in command.arguments)
    return [] if names_a_cpu else [flag]


def for_any_torch(command: Command, settings: Settings) -> Command:
    """Fixes the C++ standard and ABI, whatever torch asks for. That is safe if no C++ library type leaves the file."""
    standard = next(reversed(Command.parse("nvcc", settings.nvcc_flags).values("-std")), _KERNEL_STANDARD)
    return command.without_argument(Argument("-D", OLD_ABI)).without("-std").plus(f"-std={standard}")


def with_older_torchs_standard(command: Command, settings: Settings) -> Command:
    """Returns the command as it would be beside a torch that needs only C++17."""
    if settings.cxx_standard < 20 or settings.names_cxx20:
        return command
    return command.using(
        Argument(name, re.sub(r"((?:^|-std=)(?:c|gnu)\+\+)20\b", r"\g<1>17", value))
        if name in {"-std", "-Xcompiler"} and value
        else Argument(name, value)
        for name, value in command.arguments
    )


def for_linking(command: Command, settings: Settings) -> Command:
    """Keeps out of a shared library its symbol table, which differs on every run, and this machine's folders."""
    if not command.has("-shared", "--shared"):
        return command
    # CMake edits the RPATH that it asked for, and fails if it is gone. Repair removes that one.
    if not any("CMakeFiles/" in name for name in command.inputs):
        command = command.using(
            argument for argument in command.arguments if not _ABSOLUTE_RPATH.fullmatch(argument.name)
        )
    return command if settings.debug else command.plus("-Xlinker", "--strip-all")


def stable_path(path: str, settings: Settings) -> str:
    """Spells a path the same for every Python and workspace, so that builds share objects and repeat exactly."""
    here = Path.cwd()
    if not here.is_relative_to(settings.workspace):
        return path
    for real, alias in [*settings.aliases, (settings.workspace, "")]:
        if path == real or path.startswith(real + "/"):
            workspace = os.path.relpath(settings.workspace, here)
            start = f"{workspace}/{alias}" if alias else workspace
            # Joined as text: normalising the rest would be wrong where ".." follows a link.
            return start + path.removeprefix(real)
    return path


def _last_includes(command: Command, settings: Settings) -> list[str]:
    folders = [stable_path(f"{settings.workspace}/{folder}", settings) for folder in settings.last_includes]
    if command.is_cuda:
        return [word for folder in folders for word in ("-Xcompiler", f"-idirafter{folder}")]
    return [word for folder in folders for word in ("-idirafter", folder)]


def _without_flags(argument: Argument, unwanted: re.Pattern[str]) -> Argument | None:
    """Drops an unwanted flag, even from a list that the compiler passes on. Returns None if nothing is left."""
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
    """Replaces a C++ standard that is older than the needed one."""
    if argument.name not in {"-std", "-Xcompiler"} or not argument.value:
        return argument

    def raised(match: re.Match[str]) -> str:
        prefix, name = match.groups()
        # Modulo 98, C++98 is older than C++03.
        year = int(name) % 98 if name.isdigit() else {"0x": 11, "1y": 14, "1z": 17}.get(name)
        return match[0] if year is None or year >= needed else f"{prefix}{needed}"

    return Argument(argument.name, re.sub(r"((?:^|-std=)(?:c|gnu)\+\+)(\w\w)\b", raised, argument.value))


def _with_stable_path(argument: Argument, settings: Settings) -> Argument:
    if argument.name == "-I" and (folder := _MESON_FOLDER.fullmatch(argument.value or "")):
        # meson names a module's own include folder after the Python, which would keep kernels from being shared.
        link = f"{folder[1]}.any-python.p"
        with suppress(FileExistsError):
            Path(link).symlink_to(Path(folder[0]).name)
        argument = Argument("-I", link)
    if argument.name in _PATH_OPTIONS and argument.value:
        return Argument(argument.name, stable_path(argument.value, settings))
    return argument


def retarget(command: Command, wanted: list[str], shared_ptx: Sequence[Sequence[str]] = ()) -> Command:
    """Replaces the package's GPU targets by the wanted ones, keeping any special target that the file needs.

    Each group of `shared_ptx` is assembled from the PTX of its first target, so that the front end runs once for all.
    """
    asked = " ".join(value for name in ("-gencode", "-arch", "-code") for value in command.values(name))
    own = set(re.findall(r"(?:sm|compute|lto)_(\d+[af]?)", asked))
    special = sorted(name for name in own if not name.isdigit())
    names = [target.removesuffix("+PTX") for target in wanted]
    ptx = [target.removesuffix("+PTX") for target in wanted if target.endswith("+PTX")]
    if special and len(special) == len(own):
        # Written for those GPUs alone. If none is wanted it is still compiled, as the link needs its symbols.
        cubins = [_specialised(name, special) for name in names if _is_served(name, special)] or special
        ptx = [name for name in ptx if name in cubins]
    else:
        cubins = [cubin for name in names for cubin in _cubins_for(name, special)]
        cubins += _lowest_target_if_needed(own, names)
    front_ends = {name: first for first, *rest in shared_ptx if first in cubins for name in rest if name not in ptx}
    codes = [(front_ends.get(name, name), f"sm_{name}") for name in dict.fromkeys(cubins)]
    codes += [(name, f"compute_{name}") for name in ptx]
    flags = [word for name, code in codes for word in ("-gencode", f"arch=compute_{name},code={code}")]
    return command.without(*_TARGET_OPTIONS).plus(*flags)


def _cubins_for(name: str, special: list[str]) -> list[str]:
    """Returns the cubins that serve a wanted target.

    100a runs on 10.0 alone, so 10.3 still needs the plain one. No card but 9.0 runs 90, so there 90a is enough.
    """
    specialised = _specialised(name, special)
    return [specialised, name] if specialised.endswith("a") and name != "90" else [specialised]


def _lowest_target_if_needed(own: set[str], wanted: list[str]) -> list[str]:
    """Returns the file's own lowest target, if its GPUs would otherwise run the code of a lower one.

    A file that starts at 8.9 may compile to stubs for 8.0, which an 8.9 card would then run.
    """
    lowest = min((int(name.rstrip("af")) for name in own), default=0)
    numbers = [int(name.rstrip("af")) for name in wanted]
    is_needed = lowest not in numbers and any(number // 10 == lowest // 10 and number < lowest for number in numbers)
    return [str(lowest)] if is_needed and str(lowest) in own else []


def _specialised(name: str, special: list[str]) -> str:
    if not name.isdigit():
        return name
    if f"{name}a" in special:
        return f"{name}a"
    return f"{name}f" if _in_a_family(name, special) else name


def _is_served(name: str, special: list[str]) -> bool:
    number = name.rstrip("af")
    return f"{number}a" in special or _in_a_family(number, special)


def _in_a_family(number: str, special: list[str]) -> bool:
    """Returns whether a family covers a target. 100f covers 100 and 103: the same major, and no lower minor."""
    return any(name.endswith("f") and name[:-2] == number[:-1] and name[-2] <= number[-1] for name in special)
