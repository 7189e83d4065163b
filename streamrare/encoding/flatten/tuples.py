"""Flat events with shared field names, which are faster to parse and encode than dicts."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

from streamrare.common.records import Event

MIN_COLUMNAR_BATCH_SIZE = 32


def find_common_keys(events: Sequence[Any]) -> tuple[Any, ...]:
    """Return the union of the keys of the dicts `events`, or () if one has under half of them."""
    extra_keys = set().union(*events).difference(events[0])
    is_dense = len(events[0]) + len(extra_keys) <= 2 * min(map(len, events))
    return (*events[0], *extra_keys) if is_dense else ()


class TupleBatch(Sequence[Event]):
    """Rows with one JSON-typed value for each of `names`. None means that it is absent."""

    def __init__(self, names: Sequence[str], rows: list[Sequence[Any]]) -> None:
        self.field_names = tuple(names)
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Event]:
        return map(self._to_dict, self.rows)

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> TupleBatch: ...

    def __getitem__(self, index: int | slice) -> Event | TupleBatch:
        if isinstance(index, slice):
            return TupleBatch(self.field_names, self.rows[index])
        return self._to_dict(self.rows[index])

    def _to_dict(self, row: Sequence[Any]) -> Event:
        return dict(zip(self.field_names, row, strict=True))
