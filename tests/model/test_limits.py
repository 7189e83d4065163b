"""Reaching a limit causes a reject or a counted degradation, and never a false alert."""

import random
import subprocess
import sys

import pytest

from streamrare import Monitor, mine
from streamrare.common.errors import ConfigError, LimitError
from streamrare.common.records import Batch
from streamrare.river_estimator import RareDetector
from tests import reference, streams
from tests.reference import to_count_map


def count_items(monitor):
    return {str(*pattern.items): pattern.count for pattern in monitor.frequent()}


def build_exact_monitor(**options):
    return Monitor(exact_values=True, min_count=1, max_size=1, **options)


def test_long_values_are_truncated_and_remain_distinct(caplog):
    monitor, long_text = build_exact_monitor(), "x" * 1_000_000
    monitor.update([{"body": long_text + end} for end in "aab"] + [{"body": "y" * 4096}])
    assert sorted((len(item), count) for item, count in count_items(monitor).items()) == [
        (279, 1),
        (279, 2),
        (4101, 1),
    ]
    assert monitor.summary().limits["value_length"] == 3
    assert "body has values of over 4,096 characters" in caplog.text
    assert len(monitor.snapshot()) < 100_000


def test_an_event_with_too_many_items_is_rejected_and_its_codes_are_released():
    monitor = Monitor()
    wide_baskets = [range(n * 10_001, (n + 1) * 10_001) for n in range(30)]
    for basket in wide_baskets:
        [reject] = monitor.process(Batch([["a"], list(basket), ["b"] * 20_000])).rejects
        assert str(reject).startswith("index 1: the event has 10,001 items")
    assert (monitor.event_count, monitor.summary().limits["event_items"]) == (60, 30)
    assert len(monitor.model.stream.dictionary) < 150_000


def generate_user_scores(event_count):
    return [
        {"op": f"o{n % 5}", "scores": {f"u{n % 1500}": {"v": n % 2}}} for n in range(event_count)
    ]


def test_excess_map_keys_are_counted_as_values_for_any_batch_size():
    events, single_batch, monitor = (
        generate_user_scores(3000),
        build_exact_monitor(),
        build_exact_monitor(),
    )
    single_batch.update(events)
    for batch in streams.split_randomly(events, 0, 900):
        monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot())
    expected = {f"op=o{n}": 600 for n in range(5)}
    expected |= {f"scores.{'*=' * (n >= 1000)}u{n}.v={n % 2}": 2 for n in range(1500)}
    assert count_items(single_batch) == count_items(monitor) == expected
    assert single_batch.summary().limits["fields"] == monitor.summary().limits["fields"] == 1000


def test_a_map_does_not_absorb_new_fields_or_report_known_keys_as_new(monkeypatch):
    monkeypatch.setattr("streamrare.model.ingest.map_fields.MAX_RECORD_KEYS", 20)
    monitor = Monitor(window=2000, min_severity="info")
    monitor.learn([{"op": "a", "scores": {f"u{n % 30}": 1}} for n in range(3000)])
    # The first twenty leave the window, which frees their share of MAX_RECORD_KEYS.
    later_events = [{"op": "a", "scores": {f"u{20 + n % 10}": 1}} for n in range(6000)]
    assert [
        alert.message for alert in monitor.update(later_events) if " new" in alert.message
    ] == []
    monitor.update([{"op": "a", "realm": "test"}])
    assert monitor.model.stream.count_distinct_values("realm") == 1


def test_beyond_max_fields_the_top_level_record_is_a_map(monkeypatch):
    monkeypatch.setattr("streamrare.model.ingest.map_fields.MAX_FIELDS", 3)
    monitor = build_exact_monitor(key="z")
    monitor.update([{"d": 1, "c": 1, "b": 1, "a": 1}, {"z": 1, "a": 1, "d": 1}])
    assert count_items(monitor) == {"a=1": 2, "b=1": 1, "*=c=1": 1, "*=d=1": 2, "z=1": 1}


def test_new_fields_are_regular_again_after_a_wide_event_expires(monkeypatch):
    monkeypatch.setattr("streamrare.model.ingest.map_fields.MAX_FIELDS", 10)
    monitor = build_exact_monitor(window=100, slide=100)
    monitor.update([{f"f{index}": 1 for index in range(20)}] + [{"f0": 1}] * 999)
    monitor.update([{"realm": "test"}] * 100)
    assert count_items(monitor) == {"realm=test": 100}


def test_learn_one_equals_learn_many_beyond_the_limits(monkeypatch):
    monkeypatch.setattr("streamrare.model.ingest.map_fields.MAX_RECORD_KEYS", 20)
    events = [
        event | {"note": "n" * (5000 + n % 3)} for n, event in enumerate(generate_user_scores(400))
    ]
    incremental, batched = RareDetector(window=100), RareDetector(window=100)
    for event in events:
        incremental.learn_one(event)
    batched.learn_many(events)
    probe = {"op": "o1", "note": "n" * 5001}
    assert incremental.score_one(probe) == pytest.approx(batched.score_one(probe), abs=0.01)


def test_wide_events_are_counted_exactly():
    rng = random.Random(0)
    baskets = [rng.sample(range(70), rng.choice([3, 40, 60])) for _ in range(300)]
    monitor = Monitor(window=200, slide=50, min_count=40, max_size=2)
    monitor.update(baskets)
    rows = list(map(reference.to_itemset, baskets[-200:]))
    assert to_count_map(monitor.border()) == reference.find_minimal_rare(rows, 40, 2)


def test_max_size_is_restored_once_the_border_fits_in_memory():
    rng, monitor = random.Random(0), Monitor(window=300, max_memory="10MB")
    monitor.update([rng.sample(range(120), 60) for _ in range(300)])
    assert (monitor.model.border.max_size, monitor.summary().limits["pattern_size"]) == (2, 1)
    monitor.update(streams.generate_baskets(0, 900))
    assert monitor.model.border.max_size == 3


def generate_unique_events(event_count):
    return [{"id": f"e{n}", "op": f"o{n % 7}"} for n in range(event_count)]


def test_max_memory_evicts_the_oldest_events_for_any_batch_size(caplog):
    events, options = (
        generate_unique_events(50_000),
        {"window": "all", "max_memory": "10MB", "min_count": 100},
    )
    single_batch, monitor = Monitor(**options), Monitor(**options)
    assert single_batch.update(events) == []
    for batch in streams.split_randomly(events, 0, 15_000):
        monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot())
    summary = single_batch.summary()
    assert summary == monitor.summary()
    assert 8e6 < summary.memory <= 1e7
    assert summary.in_window + summary.limits["memory"] == 50_000
    assert sum(count_items(single_batch).values()) == summary.in_window
    assert "needs more than max_memory, 10MB" in caplog.text


def test_mine_raises_at_max_memory_instead_of_evicting():
    with pytest.raises(LimitError, match="more than max_memory"):
        mine("frequent", generate_unique_events(30_000), max_memory="10MB")


def test_orders_close_early_when_they_exceed_their_memory_share():
    monitor = Monitor(basket_by="id", basket_gap="all", max_memory="10MB")
    monitor.update(generate_unique_events(3000))
    summary = monitor.summary()
    assert summary.events == summary.limits["open_orders"] == 3000 - summary.open_orders > 1500


def test_an_aggregate_over_its_memory_share_omits_and_counts_values():
    derived = {"n": {"take": "count", "by": "op", "over": 50_000}}
    monitor = Monitor(derived=derived, max_memory="10MB", window=1000)
    monitor.update(generate_unique_events(12_000))
    assert monitor.model.stream.deriver.memory_bytes <= 1e7 / 8
    assert monitor.summary().limits["history"] >= 6000
    assert monitor.model.stream.count_distinct_values("n") == 0


@pytest.mark.parametrize("size", ["lots", "5", "-1GB", 10])
def test_max_memory_must_be_a_size(size):
    with pytest.raises(ConfigError, match="max_memory"):
        Monitor(max_memory=size)


EXTREME_INPUT_SCRIPT = """
import random, resource
from streamrare import Monitor

def run_monitor(events, **options):
    monitor = Monitor(**options)
    for event in events:
        monitor.update(event)
    summary = monitor.summary()
    print(summary.events, *(name for name, count in summary.limits.items() if count))

def build_nested_event(depth):
    event = {}
    for _ in range(depth):
        event = {"a": event}
    return event

rng = random.Random(0)
run_monitor([[{"a": n % 3, "b": n % 3, "c": [n // 9]} for n in range(2000)]])
usage = resource.getrusage(resource.RUSAGE_SELF)
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (300 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(usage.ru_utime + usage.ru_stime) + 120,) * 2)
run_monitor([[build_nested_event(5000), build_nested_event(60)]])
run_monitor([{"body": f"{n} " * 1_000_000}] for n in range(100, 200))
run_monitor([[list(range(200_000))]])
run_monitor([{"scores": {f"u{n}-{m}": 1 for m in range(1000)}}] for n in range(30))
run_monitor([[{f"f{n}": rng.choice("abcd") for n in range(300)} for _ in range(600)]])
run_monitor([[rng.sample(range(1000), 500) for _ in range(600)]])
run_monitor([[list(range(500))] * 30], min_count=100)
long_ids = ([{"id": f"e{n}-{m} " * 300} for m in range(1000)] for n in range(40))
run_monitor(long_ids, max_memory="20MB")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_extreme_input_runs_under_a_cap_on_memory_and_time():
    result = subprocess.run(
        [sys.executable, "-c", EXTREME_INPUT_SCRIPT], capture_output=True, text=True
    )
    assert result.stdout.splitlines() == [
        "2000",
        "1",
        "100 value_length",
        "0 event_items",
        "30 fields",
        "600 pattern_size dependencies",
        "600 pattern_size",
        "30 rule_search",
        "40000 memory",
    ], result.stderr
