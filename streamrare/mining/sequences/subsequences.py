"""Mine frequent subsequences of episodes, with one item per event and arbitrary gaps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, IntArray
from streamrare.common.errors import LimitError


class Episodes(NamedTuple):
    """Episode `i` covers the positions `[starts[i], ends[i])`. Episodes may overlap."""

    starts: IntArray
    ends: IntArray
    positions_by_item: dict[int, IntArray]
    """Per item code: its positions, in ascending order."""


def mine_frequent_subsequences(
    episodes: Episodes, is_counted: BoolArray, min_count: int, max_size: int, limit: int
) -> Iterator[tuple[tuple[int, ...], IntArray]]:
    """Yield each subsequence contained in at least `min_count` of the `is_counted` episodes.

    Each comes with the indices of all episodes that contain it, counted or not. The search is
    depth-first, by prefix projection. Raises LimitError after `limit` candidates.
    """
    candidate_count = 0

    def project(item: int, indices: IntArray, cursors: IntArray) -> tuple[IntArray, IntArray]:
        """Return the episodes with `item` at or after their cursor, and the cursors past it."""
        positions = episodes.positions_by_item[item]
        offsets = np.searchsorted(positions, cursors)
        next_positions = positions[np.minimum(offsets, len(positions) - 1)]
        has_item = (offsets < len(positions)) & (next_positions < episodes.ends[indices])
        return indices[has_item], next_positions[has_item] + 1

    def extend_prefix(
        prefix: tuple[int, ...], indices: IntArray, cursors: IntArray, items: list[int]
    ) -> Iterator[tuple[tuple[int, ...], IntArray]]:
        nonlocal candidate_count
        candidate_count += len(items)
        if candidate_count > limit:
            raise LimitError(
                f"more than {limit:,} subsequences would be tried; raise min_violator_share or"
                " limit, or lower max_size"
            )
        counted = indices[is_counted[indices]], cursors[is_counted[indices]]
        items = [item for item in items if len(project(item, *counted)[0]) >= min_count]
        for item in items:
            next_indices, next_cursors = project(item, indices, cursors)
            yield (*prefix, item), next_indices
            if len(prefix) + 1 < max_size:
                yield from extend_prefix((*prefix, item), next_indices, next_cursors, items)

    all_indices = np.arange(len(is_counted))
    return extend_prefix((), all_indices, episodes.starts, list(episodes.positions_by_item))
