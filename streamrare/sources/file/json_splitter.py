"""Split JSON that is not line-delimited into records: array elements or concatenated values.

Only brackets and quotes are scanned here; each record is then decoded like a JSON line. Unbalanced
ones make the next record's start unknown, so they raise InputError.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, repeat

from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Event, Position
from streamrare.sources.file.read_position import Framing, ReadPosition
from streamrare.sources.formats.parser import MAX_RECORD_BYTES, TOO_LONG_REASON

_STRING_PREFIX_PATTERN = rb'"(?:[^"\\\n]++|\\.)*+'
_match_until_bracket = re.compile(rb'(?:[^"\[\]{}]++|%b")*+' % _STRING_PREFIX_PATTERN).match
_match_unterminated_string = re.compile(rb"%b\\?\Z" % _STRING_PREFIX_PATTERN).match
_match_separators = re.compile(rb"[\s,]*+").match
_match_scalar = re.compile(
    rb'[/#`][^\r\n]*+|(?:[^"\[\]{},\r\n]++|%b")*+' % _STRING_PREFIX_PATTERN
).match
_QUOTE, _OPEN_ARRAY, _CLOSE_ARRAY = b'"[]'
_UNWRAP_HINT = "if its events are in an array, extract them with jq -c '.%s[]'"


class _JsonFramingError(Exception):
    """The record boundaries cannot be determined."""


class JsonSplitter:
    """Splits a byte stream into batches of up to `batch_records` JSON values."""

    def __init__(self, read_position: ReadPosition, batch_records: int) -> None:
        self._read_position = read_position
        self._batch_records = batch_records
        self._buffer = b""
        # The scan state within the incomplete record at the start of `_buffer`.
        self._scanned_bytes = self._depth = 0
        self._event_array_key: str | None = None

    def feed(self, data: bytes) -> Iterator[Batch]:
        """Yield batches of the records that `data` completes, and buffer the remainder."""
        data, start = self._buffer + data, 0
        while True:
            spans: list[tuple[int, int]] = []
            end, framing, error_reason = self._split_records(data, start, spans)
            if end > start:
                yield self._build_batch(data, start, end, spans, framing)
            if error_reason:
                raise self._build_error(error_reason)
            start = end
            if len(spans) < self._batch_records:
                self._buffer = data[start:]
                return

    def finish(self) -> Iterator[Batch]:
        """Flush the buffer at end of input.

        Raises InputError if the JSON is incomplete, or is one object that wraps an array of events.
        """
        if self._buffer and not self._depth:
            yield from self.feed(b"\n")
        if self._buffer or self._read_position.framing == "array":
            raise self._build_error("the JSON is truncated, or a bracket is never closed")
        if self._event_array_key is not None and self._read_position.record_count == 1:
            key = self._event_array_key
            hint = _UNWRAP_HINT % (key if key.isidentifier() else "NAME")
            raise InputError(f"{self._read_position.name} contains only one JSON object; {hint}")

    def _split_records(
        self, data: bytes, offset: int, spans: list[tuple[int, int]]
    ) -> tuple[int, Framing, str | None]:
        """Append to `spans` the (start, end) of up to one batch of records from `offset`.

        Returns the offset after them, the framing there, and the reason for any framing error.
        """
        framing = self._read_position.framing
        try:
            while len(spans) < self._batch_records:
                offset = _get_match_end(_match_separators(data, offset))
                if offset >= len(data):
                    break
                if data[offset] == _OPEN_ARRAY and framing == "values":
                    offset, framing = offset + 1, "array"
                elif data[offset] == _CLOSE_ARRAY and framing == "array":
                    offset, framing = offset + 1, "values"
                else:
                    end = self._find_record_end(data, offset)
                    if (end or len(data)) - offset > MAX_RECORD_BYTES:
                        raise _JsonFramingError(
                            f"a JSON value is {TOO_LONG_REASON}; {_UNWRAP_HINT % 'NAME'}"
                        )
                    if end is None:
                        break
                    spans.append((offset, end))
                    offset = end
        except _JsonFramingError as error:
            return offset, framing, str(error)
        return offset, framing, None

    def _find_record_end(self, data: bytes, start: int) -> int | None:
        """Return the offset after the record at `start`, or None if it is incomplete."""
        if data[start] in b"]}":
            raise _JsonFramingError("a bracket is closed that was never opened")
        if data[start] not in b"[{":
            end = _get_match_end(_match_scalar(data, start))
            return None if _needs_more_data(data, end) else end
        offset, depth = (
            (start + self._scanned_bytes, self._depth) if self._depth else (start + 1, 1)
        )
        while depth:
            offset = _get_match_end(_match_until_bracket(data, offset))
            if _needs_more_data(data, offset):
                self._scanned_bytes, self._depth = offset - start, depth
                return None
            offset, depth = offset + 1, depth + (1 if data[offset] in b"[{" else -1)
        self._depth = 0
        return offset

    def _build_batch(
        self, data: bytes, start: int, end: int, spans: list[tuple[int, int]], framing: Framing
    ) -> Batch:
        read_position = self._read_position
        records = [data[first:last] for first, last in spans]
        boundaries = [start, *(first for first, _ in spans), end]
        *line_offsets, line_count = accumulate(
            map(data.count, repeat(b"\n"), boundaries, boundaries[1:])
        )
        build_position = partial(
            _build_position,
            read_position.name,
            read_position.line_number,
            line_offsets,
            read_position.record_count + 1,
        )
        parsed = read_position.parse_records(records, build_position, final=True)
        if (
            parsed.events
            and not read_position.record_count
            and read_position.framing == framing == "values"
        ):
            self._event_array_key = _find_event_array_key(parsed.events[0])
        read_position.advance(data[start:end], line_count)
        read_position.framing = framing
        read_position.record_count += len(records)
        return read_position.build_batch(records, build_position, parsed)

    def _build_error(self, error_reason: str) -> InputError:
        read_position = self._read_position
        line, record = read_position.line_number, read_position.record_count + 1
        return InputError(f"{read_position.name} line {line} record {record}: {error_reason}")


def _get_match_end(match: re.Match[bytes] | None) -> int:
    assert match is not None
    return match.end()


def _needs_more_data(data: bytes, offset: int) -> bool:
    """Return whether the scan stopped at `offset` because `data` ends in mid-record."""
    if (
        offset < len(data)
        and data[offset] == _QUOTE
        and not _match_unterminated_string(data, offset)
    ):
        raise _JsonFramingError("a quote is never closed")
    return offset == len(data) or data[offset] == _QUOTE


def _find_event_array_key(event: Event) -> str | None:
    """Return the key of an array of several objects in `event`, as in `{"Records": [...]}`."""
    for name, value in event.items() if isinstance(event, dict) else ():
        if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict):
            return str(name)
    return None


def _build_position(
    name: str, first_line: int, line_offsets: Sequence[int], first_record: int, index: int
) -> Position:
    return {"file": name, "line": first_line + line_offsets[index], "record": first_record + index}
