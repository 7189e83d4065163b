"""Convert changes whose previous row is identified by the setting `key`."""

import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from streamrare.common.records import GROUP_SCOPED_KEY, Event
from streamrare.encoding.masking.secret_names import MESSAGE_KEY_FIELD
from streamrare.sources.formats.debezium.connect_values import UNAVAILABLE_VALUE, RowImage
from streamrare.sources.formats.debezium.converter import (
    TABLE_FIELDS,
    ChangeConverter,
    RowChange,
    count_values,
)
from streamrare.sources.formats.envelopes import describe_unusable_tombstone
from streamrare.sources.formats.message_keys import MONGODB_ID, find_field, to_scalar_id
from streamrare.sources.formats.parser import BadRecordError

_MAX_PENDING_TOMBSTONES = 256


class KeyedConverter(ChangeConverter):
    """Matches rows by key. Its `state` has two more entries.

    `key_has_group`: by table, whether `group_by` is a column of its message key.
    `pending_tombstones`: the checksums of the message keys of deletes whose tombstone is due.
    """

    def convert(self, change: RowChange) -> list[Event]:
        if change.envelope:
            self._add_table(change)
        if self.options.key == MESSAGE_KEY_FIELD:
            retracted = self._assign_message_key(change)
        else:
            retracted = self._find_retracted_key(change)
        if change.operation == "d" and change.message_key:
            pending = [
                *self.state.get("pending_tombstones", ()),
                _compute_checksum(change.message_key),
            ]
            self.state["pending_tombstones"] = pending[-_MAX_PENDING_TOMBSTONES:]
        if (group_field := self.options.group_by) is None:
            return self._build_events(change, retracted, {})
        before, after, key_field = change.before, change.after, self.options.key or ""
        if not after:
            if (group := find_field(self._read_key(change.message_key), group_field)) is not None:
                retracted[group_field] = group
        elif not retracted and UNAVAILABLE_VALUE not in after.values():
            # Only `before` shows a move if the key's scope is its group.
            is_moved = find_field(before, group_field) not in (None, find_field(after, group_field))
            retracted = before | {key_field: find_field(after, key_field)} if is_moved else {}
        is_scoped = self._is_key_group_scoped(change, group_field)
        return self._build_events(change, retracted, {GROUP_SCOPED_KEY: True} if is_scoped else {})

    def _assign_message_key(self, change: RowChange) -> RowImage:
        """Give the row its `@key`. Return the row to retract, which is empty unless a delete."""
        if not (columns := self._read_key(change.message_key)):
            raise BadRecordError("the message has no key")
        identity = msgspec.json.encode([change.table, columns], order="sorted")
        (change.after or change.before)[MESSAGE_KEY_FIELD] = xxh3_128_hexdigest(identity)
        return {} if change.after else change.before

    def _find_retracted_key(self, change: RowChange) -> RowImage:
        """Return the row to retract. It is empty if `after` replaces the row with its own key."""
        before, after, key_field = change.before, change.after, self.options.key or ""
        if key_field == MONGODB_ID:
            for row in filter(None, (before, after)):
                row[MONGODB_ID] = to_scalar_id(row.get(MONGODB_ID))
        old_key = find_field(before, key_field)
        if after:
            if (new_key := find_field(after, key_field)) is None:
                hint = (
                    f"give --key {MONGODB_ID}" if MONGODB_ID in after else "check the setting key"
                )
                raise BadRecordError(f"the row has no {key_field!r}; {hint}")
            return before if old_key not in (None, new_key, UNAVAILABLE_VALUE) else {}
        if not old_key:
            # Postgres fills a NOT NULL column outside the primary key with 0 or "".
            columns = self._read_key(change.message_key)
            if old_key is None or count_values(before) <= len(columns) > 0:
                old_key = find_field(columns, key_field)
        if old_key is None:
            raise BadRecordError(
                f"a delete with no {key_field!r} in `before` or in its message's key"
            )
        return before | {key_field: old_key}

    def _is_key_group_scoped(self, change: RowChange, group_field: str) -> bool:
        """Return whether two groups can have different rows with the key of `change`."""
        if self.options.key == MESSAGE_KEY_FIELD:
            return False
        if group_field in self._envelope_fields or not change.message_key:
            return group_field in self._envelope_fields
        key_has_group = self.state.get("key_has_group", {})
        if change.table not in key_has_group:
            has_group = find_field(self._read_key(change.message_key), group_field) is not None
            key_has_group = self.state["key_has_group"] = key_has_group | {change.table: has_group}
        return bool(key_has_group[change.table])

    def convert_tombstone(self, message_key: bytes | None) -> list[Event]:
        """Return the delete that a tombstone stands for, unless that delete has just come.

        It has not if the rows are flattened, or if log compaction has removed it.
        """
        key_field, tables = self.options.key, self.state["tables"]
        if not (key_field and message_key):
            return []
        pending = self.state.get("pending_tombstones", ())
        if (checksum := _compute_checksum(message_key)) in pending:
            self.state["pending_tombstones"] = [other for other in pending if other != checksum]
            return []
        group_field = self.options.group_by
        if len(tables) > 1 and (key_field == MESSAGE_KEY_FIELD or group_field in TABLE_FIELDS):
            raise BadRecordError(
                "a tombstone without its delete does not name its table, so its row is still"
                " counted; read one table, or raise the topic's min.compaction.lag.ms"
            )
        if (
            key_field != MESSAGE_KEY_FIELD
            and find_field(self._read_key(message_key), key_field) is None
        ):
            raise BadRecordError(describe_unusable_tombstone(key_field))
        table, group = next(iter(tables.items()), ("", None))
        before = {} if group is None else {group_field or "": group}
        # As an update, it does not expect another tombstone.
        return self.convert(RowChange("u", before, {}, table, {}, message_key))


def _compute_checksum(message_key: bytes) -> int:
    """Return 16 bits of a hash: it is stored in the cursor, and must not reveal `message_key`."""
    return xxh3_64_intdigest(message_key) & 0xFFFF
