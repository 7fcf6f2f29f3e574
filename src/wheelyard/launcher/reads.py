"""The files that a compiler really read, and those that it looked for in vain. reads.c lists them as it runs."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

from .flags import stable_path
from .state import Settings

LIBRARY_FOLDER, LIBRARY = "lib/wheelyard", "libreads.so"  # in the toolchain
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")


@dataclass
class Reads:
    headers: set[str] = field(default_factory=set)  # what the preprocessor read, with the source
    absent: set[str] = field(default_factory=set)  # where it looked in vain
    others: set[str] = field(default_factory=set)  # what other programs read, such as the assembler


@dataclass(frozen=True)
class Trace:
    """One run of a compiler, with a temporary folder of its own."""

    folder: str
    env: Mapping[str, str]
    settings: Settings

    def reads(self) -> Reads:
        """Returns what was read, less the compiler's own and temporary files. It is empty if the list was lost."""
        try:
            with open(self.env["WHEELYARD_READS"], "rb") as file:
                entries = set(os.fsdecode(file.read()).split("\0")[:-1])
        except FileNotFoundError:
            return Reads()
        compilers = (os.path.realpath(f"{self.settings.workspace}/{name}") + "/" for name in ("toolchain", "cuda/nvvm"))
        own_parts = (*_SYSTEM_FOLDERS, *compilers)
        reads = Reads()
        for entry in entries:
            was_opened, by_preprocessor, path = entry[0] == "+", entry[1] == "p", entry[2:]
            if path.startswith(self.folder) or (by_preprocessor and path == "/dev/urandom"):
                continue
            if by_preprocessor:
                if was_opened and not os.path.isdir(path):  # a folder may have a header's name
                    reads.headers.add(path)
                else:
                    reads.absent.add(path)
            elif was_opened and not os.path.realpath(path).startswith(own_parts):
                reads.others.add(path)
        return reads


@contextmanager
def tracing(env: Mapping[str, str], settings: Settings) -> Iterator[Trace]:
    with tempfile.TemporaryDirectory(dir=f"{settings.workspace}/tmp") as folder:
        listing = f"{folder}/reads"
        open(listing, "xb").close()
        # By its bare name, as the loader splits LD_PRELOAD at spaces.
        library = {"LD_LIBRARY_PATH": f"{settings.workspace}/toolchain/{LIBRARY_FOLDER}", "LD_PRELOAD": LIBRARY}
        yield Trace(folder, {**env, **library, "TMPDIR": folder, "WHEELYARD_READS": listing}, settings)


def stable_paths(paths: Iterable[str], settings: Settings) -> set[str]:
    stable_folder = cache(partial(stable_path, settings=settings))
    return {os.path.join(stable_folder(folder), name) for folder, name in map(os.path.split, paths)}


def shortened_paths(absent: Iterable[str]) -> set[str]:
    """Cuts each path after its first part that is not a folder. Thousands of lookups share a few such paths."""
    is_folder = cache(os.path.isdir)
    short = set()
    for path in absent:
        while (parent := os.path.dirname(path)) and not is_folder(parent):
            path = parent
        short.add(path)
    return short


def kind_of(path: str) -> str:
    """Returns what lies at a path where the preprocessor found no header: "folder", "file", or "" for nothing."""
    if not os.access(path, os.F_OK):  # by far the usual answer, and quicker than a failing stat
        return ""
    if os.path.isdir(path):
        return "folder"
    return "file" if os.access(path, os.R_OK) else ""
