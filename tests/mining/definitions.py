"""Brute-force reference implementations of the mining methods.

Each takes a `ReferenceData` and the method's parameters, and returns the expected fields of each
result record by its identity. In formulas, `x` and `y` are itemsets and `n` is a support count.
"""

import math
from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import combinations, permutations, product
from statistics import mean, median

import numpy as np
from scipy import stats

from streamrare import Item

DEFINITIONS = {}
EMPTY_ITEMSET = frozenset()


def register_reference(*names):
    def register(function):
        DEFINITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def to_fraction(share):
    return Fraction(str(share))


def iter_subsets(items, smallest=0, largest=None):
    sizes = range(smallest, (len(items) if largest is None else largest) + 1)
    return (frozenset(subset) for size in sizes for subset in combinations(items, size))


def sort_items(items):
    return tuple(sorted(items))


class ReferenceData:
    def __init__(self, rows, max_size=None):
        self.rows = rows
        self.size = len(rows)
        self.max_size = max_size
        self.counts = Counter(s for row in rows for s in iter_subsets(row, 0, max_size))
        self.itemsets = [itemset for itemset in self.counts if itemset]
        self.items = sorted(set().union(*rows))
        self.count = cache(lambda itemset: sum(itemset <= row for row in rows))

    def count_item(self, item):
        return self.count(frozenset([item]))

    def select_itemsets(self, predicate, **measures):
        return {
            (sort_items(x),): {"count": self.count(x)}
            | {name: f(x) for name, f in measures.items()}
            for x in self.itemsets
            if predicate(x, self.count(x))
        }

    def confidence(self, x, y):
        return Fraction(self.count(x | y), self.count(x))

    def build_rule(self, x, y, **more):
        count = self.count(x | y)
        confidence = self.confidence(x, y)
        counts = {"count": count, "if_count": self.count(x), "then_count": self.count(y)}
        return (
            counts
            | {"confidence": confidence, "lift": confidence * self.size / self.count(y)}
            | more
        )

    def generate_rules(self, itemsets, min_confidence, max_then=None):
        return {
            (sort_items(z - y), sort_items(y)): self.build_rule(z - y, y)
            for z in (frozenset(items) for (items,) in itemsets)
            for y in iter_subsets(z, 1, min(len(z) - 1, max_then or len(z)))
            if self.confidence(z - y, y) >= to_fraction(min_confidence)
        }

    def bond(self, x):
        return Fraction(self.count(x), sum(bool(x & row) for row in self.rows))

    def minabssup(self, left_count, right_count, max_p_value):
        frequencies = (
            Fraction(math.comb(left_count, k) * math.comb(self.size - left_count, right_count - k))
            for k in range(min(left_count, right_count) + 1)
        )
        cdf = np.cumsum(list(frequencies)) / math.comb(self.size, right_count)
        return next(
            m for m, probability in enumerate(cdf) if probability > 1 - to_fraction(max_p_value)
        )


def iter_rule_sides(rules):
    return ((frozenset(key[0]), frozenset(key[1]), key, rule) for key, rule in rules.items())


def matches_selector(item, selector):
    return selector in (item.field, str(item), f"*={item.value}")


def look_up_selector(item, table, default):
    return table.get(str(item), table.get(item.field, default))


@register_reference("frequent")
def frequent(data, min_count):
    return data.select_itemsets(lambda x, n: n >= min_count)


@register_reference("maximal-frequent")
def maximal(data, min_count):
    def is_maximal(x, n):
        return n >= min_count and all(
            data.count(x | {i}) < min_count for i in data.items if i not in x
        )

    return data.select_itemsets(is_maximal)


@register_reference("generators")
def generators(data, min_count):
    return data.select_itemsets(
        lambda x, n: n >= min_count and all(data.count(x - {i}) > n for i in x)
    )


@register_reference("rules")
def rules(data, min_count, min_confidence, max_then=None):
    return data.generate_rules(frequent(data, min_count), min_confidence, max_then)


@register_reference("minimal-rare")
def minimal_rare(data, min_count):
    return data.select_itemsets(
        lambda x, n: n < min_count and all(data.count(x - {i}) >= min_count for i in x)
    )


@register_reference("minimal-rare-rules")
def minimal_rare_rules(data, min_count, min_rule_count):
    closures = {
        x: frozenset.intersection(*(row for row in data.rows if x <= row)) - x
        for x in (frozenset(items) for (items,) in minimal_rare(data, min_count))
        if data.count(x) >= min_rule_count
    }
    return {(sort_items(x), sort_items(y)): data.build_rule(x, y) for x, y in closures.items() if y}


@register_reference("rare")
def rare(data, min_count, rare_below):
    return data.select_itemsets(lambda x, n: min_count <= n < rare_below)


@register_reference("perfectly-rare")
def perfectly_rare(data, min_count, rare_below, max_p_value=None):
    def passes(x, n):
        if n < min_count or max(map(data.count_item, x)) >= rare_below:
            return False
        rarest = min(sorted(x), key=data.count_item)
        if max_p_value is None or len(x) == 1:
            return True
        return n > data.minabssup(data.count_item(rarest), data.count(x - {rarest}), max_p_value)

    return data.select_itemsets(passes)


@register_reference("with-rare-item")
def with_rare_item(data, min_count, rare_below):
    return data.select_itemsets(
        lambda x, n: n >= min_count and min(map(data.count_item, x)) < rare_below
    )


@register_reference("correlated-rare")
def correlated_rare(data, min_count, rare_below, min_bond):
    return data.select_itemsets(
        lambda x, n: min_count <= n < rare_below and data.bond(x) >= to_fraction(min_bond),
        bond=data.bond,
    )


@register_reference("sporadic-rules")
def sporadic_rules(data, min_confidence, **support_range):
    return data.generate_rules(perfectly_rare(data, **support_range), min_confidence)


@register_reference("imperfectly-sporadic-rules")
def imperfectly_sporadic(data, min_count, rare_below, min_confidence, max_p_value):
    def is_unlikely(x, y):
        return data.count(x | y) > data.minabssup(data.count(x), data.count(y), max_p_value)

    return {
        key: rule
        for x, y, key, rule in iter_rule_sides(rules(data, min_count, min_confidence, max_then=1))
        if max(data.count(x), data.count(y)) < rare_below
        and all(is_unlikely(part, y) for part in iter_subsets(x, 1))
    }


@register_reference("top-rules")
def top_rules(data, min_count, rare_below, min_confidence, top):
    results = data.generate_rules(rare(data, min_count, rare_below), min_confidence, max_then=1)

    def get_sort_key(key):
        return -results[key]["lift"], -results[key]["count"], len(key[0]), key

    return {key: results[key] for key in sorted(results, key=get_sort_key)[:top]}


@register_reference("holes")
def holes(data, min_count, ordered, parents):
    """Every element, as a choice of at most one value of each attribute."""
    [field] = ordered
    values = sorted({int(i.value) for i in data.items if i.field == field})
    lows = [Item(field, f">={value + 1}") for value in values[:-1]]
    highs = [Item(field, f"<={value - 1}") for value in values[:0:-1]]
    parent_by_item = {
        Item(*key.split("=")): Item(key.split("=")[0], parent) for key, parent in parents.items()
    }
    parent_by_item |= dict(zip(lows[1:], lows, strict=False)) | dict(
        zip(highs[1:], highs, strict=False)
    )

    def get_ancestors(item):
        if item.field != field:
            return {item} | (
                get_ancestors(parent_by_item[item]) if item in parent_by_item else set()
            )
        number = int(item.value)
        return {i for i in lows if number >= int(i.value[2:])} | {
            i for i in highs if number <= int(i.value[2:])
        }

    extended = ReferenceData([frozenset().union(*map(get_ancestors, row)) for row in data.rows], 0)
    attributes = [lows, highs, *([item] for item in extended.items if item.field == "item")]
    for name in {item.field for item in extended.items} - {field, "item"}:
        attributes.append([item for item in extended.items if item.field == name])
    results = {}
    for subset in (s for k in range(1, data.max_size + 1) for s in combinations(attributes, k)):
        for x in map(frozenset, product(*subset)):
            bounds = [int(i.value[2:]) for i in sorted(x) if i.field == field]
            generalizations = (
                x - {i} | ({parent_by_item[i]} if i in parent_by_item else set()) for i in x
            )
            is_minimal = extended.count(x) < min_count and all(
                extended.count(w) >= min_count for w in generalizations
            )
            if is_minimal and bounds == sorted(bounds, reverse=True):
                results[(tuple(sorted(x)),)] = {"count": extended.count(x)}
    return results


@register_reference("adjusted-support")
def adjusted_support(data, min_count, min_adjusted_support):
    occurrences = {
        item: [index for index, row in enumerate(data.rows) if item in row] for item in data.items
    }

    def adjusted(x):
        is_available = (
            all(occurrences[i][0] <= index <= occurrences[i][-1] for i in x)
            for index in range(data.size)
        )
        return Fraction(data.count(x), sum(is_available))

    return data.select_itemsets(
        lambda x, n: n >= min_count and adjusted(x) >= to_fraction(min_adjusted_support),
        adjusted_support=adjusted,
    )


@register_reference("unseen")
def unseen(data):
    results = {}
    for field in {item.field for item in data.items}:
        counts = [data.count_item(item) for item in data.items if item.field == field]
        singletons = counts.count(1)
        doubletons = counts.count(2)
        results[(field,)] = {
            "distinct": len(counts),
            "unseen": singletons**2 / (2 * doubletons)
            if doubletons
            else singletons * (singletons - 1) / 2,
            "missing": mean(all(i.field != field for i in row) for row in data.rows),
        }
    return results


@register_reference("multi-support", "support-difference")
def multi_support(data, min_count, combine, beta=0, item_counts=None, **difference):
    def threshold(item):
        derived = math.floor(to_fraction(beta) * data.count_item(item))
        if "difference" in difference:
            derived = data.count_item(item) - difference["difference"]
        elif difference:
            typical = {"mean": mean, "median": median, "max": max}[difference["typical"]]
            spread = typical([Fraction(data.count_item(i)) for i in data.items])
            derived = data.count_item(item) - spread * (1 - to_fraction(difference["alpha"]))
        return look_up_selector(item, item_counts or {}, max(derived, min_count))

    thresholds = {item: threshold(item) for item in data.items}
    return data.select_itemsets(
        lambda x, n: n >= {"min": min, "max": max}[combine](map(thresholds.get, x))
    )


@register_reference("max-constraint", "semi-apriori")
def max_constraint(data, **parameters):
    return multi_support(data, combine="max", **parameters)


@register_reference("percentile")
def percentile(data, percentile):
    passed = {EMPTY_ITEMSET}
    for size in range(1, 20):
        level = [x for x in data.itemsets if len(x) == size and all(x - {i} in passed for i in x)]
        counts = sorted(map(data.count, level))
        rank = math.ceil(to_fraction(percentile) * len(level) / 100)
        passed |= {x for x in level if data.count(x) >= counts[rank - 1]}
    return data.select_itemsets(lambda x, n: x in passed)


@register_reference("relative-support")
def relative_support(data, min_count, rare_below, min_relative_support):
    def relative(x):
        return Fraction(data.count(x), min(map(data.count_item, x)))

    def passes(x, n):
        if min(map(data.count_item, x)) >= rare_below:
            return n >= rare_below
        return n >= min_count and relative(x) >= to_fraction(min_relative_support)

    return data.select_itemsets(passes, relative_support=relative)


@register_reference("adaptive-support")
def adaptive_support(data, min_count, constraints, item_bins):
    def applies(x, names):
        bins = [item_bins.get(name, [name]) for name in names.split(",")]
        return any(
            all(
                any(matches_selector(i, s) for s in bin)
                for i, bin in zip(subset, bins, strict=True)
            )
            for subset in permutations(x, len(bins))
        )

    def threshold(x):
        supports = [support for names, support in constraints.items() if applies(x, names)]
        return to_fraction(min(supports)) * data.size if supports else min_count

    return data.select_itemsets(lambda x, n: n >= threshold(x))


@register_reference("length-support")
def length_support(data, counts_by_size):
    return data.select_itemsets(lambda x, n: n >= counts_by_size[: len(x)][-1])


@register_reference("negative-binomial")
def negative_binomial(data, min_precision, min_agreement):
    counts = [data.count_item(item) for item in data.items]
    zeros = counts.count(1)
    k = 0
    for _ in range(1000):
        items = len(counts) + zeros
        average = sum(counts) / items
        variance = (sum((c - average) ** 2 for c in counts) + zeros * average**2) / (items - 1)
        previous_k = k
        k = average**2 / (variance - average)
        zeros = items * stats.nbinom.pmf(0, k, k / (k + average))
        if abs(k - previous_k) < 1e-4:
            break

    def proposals(x):
        local = {item: data.count(x | {item}) for item in data.items if item not in x}
        scale = average / k * sum(local.values()) / sum(counts)
        rho = max(local.values())
        if rho < 2:
            return []
        tails = stats.nbinom.sf(np.arange(rho + 1) - 1, k, 1 / (1 + scale))
        expected_counts = (len(counts) + zeros - len(x)) * tails
        while (
            rho
            and 1 - expected_counts[rho] / sum(c >= rho for c in local.values()) >= min_precision
        ):
            rho -= 1
        return [x | {item} for item, count in local.items() if count > rho]

    level = [frozenset([item]) for item in data.items]
    accepted = set()
    while level:
        votes = Counter(z for x in level for z in proposals(x))
        level = [z for z, count in votes.items() if count >= to_fraction(min_agreement) * len(z)]
        accepted.update(level)
    return data.select_itemsets(lambda x, n: x in accepted)


@register_reference("reliable")
def reliable(data, max_error, credibility):
    @cache
    def error(n):
        low, high = stats.beta.interval(credibility, n + 1, data.size - n + 1)
        return (high - low) / (n / data.size)

    return data.select_itemsets(lambda x, n: error(n) <= max_error)


@register_reference("weighted")
def weighted(data, weights, min_support):
    rows = [
        (row, mean(to_fraction(look_up_selector(i, weights, 1)) for i in row))
        for row in data.rows
        if row
    ]

    @cache
    def support(x):
        return sum(w for row, w in rows if x <= row) / sum(w for _, w in rows)

    return data.select_itemsets(
        lambda x, n: support(x) >= to_fraction(min_support), weighted_support=support
    )


@register_reference("weight-sum")
def weight_sum(data, weights, min_score):
    def score(x):
        return (
            sum(to_fraction(look_up_selector(item, weights, 1)) for item in x)
            * data.count(x)
            / data.size
        )

    return data.select_itemsets(lambda x, n: score(x) >= to_fraction(min_score), score=score)


def compute_edges_and_purity(data, is_edge=lambda a, b: True):
    edges = np.array(
        [[data.count(frozenset([a, b])) * (a != b) for b in data.items] for a in data.items]
    )
    degrees = [
        sum(bool(n) and is_edge(a, b) for b, n in zip(data.items, row, strict=True))
        for a, row in zip(data.items, edges, strict=True)
    ]
    degree = np.log2(np.maximum(degrees, 1))
    max_log_degree = math.log2(len(data.items))
    return edges / [
        [data.count_item(item)] for item in data.items
    ], 1 - degree / max_log_degree + degree**2 / max_log_degree**3


@register_reference("valency")
def valency(data, beta, min_score):
    edges, purity = compute_edges_and_purity(data)
    weights = beta * purity + (1 - beta) * edges @ purity
    return weight_sum(data, dict(zip(map(str, data.items), weights, strict=True)), min_score)


@register_reference("extended-valency")
def extended_valency(data, beta, min_score, max_p_value=None):
    def is_edge(a, b):
        minabssup = (
            data.minabssup(data.count_item(a), data.count_item(b), max_p_value)
            if max_p_value
            else 0
        )
        return data.count(frozenset([a, b])) > minabssup

    edges, purity = compute_edges_and_purity(data, is_edge)
    edges /= np.maximum(edges.sum(axis=1, keepdims=True), 1e-99)
    weights = np.linalg.solve(np.eye(len(edges)) - (1 - beta) * edges, beta * purity)
    return weight_sum(data, dict(zip(map(str, data.items), weights, strict=True)), min_score)


@register_reference("valency-rules")
def valency_rules(data, min_confidence, components, **parameters):
    covariance = np.cov([[item in row for row in data.rows] for item in data.items])
    vectors, values, _ = np.linalg.svd(covariance)
    explained_variance = (vectors**2 * values)[:, :components].sum(axis=1) / covariance.trace()
    results = data.generate_rules(extended_valency(data, **parameters), min_confidence)
    return {
        key: rule | {"pca": sum(explained_variance[data.items.index(item)] for item in x | y)}
        for x, y, key, rule in iter_rule_sides(results)
    }


def compute_fuzzy_supports(data, peaks, weights):
    def degrees(item):
        if item.field not in peaks:
            return {item: 1}
        (low, middle, high) = peaks[item.field]
        value = Fraction(item.value)
        falling = (middle - value) / (middle - low)
        rising = (value - middle) / (high - middle)
        ends = {"low": min(1, max(0, falling)), "high": min(1, max(0, rising))}
        labels = ends | {"medium": 1 - sum(ends.values())}
        return {Item(item.field, label): degree for label, degree in labels.items() if degree}

    supports = Counter()
    rows = [{k: v for i in row for k, v in degrees(i).items()} for row in data.rows]
    for row in rows:
        for x in iter_subsets(row, 1, data.max_size):
            if sum(item.field in peaks for item in x) == len({i.field for i in x} & peaks.keys()):
                terms = (row[item] * to_fraction(look_up_selector(item, weights, 1)) for item in x)
                supports[x] += math.prod(terms) / data.size
    return ReferenceData(list(map(frozenset, rows)), data.max_size), supports


@register_reference("fuzzy")
def fuzzy(data, min_support, **parameters):
    data, supports = compute_fuzzy_supports(data, **parameters)
    return data.select_itemsets(
        lambda x, n: supports[x] >= to_fraction(min_support), weighted_support=supports.get
    )


@register_reference("fuzzy-rules")
def fuzzy_rules(data, min_support, min_confidence, **parameters):
    itemsets = fuzzy(data, min_support, **parameters)
    data, supports = compute_fuzzy_supports(data, **parameters)
    return {
        key: rule | {"weighted_confidence": supports[x | y] / supports[x]}
        for x, y, key, rule in iter_rule_sides(data.generate_rules(itemsets, 0))
        if supports[x | y] / supports[x] >= to_fraction(min_confidence)
    }


@register_reference("similar-pairs")
def similar_pairs(data, min_bond):
    return data.select_itemsets(
        lambda x, n: len(x) == 2 and data.bond(x) >= to_fraction(min_bond), bond=data.bond
    )


@register_reference("hypercliques")
def hypercliques(data, min_affinity):
    def affinity(x):
        return min(data.confidence(frozenset([item]), x) for item in x)

    return data.select_itemsets(
        lambda x, n: len(x) > 1 and affinity(x) >= to_fraction(min_affinity), affinity=affinity
    )


def class_rules(data, then, min_count):
    """Each consequent that `then` names, with each left side that has enough events."""
    for item in (item for item in data.items if matches_selector(item, then)):
        yield (
            frozenset([item]),
            [z - {item} for z in data.itemsets if item in z and data.count(z) >= min_count],
        )


def select_class_rules(data, then, min_count, predicate, **measures):
    return {
        (sort_items(x), sort_items(y)): data.build_rule(
            x, y, **{name: f(x, y) for name, f in measures.items()}
        )
        for y, conditions in class_rules(data, then, min_count)
        for x in conditions
        if predicate(x, y)
    }


def is_minimal(x, predicate):
    return predicate(x) and not any(map(predicate, iter_subsets(x, 0, len(x) - 1)))


@register_reference("confident-rules")
def confident_rules(data, then, min_count, min_confidence):
    return select_class_rules(
        data,
        then,
        min_count,
        lambda x, y: x and data.confidence(x, y) >= to_fraction(min_confidence),
    )


@register_reference("minimal-rules")
def minimal_rules(data, then, min_count, min_confidence):
    def passes(x, y):
        return is_minimal(x, lambda part: data.confidence(part, y) >= to_fraction(min_confidence))

    return select_class_rules(data, then, min_count, passes)


@register_reference("dense-miner")
def dense_miner(data, then, min_count, min_confidence, min_improvement):
    def improvement(x, y):
        return data.confidence(x, y) - max(
            data.confidence(s, y) for s in iter_subsets(x, 0, len(x) - 1)
        )

    def passes(x, y):
        is_confident = x and data.confidence(x, y) >= to_fraction(min_confidence)
        return is_confident and improvement(x, y) >= to_fraction(min_improvement)

    return select_class_rules(data, then, min_count, passes, improvement=improvement)


@register_reference("direction-setting")
def direction_setting(data, then, min_count):
    @cache
    def direction(x, y, within=EMPTY_ITEMSET):
        cells = Counter((x <= row, y <= row) for row in data.rows if within <= row)
        table = np.array([[cells[a, b] for b in (True, False)] for a in (True, False)])
        if not (table.sum(axis=0).all() and table.sum(axis=1).all()):
            return 0
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        is_significant = ((table - expected) ** 2 / expected).sum() >= 3.84
        return int(np.sign(table[0, 0] - expected[0, 0])) * is_significant

    @cache
    def is_unpruned(x, y):
        general = (part for part in iter_subsets(x, 0, len(x) - 1) if is_unpruned(part, y))
        return all(direction(x, y, part) > 0 for part in general)

    def sets_direction(x, y):
        splits = ({direction(frozenset([i]), y), direction(x - {i}, y)} for i in x)
        return (
            x and is_unpruned(x, y) and (len(x) == 1 or all(s not in ({1}, {0, 1}) for s in splits))
        )

    return select_class_rules(data, then, min_count, sets_direction)


@register_reference("emerging")
def emerging(data, then, min_count, min_growth=None):
    def growth(x, y):
        without = Fraction(data.count(x) - data.count(x | y), data.size - data.count(y))
        return Fraction(data.count(x | y), data.count(y)) / without if without else math.inf

    def passes(x, y):
        threshold = to_fraction(min_growth) if min_growth else math.inf
        return is_minimal(x, lambda part: growth(part, y) >= threshold)

    return select_class_rules(data, then, min_count, passes, growth=growth)


@register_reference("minority-rules")
def minority_rules(data, within, then, min_support, min_rule_count, min_confidence):
    keys = [sort_items(item for item in row if item.field in within) for row in data.rows]
    sizes = Counter(key for key in keys if len(key) == len(within))
    results = {}
    for group in (group for group, size in sizes.items() if size < max(sizes.values())):
        rows = [row - set(group) for row, key in zip(data.rows, keys, strict=True) if key == group]
        threshold = max(min_rule_count, to_fraction(min_support) * len(rows))
        group_rules = confident_rules(
            ReferenceData(rows, data.max_size), then, threshold, min_confidence
        )
        results |= {
            (*key, group): rule | {"out_of": len(rows)} for key, rule in group_rules.items()
        }
    return results


@register_reference("segments")
def segments(data, then, min_count, min_confidence):
    results = {}
    for y, _ in class_rules(data, then, min_count):
        rest = data
        while candidates := select_class_rules(
            rest,
            str(*y),
            min_count,
            lambda x, y, data=rest: is_minimal(
                x, lambda s: data.confidence(s, y) > to_fraction(min_confidence)
            ),
        ):
            ranks = ((-r["count"], r["if_count"], len(k[0]), k) for k, r in candidates.items())
            key = min(ranks)[-1]
            rest = ReferenceData(
                [row for row in rest.rows if not set(key[0]) <= row], data.max_size
            )
            results[key] = candidates[key] | {"recall": 1 - rest.count(y) / data.count(y)}
    return results


@register_reference("infrequent-rules")
def infrequent_rules(data, min_confidence, min_leverage, **support_range):
    def passes(x, y, rule):
        usual = Fraction(data.count(y), data.size)
        leverage = Fraction(rule["count"], data.size) - Fraction(data.count(x), data.size) * usual
        if rule["lift"] <= 1 or abs(leverage) < to_fraction(min_leverage):
            return False
        return (rule["confidence"] - usual) / (1 - usual) >= to_fraction(min_confidence)

    results = data.generate_rules(perfectly_rare(data, **support_range), 0)
    return {key: rule for x, y, key, rule in iter_rule_sides(results) if passes(x, y, rule)}


@register_reference("quantity-rules")
def quantity_rules(data, basket_field, item_field, quantity_field, **parameters):
    orders = {}
    for line in ({item.field: item.value for item in row} for row in data.rows):
        if line.keys() >= {basket_field, item_field, quantity_field}:
            item = Item(line[item_field], line[quantity_field])
            orders[line[basket_field]] = orders.get(line[basket_field], EMPTY_ITEMSET) | {item}
    return infrequent_rules(ReferenceData(list(orders.values()), data.max_size), **parameters)


@register_reference("cluster-rules")
def cluster_rules(data, clusters, rare_below, min_rule_count, **parameters):
    centroids = []
    rest = ReferenceData(data.rows, 3)
    results = {}
    while len(centroids) < clusters and (
        common := [x for x in rest.itemsets if 2 * clusters * rest.count(x) >= data.size]
    ):
        ranks = ((-rest.count(x) * len(x), -rest.count(x), len(x), sort_items(x)) for x in common)
        centroids.append(frozenset(min(ranks)[-1]))
        rest = ReferenceData([row for row in rest.rows if not centroids[-1] <= row], 3)
    nearest = [
        max(centroids, key=lambda c: Fraction(len(c & row), len(c | row))) for row in data.rows
    ]
    for centroid in set(nearest):
        rows = [
            row for row, assigned in zip(data.rows, nearest, strict=True) if assigned == centroid
        ]
        support_range = {
            "min_count": min_rule_count,
            "rare_below": Fraction(rare_below * len(rows), data.size),
        }
        for x, y, key, rule in iter_rule_sides(
            sporadic_rules(ReferenceData(rows, data.max_size), **support_range, **parameters)
        ):
            results[*key, sort_items(centroid)] = rule | {
                "absolute": all(data.count_item(item) < rare_below for item in x | y),
                "rarity": mean(-math.log(data.count_item(item) / data.size) for item in x | y),
            }
    return results


@register_reference("anomalous-rules")
def anomalous_rules(data, min_count, min_confidence, min_rule_count):
    results = {}
    threshold = to_fraction(min_confidence)
    for x, y, _, _ in iter_rule_sides(rules(data, min_count, min_confidence, max_then=1)):
        for a in (frozenset([item]) for item in data.items if item not in x):
            count = data.count(x | a) - data.count(x | y | a)
            out_of = data.count(x) - data.count(x | y)
            exclusion = 1 - data.confidence(x | y, a)
            field = min(y).field
            if (
                field != "item"
                and a | y == {i for i in data.items if i.field == field}
                and not data.count(a | y)
            ):
                continue
            if count >= max(min_rule_count, threshold * out_of) and exclusion >= threshold:
                measures = {"confidence": count / out_of, "exclusion": exclusion}
                results[sort_items(x), sort_items(a), sort_items(y)] = {"count": count} | measures
    return results


@register_reference("symmetric-rules")
def symmetric_rules(data, min_count, min_confidence):
    results = rules(data, min_count, min_confidence)
    return {
        key: rule | {"cosine": data.count(x | y) / math.sqrt(data.count(x) * data.count(y))}
        for x, y, key, rule in iter_rule_sides(results)
        if key[::-1] in results and key[0] < key[1]
    }


@register_reference("contrast-rules")
def contrast_rules(data, min_count, min_confidence):
    results = {}
    for pair in symmetric_rules(data, min_count, min_confidence):
        for (x, y), signs in product((pair, pair[::-1]), product((False, True), repeat=2)):
            covered = [row for row in data.rows if (set(x) <= row) != signs[0]]
            count = sum((set(y) <= row) != signs[1] for row in covered)
            if 0 < count < min_count and count >= to_fraction(min_confidence) * len(covered):
                results[x, y, *signs] = {"count": count, "confidence": count / len(covered)}
    return results


@register_reference("meaningful-rules")
def meaningful_rules(data, min_count, min_confidence, uninformative, least_meaning, tolerance):
    grades = ["strongly-meaningless", "weakly-meaningless", "partially-meaningful", "meaningful"]
    marked = {item for item in data.items if any(matches_selector(item, s) for s in uninformative)}

    def grade(x, y):
        return [x | y <= marked, x <= marked or y <= marked, bool((x | y) & marked), True].index(1)

    results = iter_rule_sides(rules(data, min_count, min_confidence))
    retained = [entry for entry in results if grade(*entry[:2]) >= grades.index(least_meaning)]
    return {
        key: rule | {"meaning": grades[grade(x, y)]}
        for x, y, key, rule in retained
        if not any(
            x <= left
            and y <= right
            and other_key != key
            and other["confidence"] >= rule["confidence"] - to_fraction(tolerance)
            for left, right, other_key, other in retained
        )
    }
