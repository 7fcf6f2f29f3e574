"""Follows a source's `#include` lines with no compiler. It heeds no `#if`, so it finds too many files, if anything."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path, PurePosixPath

CXX_SUFFIXES = {".cc", ".cpp", ".cxx", ".cu"}  # of the files that a C++ compiler is given
CODE_SUFFIXES = CXX_SUFFIXES | {".c", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".tcc"}
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)', re.MULTILINE)


class IncludeGraph:
    """Files are named by their paths from the top of the source."""

    def __init__(self, root: Path) -> None:
        self._root = root
        paths = (Path(top, name) for top, _, names in os.walk(root) for name in names)
        self.files = sorted(
            str(path.relative_to(root)) for path in paths if path.suffix in CODE_SUFFIXES and path.is_file()
        )
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for file in self.files:
            self._by_name[PurePosixPath(file).name].append(file)
        self.code = cache(self._read_code)
        self._headers_of = cache(self._find_headers)

    def read_by(self, file: str) -> set[str]:
        """Returns the file, and all of the source's files that it includes, directly or not."""
        found = {file}
        to_follow = [file]
        while to_follow:
            new = self._headers_of(to_follow.pop()) - found
            found |= new
            to_follow += new
        return found

    def _read_code(self, file: str) -> str:
        """Returns a file's text without its comments."""
        return _COMMENT.sub(r"\1", (self._root / file).read_text("utf-8", "replace"))

    def _find_headers(self, file: str) -> set[str]:
        headers = set()
        for opening, name in _INCLUDE.findall(self.code(file)):
            candidates = self._by_name.get(PurePosixPath(name).name, [])
            beside = os.path.normpath(PurePosixPath(file).parent / name)
            if opening == '"' and beside in candidates:
                headers.add(beside)
            elif fitting := [path for path in candidates if f"/{path}".endswith(f"/{name}")]:
                # The build's -I flags are not known, so the nearest files stand for the one that they would pick.
                nearness = {path: len(PurePosixPath(os.path.commonpath([file, path])).parts) for path in fitting}
                headers |= {path for path in fitting if nearness[path] == max(nearness.values())}
        return headers
