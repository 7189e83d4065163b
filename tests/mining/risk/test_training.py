"""`mine risk-score`, compared with brute force over all pairs."""

import csv
import gzip
import random
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

from streamrare import InputError, Item, RiskScore, mine
from streamrare.mining.risk.ranking import compute_roc_curve, fit_ranking_weights

BANK_PATH = Path(__file__).parents[4] / "shared" / "data" / "labelled" / "bank.csv.gz"


def test_auc_counts_a_tie_as_half():
    scores, labels = np.array([0.9, 0.4, 0.5, 0.4, 0.1]), np.arange(5) < 2
    assert compute_roc_curve(scores, labels).auc == 0.75


@pytest.mark.parametrize("seed", range(6))
def test_weights_minimize_the_exact_pairwise_loss(seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((120, 6)) < 0.3).astype(float)
    labels = matrix @ rng.normal(0, 2, 6) + rng.normal(0, 1, 120) > 1
    pairs = (matrix[labels, None] - matrix[~labels]).reshape(-1, 6)
    expected = minimize(
        lambda w: np.logaddexp(0, -pairs @ w).mean() + 0.01 * w @ w / 2, np.zeros(6)
    )
    assert fit_ranking_weights(sparse.csr_array(matrix), labels, 0.01) == pytest.approx(
        expected.x, abs=0.005
    )


def generate_payments(seed, length=1500):
    rng, events = random.Random(seed), []
    for _ in range(length):
        event = {"via": rng.choice("pqr"), "land": rng.choice("abcd"), "night": rng.random() < 0.2}
        event["amount"] = round(rng.lognormvariate(3, 1), 2)
        risk = 0.02 + 0.2 * (event["amount"] > 45) + 0.7 * (event["night"] and event["via"] == "p")
        events.append(event | {"fraud": rng.random() < risk})
    return events


def split_held_out(events):
    classes = ([e for e in events if e["fraud"] == label] for label in (True, False))
    return [group[2::3] for group in classes]


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_a_recount_of_the_held_out_events(seed):
    events = generate_payments(seed)
    [trained] = mine("risk-score", events, label="fraud", max_size=2, alert_budget=0.1, miss_cost=3)
    score = RiskScore.from_json(msgspec.json.encode(trained))
    positives, negatives = map(score.apply, split_held_out(events))
    concordant_pairs = sum((p > n) + (p == n) / 2 for p in positives for n in negatives)
    assert score.auc == round(concordant_pairs / len(positives) / len(negatives), 4) > 0.7
    counts_by_threshold = {
        cut: (sum(p >= cut for p in positives), sum(n >= cut for n in negatives))
        for cut in sorted({*positives, *negatives}, reverse=True)
    }
    assert {cut.by: cut.score for cut in score.cuts} == {
        "separation": max(
            counts_by_threshold,
            key=lambda c: (
                counts_by_threshold[c][0] * len(negatives)
                - counts_by_threshold[c][1] * len(positives)
            ),
        ),
        "budget": min(
            c for c in counts_by_threshold if sum(counts_by_threshold[c]) <= 0.1 * score.held_out
        ),
        "cost": max(
            counts_by_threshold,
            key=lambda c: 3 * counts_by_threshold[c][0] - counts_by_threshold[c][1],
        ),
    }
    assert all((c.caught, c.flagged - c.caught) == counts_by_threshold[c.score] for c in score.cuts)
    true_positives = flagged = 0
    for band in score.bands:
        true_positives, flagged = true_positives + band.positives, flagged + band.events
        assert (true_positives, flagged - true_positives) == counts_by_threshold[band.lowest]
    assert flagged == score.held_out
    assert score.weights[0].items == (Item("night", "true"), Item("via", "p"))


def test_result_is_independent_of_key_order():
    events = generate_payments(0, 600)
    reordered = [dict(reversed(event.items())) for event in events]
    assert mine("risk-score", events, label="fraud") == mine(
        "risk-score", reordered, label="fraud=true"
    )


def test_apply_uses_the_training_bins():
    [score] = mine("risk-score", generate_payments(0), label="fraud")
    [small], [large] = score.apply([{"amount": 10.5}]), score.apply([{"amount": 77.7, "new": 1}])
    assert large > small
    assert (score.apply([{"via": "unheard of"}]), score.apply([])) == ([0.0], [])


def test_label_in_baskets_excludes_only_its_own_item():
    rng = random.Random(0)
    baskets = [rng.sample("abcdef", 2) for _ in range(300)]
    baskets = [[*b, "returned"] if "a" in b and rng.random() < 0.6 else b for b in baskets]
    [score] = mine("risk-score", baskets, label="item=returned")
    assert score.weights[0].items == (Item("item", "a"),)


@pytest.mark.parametrize(
    ("label", "message"),
    [("frod", "no event has the field"), ("via", "has 3 values"), ("via=z", "0 of 99 events")],
)
def test_invalid_label_raises_input_error(label, message):
    with pytest.raises(InputError, match=message):
        mine("risk-score", generate_payments(0, 99), label=label)


@pytest.mark.skipif(not BANK_PATH.exists(), reason="needs the shared data")
def test_auc_on_real_labels_matches_logistic_regression():
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    with gzip.open(BANK_PATH, "rt") as file:
        rows = list(csv.DictReader(file))[::5]
    [score] = mine("risk-score", rows, label="label=1")
    labels = np.array([row.pop("label") == "1" for row in rows])
    matrix = DictVectorizer(sparse=False).fit_transform(rows)
    is_held_out = np.where(labels, labels.cumsum(), (~labels).cumsum()) % 3 == 0
    baseline = LogisticRegression(max_iter=500).fit(matrix[~is_held_out], labels[~is_held_out])
    assert (
        score.auc
        > roc_auc_score(labels[is_held_out], baseline.decision_function(matrix[is_held_out])) - 0.01
    )
