"""The columnar batches of results that pass between stages, and the limit on a search."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.common.errors import LimitError
from streamrare.mining.search.records import get_record_type
from streamrare.mining.search.transactions import TransactionSet

MAX_BUFFER_BYTES = 64 << 20


class ItemsetBatch:
    """Itemsets of one size, or rules with one antecedent size and one consequent size.

    Each column is named after a record field. It is either a vector with a number or string per
    result, or a side (`items`, `antecedent`...): a matrix with a row of ascending item ids per
    result.
    """

    def __init__(self, transactions: TransactionSet, **columns: NDArray[Any]) -> None:
        self.transactions = transactions
        self.columns = columns

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @property
    def counts(self) -> IntArray:
        return self["count"]

    @property
    def members(self) -> CodeArray:
        """[result, position]: the item ids of an itemset, or of both sides of a rule."""
        if "items" in self.columns:
            return self["items"]
        return np.hstack([self["antecedent"], self["consequent"]])

    @property
    def itemset_size(self) -> int:
        return int(self.members.shape[1])

    def select_rows(self, selection: NDArray[Any]) -> ItemsetBatch:
        """Return the results in `selection`, a mask or an index array."""
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return ItemsetBatch(
            self.transactions,
            **{name: column.take(indices, axis=0) for name, column in self.columns.items()},
        )

    def with_columns(self, **columns: Any) -> ItemsetBatch:
        """Return the batch with `columns` added. A scalar or a one-row side is broadcast."""
        shapes = {name: (len(self), *np.shape(column)[1:]) for name, column in columns.items()}
        repeated = {name: np.broadcast_to(columns[name], shapes[name]) for name in columns}
        return ItemsetBatch(self.transactions, **self.columns | repeated)

    def flag_used_items(self, side: str) -> BoolArray:
        """Return a mask over items: whether each occurs in the column `side`."""
        return np.bincount(self[side].ravel(), minlength=len(self.transactions.items)) > 0

    def to_records(self, value_by_item: NDArray[np.object_] | None = None) -> Iterator[Any]:
        """Return a record per result. `value_by_item` replaces the `Item` for each item id."""
        if value_by_item is None:
            value_by_item = self.transactions.item_array
        record_type = get_record_type(tuple(self.columns))
        fields = (
            column.tolist() if column.ndim == 1 else decode_item_rows(column, value_by_item)
            for column in map(self.columns.__getitem__, record_type.__struct_fields__)
        )
        return map(record_type, *fields, strict=False)


def decode_item_rows(
    side: CodeArray, value_by_item: NDArray[np.object_]
) -> Iterator[tuple[Any, ...]]:
    """Return each row of item ids in `side` as a tuple of entries of `value_by_item`."""
    cells = iter(value_by_item.take(side.ravel()).tolist())
    return zip(*[cells] * side.shape[1], strict=True) if side.shape[1] else repeat((), len(side))


type ItemsetBatches = Iterator[ItemsetBatch]


def build_rule_batch(
    transactions: TransactionSet,
    antecedents: CodeArray,
    consequents: CodeArray,
    counts: IntArray,
    if_counts: IntArray,
    then_counts: IntArray,
) -> ItemsetBatch:
    """Build rules from their sides and support counts. `counts` are those of both sides."""
    return ItemsetBatch(
        transactions,
        antecedent=antecedents,
        consequent=consequents,
        count=counts,
        if_count=if_counts,
        then_count=then_counts,
        confidence=counts / if_counts,
        lift=counts * len(transactions) / (if_counts * then_counts),
    )


def iter_records(results: Iterable[Any]) -> Iterator[Any]:
    """Flatten `results`, which may be single records or `ItemsetBatch`es, into records."""
    return chain.from_iterable(
        result.to_records() if isinstance(result, ItemsetBatch) else (result,) for result in results
    )


class SearchBudget:
    """A limit on the number of candidates, which stops a combinatorial explosion."""

    def __init__(self, limit: int, unit: str = "itemsets") -> None:
        self._limit = limit
        self._unit = unit
        self._candidate_count = 0

    def consume(self, candidate_count: int) -> None:
        """Add `candidate_count` to the total, and raise LimitError if that exceeds the limit."""
        self._candidate_count += candidate_count
        if self._candidate_count > self._limit:
            raise LimitError(
                f"the search exceeded its limit of {self._limit:,} {self._unit}; raise min_count or"
                " another threshold, set max_size, filter items with only or without,"
                " or raise limit"
            )


def buffer_until_complete(search: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """Yield the results of `search()`, or raise its LimitError before the first one.

    Results in columns take a small fraction of the memory and time of their records or text.
    They are buffered up to MAX_BUFFER_BYTES. A larger search runs to its end unrecorded, and then
    runs again. A method that yields single records has already finished its search.
    """
    buffer: list[Any] = []
    results = iter(search())
    byte_count = 0
    for result in results:
        buffer.append(result)
        if not isinstance(result, ItemsetBatch):
            break
        byte_count += sum(column.nbytes for column in result.columns.values())
        if byte_count > MAX_BUFFER_BYTES:
            deque(results, maxlen=0)
            results = islice(search(), len(buffer), None)
            break
    yield from chain(buffer, results)
