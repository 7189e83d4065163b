"""Parse Kafka records into a batch, rejecting each invalid record individually."""

from collections.abc import Sequence
from operator import attrgetter

from streamrare.common.errors import InputError, StreamrareError
from streamrare.common.records import Batch, Position, Reject, describe_position
from streamrare.sources.formats.parser import (
    MAX_RECORD_BYTES,
    TOO_LONG_REASON,
    FatalParseError,
    Parser,
    ParseResult,
    SchemaPendingError,
)
from streamrare.sources.kafka.queues import KafkaRecord
from streamrare.sources.positions import LazyPositions

_POSITION_FIELDS = ("topic", "partition", "offset")
_get_coordinates = attrgetter(*_POSITION_FIELDS)
_get_key = attrgetter("key")
_NOT_CAUSED_BY_A_RECORD = (
    FatalParseError,
    SchemaPendingError,
    StreamrareError,
    ImportError,
    MemoryError,
    OSError,
)


def parse_records(parser: Parser, records: list[KafkaRecord]) -> Batch:
    """Return the events and rejects of `records`. A tombstone reaches `parser` as an empty value.

    Raises SchemaPendingError, with the parser's state unchanged, while a schema is being fetched.
    """
    positions = LazyPositions(list(map(_get_coordinates, records)), _build_position)
    values = [record.value or b"" for record in records]
    parser_state = parser.state
    try:
        parsed = _parse_isolating_errors(parser, values, records, 0)
    except FatalParseError as error:
        raise InputError(f"{describe_position(positions[error.index])}: {error}") from None
    except SchemaPendingError:
        parser.state = parser_state
        raise
    rejects = [
        Reject(positions[index], reason, values[index][:MAX_RECORD_BYTES])
        for index, reason in sorted(parsed.errors)
    ]
    times = [records[index].timestamp / 1000 for index in parsed.line_indices]
    return Batch(
        parsed.events, LazyPositions(parsed.line_indices, positions.__getitem__), times, rejects
    )


def _parse_isolating_errors(
    parser: Parser, values: Sequence[bytes], records: Sequence[KafkaRecord], first_index: int
) -> ParseResult:
    """Parse `values`, bisecting to reject those that are too long or make `parser` raise.

    `values` are those of `records` from `first_index` on. The result has indices of `records`.
    """
    reason = TOO_LONG_REASON
    parser_state = parser.state
    if max(map(len, values), default=0) <= MAX_RECORD_BYTES:
        try:
            return _parse_part(parser, values, records, first_index)
        except _NOT_CAUSED_BY_A_RECORD:
            raise
        except Exception as error:  # Its message is omitted, since it may quote the record.
            reason = f"the parser raised {type(error).__name__}"
            parser.parse_messages([], [])  # If this raises too, no record is the cause.
            parser.state = parser_state
    if len(values) == 1:
        return ParseResult([], [], [(first_index, reason)], 1)
    middle = len(values) // 2
    # Copies drop any decoded Avro values, which the failed attempt may have modified.
    values = list(map(bytes, values))
    left = _parse_isolating_errors(parser, values[:middle], records, first_index)
    right = _parse_isolating_errors(parser, values[middle:], records, first_index + middle)
    return ParseResult(
        [*left.events, *right.events],
        [*left.line_indices, *right.line_indices],
        [*left.errors, *right.errors],
        len(values),
    )


def _parse_part(
    parser: Parser, values: Sequence[bytes], records: Sequence[KafkaRecord], first_index: int
) -> ParseResult:
    while True:
        keys = map(_get_key, records[first_index : first_index + len(values)])
        try:
            return _shift_indices(parser.parse_messages(values, keys), first_index)
        except FatalParseError as error:
            error.index += first_index
            raise
        except SchemaPendingError as error:
            # Raising from a part of the batch would restart the bisection at each slow reply.
            if error.reason or len(values) == len(records):
                raise


def _shift_indices(parsed: ParseResult, shift: int) -> ParseResult:
    if not shift:
        return parsed
    return parsed._replace(
        line_indices=[index + shift for index in parsed.line_indices],
        errors=[(index + shift, reason) for index, reason in parsed.errors],
    )


def _build_position(coordinates: tuple[str, int, int]) -> Position:
    return dict(zip(_POSITION_FIELDS, coordinates, strict=True))
