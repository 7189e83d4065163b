"""Avro messages in the Schema Registry wire format: a zero byte, a schema id and a record."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

from streamrare.common.errors import ConfigError
from streamrare.config.schema_registry import SchemaRegistrySettings
from streamrare.sources.formats.envelopes import PlainRecordParser
from streamrare.sources.formats.jsonl import to_event
from streamrare.sources.formats.message_keys import decode_json_key
from streamrare.sources.formats.parser import (
    BadRecordError,
    ParseOptions,
    ParseResult,
    parse_each,
    require_extra,
)

_HEADER_BYTES = 5


def has_registry_header(message: bytes) -> bool:
    """Return whether `message` starts with a zero byte and a 4-byte schema id."""
    return len(message) >= _HEADER_BYTES and message[0] == 0


class DecodedMessage(bytes):
    """An Avro message with its decoded `value` attached, so that it is decoded only once."""

    value: Any


class AvroMessageDecoder:
    """Decodes messages with schemas from the registry that `settings` configure."""

    def __init__(self, settings: SchemaRegistrySettings | None) -> None:
        if settings is None:
            raise ConfigError("Avro messages need a schema registry; set url in [kafka.registry]")
        require_extra("fastavro", extra="avro")
        from streamrare.sources.formats.schema_registry import SchemaRegistryClient

        self._registry = SchemaRegistryClient(settings)

    def load_schemas(self, messages: Iterable[bytes]) -> None:
        """Fetch the schemas that `decode` needs for `messages`, or raise SchemaPendingError."""
        undecoded = (message for message in messages if not isinstance(message, DecodedMessage))
        self._registry.load_schemas(
            set(map(_read_schema_id, filter(has_registry_header, undecoded)))
        )

    def decode(self, message: bytes) -> Any:
        """Return the value of `message`, or raise BadRecordError. Call `load_schemas` first."""
        if isinstance(message, DecodedMessage):
            return message.value
        if not has_registry_header(message):
            raise BadRecordError("does not start with a zero byte and a schema's id")
        data = BytesIO(message)
        data.seek(_HEADER_BYTES)
        value = self._registry.get_schema(_read_schema_id(message)).read(data)
        if data.read(1):
            raise BadRecordError("has trailing bytes after a record of its schema")
        return value

    def decode_key(self, message_key: bytes) -> Any:
        """Decode an Avro or JSON `message_key`, or return None if it is neither."""
        if not has_registry_header(message_key):
            return decode_json_key(message_key)
        try:
            return self.decode(message_key)
        except BadRecordError:  # A small binary integer also starts with a zero byte.
            return None


class AvroMessageParser(PlainRecordParser):
    """Parses each Kafka message as one Avro record."""

    def __init__(self, name: str, options: ParseOptions) -> None:
        super().__init__(name, options)
        self._avro_decoder = AvroMessageDecoder(options.registry)

    def parse(self, lines: Sequence[bytes], final: bool) -> ParseResult:
        return self._parse_values(lines, ())

    def _parse_values(self, values: Sequence[bytes], message_keys: Iterable[bytes]) -> ParseResult:
        self._avro_decoder.load_schemas([*values, *message_keys])
        return self.check_for_change_events(
            parse_each(values, lambda value: to_event(self._avro_decoder.decode(value)))
        )

    def _decode_key(self, message_key: bytes) -> Any:
        return self._avro_decoder.decode_key(message_key)


def _read_schema_id(message: bytes) -> int:
    return int.from_bytes(message[1:_HEADER_BYTES])
