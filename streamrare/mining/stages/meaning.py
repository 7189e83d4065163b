"""Stages that drop rules with uninformative items, and rules that a larger rule subsumes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import get_args

import numpy as np

from streamrare.common.decimal_fraction import to_fraction
from streamrare.config.parameters import MeaningGrade
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget

type RuleSides = tuple[tuple[int, ...], tuple[int, ...]]

MEANING_GRADES = get_args(MeaningGrade.__value__)


def grade_meaning(
    results: ItemsetBatches, uninformative: Sequence[str], least_meaning: MeaningGrade
) -> ItemsetBatches:
    """Grade rules by their `uninformative` items, and keep those of `least_meaning` or better."""
    is_uninformative = None
    for batch in results:
        if is_uninformative is None:
            is_uninformative = batch.transactions.flag_matching_items(uninformative)
        left, right = (is_uninformative[batch[side]] for side in ("antecedent", "consequent"))
        uninformative_sides = left.all(axis=1).astype(int) + right.all(axis=1)
        is_clean = ~(left.any(axis=1) | right.any(axis=1))
        grade = 2 - uninformative_sides + is_clean
        graded = batch.with_columns(meaning=np.array(MEANING_GRADES)[grade])
        yield graded.select_rows(grade >= MEANING_GRADES.index(least_meaning))


def drop_subsumed_rules(results: ItemsetBatches, tolerance: float, limit: int) -> ItemsetBatches:
    """Drop a rule if another contains both its sides and is at most `tolerance` less confident."""
    batches = list(results)
    budget = SearchBudget(limit, "rules")
    exact_tolerance = to_fraction(tolerance)
    # The maximum confidence among the rules that contain these sides: `best` includes the rule
    # itself and is grouped by size, and `best_of_larger` excludes it.
    best: dict[int, dict[RuleSides, Fraction]] = defaultdict(dict)
    best_of_larger: dict[RuleSides, Fraction] = {}
    for batch in batches:
        best[batch.itemset_size].update(_iter_confidences(batch))
    for size in range(max(best, default=0), 2, -1):
        budget.consume(len(best[size]))
        smaller = best[size - 1]
        for sides, confidence in best[size].items():
            for subrule in _iter_subrules(sides):
                best_of_larger[subrule] = max(confidence, best_of_larger.get(subrule, confidence))
                smaller[subrule] = max(confidence, smaller.get(subrule, confidence))
    for batch in batches:
        is_retained = [
            best_of_larger.get(sides, -2) < confidence - exact_tolerance
            for sides, confidence in _iter_confidences(batch)
        ]
        yield batch.select_rows(np.array(is_retained, bool))


def _iter_confidences(batch: ItemsetBatch) -> Iterator[tuple[RuleSides, Fraction]]:
    left, right = (map(tuple, batch[side].tolist()) for side in ("antecedent", "consequent"))
    ratios = map(Fraction, batch.counts.tolist(), batch["if_count"].tolist(), strict=False)
    return zip(zip(left, right, strict=True), ratios, strict=True)


def _iter_subrules(sides: RuleSides) -> Iterator[RuleSides]:
    left, right = sides
    for position in range(len(left) if len(left) > 1 else 0):
        yield left[:position] + left[position + 1 :], right
    for position in range(len(right) if len(right) > 1 else 0):
        yield left, right[:position] + right[position + 1 :]
