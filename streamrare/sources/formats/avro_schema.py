"""An Avro schema that can safely be applied to corrupt data."""

import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import fastavro

from streamrare.encoding.canonical_text import to_json_value
from streamrare.sources.formats.parser import BadRecordError


class AvroSchema:
    """A parsed schema that decodes one value at a time."""

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        """Parse the schema `text`, or raise BadRecordError.

        `references` are the schemas whose named types it uses, in dependency order.
        """
        self._named_types: dict[str, Any] = {}
        try:
            for reference in references:
                fastavro.parse_schema(_parse_schema_json(reference), self._named_types)
            # Only a record keeps its named types with it once it is parsed.
            fields = [{"name": "value", "type": _parse_schema_json(text)}]
            wrapper = {"type": "record", "name": "_Holder", "fields": fields}
            self._parsed = fastavro.parse_schema(wrapper, self._named_types)
            self._forbid_zero_size_elements()
        except Exception as error:  # fastavro raises many exception types.
            raise BadRecordError(f"its schema is not valid Avro ({error!r:.200})") from None

    def read(self, data: IO[bytes]) -> Any:
        """Decode the next value of `data` to JSON types, or raise BadRecordError.

        Times become ISO 8601 strings, and decimals become strings of digits.
        """
        try:
            wrapper: Any = fastavro.schemaless_reader(data, self._parsed)
            return to_json_value(wrapper["value"])
        except RecursionError:  # fastavro limits the depth, so recursive schemas are safe.
            raise BadRecordError("nested too deep") from None
        except Exception as error:  # Its message is omitted, since it may quote the record.
            raise BadRecordError(f"does not match its schema ({type(error).__name__})") from None

    def _forbid_zero_size_elements(self) -> None:
        """Replace zero-size array item types with the empty union, which matches no value.

        Otherwise a few bytes could declare 2**60 elements.
        """
        for definition in self._named_types.values():
            for subschema in list(_walk_schema(definition)):
                is_array = isinstance(subschema, dict) and subschema["type"] == "array"
                if is_array and self._is_zero_size(subschema["items"]):
                    subschema["items"] = []

    def _is_zero_size(self, schema: Any) -> bool:
        if isinstance(schema, str):
            is_named = schema in self._named_types
            return self._is_zero_size(self._named_types[schema]) if is_named else schema == "null"
        if isinstance(schema, list):
            return False
        if "fields" in schema:
            return all(self._is_zero_size(field["type"]) for field in schema["fields"])
        return bool(schema["type"] == "null" or schema.get("size") == 0)


def _walk_schema(schema: Any) -> Iterator[Any]:
    """Yield `schema` and every schema that is defined inline within it."""
    yield schema
    if isinstance(schema, dict):
        children = [schema[key] for key in ("items", "values") if key in schema]
        schema = children + [field["type"] for field in schema.get("fields", ())]
    if isinstance(schema, list):
        for member in schema:
            yield from _walk_schema(member)


def _parse_schema_json(text: str) -> Any:
    """Parse `text` without defaults: reading ignores them, and fastavro rejects some in use."""
    return json.loads(text, object_hook=lambda node: {k: node[k] for k in node if k != "default"})
