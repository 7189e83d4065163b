"""Compare each method with its reference implementation, on sliding windows with retractions."""

import random
from functools import cache

import msgspec
import pytest

from streamrare import Retraction
from streamrare.common.records import Batch
from streamrare.common.serialization import serialize_state
from streamrare.config.parameters import MiningParameters
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.mining.json_lines import encode_json_lines
from streamrare.mining.pipeline import run_method, run_stages
from streamrare.mining.registry import METHODS
from streamrare.mining.search.itemset_batch import ItemsetBatch
from streamrare.model.windowed_stream import WindowedStream
from tests import reference
from tests.mining.definitions import DEFINITIONS, ReferenceData

WINDOW = 80
SEEDS = range(6)

# Each run takes one of the values in a list. None leaves the parameter out.
SIZE = {"max_size": [None, 2, 3, 4]}
FREQUENT = {"min_count": [4, 9, 15], **SIZE}
SUPPORT_RANGE = {"min_count": [1, 2, 3], "rare_below": [12, 25, 35], **SIZE}
CONFIDENCE = {"min_confidence": [0.4, 0.6, 0.75]}
CLASS = {"then": ["kind", "item=i1", "shop=s2"], "min_count": [1, 2, 4], **SIZE}
COMBINE = {"combine": ["min", "max"]}
WEIGHTS = {
    "weights": [{"item": 0.25, "item=i3": 0.9, "shop=s0": 0}, {"kind": 0.5, "size=low": 0.8}]
}
VALENCY = {"beta": [0.3, 0.5, 1], "min_score": [0.08, 0.2], **SIZE}
FUZZY = {"peaks": [{"size": [1, 3, 7]}], "min_support": [0.02, 0.05], "max_size": [2, 3], **WEIGHTS}
INFREQUENT = {**SUPPORT_RANGE, **CONFIDENCE, "min_leverage": [0, 0.02], "max_size": [2, 3]}
CHOICES = {
    "frequent": FREQUENT,
    "maximal-frequent": FREQUENT,
    "generators": FREQUENT,
    "rules": FREQUENT | CONFIDENCE | {"max_then": [None, 1, 2]},
    "minimal-rare": FREQUENT,
    "minimal-rare-rules": FREQUENT | {"min_rule_count": [1, 2]},
    "rare": SUPPORT_RANGE,
    "perfectly-rare": SUPPORT_RANGE | {"max_p_value": [None, 0.05, 0.2]},
    "with-rare-item": SUPPORT_RANGE,
    "correlated-rare": SUPPORT_RANGE | {"min_bond": [0.1, 0.2, 0.5]},
    "sporadic-rules": SUPPORT_RANGE | CONFIDENCE | {"max_p_value": [None, 0.1]},
    "imperfectly-sporadic-rules": SUPPORT_RANGE
    | CONFIDENCE
    | {"max_p_value": [0.05, 0.3], "max_size": [3, 4]},
    "top-rules": SUPPORT_RANGE | CONFIDENCE | {"top": [1, 7, 40], "max_size": [3, 4]},
    "holes": {
        "min_count": [1, 3],
        "ordered": [["size"]],
        "parents": [
            {},
            {"shop=s1": "north", "shop=s2": "north", "shop=north": "far", "item=i4": "x"},
        ],
        "max_size": [2, 3],
    },
    "adjusted-support": {"min_count": [2, 5], "min_adjusted_support": [0, 0.1], "max_size": [2, 3]},
    "unseen": {},
    "multi-support": FREQUENT
    | COMBINE
    | {"beta": [0.3, 0.7], "item_counts": [None, {"item=i5": 2}]},
    "max-constraint": FREQUENT | {"item_counts": [{"item": 3, "shop=s0": 20}, {"kind": 2}]},
    "support-difference": FREQUENT
    | COMBINE
    | {"alpha": [0.25, 0.6], "typical": ["mean", "median", "max"]},
    "semi-apriori": FREQUENT | {"difference": [0, 10, 30]},
    "percentile": {"percentile": [10, 40, 62.5], **SIZE},
    "relative-support": SUPPORT_RANGE | {"min_relative_support": [0.3, 0.5]},
    "adaptive-support": {
        "constraints": [{"some,item": 0.025, "shop": 0.1, "kind": 0.3}, {"item,item,kind": 0.05}],
        "item_bins": [{"some": ["item=i2", "item=i3", "shop=s1"]}],
        **FREQUENT,
    },
    "length-support": {"counts_by_size": [[20, 10, 4, 2], [9], [30, 30, 3]], **SIZE},
    "negative-binomial": {"min_precision": [0.3, 0.6], "min_agreement": [0, 0.5, 1]},
    "reliable": {"max_error": [0.8, 1.5], "credibility": [0.8, 0.95], **SIZE},
    "weighted": {"min_support": [0.05, 0.2], **WEIGHTS, **SIZE},
    "weight-sum": {"min_score": [0.1, 0.25], **WEIGHTS, **SIZE},
    "valency": VALENCY | {"min_score": [0.2, 0.6]},
    "extended-valency": VALENCY | {"max_p_value": [None, 0.1]},
    "valency-rules": VALENCY | CONFIDENCE | {"components": [1, 3]},
    "fuzzy": FUZZY,
    "fuzzy-rules": FUZZY | {"min_confidence": [0.2, 0.5]},
    "similar-pairs": {"min_bond": [0.1, 0.25, 0.5]},
    "hypercliques": {"min_affinity": [0.1, 0.25, 0.5], **SIZE},
    "confident-rules": CLASS | CONFIDENCE,
    "minimal-rules": CLASS | CONFIDENCE,
    "dense-miner": CLASS | CONFIDENCE | {"min_improvement": [0.01, 0.1, 0.25]},
    "direction-setting": CLASS | {"max_size": [3, 4, 5]},
    "emerging": CLASS | {"min_growth": [None, 1.5, 3]},
    "minority-rules": {
        "within": [["shop"], ["shop", "kind"]],
        "then": ["item=i0", "item=i1"],
        "min_support": [0.1, 0.25],
        "min_rule_count": [1, 3],
        **CONFIDENCE,
        **SIZE,
    },
    "segments": CLASS | {"min_confidence": [0.5, 0.7], "max_size": [2, 3]},
    "infrequent-rules": INFREQUENT,
    "quantity-rules": INFREQUENT
    | {"basket_field": ["size"], "item_field": ["shop"], "quantity_field": ["kind"]},
    "cluster-rules": {
        "clusters": [2, 3],
        "rare_below": [25, 40],
        "min_rule_count": [1, 2],
        "max_p_value": [0.1, 0.3],
        **CONFIDENCE,
        **SIZE,
    },
    "anomalous-rules": FREQUENT | CONFIDENCE | {"min_rule_count": [1, 3], "max_size": [2, 3]},
    "symmetric-rules": FREQUENT | CONFIDENCE,
    "contrast-rules": FREQUENT | {"min_count": [12, 20], "min_confidence": [0.3, 0.45]},
    "meaningful-rules": {
        "min_count": [9, 15],
        "uninformative": [["item=i0", "*=k0"], ["shop"]],
        "least_meaning": ["strongly-meaningless", "partially-meaningful", "meaningful"],
        "tolerance": [0, 0.1],
        **CONFIDENCE,
        **SIZE,
    },
}


def generate_events(seed):
    rng = random.Random(seed)
    events = []
    for _ in range(WINDOW + 30):
        shop = min(rng.randrange(4), rng.randrange(4))
        kind = shop if rng.random() < 0.6 else rng.randrange(2)
        basket = [f"i{n}" for n in range(6) if rng.random() < (0.9 if n == kind else 0.6 / (n + 1))]
        event = {"shop": f"s{shop}", "kind": f"k{kind}", "item": basket}
        event["size"] = rng.choice([1, 2, 3, 5, 8, None][shop:])
        events.append(Retraction(rng.choice(events[-9:])) if len(events) % 17 == 16 else event)
    return events


def build_stream(events):
    stream = WindowedStream(Settings(window=WINDOW, slide=10, exact_values=True))
    for _ in stream.process_batch(Batch(events)):
        pass
    return stream


@cache
def build_windows(seed):
    """Return the stream, a copy with its keys and codes in another order, and its rows."""
    events = generate_events(seed)
    window = reference.ReferenceWindow(WINDOW, 10)
    window.update(events)
    reversed_keys = [
        {k: v[::-1] if k == "item" else v for k, v in reversed(e.items())}
        if isinstance(e, dict)
        else e
        for e in events
    ]
    return build_stream(events), build_stream(reversed_keys), window.rows


@cache
def build_reference_data(seed, max_size):
    return ReferenceData(build_windows(seed)[2], max_size)


def test_every_method_built_from_shared_stages_has_a_reference():
    paths = {name: method.stages[0].function_path for name, method in METHODS.items()}
    staged_methods = {
        name
        for name, path in paths.items()
        if path.startswith("stages.")
        and not path.startswith(("stages.model_patterns.", "stages.violations."))
    }
    assert staged_methods | {"minimal-rare"} <= CHOICES.keys() == DEFINITIONS.keys()


@pytest.mark.parametrize("name", CHOICES)
def test_method_matches_its_reference(name):
    result_count = 0
    for seed in SEEDS:
        rng = random.Random(f"{name}{seed}")
        (stream, reordered, _) = build_windows(seed % 3)
        options = {
            k: v for k, values in CHOICES[name].items() if (v := rng.choice(values)) is not None
        }
        parameters = parse_config(MiningParameters, options)
        state_before = serialize_state(stream.dump_state())
        records = list(run_method(name, stream, parameters))
        expected = DEFINITIONS[name](
            build_reference_data(seed % 3, options.pop("max_size", None)), **options
        )

        assert sorted(record.identity for record in records) == sorted(expected), options
        for record in records:
            for field, value in expected[record.identity].items():
                expected_value = (
                    value if isinstance(value, int | str) else pytest.approx(float(value))
                )
                assert getattr(record, field) == expected_value, (record, field, options)
        assert list(run_method(name, reordered, parameters)) == records
        assert serialize_state(stream.dump_state()) == state_before
        result_count += len(records)
    assert result_count >= len(SEEDS)


@pytest.mark.parametrize("name", CHOICES)
def test_json_lines_of_a_batch_equal_those_of_its_records(name):
    options = {key: values[0] for key, values in CHOICES[name].items() if values[0] is not None}
    results = run_stages(name, build_windows(0)[0], parse_config(MiningParameters, options))
    for result in results:
        if isinstance(result, ItemsetBatch):
            assert encode_json_lines(result) == msgspec.json.Encoder().encode_lines(
                result.to_records()
            )
            numbers = {
                name for name, column in result.columns.items() if column.dtype in (int, float)
            }
            assert numbers <= set(METHODS[name].list_measures())
        else:
            assert msgspec.json.encode(result)
