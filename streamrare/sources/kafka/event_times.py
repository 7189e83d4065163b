"""Reads the event times of Kafka records before they are merged.

Parsers have state that is saved with the cursor, so they must see records in merged order. The
time of a JSON message is therefore read with a decoder that skips every other field. Avro cannot
be skipped through, so the decoded value stays with the message for the parser to use.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.encoding.value_parsing import parse_timestamps
from streamrare.sources.formats.avro_messages import (
    AvroMessageDecoder,
    DecodedMessage,
    has_registry_header,
)
from streamrare.sources.formats.parser import MAX_RECORD_BYTES, BadRecordError, ParseOptions
from streamrare.sources.kafka.queues import KafkaRecord
from streamrare.sources.kafka.time_paths import KeyPath

_JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_TIME_TYPES = frozenset({str, int, float})
_needs_escapes = re.compile(r'["\\\x00-\x1f]').search  # msgspec rejects such field names.


class EventTimeReader:
    """Extracts event times from JSON or Avro records, without using the parser."""

    def __init__(self, options: ParseOptions) -> None:
        self._registry_settings = options.registry
        self._may_be_avro = options.registry is not None and options.format in ("avro", "debezium")

    def decode_avro(self, records: list[KafkaRecord]) -> list[KafkaRecord]:
        """Return `records` with each readable Avro value as a `DecodedMessage`.

        Raises SchemaPendingError while a schema is being fetched.
        """
        if not self._may_be_avro:
            return records
        self._avro_decoder.load_schemas(record.value for record in records if record.value)
        return list(map(self._decode_avro_record, records))

    def read_messages(self, records: Sequence[KafkaRecord]) -> list[Any]:
        """Return the decoded value of each of `records`, or None where there is none."""
        return [_decode_message(record.value) for record in records]

    def read_times(self, records: Sequence[KafkaRecord], path: KeyPath) -> FloatArray:
        """Return the time in seconds at `path` in each of `records`, or NaN where there is none."""
        if self._may_be_avro or any(map(_needs_escapes, path)):
            values = [_get_value(message, path) for message in self.read_messages(records)]
        else:
            values = _project_json([record.value or b"{}" for record in records], path)
        is_present = list(map(_TIME_TYPES.__contains__, map(type, values)))
        times = np.full(len(values), np.nan)
        times[is_present] = parse_timestamps(list(map(str, compress(values, is_present))))
        return times

    @cached_property
    def _avro_decoder(self) -> AvroMessageDecoder:
        return AvroMessageDecoder(self._registry_settings)

    def _decode_avro_record(self, record: KafkaRecord) -> KafkaRecord:
        if (
            record.value
            and has_registry_header(record.value)
            and len(record.value) <= MAX_RECORD_BYTES
        ):
            with suppress(BadRecordError):  # The parser will reject it.
                message = DecodedMessage(record.value)
                message.value = self._avro_decoder.decode(record.value)
                return record._replace(value=message)
        return record


def _decode_message(message: bytes | None) -> Any:
    if isinstance(message, DecodedMessage):
        return message.value
    if message and len(message) <= MAX_RECORD_BYTES:
        with suppress(*_JSON_ERRORS):
            return msgspec.json.decode(message)
    return None


def _get_value(message: Any, path: KeyPath) -> Any:
    for key in path:
        message = message.get(key) if isinstance(message, dict) else None
    return message


def _project_json(messages: list[bytes], path: KeyPath) -> list[Any]:
    """Return the value at `path` in each of `messages`, or None where it is absent or invalid."""
    decode, get_value = _build_decoder(path), attrgetter(".".join(["value"] * len(path)))
    values: list[Any] = []
    remaining = iter(messages)
    while len(values) < len(messages):
        try:
            values.extend(map(get_value, map(decode, remaining)))
        except _JSON_ERRORS:  # `values` keeps the results for the messages before this one.
            values.append(None)
    return values


@lru_cache(64)
def _build_decoder(path: KeyPath) -> Callable[[bytes], Any]:
    """Return a JSON decoder to nested structs, each with only the next key of `path` as `value`."""
    value_type: Any = str | int | float | None
    default = None
    for key in reversed(path):
        fields = [("value", value_type, default)]
        value_type = msgspec.defstruct("Time", fields, rename={"value": key}, frozen=True, gc=False)
        default = value_type()
    return msgspec.json.Decoder(value_type).decode
