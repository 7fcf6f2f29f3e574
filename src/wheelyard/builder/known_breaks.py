"""Recognises the breaks in known_breaks.toml, and applies their fixes to a build's own copy of the source."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from wheelyard.sources.includes import CODE_SUFFIXES

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".cu")
_NEEDS_NVCC = ("thrust/", "cuda/")
_LONGEST_LINE = 2000
# As gcc and nvcc say that they do not know a name.
_UNKNOWN_NAME = [
    re.compile(pattern)
    for pattern in (
        r"error: '(?P<name>[\w:]+)' (?:was not declared|has not been declared|does not name a)",
        r"error: '(?P<name>\w+)' (?:is not a member of|in namespace) '(?P<namespace>\w+)'",
        r'error: namespace "(?P<namespace>\w+)" has no member (?:class )?"(?P<name>\w+)"',
        r'error: identifier "(?P<name>\w+)" is undefined',
    )
]


@dataclass(frozen=True)
class Break:
    cause: str
    edit: str
    errors: Sequence[str] = ()
    replace: Sequence[Sequence[str]] = ()
    include: str | None = None
    nvcc_flags: Sequence[str] = ()
    build_requires: Sequence[str] = ()

    @property
    def has_fix(self) -> bool:
        return bool(self.replace or self.include or self.nvcc_flags or self.build_requires)

    @property
    def advice(self) -> str:
        return f"The cause is that {self.cause}. The fix is to {self.edit}"

    @property
    def note(self) -> str:
        return f"{self.cause}, so our copy of the source was fixed: we {self.edit}"

    def fix(self, root: Path, files: Iterable[str]) -> bool:
        """Edits the tree. Returns False if there was nothing to do, so that another try would fail in the same way."""
        paths = [root / name for name in files if Path(name).suffix in CODE_SUFFIXES and not (root / name).is_symlink()]
        replaced = [self._replace_in(path) for path in paths if self.replace]
        if self.replace and not any(replaced):
            return False
        if self.include:
            suffixes = ".cu" if self.include.startswith(_NEEDS_NVCC) else _CXX_SUFFIXES
            for path in (path for path in paths if path.name.endswith(suffixes)):
                code = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
                path.write_bytes(f"#include <{self.include}>\n#line 1\n".encode() + code)
        return True

    def _replace_in(self, path: Path) -> bool:
        code = original = path.read_bytes()
        for pattern, replacement in self.replace:
            code = re.sub(pattern.encode(), replacement.encode(), code)
        if code != original:
            path.write_bytes(code)
        return code != original


def breaks_in(output: str) -> list[Break]:
    """Returns the known breaks that a build's output shows."""
    lines = (line[:_LONGEST_LINE] for line in output.splitlines())
    errors = "\n".join(line for line in lines if not re.search(r"\b(warning|note)\b[^:]*: ", line))
    found = [known for known in _listed_breaks() if any(re.search(pattern, errors) for pattern in known.errors)]
    matches = (match.groupdict() for pattern in _UNKNOWN_NAME for match in pattern.finditer(errors))
    names = {"::".join(filter(None, [match.get("namespace"), match["name"]])) for match in matches}
    for header, declared in _table()["headers"].items():
        if any(re.fullmatch(declared, name) for name in names):
            found.append(Break(f"other headers no longer include <{header}>", f"include <{header}>", include=header))
    return found


def _listed_breaks() -> list[Break]:
    return [Break(**entry) for entry in _table()["break"]]


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "known_breaks.toml").read_text("utf-8"))
