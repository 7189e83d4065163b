"""Baselines for the mining methods: pyfim with a post-filter, and pure-Python bitsets for CORI."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import combinations


class PyfimBaseline:
    """Implements each `mine METHOD` as `mine_METHOD`, with any simple optimization applied.

    `algorithm` is `fim.fpgrowth` or `fim.eclat`. Itemset methods return (itemset, count) pairs.
    """

    def __init__(self, baskets, algorithm):
        # pyfim drops an item that is in every row, so one empty row is appended.
        self._rows = [*baskets, []]
        self._algorithm = algorithm
        self._item_counts = Counter(item for basket in baskets for item in basket)

    def mine_frequent(self, min_count, **options):
        return self._algorithm(self._rows, supp=-min_count, **options)

    def mine_maximal_frequent(self, min_count):
        return self.mine_frequent(min_count, target="m")

    def mine_generators(self, min_count):
        """Exclude items in every basket, which are generators only because of the empty row."""
        basket_count = len(self._rows) - 1
        results = self.mine_frequent(min_count, target="g")
        return [result for result in results if result[1] < basket_count]

    def mine_rare(self, min_count, rare_below):
        return [result for result in self.mine_frequent(min_count) if result[1] < rare_below]

    def mine_perfectly_rare(self, min_count, rare_below):
        rare_items = self._find_rare_items(rare_below)
        rows = [[*rare_items.intersection(row)] for row in self._rows]
        return self._algorithm(rows, supp=-min_count)

    def mine_with_rare_item(self, min_count, rare_below):
        rare_items = self._find_rare_items(rare_below)
        results = self.mine_frequent(min_count)
        return [result for result in results if not rare_items.isdisjoint(result[0])]

    def mine_multi_support(self, min_count, beta, combine):
        thresholds = {
            item: max(min_count, int(Fraction(str(beta)) * count))
            for item, count in self._item_counts.items()
        }
        aggregate = {"min": min, "max": max}[combine]
        return [
            (itemset, count)
            for itemset, count in self.mine_frequent(min_count)
            if count >= aggregate(map(thresholds.get, itemset))
        ]

    def mine_hypercliques(self, min_count, min_affinity):
        thresholds = {
            item: math.ceil(Fraction(str(min_affinity)) * count)
            for item, count in self._item_counts.items()
        }
        return [
            (itemset, count)
            for itemset, count in self.mine_frequent(min_count, zmin=2)
            if count >= max(map(thresholds.get, itemset))
        ]

    def mine_length_support(self, counts_by_size):
        thresholds = [0, *counts_by_size, *[counts_by_size[-1]] * 64]
        results = self.mine_frequent(thresholds[-1])
        return [(itemset, count) for itemset, count in results if count >= thresholds[len(itemset)]]

    def mine_rules(self, min_count, min_confidence, max_then, **options):
        """In pyfim's mode "o", a rule's support is that of antecedent and consequent together."""
        percent = 100 * min_confidence - 1e-9
        return self.mine_frequent(min_count, target="r", conf=percent, mode="o", zmin=2, **options)

    def mine_confident_rules(self, then, min_count, min_confidence):
        appearances = {None: "a", int(then): "c"}
        return self.mine_rules(min_count, min_confidence, 1, appear=appearances)

    def mine_sporadic_rules(self, min_count, rare_below, min_confidence):
        results = self.mine_perfectly_rare(min_count, rare_below)
        counts = {frozenset(itemset): count for itemset, count in results}
        return [
            (antecedent, itemset)
            for itemset, count in counts.items()
            for size in range(1, len(itemset))
            for antecedent in map(frozenset, combinations(itemset, size))
            if count >= min_confidence * counts[antecedent] - 1e-9
        ]

    def _find_rare_items(self, rare_below):
        return {item for item, count in self._item_counts.items() if count < rare_below}


def mine_correlated_rare(baskets, rare_below, min_bond):
    """Run CORI with one integer bitset per item.

    Only items that co-occur, and whose counts are within a factor of `min_bond`, are joined.
    """
    bond = Fraction(str(min_bond))
    item_rows = defaultdict(list)
    for row, basket in enumerate(baskets):
        for item in basket:
            item_rows[item].append(row)
    bitsets = {}
    for item, rows in item_rows.items():
        bitmap = bytearray(len(baskets) // 8 + 1)
        for row in rows:
            bitmap[row >> 3] |= 1 << (row & 7)
        bitsets[item] = int.from_bytes(bitmap, "little")
    results = []

    def extend_itemset(itemset, intersection, union, candidates):
        extensions = []
        for item in candidates:
            joined = intersection & bitsets[item]
            count = joined.bit_count()
            if count * bond.denominator >= (union | bitsets[item]).bit_count() * bond.numerator:
                extensions.append((item, joined, count))
        for index, (item, joined, count) in enumerate(extensions):
            if count < rare_below:
                results.append(((*itemset, item), count))
            remaining = [extension[0] for extension in extensions[index + 1 :]]
            extend_itemset((*itemset, item), joined, union | bitsets[item], remaining)

    for item, rows in item_rows.items():
        if len(rows) < rare_below:
            results.append(((item,), len(rows)))
        max_count = len(rows) / bond
        candidates = [
            other
            for other in {other for row in rows for other in baskets[row]}
            if (len(rows), item) < (len(item_rows[other]), other) <= (max_count, math.inf)
        ]
        extend_itemset((item,), bitsets[item], bitsets[item], candidates)
    return results
