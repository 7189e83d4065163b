"""The base class of the converters, and accessors for change envelopes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from streamrare.common.records import ALL_ROWS, Event, Retraction
from streamrare.encoding.masking.secret_names import MESSAGE_KEY_FIELD
from streamrare.sources.formats.debezium.connect_values import RowImage
from streamrare.sources.formats.message_keys import find_field
from streamrare.sources.formats.parser import BadRecordError, ParseOptions
from streamrare.sources.source import log

_ENVELOPE_TIMES = ("ts_ms", "ts_us", "ts_ns")
_TABLE_PARTS = ("db", "schema", "table", "collection")
TABLE_FIELDS = tuple(f"source.{part}" for part in _TABLE_PARTS)

type MessageKeyReader = Callable[[bytes | None], RowImage]
"""Returns the columns of a message key."""


class SettingRequiredError(Exception):
    """The input would be miscounted unless a setting changes."""


class RowChange(NamedTuple):
    """One row's insert, snapshot read, update or delete. An absent image is empty."""

    operation: str
    before: RowImage
    after: RowImage
    table: str
    envelope: RowImage
    message_key: bytes | None


class ChangeConverter(ABC):
    """Converts the row changes of the input `name` to events and retractions."""

    def __init__(self, name: str, options: ParseOptions, read_key: MessageKeyReader) -> None:
        self.name = name
        self.options = options
        self._read_key = read_key
        self.state: dict[str, Any] = {"tables": {}}
        """Saved with the cursor, so entries are replaced and never modified.

        `tables` has, by table that has had a row, its group if `group_by` is a part of its name.
        """
        self._has_warned = False
        self._envelope_fields = [
            field
            for field in (options.time_field, options.group_by)
            if field and (field.startswith("source.") or field in _ENVELOPE_TIMES)
        ]

    @abstractmethod
    def convert(self, change: RowChange) -> list[Event]:
        """Return the events of the insert, snapshot read, update or delete `change`."""

    @abstractmethod
    def convert_tombstone(self, message_key: bytes | None) -> list[Event]:
        """Return the events of a message that has `message_key` and no value."""

    def convert_truncate(self, change: RowChange) -> list[Event]:
        """Return the events of the truncate `change`."""
        return self._truncate(change, {})

    def _truncate(self, change: RowChange, added_fields: RowImage) -> list[Event]:
        """Return the retraction of every row in the table of `change`, with `added_fields`."""
        tables, label = self.state["tables"], change.table or "the table"
        if change.table not in tables:
            return []
        if self._shares_window(change.table):
            raise BadRecordError(
                f"a truncate of {label} is not applied, as its rows share a window with those of"
                " another table, and they are still counted; give --group-by source.table"
            )
        log.info("%s: %s was truncated or read again, so its rows are retracted", self.name, label)
        group = tables[change.table]
        group_fields = {} if group is None else {self.options.group_by or "": group}
        return [Retraction({ALL_ROWS: True} | group_fields | added_fields)]

    def _build_events(
        self, change: RowChange, retracted: RowImage, added_fields: RowImage
    ) -> list[Event]:
        """Return the retraction of `retracted` and then the new row, each with `added_fields`."""
        for row in filter(None, (retracted, change.after)):
            row |= added_fields
            for field in self._envelope_fields:
                if find_field(row, field) is None:
                    row[field] = find_field(change.envelope, field)
        return [*filter(None, (retracted and Retraction(retracted), change.after))]

    def _shares_window(self, table: str) -> bool:
        """Return whether a window can hold rows of both `table` and another table."""
        tables = self.state["tables"]
        return list(tables.values()).count(tables[table]) > 1

    def _add_table(self, change: RowChange) -> None:
        tables, field = self.state["tables"], self.options.group_by
        if change.table in tables:
            return
        has_key_column = self.options.key not in (None, MESSAGE_KEY_FIELD)
        if tables and has_key_column and field not in self._envelope_fields:
            self._require_shards(change.table, next(iter(tables)))
        group = find_field(change.envelope, field) if field in TABLE_FIELDS else None
        self.state["tables"] = tables | {change.table: group}

    def _require_shards(self, table: str, first_table: str) -> None:
        """Raise SettingRequiredError unless both tables have one name, as shards do.

        If so, warn.
        """
        problem = f"rows of {table} would replace those of {first_table} that have the same key"
        hint = f"give --group-by source.%s, or on Kafka --key {MESSAGE_KEY_FIELD}"
        if table.rpartition(".")[2] != first_table.rpartition(".")[2]:
            raise SettingRequiredError(f"{problem}; read one table, or {hint % 'table'}")
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s; if keys repeat, %s", self.name, problem, hint % "db")


def count_values(row: RowImage) -> int:
    """Return how many columns of `row` are not null, 0, false or empty."""
    return sum(map(bool, row.values()))


def is_mongodb(envelope: RowImage) -> bool:
    """Return whether `envelope` is from the MongoDB connector."""
    is_text = isinstance(envelope.get("after"), str)
    return is_text or get_source(envelope, "collection") is not None


def get_source(envelope: RowImage, name: str) -> Any:
    """Return the member `name` of the `source` of `envelope`, or None."""
    source = envelope.get("source")
    return source.get(name) if isinstance(source, dict) else None


def get_table(envelope: RowImage) -> str:
    """Return the dotted name of the table of `envelope`, which is empty if it names none."""
    source = envelope.get("source")
    parts = map(source.get, _TABLE_PARTS) if isinstance(source, dict) else ()
    return ".".join(map(str, filter(None, parts)))
