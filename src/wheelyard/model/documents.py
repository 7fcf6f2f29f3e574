"""Our values to and from JSON."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from wheelyard.model.records import Record

MAX_RECORD_SIZE = 1024**2


_AnyRecord = Annotated[Record, Field(discriminator="kind")]


@cache
def _record_adapter() -> TypeAdapter[Record]:
    return TypeAdapter(_AnyRecord)


@cache
def _list_adapter() -> TypeAdapter[list[Record]]:
    return TypeAdapter(list[_AnyRecord])


@cache
def _snapshot_adapter() -> TypeAdapter[dict[str, Record]]:
    return TypeAdapter(dict[str, _AnyRecord])


def record_to_json(record: Record) -> bytes:
    return _record_adapter().dump_json(record, indent=1) + b"\n"


def record_to_data(record: Record) -> dict[str, Any]:
    return dict(_record_adapter().dump_python(record, mode="json"))


def records_to_data(records: list[Record]) -> list[dict[str, Any]]:
    return list(_list_adapter().dump_python(records, mode="json"))


def record_from_json(document: bytes | str) -> Record:
    """Raises ValueError, with one line for the user."""
    try:
        return _record_adapter().validate_json(document)
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None


def snapshot_to_json(records: dict[str, Record]) -> bytes:
    return _snapshot_adapter().dump_json(records)


def snapshot_from_json(document: bytes) -> dict[str, Record]:
    """Raises ValueError."""
    return _snapshot_adapter().validate_json(document)


def describe_invalid(error: ValidationError) -> str:
    problems = error.errors()
    if any(problem["loc"][-1:] == ("schema",) or problem["type"] == "union_tag_invalid" for problem in problems):
        return "it was written by a newer wheelyard; upgrade this one"
    first = problems[0]
    return f"it is damaged ({'.'.join(map(str, first['loc'])) or 'the document'}: {first['msg']})"
