"""Hashes that are stable across processes.

An item is identified by the hash of its value, seeded with the hash of its field name.
"""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from streamrare.common.arrays import IntArray


def compute_hash(text: str, seed: int = 0) -> int:
    """Return the non-negative 63-bit hash of `text`."""
    return xxh3_64_intdigest(text.encode(), seed) >> 1


def compute_hashes(texts: Sequence[str], seed: int) -> IntArray:
    """Return `compute_hash(text, seed)` for each of `texts`."""
    hashes = map(xxh3_64_intdigest, map(str.encode, texts), repeat(seed))
    return (np.fromiter(hashes, np.uint64, len(texts)) >> 1).astype(np.int64)
