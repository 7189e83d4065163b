"""Declarations of the stages that methods are composed of, with the parameters of each.

This module must not import the stage modules, which load numba. Stage functions share these
parameters: an itemset needs a support count of at least `min_count`, is rare below `rare_below`,
and has at most `max_size` items (None for no bound). A search raises LimitError once it has
examined more than `limit` candidates.
"""

from typing import Any

from streamrare.mining.method import MiningStage
from streamrare.mining.search.measures import RULE_MEASURE_NAMES

DEFAULT_SEARCH_LIMIT = 5_000_000
ITEM_FILTER_DEFAULTS: dict[str, Any] = {"only": (), "without": ()}


def define_stage(function_path: str, *names: str, **defaults: Any) -> MiningStage:
    """Declare a stage whose `function_path` is relative to this package."""
    return MiningStage(f"stages.{function_path}", *names, **defaults)


def define_search_stage(function_path: str, *names: str, **defaults: Any) -> MiningStage:
    """Declare a stage that also takes `max_size` and `limit`."""
    return define_stage(function_path, *names, "max_size", **defaults, limit=DEFAULT_SEARCH_LIMIT)


# Encodings and scopes: from the stream to a TransactionSet, or to RuleTargets.
ENCODE_ITEMS = (
    define_stage("encodings.encode_items"),
    define_stage("scopes.select_items", **ITEM_FILTER_DEFAULTS),
)
ENCODE_FREQUENT_ITEMS = (define_stage("encodings.encode_items", "min_count"), ENCODE_ITEMS[1])
"""For methods whose results do not depend on the items below `min_count`."""
ENCODE_QUANTITIES = define_stage(
    "encodings.encode_quantities", "basket_field", "item_field", "quantity_field"
)
ENCODE_FUZZY = (define_stage("encodings.encode_fuzzy", peaks={}, weights={}), ENCODE_ITEMS[1])
SELECT_RARE_ITEMS = define_stage("scopes.select_rare_items", "rare_below")
SELECT_CONSEQUENTS = (
    ENCODE_ITEMS[0],
    define_stage("scopes.select_items", "then", **ITEM_FILTER_DEFAULTS),
    define_stage("scopes.select_consequents", "then", min_count=1).with_measures(
        *RULE_MEASURE_NAMES
    ),
)
SELECT_RARE_CONSEQUENTS = define_stage(
    "scopes.select_rare_consequents", "rare_below", min_count=2
).with_measures(*RULE_MEASURE_NAMES)
SELECT_MINORITY_TARGETS = (
    ENCODE_ITEMS[0],
    define_stage("scopes.select_items", "within", "then", **ITEM_FILTER_DEFAULTS),
    define_stage(
        "scopes.select_minority_targets",
        "within",
        "then",
        "min_rule_count",
        rare_below=None,
        min_support=0.1,
    ).with_measures(*RULE_MEASURE_NAMES, "out_of"),
)

# Weights, which are attached to the TransactionSet.
ITEM_WEIGHTS = define_stage("weights.assign_item_weights", "weights")
EVENT_WEIGHTS = define_stage("weights.assign_event_weights", "weights")
VALENCY_WEIGHTS = define_stage(
    "weights.assign_valency_weights", beta=0.5, limit=DEFAULT_SEARCH_LIMIT
)
EXTENDED_VALENCY_WEIGHTS = define_stage(
    "weights.assign_extended_valency_weights",
    beta=0.5,
    max_p_value=None,
    limit=DEFAULT_SEARCH_LIMIT,
)

# Searches: from a TransactionSet to ItemsetBatches.
MINE_FREQUENT = define_search_stage("thresholds.mine_frequent", "min_count")
MINE_BY_ITEM_FRACTION = define_search_stage(
    "thresholds.mine_by_item_support", "min_count", beta=None, item_counts={}, combine="min"
)
MINE_BY_SUPPORT_DIFFERENCE = define_search_stage(
    "thresholds.mine_by_item_support",
    "min_count",
    difference=None,
    alpha=None,
    typical="mean",
    combine="min",
)
MINE_BY_FRACTION_OR_DIFFERENCE = define_search_stage(
    "thresholds.mine_by_item_support", "min_count", beta=None, difference=None, combine="max"
)
MINE_BY_WEIGHTED_SUPPORT = define_search_stage(
    "weights.mine_by_weighted_support", min_support=0.01
).with_measures("weighted_support", "weighted_confidence")
MINE_BY_SCORE = define_search_stage("weights.mine_by_score", "min_score").with_measures(
    "weight", "score"
)

# Measures and filters, from results to results.
FILTER_RARE = define_stage("filters.filter_rare", "rare_below")
FILTER_RARE_OPTIONAL = define_stage("filters.filter_rare", rare_below=None)
FILTER_SIGNIFICANT = define_stage("filters.filter_significant", max_p_value=None)
GENERATE_RULES = define_stage(
    "rules.generate_rules", "min_confidence", max_then=None, limit=DEFAULT_SEARCH_LIMIT
).with_measures(*RULE_MEASURE_NAMES)
FILTER_SYMMETRIC = define_stage("rules.filter_symmetric", "min_confidence").with_measures(
    "reverse_confidence"
)
FILTER_BY_LEVERAGE = define_stage("rules.filter_by_leverage", "min_confidence", min_leverage=0)
SELECT_RESULTS = define_stage(
    "filters.select_results", measures=(), at_least={}, at_most={}, rank_by=None, top=None
)
ITEMSET_OUTPUT = (
    define_stage("rules.generate_rules_if_requested", rules=None, limit=DEFAULT_SEARCH_LIMIT),
    SELECT_RESULTS,
)
"""The final stages of a method that mines itemsets."""
