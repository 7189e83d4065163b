"""Conversion of stored state from the formats of earlier releases to the current format.

To change what is stored after a release: increment `STATE_FORMAT`, add a module like `format_3`
for the released format, call it from here, and add fixtures made with that release to
tests/storage/fixtures/.
"""

from typing import Any

from streamrare.common.errors import InputError
from streamrare.common.serialization import StateSchemaError, check_keys, convert_value
from streamrare.migrations import format_3

STATE_FORMAT = 4
"""The format that this version writes, in snapshots and in state directories."""
MIN_STATE_FORMAT = 3


def migrate_snapshot(snapshot: dict[str, Any]) -> int:
    """Convert a deserialized monitor `snapshot` to `STATE_FORMAT` in place.

    Return the format that it had. If that is 3, call `format_3.backfill_model` after loading.
    Raise InputError for an unsupported format, and StateSchemaError for an invalid snapshot.
    """
    check_keys(snapshot, ("format", "settings", "state"))
    stored_format: int = convert_value(snapshot, "format", int)
    if problem := describe_unsupported_format(stored_format):
        raise InputError(f"the snapshot {problem}")
    if stored_format == 3:
        try:
            format_3.migrate_snapshot(snapshot)
        except (LookupError, TypeError, AttributeError) as error:
            raise StateSchemaError(f"not a snapshot of format 3 ({error!r})") from None
    snapshot["format"] = STATE_FORMAT
    return stored_format


def describe_unsupported_format(stored_format: int) -> str | None:
    """Return a sentence without its subject that says why `stored_format` is unreadable, if so."""
    if stored_format > STATE_FORMAT:
        remedy = f"reads up to {STATE_FORMAT}; upgrade streamrare"
    elif stored_format < MIN_STATE_FORMAT:
        remedy = f"reads none before {MIN_STATE_FORMAT}; start with a new state"
    else:
        return None
    return f"has format {stored_format}, and this version {remedy}"
