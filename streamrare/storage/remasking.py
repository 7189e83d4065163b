"""Masking of the stored values outside the monitor's snapshot, after the masking rules change."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from streamrare.common.records import Alert, Reject
from streamrare.config.settings import Settings
from streamrare.encoding.masking.alerts import mask_alert
from streamrare.encoding.masking.masker import Masker
from streamrare.encoding.masking.rejects import redact_rejects
from streamrare.storage.database import StateDatabase
from streamrare.storage.disk_outbox import DiskOutbox
from streamrare.storage.outbox import OutboxRecord
from streamrare.storage.store import RECENT_ALERT_PREFIX, RunPosition

_ALERT_KEYS = {"id", "fingerprint", "items", "message", "evidence"}


def mask_stored_records(database: StateDatabase, outbox: DiskOutbox, settings: Settings) -> None:
    """Mask the alerts and rejects in the outbox, the sinks' queues and the dashboard's history."""
    masker = Masker(settings.mask_overrides)

    def mask_record(record: OutboxRecord) -> OutboxRecord:
        if isinstance(record, Alert):
            return mask_alert(masker, record, settings.group_by)
        # It was redacted with its field names known, so unknown names need not be assumed secret.
        return redact_rejects([record], settings, fields=[""])[0]

    def mask_delivered_alert(record: OutboxRecord) -> OutboxRecord:
        """Also replace `id` and `fingerprint`, which are unkeyed hashes of the plaintext items."""
        masked = mask_record(record)
        if masked == record or not isinstance(masked, Alert):
            return masked
        alert_id, fingerprint = map(masker.hash_text, (masked.id, masked.fingerprint))
        return replace(masked, id=alert_id, fingerprint=fingerprint)

    outbox.rewrite_records(mask_record)
    with database.transaction():
        for name in database.list_names(""):
            is_delivered = name.startswith(RECENT_ALERT_PREFIX)
            value = database.get(name, object)
            masked = _map_records(value, mask_delivered_alert if is_delivered else mask_record)
            if masked != value:
                database.put(name, masked)


def mask_column_names(position: RunPosition) -> RunPosition:
    """Return `position` with the CSV column names in its cursors masked, as in the model."""

    def mask_cursor(cursor: Any) -> Any:
        match cursor:
            case {"layout": {"names": [*names]} as parser_state}:
                masked_names = list(map(Masker({}).mask_field_name, names))
                return cursor | {"layout": parser_state | {"names": masked_names}}
        return cursor

    cursor, history_cursor = map(mask_cursor, (position.cursor, position.history_cursor))
    return replace(position, cursor=cursor, history_cursor=history_cursor)


def _map_records(value: Any, transform: Callable[[OutboxRecord], OutboxRecord]) -> Any:
    """Return the JSON `value` with `transform` applied to each alert and reject within it."""
    if isinstance(value, list):
        return [_map_records(element, transform) for element in value]
    if not isinstance(value, dict):
        return value
    if value.keys() >= _ALERT_KEYS:
        return transform(msgspec.convert(value, Alert))
    if value.keys() == set(Reject.__struct_fields__):
        return transform(msgspec.convert(value, Reject))
    return {key: _map_records(member, transform) for key, member in value.items()}
