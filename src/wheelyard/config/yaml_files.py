"""Reads YAML as plain data and remembers each value's line, so that every problem can name its file and line.

Every scalar stays text, so 2.10 is never 2.1.
"""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from wheelyard.config.fields import Keys
from wheelyard.model.errors import InputError
from wheelyard.model.text import MB, format_size, nearest

MAX_SIZE = MB // 4
MAX_DEPTH = 16
MAX_VALUES = 100_000  # with aliases written out

KeyPath = tuple[str | int, ...]
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_CURLY_QUOTES = ("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}")
_QUOTE_RANGES = 'a range needs quotes, as in ">=2.9"'
Model = TypeVar("Model", bound=Keys)
_EXPECTED = {
    "string_type": "one value",
    "tuple_type": "a list",
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "float_type": "a number",
    "float_parsing": "a number",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
}


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}"


@dataclass
class YamlFile:
    path: Path
    data: object = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    _value_count: int = 0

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

    def line_of(self, key_path: KeyPath) -> int:
        """Returns the line of a value or, if the file lacks it, of the nearest value around it."""
        while key_path and key_path not in self.lines:
            key_path = key_path[:-1]
        return self.lines.get(key_path, 1)

    def where(self, *key_path: str | int) -> str:
        """Returns a value's position as `file:line`."""
        return f"{self.path}:{self.line_of(key_path)}"

    def add_problem(self, key_path: KeyPath, text: str) -> None:
        self.problems.append(Problem(self.path, self.line_of(key_path), text))

    def _plain(self, node: Node, key_path: KeyPath, depth: int = 0) -> object:
        self._value_count += 1
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{self.path}: its aliases expand to over {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        self.lines.setdefault(key_path, node.start_mark.line + 1)
        if isinstance(node, ScalarNode):
            return None if node.tag == _NULL else self._text(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, key_path, depth + 1)
        return [self._plain(item, (*key_path, index), depth + 1) for index, item in enumerate(node.value)]

    def _mapping(self, node: MappingNode, key_path: KeyPath, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merges = []
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag == _MERGE:
                merges.append((line, value))
            elif not isinstance(key, ScalarNode):
                self.problems.append(
                    Problem(self.path, line, "a key must be plain text; quote a value that has braces")
                )
            elif key.value in own:
                first_line = self.lines[*key_path, key.value]
                text = f"duplicate key {key.value!r}, first on line {first_line}; keep one"
                self.problems.append(Problem(self.path, line, text))
            else:
                self.lines.setdefault((*key_path, key.value), line)
                own[self._text(key)] = self._plain(value, (*key_path, key.value), depth)
        # Merges are read last, so that a key which overrides a merged one keeps its own line.
        merged: dict[str, object] = {}
        for line, value in merges:
            parts = value.value if isinstance(value, SequenceNode) else [value]
            for part in parts:
                inherited = self._plain(part, key_path, depth)
                if isinstance(inherited, dict):
                    merged = inherited | merged
                else:
                    self.problems.append(Problem(self.path, line, "only keys and values can be merged with <<"))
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
    index = error.problem_mark.line if error.problem_mark else 0
    lines = content.splitlines()
    text = lines[index] if index < len(lines) else b""
    text_above = lines[index - 1] if 0 < index <= len(lines) else b""
    if b"\t" in text:
        fix = "; YAML takes spaces, not tabs"
    elif _NO_BREAK_SPACE.encode() in text_above + text:
        fix = "; this line or the one above has a no-break space, so type its spaces again"
    elif text.startswith(b"`") or content.lstrip().startswith(b"`"):
        fix = "; take away the lines of a Markdown fence"
    elif re.search(rb"[:\[,-] *[>!]=?\d", text) and not re.search(rb"[\"']", text):
        fix = f"; {_QUOTE_RANGES}"
    elif re.search(rb"\w\{\w+\}|\{\w+\}[/\w]", text):
        fix = '; a value with braces needs quotes, as in "v{version}"'
    elif text.rstrip().endswith(b","):
        fix = "; take away the comma at its end"
    else:
        fix = ""
    cause = " ".join(part for part in (error.context, error.problem) if part)
    return f"{path}:{index + 1}: not valid YAML: {cause}{fix}"


def validated(file: YamlFile, model: type[Model]) -> Model | None:
    """Returns the file's data as the model. If it is invalid, returns None and adds the reasons to `file.problems`."""
    try:
        return model.model_validate(file.data, context={"folder": file.path.parent})
    except ValidationError as error:
        details = error.errors()
        with_unknown_keys = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
        for detail in details:
            # A key that is missing beside an unknown one was most likely misspelt, which is reported already.
            is_misspelt = detail["type"] == "missing" and detail["loc"][:-1] in with_unknown_keys
            if not is_misspelt:
                file.add_problem(detail["loc"], _describe(detail, model))
        return None


def _describe(error: ErrorDetails, model: type[Keys]) -> str:
    key_path = error["loc"]
    name = ".".join(part for part in key_path if isinstance(part, str) and part != "[key]") or "the file"
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key {key_path[-1]!r}{nearest(str(key_path[-1]), _keys_at(model, key_path[:-1]))}"
        case "missing":
            return f"{name} is missing or empty"
        case "value_error":
            return f"{name}: {error['ctx']['error']}"
        case "too_long":
            return f"{name} has over {error['ctx']['max_length']:,} entries; split the file"
        case "too_short" | "string_too_short":
            return f"{name} is empty"
        case kind if kind in _EXPECTED:
            return f"{name}: expected {_EXPECTED[kind]}, but found {_kind_of(error['input'])}"
        case _:
            return f"{name}: {error['msg'].replace('Input should', 'must')}"


def _kind_of(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:60])
    if value is None:
        return "nothing"
    return "keys and values" if isinstance(value, dict) else "a list"


def _keys_at(model: type[Keys], key_path: KeyPath) -> list[str]:
    """Returns the keys that are allowed in the mapping at this path."""
    parts = iter(key_path)
    for part in parts:
        if isinstance(part, str):
            model = _model_in(model.model_fields[part].annotation) or model
        if part in {"packages", "environments"}:
            next(parts, None)  # skips the name that the user chose, which is not a field
    return model.names()


def _model_in(annotation: Any) -> type[Keys] | None:
    """Returns the model inside an annotation such as `tuple[Rule, ...]`, if there is one."""
    if isinstance(annotation, type) and issubclass(annotation, Keys):
        return annotation
    for argument in get_args(annotation):
        if model := _model_in(argument):
            return model
    return None
