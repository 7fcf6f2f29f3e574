"""An object's key: a digest of what the compiler really saw.

A stale object is the worst fault that we can have. So the key holds:
- the toolchain, the variables that reach it, and every flag that can change code;
- the preprocessed text of the host pass and of each GPU target's pass, and each file that they read;
- torch's version, if one of those files is torch's.

A flag that only steers the preprocessor counts through the text, so a file that sees none of torch has one key for all.
"""

import hashlib
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from .arguments import OUTPUT_FLAGS, Argument, Command
from .flags import OLD_ABI, stable_path
from .object_files import write_whole
from .state import Settings
from .supervisor import compiler_words, run_watched

# Raise this when the same key could stand for another object.
_REVISION = 1
# nvcc.profile appends to these, so they reach nvcc's own tools.
NVCC_VARIABLES = ("CUDAFE_FLAGS", "INCLUDES", "NVVM_FLAGS", "OCG_FLAGS", "PTXAS_FLAGS", "SYSTEM_INCLUDES")
_PREPROCESSOR_FLAGS = ("-I", "-D", "-U", "-isystem", "-idirafter", "-iquote", "-include", "-imacros")
# These read or write files that the preprocessor does not see, also when nvcc passes them on.
_UNCACHEABLE_FLAG = re.compile(
    r"(?:^|[\s,'\"=])(?:-B(?!symbolic)|-M|@|--?(?:specs|prefix|wrapper|keep|save-temps|coverage|aux-info|time\b)"
    r"|-f(?:plugin|profile-|auto-profile|branch-prob|test-coverage|dump-|stack-usage|callgraph-info|module|opt-info)"
    r"|--?fdevice-time-trace|-gsplit-dwarf|-Wa,-[aI]|--?(?:optf|options-file|apply-controls|libdevice-dir|ldir))"
)
_ASSEMBLER_INCLUDE = re.compile(rb'\.inc(?:bin\b|lude\s*\\")')
_HEADER_NAME = re.compile(rb'[<"]([\w./+-]+)[>"]')
_DIRECTIVE = re.compile(rb"#(?:.*\\\r?\n)*.*")


@dataclass(frozen=True)
class Preprocessed:
    key: str
    sees_torch: bool
    files: dict[str, str]  # the source and its headers, each with its digest
    # Where a header could appear that would hide one of those, or change the answer of a __has_include.
    folders: list[str]  # that are searched for every header
    names: list[str]  # that the files mention
    neighbours: list[str]  # the same names, beside the file that mentions each
    existing: str  # a digest of which of all those paths exist

    def is_current(self) -> bool:
        """Whether the preprocessor would read the same files, with the same content."""
        with suppress(OSError):
            return (
                all(_digest(Path(name).read_bytes()) == digest for name, digest in self.files.items())
                and _existing(self.folders, self.names, self.neighbours) == self.existing
            )
        return False


def preprocess(command: Command, env: Mapping[str, str], settings: Settings) -> Preprocessed | None:
    """None if the object cannot be cached, or the source has an error that the compiler will report.

    The result is kept, so that the next Python of this source and torch need not run the preprocessor again.
    """
    command = command.without(*OUTPUT_FLAGS)
    if _UNCACHEABLE_FLAG.search(" ".join(command.without(*_PREPROCESSOR_FLAGS, "").words())):
        return None
    lasting = {name: value for name, value in env.items() if name not in {"PATH", "TMPDIR"}}
    world = [_REVISION, settings.toolchain, settings.torch, settings.source, sorted(lasting.items())]
    kept = Path(settings.cache, "preprocessed", _digest_of([*world, command.tool, command.words()]))
    with suppress(OSError, ValueError, TypeError):
        if (earlier := Preprocessed(**json.loads(kept.read_bytes()))).is_current():
            return earlier
    if found := _run_preprocessor(command, env, settings):
        write_whole(kept, json.dumps(asdict(found)).encode())
    return found


def _run_preprocessor(command: Command, env: Mapping[str, str], settings: Settings) -> Preprocessed | None:
    texts, paths, folders = [], set[str](), set[str]()
    with tempfile.TemporaryDirectory(dir=env["TMPDIR"]) as scratch:
        text_file, depfile = Path(scratch, "text"), Path(scratch, "depfile")
        ours = ["-E", "-v", "-fno-working-directory", "-MD", "-MF", str(depfile), "-MT", "x", "-o", str(text_file)]
        for step in _host_compiler_steps(command, env, settings):
            status, messages = run_watched(["/bin/sh", "-c", f"{step} {shlex.join(ours)}"], env, settings)
            if status or _ASSEMBLER_INCLUDE.search(text := text_file.read_bytes()):
                return None
            texts.append(_digest(_with_stable_line_markers(text, settings)))
            paths.update(_files_in(depfile))
            folders.update(_search_folders(messages))
    try:
        contents = {stable_path(path, settings): Path(path).read_bytes() for path in sorted(paths)}
    except OSError:
        return None
    if not (texts and contents):
        return None
    files = {path: _digest(content) for path, content in contents.items()}
    torch_folder = os.path.realpath(f"{settings.workspace}/site/torch") + "/"
    sees_torch = any(
        os.path.realpath(folder).startswith(torch_folder) for folder in {Path(path).parent for path in files}
    )
    key = _digest_of([
        _REVISION,
        settings.toolchain,
        settings.torch if sees_torch else None,
        command.tool,
        _flags_that_change_code(command, settings),
        [env.get(name) for name in NVCC_VARIABLES],
        texts,
        sorted(files.values()),
    ])  # fmt: skip
    searched = sorted({stable_path(folder, settings) for folder in folders})
    names, neighbours = _mentioned_headers(contents, searched)
    return Preprocessed(key, sees_torch, files, searched, names, neighbours, _existing(searched, names, neighbours))


def _host_compiler_steps(command: Command, env: Mapping[str, str], settings: Settings) -> list[str]:
    """Shell commands, without their output options, that between them read all that the compile will read."""
    words = compiler_words(command, stable_path(settings.workspace, settings), settings)
    if not command.is_cuda:
        return [shlex.join(words)]
    status, listing = run_watched([*words, "--dryrun"], env, settings)
    lines = re.findall(r'^#\$ (.*) -o "[^"]*" *$', os.fsdecode(listing), re.MULTILINE) if status == 0 else []
    # A C++ file that is given to nvcc has no step of its own for preprocessing.
    return [line for line in lines if " -E " in line] or [line for line in lines if " -c " in line]


def _flags_that_change_code(command: Command, settings: Settings) -> list[str]:
    if settings.debug:  # debug information can hold macros and folders
        return command.words()
    abi = [OLD_ABI] if Argument("-D", OLD_ABI) in command.arguments else []
    return [*command.without(*_PREPROCESSOR_FLAGS).words(), *abi]


def _with_stable_line_markers(text: bytes, settings: Settings) -> bytes:
    """gcc names its own headers by their real paths, which differ between machines."""
    for real, alias in settings.aliases:
        escaped = os.fsencode(real).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        if escaped in text:
            text = re.sub(rb'\n(# \d+ ")' + re.escape(escaped), rb"\n\1" + alias.encode(), text)
    return text


def _files_in(depfile: Path) -> list[str]:
    rule = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").removeprefix("x:")
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in re.findall(r"(?:\\ |\S)+", rule)]


def _search_folders(messages: bytes) -> list[str]:
    """From what gcc says with -v. One that does not exist yet counts too."""
    text = os.fsdecode(messages)
    listed = text.partition("search starts here:")[2].partition("End of search list.")[0]
    ignored = re.findall(r'^ignoring \w+ directory "(.+)"$', text, re.MULTILINE)
    return [*re.findall(r"^ (.+)$", listed, re.MULTILINE), *ignored]


def _mentioned_headers(contents: Mapping[str, bytes], folders: Iterable[str]) -> tuple[list[str], list[str]]:
    """More than were included: whatever a directive quotes, and whatever was found in a searched folder."""
    prefixes = [f"{folder.rstrip('/')}/" for folder in folders]
    names = {path.removeprefix(prefix) for path in contents for prefix in prefixes if path.startswith(prefix)}
    neighbours = set(names)  # -include looks in the working folder first
    for path, content in contents.items():
        mentioned = set(map(os.fsdecode, _HEADER_NAME.findall(b"\n".join(_DIRECTIVE.findall(content)))))
        names |= mentioned
        neighbours |= {f"{os.path.dirname(path) or '.'}/{name}" for name in mentioned}  # noqa: PTH120 (speed)
    return sorted(names), sorted(neighbours)


def _existing(folders: list[str], names: list[str], neighbours: list[str]) -> str:
    paths = [*(f"{folder}/{name}" for folder in folders for name in names), *neighbours]
    return _digest(bytes(os.access(path, os.F_OK) for path in paths))


def _digest_of(value: object) -> str:
    return _digest(json.dumps(value).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
