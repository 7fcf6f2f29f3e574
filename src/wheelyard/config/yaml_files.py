"""YAML as plain data that remembers its lines. Every scalar stays text, so 2.10 is never 2.1."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from wheelyard.model.errors import InputError
from wheelyard.model.sizes import MB, format_size

MAX_SIZE = MB // 4
MAX_DEPTH = 16
MAX_VALUES = 100_000  # with aliases written out

Place = tuple[str | int, ...]
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_CURLY_QUOTES = ("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}")
_QUOTE_RANGES = 'a range needs quotes, as in ">=2.9"'


@dataclass
class YamlFile:
    path: Path
    data: object = None
    lines: dict[Place, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _values: int = 0

    @classmethod
    def read(cls, path: Path) -> "YamlFile":
        file = cls(path)
        try:
            with path.open("rb") as stream:
                content = stream.read(MAX_SIZE + 1)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from None
        if len(content) > MAX_SIZE:
            raise InputError(f"{path}: is over {format_size(MAX_SIZE)}, the limit for a matrix or recipe")
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        try:
            with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
                root = yaml.compose(content)
        except MaxDepthExceededError:
            raise InputError(f"{path}: is nested over {MAX_DEPTH} levels deep") from None
        except MarkedYAMLError as error:
            raise InputError(_syntax_problem(path, error, content)) from None
        except YAMLError:
            raise InputError(f"{path}: is not UTF-8 text, or has a control character; save it as UTF-8") from None
        except (AssertionError, OverflowError, ValueError):
            raise InputError(f"{path}: not valid YAML: it has an unknown %YAML version or \\U escape") from None
        file.data = file._plain(root, ()) if root else None
        if isinstance(file.data, dict):  # as in Compose files, these keys only hold anchors
            file.data = {key: value for key, value in file.data.items() if not key.startswith("x-")}
        return file

    def where(self, *place: str | int) -> str:
        """`file:line` of a value, or of the nearest thing around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.path}:{self.lines.get(place, 1)}"

    def _plain(self, node: Node, place: Place, depth: int = 0) -> object:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{self.path}: its aliases expand to over {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, ScalarNode):
            return None if node.tag == _NULL else self._text(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, place, depth + 1)
        return [self._plain(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]

    def _mapping(self, node: MappingNode, place: Place, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag == _MERGE):
            line = key.start_mark.line + 1
            if key.tag == _MERGE:
                for part in [value] if isinstance(value, MappingNode | ScalarNode) else value.value:
                    if isinstance(inherited := self._plain(part, place, depth), dict):
                        merged = inherited | merged
                    else:
                        self.problems.append(f"{self.path}:{line}: only keys and values can be merged with <<")
            elif not isinstance(key, ScalarNode):
                self.problems.append(f"{self.path}:{line}: a key must be plain text; quote a value that has braces")
            elif key.value in own:
                first = self.lines[*place, key.value]
                self.problems.append(
                    f"{self.path}:{line}: duplicate key {key.value!r}, first on line {first}; keep one"
                )
            else:
                self.lines.setdefault((*place, key.value), line)
                own[self._text(key)] = self._plain(value, (*place, key.value), depth)
        return merged | own

    def _text(self, node: ScalarNode) -> str:
        where = f"{self.path}:{node.start_mark.line + 1}"
        if _NO_BREAK_SPACE in node.value and not node.style:
            raise InputError(f"{where}: this line has a no-break space, so type its spaces again")
        if node.value.startswith(_CURLY_QUOTES) and not node.style:
            raise InputError(f'{where}: this line has curly quotes; type them as "')
        if str(node.tag).startswith("!="):
            raise InputError(f"{where}: {_QUOTE_RANGES}")
        if "\0" in node.value:
            raise InputError(f"{where}: this value has a NUL character; take it out")
        # JSON writers spell a character past U+FFFF as two escapes.
        return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _syntax_problem(path: Path, error: MarkedYAMLError, content: bytes) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    text = b"".join(content.splitlines()[line : line + 1])
    if b"\t" in text:
        mend = "; YAML takes spaces, not tabs"
    elif _NO_BREAK_SPACE.encode() in b"".join(content.splitlines()[max(line - 1, 0) : line + 1]):
        mend = "; this line or the one above has a no-break space, so type its spaces again"
    elif text.startswith(b"`") or content.lstrip().startswith(b"`"):
        mend = "; take away the lines of a Markdown fence"
    elif re.search(rb"[:\[,-] *[>!]=?\d", text) and not re.search(rb"[\"']", text):
        mend = f"; {_QUOTE_RANGES}"
    elif re.search(rb"\w\{\w+\}|\{\w+\}[/\w]", text):
        mend = '; a value with braces needs quotes, as in "v{version}"'
    elif text.rstrip().endswith(b","):
        mend = "; take away the comma at its end"
    else:
        mend = ""
    return f"{path}:{line + 1}: not valid YAML: {' '.join(filter(None, [error.context, error.problem]))}{mend}"
