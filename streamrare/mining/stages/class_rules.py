"""Searches for class association rules, which have a fixed consequent."""

from fractions import Fraction

import numpy as np

from streamrare.common.arrays import BoolArray, IntArray
from streamrare.common.decimal_fraction import to_fraction
from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.levelwise import AprioriSearch
from streamrare.mining.search.measures import add_measures, compute_rule_measure
from streamrare.mining.search.ratios import compute_ratio_margin, is_ratio_at_least
from streamrare.mining.search.significance import is_significant
from streamrare.mining.stages.scopes import RuleTarget, RuleTargets

CHI_SQUARED_CRITICAL_VALUE = 3.84
"""Chi-squared at 5%, with one degree of freedom."""


def mine_confident_rules(
    targets: RuleTargets, min_confidence: float, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield every rule for `targets` that reaches `min_confidence`."""
    budget = SearchBudget(limit)
    for target in targets:
        for antecedents in search_depth_first(
            target.positives, target.min_count, _get_max_antecedent_size(max_size), budget
        ):
            rules = target.build_rules(antecedents)
            yield rules.select_rows(
                is_ratio_at_least(rules.counts, rules["if_count"], min_confidence)
            )


def mine_minimal_rules(
    targets: RuleTargets, min_confidence: float, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the results of `search_minimal_rules` for each of `targets`."""
    budget = SearchBudget(limit)
    for target in targets:
        yield from search_minimal_rules(target, to_fraction(min_confidence), max_size, budget)


def mine_emerging_patterns(
    targets: RuleTargets, min_growth: float | None, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the minimal itemsets with `min_growth` times more support in positives than negatives.

    Without `min_growth`, yield those that occur in no negative (jumping emerging patterns).
    """
    budget = SearchBudget(limit)
    for target in targets:
        positive_count = len(target.positives)
        negative_count = len(target.transactions) - len(target.positives)
        # A minimum growth rate is equivalent to a minimum confidence.
        scaled_count = positive_count * to_fraction(min_growth or 1)
        min_confidence = (
            scaled_count / (scaled_count + negative_count) if min_growth else Fraction(1)
        )
        for rules in (
            search_minimal_rules(target, min_confidence, max_size, budget) if negative_count else ()
        ):
            with np.errstate(divide="ignore"):
                growth = (
                    rules.counts
                    * negative_count
                    / ((rules["if_count"] - rules.counts) * positive_count)
                )
            yield rules.with_columns(growth=growth)


def search_minimal_rules(
    target: RuleTarget,
    min_confidence: Fraction,
    max_size: int | None,
    budget: SearchBudget,
    strict: bool = False,
) -> ItemsetBatches:
    """Yield the confident rules for which no subset of the antecedent is confident.

    With `strict`, a confidence must exceed `min_confidence`.
    """

    def is_confident(rules: ItemsetBatch) -> BoolArray:
        return np.asarray(
            compute_ratio_margin(rules.counts, rules["if_count"], min_confidence) >= strict, bool
        )

    default_rule = target.build_default_rule()
    if is_confident(default_rule).all():
        yield default_rule
        return
    levels = _create_levelwise_search(
        target, max_size, budget, negatives=_count_negatives(default_rule)[0]
    )
    for rules in map(target.build_rules, levels):
        passed = is_confident(rules)
        negatives = _count_negatives(rules)
        # An item that excludes no negative here excludes none in a superset: it is redundant.
        levels.retain(
            ~passed & (levels.get_subset_annotations("negatives").min(axis=1) > negatives),
            negatives=negatives,
        )
        yield rules.select_rows(passed)


def mine_improving_rules(
    targets: RuleTargets,
    min_confidence: float,
    min_improvement: float,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the rules that are `min_improvement` more confident than every sub-rule."""

    def meets_thresholds(counts: IntArray, if_counts: IntArray, baseline: IntArray) -> BoolArray:
        improves = is_ratio_at_least(
            *_compute_confidence_gain(counts, if_counts, baseline), min_improvement
        )
        return improves & is_ratio_at_least(counts, if_counts, min_confidence)

    budget = SearchBudget(limit)
    max_baseline = 1 - to_fraction(min_improvement)
    for target in targets:
        event_count = len(target.transactions)
        positive_count = len(target.positives)
        levels = _create_levelwise_search(
            target,
            max_size,
            budget,
            negatives=event_count - positive_count,
            best=(positive_count, event_count),
        )
        for rules in map(target.build_rules, levels):
            counts = rules.counts
            if_counts = rules["if_count"]
            negatives = _count_negatives(rules)
            baselines = levels.get_subset_annotations("best")
            position = (baselines[..., 0] / baselines[..., 1]).argmax(axis=1)
            baseline = baselines[np.arange(len(rules)), position]
            gain, denominator = _compute_confidence_gain(counts, if_counts, baseline)
            best = np.where(gain[:, None] > 0, np.column_stack([counts, if_counts]), baseline)
            # Upper bounds on improvement: a confidence cannot exceed 1, and an item that excludes
            # few negatives adds little to any rule with a count of at least `min_count`.
            excluded = levels.get_subset_annotations("negatives").min(axis=1) - negatives
            is_extensible = is_ratio_at_least(
                excluded, target.min_count + excluded, min_improvement
            )
            is_extensible &= np.asarray(
                compute_ratio_margin(best[:, 0], best[:, 1], max_baseline) <= 0, bool
            )
            # At best, a superset keeps all positives and only the negatives with every tail item.
            min_negatives = levels.count_sibling_unions(is_extensible, target.count_negatives).max(
                axis=1
            )
            is_extensible[is_extensible] = meets_thresholds(
                counts[is_extensible], counts[is_extensible] + min_negatives, best[is_extensible]
            )
            levels.retain(is_extensible, negatives=negatives, best=best)
            yield rules.with_columns(improvement=gain / denominator).select_rows(
                meets_thresholds(counts, if_counts, baseline)
            )


def mine_direction_setting_rules(
    targets: RuleTargets, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the significant rules that neither a more general rule nor their own parts explain."""
    budget = SearchBudget(limit)
    for target in targets:
        event_count = len(target.transactions)
        positive_count = len(target.positives)
        levels = _create_levelwise_search(
            target, max_size, budget, if_count=event_count, direction=0, is_unpruned=True
        )
        for rules in map(target.build_rules, levels):
            direction = _compute_correlation_sign(
                rules.counts, rules["if_count"], positive_count, event_count
            )
            positive_rows = np.flatnonzero(direction > 0)
            size = rules.itemset_size - 1
            counts = rules.counts[positive_rows]
            if_counts = rules["if_count"][positive_rows]
            is_unpruned = direction > 0
            subset_directions = {}
            for mask, subset in levels.iter_all_subset_annotations(positive_rows):
                conditional_direction = _compute_correlation_sign(
                    counts, if_counts, subset["count"], subset["if_count"]
                )
                is_unpruned[positive_rows] &= ~subset["is_unpruned"] | (conditional_direction > 0)
                subset_directions[mask] = subset["direction"]
            is_expected = np.zeros(len(rules), bool)
            for bit in (1 << position for position in range(size if size > 1 else 0)):
                is_expected[positive_rows] |= (
                    subset_directions[bit] + subset_directions[(1 << size) - 1 - bit] > 0
                )
            all_rows = np.ones(len(rules), bool)
            levels.retain(
                all_rows, if_count=rules["if_count"], direction=direction, is_unpruned=is_unpruned
            )
            yield add_measures(rules.select_rows(is_unpruned & ~is_expected), "chi_squared")


def mine_sporadic_rules(
    targets: RuleTargets,
    rare_below: int,
    min_confidence: float,
    max_p_value: float,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the confident rules with a rare antecedent, extending only significant antecedents."""
    budget = SearchBudget(limit)
    for target in targets:
        levels = _create_levelwise_search(target, max_size, budget)
        for rules in map(target.build_rules, levels):
            counts = rules.counts, rules["if_count"], rules["then_count"]
            passed = is_significant(*counts, len(target.transactions), max_p_value)
            levels.retain(passed)
            passed &= is_ratio_at_least(rules.counts, rules["if_count"], min_confidence)
            yield rules.select_rows(passed & (rules["if_count"] < rare_below))


def _create_levelwise_search(
    target: RuleTarget, max_size: int | None, budget: SearchBudget, **empty_annotations: object
) -> AprioriSearch:
    return AprioriSearch(
        target.positives,
        target.min_count,
        _get_max_antecedent_size(max_size),
        budget,
        **empty_annotations,
    )


def _get_max_antecedent_size(max_size: int | None) -> int | None:
    return max_size and max_size - 1


def _count_negatives(rules: ItemsetBatch) -> IntArray:
    return np.asarray(rules["if_count"] - rules.counts)


def _compute_confidence_gain(
    counts: IntArray, if_counts: IntArray, baseline: IntArray
) -> tuple[IntArray, IntArray]:
    """Return (numerator, denominator) of the confidence minus that of `baseline` [rule, 2]."""
    return counts * baseline[:, 1] - baseline[:, 0] * if_counts, if_counts * baseline[:, 1]


def _compute_correlation_sign(
    counts: IntArray,
    if_counts: IntArray,
    positive_count: IntArray | int,
    event_count: IntArray | int,
) -> IntArray:
    """Return 1 or −1 where the correlation is significantly positive or negative, else 0."""
    chi_squared = compute_rule_measure(
        "chi_squared", counts, if_counts, positive_count, event_count
    )
    is_correlated = chi_squared >= CHI_SQUARED_CRITICAL_VALUE
    return np.asarray(np.sign(counts * event_count - if_counts * positive_count) * is_correlated)
