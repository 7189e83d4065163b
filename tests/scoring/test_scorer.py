"""`Scorer`: invariance to batching, ranking quality, errors and memory."""

import pickle
import random

import numpy as np
import pytest

from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Retraction
from streamrare.scoring.layout import MAX_COLUMN_PAIRS
from tests.scoring.samples import (
    compute_scores,
    create_scorer,
    generate_baskets,
    generate_irregular_payments,
    generate_payments,
    generate_wide_events,
    insert_retractions,
    train_scorer,
)

STREAMS = {
    "flat": (generate_payments(1300), {"window": 500}),
    "irregular": (generate_irregular_payments(1300), {"window": 600, "slide": 70}),
    "retractions": (insert_retractions(generate_irregular_payments(900)), {"window": 500}),
    "keyed": (insert_retractions(generate_irregular_payments(700)), {"window": 300, "key": "row"}),
    "timed": (generate_irregular_payments(700), {"window": "5m", "slide": "30s"}),
    "configured": (
        generate_irregular_payments(700),
        {"fields": {"method": {"role": "ignored"}, "amount": {"bins": [10, 50]}}},
    ),
    "baskets": (generate_baskets(700), {"window": 300}),
    "wide": (generate_wide_events(300), {"window": "all"}),
}
parametrize_streams = pytest.mark.parametrize(("events", "settings"), STREAMS.values(), ids=STREAMS)

TYPICAL_EVENT = {
    "bin": "b0",
    "country": "US",
    "channel": "web",
    "method": "card",
    "amount": 20,
    "realm": "live",
}


def shuffle_keys(event, rng):
    if isinstance(event, Retraction):
        return Retraction(shuffle_keys(event.event, rng))
    if isinstance(event, dict):
        return {key: shuffle_keys(event[key], rng) for key in rng.sample(list(event), len(event))}
    return rng.sample(event, len(event)) if isinstance(event, list) else event


def score_incrementally(scorer, events):
    scores = []
    for event in events:
        scores.append(scorer.score(event))
        scorer.learn(event)
    return scores


@parametrize_streams
def test_scores_are_independent_of_batch_size_and_key_order(events, settings):
    rng, scorer, scores = random.Random(1), create_scorer(**settings), []
    while len(scores) < len(events):
        batch = events[len(scores) :][: rng.choice([1, 7, 150])]
        scores += scorer.process(Batch([shuffle_keys(event, rng) for event in batch]))[0]
    assert scores == compute_scores(events, **settings)
    assert [score.seq for score in scores] == list(range(len(events)))
    assert np.isfinite([score.score for score in scores]).all()


@parametrize_streams
def test_learn_builds_the_same_model_as_process(events, settings):
    scorer = create_scorer(**settings)
    for event in events[:-45]:
        scorer.learn(event)
    assert scorer.process(Batch(events[-45:]))[0] == compute_scores(events, **settings)[-45:]


@pytest.mark.parametrize(
    "name", ["flat", "irregular", "retractions", "configured", "baskets", "wide"]
)
def test_incremental_scores_equal_batch_scores(name):
    events, settings = STREAMS[name]
    scores = score_incrementally(create_scorer(**settings), events)
    assert scores == [score.score for score in compute_scores(events, **settings)]


def test_score_has_no_side_effects():
    events = generate_irregular_payments(900)
    scorer = train_scorer(events[:400])
    for number in range(600):
        scorer.score({"bin": f"new{number}", "unheard": number, f"f{number}": 1})
    assert scorer.process(Batch(events[400:]))[0] == compute_scores(events)[400:]


def test_unpickled_scorer_resumes_with_identical_scores():
    events = generate_irregular_payments(900)
    scorer = train_scorer(events[:600])
    for event in events[600:610]:
        scorer.learn(event)
    restored = pickle.loads(pickle.dumps(scorer))
    assert restored.process(Batch(events[610:]))[0] == compute_scores(events)[610:]


def test_secrets_and_long_values_score_as_in_a_batch_and_no_secret_is_pickled():
    cards = ["4111111111111111", "5555555555554444"]
    events = [
        event | {"ref": cards[n % 2], "password": f"hunter{n % 3}", "blob": "xy"[n % 2] * 5000}
        for n, event in enumerate(generate_payments(300))
    ]
    scorer = create_scorer()
    assert score_incrementally(scorer, events) == [score.score for score in compute_scores(events)]
    pickled = pickle.dumps(scorer)
    assert not [secret for secret in (*cards, "hunter") if secret.encode() in pickled]


def test_clearing_the_encoder_cache_changes_no_score(monkeypatch):
    events = generate_irregular_payments(600)
    expected = [score.score for score in compute_scores(events)]
    monkeypatch.setattr("streamrare.encoding.interner.MAX_CACHE_BYTES", 40_000)  # About 150 values.
    assert score_incrementally(create_scorer(), events) == expected


def test_mutation_between_score_and_learn_is_learned():
    events, scorer = generate_payments(400), create_scorer()
    for event in events[:350]:
        scorer.score(changed := event | {"realm": "test"})
        changed["realm"] = event["realm"]
        scorer.learn(changed)
    assert scorer.process(Batch(events[350:]))[0] == compute_scores(events)[350:]


def test_mutation_after_learn_has_no_effect():
    events = generate_irregular_payments(700)
    scorer = create_scorer(window=300)
    for event in generate_irregular_payments(700)[:650]:
        scorer.learn(event)
        event["tags"].append("changed")
    assert scorer.process(Batch(events[650:]))[0] == compute_scores(events, window=300)[650:]


@pytest.mark.parametrize(
    ("change", "expected_fields"),
    [
        ({"country": "RO"}, {"country"}),
        ({"realm": "test"}, {"realm"}),
        ({"amount": 1e7}, {"amount"}),
        ({"method": "cash"}, {"method", "channel"}),
        ({"backdoor": "open"}, {"backdoor"}),
    ],
    ids=["swapped", "new value in a constant", "extreme amount", "unseen pair", "new field"],
)
def test_anomalous_cell_ranks_highest_and_its_field_is_reported(change, expected_fields):
    *others, anomaly = compute_scores([*generate_payments(4000), TYPICAL_EVENT | change])
    assert anomaly.score > np.quantile([score.score for score in others[1000:]], 0.995)
    assert anomaly.field in expected_fields


def test_typical_scores_have_zero_mean_and_unit_variance():
    scores = [score.score for score in compute_scores(generate_payments(5000))[2000:]]
    assert abs(np.mean(scores)) < 0.2
    assert 0.7 < np.std(scores) < 1.5


def test_scores_are_low_while_the_window_is_small():
    rng = random.Random(0)
    events = [{name: rng.random() for name in "abcdef"} for _ in range(64)]
    assert max(score.score for score in compute_scores(events)) < 4


def test_missing_field_raises_the_score():
    scorer = train_scorer(generate_payments(2000))
    incomplete = {name: value for name, value in TYPICAL_EVENT.items() if name != "channel"}
    assert scorer.score(incomplete) > scorer.score(TYPICAL_EVENT) + 3


def test_basket_from_two_item_groups_scores_higher_than_a_long_one():
    scorer = train_scorer(generate_baskets(2000))
    long_basket = [f"x{n}" for n in range(12)]
    assert scorer.score(["x1", "y2", "x3"]) > 3 > scorer.score(long_basket)


def test_wide_events_pair_each_field_with_its_best_predictor():
    layout = train_scorer(generate_wide_events(1200))._layout
    correlated_pairs = {(layout.columns[f"a{n}"], layout.columns[f"z{n}"]) for n in range(30)}
    assert correlated_pairs <= set(layout.column_pairs)
    assert len(layout.column_pairs) <= MAX_COLUMN_PAIRS + 60


def test_declared_dependency_is_scored_regardless_of_strength():
    rng = random.Random(0)
    independent = [{"shop": f"s{n % 4}", "city": rng.choice("abc")} for n in range(1000)]
    events = [*independent, *[{"shop": "home", "city": "a"}] * 200]
    rng.shuffle(events)
    declared = train_scorer(events, dependencies=[{"if": ["shop"], "then": "city"}])
    violation = {"shop": "home", "city": "b"}
    assert declared.score(violation) > train_scorer(events).score(violation) + 3


def test_expired_value_is_anomalous_again():
    anomaly = TYPICAL_EVENT | {"realm": "test"}
    scorer = train_scorer(
        [*generate_payments(500), *[anomaly] * 100, *generate_payments(500, seed=1)], window=1000
    )
    score_in_window = scorer.score(anomaly)
    scorer.process(Batch(generate_payments(1000, seed=2)))
    assert scorer.score(anomaly) > score_in_window + 5


def test_retraction_scores_zero_and_is_unlearned():
    anomaly = TYPICAL_EVENT | {"country": "RO"}
    first, retraction, repeated = compute_scores(
        [*generate_payments(2100), anomaly, Retraction(anomaly), anomaly]
    )[-3:]
    assert (retraction.score, retraction.field) == (0, None)
    assert repeated.score == pytest.approx(first.score, abs=1.5)
    assert compute_scores([*generate_payments(2100), anomaly, anomaly])[-1].score < first.score - 3


def test_invalid_events_are_rejected_and_get_no_seq():
    scores, rejects = create_scorer().process(Batch([TYPICAL_EVENT, 7, {}, TYPICAL_EVENT]))
    assert [score.seq for score in scores] == [0, 1, 2]
    assert [reject.source for reject in rejects] == [{"index": 1}]


@pytest.mark.parametrize("settings", [{}, {"key": "bin"}])
@pytest.mark.parametrize("method", ["score", "learn"])
def test_single_invalid_event_raises_input_error(method, settings):
    with pytest.raises(InputError, match="not int"):
        getattr(create_scorer(**settings), method)(7)


@pytest.mark.parametrize("event", [{}, {"same": 1}, [], list(range(5000))], ids=len)
def test_constant_stream_scores_about_zero(event):
    assert compute_scores([event] * 70)[-1].score == pytest.approx(0, abs=0.5)


def test_memory_is_bounded_by_the_window_under_value_drift():
    def build_drifting_batch(start, stop):
        return Batch([{"user": f"u{n // 5}", "day": f"d{n // 50}"} for n in range(start, stop)])

    scorer = create_scorer(window=1000)
    sizes = []
    for start in range(0, 30_000, 1000):
        scorer.process(build_drifting_batch(start, start + 1000))
        sizes.append(len(pickle.dumps(scorer)))
    assert sizes[-1] < 1.2 * sizes[5]
