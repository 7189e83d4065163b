"""A shard, and the interface through which the algorithms reach a set of shards."""

from collections.abc import Callable, Sequence
from typing import Concatenate, Protocol

import numpy as np

from streamrare.common.arrays import IntArray
from streamrare.model.windowed_stream import WindowedStream


class Shard:
    """One worker's window. The shard owns `stream`, which receives no more events."""

    def __init__(self, stream: WindowedStream) -> None:
        self.stream = stream
        self.codes_by_rank: IntArray = np.zeros(0, np.int64)
        """By an item's global rank: its code in this shard, or NONE."""


class ShardSet(Protocol):
    def map_shards[**P, T](
        self, function: Callable[Concatenate[Shard, P], T], *arguments: P.args, **keywords: P.kwargs
    ) -> list[T]:
        """Return `function(shard, ...)` for each shard. All but the shard must be picklable."""


def sum_counts_by_key(
    keys: Sequence[IntArray], counts: Sequence[IntArray]
) -> tuple[IntArray, IntArray]:
    """Return the distinct `keys` in ascending order, and the sum of `counts` for each."""
    distinct, indices = np.unique(np.concatenate(keys), return_inverse=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, indices, np.concatenate(counts))
    return distinct, totals
