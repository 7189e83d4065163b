"""Stages that partition the events while mining, into segments or into clusters."""

from collections.abc import Callable, Iterator

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.common.decimal_fraction import to_fraction
from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.measures import compute_measure
from streamrare.mining.search.transactions import TransactionSet
from streamrare.mining.stages import filters, rules, thresholds
from streamrare.mining.stages.class_rules import search_minimal_rules
from streamrare.mining.stages.scopes import RuleTargets

MAX_CENTROID_SIZE = 3


def mine_segments(
    targets: RuleTargets, min_confidence: float, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Sequential covering: yield the most frequent minimal rule, remove its events, and repeat.

    A rule's confidence must be strictly above `min_confidence`.
    """
    threshold = to_fraction(min_confidence)
    for target in targets:
        positive_count = len(target.positives)
        covered_count = 0
        while len(target.positives) >= target.min_count:
            candidates = search_minimal_rules(
                target, threshold, max_size, SearchBudget(limit), strict=True
            )
            best = _select_best(candidates, lambda rules: (rules.counts, -rules["if_count"]))
            if best is None:
                break
            covered_count += int(best.counts[0])
            yield best.with_columns(
                out_of=len(target.transactions), recall=covered_count / positive_count
            )
            antecedent = best["antecedent"][0]
            target = target._replace(
                transactions=_drop_covered_transactions(target.transactions, antecedent),
                positives=_drop_covered_transactions(target.positives, antecedent),
            )


def mine_cluster_rules(
    transactions: TransactionSet,
    clusters: int,
    rare_below: int,
    min_rule_count: int,
    min_confidence: float,
    max_p_value: float,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the sporadic rules of each cluster, with `rare_below` scaled to the cluster's size."""
    for centroid, events in _cluster_transactions(transactions, clusters, SearchBudget(limit)):
        cluster = transactions.select_events(events)
        rare = cluster.select_items(cluster.counts * len(transactions) // len(cluster) < rare_below)
        itemsets = thresholds.mine_frequent(rare, min_rule_count, max_size, limit)
        significant = filters.filter_significant(itemsets, max_p_value)
        for batch in rules.generate_rules(significant, min_confidence, limit):
            yield batch.with_columns(
                within=centroid[None],
                out_of=len(cluster),
                absolute=(transactions.counts[batch.members] < rare_below).all(axis=1),
                rarity=compute_measure(ItemsetBatch(transactions, **batch.columns), "rarity"),
            )


def _cluster_transactions(
    transactions: TransactionSet, max_clusters: int, budget: SearchBudget
) -> Iterator[tuple[CodeArray, BoolArray]]:
    """Return (centroid, event mask) per cluster. Events join the centroid nearest by Jaccard index.

    Each centroid is the itemset that covers the most cells of the events not yet covered.
    """

    def score_coverage(batch: ItemsetBatch) -> tuple[IntArray, IntArray]:
        return batch.counts * batch.itemset_size, batch.counts

    centroids: list[CodeArray] = []
    uncovered = transactions
    min_count = -(-len(transactions) // (2 * max_clusters))
    while len(centroids) < max_clusters:
        candidates = search_depth_first(uncovered, min_count, MAX_CENTROID_SIZE, budget)
        if (best := _select_best(candidates, score_coverage)) is None:
            break
        centroids.append(best.members[0])
        uncovered = _drop_covered_transactions(uncovered, centroids[-1])
    centroids = centroids or [np.zeros(0, np.int32)]
    sizes = np.bincount(transactions.to_pairs()[0], minlength=len(transactions))
    shared_counts = [_count_shared_items(transactions, centroid) for centroid in centroids]
    similarities = [
        n / np.maximum(1, sizes + len(c) - n) for c, n in zip(centroids, shared_counts, strict=True)
    ]
    nearest = np.argmax(similarities, axis=0)
    return ((centroids[index], nearest == index) for index in np.unique(nearest).tolist())


def _select_best(
    results: ItemsetBatches, get_scores: Callable[[ItemsetBatch], tuple[IntArray, IntArray]]
) -> ItemsetBatch | None:
    """Return the result with the greatest scores. Ties go to the shorter, then to lower ids."""
    candidates = []
    for batch in filter(len, results):
        keys = [*(-score for score in get_scores(batch)), np.full(len(batch), batch.itemset_size)]
        keys += list(batch.members.T)
        first = np.lexsort(keys[::-1])[:1]
        candidates.append(([int(key[first[0]]) for key in keys], batch.select_rows(first)))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _count_shared_items(transactions: TransactionSet, items: CodeArray) -> IntArray:
    """Return for each event how many of `items` it has."""
    events, cells = transactions.to_pairs()
    return np.bincount(events[np.isin(cells, items)], minlength=len(transactions))


def _drop_covered_transactions(transactions: TransactionSet, items: CodeArray) -> TransactionSet:
    return transactions.select_events(_count_shared_items(transactions, items) < len(items))
