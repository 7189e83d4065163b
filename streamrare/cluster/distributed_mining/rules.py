"""Mines rare rules over all shards, with the same thresholds as `model.rules`."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from streamrare.cluster.distributed_mining.count_distribution import (
    CountDistributionSearch,
    ItemsetLevel,
    count_frequent_items,
)
from streamrare.cluster.distributed_mining.global_schema import ShardedWindow
from streamrare.common.errors import ConfigError
from streamrare.common.records import Rule
from streamrare.config.settings import Settings
from streamrare.model.rules.search import (
    MAX_RULE_SIZE,
    RuleThresholds,
    build_rule_thresholds,
    compute_log_fisher_p,
)


def mine_rare_rules(
    window: ShardedWindow,
    max_size: int,
    min_count: int,
    min_confidence: float,
    min_improvement: float,
    min_rule_count: int,
    max_p_value: float,
) -> list[Rule]:
    """Return the rules that have an item with a count below `min_count`."""
    if max_size > MAX_RULE_SIZE:
        raise ConfigError(f"max_size: a rule has at most {MAX_RULE_SIZE} items, not {max_size}")
    settings = Settings(
        min_confidence=min_confidence,
        min_improvement=min_improvement,
        min_rule_count=min_rule_count,
        max_p_value=max_p_value,
    )
    return search_rules(window, build_rule_thresholds(settings, max_size), min_count)


def search_rules(window: ShardedWindow, thresholds: RuleThresholds, rare_below: int) -> list[Rule]:
    """Return the rules with an item whose count is below `rare_below`, most significant first."""
    search = CountDistributionSearch(
        window.shards, count_frequent_items(window.shards, thresholds.min_count)
    )
    rules: list[Rule] = []
    for level in search.build_levels(thresholds.min_count, thresholds.max_size)[1:]:
        rare = search.select_with_rare_item(level, rare_below)
        for column in range(rare.rows.shape[1]):
            rules += _find_rules_for_consequent(
                column, rare, search, thresholds, window.window_size
            )
    return sorted(rules, key=lambda rule: (rule.p_value, rule.antecedent, rule.consequent))


def _find_rules_for_consequent(
    column: int,
    itemsets: ItemsetLevel,
    search: CountDistributionSearch,
    thresholds: RuleThresholds,
    event_count: int,
) -> Iterator[Rule]:
    """Yield the rules that meet `thresholds` and have the item in `column` as the consequent."""
    antecedent_columns = [other for other in range(itemsets.rows.shape[1]) if other != column]
    is_confident = (
        itemsets.counts / search.get_counts(itemsets.rows[:, antecedent_columns])
        >= thresholds.min_confidence
    )
    rows, support = itemsets.select(is_confident)
    coverage = search.get_counts(rows[:, antecedent_columns])
    consequent_counts = search.get_counts(rows[:, [column]])
    general_confidences = [
        search.get_counts(rows[:, sorted((*subset, column))]) / search.get_counts(rows[:, subset])
        for size in range(1, len(antecedent_columns))
        for subset in combinations(antecedent_columns, size)
    ]
    confidence = support / coverage
    improvement = confidence - np.max(
        [consequent_counts / event_count, *general_confidences], axis=0
    )
    for index in np.flatnonzero(improvement >= thresholds.min_improvement).tolist():
        counts = support[index], coverage[index], consequent_counts[index]
        log_p = compute_log_fisher_p(*counts, event_count)
        if log_p <= thresholds.max_log_p:
            antecedent = search.decode_items(rows[index, antecedent_columns].tolist())
            consequent = search.decode_items([rows[index, column]])
            measures = float(confidence[index]), float(improvement[index]), math.exp(log_p)
            yield Rule(antecedent, consequent, int(support[index]), *measures)
