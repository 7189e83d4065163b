"""Limits on the length of a value and on the number of items in an event."""

import numpy as np

from streamrare.common.arrays import NONE
from streamrare.common.hashing import compute_hash
from streamrare.encoding.encoded_batch import EncodedRows

MAX_VALUE_LENGTH = 4096
TRUNCATED_PREFIX_LENGTH = 256
MAX_EVENT_ITEMS = 10_000


def truncate_value(text: str) -> str:
    """Replace an overlong `text` with its prefix and its hash, which keeps counts exact."""
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    return f"{text[:TRUNCATED_PREFIX_LENGTH]}…#{compute_hash(text):016x}"


def find_oversized_rows(rows: EncodedRows) -> dict[int, str]:
    """Return a reject reason, by row index, for each row with over MAX_EVENT_ITEMS items."""
    starts, reasons = rows.starts, {}
    if starts[-1] - starts[0] > MAX_EVENT_ITEMS:
        for row in np.flatnonzero(np.diff(starts) > MAX_EVENT_ITEMS).tolist():
            distinct_codes = np.unique(rows.codes[starts[row] : starts[row + 1]])
            if (item_count := np.count_nonzero(distinct_codes != NONE)) > MAX_EVENT_ITEMS:
                reasons[row] = (
                    f"the event has {item_count:,} items, and the limit is {MAX_EVENT_ITEMS:,};"
                    " give its largest fields the role 'ignored'"
                )
    return reasons
