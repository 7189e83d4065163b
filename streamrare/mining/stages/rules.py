"""Stages that derive association rules from itemsets, and other rules from those."""

from itertools import product

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.common.jit import kernel
from streamrare.encoding.encoded_batch import BASKET_FIELD
from streamrare.mining.search.count_cache import SupportCache
from streamrare.mining.search.itemset_batch import (
    ItemsetBatch,
    ItemsetBatches,
    SearchBudget,
    build_rule_batch,
)
from streamrare.mining.search.measures import add_measures
from streamrare.mining.search.ratios import (
    THRESHOLD_TOLERANCE_FACTOR,
    is_ratio_at_least,
    multiply_ceil,
)
from streamrare.mining.search.transactions import TransactionSet

RULE_BATCH_SIZE = 1 << 14


def generate_rules(
    results: ItemsetBatches, min_confidence: float, limit: int, max_then: int | None = None
) -> ItemsetBatches:
    """Split each itemset into all confident rules with at most `max_then` consequents."""
    budget = SearchBudget(limit, "rules")
    support_cache = None
    for batch in results:
        support_cache = support_cache or SupportCache(batch.transactions)
        support_cache.add(batch)
        max_consequent_size = min(batch.itemset_size - 1, max_then or batch.itemset_size)
        # Each entry is (rows of itemsets, bitmasks of consequent positions). Moving an item to the
        # consequent never raises confidence, so only confident rules move another, later one.
        pending = [(np.arange(len(batch)), np.zeros(len(batch), np.int64))]
        while pending and batch.itemset_size > 1:
            rows, masks = pending.pop()
            moves = [
                (1 << position, np.flatnonzero(masks >> position == 0))
                for position in range(batch.itemset_size)
            ]
            rows = np.concatenate([rows[movable] for _, movable in moves])
            masks = np.concatenate([masks[movable] | bit for bit, movable in moves])
            budget.consume(len(rows))
            for start in range(0, len(rows), RULE_BATCH_SIZE):
                chunk = slice(start, start + RULE_BATCH_SIZE)
                confident, rules = _build_confident_rules(
                    batch, support_cache, rows[chunk], masks[chunk], min_confidence
                )
                yield rules
                if rules["consequent"].shape[1] < max_consequent_size:
                    pending.append((rows[chunk][confident], masks[chunk][confident]))


def _build_confident_rules(
    batch: ItemsetBatch,
    support_cache: SupportCache,
    rows: IntArray,
    masks: IntArray,
    min_confidence: float,
) -> tuple[IntArray, ItemsetBatch]:
    """Split the itemsets `rows` by `masks`. Return the indices of the confident ones, and those."""
    transactions = batch.transactions
    consequent_size = int(masks[0]).bit_count()
    left, right = (
        np.empty((len(rows), width), np.int32)
        for width in (batch.itemset_size - consequent_size, consequent_size)
    )
    _split_sides(np.ascontiguousarray(batch.members), rows, masks, left, right)
    counts = batch.counts[rows]
    if_counts = support_cache.count_support(left)
    weighted_columns = {}
    if transactions.weights is not None and "weighted_support" in batch.columns:
        supports = batch["weighted_support"][rows]
        ratios = supports / transactions.bitmaps.compute_weighted_support(
            left, transactions.weights
        )
        weighted_columns = {"weighted_support": supports, "weighted_confidence": ratios}
        selected = np.flatnonzero(ratios >= min_confidence * THRESHOLD_TOLERANCE_FACTOR)
    else:
        selected = np.flatnonzero(is_ratio_at_least(counts, if_counts, min_confidence))
    left = left.take(selected, axis=0)
    right = right.take(selected, axis=0)
    rules = build_rule_batch(
        transactions,
        left,
        right,
        counts[selected],
        if_counts[selected],
        support_cache.count_support(right),
    )
    return selected, rules.with_columns(
        **{name: column[selected] for name, column in weighted_columns.items()}
    )


@kernel
def _split_sides(
    members: CodeArray, rows: IntArray, masks: IntArray, left: CodeArray, right: CodeArray
) -> None:
    """Write the items of `members[rows[i]]` in `masks[i]` to `right[i]`, the rest to `left[i]`."""
    for rule in range(len(rows)):
        right_size = 0
        for position in range(members.shape[1]):
            if masks[rule] >> position & 1:
                right[rule, right_size] = members[rows[rule], position]
                right_size += 1
            else:
                left[rule, position - right_size] = members[rows[rule], position]


def generate_rules_if_requested(
    results: ItemsetBatches, rules: float | None, limit: int
) -> ItemsetBatches:
    """Generate rules if `rules`, their minimum confidence, is set. Else return `results`."""
    return results if rules is None else generate_rules(results, rules, limit)


def filter_by_leverage(
    results: ItemsetBatches, min_leverage: float, min_confidence: float
) -> ItemsetBatches:
    """Keep the positively correlated rules that reach `min_leverage`.

    `min_confidence` applies to the certainty factor: confidence relative to the consequent's
    support.
    """
    for batch in results:
        event_count = len(batch.transactions)
        left = batch["if_count"]
        right = batch["then_count"]
        excess = batch.counts * event_count - left * right
        passed = (excess > 0) & is_ratio_at_least(excess, event_count * event_count, min_leverage)
        passed &= is_ratio_at_least(excess, left * (event_count - right), min_confidence)
        yield add_measures(batch.select_rows(passed), "leverage", "certainty")


def filter_symmetric(results: ItemsetBatches, min_confidence: float) -> ItemsetBatches:
    """Keep the rules whose reverse is also confident, one per pair."""
    for batch in results:
        is_first = batch["antecedent"][:, 0] < batch["consequent"][:, 0]
        symmetric = batch.select_rows(
            is_first & is_ratio_at_least(batch.counts, batch["then_count"], min_confidence)
        )
        reverse_confidences = symmetric.counts / symmetric["then_count"]
        yield add_measures(symmetric.with_columns(reverse_confidence=reverse_confidences), "cosine")


def generate_contrast_rules(
    results: ItemsetBatches, min_confidence: float, min_count: int, rare_below: int | None
) -> ItemsetBatches:
    """Yield the rare, confident rules between the sides of a rule, with one or both negated."""
    for batch in results:
        event_count = len(batch.transactions)
        sides = (batch["antecedent"], batch["if_count"]), (batch["consequent"], batch["then_count"])
        for ((left, if_counts), (right, then_counts)), (if_absent, then_absent) in product(
            (sides, sides[::-1]), ((True, True), (False, True), (True, False))
        ):
            counts = batch.counts
            if if_absent:
                counts = then_counts - counts
                if_counts = event_count - if_counts
            if then_absent:
                counts = if_counts - counts
                then_counts = event_count - then_counts
            selected = (counts > 0) & (counts < (rare_below or min_count))
            selected &= is_ratio_at_least(counts, if_counts, min_confidence)
            rules = build_rule_batch(
                batch.transactions,
                left[selected],
                right[selected],
                counts[selected],
                if_counts[selected],
                then_counts[selected],
            )
            yield rules.with_columns(if_absent=if_absent, then_absent=then_absent)


def generate_anomalous_rules(
    results: ItemsetBatches, min_confidence: float, min_rule_count: int
) -> ItemsetBatches:
    """For each rule X → Y, yield the items that are likely given X without Y, and rare with Y."""
    for batch in results:
        dominant = batch.select_rows(batch["if_count"] - batch.counts >= min_rule_count)
        bitmaps = dominant.transactions.bitmaps
        exception_counts = dominant["if_count"] - dominant.counts
        min_counts = np.maximum(min_rule_count, multiply_ceil(min_confidence, exception_counts))
        table = [
            (rows, item, count)
            for rows, items, counts in bitmaps.iter_cooccurring_items(
                dominant.members, min_counts, negate_last=True
            )
            for item, count in zip(items.tolist(), counts.tolist(), strict=True)
        ]
        rows, items, counts = np.array(table, np.int64).reshape(-1, 3).T
        dominant = dominant.select_rows(rows)
        consequents = items[:, None].astype(np.int32)
        exclusive_counts = dominant.counts - bitmaps.count_support(
            np.hstack([dominant.members, consequents])
        )
        left = dominant["antecedent"]
        then_counts = bitmaps.count_support(consequents)
        rules = build_rule_batch(
            dominant.transactions, left, consequents, counts, exception_counts[rows], then_counts
        ).with_columns(
            unless=dominant["consequent"],
            usual_confidence=dominant["confidence"],
            exclusion=exclusive_counts / dominant.counts,
        )
        is_informative = ~_flag_complementary_pairs(
            dominant.transactions, np.hstack([dominant["consequent"], consequents])
        )
        yield rules.select_rows(
            is_informative & is_ratio_at_least(exclusive_counts, dominant.counts, min_confidence)
        )


def _flag_complementary_pairs(transactions: TransactionSet, pairs: CodeArray) -> BoolArray:
    """Return whether each pair is the only two values of a field, and mutually exclusive."""
    first_fields, second_fields = transactions.field_by_item[pairs].T
    flags: BoolArray = (first_fields == second_fields) & (
        np.bincount(transactions.field_by_item)[first_fields] == 2
    )
    flags &= ~transactions.flag_field_items(BASKET_FIELD)[pairs[:, 0]]
    flags[flags] = transactions.bitmaps.count_support(pairs[flags]) == 0
    return flags
