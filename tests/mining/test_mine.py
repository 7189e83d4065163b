import pytest

from streamrare import ConfigError, LimitError, Monitor, mine
from tests import reference, streams
from tests.reference import to_count_map

GROCER = [list(basket) for basket in ("plbo", "pl", "poc", "ploc")]


def to_counts_by_label(patterns):
    return {"".join(item.value for item in p.items): p.count for p in patterns}


def test_the_worked_example():
    assert len(mine("frequent", GROCER, min_count=2)) == 11
    assert to_counts_by_label(mine("maximal-frequent", GROCER, min_count=2)) == {"cop": 2, "lop": 2}
    assert to_counts_by_label(mine("minimal-rare", GROCER, min_count=2)) == {"b": 1, "cl": 1}


def test_the_measures_of_a_dependency():
    events = [{"x": x, "y": y} for x, y in ["au"] * 9 + ["av"] + ["bv"] * 10]
    [dependency] = [
        d for d in mine("dependencies", events, min_strength=0.5) if d.then_field == "y"
    ]
    assert (dependency.pdep, dependency.mu, dependency.g3) == pytest.approx(
        (0.91, 0.8081, 0.05), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(8))
def test_itemsets_of_any_size_in_exactly_the_last_events(seed):
    baskets = streams.generate_baskets(seed, 457)
    min_count = 3 + 4 * seed
    rows = list(map(reference.to_itemset, baskets[-123:]))

    def mine_counts(method):
        return to_count_map(mine(method, baskets, window=123, slide=50, min_count=min_count))

    assert mine_counts("frequent") == reference.find_frequent(rows, min_count, 9)
    assert mine_counts("maximal-frequent") == reference.find_maximal_frequent(rows, min_count)
    assert mine_counts("minimal-rare") == reference.find_minimal_rare(rows, min_count, 9)


@pytest.mark.parametrize(
    "method", ["frequent", "maximal-frequent", "minimal-rare", "dependencies", "rare-rules"]
)
def test_no_events_give_no_patterns(method):
    assert mine(method, []) == []


def test_a_search_that_would_explode_stops_with_advice():
    with pytest.raises(LimitError, match="raise min_count"):
        mine("frequent", [list(range(500))] * 3, min_count=2, limit=1000)


def test_unknown_method_suggests_a_close_match():
    with pytest.raises(ConfigError, match="did you mean 'frequent'"):
        mine("frequnt", GROCER)


def test_data_as_the_first_argument_is_rejected():
    with pytest.raises(ConfigError, match="must be the method name, not a list"):
        mine(GROCER, "frequent")


def test_max_size_above_the_determinant_limit_logs_a_warning(caplog):
    Monitor().dependencies()
    assert not caplog.messages
    mine("dependencies", GROCER, max_size=3)
    assert caplog.messages == ["max_size: determinants have at most two fields, not 3"]
