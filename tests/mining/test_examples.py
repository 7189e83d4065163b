"""Check each method on a small worked example."""

import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from streamrare import LimitError, mine
from streamrare.mining.search.significance import is_significant
from streamrare.mining.stages.negative_binomial import NegativeBinomialModel, fit_negative_binomial

GROCER = [list(basket) for basket in ("plbo", "pl", "poc", "ploc")]
WEIGHTS = {"p": 0.1, "l": 0.4, "o": 0.5, "c": 0.9, "b": 0.8}
ALL_ITEMSETS = "b c l o p bl bo bp cl co cp lo lp op blo blp bop clo clp cop lop blop clop"


def format_record(record):
    sides = (side for side in record.identity if isinstance(side, tuple))
    return ">".join("".join(item.value for item in side) for side in sides)


def mine_by_label(method, data=GROCER, **options):
    return {format_record(record): record for record in mine(method, data, **options)}


def build_baskets(**counts):
    """Return `counts[word]` baskets of each word's letters. `_` is the empty basket."""
    return [list(word.strip("_")) for word, count in counts.items() for _ in range(count)]


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("frequent", {"min_count": 2}, "c l o p co cp lo lp op cop lop"),
        ("maximal-frequent", {"min_count": 2}, "cop lop"),
        ("generators", {"min_count": 2}, "c l o lo"),
        ("minimal-rare", {"min_count": 2}, "b cl"),
        ("minimal-rare", {"min_count": 1, "include_absent": True}, "bc"),
        ("minimal-rare-rules", {"min_count": 2, "min_rule_count": 1}, "b>lop cl>op"),
        ("minimal-rare-rules", {"min_count": 2}, ""),
        ("rare", {"rare_below": 2}, "b bl bo bp cl blo blp bop clo clp blop clop"),
        ("perfectly-rare", {"min_count": 1, "rare_below": 2}, "b"),
        ("perfectly-rare", {"min_count": 2, "rare_below": 4}, "c l o co lo"),
        ("with-rare-item", {"min_count": 2, "rare_below": 3}, "c co cp cop"),
        ("sporadic-rules", {"min_count": 2, "rare_below": 4}, "c>o"),
        ("top-rules", {"min_count": 2, "rare_below": 3, "top": 2}, "c>o cp>o"),
        ("multi-support", {"beta": 0.75, "min_count": 1}, ALL_ITEMSETS),
        ("support-difference", {"difference": 1, "min_count": 1}, ALL_ITEMSETS),
        ("support-difference", {"difference": 1, "combine": "max"}, "b c l o p co lo lp op"),
        ("semi-apriori", {"beta": 0.75}, "b c l o p co lo lp op"),
        ("max-constraint", {"item_counts": {"l": 2, "o": 2, "p": 3}}, "b c l o p co lo lp op"),
        ("percentile", {"percentile": 40, "max_size": 2}, "c l o p co cp lo lp op"),
        ("length-support", {"counts_by_size": [4, 3, 2, 1]}, "p lp op cop lop blop clop"),
        ("confident-rules", {"then": "c", "min_confidence": 0.6}, "o>c op>c"),
        ("minimal-rules", {"then": "c", "min_confidence": 0.6}, "o>c"),
        ("minimal-rules", {"then": "c", "min_confidence": 0.5}, ">c"),
        ("emerging", {"then": "o"}, "b>o c>o"),
        ("emerging", {"then": "item!=c"}, "b>c"),
        ("frequent", {"min_count": 2, "only": ["c", "o", "p"], "without": ["p"]}, "c o co"),
        ("frequent", {"min_count": 3, "rules": 0.8}, "l>p o>p"),
    ],
)
def test_results_on_the_grocer_example(method, options, expected):
    assert sorted(mine_by_label(method, **options)) == sorted(expected.split())


@pytest.mark.parametrize(
    ("method", "options", "measure", "expected"),
    [
        (
            "correlated-rare",
            {"rare_below": 3, "min_bond": 0.6},
            "bond",
            {"b": 1, "c": 1, "co": 2 / 3},
        ),
        ("similar-pairs", {"min_bond": 0.6}, "bond", {"co": 2 / 3, "lp": 3 / 4, "op": 3 / 4}),
        (
            "hypercliques",
            {"min_affinity": 0.6},
            "affinity",
            {"co": 2 / 3, "lo": 2 / 3, "lp": 3 / 4, "op": 3 / 4},
        ),
        (
            "dense-miner",
            {"then": "c", "min_count": 1, "min_confidence": 0},
            "improvement",
            {"o>c": 1 / 6},
        ),
        (
            "valency",
            {"min_score": 0.1, "max_size": 1},
            "weight",
            {"b": 0.946, "o": 0.870, "c": 0.832, "l": 0.784, "p": 0.767},
        ),
        (
            "extended-valency",
            {"min_score": 0.1, "max_size": 1},
            "weight",
            {"b": 0.492, "c": 0.492, "l": 0.466, "o": 0.467, "p": 0.467},
        ),
    ],
)
def test_measures_on_the_grocer_example(method, options, measure, expected):
    results = {
        name: getattr(record, measure) for name, record in mine_by_label(method, **options).items()
    }
    assert results == approx(expected, abs=5e-4)


def test_relative_support_is_over_the_rarest_item():
    results = mine_by_label("relative-support", rare_below=5, min_relative_support=0.5)
    assert [results[x].relative_support for x in ("co", "lo", "cl", "blo")] == [1, 2 / 3, 1 / 2, 1]


def test_weights_of_events_and_sums_of_weights():
    assert mine_by_label("weighted", weights=WEIGHTS)["c"].weighted_support == approx(
        0.582, abs=5e-4
    )
    results = mine_by_label("weight-sum", weights=WEIGHTS, min_score=0.1)
    assert (results["p"].score, results["cp"].score) == approx((0.1, 0.5))


def test_all_components_together_hold_all_the_variance():
    results = mine_by_label("valency-rules", min_score=0.1, components=5)
    assert results["c>o"].pca == approx((1 / 4 + 3 / 16) / (1 / 4 + 3 * 3 / 16))


@pytest.mark.parametrize(
    ("events", "left_count", "right_count", "minabssup"),
    [(1000, 250, 250, 81), (1000, 500, 500, 274), (10_000, 50, 1000, 12), (1000, 5, 5, 1)],
)
def test_minabssup(events, left_count, right_count, minabssup):
    counts = np.array([[minabssup, minabssup + 1], [left_count] * 2, [right_count] * 2])
    assert is_significant(*counts, events, 0.001).tolist() == [False, True]


def test_common_items_that_are_rare_together_imply_a_rare_one():
    data = build_baskets(aby=8, a=100, b=100, _=800)
    assert list(mine_by_label("imperfectly-sporadic-rules", data, rare_below=20)) == ["ab>y"]


@pytest.mark.parametrize(("word", "min_count"), [("yz", 4), ("xyz", 2), ("y", 5), ("x", 9)])
def test_the_lowest_constraint_that_applies_wins(word, min_count):
    options = {"constraints": {"x,z": 0.2, "z": 0.4, "y": 0.5}, "min_support": 0.9}
    for count in (min_count - 1, min_count):
        results = mine_by_label(
            "adaptive-support", build_baskets(**{word: count}, _=10 - count), **options
        )
        assert (word in results) == (count == min_count)


def test_the_precision_of_a_negative_binomial_threshold():
    assert NegativeBinomialModel(shape=1, scale=0.5, item_count=100).estimate_precision(
        8, 2
    ) == approx(0.9924, abs=5e-5)


def test_fit_estimates_the_number_of_unseen_items():
    counts = np.random.default_rng(0).negative_binomial(1, 1 / 6, 20_000)
    assert fit_negative_binomial(counts[counts > 0]) == approx((1, 5, 20_000), rel=0.35)


def test_underdispersed_counts_are_rejected():
    with pytest.raises(LimitError, match="vary more than their mean"):
        mine("negative-binomial", [["a", "b", "c"]] * 9)


def test_a_support_is_reliable_from_seventeen_events_in_ten_thousand():
    assert list(mine_by_label("reliable", build_baskets(a=16, b=17, _=9967), max_error=1)) == ["b"]


def test_fuzzy_support_and_confidence():
    events = [{"x": 0.5, "y": 1}, {"x": 1, "y": 0.4}]
    options = {
        "peaks": {"x": [0, 1], "y": [0, 1]},
        "weights": {"x": 0.8, "y": 0.5},
        "min_support": 0.17,
    }
    [both] = [p for p in mine("fuzzy", events, **options) if len(p.items) == 2]
    [rule] = [
        r
        for r in mine("fuzzy-rules", events, min_confidence=0.3, **options)
        if r.items[0].field == "x"
    ]
    assert (both.weighted_support, rule.weighted_confidence) == approx((0.18, 0.3))


def test_a_rule_that_its_parts_predict_sets_no_direction():
    predicted = build_baskets(aby=40, ay=20, a=20, by=20, b=20, y=10, _=90)
    assert sorted(mine_by_label("direction-setting", predicted, then="y")) == ["a>y", "b>y"]
    unexplained = build_baskets(aby=30, a=30, b=30, y=30)
    assert list(mine_by_label("direction-setting", unexplained, then="y")) == ["ab>y"]


def test_a_rule_within_a_minority():
    rows = build_baskets(xc=30, x=10, c=20, _=140)
    events = [{"g": "m", "item": row} for row in rows] + [{"g": "most"}] * 9800
    options = {"within": ["g"], "then": "c", "min_confidence": 0.7, "measures": ["support"]}
    rule = mine_by_label("minority-rules", events, **options)["x>c>m"]
    assert (rule.support, rule.confidence, rule.lift, rule.out_of) == (0.15, 0.75, 3, 200)


def test_each_segment_is_mined_from_the_uncovered_events():
    results = mine("segments", build_baskets(ay=9, aby=3, a=8, by=6, b=5, y=2, _=60), then="y")
    assert [(format_record(r), r.count, r.if_count, r.recall) for r in results] == [
        ("a>y", 12, 20, 0.6),
        ("b>y", 6, 11, 0.9),
    ]


def test_a_rule_among_infrequent_items_and_among_their_quantities():
    rows = build_baskets(xy=8, x=2, y=4, z=986)
    options = {"rare_below": 20, "min_confidence": 0.7}
    [rule] = mine("infrequent-rules", rows, **options)
    assert (rule.lift, rule.leverage, rule.certainty) == approx((66.7, 0.00788, 0.798), rel=1e-3)
    lines = [{"id": n, "sku": sku, "n": len(row)} for n, row in enumerate(rows) for sku in row]
    fields = {"basket_field": "id", "item_field": "sku", "quantity_field": "n"}
    results = mine("quantity-rules", lines, exact_values=True, **fields, **options)
    assert sorted((*map(str, r.items), r.count, r.lift) for r in results) == [
        ("x=2", "y=2", 8, 125),
        ("y=2", "x=2", 8, 125),
    ]


def test_a_rule_that_is_rare_in_its_cluster_need_not_be_rare_overall():
    data = build_baskets(abc=90, abcxy=5, abcpq=5, defx=50, defy=50)
    results = mine_by_label("cluster-rules", data, clusters=2, rare_below=20)
    assert {name: rule.absolute for name, rule in results.items()} == {
        "p>q>abc": True,
        "q>p>abc": True,
        "x>y>abc": False,
        "y>x>abc": False,
    }


def test_holes_in_integers_reals_and_taxonomies():
    assert list(mine_by_label("holes", [{"x": x} for x in (1, 2, 6, 7)], ordered=["x"])) == [
        "<=5>=3"
    ]
    assert list(mine_by_label("holes", [{"x": x} for x in (0.5, 4)], ordered=["x"])) == ["<4>0.5"]
    kinds = {"a": "A", "b": "A", "c": "C", "d": "C"}
    assert list(mine_by_label("holes", build_baskets(ab=1, cd=1), parents=kinds)) == ["AC"]


def test_an_anomaly_of_a_rule():
    data = build_baskets(xy=88, xya=2, xa=9, x=1)
    rule = mine_by_label("anomalous-rules", data, min_count=50)["x>a>y"]
    assert (rule.usual_confidence, rule.confidence, rule.exclusion) == approx((0.9, 0.9, 88 / 90))
    assert "item=x, without item=y → item=a" in str(rule)


def test_the_other_of_two_values_is_no_anomaly():
    loans = [{"job": "clerk", "repaid": "yes"}] * 90 + [{"job": "clerk", "repaid": "no"}] * 10
    assert mine("anomalous-rules", loans, min_count=50) == []
    [rule] = mine("anomalous-rules", [*loans, {"job": "cook", "repaid": "late"}], min_count=50)
    assert "job=clerk, without repaid=yes → repaid=no" in str(rule)


def test_a_symmetric_rule_and_its_contrast():
    data = build_baskets(xy=88, x=2, y=2, _=8)
    options = {"min_count": 50, "min_confidence": 0.8}
    [rule] = mine("symmetric-rules", data, **options)
    assert (rule.lift, rule.cosine) == approx((1.086, 0.978), abs=5e-4)
    rule = mine_by_label("contrast-rules", data, measures=["support"], **options)["x>y"]
    assert (rule.support, rule.confidence) == (0.08, 0.8)
    assert "not item=x → not item=y" in str(rule)


def test_support_while_an_item_was_available():
    events = [{"t": 1_800_000_000 + n, "item": ["a"] * (1000 < n < 1006)} for n in range(5000)]
    period = {"a": "2027-01-15T08:15:00Z/2027-01-15T08:23:20Z"}
    options = {"time_field": "t", "min_adjusted_support": 0.01}
    [declared] = mine("adjusted-support", events, available=period, **options)
    assert (declared.available, declared.adjusted_support) == (500, 0.01)


def test_unseen_values():
    [coverage] = mine("unseen", build_baskets(abcd=1, ef=2, _=1))
    assert (coverage.distinct, coverage.unseen, coverage.missing) == (6, 4, 0.25)
    assert mine("unseen", build_baskets(abcd=1))[0].unseen == 6


def test_rules_are_graded_and_subsumed_rules_are_dropped():
    options = {"least_meaning": "strongly-meaningless", "uninformative": ["u", "v"]}
    results = mine_by_label("meaningful-rules", build_baskets(uv=5, abu=5, cd=5), **options)
    assert {name: rule.meaning for name, rule in results.items()} == {
        "v>u": "strongly-meaningless",
        "ab>u": "weakly-meaningless",
        **dict.fromkeys(("a>bu", "b>au", "au>b", "bu>a"), "partially-meaningful"),
        **dict.fromkeys(("c>d", "d>c"), "meaningful"),
    }


def test_standard_rule_measures():
    expected = {
        "support": 0.3,
        "leverage": 0.1,
        "conviction": 2,
        "certainty": 0.5,
        "cosine": 30 / math.sqrt(40 * 50),
        "jaccard": 0.5,
        "kulczynski": 0.675,
        "zhang": 5 / 9,
        "odds_ratio": 6,
        "chi_squared": 50 / 3,
        "p_value": sum(math.comb(40, k) * math.comb(60, 50 - k) for k in range(30, 41))
        / math.comb(100, 50),
    }
    data = build_baskets(xy=30, x=10, y=20, _=40)
    [rule] = mine("rules", data, min_confidence=0.7, measures=list(expected))
    assert {name: getattr(rule, name) for name in expected} == approx(expected)


def test_one_value_of_a_field_is_no_condition_for_the_absence_of_another():
    events = [{"late": "yes", "home": "rent"}, {"late": "no", "home": "own"}] * 2
    [rule] = mine("emerging", events, then="late!=yes")
    assert "home=own → not late=yes" in str(rule)
