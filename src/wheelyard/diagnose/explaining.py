"""Finds the cause of a failure in its log, in one pass and bounded memory. A wrong cause is worse than none."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from wheelyard.diagnose.causes import START_OF_NAME, Cause, Phrase, Sign, causes, signs
from wheelyard.model.axes import parse_cuda

MAX_LINE = 600
_OVERLAP = 4000
COLOUR = re.compile(r"\x1b\[[0-9;?]{0,24}[A-Za-z]")
# The same, after pasting has dropped the escape character.
_PASTED_COLOUR = re.compile(r"\[(?:[0-9][0-9;]{0,12}m|\?25[lh])")
# Docker's and CI's prefixes also show where the line breaks were, in a log that has lost them.
_STAMP = re.compile(r"#\d{1,4}+ \d{1,6}+\.\d++|2\d{3}-\d\d-\d\dT[\d:.]{8,20}+Z")
# Other timestamps, ranks and workers, and the frames that pip and uv draw.
_PREFIX = re.compile(
    r"\n(?:[ \t│├╰─▶>\u00d7]++|#\d++ |\d++\.\d++(?=\s)|\[?\d{4}-\d\d-\d\d[T ][\d:.,]++Z?\]?"
    r"|\[\d\d:\d\d:\d\d\]|\[rank\d++\]:|\(\w++ pid=\d++\)){1,12}+"
)
_SEVERITY = re.compile(r"(?P<warning>[Ww]arning\b|\bWARN(?:ING)?\b|\[W\])|[Ee]rror: |ERROR\b|FAILED|Traceback")
_COMPILING = re.compile(
    r"\[ *\d+(?:/\d+|%)\] .{0,200}?(?:Building|nvcc|[cg]\+\+|gcc)|ptxas info|running build_ext"
    r"|FAILED: \S{1,400}\.o|ninja: "
    r"|Building wheel for \S+ \([\w.]+\)(?: \.\.\.(?! (?:done|error))|: (?:started|still running))"
    r"|Building wheels for collected packages|\bBuilding [\w.-]+ ?(?:==|@)"
)
_COMPILE_IS_OVER = re.compile(r"\.\.\. done|Successfully built|Built |status 'done'|\n\$ ")
_FAILURE = re.compile(
    r"\b\w*[Ee]rror: |\bERROR: (?!pip's dependency resolver)|FAILED|\.\.\. error|Failed to build|Error \d"
)
_SUCCESS = re.compile(r"Successfully installed|Installed \d+ packages? in|Finished processing dependencies for")
_TORCH = re.compile(
    rf"{START_OF_NAME.pattern}(?:py)?torch(?:\.__version__ += |==|-| )(2\.\d+)\.\d+(?:\+(cu\d{{3,4}}))?"
    r"|\((2\.\d+)\.\d+\+(cu\d{3,4})\)"
)
_PYTHON = re.compile(r"python(3\.\d+)/")
# Not just any wheel's tag: an error may name the ones that do not fit.
_ARCH = re.compile(
    r"(?:\.linux-|on Linux \(`\w{0,24}_|(?:Downloading|Using cached) \S{1,200}_)(x86_64|aarch64)"
    r"|(x86_64|aarch64)-linux-gnu"
)
_FAILED_PACKAGE = re.compile(
    r"(?:Failed building wheel for|Failed to build|based projects|setup\.py install for|Cannot install"
    r"|you\s{1,9}require)\s{1,9}[`'(]?(?!installable |file:|git\+|https?:)([A-Za-z][\w-]+)"
)
_NAMED_PACKAGE = re.compile(
    r"(?:Building wheel for |No matching distribution found for |-packages/)([A-Za-z][\w-]+)"
    r"|/pip-install-\w+/([A-Za-z][\w-]*)_[0-9a-f]{32}"
    r"|/([A-Za-z]\w*+)\.egg-info"
)
_BUILDING = [
    Phrase(text)
    for text in (
        '^setup.py{ |)|:|", line #, in <module>}',  # not a library's own module of that name
        "build_meta",
        "Failed to build",
        "Building wheel",
        "build_wheel",
    )
]


@dataclass(frozen=True)
class Explanation:
    cause: Cause | None
    line: str | None
    failed: bool  # whether the log shows a failure at all
    tail: str  # the end of the log, cleaned
    # What the log says of the environment; each may be missing.
    packages: tuple[str, ...]  # those that failed, or else those that it names; the last first
    torch: str | None
    cuda: str | None
    python: str | None
    arch: str | None


@dataclass
class _Scan:
    lines: dict[Sign, str] = field(default_factory=dict)
    warnings: dict[Sign, str] = field(default_factory=dict)
    conditions: set[Phrase] = field(default_factory=set)  # those of `unless` and `only_with` that the log has
    shown: set[str] = field(default_factory=lambda: {"says"})
    failed_packages: tuple[str, ...] = ()
    named_packages: tuple[str, ...] = ()
    torch: tuple[str | None, str | None] = (None, None)
    python: str | None = None
    arch: str | None = None

    def read(self, text: str) -> None:
        if "nstalled " in text and (successes := list(_SUCCESS.finditer(text))):
            # Whatever went wrong before an install that succeeded was got over.
            self._read_facts(text[: successes[-1].start()])
            self.lines.clear()
            self.warnings.clear()
            self.shown = {"says"}
            text = text[successes[-1].start() :]
        self._read_facts(text)
        for sign in signs():
            if sign not in self.lines:
                self._look_for(sign, text)
        if "while_building" not in self.shown and any(any(phrase.matches(text)) for phrase in _BUILDING):
            self.shown.add("while_building")
        if "while_compiling" not in self.shown and _COMPILING.search(text):
            self.shown |= {"while_building", "while_compiling"}
        may_show_failure = "hints" not in self.shown and any(
            word in text for word in ("rror", "RROR", "FAILED", "Failed")
        )
        if may_show_failure and any(not _is_in_warning(one) for one in _FAILURE.finditer(text)):
            self.shown.add("hints")

    def best_of(self, lines: dict[Sign, str]) -> tuple[Cause | None, str | None]:
        for sign in signs():
            has_support = not sign.only_with or not self.conditions.isdisjoint(sign.only_with)
            if sign in lines and sign.kind in self.shown and has_support and self.conditions.isdisjoint(sign.unless):
                return sign.cause, lines[sign]
        return None, None

    def _look_for(self, sign: Sign, text: str) -> None:
        for match in sign.phrase.matches(text):
            if sign.kind == "hints" or not _is_in_warning(match):
                self.lines[sign] = _line_of(match)
                return
            if sign.in_warnings and sign not in self.warnings:
                self.warnings[sign] = _line_of(match)

    def _read_facts(self, text: str) -> None:
        unseen = {one for sign in signs() for one in (*sign.unless, *sign.only_with)} - self.conditions
        self.conditions |= {one for one in unseen if any(one.matches(text))}
        edges = text[:20_000] + "\n" + text[-20_000:]
        for match in _TORCH.finditer(edges):
            torch, tag = match.groups()[:2] if match[1] else match.groups()[2:]
            if tag or torch != self.torch[0]:
                self.torch = (torch, parse_cuda(tag) if tag else None)
        self.python = next(reversed(_PYTHON.findall(edges)), self.python)
        self.arch = next(map("".join, reversed(_ARCH.findall(edges))), self.arch)
        self.failed_packages = _last_first(_FAILED_PACKAGE, edges, self.failed_packages)
        self.named_packages = _last_first(_NAMED_PACKAGE, edges, self.named_packages)


def _last_first(pattern: re.Pattern[str], text: str, earlier: tuple[str, ...]) -> tuple[str, ...]:
    names = map("".join, reversed(pattern.findall(text)))
    return tuple(dict.fromkeys([*names, *earlier]))[:50]


def explain(pieces: Iterable[str], read_warnings: bool = True) -> Explanation:
    scan, tail = _Scan(), ""
    for text in _cleaned(pieces):
        scan.read(text)
        tail = text[-50_000:]
    cause, line = scan.best_of(scan.lines)
    failed = "hints" in scan.shown
    if not cause and not failed:
        if line := _unfinished_compile(tail):
            cause = causes()["build-stalled"]
        elif read_warnings:
            cause, line = scan.best_of(scan.warnings)
    packages = scan.failed_packages or scan.named_packages
    return Explanation(cause, line, failed or bool(cause), tail, packages, *scan.torch, scan.python, scan.arch)


def _unfinished_compile(tail: str) -> str | None:
    last_lines = [one for one in tail.splitlines() if one.strip()][-3:]
    compiling = list(filter(_COMPILING.search, last_lines))
    if not compiling or any(map(_SUCCESS.search, last_lines)):
        return None
    return None if _COMPILE_IS_OVER.search(tail, tail.rfind(compiling[-1])) else compiling[-1][:MAX_LINE]


def _cleaned(pieces: Iterable[str]) -> Iterator[str]:
    """Each piece starts with the end of the one before, so that no phrase is cut in two."""
    carried = "\n"
    for piece in pieces:
        raw = carried + piece
        carried = raw[-_OVERLAP:]
        carried = carried[max(carried.find("\n"), 0) :]
        text = (
            raw.replace("\x00", "")
            .replace("^[[", "\x1b[")
            .replace("\r\n", "\n")
            .replace("\r", "\n")
            .replace("\xa0", " ")
        )
        yield _PREFIX.sub("\n", _STAMP.sub("\n", _PASTED_COLOUR.sub("", COLOUR.sub("", text)))) + "\n"


def _is_in_warning(match: re.Match[str]) -> bool:
    """By the last word of severity before it on its line, since a log may have lost its line breaks."""
    text, start = match.string, match.start() + 1
    line_start = max(text.rfind("\n", max(start - 300, 0), start), start - 300, 0)
    words = list(_SEVERITY.finditer(text, line_start, match.end()))
    return bool(words and words[-1]["warning"])


def _line_of(match: re.Match[str]) -> str:
    text, start, end = match.string, match.start() + 1, match.end() - 1
    before = text[max(start - 300, 0) : start].rpartition("\n")[2]
    after = text[end : end + 300].partition("\n")[0]
    return " ".join((before + text[start:end] + after).split())[:MAX_LINE]
