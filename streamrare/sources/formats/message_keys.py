"""The keys of Kafka messages, which identify the row that a tombstone or a delete removes."""

from collections.abc import Callable
from typing import Any

import msgspec

MONGODB_ID = "_id"
_MONGODB_KEY_COLUMN = "id"
"""The MongoDB connector's message key has this one column, with `_id` as extended JSON text."""
_MONGODB_SCALARS = ("$oid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal", "$date")
_INTEGER_SIZES = (4, 8)
"""In bytes, as Kafka's IntegerSerializer and LongSerializer write them."""

type MessageKeyDecoder = Callable[[bytes], Any]
"""Decodes a message key to plain values, or returns None if it is not in a known encoding."""


def read_key_columns(
    message_key: bytes | None, decode: MessageKeyDecoder, key_field: str
) -> dict[str, Any]:
    """Return the columns of `message_key`. A bare value is assigned to the column `key_field`."""
    if not message_key:
        return {}
    value = decode(message_key)
    if value is None:
        value = _decode_primitive(message_key)
    if not isinstance(value, dict):
        return {key_field: value}
    if key_field.partition(".")[0] == MONGODB_ID and value.keys() == {_MONGODB_KEY_COLUMN}:
        document_id = _parse_mongodb_id(value[_MONGODB_KEY_COLUMN])
        return {MONGODB_ID: to_scalar_id(document_id) if key_field == MONGODB_ID else document_id}
    return value


def to_scalar_id(document_id: Any) -> Any:
    """Return one value for a MongoDB `_id`, which may be a type wrapper or a nested document."""
    value = _remove_type_wrappers(document_id)
    return msgspec.json.encode(value, order="sorted").decode() if isinstance(value, dict) else value


def find_field(record: Any, field: str) -> Any:
    """Return the value of `field`, which may be a dotted path, in `record`, or None."""
    if not isinstance(record, dict):
        return None
    if field in record:
        return record[field]
    head, dot, rest = field.partition(".")
    return find_field(record.get(head), rest) if dot else None


def decode_json_key(message_key: bytes) -> Any:
    """Decode a JSON object or string, or return None. Text such as `1.10` must stay verbatim."""
    if message_key.lstrip().startswith((b"{", b'"')):
        try:
            return msgspec.json.decode(message_key)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            return None
    return None


def _decode_primitive(message_key: bytes) -> str | int:
    text = message_key.decode(errors="surrogateescape")
    if len(message_key) in _INTEGER_SIZES and not text.isprintable():
        return int.from_bytes(message_key, signed=True)
    return message_key.decode(errors="backslashreplace")


def _parse_mongodb_id(value: Any) -> Any:
    parsed = decode_json_key(value.encode()) if isinstance(value, str) else None
    return value if parsed is None else parsed


def _remove_type_wrappers(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (type_name := next(iter(value))) in _MONGODB_SCALARS:
        return str(_remove_type_wrappers(value[type_name]))
    # The key has a 64-bit integer as a number where the document has it as wrapped text.
    members = ((name, _remove_type_wrappers(member)) for name, member in value.items())
    return {name: str(member) if type(member) is int else member for name, member in members}
