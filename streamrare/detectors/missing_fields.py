"""`change`: events lack a field that nearly all used to have, or lack a readable time."""

import math
from collections.abc import Iterator

import numpy as np

from streamrare.common.arrays import CodeArray, IntArray
from streamrare.common.jit import allocating_kernel
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    PERIOD_EVENTS,
    FindingBatch,
    FindingFamily,
    build_change_content,
    build_change_finding,
)
from streamrare.detectors.formatting import format_event_count, format_list
from streamrare.encoding.value_parsing import format_time
from streamrare.model.model import ModelTick
from streamrare.model.window.rows import WindowRows, get_cell_bounds

MISSING_FIELD = FindingFamily(label="missing field", priority=130, allowance=2, min_strength=3.0)
MIN_PRESENCE_SHARE = 0.999
MIN_STREAM_EVENTS = 1500
MIN_WINDOW_EVENTS = 300
MIN_MISSING_EVENTS = 15
MISSING_TIME_STRENGTH = 7
BYTES_PER_FIELD = 200


class MissingFieldDetector(Detector):
    name = "missing fields"
    families = (MISSING_FIELD,)

    required_fields: dict[str, tuple[int, int]]
    """By field, as of the last review that found it in nearly all events: its count, and all."""

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self.required_fields = {}

    def process_tick(self, tick: ModelTick) -> Iterator[FindingBatch]:
        if self.stream.window.end_seq % PERIOD_EVENTS == 0:
            yield from self._detect_missing_times()
            yield from self._detect_missing_fields()

    def review(self) -> None:
        window = self.stream.window
        if window.end_seq < MIN_STREAM_EVENTS or window.size < MIN_WINDOW_EVENTS:
            return
        min_count = MIN_PRESENCE_SHARE * window.size
        value_counts = self.stream.count_values_by_field()
        fields = sorted(field for field, count in value_counts.items() if count >= min_count)
        for field, count in self._count_events_by_field(window.get_seqs(), fields).items():
            if count >= min_count:
                self.required_fields[field] = count, window.size

    def estimate_memory_bytes(self) -> int:
        return BYTES_PER_FIELD * len(self.required_fields)

    def _detect_missing_fields(self) -> Iterator[FindingBatch]:
        window = self.stream.window
        seqs = window.get_seqs(window.end_seq - PERIOD_EVENTS)
        counts = self._count_events_by_field(seqs, sorted(self.required_fields))
        fields = [field for field in counts if len(seqs) - counts[field] >= MIN_MISSING_EVENTS]
        if not fields:
            return
        fields.sort(key=counts.__getitem__)
        missing_count = len(seqs) - counts[fields[0]]
        earlier_count, earlier_total = self.required_fields[fields[0]]
        for field in fields:
            del self.required_fields[field]
        message = (
            f"{fields[0]} has gone missing: {missing_count:,} of the last"
            f" {format_event_count(len(seqs))} lack it, after {earlier_count:,} of"
            f" {earlier_total:,} had it"
        )
        if len(fields) > 1:
            message += f". The same goes for {format_list(fields[1:])}"
        evidence = {"count": missing_count, "out_of": len(seqs)}
        evidence |= {"earlier_count": earlier_count, "earlier_out_of": earlier_total}
        content = build_change_content("missing field", message, evidence, tuple(fields))
        strength = math.log10(earlier_total) + 4 * missing_count / len(seqs)
        yield build_change_finding(MISSING_FIELD, window.end_seq - 1, content, strength)

    def _detect_missing_times(self) -> Iterator[FindingBatch]:
        watermark, field = self.stream.watermark, self.stream.schema.time_field
        count = watermark.untimed_run_length
        if field and PERIOD_EVENTS <= count < 2 * PERIOD_EVENTS:
            message = (
                f"{field} has held no readable time for the last {format_event_count(count)}, so"
                f" the clock stands at {format_time(watermark.current_time)}"
            )
            evidence = {"count": count, "out_of": count}
            content = build_change_content("lost time", message, evidence, (field,))
            last_seq = self.stream.window.end_seq - 1
            yield build_change_finding(MISSING_FIELD, last_seq, content, MISSING_TIME_STRENGTH)

    def _count_events_by_field(self, seqs: IntArray, fields: list[str]) -> dict[str, int]:
        rows, dictionary = self.stream.window.rows, self.stream.dictionary
        ids = [dictionary.ensure_field(field).id for field in fields]
        counts = _count_present(rows, seqs, dictionary.field_ids, len(dictionary.field_by_id))
        return dict(zip(fields, counts[ids].tolist(), strict=True))


@allocating_kernel
def _count_present(
    rows: WindowRows, seqs: IntArray, field_ids: CodeArray, field_count: int
) -> IntArray:
    """Return, by field id, how many of the ascending `seqs` have it. `field_ids` is by code."""
    counts, next_seqs = np.zeros(field_count, np.int64), np.zeros(field_count, np.int64)
    for seq in seqs:
        start, end = get_cell_bounds(rows, seq)
        for code in rows.values[start:end]:
            field_id = np.uint32(field_ids[np.uint32(code)])  # Unsigned indices need no sign test.
            counts[field_id] += next_seqs[field_id] <= seq
            next_seqs[field_id] = seq + 1
    return counts
