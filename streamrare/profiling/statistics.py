"""Measure how much history the window has for its most recent events."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.model.novelty import MIN_PRIOR_EVENTS
from streamrare.model.windowed_stream import WindowedStream

RECENT_FRACTION = 0.1
"""These events had nearly a full window of history, as all later events will."""


class FieldOccurrences(NamedTuple):
    """The cells of one field in the window, as parallel arrays in arrival order."""

    codes: CodeArray
    seqs: IntArray


def iter_field_occurrences(stream: WindowedStream) -> Iterator[tuple[str, FieldOccurrences]]:
    """Yield the name and the occurrences of each field in the window."""
    window, dictionary = stream.window, stream.dictionary
    cells = window.get_cell_indices(window.get_seqs())
    if not len(cells):
        return
    codes, seqs = window.values[cells], window.get_cell_seqs(cells)
    field_ids = dictionary.field_ids[codes]
    order = np.argsort(field_ids, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(field_ids[order])) + 1):
        name = dictionary.get_field_name(codes[indices[0]])
        yield name, FieldOccurrences(codes[indices], seqs[indices])


def take_recent(flags: BoolArray) -> BoolArray:
    """Return the last RECENT_FRACTION of `flags`."""
    return flags[int(len(flags) * (1 - RECENT_FRACTION)) :]


def compute_fraction(flags: BoolArray) -> float:
    """Return the fraction of true `flags`, to four decimals; 0 if there are none."""
    return round(float(flags.mean()), 4) if len(flags) else 0.0


def flag_keys_with_history(keys: IntArray | CodeArray) -> BoolArray:
    """Flag the elements of `keys` that have at least MIN_PRIOR_EVENTS earlier equal ones."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    flags = np.zeros(len(keys), bool)
    flags[order[MIN_PRIOR_EVENTS:]] = ordered[MIN_PRIOR_EVENTS:] == ordered[:-MIN_PRIOR_EVENTS]
    return flags


def flag_checkable_events(
    stream: WindowedStream, determinant: tuple[str, ...], dependent: str
) -> BoolArray:
    """Flag the window's events that have all these fields, and a `determinant` with history."""
    table = stream.get_table(stream.window.get_seqs(), [*determinant, dependent]).astype(np.int64)
    rows = np.flatnonzero((table >= 0).all(axis=1))
    flags = np.zeros(len(table), bool)
    # A determinant has one or two fields, so its first and last codes identify it.
    flags[rows] = flag_keys_with_history(table[rows, 0] << 32 | table[rows, -2])
    return flags


def compute_lifetimes(occurrences: FieldOccurrences) -> IntArray:
    """Return each value's last seq minus its first, once per occurrence after the first."""
    codes, seqs = occurrences
    _, first_indices, counts = np.unique(codes, return_index=True, return_counts=True)
    _, reversed_indices = np.unique(codes[::-1], return_index=True)
    return np.repeat(seqs[::-1][reversed_indices] - seqs[first_indices], counts - 1)
