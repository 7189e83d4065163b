import random
from bisect import bisect_right
from collections import Counter

import pytest

from streamrare import Monitor, mine
from streamrare.encoding.bins import format_bin_labels
from tests.streams import format_timestamp

rng = random.Random(0)
ZIPS = rng.sample(range(10_000, 99_999), 150)
FLIGHTS = rng.sample(range(1, 5000), 1500)

FIELDS = {
    "colour": ("category", lambda n: rng.choice("rgb")),
    "status": ("category", lambda n: rng.choice([200, 200, 301, 404, 500])),
    "round robin": ("category", lambda n: n % 12),
    "zip": ("category", lambda n: rng.choice(ZIPS)),
    "padded code": ("entity", lambda n: f"{rng.randrange(900):04}"),
    "flight": ("entity", lambda n: rng.choice(FLIGHTS)),
    "user": ("entity", lambda n: f"u{rng.randrange(3000)}"),
    "card among a million": ("entity", lambda n: f"k{rng.randrange(200_000)}"),
    "price": ("number", lambda n: round(rng.lognormvariate(3, 1), 2)),
    "cents": ("number", lambda n: int(rng.lognormvariate(8, 1))),
    "age": ("number", lambda n: int(rng.gauss(45, 12))),
    "delay with gaps": ("number", lambda n: "NA" if rng.random() < 0.2 else int(rng.gauss(0, 30))),
    "time": ("clock", format_timestamp),
    "day": ("clock", lambda n: n // 150 % 30 + 1),
    "month": ("clock", lambda n: n // 6000 + 1),
    "invoice": ("clock", lambda n: 536_000 + n // 15),
    "uuid": ("ignored", lambda n: f"{rng.getrandbits(64):x}"),
    "comment": ("ignored", lambda n: " ".join(rng.choices("abcdef", k=7))),
}


@pytest.fixture(scope="module")
def roles():
    monitor = Monitor()
    monitor.update(
        {name: generate_value(n) for name, (_, generate_value) in FIELDS.items()}
        for n in range(20_000)
    )
    return monitor.roles()


@pytest.mark.parametrize("name", FIELDS)
def test_role_is_inferred_from_the_values(roles, name):
    assert roles[name].role == FIELDS[name][0]


def count_single_items(events, **options):
    patterns = mine("frequent", events, min_count=1, max_size=1, **options)
    return {pattern.items[0].value: pattern.count for pattern in patterns}


def test_negatives_zero_and_outliers_have_separate_bins():
    amounts = [*(n % 97 + 0.5 for n in range(0, 50_000, 7)), -3, 0, 74_215, "NA"]
    counts = count_single_items([{"v": amount} for amount in amounts])
    assert sorted(counts.values())[:4] == [1, 1, 1, 1]
    assert counts["[0, 0]"] == counts["NA"] == 1
    assert sum(counts.values()) == len(amounts)


def test_settings_override_bins_and_roles():
    events = [{"v": n % 10, "noise": n % 2} for n in range(100)]
    fields = {"v": {"bins": [2, 7.5]}, "noise": {"role": "ignored"}}
    assert count_single_items(events, fields=fields) == {"<2": 20, "[2, 7.5)": 60, ">=7.5": 20}


def test_counts_stay_exact_when_bin_edges_are_recomputed():
    generator, monitor = random.Random(1), Monitor(window=10_000, min_count=1, max_size=1)
    events = [{"v": generator.uniform(0, 10 if n < 15_000 else 5000)} for n in range(35_000)]
    monitor.update(events)
    edges = monitor.roles()["v"].bin_edges
    expected_counts = Counter(
        format_bin_labels(edges)[bisect_right(edges, event["v"])] for event in events[-10_000:]
    )
    assert {
        pattern.items[0].value: pattern.count for pattern in monitor.frequent()
    } == expected_counts
    assert max(expected_counts.values()) < 4000


def test_new_field_is_reviewed_within_1000_events():
    generator, monitor = random.Random(1), Monitor()
    monitor.update([{"v": "a"}] * 70_000)
    monitor.update({"v": "a", "fee": generator.random()} for _ in range(1000))
    assert monitor.roles()["fee"].role == "number"
