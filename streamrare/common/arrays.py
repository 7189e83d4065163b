"""NumPy array type aliases, sentinel values, and functions that resize and index arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type CodeArray = NDArray[np.int32]
type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type BitArray = NDArray[np.uint64]

NONE = -1
"""The sentinel for a missing code, row index or slot."""
MULTIPLE = -2
"""The sentinel in a column of codes for an event that has several values in the field."""


def pad_array[A: NDArray[Any]](array: A, length: int, fill_value: float = 0) -> A:
    """Return `array` if it has at least `length` rows, else a copy padded with `fill_value`."""
    if length <= len(array):
        return array
    padded: Any = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    if fill_value:
        padded[len(array) :] = fill_value
    return padded  # type: ignore[no-any-return]


def select_ragged_rows(starts: IntArray, row_indices: IntArray) -> tuple[IntArray, IntArray]:
    """Select rows of a ragged array whose row i is the cells `starts[i]:starts[i + 1]`.

    Return the `starts` of the concatenated rows, and the indices of their cells in the original.
    """
    row_starts = starts[row_indices]
    lengths = starts[row_indices + 1] - row_starts
    new_starts = np.append(0, np.cumsum(lengths))
    return new_starts, np.repeat(row_starts - new_starts[:-1], lengths) + np.arange(new_starts[-1])


def grow_array[A: NDArray[Any]](array: A, length: int, fill_value: float = 0) -> A:
    """Like `pad_array`, but a copy gets a third more than `length` rows, to amortize growth."""
    return array if length <= len(array) else pad_array(array, length + length // 3, fill_value)
