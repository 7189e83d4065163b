"""Brute-force implementations of the definitions, to compare with the kernels.

`rows` is always a list of events, each a frozenset of `Item`.
"""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations

from streamrare import Item, Retraction


def to_itemset(event):
    """Return the itemset of a flat record or a basket."""
    if not isinstance(event, dict):
        event = {"item": list(event)}
    return frozenset(
        Item(field, str(value))
        for field, values in event.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    )


class ReferenceWindow:
    """A sliding count window, with upserts by `key` and retractions."""

    def __init__(self, size=None, slide=1, key=None):
        self.size, self.slide, self.key = size, slide, key
        self.by_seq = {}
        self.end_seq = 0

    @property
    def rows(self):
        return list(self.by_seq.values())

    def update(self, events):
        for event in events:
            is_retraction = isinstance(event, Retraction)
            row = to_itemset(event.event if is_retraction else event)
            key_items = {item for item in row if item.field == self.key}
            if key_items or is_retraction:
                matching_seqs = [
                    seq
                    for seq, stored in self.by_seq.items()
                    if (key_items <= stored if key_items else row == stored)
                ]
                self.by_seq.pop(max(matching_seqs, default=None), None)
            if not is_retraction:
                self.by_seq[self.end_seq] = row
            self.end_seq += 1
            if self.size and self.end_seq % self.slide == 0:
                start_seq = self.end_seq - self.size
                self.by_seq = {seq: row for seq, row in self.by_seq.items() if seq >= start_seq}


def count_itemsets(rows, max_size):
    """Return the support of every non-empty itemset of up to `max_size` items that occurs."""
    sizes = range(1, max_size + 1)
    return Counter(
        frozenset(items) for row in rows for size in sizes for items in combinations(row, size)
    )


def find_frequent(rows, min_count, max_size):
    counts = count_itemsets(rows, max_size)
    return {itemset: count for itemset, count in counts.items() if count >= min_count}


def find_maximal_frequent(rows, min_count):
    counts = find_frequent(rows, min_count, max(map(len, rows), default=0))
    non_maximal = {itemset - {item} for itemset in counts for item in itemset}
    return {itemset: count for itemset, count in counts.items() if itemset not in non_maximal}


def find_minimal_rare(rows, min_count, max_size, include_absent=False):
    """Return the support of each itemset below `min_count` whose subsets all reach it."""
    counts = count_itemsets(rows, max_size)
    frequent_sets = {frozenset()} | {itemset for itemset in counts if counts[itemset] >= min_count}
    items = frozenset().union(*rows)
    candidates = {
        subset | {item} for subset in frequent_sets if len(subset) < max_size for item in items
    }
    return {
        itemset: counts[itemset]
        for itemset in candidates - frequent_sets
        if all(itemset - {item} in frequent_sets for item in itemset)
        if include_absent or counts[itemset]
    }


def measure_dependency(rows, determinant, dependent):
    """Return (pdep, mu+, g3, event count), or None if x is a key or y is constant."""
    pairs = []
    for row in rows:
        values_by_field = [
            [item.value for item in row if item.field == field]
            for field in (*determinant, dependent)
        ]
        if all(len(values) == 1 for values in values_by_field):
            *x, y = (values[0] for values in values_by_field)
            pairs.append((tuple(x), y))
    n, xy_counts = len(pairs), Counter(pairs)
    x_counts, y_counts = Counter(x for x, _ in pairs), Counter(y for _, y in pairs)
    if len(y_counts) < 2 or len(x_counts) == n:
        return None
    pdep = sum(Fraction(count**2, x_counts[x]) for (x, _), count in xy_counts.items()) / n
    marginal_pdep = sum(Fraction(count, n) ** 2 for count in y_counts.values())
    mu = 1 - (1 - pdep) / (1 - marginal_pdep) * (n - 1) / (n - len(x_counts))
    modal_count = sum(
        max(count for (x, _), count in xy_counts.items() if x == group) for group in x_counts
    )
    return pdep, max(mu, 0), 1 - modal_count / n, n


def find_dependencies(rows, min_strength):
    """Return the measures of each minimal dependency, by (determinant, dependent)."""
    fields = sorted({item.field for row in rows for item in row})
    results = {}
    for determinant in [*combinations(fields, 1), *combinations(fields, 2)]:
        for dependent in set(fields) - set(determinant):
            if not any(((field,), dependent) in results for field in determinant):
                measures = measure_dependency(rows, determinant, dependent)
                if measures and measures[1] >= Fraction(str(min_strength)):
                    results[determinant, dependent] = tuple(map(float, measures))
    return results


def compute_fisher_p(xy_count, x_count, y_count, total):
    """Return the p-value of Fisher's one-sided exact test."""
    tail = sum(
        math.comb(x_count, k) * math.comb(total - x_count, y_count - k)
        for k in range(xy_count, y_count + 1)
    )
    return tail / math.comb(total, y_count)


def find_rare_rules(
    rows, min_frequent_count, max_size, *, min_count, min_confidence, min_improvement, max_p_value
):
    """Return (count, confidence, improvement, p-value) by (antecedent, consequent item)."""
    counts = count_itemsets(rows, max_size)
    counts[frozenset()] = len(rows)
    min_confidence, min_improvement = Fraction(str(min_confidence)), Fraction(str(min_improvement))

    def get_count(*items):
        return counts[frozenset(items)]

    def compute_confidence(antecedent, consequent):
        return Fraction(get_count(*antecedent, consequent), get_count(*antecedent))

    rules = {}
    for itemset, count in list(counts.items()):
        is_rare = any(get_count(item) < min_frequent_count for item in itemset)
        if len(itemset) < 2 or count < min_count or not is_rare:
            continue
        for consequent in itemset:
            antecedent = itemset - {consequent}
            confidence = compute_confidence(antecedent, consequent)
            improvement = confidence - max(
                compute_confidence(subset, consequent)
                for size in range(len(antecedent))
                for subset in combinations(antecedent, size)
            )
            if confidence < min_confidence or improvement < min_improvement:
                continue
            p = compute_fisher_p(count, get_count(*antecedent), get_count(consequent), len(rows))
            if p <= max_p_value:
                rules[antecedent, consequent] = (count, float(confidence), float(improvement), p)
    return rules


def to_count_map(patterns):
    """Return the counts of the product's `patterns` by itemset, asserting that none repeats."""
    counts = {frozenset(pattern.items): pattern.count for pattern in patterns}
    assert len(counts) == len(patterns), "duplicate itemset"
    return counts
