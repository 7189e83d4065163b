"""`RareDetector`, on its own and in river pipelines."""

import doctest
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import anomaly, checks, compose
from sklearn.metrics import roc_auc_score

import streamrare.river_estimator
from streamrare.common.errors import ConfigError, InputError
from streamrare.river_estimator import RareDetector
from tests.scoring.samples import compute_scores, generate_payments

LABELLED_DIRECTORY = Path(__file__).parents[2] / "shared/data/labelled"
SWAPPED_EVENT = generate_payments(1)[0] | {"bin": "b0", "country": "RO"}


def generate_labelled_numbers(count):
    rng = random.Random(0)
    labels = [rng.random() < 0.01 for _ in range(count)]
    return [
        ({name: rng.gauss(0, 10 if label else 1) for name in "abcdef"}, label) for label in labels
    ]


@pytest.mark.parametrize("check", [*checks.yield_checks(RareDetector())], ids=lambda c: c.__name__)
def test_river_estimator_checks_pass(check):
    # river's default data set would need a download.
    arguments = {"dataset": generate_labelled_numbers(600)} if hasattr(check, "keywords") else {}
    check(RareDetector(), **arguments)


def test_doctest_passes():
    failed, attempted = doctest.testmod(streamrare.river_estimator)
    assert attempted
    assert not failed


def test_pipeline_scores_the_transformed_events():
    events = generate_payments(600)
    pipeline, scores = compose.Discard("amount") | RareDetector(), []
    for event in events:
        scores.append(pipeline.score_one(event))
        pipeline.learn_one(event)
    trimmed = [{k: v for k, v in event.items() if k != "amount"} for event in events]
    assert scores == [score.score for score in compute_scores(trimmed)]


@pytest.mark.parametrize(
    "anomaly_filter",
    [
        anomaly.QuantileFilter(RareDetector(), q=0.99, protect_anomaly_detector=False),
        anomaly.ThresholdFilter(RareDetector(), threshold=6, protect_anomaly_detector=False),
    ],
    ids=["quantile", "threshold"],
)
def test_river_filters_flag_a_swapped_value_with_few_false_positives(anomaly_filter):
    for event in generate_payments(2000):
        anomaly_filter.learn_one(event)
    assert anomaly_filter.classify(anomaly_filter.score_one(SWAPPED_EVENT))
    assert (
        np.mean(
            [
                anomaly_filter.classify(anomaly_filter.score_one(e))
                for e in generate_payments(300, seed=1)
            ]
        )
        < 0.05
    )


def test_data_frame_is_learned_and_scored_like_its_rows():
    events, incremental, batched = generate_payments(700), RareDetector(), RareDetector()
    for event in events[:600]:
        incremental.learn_one(event)
    batched.learn_many(pd.DataFrame(events[:600]))
    expected = [incremental.score_one(event) for event in events[600:]]
    assert batched.score_many(pd.DataFrame(events[600:])).tolist() == expected


def test_clone_copies_settings_but_not_learned_state():
    detector = RareDetector(window=500, fields={"amount": {"bins": [10, 100]}})
    detector.learn_many(generate_payments(600))
    clone = detector.clone()
    assert (clone.window, clone.fields) == (500, detector.fields)
    assert clone.score_one(SWAPPED_EVENT) == 0 < detector.score_one(SWAPPED_EVENT)


def test_errors_name_the_invalid_setting_or_event():
    with pytest.raises(ConfigError, match="window"):
        RareDetector(window="soon")
    with pytest.raises(InputError, match="index 1"):
        RareDetector().learn_many([{"a": 1}, 7])


@pytest.mark.skipif(not LABELLED_DIRECTORY.exists(), reason="needs the labelled tables")
@pytest.mark.parametrize(("name", "min_auc"), [("chess_krk", 0.85), ("solar_flare", 0.8)])
def test_rare_class_of_a_real_table_reaches_min_auc(name, min_auc):
    table = pd.read_csv(LABELLED_DIRECTORY / f"{name}.csv.gz", dtype=str).sample(
        frac=1, random_state=0
    )
    labels, start = table.pop("label") == "1", len(table) // 10
    scores = [score.score for score in compute_scores(table.to_dict("records"))]
    assert roc_auc_score(labels[start:], scores[start:]) > min_auc
