"""Debezium's change events, as JSON or Avro, decoded for a converter."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from streamrare.common.records import DELETED_FIELD, Event
from streamrare.encoding.masking.secret_names import MESSAGE_KEY_FIELD
from streamrare.sources.formats.avro_messages import AvroMessageDecoder, has_registry_header
from streamrare.sources.formats.debezium.connect_values import (
    UNAVAILABLE_VALUE,
    RowImage,
    decode_connect_payload,
    to_row_image,
)
from streamrare.sources.formats.debezium.converter import (
    RowChange,
    SettingRequiredError,
    get_source,
    get_table,
    is_mongodb,
)
from streamrare.sources.formats.debezium.keyed import KeyedConverter
from streamrare.sources.formats.debezium.keyless import KeylessConverter
from streamrare.sources.formats.envelopes import ROW_OPERATIONS, is_control_message
from streamrare.sources.formats.message_keys import decode_json_key, read_key_columns
from streamrare.sources.formats.parser import (
    NOT_UTF8_REASON,
    BadRecordError,
    FatalParseError,
    ParseOptions,
    Parser,
    ParseResult,
)


class DebeziumParser(Parser):
    """Parses change events into rows and retractions. It shares `state` with its converter."""

    def __init__(self, name: str, options: ParseOptions) -> None:
        super().__init__(name, options)
        self.state = {}
        converter_type = KeyedConverter if options.key else KeylessConverter
        self._converter = converter_type(name, options, self._read_key)

    def parse(self, lines: Sequence[bytes], final: bool) -> ParseResult:
        if self.options.key == MESSAGE_KEY_FIELD and lines:
            raise FatalParseError(
                0, f"--key {MESSAGE_KEY_FIELD} needs a Kafka source; name a column"
            )
        return self._parse_values(lines, [None] * len(lines), decode_connect_payload)

    def parse_messages(self, values: Sequence[bytes], keys: Iterable[bytes | None]) -> ParseResult:
        keys = list(keys)
        if self.options.registry is not None:
            self._avro_decoder.load_schemas([*values, *filter(None, keys)])
            return self._parse_values(values, keys, self._decode_value)
        has_rows = isinstance(self.state, dict) and self.state.get("tables")
        if values and has_registry_header(values[0]) and not has_rows:
            raise FatalParseError(0, "is in Avro, which needs a url under [kafka.registry]")
        return self._parse_values(values, keys, decode_connect_payload)

    @cached_property
    def _avro_decoder(self) -> AvroMessageDecoder:
        return AvroMessageDecoder(self.options.registry)

    def _decode_value(self, message: bytes) -> Any:
        return (
            self._avro_decoder.decode(message)
            if has_registry_header(message)
            else decode_connect_payload(message)
        )

    def _decode_key(self, message_key: bytes) -> Any:
        if has_registry_header(message_key) and self.options.registry is not None:
            return self._avro_decoder.decode_key(message_key)
        if self.options.key != MESSAGE_KEY_FIELD and not message_key.lstrip().startswith(b"{"):
            return decode_json_key(message_key)
        try:
            return decode_connect_payload(message_key)
        except BadRecordError, UnicodeDecodeError:
            return None

    def _read_key(self, message_key: bytes | None) -> RowImage:
        return to_row_image(read_key_columns(message_key, self._decode_key, self.options.key or ""))

    def _parse_values(
        self, values: Sequence[bytes], keys: Sequence[bytes | None], decode: Callable[[bytes], Any]
    ) -> ParseResult:
        # Copy the state, which earlier cursors share. Discard the state of another format.
        self.state = {"tables": {}} | (self.state if isinstance(self.state, dict) else {})
        self._converter.state = self.state
        events: list[Event] = []
        line_indices, errors = [], []
        for index, value in enumerate(values):
            if value.isspace():
                continue
            try:
                converted = self._convert_message(decode(value) if value else None, keys[index])
            except UnicodeDecodeError:
                errors.append((index, NOT_UTF8_REASON))
            except BadRecordError as error:
                errors.append((index, str(error)))
            except SettingRequiredError as error:
                raise FatalParseError(index, str(error)) from None
            else:
                events += converted
                line_indices += [index] * len(converted)
        return ParseResult(events, line_indices, errors, len(values))

    def _convert_message(self, message: Any, message_key: bytes | None) -> list[Event]:
        """Return the events that one decoded `message` stands for."""
        if message is None:
            return self._converter.convert_tombstone(message_key)
        envelope = message if isinstance(message, dict) else {}
        operation = envelope.get("op")
        has_envelope = "after" in envelope or "before" in envelope or "source" in envelope
        if operation in ROW_OPERATIONS and has_envelope:
            return self._converter.convert(self._read_change(envelope, message_key))
        if is_control_message(envelope):
            return []
        if operation == "t":
            change = RowChange(operation, {}, {}, get_table(envelope), envelope, message_key)
            return self._converter.convert_truncate(change)
        is_flattened = envelope and (message_key or DELETED_FIELD in envelope)
        if is_flattened and self.options.key and not self.state["tables"]:
            return self._converter.convert(
                RowChange("u", {}, to_row_image(envelope), "", {}, message_key)
            )
        raise BadRecordError("not a change event; read flattened rows with --format jsonl")

    def _read_change(self, envelope: RowImage, message_key: bytes | None) -> RowChange:
        """Return the change in `envelope`, with placeholders filled from the other row image."""
        operation = envelope["op"]
        before = to_row_image(envelope.get("before")) if operation in "ud" else {}
        after = to_row_image(envelope.get("after")) if operation != "d" else {}
        if not after and operation != "d":
            hint = (
                "; set capture.mode to change_streams_update_full" if is_mongodb(envelope) else ""
            )
            raise BadRecordError(f"a change with op {operation!r} and no row in `after`{hint}")
        if before and UNAVAILABLE_VALUE in after.values():
            # With a key, `before` may be filled with blanks. Without one, it is the whole row.
            known_values = {k: v for k, v in before.items() if v or not self.options.key}
            after = {
                k: known_values.get(k, v) if v == UNAVAILABLE_VALUE else v for k, v in after.items()
            }
        elif (
            UNAVAILABLE_VALUE in before.values()
            and get_source(envelope, "connector") == "sqlserver"
        ):
            # SQL Server omits a (max) column from `before` only if the update left it unchanged.
            before = {
                k: after.get(k, v) if v == UNAVAILABLE_VALUE else v for k, v in before.items()
            }
        return RowChange(operation, before, after, get_table(envelope), envelope, message_key)
