"""The window counts behind the score: items, item pairs, and the value pairs of dependencies."""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.hash_table import (
    WEIGHT,
    HashTable,
    claim_slot,
    compute_home_slot,
    create_hash_table,
    delete_slot,
    find_slot,
    reserve_capacity,
)
from streamrare.common.jit import kernel, prefetch
from streamrare.model.novelty import update_novelty
from streamrare.scoring.event_buffer import EventBuffer, fill_event_buffer
from streamrare.scoring.layout import ScoreLayout


class ScoreCounts(NamedTuple):
    """The counts for one ScoreLayout. Keys are terms (see terms.py); no entry has the count 0."""

    column_pairs: IntArray
    """Shape (pairs, 2)."""
    dependencies: IntArray
    """Shape (dependencies, 2): the columns of the determinant x and the dependent y."""
    event_count: IntArray
    """Shape (1,)."""
    items: HashTable
    """Keyed by (item, 0)."""
    pairs: HashTable
    """Keyed by (item, item). Dependency d stores n(x) under (~x, ~d) and n(xy) under (~x, y)."""
    novelty: FloatArray
    """Shape (dependencies, 2): how often a known x had a new y, and the exposure to that."""


def create_counts(layout: ScoreLayout) -> ScoreCounts:
    """Return empty counts for `layout`."""
    return ScoreCounts(
        np.array(layout.column_pairs, np.int64).reshape(-1, 2),
        np.array(layout.dependencies, np.int64).reshape(-1, 2),
        np.zeros(1, np.int64),
        create_hash_table(WEIGHT + 1),
        create_hash_table(WEIGHT + 1),
        np.zeros((len(layout.dependencies), 2)),
    )


def reserve_count_capacity(
    counts: ScoreCounts, buffer: EventBuffer, event_count: int
) -> ScoreCounts:
    """Return `counts` with capacity for `event_count` more events that each fit in `buffer`."""
    max_event_pairs = len(buffer.pairs) + 2 * len(counts.dependencies)
    return counts._replace(
        items=reserve_capacity(counts.items, event_count * len(buffer.items)),
        pairs=reserve_capacity(counts.pairs, event_count * max_event_pairs),
    )


@kernel
def load_event(counts: ScoreCounts, buffer: EventBuffer, cells: IntArray) -> None:
    """Fill `buffer` from `cells`, of shape (n, 2), and prefetch the event's pair counts."""
    fill_event_buffer(buffer, cells, counts.column_pairs)
    for pair in buffer.pairs[: buffer.pair_count[0]]:
        slot = compute_home_slot(counts.pairs, buffer.items[pair[0]], buffer.items[pair[1]])
        prefetch(counts.pairs.rows, slot)


@kernel
def get_count(table: HashTable, key: int, subkey: int) -> int:
    """Return the count of (`key`, `subkey`), or 0 if it is absent."""
    return int(table.rows[find_slot(table, key, subkey), WEIGHT])


@kernel
def update_counts(counts: ScoreCounts, buffer: EventBuffer, delta: int) -> None:
    """Add (`delta` 1) or remove (-1) the event in `buffer`. Capacity must be reserved first."""
    counts.event_count[0] += delta
    for item in buffer.items[: buffer.bounds[-1]]:
        _add_count(counts.items, item, 0, delta)
    for pair in buffer.pairs[: buffer.pair_count[0]]:
        _add_count(counts.pairs, buffer.items[pair[0]], buffer.items[pair[1]], delta)
    for dependency, columns in enumerate(counts.dependencies):
        x, y = buffer.values[columns[0]], buffer.values[columns[1]]
        if min(x, y) >= 0:
            x_count = _add_count(counts.pairs, ~x, ~dependency, delta)
            xy_count = _add_count(counts.pairs, ~x, y, delta)
            if delta > 0 and x_count:
                update_novelty(counts.novelty[dependency], x_count, not xy_count)


@kernel
def _add_count(table: HashTable, key: int, subkey: int, delta: int) -> int:
    """Add `delta` to an entry, delete it if it reaches 0, and return its previous count."""
    slot = claim_slot(table, key, subkey)
    previous_count = table.rows[slot, WEIGHT]
    table.rows[slot, WEIGHT] += delta
    if not previous_count + delta:
        delete_slot(table, slot)
    return int(previous_count)
