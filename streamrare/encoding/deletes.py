"""Deletes that arrive as rows flagged with `__deleted`, from Debezium's flattening transforms."""

from collections.abc import Mapping
from itertools import accumulate, product

import numpy as np

from streamrare.common.hashing import compute_hash
from streamrare.common.records import DELETED_FIELD
from streamrare.encoding.encoded_batch import EncodedBatch

_FLAG_FIELDS = (DELETED_FIELD, f"{DELETED_FIELD}.string", f"{DELETED_FIELD}.boolean")
"""Avro's JSON encoding nests a nullable value under the name of its type."""
_TRUE_VALUES = ("true", "True", "TRUE")


def mark_deletes(events: EncodedBatch, key: str | None) -> EncodedBatch:
    """Return `events` with each row that is flagged as deleted turned into a retraction.

    The flag is a top-level field, or a sibling of `key`, as `payload.__deleted` is of `payload.id`.
    If `key` is None, rows are independent events, and are returned unchanged.
    """
    if key is None:
        return events
    prefixes = accumulate((f"{part}." for part in key.split(".")[:-1]), initial="")
    flag_fields = {prefix + name for prefix, name in product(prefixes, _FLAG_FIELDS)}
    if not (flag_fields := flag_fields.intersection(events.items.field_names)):
        return events
    hashes = [
        compute_hash(text, compute_hash(name)) for name, text in product(flag_fields, _TRUE_VALUES)
    ]
    is_true = np.append(np.isin(events.items.hashes, hashes), False)  # The last is for NONE.
    starts = events.rows.starts
    flag_cells = np.flatnonzero(is_true[events.cells]) + starts[0]
    is_retraction = events.rows.is_retraction.copy()
    is_retraction[np.searchsorted(starts, flag_cells, "right") - 1] = True
    rows = events.rows._replace(is_retraction=is_retraction)
    return EncodedBatch(rows, events.items, events.are_baskets)


def is_flagged_delete(event: object) -> bool:
    """Return whether the decoded `event` has a true `__deleted` at its top level."""
    return isinstance(event, Mapping) and str(event.get(DELETED_FIELD)) in _TRUE_VALUES
