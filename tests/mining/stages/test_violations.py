import csv
import gzip
import random
from pathlib import Path

import msgspec
import pytest

from streamrare.common.records import Batch, Retraction
from streamrare.config.parameters import MiningParameters
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.mining.pipeline import run_method
from streamrare.model.windowed_stream import WindowedStream

DIRTY_DIRECTORY = Path(__file__).parents[4] / "shared/data/dirty"


def mine_violations(events, **settings):
    stream = WindowedStream(parse_config(Settings, {"window": "all", **settings}))
    list(stream.process_batch(Batch(events)))
    stream.finish()
    return list(run_method("violations", stream, MiningParameters()))


def mine_corrections(events, **settings):
    return {
        (violation.seq, violation.field): violation.expected
        for violation in mine_violations(events, **settings)
    }


def generate_shop_events(count=1500, seed=0):
    """shop and phone determine each other and city; size and extras jointly determine price."""
    rng = random.Random(seed)
    events = []
    for _ in range(count):
        shop = rng.randrange(30)
        size = rng.randrange(3)
        extras = rng.randrange(3)
        location = {"shop": f"s{shop}", "phone": f"p{shop}", "city": f"c{shop % 6}"}
        events.append(location | {"size": size, "extras": extras, "price": f"${size + extras}"})
    return events


def corrupt_cells(events, field, seqs, value="typo"):
    """Overwrite `field` in the events `seqs`, and return the original values by (seq, field)."""
    expected = {(seq, field): events[seq][field] for seq in seqs if events[seq][field] != value}
    for seq in seqs:
        events[seq][field] = value
    return expected


@pytest.mark.parametrize(
    "events", [generate_shop_events(), [], [{}], [{"a": 1}] * 9, [["x", "y"], ["y"]] * 9]
)
def test_clean_data_has_no_violations(events):
    assert mine_violations(events) == []


def test_a_cell_that_breaks_several_dependencies_is_blamed_once():
    events = generate_shop_events()
    expected = corrupt_cells(events, "phone", [10, 700], "p29") | corrupt_cells(
        events, "city", [20, 900], "c5"
    )
    assert len(expected) > 2
    assert mine_corrections(events) == expected


def test_two_wrong_cells_of_one_event_are_both_found():
    events = generate_shop_events()
    expected = corrupt_cells(events, "city", [5]) | corrupt_cells(events, "price", [5])
    assert mine_corrections(events) == expected


def test_counts_equal_a_recount_of_the_final_window():
    events = generate_shop_events()
    corrupt_cells(events, "city", range(3, 1500, 97))
    corrupt_cells(events, "price", range(5, 1500, 131), "$0")
    for event in events[::9]:
        del event["city"]
    window, reported = events[-1000:], mine_violations(events, window=1000)
    assert {violation.field for violation in reported} >= {"city", "price"}
    assert [violation.seq for violation in reported] == sorted(
        violation.seq for violation in reported
    )
    for violation in reported:
        matching = [
            e for e in window if all(str(e.get(i.field)) == i.value for i in violation.given)
        ]
        values = [str(e[violation.usual.field]) for e in matching if violation.usual.field in e]
        recount = (
            values.count(violation.usual.value),
            values.count(violation.found.value),
            len(values),
        )
        assert (violation.usual_count, violation.count, violation.out_of) == recount
        assert violation.seq >= 500
        assert str(events[violation.seq][violation.field]) == violation.value


def test_max_size_limits_the_determinant():
    events = generate_shop_events()
    expected = corrupt_cells(events, "price", [40])
    assert (mine_corrections(events), mine_corrections(events, max_size=1)) == (expected, {})


def test_min_strength_excludes_weaker_dependencies():
    events = generate_shop_events()
    expected = corrupt_cells(events, "city", range(0, 1500, 50))
    assert (mine_corrections(events), mine_corrections(events, min_strength=0.99)) == (expected, {})


def test_a_recurring_second_value_is_no_error_unless_declared():
    events = generate_shop_events()
    moved = [seq for seq, event in enumerate(events) if event["shop"] == "s0"][:10]
    expected = corrupt_cells(events, "city", moved, "c1")
    assert mine_corrections(events) == {}
    assert (
        mine_corrections(events, dependencies=[{"if": ["shop"], "then": "city"}], min_strength=1)
        == expected
    )


def test_a_declared_dependency_may_name_an_absent_field():
    assert (
        mine_violations(generate_shop_events(), dependencies=[{"if": ["shop"], "then": "owner"}])
        == []
    )


def test_typos_are_found_in_a_field_with_a_dominant_value():
    events = [
        event | {"state": "ak" if event["shop"] == "s0" else "al"}
        for event in generate_shop_events()
    ]
    expected = corrupt_cells(events, "state", range(0, 1500, 60), "xl")
    assert mine_corrections(events) == expected


def test_scattered_errors_are_found_even_where_groups_are_large():
    rng = random.Random(0)
    events = [{"kind": f"k{n % 4}", "code": f"c{n % 4}"} for n in range(8000)]
    seqs = rng.sample(range(8000), 80)
    for seq in seqs:
        events[seq]["code"] = f"c{(seq + rng.randrange(1, 4)) % 4}"
    assert sorted(violation.seq for violation in mine_violations(events)) == sorted(seqs)


def test_a_determinant_that_fits_none_of_its_dependents_is_the_wrong_cell():
    events = [{"sku": f"k{n % 20}", "aisle": n % 20 % 4, "vat": n % 20 % 5} for n in range(600)]
    events = [event | {"brand": f"b{n % 20 // 7}"} for n, event in enumerate(events)]
    events[100]["sku"] = "k19"
    assert mine_corrections(events, max_size=1) == {(100, "sku"): None}


def test_a_retracted_event_is_not_reported():
    events = generate_shop_events()
    expected = corrupt_cells(events, "city", [7])
    corrupt_cells(events, "city", [8], "other")
    assert mine_corrections([*events, Retraction(events[8])]) == expected


def test_a_violation_reads_as_a_sentence_and_as_json():
    events = [{"zip": f"z{n % 20}", "city": f"c{n % 5}"} for n in range(400)]
    events[21]["city"] = "c3"
    (violation,) = mine_violations(events)
    assert str(violation).strip() == (
        "21  city: zip=z1 has city=c1 in 19 of 20 events; this one has city=c3"
    )
    assert msgspec.json.decode(msgspec.json.encode(violation)) == {
        "seq": 21,
        "field": "city",
        "value": "c3",
        "expected": "c1",
        "if": [{"field": "zip", "value": "z1"}],
        "usual": {"field": "city", "value": "c1"},
        "found": {"field": "city", "value": "c3"},
        "usual_count": 19,
        "count": 1,
        "out_of": 20,
    }


@pytest.mark.skipif(not DIRTY_DIRECTORY.exists(), reason="needs the hospital table")
def test_most_errors_of_the_hospital_table_are_found():
    def read_rows(name):
        with gzip.open(DIRTY_DIRECTORY / f"hospital_{name}.csv.gz", "rt") as lines:
            return list(csv.reader(lines))

    (header, *dirty) = read_rows("dirty")
    (_, *clean) = read_rows("clean")
    events = [
        {k: violation for k, violation in zip(header, row, strict=True) if violation}
        for row in dirty
    ]
    erroneous = {
        (seq, name)
        for seq in range(len(dirty))
        for name, dirty_value, clean_value in zip(header, dirty[seq], clean[seq], strict=True)
        if dirty_value != clean_value
    }
    flagged = set(mine_corrections(events))
    assert 2 * len(flagged & erroneous) / (len(flagged) + len(erroneous)) >= 0.85
