"""Distributed mining, compared with a single process on all events."""

import pickle
import random

import msgspec
import pytest

import streamrare
from streamrare.cluster.distributed_mining import count_distribution, dependencies, global_schema
from streamrare.cluster.distributed_mining.global_schema import synchronize_shards
from streamrare.cluster.distributed_mining.methods import (
    DISTRIBUTED_METHODS,
    check_distributed_method,
    run_distributed_method,
)
from streamrare.cluster.distributed_mining.shards import Shard
from streamrare.common.errors import ConfigError, InputError, LimitError
from streamrare.common.records import Batch
from streamrare.config.commands import parse_mining_options
from streamrare.config.parameters import MiningParameters
from streamrare.model.windowed_stream import WindowedStream
from tests.streams import (
    format_timestamp,
    generate_baskets,
    generate_drifting_events,
    generate_payments,
)


class PicklingShards:
    """A `ShardSet` that pickles calls and results, as a transfer between nodes does."""

    def __init__(self, streams):
        self._shards = list(map(Shard, streams))
        self.received_bytes = 0

    def map_shards(self, function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        results = pickle.dumps([function(shard, *arguments) for shard in self._shards])
        self.received_bytes += len(results)
        return pickle.loads(results)


def build_sharded_window(parts, **options):
    config, parameters = parse_mining_options(options)
    streams = [WindowedStream(config, final=True) for _ in parts]
    for stream, events in zip(streams, parts, strict=True):
        list(stream.process_batch(Batch(events)))
    return synchronize_shards(PicklingShards(streams), config), parameters


def mine_on_shards(method, parts, **options):
    return sort_results(run_distributed_method(method, *build_sharded_window(parts, **options)))


def sort_results(results):
    return sorted(results, key=lambda result: result.identity)


def split_randomly(events, shard_count, seed=0):
    """Split `events` unevenly, so that some shards are empty."""
    rng, parts = random.Random(seed), [[] for _ in range(shard_count)]
    weights = [rng.random() ** 3 for _ in parts]
    for event in events:
        rng.choices(parts, weights)[0].append(event)
    return parts


def choose_options(method, rng):
    min_count = {"min_count": rng.choice([2, 9, 40, 130])}
    size = {"max_size": rng.choice([None, 1, 2, 3, 4])}
    band = min_count | size | {"rare_below": min_count["min_count"] + 150}
    return {
        **dict.fromkeys(["rare", "perfectly-rare", "with-rare-item"], band),
        "minimal-rare": min_count | size | {"include_absent": rng.random() < 0.5},
        "rare-rules": {
            "min_count": rng.choice([60, 200]),
            "max_size": rng.choice([None, 2, 4]),
            "min_rule_count": rng.choice([2, 5]),
            "min_confidence": rng.choice([0.6, 0.9]),
            "max_p_value": 0.01,
        },
        "dependencies": size | {"min_strength": rng.choice([0.05, 0.3, 0.6, 0.9])},
    }.get(method, min_count | size)


@pytest.mark.parametrize("method", DISTRIBUTED_METHODS)
def test_any_split_gives_the_results_of_a_single_process(method, monkeypatch):
    result_count = 0
    for seed in range(12):
        rng = random.Random(seed)
        monkeypatch.setattr(count_distribution, "MAX_CANDIDATES_PER_CHUNK", rng.choice([20, 10**6]))
        monkeypatch.setattr(dependencies, "MAX_CELLS_PER_SLICE", rng.choice([15, 10**6]))
        is_table = seed % 3 or method == "dependencies"
        events = (generate_drifting_events if is_table else generate_baskets)(
            seed, rng.choice([1, 30, 500, 700])
        )
        options = choose_options(method, rng) | {"exact_values": True}
        options = {name: value for name, value in options.items() if value is not None}
        expected = sort_results(streamrare.mine(method, events, **options))
        assert (
            mine_on_shards(method, split_randomly(events, rng.randint(1, 5), seed), **options)
            == expected
        )
        result_count += len(expected)
    assert result_count > 20


@pytest.mark.parametrize("method", ["minimal-rare", "rare-rules", "dependencies"])
def test_shards_agree_on_the_roles_and_bins_that_one_process_chooses(method):
    events = generate_payments(3000, per_second=2)
    for seq, event in enumerate(events):
        event |= {"id": f"x{seq}", "amount": event["amount"] * (1 + seq % 3 * 20)}
        if seq % 200 == 100:
            event |= {"channel": "phone", "method": "voice"}
    parts = [[e for e in events if int(e["id"][1:]) % 3 == shard] for shard in range(3)]
    local_bins = [build_sharded_window([part])[0].field_settings["amount"].bins for part in parts]
    assert len(set(local_bins)) == 3
    expected = sort_results(streamrare.mine(method, events))
    assert expected
    assert mine_on_shards(method, parts) == expected


def test_a_time_window_ends_at_the_highest_watermark_of_any_shard():
    events = generate_payments(4000, per_second=1)
    late, early = [e for e in events if e["channel"] != "pos"], events[:3500]
    parts = [late, [e for e in early if e["channel"] == "pos"]]
    window, parameters = build_sharded_window(parts, window="20m", min_count=20)
    all_events = sorted(parts[0] + parts[1], key=lambda event: event["time"])
    options = {
        "window": "20m",
        "min_count": 20,
        "fields": msgspec.to_builtins(window.field_settings),
    }
    expected = sort_results(streamrare.mine("frequent", all_events, **options))
    assert sort_results(run_distributed_method("frequent", window, parameters)) == expected
    assert 900 < window.window_size < 1200


def test_a_value_that_is_unique_in_each_shard_may_recur_across_shards(monkeypatch):
    monkeypatch.setattr(global_schema, "MAX_SAMPLED_VALUES", 300)
    days = [
        [{"user": f"u{n}", "plan": f"p{n % 5}", "visit": f"v{day}-{n}"} for n in range(1500)]
        for day in range(3)
    ]
    assert build_sharded_window(days[:1])[0].stream.schema.assignments["user"].role == "ignored"
    window, _ = build_sharded_window(days)
    assert window.sample_rates.keys() == {"user", "visit"}
    assert window.stream.schema.assignments["visit"].role == "ignored"
    [dependency] = run_distributed_method("dependencies", window, MiningParameters())
    assert (dependency.if_fields, dependency.then_field, dependency.count, dependency.mu) == (
        ("user",),
        "plan",
        4500,
        1,
    )


def test_transferred_bytes_do_not_grow_with_the_event_count():
    def measure_received_bytes(event_count):
        rng = random.Random(0)
        events = [{name: f"v{rng.randrange(4)}" for name in "abcde"} for _ in range(event_count)]
        window, parameters = build_sharded_window([events[::2], events[1::2]], max_size=3)
        assert list(run_distributed_method("frequent", window, parameters))
        list(run_distributed_method("dependencies", window, MiningParameters()))
        return window.shards.received_bytes

    assert measure_received_bytes(20_000) < 1.2 * measure_received_bytes(2000)


def test_shards_with_different_time_fields_are_rejected():
    parts = [
        [{name: format_timestamp(n), "a": n % 2} for n in range(400)] for name in ("made", "paid")
    ]
    with pytest.raises(InputError, match="different time fields, made and paid"):
        build_sharded_window(parts, window="1h")


def test_too_many_itemsets_raise_a_limit_error(monkeypatch):
    monkeypatch.setattr(count_distribution, "MAX_ITEMSETS", 100)
    with pytest.raises(LimitError, match="raise the minimum count"):
        mine_on_shards("frequent", split_randomly(generate_baskets(0, 300), 2), min_count=2)


def test_unsupported_methods_and_parameters_are_rejected():
    with pytest.raises(ConfigError, match="violations cannot run on shards"):
        check_distributed_method("violations", MiningParameters())
    with pytest.raises(ConfigError, match="takes max_size, min_count, and not top"):
        check_distributed_method("frequent", MiningParameters(top=5))
