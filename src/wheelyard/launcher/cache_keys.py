"""Computes an object's cache key: a digest of what the compiler is going to see.

A stale object is the worst fault that we can have. So the key holds:
- the toolchain, the variables that reach it, and every flag that can change code;
- the preprocessed text of the host pass and of each GPU target's pass, and each file that they read;
- torch's version, if one of those files is torch's.

A flag that only steers the preprocessor counts through the text, so a file that sees none of torch has one key for all.
The key is a prediction, so an object is kept only if its compile read nothing that the key did not foresee.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from . import object_files
from .arguments import OUTPUT_FLAGS, Argument, Command
from .flags import OLD_ABI, stable_path
from .reads import Reads, kind_of, shortened_paths, stable_paths, tracing
from .state import Entry, Journal, Settings
from .supervisor import compiler_words, run_watched

# Raise this when the same key could stand for another object.
_REVISION = 2
# nvcc.profile appends to these, so they reach nvcc's own tools.
NVCC_VARIABLES = ("CUDAFE_FLAGS", "INCLUDES", "NVVM_FLAGS", "OCG_FLAGS", "PTXAS_FLAGS", "SYSTEM_INCLUDES")
_PREPROCESSOR_FLAGS = ("-I", "-D", "-U", "-isystem", "-idirafter", "-iquote", "-include", "-imacros")
# These read or write files that the preprocessor does not see, also when nvcc passes them on.
_UNCACHEABLE_FLAG = re.compile(
    r"(?:^|[\s,'\"=])(?:-B(?!symbolic)|-M|@|--?(?:specs|prefix|wrapper|keep|save-temps|coverage|aux-info|time\b)"
    r"|-f(?:plugin|profile-|auto-profile|branch-prob|test-coverage|dump-|stack-usage|callgraph-info|module|opt-info)"
    r"|--?fdevice-time-trace|-gsplit-dwarf|-Wa,-[aI]|--?(?:optf|options-file|apply-controls|libdevice-dir|ldir))"
)
# After these, gcc defines macros such as __AVX2__ when it compiles, but not when it only preprocesses.
_CHANGES_MACROS = re.compile(rb"#\s*pragma\s+GCC\s+(?:target|optimize)")
_IGNORED_FOLDER = re.compile(r'^ignoring nonexistent directory "(.+)"$', re.MULTILINE)
_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)".*')
_TOOLCHAIN_FILE = re.compile(rb"(\.\./)*(toolchain|cuda/(bin|include))/")
_GENERATED_SOURCE = re.compile(r'"[^"]*\.cudafe1\.cpp"')


@dataclass(frozen=True)
class Preprocessed:
    key: str
    sees_torch: bool
    own_text: str  # a digest of the text that is not from the toolchain's headers; empty if it sees torch
    files: dict[str, str]  # the source and its headers, each with its digest
    # Where a file would hide one of those, or change the answer of a __has_include; each with what is there now.
    lookups: dict[str, str]

    def is_current(self) -> bool:
        """Returns whether the preprocessor would still read the same files, with the same content."""
        with suppress(OSError):
            is_same = all(_digest_of_file(name) == known for name, known in self.files.items())
            return is_same and all(kind_of(path) == kind for path, kind in self.lookups.items())
        return False

    def unforeseen(self, reads: Reads, settings: Settings) -> list[str]:
        """Returns the paths that a compile read or looked for, and that the key does not cover."""
        read = stable_paths(reads.headers | reads.others, settings) - self.files.keys()
        looked_for = stable_paths(shortened_paths(reads.absent), settings) - self.lookups.keys()
        return sorted(read | looked_for)


def preprocess(command: Command, env: Mapping[str, str], settings: Settings) -> Preprocessed | None:
    """Runs the preprocessor to find the object's key.

    Returns None if the object cannot be cached, or the source has an error that the compiler will report.

    The result is kept, so that the next Python need not run the preprocessor again. For a CUDA file that sees none of
    torch, it is kept as an object, and so also serves each other torch that passes the same flags.
    """
    command = command.without(*OUTPUT_FLAGS)
    if _UNCACHEABLE_FLAG.search(" ".join(command.without(*_PREPROCESSOR_FLAGS, "").words())):
        return None
    key = digest_of([_REVISION, settings.toolchain, settings.source, _stable_env(env), command.tool, command.words()])
    name = f"preprocessed/{digest_of([key, settings.torch])}"
    journal = Journal(settings.state)
    for found in object_files.find_all(key, settings.object_paths(key)):
        if (earlier := _if_current(found.code)) and not earlier.sees_torch:
            journal.add(Entry("preprocessed", sees_torch=False, object_file=found.path.name))
            return earlier
    for path in settings.cache_paths(name):
        with suppress(OSError):
            if earlier := _if_current(path.read_bytes()):
                return earlier
    if preprocessed := _run_preprocessor(command, env, settings):
        content = json.dumps(asdict(preprocessed)).encode()
        if command.is_cuda and not preprocessed.sees_torch:
            saved = object_files.save(settings.outbox / "compiled", key, content, b"", cpu_seconds=0)
            journal.add(Entry("preprocessed", sees_torch=False, object_file=saved.name))
        else:
            object_files.write_whole(settings.outbox / name, content)
    return preprocessed


def _if_current(content: bytes) -> Preprocessed | None:
    with suppress(ValueError, TypeError):
        earlier = Preprocessed(**json.loads(content))
        return earlier if earlier.is_current() else None
    return None


def _run_preprocessor(command: Command, env: Mapping[str, str], settings: Settings) -> Preprocessed | None:
    texts = []
    ignored_folders: set[str] = set()
    is_text_enough = not settings.debug  # debug information holds macros, which the preprocessed text lacks
    with tracing(env, settings) as trace:
        text_file = Path(trace.folder, "text")
        output_flags = shlex.join(["-E", "-v", "-fno-working-directory", "-o", str(text_file)])
        for step in _host_compiler_steps(command, env, settings):
            status, messages = run_watched(["/bin/sh", "-c", f"{step} {output_flags}"], trace.env, settings)
            if status:
                return None
            text = text_file.read_bytes()
            texts.append(_with_stable_line_markers(text, settings))
            if _CHANGES_MACROS.search(text):
                is_text_enough = False
            ignored_folders.update(_IGNORED_FOLDER.findall(os.fsdecode(messages)))
        reads = trace.reads()
    precompiled = shortened_paths(f"{path}.gch" for path in reads.headers | reads.absent)
    # A compile takes a precompiled header in place of the one that the text shows.
    if not reads.headers or any(path.endswith(".gch") and kind_of(path) for path in precompiled):
        return None
    try:
        files = {path: _digest_of_file(path) for path in sorted(stable_paths(reads.headers, settings))}
    except OSError:
        return None
    looked_for = sorted(stable_paths(shortened_paths(reads.absent) | precompiled | ignored_folders, settings))
    lookups = {path: kind_of(path) for path in looked_for}
    sees_torch = _sees_torch(files, settings)
    flags = _flags_that_change_code(command) if is_text_enough else [command.words(), _stable_env(env), files, lookups]
    torch = settings.torch if sees_torch else None
    variables = [env.get(name) for name in NVCC_VARIABLES]
    text_digests = list(map(digest, texts))
    key = digest_of(
        [_REVISION, settings.toolchain, torch, command.tool, flags, variables, text_digests, sorted(files.values())]
    )
    return Preprocessed(key, sees_torch, "" if sees_torch else _digest_of_own_text(texts), files, lookups)


def _digest_of_own_text(texts: Iterable[bytes]) -> str:
    words: list[bytes] = []
    for text in texts:
        _, *parts = _LINE_MARKER.split(b"\n" + text)
        for file, part in zip(parts[::2], parts[1::2], strict=True):
            if not _TOOLCHAIN_FILE.match(file):
                words += part.split()
    return digest(b" ".join(words))


def _stable_env(env: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted((name, value) for name, value in env.items() if name not in {"PATH", "TMPDIR"})


def _sees_torch(files: Mapping[str, str], settings: Settings) -> bool:
    torch_folder = os.path.realpath(f"{settings.workspace}/site/torch") + "/"
    return any(os.path.realpath(folder).startswith(torch_folder) for folder in {Path(path).parent for path in files})


def _host_compiler_steps(command: Command, env: Mapping[str, str], settings: Settings) -> list[str]:
    """Returns shell commands, without their output options, that between them read all that the compile will read."""
    workspace = stable_path(settings.workspace, settings)
    words = compiler_words(command, workspace, settings)
    if not command.is_cuda:
        return [shlex.join(words)]
    status, listing = run_watched([*words, "--dryrun"], env, settings)
    if status:
        return []
    lines = re.findall(r'^#\$ (.*) -o "[^"]*" *$', os.fsdecode(listing), re.MULTILINE)
    stub = shlex.quote(f"{workspace}/launcher/nvcc_stub.cpp")
    return [_GENERATED_SOURCE.sub(lambda _: stub, line) for line in lines if " -E " in line or " -c " in line]


def _flags_that_change_code(command: Command) -> list[str]:
    flags = command.without(*_PREPROCESSOR_FLAGS).words()
    if Argument("-D", OLD_ABI) in command.arguments:
        flags.append(OLD_ABI)
    return flags


def _with_stable_line_markers(text: bytes, settings: Settings) -> bytes:
    """Replaces the real paths by which gcc names its own headers, as those differ between machines."""
    for real, alias in settings.aliases:
        escaped = os.fsencode(real).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        if escaped in text:
            text = re.sub(rb'\n(# \d+ ")' + re.escape(escaped), rb"\n\1" + alias.encode(), text)
    return text


def _digest_of_file(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return digest(file.read())


def digest_of(value: object) -> str:
    return digest(json.dumps(value).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
