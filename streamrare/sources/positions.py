"""Positions that are built on demand, since few events ever raise an alert."""

from collections.abc import Callable, Sequence
from typing import overload

from streamrare.common.records import Position


class LazyPositions[Key](Sequence[Position]):
    """The sequence of `build_position(key)` for each of `keys`."""

    def __init__(self, keys: Sequence[Key], build_position: Callable[[Key], Position]) -> None:
        self._keys = keys
        self._build_position = build_position

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, index: int) -> Position: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Position]: ...

    def __getitem__(self, index: int | slice) -> Position | Sequence[Position]:
        if isinstance(index, slice):
            return LazyPositions(self._keys[index], self._build_position)
        return self._build_position(self._keys[index])
