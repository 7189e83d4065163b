"""Estimates the model's memory use, and divides `max_memory` among its components.

Sizes are computed from live data, never from the process size or the capacity of arrays, so that
they are the same on every machine and after a restart.
"""

import ctypes
import math
import sys

import numpy as np

from streamrare.common.arrays import IntArray
from streamrare.common.hash_table import HashTable
from streamrare.common.serialization import Stateful
from streamrare.config.units import parse_memory_size
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows, renumber_codes
from streamrare.encoding.size_limits import measure_text_bytes
from streamrare.model.ingest.rows import get_cells
from streamrare.model.window.event_window import EventWindow

BYTES_PER_ROW, BYTES_PER_CELL, BYTES_PER_VALUE = 64, 28, 330
"""These include the spare capacity of arrays, and the copies that a schema review makes."""
TEXT_SAMPLE_SIZE = 2048
EVENT_SAMPLE_SIZE = 8
MAX_SHORT_TEXT_LENGTH = 64
MAX_UNMEASURED_SHARE = 1 / 16
"""The share of `max_memory` that new events may add between two measurements."""
BUDGET_SHARE_COUNT = 8
"""The border, habits, open orders and derived fields get one share each, the window the rest."""
EVICTION_TARGET_SHARE = 0.9
MIN_RETAINED_EVENTS = 100


def trim_heap() -> None:
    """Return freed memory to the operating system. glibc would retain it between reviews."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def estimate_table_bytes(table: HashTable) -> int:
    """Estimate the size of `table`, which has two to four slots for each entry."""
    return int(3 * table.used_count[0] * table.rows[0].nbytes)


def measure_long_texts(rows: EncodedRows, dictionary: ItemDictionary) -> IntArray:
    """Return, by row, the bytes of its values that are longer than MAX_SHORT_TEXT_LENGTH."""
    used_codes, indices = renumber_codes(get_cells(rows), len(dictionary.texts))
    texts = list(map(dictionary.texts.__getitem__, used_codes.tolist()))
    if max(map(len, texts), default=0) <= MAX_SHORT_TEXT_LENGTH:
        return np.zeros(len(rows.is_retraction), np.int64)
    sizes = [measure_text_bytes(text) if len(text) > MAX_SHORT_TEXT_LENGTH else 0 for text in texts]
    totals = np.append(0, np.cumsum(np.array([*sizes, 0])[indices]))  # NONE indexes the last.
    starts = rows.starts - rows.starts[0]
    byte_counts: IntArray = totals[starts[1:]] - totals[starts[:-1]]
    return byte_counts


class MemoryBudget(Stateful):
    """Measures the window periodically, and selects events to evict above `max_memory`."""

    window_bytes: int
    """The size of the window at the last measurement."""
    structure_bytes: int
    """The size of the structures mined from the window at the last tick. Their owner sets it."""
    next_measurement_seq: int
    next_check_seq: int
    """The seq by which `select_evictions` must be called again. It matters for large events."""
    unmeasured_bytes: int
    """The estimated size of the events from the last measurement up to `sampled_until_seq`."""
    sampled_until_seq: int

    def __init__(
        self, max_memory: int | str, window: EventWindow, dictionary: ItemDictionary
    ) -> None:
        self.total_bytes = parse_memory_size("max_memory", max_memory)
        self.component_bytes = self.total_bytes // BUDGET_SHARE_COUNT
        self._window, self._dictionary = window, dictionary
        self.window_bytes = self.structure_bytes = self.next_measurement_seq = 0
        self.unmeasured_bytes = self.sampled_until_seq = 0
        self.next_check_seq = sys.maxsize

    def select_evictions(self, ingest_bytes: int) -> IntArray:
        """Return the seqs of the oldest events that must be evicted to stay within the budget.

        `ingest_bytes` is the memory of derived fields and open orders, which eviction does not
        free.
        """
        window = self._window
        if not self._sample_growth() and window.end_seq < self.next_measurement_seq:
            return np.zeros(0, np.int64)
        self.window_bytes, self.unmeasured_bytes = self._measure_window_bytes(), 0
        used_bytes = self.window_bytes + self.structure_bytes + ingest_bytes
        measurements_per_window = 16 if 2 * used_bytes > self.total_bytes else 4
        self.next_measurement_seq = window.end_seq + window.size // measurements_per_window
        if used_bytes <= self.total_bytes:
            return np.zeros(0, np.int64)
        excess_bytes = used_bytes - EVICTION_TARGET_SHARE * self.total_bytes
        eviction_share = excess_bytes / (self.window_bytes + self.structure_bytes)
        eviction_count = max(
            0, min(math.ceil(eviction_share * window.size), window.size - MIN_RETAINED_EVENTS)
        )
        self.window_bytes -= self.window_bytes * eviction_count // max(window.size, 1)
        self.next_measurement_seq = window.end_seq
        return window.get_seqs()[:eviction_count]

    def _sample_growth(self) -> bool:
        """Estimate the size of the latest events. Return whether a measurement is due for it."""
        window, max_bytes = self._window, int(self.total_bytes * MAX_UNMEASURED_SHARE)
        new_seqs = window.get_seqs(self.sampled_until_seq)
        self.sampled_until_seq = window.end_seq
        sample = new_seqs[:: len(new_seqs) // EVENT_SAMPLE_SIZE + 1]
        codes = window.values[window.get_cell_indices(sample)]
        texts = map(self._dictionary.texts.__getitem__, codes.tolist())
        sizes = np.fromiter(map(measure_text_bytes, texts), np.int64, len(codes)) + BYTES_PER_VALUE
        # The events that have a value share its size.
        cell_bytes = BYTES_PER_CELL * len(codes) + int((sizes // window.counts[codes]).sum())
        event_bytes = BYTES_PER_ROW + cell_bytes // max(len(sample), 1)
        self.unmeasured_bytes += event_bytes * len(new_seqs)
        self.next_check_seq = window.end_seq + max(max_bytes // event_bytes, MIN_RETAINED_EVENTS)
        return self.unmeasured_bytes > max_bytes

    def _measure_window_bytes(self) -> int:
        window, dictionary = self._window, self._dictionary
        rows, live_codes = window.stored_rows, np.flatnonzero(window.counts > 0)
        cell_count = int(window.starts[rows.stop] - window.starts[rows.start])
        step = 1 << (len(live_codes) // TEXT_SAMPLE_SIZE).bit_length()
        sample = live_codes[dictionary.hashes[live_codes] & (step - 1) == 0]
        texts = map(dictionary.texts.__getitem__, sample.tolist())
        text_bytes = step * sum(map(measure_text_bytes, texts))
        row_bytes = BYTES_PER_ROW * int(rows.stop - rows.start) + BYTES_PER_CELL * cell_count
        return row_bytes + BYTES_PER_VALUE * len(live_codes) + text_bytes
