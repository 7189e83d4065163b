"""Support counting with vertical bitmaps. `members` is a matrix with a row of ids per itemset."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BitArray, CodeArray, FloatArray, IntArray, grow_array
from streamrare.common.errors import LimitError
from streamrare.common.jit import allocating_kernel, ensure_capacity, kernel, popcount
from streamrare.model.itemsets.eclat import intersect_bitmaps, project_events, write_set_bit_indices
from streamrare.model.window.rows import WindowRows

MAX_BITMAP_BYTES = 2 << 30
COOCCURRENCE_BATCH_SIZE = 256


class SupportWeights(NamedTuple):
    """An event adds its weight, times each member's weight and membership, to a support."""

    by_event: FloatArray
    """[event]: its weight. The sum is 1."""
    by_item: FloatArray
    membership_row_by_item: IntArray
    """[item]: its row in `memberships`, or NONE if the item is crisp."""
    memberships: FloatArray
    """[row, event]: the fuzzy membership degree."""


def to_rows(starts: IntArray, cells: CodeArray) -> WindowRows:
    """Wrap transactions as the `WindowRows` that `project_events` reads, with seqs from 0."""
    return WindowRows(0, starts, starts[:0], cells, cells, cells[:0], starts[:0])


class ItemBitmaps:
    """One bitmap of events per item, built on first use. Raises LimitError if they are too big."""

    def __init__(self, rows: WindowRows, counts: IntArray) -> None:
        self._rows = rows
        self._item_counts = counts
        self._event_count = len(rows.starts) - 1
        # Slot 0 is an empty bitmap, shared by all the items that never occur.
        self._bits: BitArray = np.zeros((1, (self._event_count + 63) // 64), np.uint64)
        self._slot_by_item = np.where(counts > 0, NONE, 0)
        self._slot_count = 1

    def count_support(self, members: CodeArray) -> IntArray:
        """Return the number of events that have all the items of each itemset."""
        if members.shape[1] == 0:
            return np.full(len(members), self._event_count)
        if members.shape[1] == 1:
            return np.asarray(self._item_counts[members[:, 0]])
        slots = self._ensure_slots(members)
        return _count_intersections(self._bits, slots, np.uint64(0))

    def count_union(self, members: CodeArray) -> IntArray:
        """Return the number of events that have any item of each itemset."""
        if members.shape[1] == 1:
            return self.count_support(members)
        slots = self._ensure_slots(members)
        return 64 * len(self._bits[0]) - _count_intersections(self._bits, slots, ~np.uint64(0))

    def compute_weighted_support(self, members: CodeArray, weights: SupportWeights) -> FloatArray:
        """Return the weighted support of each itemset."""
        slots = self._ensure_slots(members)
        sums = _sum_event_weights(
            self._bits,
            slots,
            np.ascontiguousarray(weights.membership_row_by_item[members]),
            weights,
        )
        return sums * weights.by_item[members].prod(axis=1)

    def iter_cooccurring_items(
        self, members: CodeArray, min_counts: IntArray, negate_last: bool = False
    ) -> Iterator[tuple[int, IntArray, IntArray]]:
        """Yield (row, items, counts): the other items in `min_counts[row]` or more of its events.

        With `negate_last`, an itemset's events lack its last member and have the others.
        """
        slots = self._ensure_slots(members)
        identity_ranks = np.arange(len(self._item_counts), dtype=np.int32)
        for start in range(0, len(slots), COOCCURRENCE_BATCH_SIZE):
            chunk = slice(start, start + COOCCURRENCE_BATCH_SIZE)
            chunk_min_counts = np.array(min_counts[chunk], np.int64)
            triples = _count_cooccurring_items(
                self._rows, identity_ranks, self._bits, slots[chunk], chunk_min_counts, negate_last
            )
            triples = triples[(members[chunk][triples[:, 0]] != triples[:, 1:2]).all(axis=1)]
            offsets = np.searchsorted(triples[:, 0], np.arange(len(chunk_min_counts) + 1)).tolist()
            for row, (low, high) in enumerate(pairwise(offsets), start):
                yield row, triples[low:high, 1], triples[low:high, 2]

    def _ensure_slots(self, members: CodeArray) -> IntArray:
        """Build the missing bitmaps, and return `members` with item ids replaced by slots."""
        slots = self._slot_by_item[members]
        if len(new_items := np.unique(members[slots == NONE])):
            slot_count = self._slot_count + len(new_items)
            if slot_count * self._bits[0].nbytes > MAX_BITMAP_BYTES:
                raise LimitError(
                    f"bitmaps of {slot_count:,} items over {self._event_count:,} events exceed"
                    f" {MAX_BITMAP_BYTES >> 30} GiB; raise min_count, or use a smaller window"
                )
            rank_by_item = np.full(len(self._item_counts), NONE, np.int32)
            rank_by_item[new_items] = np.arange(len(new_items))
            projection = project_events(
                self._rows, np.arange(self._event_count), rank_by_item, len(new_items), 1
            )
            self._bits = grow_array(self._bits, slot_count)
            self._bits[self._slot_count : slot_count] = projection.bitmaps
            self._slot_by_item[new_items] = np.arange(self._slot_count, slot_count)
            self._slot_count = slot_count
            slots = self._slot_by_item[members]
        return np.ascontiguousarray(slots)


@kernel
def _intersect_slots(
    bitmaps: BitArray, slots: IntArray, xor_mask: np.uint64, out: BitArray
) -> None:
    """Intersect `bitmaps[slots]` into `out`, or their complements if `xor_mask` is all ones."""
    for word in range(len(out)):
        out[word] = ~np.uint64(0)
    for slot in slots:
        bitmap = bitmaps[slot]
        for word in range(len(out)):
            out[word] &= bitmap[word] ^ xor_mask


@allocating_kernel
def _count_intersections(bitmaps: BitArray, slots: IntArray, xor_mask: np.uint64) -> IntArray:
    """Return the popcount of the intersection for each row of `slots` [itemset, position].

    `bitmaps` is [slot, word]. Consecutive rows that differ only in their last slot reuse the
    intersection of their prefix.
    """
    counts = np.zeros(len(slots), np.int64)
    prefix = np.empty(bitmaps.shape[1], np.uint64)
    last = slots.shape[1] - 1
    for row in range(len(slots)):
        is_new_prefix = row == 0
        for position in range(last if row else 0):
            is_new_prefix |= slots[row, position] != slots[row - 1, position]
        if is_new_prefix:
            _intersect_slots(bitmaps, slots[row, :last], xor_mask, prefix)
        slot = slots[row, last]
        count = 0
        for word in range(len(prefix)):
            count += popcount(prefix[word] & (bitmaps[slot, word] ^ xor_mask))
        counts[row] = count
    return counts


@allocating_kernel
def _sum_event_weights(
    bitmaps: BitArray, slots: IntArray, membership_rows: IntArray, weights: SupportWeights
) -> FloatArray:
    """Return for each row of `slots` the sum over its events of weight times memberships.

    `slots` and `membership_rows` are [itemset, position].
    """
    sums = np.zeros(len(slots))
    intersection = np.empty(bitmaps.shape[1], np.uint64)
    events = np.empty(64 * len(intersection), np.int64)
    for row in range(len(slots)):
        _intersect_slots(bitmaps, slots[row], np.uint64(0), intersection)
        for event in events[: write_set_bit_indices(intersection, events)]:
            weight = weights.by_event[event]
            for position in range(membership_rows.shape[1] if len(weights.memberships) else 0):
                if membership_rows[row, position] != NONE:
                    weight *= weights.memberships[membership_rows[row, position], event]
            sums[row] += weight
    return sums


@allocating_kernel
def _count_cooccurring_items(
    rows: WindowRows,
    identity_ranks: CodeArray,
    bitmaps: BitArray,
    slots: IntArray,
    min_counts: IntArray,
    negate_last: bool,
) -> IntArray:
    """Return rows of (itemset, item, count), sorted by itemset, for `iter_cooccurring_items`.

    `slots` is [itemset, position]. The result includes each itemset's own members.
    """
    triples = np.empty((len(slots), 3), np.int64)
    triple_count = 0
    intersection = np.empty(bitmaps.shape[1], np.uint64)
    events = np.empty(64 * bitmaps.shape[1], np.int64)
    for row in range(len(slots)):
        _intersect_slots(
            bitmaps, slots[row, -1:], ~np.uint64(0) if negate_last else np.uint64(0), intersection
        )
        for slot in slots[row, :-1]:
            intersect_bitmaps(intersection, bitmaps[slot], intersection)
        projection = project_events(
            rows,
            events[: write_set_bit_indices(intersection, events)],
            identity_ranks,
            len(identity_ranks),
            min_counts[row],
        )
        triples = ensure_capacity(triples, triple_count + len(projection.ranks))
        for member, item in enumerate(projection.ranks):
            triples[triple_count, 0] = row
            triples[triple_count, 1] = item
            triples[triple_count, 2] = projection.counts[member]
            triple_count += 1
    return triples[:triple_count]
