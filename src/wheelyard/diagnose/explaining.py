"""Finds the cause of a failure in its log, in one pass and bounded memory. A wrong cause is worse than none."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from wheelyard.diagnose.causes import START_OF_NAME, Cause, Phrase, Sign, causes, signs
from wheelyard.model.axes import parse_cuda

MAX_LINE = 600
_MAX_NAMES = 50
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
    """What the pieces of a log that have been read so far show."""

    lines: dict[Sign, str] = field(default_factory=dict)  # the first line with each sign
    warnings: dict[Sign, str] = field(default_factory=dict)  # the same, for signs inside a warning
    conditions: set[Phrase] = field(default_factory=set)  # the `unless` and `only_with` phrases that the log has
    active_kinds: set[str] = field(default_factory=lambda: {"says"})  # the kinds of sign that count in this log
    failed_packages: tuple[str, ...] = ()
    named_packages: tuple[str, ...] = ()
    torch: str | None = None
    cuda: str | None = None
    python: str | None = None
    arch: str | None = None

    def read(self, text: str) -> None:
        if last_success := _last_success(text):
            # Whatever went wrong before an install that succeeded was got over.
            self._read_facts(text[: last_success.start()])
            self.lines.clear()
            self.warnings.clear()
            self.active_kinds = {"says"}
            text = text[last_success.start() :]
        self._read_facts(text)
        for sign in signs():
            if sign not in self.lines:
                self._look_for(sign, text)
        if "while_building" not in self.active_kinds and any(phrase.is_in(text) for phrase in _BUILDING):
            self.active_kinds.add("while_building")
        if "while_compiling" not in self.active_kinds and _COMPILING.search(text):
            self.active_kinds |= {"while_building", "while_compiling"}
        if "hints" not in self.active_kinds and _shows_failure(text):
            self.active_kinds.add("hints")

    def best_of(self, lines: dict[Sign, str]) -> tuple[Cause | None, str | None]:
        """Returns the cause and the line of the most telling of these signs whose conditions hold."""
        for sign in signs():
            has_support = not sign.only_with or not self.conditions.isdisjoint(sign.only_with)
            is_ruled_out = not self.conditions.isdisjoint(sign.unless)
            if sign in lines and sign.kind in self.active_kinds and has_support and not is_ruled_out:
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
        unseen = {phrase for sign in signs() for phrase in (*sign.unless, *sign.only_with)} - self.conditions
        self.conditions |= {phrase for phrase in unseen if phrase.is_in(text)}
        edges = text[:20_000] + "\n" + text[-20_000:]
        for match in _TORCH.finditer(edges):
            torch = match[1] or match[3]
            cuda_tag = match[2] or match[4]
            if cuda_tag or torch != self.torch:
                self.torch = torch
                self.cuda = parse_cuda(cuda_tag) if cuda_tag else None
        if pythons := _last_first(_PYTHON, edges):
            self.python = pythons[0]
        if archs := _last_first(_ARCH, edges):
            self.arch = archs[0]
        self.failed_packages = _last_first(_FAILED_PACKAGE, edges, self.failed_packages)
        self.named_packages = _last_first(_NAMED_PACKAGE, edges, self.named_packages)


def _last_success(text: str) -> re.Match[str] | None:
    if "nstalled " not in text:  # much quicker than the pattern
        return None
    successes = list(_SUCCESS.finditer(text))
    return successes[-1] if successes else None


def _shows_failure(text: str) -> bool:
    if not any(word in text for word in ("rror", "RROR", "FAILED", "Failed")):  # much quicker than the pattern
        return False
    return any(not _is_in_warning(match) for match in _FAILURE.finditer(text))


def _last_first(pattern: re.Pattern[str], text: str, earlier: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Returns the distinct names that a pattern captures, the last first, and then the earlier names."""
    names = ["".join(groups) for groups in reversed(pattern.findall(text))]  # only one group of a match is not empty
    return tuple(dict.fromkeys([*names, *earlier]))[:_MAX_NAMES]


def explain(pieces: Iterable[str], read_warnings: bool = True) -> Explanation:
    scan = _Scan()
    tail = ""
    for text in _cleaned(pieces):
        scan.read(text)
        tail = text[-50_000:]
    cause, line = scan.best_of(scan.lines)
    failed = "hints" in scan.active_kinds
    if not cause and not failed:
        if line := _unfinished_compile(tail):
            cause = causes()["build-stalled"]
        elif read_warnings:
            cause, line = scan.best_of(scan.warnings)
    packages = scan.failed_packages or scan.named_packages
    return Explanation(
        cause, line, failed or bool(cause), tail, packages, scan.torch, scan.cuda, scan.python, scan.arch
    )


def _unfinished_compile(tail: str) -> str | None:
    """Returns the line of the compile that the log stops in, or None if it does not stop in one."""
    last_lines = [line for line in tail.splitlines() if line.strip()][-3:]
    compiling = [line for line in last_lines if _COMPILING.search(line)]
    if not compiling or any(_SUCCESS.search(line) for line in last_lines):
        return None
    if _COMPILE_IS_OVER.search(tail, tail.rfind(compiling[-1])):
        return None
    return compiling[-1][:MAX_LINE]


def _cleaned(pieces: Iterable[str]) -> Iterator[str]:
    """Yields each piece without colours and line prefixes. The pieces overlap, so that no phrase is cut in two."""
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
        text = _PASTED_COLOUR.sub("", COLOUR.sub("", text))
        yield _PREFIX.sub("\n", _STAMP.sub("\n", text)) + "\n"


def _is_in_warning(match: re.Match[str]) -> bool:
    """Whether the last severity word up to the match on its line is a warning. A log may have lost its line breaks."""
    text = match.string
    start = match.start() + 1  # a match may begin with a line break
    line_start = max(text.rfind("\n", max(start - 300, 0), start), start - 300, 0)
    words = list(_SEVERITY.finditer(text, line_start, match.end()))
    return bool(words and words[-1]["warning"])


def _line_of(match: re.Match[str]) -> str:
    text = match.string
    start, end = match.start() + 1, match.end() - 1  # a match may begin or end with a line break
    before = text[max(start - 300, 0) : start].rpartition("\n")[2]
    after = text[end : end + 300].partition("\n")[0]
    return " ".join((before + text[start:end] + after).split())[:MAX_LINE]
