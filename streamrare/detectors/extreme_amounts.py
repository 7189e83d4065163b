"""`rare_itemset` of one item: an amount lies far outside its field's usual range."""

from collections.abc import Iterator

import numpy as np

from streamrare.common.arrays import CodeArray, FloatArray
from streamrare.common.jit import allocating_kernel
from streamrare.detectors.base import Detector
from streamrare.detectors.field_statistics import (
    EXTREME_DISTANCE,
    HIGH,
    LOW,
    MEDIAN,
    MIN_AMOUNT_COUNT,
    compute_usual_range,
)
from streamrare.detectors.findings import AlertContent, FindingBatch, FindingFamily
from streamrare.detectors.formatting import format_event_count, format_item
from streamrare.detectors.hashes import compute_unordered_hash
from streamrare.model.model import ModelUpdate

EXTREME_AMOUNT = FindingFamily(label="extreme amount", priority=70, allowance=3, min_strength=3.0)


class ExtremeAmountDetector(Detector):
    name = "extreme amounts"
    families = (EXTREME_AMOUNT,)

    def process_events(self, update: ModelUpdate) -> Iterator[FindingBatch]:
        window, dictionary = self.stream.window, self.stream.dictionary
        cells = window.get_cell_range(update.appended.append_result.first_seq, window.end_seq)
        distances = _compute_relative_distances(
            window.values[cells],
            window.items[cells],
            dictionary.field_ids,
            self.stream.schema.number_by_code,
            self.context.field_statistics.by_id,
        )
        if not len(indices := (distances >= EXTREME_DISTANCE).nonzero()[0]):
            return
        seqs, codes = window.get_cell_seqs(indices + cells.start), window.values[cells][indices]
        yield FindingBatch.from_columns(
            EXTREME_AMOUNT,
            seqs,
            dictionary.field_hashes[dictionary.field_ids[codes]],
            dictionary.hashes[codes],
            2 + 2 * np.log10(np.minimum(distances[indices], 1e9)),
            lambda index: self._build_content(seqs.item(index), codes.item(index)),
        )

    def _build_content(self, seq: int, code: int) -> AlertContent | None:
        """Describe amount `code`, or return None if it is not extreme as of event `seq`."""
        stream, numbers = self.stream, self.stream.schema.number_by_code
        item, amount = stream.dictionary.decode_item(code), numbers[code]
        earlier_seqs = stream.window.get_seqs_as_of(seq)[:-1]
        amounts = numbers[stream.get_field_values(earlier_seqs, item.field)]
        if len(amounts := amounts[np.isfinite(amounts)]) < MIN_AMOUNT_COUNT:
            return None
        median, low, high = compute_usual_range(amounts, np.ones(len(amounts), np.int64))
        if (amount - median) / ((high if amount > median else low) - median) < EXTREME_DISTANCE:
            return None
        tolerance = (high - low) * 1e-9
        usual = amounts[(amounts >= low - tolerance) & (amounts <= high + tolerance)]
        low, high = float(usual.min()), float(usual.max())
        message = (
            f"{format_item(item)} is far out of range: {len(usual):,} of"
            f" {format_event_count(len(amounts))} had {item.field} from {low:,.7g} to {high:,.7g}"
        )
        evidence: dict[str, float] = {"count": len(usual), "out_of": len(amounts)}
        evidence |= {"median": median, "low": low, "high": high}
        # Nearby events with amounts of one magnitude, as a sale and its refund, have one cause.
        magnitude = np.log2(abs(amount - median)) // 2
        key = compute_unordered_hash((item.field, f"about 4^{magnitude} near {seq // 100}"))
        return AlertContent("rare_itemset", message, (item,), evidence, (item.field,), (key,))


@allocating_kernel
def _compute_relative_distances(
    values: CodeArray,
    items: CodeArray,
    field_ids: CodeArray,
    numbers: FloatArray,
    statistics: FloatArray,
) -> FloatArray:
    """Return, by cell, the distance of its amount from the median, in units of the usual range.

    `values` and `items` are by cell, `field_ids` and `numbers` by code, and `statistics` by field
    id. The distance is 0 for a cell that is within the range, or is not binned.
    """
    distances = np.zeros(len(values))
    for cell, code in enumerate(values):
        if items[cell] != code:
            amount, field = numbers[code], statistics[field_ids[code]]
            if amount > field[HIGH] or amount < field[LOW]:
                edge = field[HIGH if amount > field[HIGH] else LOW]
                distances[cell] = (amount - field[MEDIAN]) / (edge - field[MEDIAN])
    return distances
