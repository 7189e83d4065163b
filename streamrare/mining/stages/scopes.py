"""Stages that restrict the items and events of a search, or fix the consequent of its rules."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.mining.search.itemset_batch import ItemsetBatch, build_rule_batch
from streamrare.mining.search.ratios import multiply_ceil
from streamrare.mining.search.selectors import parse_negation
from streamrare.mining.search.transactions import TransactionSet


class RuleTarget(NamedTuple):
    """A fixed consequent, whose antecedents are searched for among its own events."""

    transactions: TransactionSet
    positives: TransactionSet
    """The events with the consequent, and the items that an antecedent may have."""
    consequent: int
    min_count: int
    """The minimum support count of a rule."""
    constant_columns: dict[str, object]
    """Columns that are added to each of its rules."""

    def build_rules(self, antecedents: ItemsetBatch) -> ItemsetBatch:
        """Return a rule for each of `antecedents`, whose counts are those among the positives."""
        consequents = np.full((len(antecedents), 1), self.consequent, np.int32)
        if_counts = self.transactions.bitmaps.count_support(antecedents.members)
        then_counts = np.full(len(antecedents), len(self.positives))
        rules = build_rule_batch(
            self.transactions,
            antecedents.members,
            consequents,
            antecedents.counts,
            if_counts,
            then_counts,
        )
        return rules.with_columns(**self.constant_columns)

    def count_negatives(self, antecedents: CodeArray) -> IntArray:
        """Return the number of events that have each of `antecedents` but not the consequent."""
        counts = self.transactions.bitmaps.count_support(antecedents)
        counts[counts > 0] -= self.positives.bitmaps.count_support(antecedents[counts > 0])
        return counts

    def build_default_rule(self) -> ItemsetBatch:
        """Return the rule with an empty antecedent."""
        empty_itemset: CodeArray = np.zeros((1, 0), np.int32)
        return self.build_rules(
            ItemsetBatch(self.positives, items=empty_itemset, count=np.array([len(self.positives)]))
        )


type RuleTargets = Iterator[RuleTarget]


def select_items(
    transactions: TransactionSet,
    only: Sequence[str],
    without: Sequence[str],
    then: str = "",
    within: Sequence[str] = (),
) -> TransactionSet:
    """Keep the items that match `only` and not `without`, and those of `then` and `within`."""
    if not only and not without:
        return transactions
    is_selected = ~transactions.flag_matching_items(without)
    if only:
        is_selected &= transactions.flag_matching_items(only)
    return transactions.select_items(
        is_selected | transactions.flag_matching_items([parse_negation(then)[0], *within])
    )


def select_rare_items(transactions: TransactionSet, rare_below: int) -> TransactionSet:
    """Keep the items with a count below `rare_below`."""
    return transactions.select_items(transactions.counts < rare_below)


def select_consequents(transactions: TransactionSet, then: str, min_count: int) -> RuleTargets:
    """Yield a target for each item that `then` matches, or for its absence if negated."""
    selector, is_absent = parse_negation(then)
    is_consequent = transactions.flag_matching_items([selector]) & (transactions.counts > 0)
    for item in np.flatnonzero(is_consequent).tolist():
        if (
            len(transactions) - transactions.counts[item]
            if is_absent
            else transactions.counts[item]
        ) < min_count:
            continue
        is_excluded = np.arange(len(transactions.items)) == item
        field = transactions.items[item].field
        positives = transactions.select_events(
            transactions.flag_events_with_any(is_excluded) != is_absent
        )
        # One value of a single-valued field trivially implies the absence of the others.
        if is_absent and transactions.is_single_valued(field):
            is_excluded = transactions.flag_field_items(field)
        columns: dict[str, object] = {"then_absent": True} if is_absent else {}
        yield RuleTarget(
            transactions, positives.select_items(~is_excluded), item, min_count, columns
        )


def select_rare_consequents(
    transactions: TransactionSet, rare_below: int, min_count: int
) -> RuleTargets:
    """Yield a target for each item with `min_count <= count < rare_below`."""
    is_rare = (min_count <= transactions.counts) & (transactions.counts < rare_below)
    for item in np.flatnonzero(is_rare).tolist():
        positives = transactions.select_events(transactions.get_events_with_item(item))
        yield RuleTarget(
            transactions,
            positives.select_items(np.arange(len(is_rare)) != item),
            item,
            min_count,
            {},
        )


def select_minority_targets(
    transactions: TransactionSet,
    within: Sequence[str],
    then: str,
    rare_below: int | None,
    min_support: float,
    min_rule_count: int,
) -> RuleTargets:
    """Yield the targets of `then` within each rare combination of values of the fields `within`.

    Without `rare_below`, every combination that is less frequent than the most frequent is rare.
    """
    field_masks = [transactions.flag_field_items(field) for field in sorted(set(within))]
    table = np.full((len(transactions), len(field_masks)), NONE, np.int32)
    for column, items in enumerate(field_masks):
        events, values = transactions.select_items(items).to_pairs()
        is_single = np.bincount(events)[events] == 1
        table[events[is_single], column] = values[is_single]
    complete = np.flatnonzero((table != NONE).all(axis=1))
    groups, group_by_event, sizes = np.unique(
        table[complete], axis=0, return_inverse=True, return_counts=True
    )
    remaining = transactions.select_items(~np.any(field_masks, axis=0))
    events_by_group = np.split(
        complete[np.argsort(group_by_event.ravel(), kind="stable")], np.cumsum(sizes)
    )
    is_minority = (min_rule_count <= sizes) & (sizes < (rare_below or sizes.max(initial=0)))
    for group in np.flatnonzero(is_minority).tolist():
        min_count = max(min_rule_count, int(multiply_ceil(min_support, sizes[group])))
        for target in select_consequents(
            remaining.select_events(events_by_group[group]), then, min_count
        ):
            scope = {"within": groups[group : group + 1], "out_of": sizes[group]}
            yield target._replace(constant_columns=target.constant_columns | scope)
