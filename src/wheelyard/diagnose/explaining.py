"""Reads a failed install's log, in one pass and bounded memory. A wrong cause is worse than none."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from wheelyard.diagnose.causes import START_OF_NAME, Cause, Phrase, Sign, causes, signs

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
_BUILDING = [Phrase(text) for text in ("setup.py", "build_meta", "Failed to build", "Building wheel", "build_wheel")]
_FAILURE = re.compile(
    r"\b\w*[Ee]rror: |\bERROR: (?!pip's dependency resolver)|FAILED|\.\.\. error|Failed to build|Error \d"
)
_SUCCESS = re.compile(r"Successfully installed|Installed \d+ packages? in")
_TORCH = re.compile(
    rf"{START_OF_NAME.pattern}(?:py)?torch(?:\.__version__ += |==|-| )(2\.\d+)\.\d+(?:\+cu(\d\d)(\d))?"
    r"|\((2\.\d+)\.\d+\+cu(\d\d)(\d)\)"
)
_PYTHON = re.compile(r"python(3\.\d+)/")
# Not just any wheel's tag: an error may name the ones that do not fit.
_ARCH = re.compile(
    r"(?:\.linux-|on Linux \(`\w{0,24}_|(?:Downloading|Using cached) \S{1,200}_)(x86_64|aarch64)"
    r"|(x86_64|aarch64)-linux-gnu"
)
_FAILED_PACKAGE = re.compile(
    r"(?:Failed building wheel for|Failed to build|based projects|setup\.py install for|Cannot install|you require)"
    r" [`'(]?(?!installable |file:|git\+|https?:)([A-Za-z][\w-]+)"
)
_NAMED_PACKAGE = re.compile(
    r"(?:Building wheel for |No matching distribution found for |-packages/)([A-Za-z][\w-]+)"
    r"|/pip-install-\w+/([A-Za-z][\w-]*)_[0-9a-f]{32}"
    r"|/([A-Za-z]\w*+)\.egg-info"
)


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
    ruled_out: set[Phrase] = field(default_factory=set)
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
            self.shown = {"says"}
            text = text[successes[-1].start() :]
        self._read_facts(text)
        for sign in signs():
            if sign not in self.lines:
                found = (one for one in sign.phrase.matches(text) if sign.kind == "hints" or not _is_in_warning(one))
                if match := next(found, None):
                    self.lines[sign] = _line_of(match)
        if "while_building" not in self.shown and any(any(phrase.matches(text)) for phrase in _BUILDING):
            self.shown.add("while_building")
        if "while_compiling" not in self.shown and _COMPILING.search(text):
            self.shown |= {"while_building", "while_compiling"}
        if "hints" not in self.shown and any(word in text for word in ("rror", "RROR", "FAILED", "Failed")):
            self.shown |= {"hints"} if any(not _is_in_warning(one) for one in _FAILURE.finditer(text)) else set()

    def _read_facts(self, text: str) -> None:
        self.ruled_out |= {one for sign in signs() for one in sign.unless if any(one.matches(text))}
        edges = text[:20_000] + "\n" + text[-20_000:]
        for match in _TORCH.finditer(edges):
            torch, major, minor = match.groups()[:3] if match[1] else match.groups()[3:]
            self.torch = (torch, f"{major}.{minor}" if major else self.torch[1] if torch == self.torch[0] else None)
        self.python = next(reversed(_PYTHON.findall(edges)), self.python)
        self.arch = next(map("".join, reversed(_ARCH.findall(edges))), self.arch)
        self.failed_packages = _last_first(_FAILED_PACKAGE, edges, self.failed_packages)
        self.named_packages = _last_first(_NAMED_PACKAGE, edges, self.named_packages)


def _last_first(pattern: re.Pattern[str], text: str, earlier: tuple[str, ...]) -> tuple[str, ...]:
    names = map("".join, reversed(pattern.findall(text)))
    return tuple(dict.fromkeys([*names, *earlier]))[:50]


def explain(pieces: Iterable[str]) -> Explanation:
    scan, tail = _Scan(), ""
    for text in _cleaned(pieces):
        scan.read(text)
        tail = text[-50_000:]
    counted = (sign for sign in signs() if sign in scan.lines and sign.kind in scan.shown)
    sign = next((sign for sign in counted if scan.ruled_out.isdisjoint(sign.unless)), None)
    cause, line = (sign.cause, scan.lines[sign]) if sign else (None, None)
    failed = "hints" in scan.shown
    if not cause and not failed:
        last_lines = [one for one in tail.splitlines() if one.strip()][-3:]
        if not any(map(_SUCCESS.search, last_lines)) and (compiling := list(filter(_COMPILING.search, last_lines))):
            is_over = re.search(
                r"\.\.\. done|Successfully built|Built |status 'done'|\[100%\] Built|\n\$ ",
                tail[tail.rfind(compiling[-1]) :],
            )
            cause, line = (None, None) if is_over else (causes()["build-stalled"], compiling[-1][:MAX_LINE])
    packages = scan.failed_packages or scan.named_packages
    return Explanation(cause, line, failed or bool(cause), tail, packages, *scan.torch, scan.python, scan.arch)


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
