"""Level-wise (Apriori) search, for methods that compare an itemset with its subsets or level."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.transactions import TransactionSet

JOIN_BATCH_SIZE = 1 << 16


class AprioriSearch:
    """Yields, size by size, the itemsets that reach `min_count` and whose subsets were retained.

    Call `retain` after each level. `empty_annotations` are the annotations of the empty itemset.
    """

    def __init__(
        self,
        transactions: TransactionSet,
        min_count: int,
        max_size: int | None,
        budget: SearchBudget,
        **empty_annotations: Any,
    ) -> None:
        self._transactions = transactions
        self._min_count = min_count
        self._budget = budget
        self._max_size = max_size
        # Ranking the rarest item first minimizes the number of siblings to join.
        order = transactions.rank_items()[::-1]
        self._item_by_rank = order.compress(transactions.counts[order] >= min_count).astype(
            np.int32
        )
        self._ranks: CodeArray = np.arange(len(self._item_by_rank), dtype=np.int32)[:, None]
        self._counts = transactions.counts[self._item_by_rank]
        self._subset_indices: list[CodeArray] = [
            np.zeros((1, 0), np.int32),
            np.zeros_like(self._ranks),
        ]
        """[size][itemset, position]: the index, one level down, of the subset without it."""
        self._annotations = [
            {
                key: np.array([values])
                for key, values in {"count": len(transactions), **empty_annotations}.items()
            }
        ]

    def __iter__(self) -> ItemsetBatches:
        self._budget.consume(len(self._ranks))
        while len(self._ranks) and self._max_size != 0:
            members = np.sort(self._item_by_rank[self._ranks], axis=1)
            yield ItemsetBatch(self._transactions, items=members, count=self._counts)
            if members.shape[1] == self._max_size:
                return
            joined = list(
                self._generate_pairs()
                if members.shape[1] == 1 and self._min_count
                else self._join_candidates()
            )
            if not joined:
                return
            self._ranks, self._counts, subsets = map(np.concatenate, zip(*joined, strict=True))
            self._subset_indices.append(subsets)

    def retain(self, mask: BoolArray, **annotations: NDArray[Any]) -> None:
        """Extend only the current level's itemsets in `mask`, and store their `annotations`.

        Each annotation has a value per itemset of the level. "count" is always stored.
        """
        self._annotations.append(
            {key: values[mask] for key, values in {"count": self._counts, **annotations}.items()}
        )
        self._ranks = self._ranks[mask]
        self._subset_indices[-1] = self._subset_indices[-1][mask]

    def get_subset_annotations(self, name: str) -> NDArray[Any]:
        """Return [itemset, position]: the annotation `name` of the subset without that member."""
        return self._annotations[-1][name][self._subset_indices[-1]]

    def count_sibling_unions(
        self, mask: BoolArray, count_itemsets: Callable[[CodeArray], IntArray]
    ) -> IntArray:
        """Return [itemset in `mask`, position]: `count_itemsets` of the union with its siblings.

        Siblings are the itemsets in `mask` that differ only at that position. If only `mask` is
        retained, every extension of an itemset is a subset of each of its unions. A union that is
        longer than any transaction counts as 0.
        """
        items = self._item_by_rank[self._ranks[mask]]
        subsets = self._subset_indices[-1][mask].ravel()
        cells = np.argsort(subsets)
        counts = np.zeros(len(subsets), np.int64)
        starts = np.flatnonzero(np.diff(subsets[cells], prepend=-1))
        lengths = np.diff(starts, append=len(cells))
        size = items.shape[1]
        for length in np.unique(
            lengths[lengths + size - 1 <= self._transactions.max_length]
        ).tolist():
            siblings = cells[starts[lengths == length, None] + np.arange(length)]
            unions = np.hstack([items[siblings[:, 0] // size], items.ravel()[siblings[:, 1:]]])
            counts[siblings] = count_itemsets(unions)[:, None]
        return counts.reshape(items.shape)

    def iter_all_subset_annotations(
        self, rows: IntArray
    ) -> Iterator[tuple[int, dict[str, NDArray[Any]]]]:
        """Yield (position bitmask, annotations) for each proper subset of the itemsets `rows`."""
        size = self._ranks.shape[1]
        # Positions are removed from last to first, so the remaining ones keep their indices.
        pending: list[tuple[int, int, NDArray[Any]]] = [((1 << size) - 1, size, rows)]
        while pending:
            bitmask, position_limit, indices = pending.pop()
            self._budget.consume(position_limit * len(rows))
            for position in range(position_limit):
                subset_bitmask = bitmask ^ 1 << position
                subset_indices = self._subset_indices[bitmask.bit_count()][indices, position]
                yield (
                    subset_bitmask,
                    {
                        key: values[subset_indices]
                        for key, values in self._annotations[subset_bitmask.bit_count()].items()
                    },
                )
                pending.append((subset_bitmask, position, subset_indices))

    def _generate_pairs(self) -> Iterator[tuple[CodeArray, IntArray, CodeArray]]:
        """Yield level 2 from a depth-first search, which skips the many pairs that never occur."""
        items = self._item_by_rank[self._ranks[:, 0]]
        index_by_item = np.zeros(len(self._transactions.items), np.int32)
        index_by_item[items] = np.arange(len(items))
        batches = search_depth_first(
            self._transactions, self._min_count, 2, self._budget, items[::-1].astype(np.int64)
        )
        if pairs := [batch for batch in batches if batch.itemset_size == 2]:
            indices = np.sort(
                index_by_item[np.concatenate([pair_batch.members for pair_batch in pairs])], axis=1
            )
            order = np.argsort(indices[:, 0].astype(np.int64) * len(items) + indices[:, 1])
            indices = indices[order]
            counts = np.concatenate([pair_batch.counts for pair_batch in pairs])[order]
            yield self._ranks[indices, 0], counts, indices[:, ::-1]

    def _join_candidates(self) -> Iterator[tuple[CodeArray, IntArray, CodeArray]]:
        """Yield (ranks, counts, subset indices) of the next level, in chunks.

        Join the itemsets that differ only in their last member, and look up the other subsets.
        """
        ranks = self._ranks
        subsets = self._subset_indices[-1]
        rank_count = np.int64(len(self._item_by_rank))
        parents, last_ranks = subsets[:, -1], ranks[:, -1]
        keys = parents * rank_count + last_ranks
        sibling_counts = np.searchsorted(parents, parents, "right") - np.arange(len(ranks)) - 1
        # No pair is pruned, so the budget is charged before any is counted.
        is_pair_level = ranks.shape[1] == 1
        self._budget.consume(int(sibling_counts.sum()) if is_pair_level else 0)
        chunk_starts = np.flatnonzero(np.diff(np.cumsum(sibling_counts) // JOIN_BATCH_SIZE)) + 1
        for chunk in np.split(np.arange(len(ranks)), chunk_starts):
            left = np.repeat(chunk, sibling_counts[chunk])
            right = left + 1 + np.arange(len(left)) - np.searchsorted(left, left)
            subset_indices = np.empty((len(left), ranks.shape[1] + 1), np.int32)
            subset_indices[:, -2] = right
            subset_indices[:, -1] = left
            for position in range(ranks.shape[1] - 1):
                subset_keys = (
                    subsets[subset_indices[:, -1], position] * rank_count
                    + last_ranks[subset_indices[:, -2]]
                )
                subset_indices[:, position] = matches = np.searchsorted(keys[:-1], subset_keys)
                subset_indices = subset_indices.compress(keys[matches] == subset_keys, axis=0)
            self._budget.consume(0 if is_pair_level else len(subset_indices))
            joined = np.column_stack(
                [ranks.take(subset_indices[:, -1], axis=0), last_ranks[subset_indices[:, -2]]]
            )
            counts = self._transactions.bitmaps.count_support(self._item_by_rank[joined])
            is_frequent = counts >= self._min_count
            yield (
                joined.compress(is_frequent, axis=0),
                counts[is_frequent],
                subset_indices.compress(is_frequent, axis=0),
            )
