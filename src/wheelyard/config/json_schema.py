"""The JSON Schema of matrix.yaml, for editors. Their YAML has numbers and booleans where ours has only text."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from wheelyard.config.matrix_keys import MatrixFile


def matrix_schema() -> str:
    schema = MatrixFile.model_json_schema(schema_generator=_AsPeopleWriteIt)
    heading = {"$schema": _AsPeopleWriteIt.schema_dialect, "title": "wheelyard's matrix.yaml"}
    return json.dumps(heading | schema | heading | {"patternProperties": {"^x-": {}}}, indent=1)


class _AsPeopleWriteIt(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean"]}

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        """One value stands for a list."""
        listed = super().tuple_schema(schema)
        return listed if "$ref" in listed["items"] else {"anyOf": [listed, listed["items"]]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A key that is left empty counts as not given. Defaults are in the descriptions."""
        return self.get_union_of_schemas([self.generate_inner(schema["schema"]), {"type": "null"}])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
