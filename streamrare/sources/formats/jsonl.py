"""JSON records: an object is an event, and an array of scalars is a basket."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from streamrare.common.records import Event
from streamrare.encoding.canonical_text import SCALAR_TYPES
from streamrare.encoding.flatten.tuples import MIN_COLUMNAR_BATCH_SIZE, TupleBatch, find_common_keys
from streamrare.sources.formats.envelopes import PlainRecordParser
from streamrare.sources.formats.parser import BadRecordError, ParseResult, parse_each

MAX_DEPTH = 256
TOO_DEEP_REASON = f"nested more than {MAX_DEPTH} deep"
_MAX_UNCHECKED_LINE_BYTES = 2 * MAX_DEPTH  # No line this short can be too deep.
_NOT_A_NUMBER = re.compile(rb"[:,\[]\s?-?(NaN|Infinity)\s?[,}\]\n]")

_is_plain_name = re.compile(r'[^"\\\x00-\x1f]*').fullmatch  # msgspec rejects names with escapes.
_decode_raw_json = msgspec.json.Decoder().decode


class JsonLinesParser(PlainRecordParser):
    """Parses one JSON value per record, with fast paths for batches of valid objects."""

    _field_names: tuple[str, ...] = ()
    """The fields of the latest events, if those were flat and had mostly the same fields."""

    def parse(self, lines: Sequence[bytes], final: bool) -> ParseResult:
        if max(map(len, lines), default=0) <= _MAX_UNCHECKED_LINE_BYTES:
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if events := self._decode_tuples(lines) or self._decode_dicts(lines):
                    parsed = ParseResult(events, range(len(lines)), (), len(lines))
                    return self.check_for_change_events(parsed)
        return self.check_for_change_events(parse_each(lines, _parse_line))

    def _decode_tuples(self, lines: Sequence[bytes]) -> TupleBatch | None:
        """Decode `lines` to tuples, without dicts. Return None unless all fields are known."""
        if self._field_names and len(lines) >= MIN_COLUMNAR_BATCH_SIZE:
            with suppress(msgspec.ValidationError):
                decode = _build_tuple_decoder(self._field_names)
                rows = map(msgspec.structs.astuple, map(decode, lines))
                return TupleBatch(self._field_names, list(rows))
        return None

    def _decode_dicts(self, lines: Sequence[bytes]) -> list[Event] | None:
        """Decode `lines` with no Python-level loop. Return None unless all are objects."""
        events = list(map(_decode_raw_json, lines))
        if set(map(type, events)) != {dict}:
            return None
        self._field_names = ()
        is_flat = SCALAR_TYPES.issuperset(map(type, events[0].values()))
        if is_flat and len(events) >= MIN_COLUMNAR_BATCH_SIZE:
            names = find_common_keys(events)
            if names and all(map(_is_plain_name, names)):
                self._field_names = names
        return events


@lru_cache(8)
def _build_tuple_decoder(names: tuple[str, ...]) -> Callable[[bytes], Any]:
    """Return a JSON decoder to a struct with the optional fields `names`, and no others."""
    renames = {f"field_{index}": name for index, name in enumerate(names)}
    fields = [(field, Any, None) for field in renames]
    row_type = msgspec.defstruct(
        "Row", fields, rename=renames, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(row_type).decode


def _parse_line(line: bytes) -> Event:
    value = decode_json(line)
    return value if type(value) is dict else to_event(value)


def decode_json(text: bytes) -> Any:
    """Decode `text`. Raises BadRecordError if it is invalid or nested deeper than MAX_DEPTH."""
    try:
        value = _decode_raw_json(text)
    except msgspec.DecodeError as error:
        raise BadRecordError(_describe_json_error(text.strip(), error)) from None
    except RecursionError:
        raise BadRecordError(TOO_DEEP_REASON) from None
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _measure_depth(value) > MAX_DEPTH:
        raise BadRecordError(TOO_DEEP_REASON)
    return value


def to_event(value: Any) -> Event:
    """Return `value` if it is an object or an array of scalars, or raise BadRecordError."""
    if isinstance(value, dict) or (isinstance(value, list) and _measure_depth(value) == 1):
        return value
    if isinstance(value, list) and isinstance(value[0], dict):
        raise BadRecordError("an array of events, not one; read such a file with --format json")
    raise BadRecordError("neither an object nor an array of plain values")


def _describe_json_error(text: bytes, error: msgspec.DecodeError) -> str:
    if text in (b"[", b"{"):
        return "opens JSON that spans lines; read such a file with --format json"
    if text.startswith(b"\0") and text.strip(b"\0"):
        return "starts with a zero byte, as Avro messages do; read those with --format avro"
    if text.startswith((b"//", b"#", b"```")):
        return "a comment or a code fence, which JSON does not have"
    if "invalid character" in str(error) and _NOT_A_NUMBER.search(text):
        return "broken JSON: it has NaN or Infinity, which JSON does not; write null"
    detail = str(error).removeprefix("JSON is malformed: ")
    return f"broken JSON: {detail[0].lower()}{detail[1:]}"


def _measure_depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [member for member in level if isinstance(member, dict | list)]:
        depth += 1
        level = [
            child
            for member in level
            for child in (member.values() if isinstance(member, dict) else member)
        ]
    return depth
