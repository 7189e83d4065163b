"""Encoding of an `ItemsetBatch` as JSON Lines."""

from collections.abc import Callable

import msgspec
import numpy as np

from streamrare.mining.search.itemset_batch import ItemsetBatch

_ENCODER = msgspec.json.Encoder()


def encode_json_lines(batch: ItemsetBatch, escape: Callable[[bytes], bytes] = bytes) -> bytes:
    """Return a JSON line for each record of `batch`, with `escape` applied to each item's JSON.

    Each distinct item is encoded once, which is faster than encoding it in every record.
    """
    items = batch.transactions.items
    is_used = np.zeros(len(items), bool)
    for name, column in batch.columns.items():
        if column.ndim > 1:
            is_used |= batch.flag_used_items(name)
    json_by_item = np.empty(len(items), object)
    for item_id in np.flatnonzero(is_used).tolist():
        json_by_item[item_id] = msgspec.Raw(escape(_ENCODER.encode(items[item_id])))
    return _ENCODER.encode_lines(batch.to_records(json_by_item))
