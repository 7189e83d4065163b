"""The canonical text of a value. Two values are the same item if their texts are equal."""

import math
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

# Beyond this, a float's digits are noise, so it keeps its exponent.
MAX_FLOAT_WITHOUT_EXPONENT = 1e21
SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


class NestedValueError(TypeError):
    """A scalar was expected, but the value is a container."""


def to_canonical_text(value: object) -> str | None:
    """Return the text of `value`, or None if it is null or NaN. `1` and `1.0` both give "1".

    Raises NestedValueError for a tuple, frozenset or mapping.
    """
    match value:
        case str():
            return str(value)
        case bool():
            return "true" if value else "false"
        case int():
            return str(value)
        case None:
            return None
        case float():
            if math.isnan(value):
                return None
            is_integer = math.fabs(value) < MAX_FLOAT_WITHOUT_EXPONENT and value == int(value)
            return str(int(value)) if is_integer else repr(float(value))
        case Decimal():
            return _format_decimal(value)
        case bytes():
            return _format_bytes(value)
        case date() | time():
            return value.isoformat()
        case np.datetime64():
            return None if np.isnat(value) else str(value)
        case np.generic():
            return to_canonical_text(value.item())
        case tuple() | frozenset() | Mapping():
            raise NestedValueError
    return str(value)


def to_canonical_texts(values: list[Any]) -> list[str | None]:
    """Return `to_canonical_text` of each of `values`, which must all have the same type."""
    value_type = type(values[0]) if values else str
    if value_type is float:
        return [repr(value) if value % 1 > 0 else to_canonical_text(value) for value in values]
    if value_type is str:
        return values
    return list(map(str if value_type is int else to_canonical_text, values))


def _format_decimal(value: Decimal) -> str | None:
    """Format `value` like the equal float, unless that would lose digits."""
    text = to_canonical_text(float(value))
    if text is None or Decimal(text) == value:
        return text
    digits = f"{value:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _format_bytes(value: bytes) -> str:
    """Decode printable UTF-8, as older writers store text as bytes; otherwise use base64."""
    with suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return b64encode(value).decode()


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to JSON types, without changing the items that it gives."""
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, dict):
        return {
            f"{k}": v if type(v) in SCALAR_TYPES else to_json_value(v) for k, v in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    return to_canonical_text(value)
