"""Seeded streams and helpers for the scoring tests."""

import random
from datetime import UTC, datetime, timedelta

from streamrare.common.records import Batch, Retraction
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.scoring import Scorer

COUNTRIES = ["US", "NO", "RO", "JP", "BR"]
METHODS = {"web": ["card", "wallet"], "pos": ["card", "cash"], "app": ["wallet", "bank"]}


def generate_payments(count, seed=0):
    """`bin` determines `country`, `channel` constrains `method`, and `realm` is constant."""
    rng = random.Random(seed)
    events = []
    for _ in range(count):
        card, channel = rng.randrange(40), rng.choice(list(METHODS))
        events.append(
            {
                "bin": f"b{card}",
                "country": COUNTRIES[card % 5],
                "channel": channel,
                "method": rng.choice(METHODS[channel]),
                "amount": round(rng.lognormvariate(3, 1), 2),
                "realm": "live",
            }
        )
    return events


def generate_irregular_payments(count, seed=0):
    """Payments with ids, times, arrays, nesting, nulls and a field that appears halfway."""
    rng, start = random.Random(seed), datetime(2024, 1, 1, tzinfo=UTC)
    events = generate_payments(count, seed)
    for index, event in enumerate(events):
        event["id"] = f"{rng.getrandbits(60):x}"
        event["row"] = f"r{rng.randrange(400)}"
        event["ts"] = (start + timedelta(seconds=index)).isoformat()
        event["tags"] = rng.choices("abcdefg", k=rng.randrange(4))
        event["device"] = {"os": rng.choice(["ios", "linux", None]), "new": rng.random() < 0.1}
        if index > count // 2:
            event["fee"] = rng.random()
        if rng.random() < 0.02:
            event["amount"] = "NA"
    return events


def insert_retractions(events, seed=0):
    rng, changes = random.Random(seed), []
    for index, event in enumerate(events):
        changes.append(event)
        if rng.random() < 0.1:
            changes.append(Retraction(events[rng.randrange(max(0, index - 200), index + 1)]))
    return changes


def generate_baskets(count, seed=0):
    rng = random.Random(seed)
    item_groups = [[f"{prefix}{n}" for n in range(25)] for prefix in "xyz"]
    return [rng.sample(rng.choice(item_groups), rng.choice([2, 3, 4, 5, 20])) for _ in range(count)]


def generate_wide_events(count, seed=0):
    """30 pairs of fields that mostly agree, and are far apart in name order."""
    rng, events = random.Random(seed), []
    for _ in range(count):
        sources = {f"a{n}": rng.choice("pqr") for n in range(30)}
        copies = {f"z{n}": sources[f"a{n}"] if rng.random() < 0.8 else "s" for n in range(30)}
        events.append(sources | copies)
    return events


def create_scorer(**settings):
    return Scorer(parse_config(Settings, settings))


def train_scorer(events, **settings):
    scorer = create_scorer(**settings)
    scorer.process(Batch(events))
    return scorer


def compute_scores(events, **settings):
    return create_scorer(**settings).process(Batch(events))[0]
