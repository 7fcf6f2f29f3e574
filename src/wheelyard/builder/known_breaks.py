"""Recognises the breaks in known_breaks.toml, and applies their fixes to a build's own copy of the source."""

import codecs
import re
import tomllib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from wheelyard.sources.includes import CODE_SUFFIXES, CXX_SUFFIXES

# A name, or a stretch in which a name is not the source's own: a comment, a literal, an include or a member.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'|#\s*include[^\n]*"""
    r"|(?:(?<!\.)\.|(?<!-)->|\b(?:std|at|torch)::)\s*\w+|\w+",
    re.DOTALL | re.ASCII,
)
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
    rename: Mapping[str, str] = field(default_factory=dict)
    include: str | None = None
    cuda_prelude: str = ""
    nvcc_flags: Sequence[str] = ()
    build_requires: Sequence[str] = ()

    @property
    def has_fix(self) -> bool:
        return bool(self.replace or self.rename or self.include or self.nvcc_flags or self.build_requires)

    @property
    def advice(self) -> str:
        return f"The cause is that {self.cause}. The fix is to {self.edit}"

    @property
    def note(self) -> str:
        return f"{self.cause}, so our copy of the source was fixed: we {self.edit}"

    def fix(self, root: Path, files: Iterable[str]) -> bool:
        """Edits the tree. Returns False if there was nothing to do, so that another try would fail in the same way."""
        paths = [root / name for name in files if Path(name).suffix in CODE_SUFFIXES and not (root / name).is_symlink()]
        if self.replace or self.rename:
            edited = [path for path in paths if self._edit(path)]
            if not edited:
                return False
        for path in paths:
            prelude = self.cuda_prelude if path.suffix == ".cu" else ""
            if self.include and path.suffix in ({".cu"} if self.include.startswith("thrust/") else CXX_SUFFIXES):
                prelude += f"#include <{self.include}>\n"
            if prelude:
                path.write_bytes(f"{prelude}#line 1\n".encode() + path.read_bytes().removeprefix(codecs.BOM_UTF8))
        return True

    def _edit(self, path: Path) -> bool:
        code = original = path.read_bytes().decode("latin-1")  # which keeps every byte
        for pattern, replacement in self.replace:
            code = re.sub(pattern, replacement, code)
        if self.rename:
            code = _TOKEN.sub(lambda token: self.rename.get(token[0], token[0]), code)
        if code != original:
            path.write_bytes(code.encode("latin-1"))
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
            found.append(_missing(header))
    return found


def breaks_noted_in(notes: Container[str]) -> list[Break]:
    """Returns the breaks that were fixed for the wheel that has these notes."""
    return [known for known in (*_listed_breaks(), *map(_missing, _table()["headers"])) if known.note in notes]


def _missing(header: str) -> Break:
    return Break(f"other headers no longer include <{header}>", f"include <{header}>", include=header)


def _listed_breaks() -> list[Break]:
    return [Break(**entry) for entry in _table()["break"]]


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "known_breaks.toml").read_text("utf-8"))
