"""Checks a YAML file against its keys, and words each problem with its file and line."""

from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from wheelyard.config.fields import Keys
from wheelyard.config.yaml_files import Place, YamlFile
from wheelyard.model.words import nearest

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


def validated(file: YamlFile, model: type[Model]) -> Model | None:
    """None if it is not valid; the reasons are then in `file.problems`."""
    try:
        return model.model_validate(file.data, context={"folder": file.path.parent})
    except ValidationError as error:
        details = error.errors()
        unknown = {one["loc"][:-1] for one in details if one["type"] == "extra_forbidden"}
        for one in details:
            # A key that is missing beside an unknown one was most likely misspelt, which is said already.
            if not (one["type"] == "missing" and one["loc"][:-1] in unknown):
                file.problems.append(f"{file.where(*one['loc'])}: {_describe(one, model)}")
        return None


def _describe(error: ErrorDetails, model: type[Keys]) -> str:
    place = error["loc"]
    name = ".".join(part for part in place if isinstance(part, str) and part != "[key]") or "the file"
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key {place[-1]!r}{nearest(str(place[-1]), _keys_at(model, place[:-1]))}"
        case "missing":
            return f"{name} is missing"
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
    return "nothing" if value is None else "keys and values" if isinstance(value, dict) else "a list"


def _keys_at(model: type[Keys], place: Place) -> list[str]:
    is_package_name = False
    for part in place:
        if isinstance(part, str) and not is_package_name:
            model = _model_in(model.model_fields[part].annotation) or model
        is_package_name = part == "packages" and not is_package_name
    return model.names()


def _model_in(annotation: Any) -> type[Keys] | None:
    if isinstance(annotation, type) and issubclass(annotation, Keys):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
