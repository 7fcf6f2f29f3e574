"""Unity builds: many C++ files compiled as one, so that torch's headers are parsed once.

A compile leaves only a placeholder that holds its command. The link, which alone knows the files of one extension,
compiles them. A placeholder is not an object file, so nothing else can use it by mistake.
"""

import hashlib
import json
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from .arguments import CXX_SUFFIXES, OUTPUT_FLAGS, Argument, Command
from .compiling import compile_object, label_of, pretend
from .flags import stable_path
from .object_files import write_whole
from .state import Entry, Journal, Settings

_MAGIC = b"!wheelyard placeholder\n"


@dataclass(frozen=True)
class _Deferred:
    placeholder: str  # absolute
    source: str  # absolute
    folder: str
    flags: Command


class CompileError(Exception):
    pass


def may_defer(command: Command, settings: Settings) -> bool:
    """Only the package's own files wait: a file that setup.py writes to try a flag needs its answer now."""
    source = command.sources[0]
    if not settings.unity or command.is_cuda or not source.endswith(CXX_SUFFIXES):
        return False
    return label_of(source, settings) in settings.original_files()


def defer(command: Command, settings: Settings) -> None:
    assert command.output
    # Any other word that looks like an input stays, as it may be the value of an option that we do not know.
    flags = command.using(argument for argument in command.arguments if argument != Argument("", command.sources[0]))
    flags = flags.without(*OUTPUT_FLAGS)
    source = os.path.abspath(command.sources[0])  # noqa: PTH100 (links must stay unresolved)
    fields = {"source": source, "folder": str(Path.cwd()), "tool": flags.tool, "words": flags.words()}
    pretend(command, _MAGIC + json.dumps(fields).encode())
    Journal(settings.state).add(Entry("deferred", label_of(source, settings), [os.path.realpath(command.output)]))


def with_real_objects(link: Command, settings: Settings) -> Command:
    """The link command with its placeholders compiled."""
    groups = defaultdict(list)
    for deferred in filter(None, map(_read_placeholder, link.inputs)):
        groups[deferred.folder, deferred.flags].append(deferred)
    replacements: dict[str, list[str]] = {}
    for (folder, _), files in groups.items():
        files.sort(key=lambda file: file.source)
        units = [files[start :: settings.unity] for start in range(min(settings.unity, len(files)))]
        with chdir(folder), ThreadPoolExecutor(settings.cores) as pool:
            built = list(pool.map(lambda unit: _build_unit(unit, settings), units))
        for unit, objects in zip(units, built, strict=True):
            replacements |= {file.placeholder: [] for file in unit} | {unit[0].placeholder: objects}
    arguments = []
    for argument in link.arguments:
        objects_for = replacements.get(os.path.realpath(argument.value or "")) if not argument.name else None
        arguments += [argument] if objects_for is None else [Argument("", path) for path in objects_for]
    return link.using(arguments)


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
            # Reworded, so that a clash which only unity causes is never reported as the build's first error.
            first = next((line for line in str(error).splitlines() if "error" in line), "").replace("error: ", "")
            Journal(settings.state).note(
                f"{label} do not compile as one unit, so they were built file by file: {first}"
            )
    with ThreadPoolExecutor(settings.cores) as pool:
        return list(
            pool.map(lambda file: _compile(file.source, label_of(file.source, settings), [file], settings), files)
        )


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
