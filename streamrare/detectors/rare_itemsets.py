"""`rare_itemset`: frequent items occur together far less often than their subsets predict."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations

import numpy as np

from streamrare.common.arrays import NONE, IntArray
from streamrare.detectors.base import Detector
from streamrare.detectors.findings import AlertContent, FindingBatch, FindingFamily
from streamrare.detectors.formatting import format_estimate, format_event_count, format_items
from streamrare.detectors.hashes import combine_hashes, compute_shape_hashes
from streamrare.model.itemsets.count_trie import MIN_DEFICIT_RATIO
from streamrare.model.model import ModelUpdate

PAIR = FindingFamily(label="rare pair", priority=90, allowance=1.5, min_strength=3.0)
LONGER_ITEMSET = FindingFamily(label="rare itemset", priority=100, allowance=1.2, min_strength=3.0)
REFERENCE_EVENT_WIDTH = 8
PERIOD_COUNT = 50
MAX_SIMILAR_EVENTS = 1000
FREQUENCY_PHRASES = {2: "are each common", 3: "are common in every pair"}


class RareItemsetDetector(Detector):
    name = "rare itemsets"
    families = (PAIR, LONGER_ITEMSET)

    def process_events(self, update: ModelUpdate) -> Iterator[FindingBatch]:
        deficits, border, dictionary = update.deficits, self.model.border, self.stream.dictionary
        positions = deficits.expected_counts.nonzero()
        if not len(positions[0]):
            return
        appended = update.appended.append_result
        seqs = positions[0] + appended.first_seq
        counts, expected = deficits.prior_counts[positions], deficits.expected_counts[positions]
        items = np.append(border.slot_items, NONE)[deficits.slots[positions]]
        sizes = (items != NONE).sum(axis=1)
        # Wide events have many more itemsets that could be rare by chance.
        width_penalty = np.log10(max(1, border.mean_event_width / REFERENCE_EVENT_WIDTH))
        strengths = 0.5 + 1.5 * np.log10(expected) - sizes * width_penalty
        strengths[counts > 0] = np.nan

        def build_content(index: int) -> AlertContent | None:
            codes = [code for code in items[index].tolist() if code != NONE]
            return self._build_content(
                sorted(codes, key=dictionary.decode_item),
                int(seqs[index]),
                int(counts[index]),
                float(expected[index]),
                has_removals=bool(appended.signed_seqs.min() < 0),
            )

        yield FindingBatch.from_columns(
            np.where(sizes == 2, PAIR.priority, LONGER_ITEMSET.priority),
            seqs,
            compute_shape_hashes(dictionary, items),
            combine_hashes(dictionary.hashes, items),
            strengths,
            build_content,
        )

    def _build_content(
        self, codes: list[int], seq: int, count: int, expected: float, has_removals: bool
    ) -> AlertContent | None:
        """Describe itemset `codes` of event `seq`, or return None if bins or seasons explain it.

        The border's faster index is valid as of `seq` unless the new events had removals.
        """
        window, dictionary = self.stream.window, self.stream.dictionary
        binned_values = self._get_binned_values(codes, seq)
        for bin_code, value_code in binned_values.items():
            others = [code for code in codes if code != bin_code]
            similar_seqs = window.find_events_with_items(others, seq, MAX_SIMILAR_EVENTS)[1:]
            if self._is_near_range(value_code, similar_seqs):
                return None
        earlier_seqs = window.get_seqs_as_of(seq)[:-1]

        @cache
        def find_subset_events(*omitted: int) -> IntArray:
            """Return the earlier events that have all `codes` but the `omitted`, oldest first."""
            if not (subset := [code for code in codes if code not in omitted]):
                return earlier_seqs
            if has_removals:
                return window.find_events_with_items(subset, seq)[:0:-1]
            return self.model.border.find_events_with_items(subset, seq)

        seasonal_estimate = _estimate_count_by_period(codes, find_subset_events, earlier_seqs)
        if seasonal_estimate < max(MIN_DEFICIT_RATIO, expected / 4):
            return None
        items = dictionary.decode_items(codes)
        frequency = FREQUENCY_PHRASES.get(len(codes), "are common in every part")
        message = (
            f"{format_items(items)} {frequency}, but had never met in"
            f" {format_event_count(len(earlier_seqs))}; {format_estimate(expected)} expected"
        )
        if binned_values:
            amounts = dictionary.decode_items(binned_values.values())
            message += f". This one has {format_items(amounts)}"
        subsets = [
            {
                "items": dictionary.decode_items(code for code in codes if code != omitted),
                "count": len(find_subset_events(omitted)),
            }
            for omitted in reversed(codes)
        ]
        evidence = {
            "count": count,
            "out_of": len(earlier_seqs),
            "expected": round(expected, 1),
            "subsets": subsets,
        }
        return AlertContent("rare_itemset", message, items, evidence, tuple(i.field for i in items))

    def _get_binned_values(self, codes: list[int], seq: int) -> dict[int, int]:
        """Return, by each of `codes` that is a bin, the code of the amount of event `seq` in it."""
        window = self.stream.window
        values = window.values[window.get_cell_range(seq, seq + 1)]
        # Of several amounts in one bin, the hash decides, so that the order of cells cannot.
        values = values[self.stream.dictionary.hashes[values].argsort()]
        pairs = zip(self.stream.schema.item_by_code[values].tolist(), values.tolist(), strict=True)
        return {item: value for item, value in pairs if item in codes and item != value}

    def _is_near_range(self, code: int, seqs: IntArray) -> bool:
        """Return whether amount `code` is near those of `seqs`, and only crossed a bin's edge."""
        stream, numbers = self.stream, self.stream.schema.number_by_code
        amounts = numbers[stream.get_field_values(seqs, stream.dictionary.get_field_name(code))]
        amounts = amounts[np.isfinite(amounts)]
        if not len(amounts):
            return False
        margin = (amounts.max() - amounts.min()) / 2
        return bool(amounts.min() - margin <= numbers[code] <= amounts.max() + margin)


def _estimate_count_by_period(
    codes: list[int], find_subset_events: Callable[..., IntArray], all_seqs: IntArray
) -> float:
    """Return the expected count of itemset `codes`, summed over equal periods of `all_seqs`.

    It is low for items that were frequent at different times.
    """
    edges = np.linspace(all_seqs[0], all_seqs[-1] + 1, PERIOD_COUNT + 1).astype(np.int64)

    def count_without(*omitted: int) -> IntArray:
        return np.diff(np.searchsorted(find_subset_events(*omitted), edges))

    return min(
        float((count_without(a) * count_without(b) / np.maximum(count_without(a, b), 1)).sum())
        for a, b in combinations(codes, 2)
    )
