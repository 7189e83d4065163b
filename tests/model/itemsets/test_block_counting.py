"""The border's counting strategies, which are chosen only for speed, give equal results."""

import math
import random

import numpy as np
import pytest

from streamrare import Monitor
from streamrare.common.records import Batch
from streamrare.model.itemsets import border
from streamrare.model.model import ModelUpdate
from tests import streams


def generate_correlated_events(seed):
    """Yield events with equal fields, except for a few that have many deficits at once."""
    rng = random.Random(seed)
    for _ in range(6000):
        value = rng.randrange(4)
        event = {field: rng.randrange(4) if rng.random() < 0.002 else value for field in "abcdefg"}
        x = rng.randrange(3)
        yield event | {"x": x, "y": (value + x) % 3 if rng.random() > 0.003 else 0}


def compute_deficits_and_counts(events, seed):
    model = Monitor(window=2500, slide=700, exact_values=True, max_size=2 + seed % 3).model
    batches = streams.split_randomly(events, seed, 1500)
    results = (result for batch in batches for result in model.process_batch(Batch(batch)))
    deficits = [result.deficits for result in results if isinstance(result, ModelUpdate)]
    expected_counts, prior_counts, slots = map(np.concatenate, zip(*deficits, strict=True))
    return {
        "expected_counts": expected_counts.tolist(),
        "prior_counts": prior_counts.tolist(),
        "paths": slots[expected_counts > 0].tolist(),
        "trie_counts": model.border.counts[: model.border.used_cell_count].tolist(),
    }


@pytest.mark.parametrize("seed", range(6))
def test_blocks_and_per_event_walks_give_equal_counts_and_deficits(seed, monkeypatch):
    events = list(generate_correlated_events(seed))
    monkeypatch.setattr(border, "BLOCK_CELLS_PER_WALK_STEP", 0)
    from_walks = compute_deficits_and_counts(events, seed)
    assert len(from_walks["paths"]) > 10
    monkeypatch.setattr(border, "BLOCK_CELLS_PER_WALK_STEP", math.inf)
    assert compute_deficits_and_counts(events, seed) == from_walks


def test_blocks_from_bitmaps_and_from_rows_agree_after_a_slot_is_released(monkeypatch):
    events = [
        {"a": n % 3, "b": n % 5, "fad": "in" if n < 1500 and n % 7 == 0 else f"out{n % 2}"}
        for n in range(5000)
    ]

    def iter_count_totals():
        monitor = Monitor(window=2000, slide=250, min_count=200)
        for start in range(0, 5000, 250):
            monitor.learn(events[start : start + 250])
            yield monitor.model.border.mean_event_width, monitor.model.border.counts.sum()

    monkeypatch.setattr(border, "BLOCK_CELLS_PER_WALK_STEP", math.inf)
    from_bitmaps = list(iter_count_totals())
    monkeypatch.setattr(border, "MAX_BITMAP_BYTES", 0)
    assert list(iter_count_totals()) == from_bitmaps
