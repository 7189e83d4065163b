"""Depth-first (Eclat) search for the itemsets that reach a minimum count, in bounded batches."""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.mining.search.bitmaps import to_rows
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.ratios import UNREACHABLE_COUNT
from streamrare.mining.search.transactions import TransactionSet
from streamrare.model.itemsets.eclat import (
    COUNT,
    MEMBER,
    RESULT_COUNT,
    SIZE,
    EclatState,
    Projection,
    SearchBounds,
    advance_search,
    intersect_bitmaps,
    is_search_finished,
    project_events,
    start_search,
)
from streamrare.model.window.rows import WindowRows

OUTPUT_BATCH_SIZE = 8192
"""The buffered itemsets of one size are yielded once there are this many."""
RESULTS_PER_STEP = 512
DENSE_ONE_IN, SHALLOW_DENSE_ONE_IN = 4, 32
"""An item in at least one of this many events is dense: it uses shared bitmaps of all events.

Shorter, projected bitmaps pay off only in a deep search, so the second value is for shallow or
heavily pruned searches.
"""
MAX_DEPTH = 56
"""An itemset follows all of its subsets, so any `limit` is exceeded before this depth."""


class SearchPlan(NamedTuple):
    """The input of a search, in which each item is the anchor and is extended by lower ranks."""

    dense_projection: Projection
    """The projection of all events onto the dense items, which are the first ranks."""
    prefixes: WindowRows
    """Row 2n: the lower ranks in the event of the n-th item occurrence, in order of rank."""
    prefix_starts: IntArray
    """[rank]: the n of its first occurrence."""
    identity_ranks: CodeArray
    """[rank]: the rank itself, as the item mapping for `project_events`."""
    item_by_rank: IntArray
    min_counts: IntArray
    """[rank]: the minimum count of the itemsets with that anchor."""
    max_size: int
    generators_only: bool


class ItemsetBuffers(NamedTuple):
    """The itemsets that have been found but not yet yielded, by size."""

    members: CodeArray
    """[size, row × size + position]: item ids."""
    counts: IntArray
    """[size, row]: the support count."""
    lengths: IntArray
    """[size]: the number of rows in use."""
    last_itemsets: CodeArray
    """[size, position]: the latest itemset, which the next one of size + 1 extends."""


def search_depth_first(
    transactions: TransactionSet,
    min_counts: int | IntArray,
    max_size: int | None,
    budget: SearchBudget,
    order: IntArray | None = None,
    generators_only: bool = False,
) -> ItemsetBatches:
    """Yield the itemsets that reach the minimum count of their anchor, each after its subsets.

    `min_counts` is a scalar or is indexed by item. The anchor is an itemset's last item in `order`,
    by default its rarest. With `generators_only`, most itemsets that have the same support as a
    subset are skipped.
    """
    order = transactions.rank_items() if order is None else order
    min_count_by_item = np.maximum(np.broadcast_to(min_counts, len(transactions.items)), 1)
    order = order.compress(
        transactions.counts[order] >= min_count_by_item[order].min(initial=UNREACHABLE_COUNT)
    )
    size = min(
        MAX_DEPTH if max_size is None else max_size, MAX_DEPTH, transactions.max_length, len(order)
    )
    if size == 0:
        return
    dense_one_in = SHALLOW_DENSE_ONE_IN if generators_only or size <= 3 else DENSE_ONE_IN
    plan = build_search_plan(
        transactions, order, min_count_by_item[order], dense_one_in, size, generators_only
    )
    capacity = OUTPUT_BATCH_SIZE + RESULTS_PER_STEP
    buffers = ItemsetBuffers(
        np.empty((size + 1, capacity * size), np.int32),
        np.empty((size + 1, capacity), np.int64),
        np.zeros(size + 1, np.int64),
        np.empty((size + 1, size), np.int32),
    )
    empty = np.zeros((0, 0), np.int64)
    state = EclatState(empty, empty.view(np.uint64), empty, np.zeros(RESULT_COUNT + 1, np.int64))
    anchor = NONE
    items = order
    is_done = False
    while not is_done:
        anchor, items, state = _resume_search(plan, anchor, items, state, buffers)
        is_done = anchor == len(order)
        # Flush the smaller sizes with a full buffer, so that an itemset follows its subsets.
        flush_length = 1 if is_done else OUTPUT_BATCH_SIZE
        max_flushed_size = np.flatnonzero(buffers.lengths >= flush_length).max(initial=0)
        for size in np.flatnonzero(buffers.lengths[: max_flushed_size + 1]).tolist():
            row_count = buffers.lengths[size]
            buffers.lengths[size] = 0
            budget.consume(row_count)
            members = buffers.members[size, : row_count * size].reshape(row_count, size)
            yield ItemsetBatch(
                transactions, items=members.copy(), count=buffers.counts[size, :row_count].copy()
            )


def build_search_plan(
    transactions: TransactionSet,
    order: IntArray,
    min_counts: IntArray,
    dense_one_in: int,
    max_size: int = MAX_DEPTH,
    generators_only: bool = False,
) -> SearchPlan:
    """Return the plan for the items `order` and their `min_counts`, both indexed by rank."""
    identity_ranks = np.arange(len(order), dtype=np.int32)
    rank_by_item = np.full(len(transactions.items) + 1, NONE, np.int32)
    rank_by_item[order] = identity_ranks
    counts = transactions.counts[order]
    rank_offsets = np.append(0, np.cumsum(counts))
    dense_count = int(np.argmin(np.append(dense_one_in * counts >= len(transactions), False)))
    events = np.arange(len(transactions) if dense_count and max_size > 1 else 0)
    dense = project_events(
        to_rows(transactions.starts, transactions.cells), events, rank_by_item, dense_count, 1
    )
    spans, ranks = rank_offsets[:0], identity_ranks[:0]
    if dense_count < len(order) and max_size > 1:
        spans, ranks = _sort_transactions(
            transactions.starts, transactions.cells, rank_by_item, rank_offsets
        )
    return SearchPlan(
        dense,
        to_rows(spans, ranks),
        rank_offsets,
        identity_ranks,
        order,
        min_counts,
        max_size,
        generators_only,
    )


@allocating_kernel
def _sort_transactions(
    starts: IntArray, cells: CodeArray, rank_by_item: CodeArray, rank_offsets: IntArray
) -> tuple[IntArray, CodeArray]:
    """Return (spans, ranks), where `ranks` holds each transaction's ranks in ascending order.

    Occurrences are numbered by rank, from `rank_offsets[rank]`. `ranks[spans[2n] : spans[2n + 1]]`
    are the ranks that precede occurrence n in its transaction.
    """
    spans = np.empty(2 * rank_offsets[-1] + 1, np.int64)
    ranks = np.empty(rank_offsets[-1], np.int32)
    next_occurrence = rank_offsets.copy()
    start = 0
    for event in range(len(starts) - 1):
        end = start
        for cell in range(starts[event], starts[event + 1]):
            rank = rank_by_item[cells[cell]]
            if rank != NONE:
                spans[2 * next_occurrence[rank]] = start
                next_occurrence[rank] += 1
                end += 1
        start = end
    # Counting sort: visiting the ranks in order fills each transaction from its start.
    lengths = np.zeros(len(ranks), np.int32)
    for rank in range(len(rank_offsets) - 1):
        for index in range(rank_offsets[rank], rank_offsets[rank + 1]):
            start = spans[2 * index]
            end = spans[2 * index + 1] = start + lengths[start]
            ranks[end] = rank
            lengths[start] += 1
    return spans, ranks


@allocating_kernel
def _resume_search(
    plan: SearchPlan, anchor: int, items: IntArray, state: EclatState, buffers: ItemsetBuffers
) -> tuple[int, IntArray, EclatState]:
    """Search until a buffer is full or no anchor is left. Return the new (anchor, items, state).

    `items` maps the members of the current anchor's projection to item ids.
    """
    results = np.empty((RESULTS_PER_STEP, 4), np.int64)
    is_full = False
    singleton_size = min(
        1, plan.max_size
    )  # A literal 1 would have `_buffer_itemset` compiled twice.
    while not is_full:
        if not is_search_finished(state):
            bounds = SearchBounds(
                plan.min_counts[anchor], plan.max_size - 1, plan.generators_only, UNREACHABLE_COUNT
            )
            state, result_count = advance_search(state, bounds, results)
            for index in range(result_count):
                item = items[results[index, MEMBER]]
                is_full |= _buffer_itemset(
                    buffers, results[index, SIZE] + 1, item, results[index, COUNT]
                )
            continue
        anchor += 1
        if anchor == len(plan.item_by_rank):
            break
        count = plan.prefix_starts[anchor + 1] - plan.prefix_starts[anchor]
        if count >= plan.min_counts[anchor]:
            is_full = _buffer_itemset(buffers, singleton_size, plan.item_by_rank[anchor], count)
            if plan.max_size > 1:
                projection = project_on_anchor(plan, anchor, count)
                bounds = SearchBounds(
                    plan.min_counts[anchor],
                    plan.max_size - 1,
                    plan.generators_only,
                    UNREACHABLE_COUNT,
                )
                state = start_search(projection, len(projection.ranks), bounds)
                items = projection.ranks
                for member in range(len(items)):
                    items[member] = plan.item_by_rank[items[member]]
    return anchor, items, state


@allocating_kernel
def project_on_anchor(plan: SearchPlan, anchor: int, event_count: int) -> Projection:
    """Project the `event_count` events with the rank `anchor` onto the frequent lower ranks."""
    dense = plan.dense_projection.bitmaps
    min_count = plan.min_counts[anchor]
    if anchor >= len(dense):
        seqs = np.empty(event_count, np.int64)
        for index in range(event_count):
            seqs[index] = 2 * (plan.prefix_starts[anchor] + index)
        return project_events(plan.prefixes, seqs, plan.identity_ranks, anchor, min_count)
    ranks = np.empty(anchor, np.int64)
    counts = np.empty(anchor, np.int64)
    member_count = 0
    bitmaps = np.empty((anchor, dense.shape[1]), np.uint64)
    for rank in range(anchor):
        ranks[member_count] = rank
        counts[member_count] = intersect_bitmaps(dense[anchor], dense[rank], bitmaps[member_count])
        member_count += int(counts[member_count] >= min_count)
    return Projection(
        event_count, ranks[:member_count], counts[:member_count], bitmaps[:member_count]
    )


@kernel
def _buffer_itemset(buffers: ItemsetBuffers, size: int, item: int, count: int) -> bool:
    """Append the latest itemset of `size - 1` plus `item`, sorted. Return whether it is full."""
    row = buffers.lengths[size]
    largest = np.int32(item)
    for position in range(size - 1):
        other = buffers.last_itemsets[size - 1, position]
        buffers.last_itemsets[size, position] = min(other, largest)
        largest = max(other, largest)
    buffers.last_itemsets[size, size - 1] = largest
    for position in range(size):
        buffers.members[size, row * size + position] = buffers.last_itemsets[size, position]
    buffers.counts[size, row] = count
    buffers.lengths[size] = row + 1
    return bool(row + 1 >= OUTPUT_BATCH_SIZE)
