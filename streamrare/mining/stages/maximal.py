"""Maximal frequent itemsets, found without visiting most of their subsets.

A search node is a *head* itemset with a *tail* of candidate extensions. Rarer items go first, and a
superset is always visited before its subsets. So an itemset is maximal unless an earlier result
subsumes it.
"""

import numpy as np

from streamrare.common.arrays import NONE, BitArray, IntArray
from streamrare.common.jit import allocating_kernel, ensure_capacity, kernel
from streamrare.mining.search.depth_first import (
    SHALLOW_DENSE_ONE_IN,
    SearchPlan,
    build_search_plan,
    project_on_anchor,
)
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.transactions import TransactionSet
from streamrare.model.itemsets.eclat import Projection, intersect_bitmaps, write_set_bit_indices

TAIL_MEMBER, TAIL_COUNT, TAIL_SLOT = range(3)
"""Columns of a tail entry. The slot locates its bitmap, which stays in place when entries move."""
NODE_NEXT, NODE_END, NODE_FOCUS, NODE_HEAD_SIZE = range(4)
"""Columns of a node: its remaining tail entries, the first result with its head, the head size."""
CELL_VALUE, CELL_PREVIOUS = range(2)
"""Columns of a result cell. An itemset is stored as its negated count, then its ascending ranks,
each with the index of the previous cell that has the same rank."""
VISITED_NODES, TRUNCATED_NODES = range(2)
"""Indices of the counters: all nodes, and those that `max_size` kept from being expanded."""


def mine_maximal_frequent(
    transactions: TransactionSet, min_count: int, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the maximal frequent itemsets, omitting those with more than `max_size` items."""
    order = transactions.rank_items()
    order = order.compress(transactions.counts[order] >= min_count)
    if not len(order):
        return
    plan = build_search_plan(
        transactions, order, np.full(len(order), min_count), SHALLOW_DENSE_ONE_IN
    )
    size_limit = min(max_size or len(order), len(order))
    counters = np.zeros(2, np.int64)
    values = _search_anchors(plan, size_limit, limit, counters)[:, CELL_VALUE]
    SearchBudget(limit).consume(counters[VISITED_NODES])
    starts = np.flatnonzero(values < 0)
    sizes = np.diff(starts, append=len(values)) - 1
    for size in np.unique(sizes[sizes <= size_limit]).tolist():
        itemset_starts = starts[sizes == size]
        members = np.sort(order[values[itemset_starts[:, None] + 1 + np.arange(size)]], axis=1)
        batch = ItemsetBatch(
            transactions, items=members.astype(np.int32), count=-values[itemset_starts]
        )
        if counters[TRUNCATED_NODES]:  # A subsuming itemset may not have been reached.
            extensions = transactions.bitmaps.iter_cooccurring_items(
                batch.members, np.full(len(batch), min_count)
            )
            batch = batch.select_rows(np.array([not len(items) for _, items, _ in extensions]))
        yield batch


@allocating_kernel
def _search_anchors(plan: SearchPlan, max_size: int, limit: int, counters: IntArray) -> IntArray:
    """Search each rank as the anchor, rarest first. Return the [cell, 2] cells of all results.

    An anchor starts from the earlier results that contain it, and adds those in which it is the
    rarest item. The search stops once `counters[VISITED_NODES]` exceeds `limit`.
    """
    cells = np.empty((64, 2), np.int64)
    cell_count = 0
    last_cell_by_rank = np.full(len(plan.item_by_rank), NONE)
    member_buffer = np.empty(len(plan.item_by_rank), np.int64)
    for anchor in range(len(plan.item_by_rank) - 1, -1, -1):
        projection = project_on_anchor(
            plan, anchor, plan.prefix_starts[anchor + 1] - plan.prefix_starts[anchor]
        )
        ranks = projection.ranks
        for member, rank in enumerate(ranks):
            member_buffer[rank] = member
        maximal = np.empty((4, len(ranks) // 64 + 2), np.uint64)
        maximal_count = 0
        cell = last_cell_by_rank[anchor]
        while cell != NONE:
            maximal = ensure_capacity(maximal, maximal_count + 1)
            lower_cell = cell - 1
            _init_itemset(maximal[maximal_count], 0, len(ranks))
            while cells[lower_cell, CELL_VALUE] >= 0:
                _add_member(maximal[maximal_count], member_buffer[cells[lower_cell, CELL_VALUE]])
                lower_cell -= 1
            cell = cells[cell, CELL_PREVIOUS]
            maximal_count = maximal_count + 1
        maximal = _search_anchor(
            projection, maximal, maximal_count, plan.min_counts[anchor], max_size, limit, counters
        )
        for itemset in maximal:
            if itemset[-1]:
                length = write_set_bit_indices(itemset[:-1], member_buffer)
                cells = ensure_capacity(cells, cell_count + length + 1)
                cells[cell_count, CELL_VALUE] = -np.int64(itemset[-1])
                cell_count = cell_count + 1
                for member in member_buffer[:length]:
                    rank = ranks[member] if member < len(ranks) else anchor
                    cells[cell_count, CELL_VALUE] = rank
                    cells[cell_count, CELL_PREVIOUS] = last_cell_by_rank[rank]
                    last_cell_by_rank[rank] = cell_count
                    cell_count = cell_count + 1
        if counters[VISITED_NODES] > limit:
            break
    return cells[:cell_count]


@allocating_kernel
def _search_anchor(
    projection: Projection,
    maximal: BitArray,
    maximal_count: int,
    min_count: int,
    max_size: int,
    limit: int,
    counters: IntArray,
) -> BitArray:
    """Append one anchor's maximal itemsets to the first `maximal_count` rows of `maximal`.

    A row has a bit per member of `projection`, a bit for the anchor, and a last word with its
    count, which is 0 for an earlier result. Invariant: the rows that contain a node's head are
    those from its NODE_FOCUS on (progressive focusing). Returns the rows in use.
    """
    anchor = len(projection.ranks)
    tails = np.empty((anchor + 1, 3), np.int64)
    head = np.empty(anchor + 1, np.int64)
    bitmaps = np.empty((anchor + 1, projection.bitmaps.shape[1]), np.uint64)
    for entry in range(anchor + 1):
        tails[entry, TAIL_MEMBER] = anchor - entry
        tails[entry, TAIL_COUNT] = projection.event_count
        tails[entry, TAIL_SLOT] = entry
        for word in range(bitmaps.shape[1]):
            bitmaps[entry, word] = (
                projection.bitmaps[anchor - entry, word] if entry else ~np.uint64(0)
            )
    nodes = np.zeros((anchor + 2, 4), np.int64)
    depth = 0
    nodes[0, NODE_END] = anchor + 1
    while (depth or not nodes[0, NODE_NEXT]) and counters[VISITED_NODES] <= limit:
        entry = nodes[depth, NODE_NEXT]
        end = nodes[depth, NODE_END]
        size = nodes[depth, NODE_HEAD_SIZE]
        if entry == end:
            depth -= 1
            continue
        nodes[depth, NODE_NEXT] += 1
        if _has_skipped_closure_item(
            bitmaps[tails[entry, TAIL_SLOT]], tails, bitmaps, nodes[: depth + 1]
        ):
            continue
        focus = _partition_by_member(
            maximal[:maximal_count], nodes[depth, NODE_FOCUS], tails[entry, TAIL_MEMBER]
        )
        if _is_subsumed(maximal[focus:maximal_count], tails[entry + 1 : end]):
            nodes[depth, NODE_NEXT] = end  # Its later siblings are subsumed too.
            continue
        if 2 * end - entry > len(tails):
            tails = ensure_capacity(tails, 2 * end - entry)
            bitmaps = ensure_capacity(bitmaps, 2 * end - entry)
        head[size] = tails[entry, TAIL_MEMBER]
        counters[VISITED_NODES] += 1
        top, size = _build_tail(tails, bitmaps, entry, end, min_count, head, size + 1)
        if _is_subsumed(maximal[focus:maximal_count], tails[end:top]):
            continue
        count = _count_head_union_tail(
            tails[end:top], bitmaps, bitmaps[top], tails[entry], min_count
        )
        if count >= min_count:
            maximal = ensure_capacity(maximal, maximal_count + 1)
            _init_itemset(maximal[maximal_count], count, anchor)
            for member in head[:size]:
                _add_member(maximal[maximal_count], member)
            for member in tails[end:top, TAIL_MEMBER]:
                _add_member(maximal[maximal_count], member)
            maximal_count += 1
        elif size >= max_size:
            counters[TRUNCATED_NODES] += 1
        else:
            depth += 1
            nodes[depth, NODE_NEXT] = end
            nodes[depth, NODE_END] = top
            nodes[depth, NODE_FOCUS] = focus
            nodes[depth, NODE_HEAD_SIZE] = size
    return maximal[:maximal_count]


@kernel
def _build_tail(
    tails: IntArray,
    bitmaps: BitArray,
    parent: int,
    end: int,
    min_count: int,
    head: IntArray,
    size: int,
) -> tuple[int, int]:
    """Write the tail of the entry `parent` at `tails[end:]`, rarest first.

    A sibling that occurs in all of the parent's events moves to `head` instead. Returns the end of
    the new tail and the size of the head.
    """
    top = end
    for sibling in range(parent + 1, end):
        count = intersect_bitmaps(
            bitmaps[tails[parent, TAIL_SLOT]], bitmaps[tails[sibling, TAIL_SLOT]], bitmaps[top]
        )
        if count == tails[parent, TAIL_COUNT]:
            head[size] = tails[sibling, TAIL_MEMBER]
            size = size + 1
        elif count >= min_count:
            entry = top
            while entry > end and tails[entry - 1, TAIL_COUNT] > count:
                for column in range(3):
                    tails[entry, column] = tails[entry - 1, column]
                entry -= 1
            tails[entry, TAIL_MEMBER] = tails[sibling, TAIL_MEMBER]
            tails[entry, TAIL_COUNT] = count
            tails[entry, TAIL_SLOT] = top
            top = top + 1
    return top, size


@kernel
def _count_head_union_tail(
    tail: IntArray, bitmaps: BitArray, scratch: BitArray, parent: IntArray, min_count: int
) -> int:
    """Return the count of a head with its whole `tail`, or any value below `min_count` if rare."""
    count: int = tail[0, TAIL_COUNT] if len(tail) else parent[TAIL_COUNT]
    for entry in range(1, len(tail)):
        count = intersect_bitmaps(
            scratch if entry > 1 else bitmaps[tail[0, TAIL_SLOT]],
            bitmaps[tail[entry, TAIL_SLOT]],
            scratch,
        )
        if count < min_count:
            break
    return count


@kernel
def _has_skipped_closure_item(
    events: BitArray, tails: IntArray, bitmaps: BitArray, path: IntArray
) -> bool:
    """Return whether all `events` have an item skipped along `path`, so that nothing is maximal."""
    for depth in range(len(path) - 1, 0, -1):
        for earlier in range(path[depth - 1, NODE_END], path[depth, NODE_NEXT] - 1):
            slot = tails[earlier, TAIL_SLOT]
            word = 0
            while word < len(events) and not events[word] & ~bitmaps[slot, word]:
                word += 1
            if word == len(events):
                return True
    return False


@kernel
def _partition_by_member(maximal: BitArray, start: int, member: int) -> int:
    """Move the rows of `maximal[start:]` that have `member` to the end. Return their start."""
    for row in range(start, len(maximal)):
        if not _has_member(maximal[row], member):
            for word in range(maximal.shape[1]):
                maximal[start, word], maximal[row, word] = maximal[row, word], maximal[start, word]
            start += 1
    return start


@kernel
def _is_subsumed(maximal: BitArray, tail: IntArray) -> bool:
    """Return whether a row of `maximal` has every member of `tail`."""
    for itemset in range(len(maximal)):
        entry = 0
        while entry < len(tail) and _has_member(maximal[itemset], tail[entry, TAIL_MEMBER]):
            entry += 1
        if entry == len(tail):
            return True
    return False


@kernel
def _init_itemset(itemset: BitArray, count: int, anchor: int) -> None:
    """Reset the row `itemset` to the bit `anchor`, with `count` in its last word."""
    for word in range(len(itemset)):
        itemset[word] = 0
    itemset[-1] = count
    _add_member(itemset, anchor)


@kernel
def _add_member(itemset: BitArray, member: int) -> None:
    itemset[member >> 6] |= np.uint64(1) << np.uint64(member & 63)


@kernel
def _has_member(itemset: BitArray, member: int) -> bool:
    return bool(itemset[member >> 6] >> np.uint64(member & 63) & np.uint64(1))
