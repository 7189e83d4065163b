"""Represent events as terms: `column << HASH_BITS | hash` of an item or of an exact value.

Unlike a dictionary code, a term can be computed for an event that the stream has not ingested,
and the sort order of terms does not depend on the order of the keys in the event.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.jit import kernel
from streamrare.model.windowed_stream import WindowedStream
from streamrare.scoring.layout import ScoreLayout

HASH_BITS = 48
HASH_MASK = (1 << HASH_BITS) - 1
ITEM, VALUE = range(2)


class EventTerms(NamedTuple):
    """Event `i` is `cells[starts[i]:starts[i + 1]]`."""

    starts: IntArray
    cells: IntArray
    """Shape (cells, 2): the terms of the ITEM (NONE if it is not scored) and the exact VALUE."""

    @property
    def max_event_cells(self) -> int:
        return int(np.diff(self.starts).max(initial=0))


def read_window_terms(stream: WindowedStream, layout: ScoreLayout, seqs: IntArray) -> EventTerms:
    """Return the terms of the events `seqs`, which the window must still store."""
    dictionary = stream.dictionary
    starts, codes, _ = stream.window.get_encoded_rows(seqs)
    fields = dictionary.field_by_id
    columns = np.array([0 if f is None else layout.columns.get(f.name, 0) for f in fields], int)
    cells = np.empty((len(codes), 2), np.int64)
    item_by_code = stream.schema.item_by_code
    _fill_terms(cells, codes, item_by_code, dictionary.field_ids, dictionary.hashes, columns)
    return EventTerms(starts, cells)


@kernel
def _fill_terms(
    cells: IntArray,
    codes: CodeArray,
    item_by_code: CodeArray,
    field_by_code: CodeArray,
    hash_by_code: IntArray,
    column_by_field: IntArray,
) -> None:
    """Write the terms of the value `codes[i]` to `cells[i]`, of shape (len(codes), 2)."""
    for index, code in enumerate(codes):
        item = item_by_code[code]
        column_bits = column_by_field[field_by_code[code]] << HASH_BITS
        cells[index, ITEM] = NONE if item == NONE else column_bits | hash_by_code[item] & HASH_MASK
        cells[index, VALUE] = column_bits | hash_by_code[code] & HASH_MASK
