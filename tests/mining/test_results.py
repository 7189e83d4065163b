"""What all methods share: limits, streaming, exact thresholds, records and data frames."""

import pickle
from itertools import islice

import pytest

from streamrare import LimitError, mine
from streamrare.mining.registry import METHODS
from streamrare.mining.search.measures import ITEMSET_MEASURES, RULE_MEASURES
from tests import reference, streams
from tests.mining.test_definitions import CHOICES
from tests.mining.test_examples import GROCER, build_baskets, mine_by_label

WIDE = [list(range(60))] * 5


@pytest.mark.parametrize("name", CHOICES)
@pytest.mark.parametrize("events", [[], [[]], [["a"]], [{"shop": "s1", "size": "x"}] * 3])
def test_empty_or_tiny_window_raises_no_error(name, events):
    options = {key: values[-1] for key, values in CHOICES[name].items() if values[-1] is not None}
    if name != "negative-binomial" or not any(events):
        assert all(record.identity and str(record) for record in mine(name, events, **options))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("frequent", {}),
        ("rare", {"rare_below": 2}),
        ("correlated-rare", {"rare_below": 9, "min_bond": 1}),
        ("percentile", {"percentile": 50}),
        ("rules", {"max_size": 2}),
        ("confident-rules", {"then": "0"}),
        ("direction-setting", {"then": "0"}),
    ],
)
def test_a_search_stops_at_its_limit_with_advice(method, options):
    with pytest.raises(LimitError, match=r"limit of 2,000 .* raise min_count"):
        mine(method, WIDE, limit=2000, **options)


def test_too_many_pairs_for_holes_are_refused_before_any_is_counted(monkeypatch):
    monkeypatch.setattr("streamrare.mining.search.bitmaps._count_intersections", None)
    with pytest.raises(LimitError, match="filter items with only"):
        mine("holes", [[n] for n in range(4000)])


def test_lazy_search_yields_results_before_it_finishes():
    assert len(list(islice(mine("frequent", WIDE, lazy=True, limit=10**15), 50_000))) == 50_000


def test_no_itemset_is_lost_between_output_batches():
    rows = [list(range(17))] * 2 + [[n] for n in range(20, 40)]
    results = mine("frequent", rows, min_count=2)
    assert len({pattern.items for pattern in results}) == len(results) == 2**17 - 1


def test_levels_joined_in_chunks_are_complete(monkeypatch):
    monkeypatch.setattr("streamrare.mining.search.levelwise.JOIN_BATCH_SIZE", 3)
    rows = streams.generate_baskets(1, 200)
    expected = reference.find_frequent(list(map(reference.to_itemset, rows)), 4, 9)
    assert (
        reference.to_count_map(mine("percentile", rows, percentile=1e-9, min_count=4)) == expected
    )


def test_bitmaps_that_would_not_fit_are_refused(monkeypatch):
    monkeypatch.setattr("streamrare.mining.search.bitmaps.MAX_BITMAP_BYTES", 16)
    with pytest.raises(LimitError, match="use a smaller window"):
        mine("frequent", GROCER, measures=["bond"])


@pytest.mark.parametrize(
    ("ratio", "is_reached"), [(0.28, True), (0.28000000000000003 + 1e-16, False)]
)
def test_a_ratio_is_compared_exactly(ratio, is_reached):
    data = build_baskets(xy=7, x=18)
    assert ("xy" in mine_by_label("frequent", data, min_support=ratio)) == is_reached
    assert ("x>y" in mine_by_label("rules", data, min_confidence=ratio)) == is_reached
    assert ("xy" in mine_by_label("hypercliques", data, min_affinity=ratio)) == is_reached
    assert ("xy" in mine_by_label("similar-pairs", data, min_bond=ratio)) == is_reached


def test_results_are_bounded_and_ranked_by_any_measure():
    options = {"min_count": 2, "min_confidence": 0.6, "at_most": {"confidence": 0.75}}
    results = mine_by_label("rules", at_least={"lift": 1}, rank_by="p_value", top=3, **options)
    assert list(results) == ["o>c", "o>cp", "op>c"]


def test_every_listed_measure_can_be_computed():
    measure_names = METHODS["rules"].list_measures()
    assert set(measure_names) == {
        "count",
        "if_count",
        "then_count",
        *ITEMSET_MEASURES,
        *RULE_MEASURES,
    }
    assert all(
        hasattr(rule, name)
        for rule in mine("rules", GROCER, measures=measure_names)
        for name in measure_names
    )


def test_records_survive_pickling():
    results = mine("correlated-rare", GROCER, rare_below=3, min_bond=0.6, rules=0.5)
    results += mine("hypercliques", GROCER, min_affinity=0.6)
    assert pickle.loads(pickle.dumps(results)) == results


def test_a_frame_of_itemsets_has_mlxtends_columns():
    frame = mine("frequent", GROCER, min_count=3, frame=True)
    assert list(frame) == ["support", "itemsets", "count"]
    supports = dict(zip(frame["itemsets"], frame["support"], strict=True))
    assert supports == {frozenset("p"): 1} | dict.fromkeys(
        map(frozenset, ("l", "o", "lp", "op")), 0.75
    )


@pytest.mark.parametrize("method", ["rules", "rare-rules"])
def test_a_frame_of_rules_has_mlxtends_columns(method):
    events = [{"a": "x", "b": "y"}] * 9 + [{"a": "x"}] + [{"b": "y"}] * 3 + [{"a": "z"}] * 187
    frame = mine(method, events, frame=True, min_count={"rules": 9, "rare-rules": 20}[method])
    [row] = frame.to_dict("records")
    assert list(row.items())[:2] == [("antecedents", {"a=x"}), ("consequents", {"b=y"})]
    assert list(row)[2:7] == [
        "antecedent support",
        "consequent support",
        "support",
        "confidence",
        "lift",
    ]
    assert list(row.values())[2:7] == pytest.approx([0.05, 0.06, 0.045, 0.9, 15])


@pytest.mark.parametrize("method", ["frequent", "rules"])
def test_a_frame_has_the_same_rows_whether_or_not_they_are_ranked(method):
    events = [{"shop": shop, "sold": basket} for shop in "ab" for basket in GROCER]
    options = {"min_count": 2, "group_by": "shop", "measures": ["bond"], "frame": True}
    plain = mine(method, events, **options)
    ranked = mine(method, events, rank_by="count", **options)
    assert list(plain) == list(ranked)
    assert set(plain["group"]) == {"a", "b"}
    assert set(plain.itertuples(index=False)) == set(ranked.itertuples(index=False))


def test_a_field_that_no_group_has_is_logged_once(caplog):
    events = [{"shop": "a", "size": "x"}, {"shop": "b", "colour": "red"}]
    mine("frequent", events, group_by="shop", only=["size", "color"])
    assert caplog.messages == ["only: no event has 'color'; did you mean 'colour'?"]


def test_an_empty_frame_still_has_its_columns():
    assert {"itemsets", "lift"} <= set(mine("rules", [], frame=True))
