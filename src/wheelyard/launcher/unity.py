"""Unity builds: many C++ files compiled as one, so that torch's headers are parsed once.

A compile leaves only a placeholder that holds its command. The link, which alone knows the files of one extension,
compiles them. A placeholder is not an object file, so nothing else can use it by mistake.
"""

import hashlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .arguments import CXX_SUFFIXES, OUTPUT_FLAGS, Argument, Command
from .compiling import compile_object, label_of, pretend
from .flags import stable_path
from .object_files import write_whole
from .state import Entry, Journal, Settings

_MAGIC = b"!wheelyard placeholder\n"
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Deferred:
    placeholder: str  # absolute
    source: str  # absolute
    folder: str
    flags: Command


class CompileError(Exception):
    pass


def may_defer(command: Command, settings: Settings) -> bool:
    """Returns whether a compile may wait for the link.

    Only the package's own files wait: a file that setup.py writes to try a flag needs its answer now.
    """
    source = command.sources[0]
    if not settings.unity or command.is_cuda or not source.endswith(CXX_SUFFIXES):
        return False
    return label_of(source, settings) in settings.original_files()


def defer(command: Command, settings: Settings) -> None:
    assert command.output
    # Any other word that looks like an input stays, as it may be the value of an option that we do not know.
    flags = command.without_argument(Argument("", command.sources[0])).without(*OUTPUT_FLAGS)
    source = os.path.abspath(command.sources[0])  # noqa: PTH100 (links must stay unresolved)
    fields = {"source": source, "folder": str(Path.cwd()), "tool": flags.tool, "words": flags.words()}
    pretend(command, _MAGIC + json.dumps(fields).encode())
    Journal(settings.state).add(Entry("deferred", label_of(source, settings), [os.path.realpath(command.output)]))


def with_real_objects(link: Command, settings: Settings) -> Command:
    """Compiles the placeholders among a link's inputs, and returns the link with the objects in their place."""
    groups = defaultdict(list)
    for path in link.inputs:
        if deferred := _read_placeholder(path):
            groups[deferred.folder, deferred.flags].append(deferred)
    replacements: dict[str, list[str]] = {}
    for (folder, _), files in groups.items():
        files.sort(key=lambda file: file.source)
        units = [files[start :: settings.unity] for start in range(min(settings.unity, len(files)))]
        with chdir(folder):
            built = _in_parallel(lambda unit: _build_unit(unit, settings), units, settings)
        for unit, objects in zip(units, built, strict=True):
            # The unit's objects take the place of its first placeholder, and its other placeholders go.
            replacements |= {file.placeholder: [] for file in unit}
            replacements[unit[0].placeholder] = objects
    return link.using(replaced for argument in link.arguments for replaced in _replaced(argument, replacements))


def _replaced(argument: Argument, replacements: dict[str, list[str]]) -> list[Argument]:
    if argument.name:
        return [argument]
    objects = replacements.get(os.path.realpath(argument.value or ""))
    return [argument] if objects is None else [Argument("", path) for path in objects]


def _read_placeholder(path: str) -> _Deferred | None:
    if not path.endswith(".o") or not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            return None
        fields = json.load(file)
    flags = Command.parse(fields["tool"], fields["words"])
    return _Deferred(os.path.realpath(path), fields["source"], fields["folder"], flags)


def _build_unit(files: list[_Deferred], settings: Settings) -> list[str]:
    if len(files) > 1:
        label = f"{label_of(files[0].source, settings)} and {len(files) - 1} more"
        try:
            return [_compile(_write_unit(files, settings), label, files, settings)]
        except CompileError as error:
            first_error = next((line for line in str(error).splitlines() if "error" in line), "")
            # Reworded, so that a clash which only unity causes is never reported as the build's first error.
            clash = first_error.replace("error: ", "")
            Journal(settings.state).note(
                f"{label} do not compile as one unit, so they were built file by file: {clash}"
            )

    def compile_alone(file: _Deferred) -> str:
        return _compile(file.source, label_of(file.source, settings), [file], settings)

    return _in_parallel(compile_alone, files, settings)


def _in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item], settings: Settings) -> list[_Result]:
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and only a link needs it

    with ThreadPoolExecutor(settings.cores) as pool:
        return list(pool.map(work, items))


def _write_unit(files: list[_Deferred], settings: Settings) -> str:
    folder = Path(settings.workspace, "units")
    text = "".join(f'#include "{os.path.relpath(file.source, folder)}"\n' for file in files)
    unit = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.cpp"
    write_whole(unit, text.encode())
    return str(unit)


def _compile(source: str, label: str, files: list[_Deferred], settings: Settings) -> str:
    output = f"{files[0].placeholder}.{os.getpid()}.o"
    command = files[0].flags.plus(stable_path(source, settings), "-o", stable_path(output, settings))
    status, messages = compile_object(command, label, [file.placeholder for file in files], settings)
    if status:
        raise CompileError(messages.decode(errors="replace"))
    sys.stderr.buffer.write(messages)
    return output
