"""Reads requirements files as pip reads them."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import decode_source
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.model.cells import applies
from wheelyard.model.errors import InputError, NoFitError
from wheelyard.model.text import MB, format_size, nearest
from wheelyard.model.urls import Mirrors, redact, without_credentials
from wheelyard.model.wheel_names import WheelName

MAX_SIZE = 16 * MB
MAX_FILES = 100

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_LONG_NAMES = {**_SHORT, "-C": "--config-settings"}
_ALIASES = {"--pypi-url": "--index-url"}
_LINE_OPTIONS = ("--hash", "--config-settings", "--global-option", "--install-option")
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")
_WITH_VALUE = (
    *_SHORT.values(),
    *_ALIASES,
    *("--extra-index-url", "--trusted-host", "--use-feature"),
    *("--no-binary", "--only-binary", "--all-releases", "--only-final"),
)
_MOST_STRAY_LINES = 3  # with more, and few requirements, it is another kind of file
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SHORTEST_SECRET = 6  # a shorter value, such as cu130, would be found all over a text
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")


@dataclass(frozen=True)
class Line:
    """One requirement: a project on an index, or a URL or folder that may or may not have a name."""

    origin: str  # the file and line
    requirement: Requirement | None  # without its URL
    location: str | None = None  # a URL, or an absolute path
    marker: str = ""
    extras: str = ""  # as in `[a,b]`, of a location with no name
    options: str = ""  # such as its hashes
    is_editable: bool = False
    wheels: Sequence[str] = ()  # the file names that a lock file lists
    index: str | None = None  # the one that its file names for it; only `init` heeds that
    group: str = ""  # the extra or dependency group that asks for it
    variables: Mapping[str, str] = field(default_factory=dict)  # for its build, from the command line

    @property
    def name(self) -> str | None:
        return canonicalize_name(self.requirement.name) if self.requirement else None

    @property
    def url(self) -> str | None:
        if self.location and "://" not in self.location:
            return Path(self.location).as_uri()
        return self.location

    @property
    def filename(self) -> str:
        return unquote(urlsplit(self.url or "").path).rpartition("/")[2]

    @property
    def wheel(self) -> WheelName | None:
        """Returns the wheel that it names by its URL or path."""
        return WheelName.find(self.filename)

    @property
    def hashes(self) -> list[str]:
        return re.findall(r"--hash[= ]+sha256:(\w+)", self.options)

    @property
    def config_settings(self) -> dict[str, str]:
        """Returns the settings for its build backend. Raises InputError for an option that pip no longer passes on."""
        settings = {}
        for name, value in _options_in(self.options, _LINE_OPTIONS):
            if name == "--config-settings":
                key, _, setting = value.partition("=")
                if key in settings:
                    raise InputError(
                        f"{self.origin}: {key} is set twice, and we pass one value for each key; join them"
                    )
                settings[key] = setting
            elif name != "--hash":
                raise InputError(f"{self.origin}: {name} reaches no build backend; use --config-settings KEY=VALUE")
        return settings

    def applies_to(self, python: str, arch: str) -> bool:
        return not self.marker or applies(Requirement(f"x; {self.marker}"), python, arch)

    def without_hashes(self) -> Line:
        return replace(self, options=re.sub(r"(^|\s+)--hash[= ]+\S+", "", self.options).lstrip())

    def __str__(self) -> str:
        """Returns the line for a requirements file, in a form that works from any folder."""
        if not self.location:
            text = str(self.requirement)
        elif self.is_editable:
            text = f"-e {self.url}{self.extras}"
        elif self.requirement:
            extras = f"[{','.join(sorted(self.requirement.extras))}]" if self.requirement.extras else self.extras
            text = f"{self.requirement.name}{extras} @ {self.url}"
        else:
            text = f"{self.url}{self.extras}"
        if self.marker:
            text += f" ; {self.marker}"
        if self.options:
            text += f" {self.options}"
        return text


@dataclass
class RequirementSet:
    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)  # for the installer, each with its value
    secrets: dict[str, str] = field(default_factory=dict)  # the variables that its URLs hold

    def without_secrets(self, text: str) -> str:
        """Makes a text safe to show: puts ${VARIABLE} back into its URLs, and hides passwords and queries."""
        for name in sorted(self.secrets, key=lambda name: len(self.secrets[name]), reverse=True):
            text = text.replace(self.secrets[name], f"${{{name}}}")
        return redact(text, Mirrors())

    def values_of(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]

    def __add__(self, other: RequirementSet) -> RequirementSet:
        return RequirementSet(
            self.lines + other.lines,
            self.constraints + other.constraints,
            self.options + other.options,
            {**self.secrets, **other.secrets},
        )


def read_requirements(paths: Sequence[Path]) -> RequirementSet:
    """Reads these files and the files that they include. Raises InputError, listing every line that is wrong."""
    reader = _Reader()
    for path in paths:
        reader.read(path)
    return reader.result()


def parse_requirements(text: str, path: Path) -> RequirementSet:
    """The same for a file that has been read already, which may have been a pipe."""
    reader = _Reader()
    reader.read_text(text, path, (path.resolve(),), is_constraint=False)
    return reader.result()


def read_embedded_lines(lines: Iterable[tuple[int, str]], path: Path) -> RequirementSet:
    """Reads numbered lines that another kind of file holds. A relative path starts at that file's folder."""
    reader = _Reader(path.parent)
    for number, text in lines:
        for _, line in _logical_lines(text):
            reader.read_line(line, f"{path}:{number}", path, (path.resolve(),), is_constraint=False)
    return reader.result()


def without_label(requirement: Requirement) -> Requirement:
    """Drops a label such as +pt21cu121, which names somebody else's build, possibly for another torch."""
    bare = Requirement(str(requirement))
    bare.specifier = SpecifierSet(",".join(str(clause).partition("+")[0] for clause in requirement.specifier))
    return bare


def pinned_version(requirement: Requirement) -> str | None:
    pins = (clause.version for clause in without_label(requirement).specifier if clause.operator in {"==", "==="})
    return next((pin for pin in pins if "*" not in pin), None)


def pip_constraint_files() -> list[str]:
    """Returns the files in PIP_CONSTRAINT as URLs, which work from any folder.

    NGC's images set that variable to keep their own builds.
    """
    names = os.environ.get("PIP_CONSTRAINT", "").split()
    return [name if "://" in name else Path(name).absolute().as_uri() for name in names]


def pip_constraints(python: str, arch: str) -> list[Line]:
    """Returns the lines of PIP_CONSTRAINT's local files that apply to this Python and CPU."""
    paths = [Path(_location(url)) for url in pip_constraint_files() if url.startswith("file:")]
    requirements = read_requirements(paths)
    lines = [*requirements.lines, *requirements.constraints]
    return [replace(line, options="") for line in lines if line.requirement and line.applies_to(python, arch)]


def parse_line(text: str, origin: str, is_editable: bool = False, start: Path = Path()) -> Line:
    """Parses a requirement, or raises ValueError. For pip, a relative path starts at the current folder."""
    text, options = re.split(r"(?=\s--?[A-Za-z])|$", text.strip(), maxsplit=1)
    parsed = list(_options_in(options, (*_LINE_OPTIONS, *_WITH_VALUE), _SWITCHES))
    index = next((value for name, value in parsed if name.endswith(("index-url", "find-links"))), None)
    if any(name not in _LINE_OPTIONS for name, _ in parsed):  # pip ignores a file's option on a requirement's line
        options = " ".join(f"{name}={shlex.quote(value)}" for name, value in parsed if name in _LINE_OPTIONS)
    is_url = re.match(r"[A-Za-z][\w+.-]*://", text)
    is_named = re.match(r"[\w.-]+\s*(\[[^\]]*\])?\s*@", text)
    separator = r"\s;|;\s" if is_url or is_named else ";"  # a URL may hold a semicolon
    target, *markers = map(str.strip, re.split(separator, text, maxsplit=1))
    marker = str(_requirement(f"x; {markers[0]}", text).marker) if markers else ""
    line = Line(origin, None, marker=marker, options=options.strip(), is_editable=is_editable, index=index)
    if is_named:
        name, _, location = target.partition("@")
        return replace(line, requirement=_requirement(name, text), location=_location(location.strip(), start))
    if is_url:
        return replace(line, requirement=_named_by_url(target), location=_location(target, start))
    if is_editable or target.startswith((".", "/", "~")) or "/" in target or target.endswith(_ARCHIVES):
        path, extras = re.split(r"(?=\[[^\]]*\]$)|$", target, maxsplit=1)
        return replace(line, requirement=_named_by_url(path), location=_location(path, start), extras=extras)
    return replace(line, requirement=_requirement(target, text))


def _requirement(text: str, line: str) -> Requirement:
    try:
        return Requirement(text.strip())
    except InvalidRequirement:
        fix = "write == for a version" if re.search(r"\w=\d", line) else "write it like flash-attn==2.8.3"
        if re.search(r"[<>~]=?\s*[\w.]+\+", line):
            fix = "a label such as +cu124 goes only with =="
        raise ValueError(f"{without_credentials(line)[:200]!r} is not a requirement; {fix}") from None


def _location(text: str, start: Path = Path()) -> str:
    if text.startswith("file:"):
        address = urlsplit(text)
        path = unquote(address.path)
        subdirectory = dict(parse_qsl(address.fragment)).get("subdirectory", "")
        if subdirectory and Path(path).is_file():  # an archive, which has to be unpacked first
            return text
        return os.path.abspath(start / path / subdirectory.lstrip("/"))  # noqa: PTH100 (keeps symlinks)
    return text if "://" in text else os.path.abspath(start / os.path.expanduser(text))  # noqa: PTH100, PTH111


def _named_by_url(url: str) -> Requirement | None:
    address, _, fragment = url.partition("#")
    filename = address.rpartition("/")[2]
    name = dict(parse_qsl(fragment)).get("egg")
    if not name and filename.endswith(".whl"):
        name = filename.partition("-")[0]
    return _requirement(name, url) if name else None


class _Reader:
    def __init__(self, start: Path = Path()) -> None:
        self.requirements = RequirementSet()
        self.problems: list[str] = []
        self._start = start
        self._seen: set[tuple[Path, bool]] = set()

    def result(self) -> RequirementSet:
        if len(self.problems) > max(_MOST_STRAY_LINES, len(self.requirements.lines)):
            raise InputError(f"{self.problems[0]}. Most of its lines are like that, so give a requirements file")
        if self.problems:
            raise InputError(*self.problems)
        return self.requirements

    def read(self, path: Path, prefix: str = "", chain: tuple[Path, ...] = (), is_constraint: bool = False) -> None:
        """`chain` holds the files that include this one, and `prefix` starts each error with the line that did."""
        resolved = path.resolve()
        if resolved in chain:
            raise InputError(f"{prefix}{path} includes itself; take that line out")
        if len(self._seen) >= MAX_FILES:
            raise InputError(f"{prefix}over {MAX_FILES} files include each other; join some")
        if (resolved, is_constraint) in self._seen:
            return
        self._seen.add((resolved, is_constraint))
        self.read_text(text_of(path, prefix), path, (*chain, resolved), is_constraint)

    def read_text(self, text: str, path: Path, chain: tuple[Path, ...], is_constraint: bool) -> None:
        for number, line in _logical_lines(text):
            self.read_line(line, f"{path}:{number}", path, chain, is_constraint)

    def read_line(self, text: str, origin: str, path: Path, chain: tuple[Path, ...], is_constraint: bool) -> None:
        text = self._expand_variables(text)
        lines = self.requirements.constraints if is_constraint else self.requirements.lines
        try:
            if text.startswith("-"):
                self._read_options(text, origin, path, chain)
            else:
                lines.append(parse_line(text, origin, start=self._start))
        except ValueError as error:
            self.problems.append(f"{origin}: {self.requirements.without_secrets(str(error))}")

    def _expand_variables(self, text: str) -> str:
        """Fills in each ${VARIABLE} that is set, and records those in URLs as secrets."""
        for name in _VARIABLE.findall(" ".join(re.findall(r"://\S*", text))):
            value = os.environ.get(name, "")
            if len(value) >= _SHORTEST_SECRET:
                self.requirements.secrets[name] = value
        return _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], text)

    def _read_options(self, text: str, origin: str, path: Path, chain: tuple[Path, ...]) -> None:
        if editable := re.match(r"(?:-e|--editable=?)\s*(\S.*)", text):
            target = editable[1] if ";" in text else editable[1].strip("\"'")  # a marker ends in a quote of its own
            self.requirements.lines.append(parse_line(target, origin, is_editable=True, start=self._start))
            return
        for name, value in _options_in(text, _WITH_VALUE, _SWITCHES):
            if name in {"--requirement", "--constraint"}:
                included = _location(value, path.parent) if value.startswith("file:") else value
                if "://" in included:
                    raise ValueError("only a file on this machine can be included; download it, and name that")
                # As for pip, what a constraints file includes with -r is installed.
                self.read(path.parent / included, f"{origin}: ", chain, is_constraint=name == "--constraint")
            elif name == "--find-links" and (path.parent / value).exists():
                self.requirements.options.append((name, (path.parent / value).absolute().as_uri()))
            else:
                self.requirements.options.append((name, value))


def _options_in(text: str, with_value: Sequence[str], switches: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Yields each option's long name and its value. Raises ValueError for an unknown option or a missing value."""
    words = shlex.split(text)
    while words:
        word = words.pop(0)
        if word[:2] in _LONG_NAMES:
            name, value = _LONG_NAMES[word[:2]], word[2:]
        else:
            name, _, value = word.partition("=")
        meant = [known for known in (*switches, *with_value) if known.startswith(name)]
        if len(meant) == 1:  # pip takes any start of a name that is not ambiguous
            name = meant[0]
        if name not in (*switches, *with_value):
            unknown = without_credentials(name)[:200]
            raise ValueError(f"{unknown!r} is not an option of this file{nearest(unknown, [*switches, *with_value])}")
        if name in with_value and not value:
            if not words:
                raise ValueError(f"{word} needs a value")
            value = words.pop(0)
        yield _ALIASES.get(name, name), value


def text_of(path: Path, prefix: str = "") -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SIZE + 1)
        if len(content) > MAX_SIZE:
            raise InputError(f"{prefix}{path} is over {format_size(MAX_SIZE)}, the limit for requirements")
        # PowerShell's `pip freeze >` writes UTF-16.
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16") if is_utf16 else decode_source(content)  # pip heeds a coding comment too
    except OSError as error:
        raise InputError(f"{prefix}{path} cannot be read: {error.strerror}") from None
    except (SyntaxError, UnicodeError):
        raise InputError(
            f"{prefix}{path} is not UTF-8 text, or has a wrong `coding:` comment; save it as UTF-8"
        ) from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, after joining continued lines and dropping comments."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        is_comment = line.lstrip().startswith("#")
        parts.append("" if is_comment else line.rstrip().rstrip("\\"))
        if is_comment or not line.rstrip().endswith("\\"):
            joined = re.split(r"\s#", "".join(parts), maxsplit=1)[0].strip()
            if joined:
                yield number - len(parts) + 1, joined
            parts = []


def constrained(requirement: Requirement, names: Container[str], constraints: Iterable[Line]) -> Requirement:
    """Narrows a requirement by the constraints on any of these names. Raises NoFitError if they rule it out."""
    narrowed = Requirement(str(requirement))
    for line in constraints:
        if line.requirement and line.name in names:
            pin = pinned_version(narrowed)
            is_own_build = line.location or "+" in str(line.requirement.specifier)
            if is_own_build or (pin and not line.requirement.specifier.contains(pin, prereleases=True)):
                raise NoFitError(
                    f"{line.origin} allows only {without_credentials(str(line))}, so {requirement} was not installed. "
                    "To replace it, take that line out; NGC's images name such a file in PIP_CONSTRAINT"
                )
            narrowed.specifier &= line.requirement.specifier
    return narrowed
