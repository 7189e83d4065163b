"""Recognize Debezium envelopes and tombstones among plain events."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from streamrare.common.records import Event, Retraction
from streamrare.sources.formats.message_keys import decode_json_key, find_field, read_key_columns
from streamrare.sources.formats.parser import FatalParseError, ParseOptions, Parser, ParseResult
from streamrare.sources.source import log

ROW_OPERATIONS = ("c", "r", "u", "d")
TOMBSTONES = (b"", b"null", b'{"schema":null,"payload":null}')
"""An empty message value, and its encodings by some versions of Connect's JSON converter."""
_INITIAL_STATE = "unread"
_DEFAULT_OPTIONS = ParseOptions("jsonl")
_DEBEZIUM_HINT = "contains Debezium change events; read it with --format debezium"


def unwrap_payload(message: Any) -> Any:
    """Return `message` without Kafka Connect's schema wrapper, if it has one."""
    is_wrapped = isinstance(message, dict) and "payload" in message and len(message) <= 2
    if is_wrapped and (len(message) == 1 or "schema" in message):
        return message["payload"]
    return message


def is_change_event(message: Any) -> bool:
    """Return whether `message` is a Debezium envelope of a row change."""
    payload = unwrap_payload(message)
    return (
        isinstance(payload, dict)
        and payload.get("op") in ROW_OPERATIONS
        and ("after" in payload or "before" in payload)
    )


def is_control_message(payload: dict[str, Any]) -> bool:
    """Return whether `payload` is a heartbeat, schema change, transaction or logical message."""
    return (
        payload.keys() == {"ts_ms"}
        or ("source" in payload and ("ddl" in payload or "tableChanges" in payload))
        or (payload.get("status") in ("BEGIN", "END") and "event_count" in payload)
        or payload.get("op") == "m"
    )


def describe_unusable_tombstone(key_field: str) -> str:
    """Return the reject reason for a tombstone whose message key lacks `key_field`."""
    return (
        f"a tombstone with no {key_field!r} in its message key, so its row is still counted; set"
        " key to a column of the message key, or give --format debezium --key @key"
    )


class PlainRecordParser(Parser):
    """The base of parsers whose records are events, not change envelopes."""

    def __init__(self, name: str, options: ParseOptions = _DEFAULT_OPTIONS) -> None:
        super().__init__(name, options)
        self.state = _INITIAL_STATE
        self._has_warned = False

    def parse_messages(self, values: Sequence[bytes], keys: Iterable[bytes | None]) -> ParseResult:
        """Parse `values`. With a `key`, a tombstone retracts the row in its message key."""
        tombstones: dict[int, bytes] = {}
        if self.options.key is not None and any(map(values.__contains__, TOMBSTONES)):
            messages = enumerate(zip(values, keys, strict=True))
            tombstones = {i: key for i, (value, key) in messages if key and value in TOMBSTONES}
            values = [b"" if index in tombstones else value for index, value in enumerate(values)]
        parsed = self._parse_values(values, tombstones.values())
        return self._add_retractions(parsed, tombstones) if tombstones else parsed

    def _parse_values(self, values: Sequence[bytes], message_keys: Iterable[bytes]) -> ParseResult:
        """Parse `values`, and load whatever `_decode_key` will need for `message_keys`."""
        return self.parse(values, final=True)

    def _decode_key(self, message_key: bytes) -> Any:
        return decode_json_key(message_key)

    def _add_retractions(self, parsed: ParseResult, tombstones: dict[int, bytes]) -> ParseResult:
        """Merge into `parsed` a retraction for each message key in `tombstones`, by index."""
        key_field = self.options.key or ""
        errors = list(parsed.errors)
        events: list[tuple[int, Event]] = list(zip(parsed.line_indices, parsed.events, strict=True))
        for index, message_key in tombstones.items():
            columns = read_key_columns(message_key, self._decode_key, key_field)
            if find_field(columns, key_field) is None:  # Only the key may have a schema wrapper.
                columns = read_key_columns(message_key, self._decode_key_payload, key_field)
            if (key := find_field(columns, key_field)) is None:
                errors.append((index, describe_unusable_tombstone(key_field)))
                continue
            row = {key_field: key}
            if group_field := self.options.group_by:
                row[group_field] = find_field(columns, group_field)
            events.append((index, Retraction(row)))
        events.sort(key=itemgetter(0))
        line_indices = [index for index, _ in events]
        return ParseResult(
            [event for _, event in events], line_indices, errors, parsed.consumed_count
        )

    def _decode_key_payload(self, message_key: bytes) -> Any:
        return unwrap_payload(self._decode_key(message_key))

    def check_for_change_events(self, parsed: ParseResult) -> ParseResult:
        """Return `parsed`, warning once if it has change envelopes, which would count a row twice.

        Raises FatalParseError if the input's first event is one, unless the format `jsonl` was
        requested. Later events never raise, so that a stray message cannot stop a monitor.
        """
        if not parsed.events:
            return parsed
        is_first = self.state == _INITIAL_STATE
        self.state = None
        if is_first and is_change_event(parsed.events[0]) and self.options.format != "jsonl":
            self.state = _INITIAL_STATE
            raise FatalParseError(parsed.line_indices[0], _DEBEZIUM_HINT)
        sample = parsed.events[0], parsed.events[-1]
        if not self._has_warned and any(map(is_change_event, sample)):
            self._has_warned = True
            log.warning(
                "%s %s, unless the envelopes themselves are to be watched",
                self.name,
                _DEBEZIUM_HINT,
            )
        return parsed
