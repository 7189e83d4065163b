"""Convert changes whose previous row is identified by its values in `before`."""

import msgspec
from xxhash import xxh3_128_hexdigest

from streamrare.common.records import CHANGE_ID, Event
from streamrare.encoding.masking.secret_names import MESSAGE_KEY_FIELD
from streamrare.sources.formats.debezium.connect_values import UNAVAILABLE_VALUE, RowImage
from streamrare.sources.formats.debezium.converter import (
    ChangeConverter,
    RowChange,
    SettingRequiredError,
    count_values,
    get_source,
    is_mongodb,
)
from streamrare.sources.formats.message_keys import MONGODB_ID, find_field

_LOG_POSITION_PARTS = (
    *("lsn",),  # Postgres
    *("file", "pos", "row"),  # MySQL and MariaDB
    *("commit_lsn", "change_lsn", "event_serial_no"),  # SQL Server and Db2
    *("scn", "rs_id", "ssn"),  # Oracle
    *("ord",),  # MongoDB, within `ts_ms`
)
"""The members of `source` that a second delivery of a change repeats."""
_SNAPSHOT_STARTS = ("first", "first_in_data_collection")


class KeylessConverter(ChangeConverter):
    """Matches rows by value. `state["fewest"]` is the minimum number of values in any row."""

    def convert_tombstone(self, message_key: bytes | None) -> list[Event]:
        return []

    def convert_truncate(self, change: RowChange) -> list[Event]:
        return self._truncate(change, _identify_change(change))

    def convert(self, change: RowChange) -> list[Event]:
        before, after = change.before, change.after
        min_value_count = self.state.get("fewest", 0)
        if reason := self._find_reason_for_key(change, min_value_count):
            raise SettingRequiredError(
                f"{reason}, so rows must be matched by key; give --key {self._suggest_key(change)}"
            )
        is_restart = get_source(change.envelope, "snapshot") in _SNAPSHOT_STARTS
        events = self._truncate(change, {}) if is_restart else []
        self._add_table(change)
        if after:
            self.state["fewest"] = min(min_value_count or len(after), count_values(after) or 1)
        return events + self._build_events(change, before, _identify_change(change))

    def _find_reason_for_key(self, change: RowChange, min_value_count: int) -> str | None:
        """Return why `change` cannot be applied without a key, or None if it can."""
        before, after, group_field = change.before, change.after, self.options.group_by
        if change.operation == "r" and change.table in self.state["tables"]:
            snapshot = get_source(change.envelope, "snapshot")
            # Rows with message keys may be on several partitions, and so out of order.
            can_truncate = not (change.message_key or self._shares_window(change.table))
            if snapshot == "incremental" or (snapshot in _SNAPSHOT_STARTS and not can_truncate):
                return "this snapshot repeats rows that may be counted already"
        if change.operation not in "ud":
            return None
        # Postgres sends only the key by default, and fills the rest with 0 or "".
        if 2 * count_values(before) <= min_value_count and (not before or min_value_count):
            return f"this {'update' if after else 'delete'} does not contain the whole earlier row"
        if self.options.time_field in self._envelope_fields:
            return "time_field is the envelope's time"
        is_moved = group_field and find_field(before, group_field) != find_field(after, group_field)
        if is_moved and UNAVAILABLE_VALUE in after.values():
            return f"this update changes {group_field!r} and omits a large column"
        return None

    def _suggest_key(self, change: RowChange) -> str:
        if is_mongodb(change.envelope):
            return MONGODB_ID
        columns = self._read_key(change.message_key)
        return MESSAGE_KEY_FIELD if len(columns) > 1 else next(iter(columns), "") or "COLUMN"


def _identify_change(change: RowChange) -> RowImage:
    """Return the `@change` field of `change`, or no field if it has no position in a log.

    The rows of one bulk statement can share a position, so their values are hashed with it.
    Those of a snapshot all do, and can be equal unless the table has a primary key.
    """
    source = change.envelope.get("source")
    if not isinstance(source, dict) or (change.operation == "r" and not change.message_key):
        return {}
    position = list(map(source.get, _LOG_POSITION_PARTS))
    if position.count(None) == len(position):
        return {}
    if "ord" in source:
        position.append(source.get("ts_ms"))
    identity = position, change.operation, change.table, change.before, change.after
    return {CHANGE_ID: xxh3_128_hexdigest(msgspec.json.encode(identity))}
