"""Reads from a group's window for routing by key: placeholder values, and the live keys."""

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, IntArray
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.model.ingest.placeholders import get_column_name, select_fields
from streamrare.model.windowed_stream import WindowedStream


def find_rows_with_items(events: EncodedBatch, item_hashes: list[int]) -> BoolArray:
    """Return, by row of `events`, whether it has an item with one of `item_hashes`."""
    is_match = np.append(np.isin(events.items.hashes, item_hashes), False)[events.cells]
    starts = events.rows.starts
    has_item = np.zeros(len(events), bool)
    has_item[np.searchsorted(starts, np.flatnonzero(is_match) + starts[0], "right") - 1] = True
    return has_item


def fill_placeholders(
    event: EncodedBatch, placeholder_hashes: list[int], key_hash: int, stream: WindowedStream
) -> EncodedBatch:
    """Return the one `event` with its placeholders replaced from the row of its key in `stream`."""
    dictionary, (fields, field_ids, texts, hashes) = stream.dictionary, event.items
    record: dict[str, list[str]] = {}
    columns = []
    for code in event.cells[event.cells != NONE].tolist():
        if int(hashes[code]) in placeholder_hashes:
            columns.append(get_column_name(fields[field_ids[code]]))
        else:
            record.setdefault(fields[field_ids[code]], []).append(texts[code])
    [key] = dictionary.find_codes(np.array([key_hash])).tolist()
    for item in dictionary.decode_items(stream.window.read_keyed_row(key)):
        if select_fields([item.field], columns):
            record.setdefault(item.field, []).append(item.value)
    return BatchEncoder().encode([record])[0]


def read_live_keys(stream: WindowedStream, key_field: str) -> IntArray:
    """Return the hashes of the keys that count in the window or derived fields of `stream`."""
    dictionary = stream.dictionary
    codes = np.flatnonzero(stream.window.counts > 0)
    key_codes = codes[np.isin(dictionary.field_ids[codes], _find_field_ids(stream, key_field))]
    return np.concatenate([dictionary.hashes[key_codes], *stream.deriver.read_identities()])


def _find_field_ids(stream: WindowedStream, field: str) -> list[int]:
    """Return the id of `field`, if `stream` has it. `ensure_field` would add it."""
    return [stream.dictionary.fields[field].id] if field in stream.dictionary.fields else []
