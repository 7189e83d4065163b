"""Learn the column weights, item couplings and standardization of the score from the window."""

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, FloatArray, IntArray
from streamrare.common.hash_table import KEY, WEIGHT, HashTable, find_slot, get_entries
from streamrare.common.jit import kernel
from streamrare.encoding.role_inference import MAX_CATEGORY_CARDINALITY
from streamrare.model.windowed_stream import WindowedStream
from streamrare.scoring.components import ScoreWeights, fill_window_components
from streamrare.scoring.counts import ScoreCounts
from streamrare.scoring.coupling import compute_couplings
from streamrare.scoring.event_buffer import EventBuffer, create_event_buffer, fill_event_buffer
from streamrare.scoring.layout import ScoreLayout
from streamrare.scoring.terms import HASH_BITS, EventTerms, read_window_terms

MAX_COLUMN_WEIGHT = 7
"""A column's weight is its cardinality minus 1, capped so that entity fields do not dominate."""
MIN_COLUMN_WEIGHT = 0.25
COUPLING_STD_RATIO = 0.5
"""The standard deviation of an event's coupling, relative to that of its misfit."""
MIN_RELATIVE_STD = 0.05
"""A floor, relative to the largest weight, so that a near-constant stream amplifies no noise."""
SMALL_SAMPLE_STD = 8
"""Divided by √events, a second such floor, so that a small window gives low scores."""
WALK_SAMPLE_CELLS = 300_000
SCALING_SAMPLE_CELLS = 40_000


def create_zero_weights(column_count: int) -> ScoreWeights:
    """Return weights under which every event scores 0."""
    zeros = np.zeros(column_count)
    return ScoreWeights(zeros, zeros, zeros, np.zeros(0, np.int64), np.zeros(0), zeros, zeros)


def learn_weights(stream: WindowedStream, layout: ScoreLayout, counts: ScoreCounts) -> ScoreWeights:
    """Return standardized weights for the window of `stream`, which `counts` must match."""
    event_count, column_count = stream.window.size, layout.column_count
    if event_count < 2:
        return create_zero_weights(column_count)
    entries = get_entries(counts.items)
    item_columns = entries[:, KEY] >> HASH_BITS
    item_counts = entries[:, WEIGHT]
    cardinalities = np.bincount(item_columns, None, column_count)
    singletons = np.bincount(item_columns, item_counts == 1, column_count)
    totals = np.bincount(item_columns, item_counts, column_count)

    walk_event_count = WALK_SAMPLE_CELLS * event_count // max(1, int(item_counts.sum()))
    walk_sample = _sample_terms(stream, layout, walk_event_count)
    starts, items, presence = _collect_distinct_items(walk_sample, column_count)
    is_coupled = (cardinalities > 1) & (cardinalities <= MAX_CATEGORY_CARDINALITY)
    weights = ScoreWeights(
        np.clip(cardinalities - (presence == 1), MIN_COLUMN_WEIGHT, MAX_COLUMN_WEIGHT),
        -np.log(1 - presence + presence * 0.5 / event_count),
        -np.log((singletons + 1) / (np.where(totals, totals, event_count) + 1)),
        *_compute_item_couplings(counts.items, starts, items, is_coupled),
        np.zeros(column_count),
    )
    scaling_sample = _sample_terms(stream, layout, max(SCALING_SAMPLE_CELLS // column_count, 200))
    misfit, coupling = compute_window_components(counts, weights, scaling_sample)
    return _standardize_weights(weights, misfit, coupling, event_count)


def compute_window_components(
    counts: ScoreCounts, weights: ScoreWeights, terms: EventTerms
) -> tuple[FloatArray, FloatArray]:
    """Return the leave-one-out misfit and coupling of counted events: shape (events, columns)."""
    column_count = len(weights.column_means)
    misfit, coupling = np.empty((2, len(terms.starts) - 1, column_count))
    buffer = create_event_buffer(column_count, terms.max_event_cells)
    fill_window_components(counts, weights, buffer, terms, misfit, coupling)
    return misfit, coupling


def _sample_terms(stream: WindowedStream, layout: ScoreLayout, max_events: int) -> EventTerms:
    """Sample the window pseudo-randomly, since a fixed stride would alias with periodic events."""
    seqs = stream.window.get_seqs()
    if len(seqs) > max_events:
        seqs = np.sort(np.random.default_rng(0).choice(seqs, max(max_events, 2), replace=False))
    return read_window_terms(stream, layout, seqs)


def _collect_distinct_items(
    terms: EventTerms, column_count: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each event's distinct items as CSR (starts, items), and each column's frequency."""
    starts = np.zeros_like(terms.starts)
    items = np.empty(len(terms.cells), np.int64)
    event_counts = np.zeros(column_count)
    buffer = create_event_buffer(column_count, terms.max_event_cells)
    _write_distinct_items(buffer, terms, np.zeros((0, 2), np.int64), starts, items, event_counts)
    return starts, items[: starts[-1]], event_counts / (len(starts) - 1)


def _compute_item_couplings(
    table: HashTable, starts: IntArray, items: IntArray, is_coupled: BoolArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the sorted items of the `is_coupled` columns, their couplings, and column maxima.

    Overwrites the CSR arrays `starts` and `items`.
    """
    _map_items_to_slots(table, starts, items, is_coupled)
    cell_slots = items[: starts[-1]]
    slots = np.flatnonzero(np.bincount(cell_slots))
    slots = slots[np.argsort(table.rows[slots, KEY])]
    coupled_items = table.rows[slots, KEY]
    coupling = np.zeros(0)
    column_maxima = np.zeros(len(is_coupled))
    if len(coupled_items):
        index_by_slot = np.empty(len(table.rows), np.int64)
        index_by_slot[slots] = np.arange(len(slots))
        columns = coupled_items >> HASH_BITS
        coupling = compute_couplings(starts, index_by_slot[cell_slots], columns)
        np.maximum.at(column_maxima, columns, coupling)
    return coupled_items, coupling, column_maxima


def _standardize_weights(
    weights: ScoreWeights, misfit: FloatArray, coupling: FloatArray, event_count: int
) -> ScoreWeights:
    """Scale `weights` so that the sample's misfit plus coupling has mean 0 and variance 1."""
    min_std = max(MIN_RELATIVE_STD, SMALL_SAMPLE_STD / event_count**0.5) * weights.misfit.max()
    misfit_std = max(misfit.sum(axis=1).std(), min_std)
    min_coupling_std = MIN_RELATIVE_STD * weights.coupling.max(initial=0)
    coupling_std = max(coupling.sum(axis=1).std(), min_coupling_std)
    coupling_scale = COUPLING_STD_RATIO * misfit_std / coupling_std if coupling_std else 0.0
    combined = misfit + coupling_scale * coupling
    std = max(combined.sum(axis=1).std(), min_std)
    return weights._replace(
        misfit=weights.misfit / std,
        coupling=weights.coupling * coupling_scale / std,
        default_coupling=weights.default_coupling * coupling_scale / std,
        column_means=combined.mean(axis=0) / std,
    )


@kernel
def _write_distinct_items(
    buffer: EventBuffer,
    terms: EventTerms,
    no_pairs: IntArray,
    starts: IntArray,
    items: IntArray,
    event_counts: FloatArray,
) -> None:
    """Write the distinct items of event `i` to `items[starts[i]:starts[i + 1]]`.

    Adds to `event_counts[c]` the events that have column `c`. `no_pairs` has shape (0, 2).
    """
    item_count = 0
    for row in range(len(starts) - 1):
        fill_event_buffer(buffer, terms.cells[terms.starts[row] : terms.starts[row + 1]], no_pairs)
        previous_column = NONE
        for item in buffer.items[: buffer.bounds[-1]]:
            column = item >> HASH_BITS
            event_counts[column] += column != previous_column
            previous_column = column
            items[item_count] = item
            item_count += 1
        starts[row + 1] = item_count


@kernel
def _map_items_to_slots(
    table: HashTable, starts: IntArray, items: IntArray, is_coupled: BoolArray
) -> None:
    """Compact CSR (`starts`, `items`) in place to the `is_coupled` columns, as `table` slots."""
    start = slot_count = 0
    for row in range(1, len(starts)):
        end = starts[row]
        for item in items[start:end]:
            if is_coupled[item >> HASH_BITS]:
                items[slot_count] = find_slot(table, item, 0)
                slot_count += 1
        starts[row] = slot_count
        start = end
