"""The Eclat itemset search that the border, the rule search and all miners share.

A search is conditional on some events, usually those that contain one *anchor* item.
`project_events` builds a bitmap over those events for each item that is frequent among them, a
*member*, and `search_itemsets` intersects the bitmaps depth first. Projection keeps sparse data
cheap, and bitmaps keep dense data cheap. The caller orders the items by a *rank*; an itemset is
extended only by items of lower rank.

The search has an explicit stack, so that it can be suspended: `start_search` and `advance_search`
produce the same results in chunks.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BitArray, CodeArray, IntArray
from streamrare.common.jit import allocating_kernel, ensure_capacity, kernel, popcount
from streamrare.model.window.rows import WindowRows, get_cell_bounds

PARENT, MEMBER, COUNT, SIZE = range(4)
"""Columns of a result row: the row that it extends (or NONE), the added member, the support, and
the number of items. The rows form a prefix tree in which parents precede their children."""
LEVEL_START, NEXT_ENTRY, PARENT_RESULT, DEPTH, STACK_TOP, RESULT_COUNT = range(6)
"""Indices into `EclatState.cursor`: the current level's start in the stack, its next entry, the
result that it extends, the number of suspended levels, the stack's end, and the results so far."""
NO_LIMIT = np.iinfo(np.int64).max
"""A constant, because loading a kernel that calls `iinfo` imports SciPy."""


class Projection(NamedTuple):
    """Some events in vertical layout, restricted to the items that are frequent among them."""

    event_count: int
    ranks: IntArray
    """[member]: its rank, ascending."""
    counts: IntArray
    """[member]: its support among the events."""
    bitmaps: BitArray
    """[member, word]: bit i is set if the i-th event has the member."""


class SearchBounds(NamedTuple):
    """The constraints that prune a search."""

    min_count: int
    max_size: int
    generators_only: bool = False
    """Skip, with its supersets, an itemset that is seen to be as frequent as one of its subsets."""
    max_results: int = NO_LIMIT
    """`search_itemsets` stops once it has more results than this."""


class EclatState(NamedTuple):
    """A suspended search."""

    stack: IntArray
    """[entry]: (member, count). A level is the frequent extensions of one itemset, by rank."""
    bitmaps: BitArray
    """[entry, word]: the events of each stack entry."""
    suspended_levels: IntArray
    """[depth]: the (LEVEL_START, NEXT_ENTRY, PARENT_RESULT) at which that level resumes."""
    cursor: IntArray


@allocating_kernel
def project_events(
    rows: WindowRows, seqs: IntArray, rank_of: CodeArray, rank_limit: int, min_count: int
) -> Projection:
    """Project the events `seqs` onto the items that at least `min_count` of them have.

    `rank_of` is indexed by item code. Items ranked outside `range(rank_limit)` are ignored.
    """
    rank_counts = np.zeros(rank_limit, np.int32)
    frequent_bits = np.zeros((rank_limit + 63) // 64, np.uint64)
    member_count = 0
    for seq in seqs:
        start, end = get_cell_bounds(rows, seq)
        for item in rows.items[start:end]:
            rank = rank_of[item] if item != NONE else NONE
            if 0 <= rank < rank_limit:
                rank_counts[rank] += 1
                if rank_counts[rank] == min_count:
                    frequent_bits[rank >> 6] |= np.uint64(1) << np.uint64(rank & 63)
                    member_count += 1
    ranks, counts = np.empty(member_count, np.int64), np.empty(member_count, np.int64)
    for member in range(write_set_bit_indices(frequent_bits, ranks)):
        counts[member] = rank_counts[ranks[member]]
        rank_counts[ranks[member]] = -1 - member  # From here on, minus its row in `bitmaps`.
    # To avoid a branch, infrequent items are written to row 0, which is discarded.
    bitmaps = np.zeros((member_count + 1, (len(seqs) + 63) // 64), np.uint64)
    for event in range(len(seqs) if member_count else 0):
        start, end = get_cell_bounds(rows, seqs[event])
        for item in rows.items[start:end]:
            rank = rank_of[item] if item != NONE else NONE
            if 0 <= rank < rank_limit:
                bit = np.uint64(1) << np.uint64(event & 63)
                bitmaps[max(0, -rank_counts[rank]), event >> 6] |= bit
    return Projection(len(seqs), ranks, counts, bitmaps[1:])


@allocating_kernel
def search_itemsets(projection: Projection, member_count: int, bounds: SearchBounds) -> IntArray:
    """Return a result row for each frequent itemset of the first `member_count` members.

    An itemset follows all of its subsets.
    """
    state = start_search(projection, member_count, bounds)
    results = np.empty((member_count + 8, 4), np.int64)
    result_count = 0
    while result_count <= bounds.max_results and not is_search_finished(state):
        results = ensure_capacity(results, result_count + 1)
        state, written_count = advance_search(state, bounds, results[result_count:])
        result_count += written_count
    return results[:result_count]


@allocating_kernel
def start_search(projection: Projection, member_count: int, bounds: SearchBounds) -> EclatState:
    """Return the initial state for `advance_search`, over the first `member_count` members."""
    stack = np.empty((2 * member_count + 1, 2), np.int64)
    bitmaps = np.empty((len(stack), projection.bitmaps.shape[1]), np.uint64)
    top = 0
    for member in range(member_count if bounds.max_size > 0 else 0):
        count = projection.counts[member]
        if not (bounds.generators_only and count == projection.event_count):
            stack[top, 0], stack[top, 1] = member, count
            # Intersecting a bitmap with itself copies it.
            intersect_bitmaps(projection.bitmaps[member], projection.bitmaps[member], bitmaps[top])
            top += 1
    cursor = np.zeros(RESULT_COUNT + 1, np.int64)
    cursor[PARENT_RESULT], cursor[STACK_TOP] = NONE, top
    return EclatState(stack, bitmaps, np.empty((member_count + 1, 3), np.int64), cursor)


@allocating_kernel
def advance_search(
    state: EclatState, bounds: SearchBounds, out: IntArray
) -> tuple[EclatState, int]:
    """Write up to `len(out)` more result rows. Return the state to continue with, and their count.

    PARENT counts rows from the start of the search. Fewer rows do not mean that it is finished.
    """
    stack, bitmaps, suspended, cursor = state
    capacity = cursor[STACK_TOP] + cursor[NEXT_ENTRY] - cursor[LEVEL_START] + 1
    state = EclatState(
        ensure_capacity(stack, capacity), ensure_capacity(bitmaps, capacity), suspended, cursor
    )
    return state, _search_depth_first(state, bounds, out)


@kernel
def is_search_finished(state: EclatState) -> bool:
    """Return whether the search has no entry left at any level."""
    return bool(state.cursor[DEPTH] == 0 and state.cursor[NEXT_ENTRY] == state.cursor[STACK_TOP])


@kernel
def _search_depth_first(state: EclatState, bounds: SearchBounds, out: IntArray) -> int:
    """Search until it is finished, or `out` or the stack is full. Return the rows written.

    The current level is `stack[start:top]`. Its entries before `entry` have been written.
    """
    stack, bitmaps, suspended, cursor = state
    start, entry, top = cursor[LEVEL_START], cursor[NEXT_ENTRY], cursor[STACK_TOP]
    depth, parent = cursor[DEPTH], cursor[PARENT_RESULT]
    row = 0
    while row < len(out) and top + entry - start < len(stack):
        if entry == top:  # The level is exhausted: resume the previous one.
            if depth == 0:
                break
            depth -= 1
            top = start
            start, entry = suspended[depth, LEVEL_START], suspended[depth, NEXT_ENTRY]
            parent = suspended[depth, PARENT_RESULT]
            continue
        out[row, PARENT], out[row, MEMBER] = parent, stack[entry, 0]
        out[row, COUNT], out[row, SIZE] = stack[entry, 1], depth + 1
        row += 1
        entry += 1
        if depth + 1 < bounds.max_size and entry - 1 > start:  # Descend into its extensions.
            suspended[depth, LEVEL_START], suspended[depth, NEXT_ENTRY] = start, entry
            suspended[depth, PARENT_RESULT] = parent
            new_top = _push_extensions(stack, bitmaps, start, entry - 1, top, bounds)
            depth += 1
            parent = cursor[RESULT_COUNT] + row - 1
            start, entry, top = top, top, new_top
    cursor[LEVEL_START], cursor[NEXT_ENTRY], cursor[STACK_TOP] = start, entry, top
    cursor[DEPTH], cursor[PARENT_RESULT] = depth, parent
    cursor[RESULT_COUNT] += row
    return row


@kernel
def _push_extensions(
    stack: IntArray, bitmaps: BitArray, start: int, entry: int, top: int, bounds: SearchBounds
) -> int:
    """Push the frequent joins of `stack[entry]` with `stack[start:entry]`; return the new `top`."""
    for sibling in range(start, entry):
        count = intersect_bitmaps(bitmaps[entry], bitmaps[sibling], bitmaps[top])
        is_redundant = bounds.generators_only and count == min(stack[entry, 1], stack[sibling, 1])
        if count >= bounds.min_count and not is_redundant:
            stack[top, 0], stack[top, 1] = stack[sibling, 0], count
            top += 1
    return top


@kernel
def intersect_bitmaps(left: BitArray, right: BitArray, out: BitArray) -> int:
    """Write `left & right` to `out`, which may be either of them, and return its set bit count."""
    count = 0
    for word in range(len(out)):
        out[word] = left[word] & right[word]
        count += popcount(out[word])
    return count


@kernel
def write_set_bit_indices(bitmap: BitArray, out: IntArray) -> int:
    """Write the indices of the set bits of `bitmap` to `out`, ascending, and return how many."""
    count = 0
    for word in range(len(bitmap)):
        bits = bitmap[word]
        while bits:
            decremented = bits - np.uint64(1)
            out[count] = 64 * word + popcount(decremented & ~bits)  # Count trailing zeros.
            bits &= decremented
            count += 1
    return count


@kernel
def write_result_members(results: IntArray, row: int, out: IntArray) -> int:
    """Write the members of the itemset `results[row]` to `out`, ascending; return how many."""
    size = 0
    while row != NONE:
        out[size] = results[row, MEMBER]
        row = results[row, PARENT]
        size += 1
    return size


@kernel
def intersect_members(projection: Projection, members: IntArray, mask: int, out: BitArray) -> int:
    """Intersect into `out` each `members[i]` whose bit i is set in `mask`; return the support."""
    count = projection.event_count
    for word in range(len(out)):
        out[word] = ~np.uint64(0)
    for index, member in enumerate(members):
        if mask >> index & 1:
            count = intersect_bitmaps(out, projection.bitmaps[member], out)
    return count
