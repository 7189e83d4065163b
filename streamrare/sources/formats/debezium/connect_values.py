"""Decode the value encodings of Kafka Connect and Debezium."""

from base64 import b64decode, b64encode
from contextlib import suppress
from decimal import Decimal
from typing import Any

from streamrare.sources.formats.envelopes import unwrap_payload
from streamrare.sources.formats.jsonl import decode_json
from streamrare.sources.formats.parser import BadRecordError

type RowImage = dict[str, Any]

UNAVAILABLE_VALUE = "__debezium_unavailable_value"
"""The placeholder for a large value that an update left unchanged."""
_UNAVAILABLE_BYTES = UNAVAILABLE_VALUE.encode()
_UNAVAILABLE_TEXTS = frozenset(
    {
        UNAVAILABLE_VALUE,
        b64encode(_UNAVAILABLE_BYTES).decode(),
        _UNAVAILABLE_BYTES.hex(),
        "b68a35a7-17ad-35b3-af2a-ae46edb4545a",  # Java's UUID.nameUUIDFromBytes
        f'{{"{UNAVAILABLE_VALUE}":"{UNAVAILABLE_VALUE}"}}',  # An hstore, as JSON
    }
)
_UNAVAILABLE_CONTAINERS = (
    {UNAVAILABLE_VALUE: UNAVAILABLE_VALUE},
    list(_UNAVAILABLE_BYTES),
    *([text] for text in _UNAVAILABLE_TEXTS),
)

_DECIMAL_SCHEMA_NAME = "org.apache.kafka.connect.data.Decimal"
_MAX_DECIMAL_LENGTH = 1000


def decode_connect_payload(message: bytes) -> Any:
    """Return the payload of the JSON `message`, with decimals decoded if it has a schema."""
    wrapper = decode_json(message)
    payload = unwrap_payload(wrapper)
    if payload is not wrapper and _DECIMAL_SCHEMA_NAME.encode() in message:
        try:
            return _decode_decimals(payload, wrapper.get("schema"))
        except AttributeError, KeyError, TypeError:
            raise BadRecordError("its schema is not one of Kafka Connect's") from None
    return payload


def to_row_image(image: Any) -> RowImage:
    """Return the columns of `before`, `after` or a key, with placeholders normalized."""
    if isinstance(image, str):  # MongoDB's documents come as text.
        image = decode_json(image.encode())
    if image is None:
        return {}
    if not isinstance(image, dict):
        raise BadRecordError("`before` or `after` is not a row")
    for name, value in image.items():
        if type(value) is str:
            if value in _UNAVAILABLE_TEXTS:
                image[name] = UNAVAILABLE_VALUE
        elif type(value) in (list, dict):
            if value in _UNAVAILABLE_CONTAINERS:
                image[name] = UNAVAILABLE_VALUE
            else:
                image[name] = _decode_variable_scale_decimal(value)
    return image


def _decode_decimals(value: Any, schema: Any) -> Any:
    if isinstance(value, str) and schema.get("name") == _DECIMAL_SCHEMA_NAME:
        return _decode_decimal(value, schema["parameters"]["scale"])
    if isinstance(value, list) and "items" in schema:
        return [_decode_decimals(element, schema["items"]) for element in value]
    if isinstance(value, dict):
        for field in schema.get("fields", ()):
            if field["type"] in ("bytes", "struct", "array") and field["field"] in value:
                value[field["field"]] = _decode_decimals(value[field["field"]], field)
    return value


def _decode_variable_scale_decimal(value: Any) -> Any:
    """Decode `value` if it is a `{scale, value}` pair, as in a column with no declared scale."""
    if isinstance(value, dict) and value.keys() == {"scale", "value"}:
        return _decode_decimal(value["value"], value["scale"]) or value
    return value


def _decode_decimal(encoded: Any, scale: Any) -> str | None:
    """Return the text of the base64 big-endian integer `encoded` at `scale`, or None if invalid."""
    from streamrare.encoding.canonical_text import to_canonical_text  # It loads numpy.

    with suppress(ValueError, TypeError):
        data, decimal_places = b64decode(encoded, validate=True), int(scale)
        if data == _UNAVAILABLE_BYTES:
            return UNAVAILABLE_VALUE
        if max(len(data), abs(decimal_places)) <= _MAX_DECIMAL_LENGTH:
            return to_canonical_text(
                Decimal(f"{int.from_bytes(data, signed=True)}e{-decimal_places}")
            )
    return None
