"""Implements `basket_by`: buffers the lines that share an order id, and emits them as one event.

When an order closes depends only on the rows, so batch boundaries and restarts have no effect.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct

from streamrare.common.arrays import NONE, CodeArray, FloatArray
from streamrare.common.records import Batch, Position
from streamrare.common.serialization import Stateful
from streamrare.config.types import to_name_tuple
from streamrare.config.units import StreamSpan
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows
from streamrare.model.ingest.rows import EventChunk, EventOrigins, compute_row_hashes, extract_table
from streamrare.model.limits import LimitCounters
from streamrare.model.memory_budget import measure_long_texts
from streamrare.model.window.watermark import Watermark

MAX_CLOSED_IDS = 100_000
"""The ids of at least this many closed orders are retained, to recognize late lines."""
CODE_BYTES = np.dtype(np.int32).itemsize
BYTES_PER_ORDER, BYTES_PER_CELL, BYTES_PER_ID = 800, 40, 70


class PendingOrder(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """An order that is not in the window yet. The field order is part of the stored format."""

    id_hash: int
    name: str
    cells: bytearray
    """The int32 value codes of all its lines."""
    first_position: Position | None
    last_position: Position | None = None
    line_count: int = 0
    last_row: int = 0
    transport_time: float = math.nan
    """The time of its last line, used if the stream's event time is the transport's."""
    idle_since: float = math.nan
    text_bytes: int = 0
    """The size of the long values of its lines."""

    @property
    def source(self) -> Position:
        """The position of the order, such as `file`, `line`, `last_line`, `order` and `lines`."""
        first = self.first_position or self.last_position or {}
        last_items = (self.last_position or first).items()
        last = {
            f"last_{name}": value
            for name, value in last_items
            if name != "seq" and value != first.get(name)
        }
        return {**first, **last, "order": self.name, "lines": self.line_count}


class OrderAssembler(Stateful):
    """Groups lines by `id_fields` into orders.

    An order closes when it has been idle for `gap`, or early to stay within `max_bytes`.
    """

    open_orders: dict[int, PendingOrder]
    """By id hash, in order of their last line."""
    closed_ids: set[int]
    older_closed_ids: set[int]
    row_count: int
    """The number of accepted lines."""
    open_bytes: int
    """The estimated size of the open orders."""
    watermark: Watermark
    unconfirmed_ids: list[int]
    """The ids of the orders of the rows whose times the watermark has not confirmed yet."""

    def __init__(
        self,
        id_fields: str | tuple[str, ...] | None,
        gap: StreamSpan,
        dictionary: ItemDictionary,
        limits: LimitCounters,
        max_bytes: int,
    ) -> None:
        self.fields, self.gap = to_name_tuple(id_fields), gap
        self._dictionary, self._limits = dictionary, limits
        self._max_bytes = max_bytes * 3 // 4
        self._max_closed_ids = min(MAX_CLOSED_IDS, max_bytes // 4 // (2 * BYTES_PER_ID))
        self.open_orders, self.closed_ids, self.older_closed_ids = OrderedDict(), set(), set()
        self.row_count = self.open_bytes = 0
        self.watermark, self.unconfirmed_ids = Watermark(gap, StreamSpan()), []
        self.ready_orders: deque[tuple[PendingOrder, int]] = deque()
        """Closed orders, each with the batch index of the line that closed it."""

    def dump_state(self) -> dict[str, Any]:
        return super().dump_state() | {"open_orders": dict(self.open_orders)}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.open_orders = OrderedDict(self.open_orders)

    @property
    def memory_bytes(self) -> int:
        return self.open_bytes + BYTES_PER_ID * (len(self.closed_ids) + len(self.older_closed_ids))

    def get_referenced_codes(self) -> CodeArray:
        """Return the codes of the open and ready orders, which must not be released."""
        codes = _concatenate_codes(
            chain(self.open_orders.values(), (order for order, _ in self.ready_orders))
        )
        return codes.compress(codes != NONE)

    def add_rows(
        self, chunk: EventChunk, event_times: FloatArray, batch: Batch
    ) -> Iterator[tuple[int, str]]:
        """Add the lines in `chunk`. Yield the index in `batch` and the reason of each reject."""
        rows, batch_indices = chunk.rows, chunk.origins.batch_indices
        get_position = chunk.origins.get_position
        id_codes = extract_table(rows, self._dictionary, self.fields)
        id_hashes = compute_row_hashes(id_codes, self._dictionary).tolist()
        cells, offsets = memoryview(rows.codes.tobytes()), (CODE_BYTES * rows.starts).tolist()
        trace = self.watermark.advance(event_times)
        watermarks, pending_counts = trace.watermarks.tolist(), trace.pending_counts.tolist()
        text_bytes = measure_long_texts(rows, self._dictionary).tolist()
        is_retraction = rows.is_retraction.tolist()
        last_lines: dict[int, tuple[PendingOrder, int]] = {}
        for row, id_hash in enumerate(id_hashes):
            order = self.open_orders.get(id_hash)
            is_orphan = order is None and (id_hash == NONE or self._was_closed(id_hash))
            if is_retraction[row] or is_orphan:
                reason = self._build_reject_reason(id_codes[row], is_retraction[row])
                yield batch_indices[row], reason
                order = None
            else:
                if order is None:
                    name = self._format_order_name(id_codes[row])
                    order = PendingOrder(id_hash, name, bytearray(), get_position(row, batch))
                    self.open_bytes += BYTES_PER_ORDER
                self._append_line(order, cells[offsets[row] : offsets[row + 1]], text_bytes[row])
                last_lines[id_hash] = order, row
            if self.gap.seconds:
                self._start_idle_timers(order, watermarks[row], pending_counts[row])
            self._close_due_orders(watermarks[row], batch_indices[row])
        for order, row in last_lines.values():
            order.last_position = get_position(row, batch)
            order.transport_time = float(event_times[row])

    def close_all(self) -> None:
        """Close every open order."""
        while self.open_orders:
            self._close_oldest_order(NONE)

    def pop_ready_orders(self, max_count: int, has_transport_times: bool) -> EventChunk:
        """Remove the first `max_count` ready orders, and return them as events."""
        popped = [
            self.ready_orders.popleft() for _ in range(min(max_count, len(self.ready_orders)))
        ]
        orders = [order for order, _ in popped]
        starts = np.cumsum([0, *(len(order.cells) // CODE_BYTES for order in orders)])
        return EventChunk(
            EncodedRows(starts, _concatenate_codes(orders), np.zeros(len(orders), bool)),
            EventOrigins([index for _, index in popped], [order.source for order in orders]),
            np.array([order.transport_time for order in orders]) if has_transport_times else None,
        )

    def _append_line(self, order: PendingOrder, line: memoryview, text_bytes: int) -> None:
        self.open_orders.pop(order.id_hash, None)
        self.open_orders[order.id_hash] = order
        self.row_count += 1
        self.open_bytes += BYTES_PER_CELL * len(line) // CODE_BYTES + text_bytes
        order.text_bytes += text_bytes
        order.cells += line
        order.line_count += 1
        order.last_row = self.row_count
        order.idle_since = math.nan

    def _start_idle_timers(
        self, order: PendingOrder | None, now: float, pending_count: int
    ) -> None:
        """Record a line of `order`, and start at `now` the idle time of confirmed orders.

        An order is confirmed once its last line is not among the last `pending_count`, because the
        watermark lags during a vote.
        """
        self.unconfirmed_ids.append(NONE if order is None else order.id_hash)
        if (confirmed_count := len(self.unconfirmed_ids) - pending_count) > 0:
            confirmed_ids = set(self.unconfirmed_ids[:confirmed_count])
            self.unconfirmed_ids = self.unconfirmed_ids[confirmed_count:]
            for id_hash in confirmed_ids.difference(self.unconfirmed_ids) & self.open_orders.keys():
                self.open_orders[id_hash].idle_since = now

    def _close_due_orders(self, now: float, batch_index: int) -> None:
        gap_rows, gap_seconds = self.gap
        while self.open_orders:
            order = next(iter(self.open_orders.values()))
            is_due = (gap_rows and self.row_count - order.last_row >= gap_rows) or (
                gap_seconds and abs(now - order.idle_since) > gap_seconds
            )
            if not is_due:
                if self.open_bytes <= self._max_bytes:
                    return
                warning = (
                    "open orders exceed their memory share; lower basket_gap or raise max_memory"
                )
                self._limits.record_hit("open_orders", 1, warning)
            self._close_oldest_order(batch_index)

    def _close_oldest_order(self, batch_index: int) -> None:
        order = self.open_orders.pop(next(iter(self.open_orders)))
        self.open_bytes -= BYTES_PER_ORDER + BYTES_PER_CELL * len(order.cells) // CODE_BYTES
        self.open_bytes -= order.text_bytes
        if len(self.closed_ids) >= self._max_closed_ids:
            self.closed_ids, self.older_closed_ids = set(), self.closed_ids
        self.closed_ids.add(order.id_hash)
        self.ready_orders.append((order, batch_index))

    def _was_closed(self, id_hash: int) -> bool:
        return id_hash in self.closed_ids or id_hash in self.older_closed_ids

    def _build_reject_reason(self, codes: CodeArray, is_retraction: bool) -> str:
        if is_retraction:
            return "a line cannot be retracted from an order"
        if (codes < 0).any():
            name = self.fields[int(codes.argmin())]
            return f"it has no single {name!r}, so it is in no order; check the setting basket_by"
        self._limits.record_hit("late_lines", 1)
        return f"its order, {self._format_order_name(codes)}, had closed already; raise basket_gap"

    def _format_order_name(self, codes: CodeArray) -> str:
        return ", ".join(self._dictionary.texts[code] for code in codes.tolist())


def _concatenate_codes(orders: Iterable[PendingOrder]) -> CodeArray:
    return np.frombuffer(bytearray().join(order.cells for order in orders), np.int32)
