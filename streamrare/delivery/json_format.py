"""JSON encoding of sink messages."""

import base64
import json
import re
from collections.abc import Iterable
from itertools import accumulate, takewhile
from typing import Any

import msgspec

from streamrare.common.records import Reject
from streamrare.delivery.sinks.base import SinkMessage

# In UTF-8: DEL, the C1 controls, the line separators, and the bidirectional formatting characters.
_UNESCAPED_CONTROLS = re.compile(
    rb"\x7f|\xc2[\x80-\x9f]|\xd8\x9c|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
)


def to_json(value: object) -> bytes:
    """Return `value` as compact JSON with all control characters escaped."""
    try:
        return escape_json_controls(msgspec.json.encode(value))
    except UnicodeEncodeError:  # A lone surrogate, as from a file name that is not UTF-8.
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def escape_json_controls(data: bytes) -> bytes:
    """Escape the control characters that JSON allows in `data`, to make it safe on a terminal."""
    if data.isascii() and b"\x7f" not in data:
        return data
    return _UNESCAPED_CONTROLS.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)


def encode_message(message: SinkMessage, max_raw_bytes: int | None = None) -> bytes:
    """Return `message` as a JSON object, with a reject's `raw` truncated to `max_raw_bytes`."""
    return to_json(
        _build_dead_letter(message, max_raw_bytes) if isinstance(message, Reject) else message
    )


def encode_json_lines(messages: Iterable[SinkMessage]) -> list[bytes]:
    """Return one line of JSON, with its newline, for each of `messages`."""
    return [encode_message(message) + b"\n" for message in messages]


def count_fitting(values: Iterable[object], max_bytes: int) -> int:
    """Return how many of the first `values` fit in `max_bytes` as elements of a JSON array."""
    totals = accumulate(len(to_json(value)) + 1 for value in values)
    return sum(1 for _ in takewhile(lambda total: total <= max_bytes, totals))


def _build_dead_letter(reject: Reject, max_raw_bytes: int | None) -> dict[str, Any]:
    dead_letter = {"source": dict(reject.source), "reason": reject.reason, "size": len(reject.raw)}
    raw = reject.raw[:max_raw_bytes]
    try:
        return dead_letter | {"raw": raw.decode()}
    except UnicodeDecodeError:
        return dead_letter | {"raw_base64": base64.b64encode(raw).decode()}
