"""Pruning searches lose no result, and examine fewer candidates."""

import random
from itertools import combinations

import numpy as np
import pytest

from streamrare import LimitError, mine
from streamrare.mining.search.itemset_batch import SearchBudget
from streamrare.mining.stages.scopes import RuleTarget
from tests import reference


def generate_baskets(seed, items, density, size=40):
    rng = random.Random(seed)
    return [[n for n in range(items) if rng.random() < density] for _ in range(size)]


@pytest.mark.parametrize("seed", range(12))
def test_max_size_only_omits_the_larger_maximal_itemsets(seed):
    baskets = generate_baskets(seed, 9, 0.3 + seed / 20)
    min_count = 1 + seed
    expected = reference.find_maximal_frequent(list(map(reference.to_itemset, baskets)), min_count)
    for size in range(1, 10):
        results = mine("maximal-frequent", baskets, min_count=min_count, max_size=size)
        assert len(results) == len(reference.to_count_map(results))
        assert reference.to_count_map(results) == {
            x: n for x, n in expected.items() if len(x) <= size
        }


def test_long_maximal_itemsets_are_found_without_their_subsets():
    baskets = generate_baskets(0, 200, 0.7, size=12)
    results = mine("maximal-frequent", baskets, min_count=2, limit=100_000)
    intersections = {frozenset(map(str, {*a} & {*b})) for a, b in combinations(baskets, 2)}
    assert len(results) == len(intersections)
    assert {frozenset(item.value for item in p.items) for p in results} == intersections


def test_a_search_for_too_many_maximal_itemsets_stops():
    baskets = [[n for n in range(40) if n != omitted] for omitted in range(40)]
    with pytest.raises(LimitError, match="limit of 1,000"):
        mine("maximal-frequent", baskets, min_count=20, limit=1000)
    assert mine("maximal-frequent", baskets, min_count=20, max_size=2, limit=1000) == []


@pytest.mark.parametrize("seed", range(4))
def test_the_confidence_bound_tries_fewer_itemsets_for_the_same_rules(seed, monkeypatch):
    rng = random.Random(seed)
    baskets = generate_baskets(seed, 10, 0.8, size=300)
    for basket in baskets:
        if rng.random() < 0.3:
            basket += ["cause", "outcome"] if rng.random() < 0.9 else ["cause"]
        elif rng.random() < 0.3:
            basket.append("outcome")

    def search():
        candidate_counts = []
        monkeypatch.setattr(
            SearchBudget, "consume", lambda _, itemsets: candidate_counts.append(itemsets)
        )
        options = {"min_count": 5, "min_confidence": 0.9, "min_improvement": 0.005}
        return mine("dense-miner", baskets, then="outcome", **options), sum(candidate_counts)

    rules, bounded_count = search()
    # If no negative is known to remain, the bound is a confidence of 1.
    monkeypatch.setattr(
        RuleTarget, "count_negatives", lambda _, conditions: np.zeros(len(conditions), int)
    )
    unbounded_rules, unbounded_count = search()
    assert rules == unbounded_rules != []
    assert bounded_count < unbounded_count
