"""The scoring kernels, compared with brute-force implementations of their definitions."""

from collections import Counter, defaultdict
from math import log

import numpy as np
import pytest

from streamrare.common.records import Batch, Retraction
from streamrare.scoring.components import RARITY_DISCOUNT
from streamrare.scoring.coupling import DAMPING, WALK_STEPS, compute_couplings
from streamrare.scoring.terms import read_window_terms
from streamrare.scoring.weights import compute_window_components
from tests.scoring.samples import create_scorer, generate_irregular_payments

FIELDS = ["bin", "channel", "country", "method", "tags"]


def to_item_set(event):
    value_lists = {
        name: value if isinstance(value, list) else [value] for name, value in event.items()
    }
    return frozenset((name, value) for name, values in value_lists.items() for value in values)


def compute_reference_misfits(event, others):
    """Return, per field of `event`, the mean misfit of its items given the events `others`."""
    misfits_by_field = defaultdict(list)
    for item in event:
        frequency = (sum(item in other for other in others) + 0.5) / (len(others) + 1)
        surprisals = []
        for condition in event - {item}:
            matching = [other for other in others if condition in other]
            joint_count = sum(item in other for other in matching)
            surprisals.append(-log((joint_count + frequency) / (len(matching) + 1)))
        misfits_by_field[item[0]].append(np.mean(surprisals) + RARITY_DISCOUNT * log(frequency))
    return {name: np.mean(values) for name, values in misfits_by_field.items()}


def test_misfits_match_a_recount_after_expiry_and_retractions():
    events = [{name: event[name] for name in FIELDS} for event in generate_irregular_payments(750)]
    # A retraction removes the newest equal event, so the retracted events must be unique.
    counts = Counter(map(to_item_set, events))
    retracted = [index for index in range(650, 750, 2) if counts[to_item_set(events[index])] == 1][
        :30
    ]
    scorer = create_scorer(window=200, slide=20)
    scorer.process(Batch([*events, *(Retraction(events[index]) for index in retracted)]))
    window = [to_item_set(events[index]) for index in range(580, 750) if index not in retracted]

    stream, layout, state = scorer._stream, scorer._layout, scorer._state
    terms = read_window_terms(stream, layout, stream.window.get_seqs())
    misfits = (
        compute_window_components(state.counts, state.weights, terms)[0] / state.weights.misfit
    )

    assert len(misfits) == len(window)
    for index, event in enumerate(window):
        for name, misfit in compute_reference_misfits(
            event, window[:index] + window[index + 1 :]
        ).items():
            assert misfits[index, layout.columns[name]] == pytest.approx(misfit)


def test_couplings_match_a_walk_on_the_dense_transition_matrix():
    rng = np.random.default_rng(0)
    table = rng.choice(3, (200, 4), p=[0.7, 0.2, 0.1]) + 3 * np.arange(4)
    columns, count = np.repeat(np.arange(4), 3), np.bincount(table.ravel())
    joint_count = Counter((u, v) for row in table.tolist() for u in row for v in row if u != v)
    mode = count.reshape(4, 3).max(axis=1)[columns]
    outlierness = ((mode - count) / mode + 1 - mode / 200) / 2
    transitions = (
        np.array([[joint_count[u, v] for v in range(12)] for u in range(12)]) * outlierness / count
    )
    transitions /= transitions.sum(axis=1, keepdims=True)
    probabilities = np.full(12, 1 / 12)
    for _ in range(WALK_STEPS):
        probabilities = (1 - DAMPING) / 12 + DAMPING * probabilities @ transitions
    expected = probabilities * probabilities.reshape(4, 3).sum(axis=1)[columns]
    assert compute_couplings(np.arange(0, 801, 4), table.ravel(), columns) == pytest.approx(
        expected
    )


def test_misfit_is_exact_when_the_probability_product_would_underflow():
    typical = {f"f{n}": [f"v{m}" for m in range(3)] for n in range(15)}
    events = [typical] * 6000 + [typical | {"f0": ["odd"]}]
    scorer = create_scorer()
    scorer.process(Batch(events))
    state, column = scorer._state, scorer._layout.columns["f0"]
    terms = read_window_terms(scorer._stream, scorer._layout, np.array([6000]))
    [misfits], _ = compute_window_components(state.counts, state.weights, terms)
    expected = compute_reference_misfits(to_item_set(events[-1]), [to_item_set(typical)] * 6000)[
        "f0"
    ]
    assert misfits[column] / state.weights.misfit[column] == pytest.approx(expected)
