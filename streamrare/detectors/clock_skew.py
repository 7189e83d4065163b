"""`change`: some events have times far from the watermark, as from a source with a wrong clock."""

import math
from collections.abc import Iterator

import numpy as np

from streamrare.common.arrays import BoolArray, FloatArray, IntArray
from streamrare.common.records import Item
from streamrare.config.units import format_duration
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    PERIOD_EVENTS,
    AlertContent,
    FindingBatch,
    FindingFamily,
)
from streamrare.detectors.formatting import describe_first_and_last, format_event_count, format_item
from streamrare.detectors.hashes import compute_unordered_hash
from streamrare.model.model import ModelTick, ModelUpdate

CLOCK_SKEW = FindingFamily(label="clock skew", priority=160, allowance=6, min_strength=3.0)
MIN_EVENTS = 5
MIN_PRECISION = 0.9
"""The share of a source's events that must be skewed."""
MAX_COINCIDENCE = 1e-6
EPSILON = 1e-9
MAX_CANDIDATES = 16
LOOKBACK_EVENTS = 20_000
REPEAT_INTERVAL_EVENTS = 10_000
"""A lasting skew yields a finding this often, which is suppressed as a repeat of its alert."""
FINDING_STRENGTH = 7.0
BYTES_PER_ITEM = 200


class ClockSkewDetector(Detector):
    name = "clock skew"
    families = (CLOCK_SKEW,)

    finding_seqs: dict[int, int]
    """By cause: the event of its latest finding."""
    cells: IntArray
    """A row for each item of a recent skewed event: the event's seq and the item's hash. Late
    events leave a time window at the next slide, so these are recorded when they arrive."""
    items: dict[int, Item]
    """By hash: the items of `cells`."""

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self.finding_seqs = {}
        self.cells = np.zeros((0, 2), np.int64)
        self.items = {}

    def process_events(self, update: ModelUpdate) -> tuple[()]:
        watermark, first_seq = self.stream.watermark, update.appended.append_result.first_seq
        seqs = watermark.skewed_seqs
        if len(seqs) and seqs[-1] >= first_seq:
            is_new = (seqs >= first_seq) & (seqs < self.stream.window.end_seq)
            self._record_items(seqs[is_new & (watermark.skewed_offsets < 0)])
        return ()

    def process_tick(self, tick: ModelTick) -> Iterator[FindingBatch]:
        window, watermark = self.stream.window, self.stream.watermark
        if window.end_seq % PERIOD_EVENTS or not len(watermark.skewed_seqs):
            return
        self.finding_seqs = {
            cause_hash: seq
            for cause_hash, seq in self.finding_seqs.items()
            if window.end_seq - seq <= REPEAT_INTERVAL_EVENTS
        }
        is_recent = watermark.skewed_seqs >= window.end_seq - LOOKBACK_EVENTS
        seqs, offsets = watermark.skewed_seqs[is_recent], watermark.skewed_offsets[is_recent]
        if len(unrecorded := np.setdiff1d(seqs[offsets > 0], self.cells[:, 0])):
            self._record_items(np.intersect1d(unrecorded, window.get_seqs(unrecorded[0])))
        self.cells = self.cells[np.isin(self.cells[:, 0], seqs)]
        self.items = {
            item_hash: self.items[item_hash] for item_hash in np.unique(self.cells[:, 1]).tolist()
        }
        for is_selected in offsets > 0, offsets < 0:
            if is_selected.any() and seqs[is_selected][-1] >= window.end_seq - 2 * PERIOD_EVENTS:
                yield from self._find_sources(seqs[is_selected], offsets[is_selected])

    def estimate_memory_bytes(self) -> int:
        # Between two periods, which events are recorded depends on the sizes of the batches.
        return BYTES_PER_ITEM * len(self.stream.watermark.skewed_seqs)

    def _record_items(self, seqs: IntArray) -> None:
        window, dictionary = self.stream.window, self.stream.dictionary
        cells = window.get_cell_indices(seqs)
        cells = cells[window.values[cells] == window.items[cells]]
        codes = window.values[cells]
        rows = np.column_stack((window.get_cell_seqs(cells), dictionary.hashes[codes]))
        self.cells = np.concatenate((self.cells, rows))
        for code in np.unique(codes).tolist():
            self.items[dictionary.hashes.item(code)] = dictionary.decode_item(code)

    def _find_sources(self, seqs: IntArray, offsets: FloatArray) -> Iterator[FindingBatch]:
        """Attribute skewed events `seqs`, whose `offsets` have one sign, to their sources."""
        watermark, has_source = self.stream.watermark, False
        # Events of an open vote may yet turn out to be skewed.
        end_seq = self.stream.window.end_seq - watermark.pending_count
        while len(seqs) >= MIN_EVENTS and (source := self._find_source(seqs, end_seq)):
            item, is_explained, event_count = source
            yield from self._build_findings(
                (item,), seqs[is_explained], offsets[is_explained], event_count
            )
            seqs, offsets, has_source = seqs[~is_explained], offsets[~is_explained], True
        # Late events with nothing in common are ordinary, as are early ones in an unordered stream.
        is_far_ahead = offsets > max(watermark.max_tolerance_seconds, watermark.spread_seconds)
        if not has_source and is_far_ahead.sum() >= MIN_EVENTS:
            seqs, offsets = seqs[is_far_ahead], offsets[is_far_ahead]
            yield from self._build_findings(
                (), seqs, offsets, int(self.stream.window.end_seq - seqs[0])
            )

    def _find_source(self, seqs: IntArray, end_seq: int) -> tuple[Item, BoolArray, int] | None:
        """Find the item in the most of the skewed events `seqs` and in few others up to `end_seq`.

        Returns the item, which of `seqs` have it, and its events since the first of those.
        """
        window = self.stream.window
        cells = self.cells[np.isin(self.cells[:, 0], seqs)]
        hashes, counts = np.unique(cells[:, 1], return_counts=True)
        codes = self.stream.dictionary.find_codes(hashes)
        shares = (np.where(codes >= 0, window.counts[codes], 0) + 1) / (window.size + 1)
        is_candidate = (counts >= MIN_EVENTS) & (shares < 0.5)
        is_candidate &= _bound_log_tail(counts, len(seqs), shares) <= math.log(MAX_COINCIDENCE)
        candidates = sorted(
            (-counts[index], shares[index], self.items[hashes.item(index)], index)
            for index in np.flatnonzero(is_candidate).tolist()
        )
        for _, _, item, index in candidates[:MAX_CANDIDATES]:
            skewed_seqs, code = cells[cells[:, 1] == hashes[index], 0], codes.item(index)
            others = (
                window.find_events_with_items([code])
                if code >= 0 and window.counts[code]
                else skewed_seqs
            )
            others = others[(others >= skewed_seqs.min()) & (others < end_seq)]
            event_count = len(np.union1d(skewed_seqs, others))
            if len(skewed_seqs) >= MIN_PRECISION * event_count:
                return item, np.isin(seqs, skewed_seqs), event_count
        return None

    def _build_findings(
        self, items: tuple[Item, ...], seqs: IntArray, offsets: FloatArray, event_count: int
    ) -> Iterator[FindingBatch]:
        """Yield a finding on the skewed `seqs` among `event_count` events of source `items`."""
        window, field = self.stream.window, str(self.stream.schema.time_field)
        offset = float(np.median(offsets))
        direction = "ahead of" if offset > 0 else "behind"
        cause_hash = compute_unordered_hash(("clock skew", direction, *map(str, items)))
        if cause_hash in self.finding_seqs:
            return
        self.finding_seqs[cause_hash] = window.end_seq
        if items:
            subject = f"{format_item(items[0])} has a wrong clock: in {len(seqs):,} of its last"
        else:
            subject = f"A clock is wrong: in {len(seqs):,} of the last"
        duration = format_duration(abs(offset), significant_digits=2)
        message = (
            f"{subject} {format_event_count(event_count)}, {field} is about {duration}"
            f" {direction} the rest of the stream"
        )
        evidence = {
            "change": "clock skew",
            "fields": [field],
            "count": len(seqs),
            "out_of": event_count,
        }
        evidence |= {"seconds": round(offset), **describe_first_and_last(window, seqs)}
        content = AlertContent(
            "change", message, items, evidence, (field, *(item.field for item in items))
        )
        yield FindingBatch.from_columns(
            CLOCK_SKEW,
            [window.end_seq - 1],
            [cause_hash],
            [cause_hash],
            [FINDING_STRENGTH],
            lambda _: content,
        )


def _bound_log_tail(counts: IntArray, trial_count: int, shares: FloatArray) -> FloatArray:
    """Return Chernoff's bound on log P(X >= `counts`) for X ~ Binomial(`trial_count`, `shares`)."""
    rates, shares = np.minimum(counts / trial_count, 1 - EPSILON), np.minimum(shares, 1 - EPSILON)
    divergences = rates * np.log(rates / shares) + (1 - rates) * np.log((1 - rates) / (1 - shares))
    return np.where(rates > shares, -trial_count * divergences, 0.0)
