"""After any inserts, retractions and slides, a monitor's results equal a brute-force recount."""

import random
from itertools import chain

import pytest

from streamrare import Monitor
from tests import reference, streams
from tests.reference import to_count_map


def iter_checkpoints(seed):
    """Yield (monitor, reference rows, minimum frequent count) after each random-sized batch."""
    rng = random.Random(seed)
    window, slide = rng.choice([(None, 50), (60, 1), (120, 7), (200, 40), (300, 300)])
    key = rng.choice([None, None, "id"])
    threshold = rng.choice([{"min_count": rng.randint(1, 25)}, {"min_support": 0.07}])
    monitor = Monitor(
        window=window or "all",
        slide=slide,
        key=key,
        max_size=rng.randint(2, 4),
        min_strength=0.8,
        min_rule_count=2,
        max_p_value=0.01,
        exact_values=True,
        **threshold,
    )
    events = streams.generate_drifting_events(
        seed, 900, deletes=rng.choice([0, 0.3]), keys=150 if key else 0
    )
    if seed % 5 == 4:
        events = streams.generate_baskets(seed, 900)
    expected = reference.ReferenceWindow(window, slide, key)
    for batch in streams.split_randomly(events, seed, 200):
        monitor.update(batch)
        expected.update(batch)
        yield monitor, expected.rows, monitor.settings.compute_min_count(len(expected.rows))


def to_measure_map(dependencies):
    return {(d.if_fields, d.then_field): (d.pdep, d.mu, d.g3, d.count) for d in dependencies}


def approximate_values(mapping, **tolerances):
    return {key: pytest.approx(values, **tolerances) for key, values in mapping.items()}


@pytest.mark.parametrize("seed", range(30))
def test_frequent_itemsets_and_border_match_the_reference(seed):
    for monitor, rows, min_count in iter_checkpoints(seed):
        max_size = monitor.settings.max_size
        assert monitor.summary().in_window == len(rows)
        assert to_count_map(monitor.frequent()) == reference.find_frequent(
            rows, min_count, max_size
        )
        assert to_count_map(monitor.border()) == reference.find_minimal_rare(
            rows, min_count, max_size
        )
        if min_count > 5:
            expected = reference.find_minimal_rare(rows, min_count, max_size, include_absent=True)
            assert to_count_map(monitor.border(include_absent=True)) == expected


@pytest.mark.parametrize("seed", range(10))
def test_maximal_frequent_itemsets_match_the_reference(seed):
    for monitor, rows, min_count in iter_checkpoints(seed):
        assert to_count_map(monitor.maximal_frequent()) == reference.find_maximal_frequent(
            rows, min_count
        )


def test_screened_and_counted_dependencies_match_the_reference():
    determinant_sizes = set()
    for monitor, rows, _ in chain.from_iterable(map(iter_checkpoints, range(14))):
        expected = reference.find_dependencies(rows, 0.8)
        assert to_measure_map(monitor.dependencies()) == approximate_values(expected, abs=1e-7)
        counted = to_measure_map(monitor.dependencies(screen=False))
        for (determinant, dependent), measures in counted.items():
            expected_measures = reference.measure_dependency(rows, determinant, dependent)
            assert measures == pytest.approx(expected_measures, abs=1e-7)
            determinant_sizes.add(len(determinant))
    assert determinant_sizes == {1, 2}


def test_dependencies_of_sparse_fields_match_the_reference():
    rng, events = random.Random(0), []
    for _ in range(6000):
        record_type, host, user = rng.choice("abc"), rng.randrange(12), rng.randrange(5)
        zone = host % 4 if rng.random() > 0.01 else 9
        values = {"zone": zone, "seat": (host + user) % 7, "noise": rng.randrange(3)}
        sparse_fields = {f"{record_type}_{field}": value for field, value in values.items()}
        events.append({"host": host, "user": user} | sparse_fields)
    monitor = Monitor(exact_values=True, min_strength=0.8)
    monitor.learn(events)
    expected = reference.find_dependencies(list(map(reference.to_itemset, events)), 0.8)
    assert {(("host",), "a_zone"), (("host", "user"), "c_seat")} <= expected.keys()
    assert to_measure_map(monitor.dependencies()) == approximate_values(expected, abs=1e-7)


def test_a_constant_item_enters_the_border_once_an_event_lacks_it():
    events = [{"site": "old" if seq < 1000 else "new", "kind": seq % 3} for seq in range(1500)]
    monitor = Monitor(window=1000, slide=50, min_count=100, exact_values=True)
    for end in range(50, 1501, 50):
        monitor.learn(events[end - 50 : end])
        rows = list(map(reference.to_itemset, events[max(0, end - 1000) : end]))
        assert to_count_map(monitor.border()) == reference.find_minimal_rare(rows, 100, 3)


def test_rare_rules_match_the_reference():
    antecedent_sizes = set()
    for monitor, rows, min_frequent_count in chain.from_iterable(map(iter_checkpoints, range(12))):
        expected = reference.find_rare_rules(
            rows,
            min_frequent_count,
            monitor.settings.max_size,
            min_count=2,
            min_confidence=0.9,
            min_improvement=0.1,
            max_p_value=0.01,
        )
        actual = {}
        for rule in monitor.rules():
            measures = (rule.count, rule.confidence, rule.improvement, rule.p_value)
            actual[frozenset(rule.antecedent), *rule.consequent] = measures
        assert actual == approximate_values(expected)
        antecedent_sizes |= {len(antecedent) for antecedent, _ in actual}
    assert antecedent_sizes == {1, 2, 3}


def test_the_border_of_a_stationary_stream_is_maintained_without_a_search(monkeypatch):
    events = streams.generate_baskets(0, 200) * 20
    monitor = Monitor(window=1000, slide=100, min_count=50, exact_values=True)
    monitor.update(events[:2000])
    monkeypatch.setattr("streamrare.model.itemsets.trie_growth.expand_cells", None)
    monitor.update(events[2000:])
    rows = list(map(reference.to_itemset, events[-1000:]))
    assert to_count_map(monitor.border()) == reference.find_minimal_rare(rows, 50, 3)


def test_dependencies_are_discovered_and_dropped():
    rng, monitor = random.Random(0), Monitor(window=2000)

    def update_and_list_dependencies(compute_y):
        xs = (rng.randrange(20) for _ in range(4000))
        monitor.update({"x": f"x{x}", "y": f"y{compute_y(x)}"} for x in xs)
        return [(*d.if_fields, d.then_field) for d in monitor.dependencies(screen=False)]

    assert update_and_list_dependencies(lambda x: rng.randrange(5)) == []
    assert update_and_list_dependencies(lambda x: x % 5) == [("x", "y")]
    assert update_and_list_dependencies(lambda x: rng.randrange(5)) == []
    assert monitor.model.dependencies.tables.cells.used_count[0] == 0


def test_exceeding_the_cell_limit_lowers_the_live_size_and_logs_a_warning(monkeypatch, caplog):
    monkeypatch.setattr("streamrare.model.model.MAX_LIVE_CELLS", 5000)
    rng = random.Random(0)
    events = [{f"f{index}": rng.choice("ab") for index in range(20)} for _ in range(300)]
    monitor = Monitor(min_count=30)
    monitor.update(events)
    assert "patterns of up to 2 items" in caplog.text
    rows = list(map(reference.to_itemset, events))
    assert to_count_map(monitor.border()) == reference.find_minimal_rare(rows, 30, 3)
