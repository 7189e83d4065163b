"""Seeded streams for tests."""

import random
from datetime import UTC, datetime, timedelta

from streamrare import Retraction

START = datetime(2027, 1, 1, tzinfo=UTC)


def format_timestamp(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def draw_skewed(rng, value_count):
    return int(value_count * rng.random() ** 2)


def generate_drifting_events(seed, count, deletes=0.0, keys=0):
    """Return small records whose values, dependencies and constants keep changing."""
    rng, events, inserted = random.Random(seed), [], []
    for seq in range(count):
        era = seq // 150
        a, b = draw_skewed(rng, 5) + era, draw_skewed(rng, 3)
        event = {
            "a": a,
            "b": b,
            "of_a": a // 2 if rng.random() < (0.97 if era % 3 else 0.5) else rng.randrange(3),
            "of_both": (a + b) % 3 if rng.random() < 0.98 else None,
            "steady": "usual" if era % 4 else rng.choice(["usual", "odd"]),
            "tags": rng.sample("uvwx", rng.randrange(3)),
        }
        if keys:
            event["id"] = rng.randrange(keys)
        if inserted and rng.random() < deletes:
            events.append(Retraction(rng.choice(inserted[-200:])))
        else:
            events.append(event)
            inserted.append(event)
    return events


def generate_baskets(seed, count, items=9):
    rng = random.Random(seed)
    shares = [rng.random() for _ in range(items)]
    return [
        [
            f"i{(item + seq // 200) % 12}"
            for item, share in enumerate(shares)
            if rng.random() < share
        ]
        for seq in range(count)
    ]


def generate_payments(count, seed=0, per_second=None):
    """Return normal payments: a bin has one country, and the channel pos has no wallets."""
    rng, events = random.Random(seed), []
    for seq in range(count):
        card_bin, channel = rng.randrange(40), rng.choice(["pos", "web", "app"])
        event = {
            "bin": f"b{card_bin}",
            "country": f"c{card_bin % 8}",
            "channel": channel,
            "method": rng.choice(
                ["chip", "tap"] if channel == "pos" else ["chip", "tap", "wallet"]
            ),
            "terminal": f"t{draw_skewed(rng, 600)}",
            "agent": f"a{draw_skewed(rng, 300)}",
            "realm": "live",
            "amount": round(rng.uniform(5, 200), 2),
        }
        events.append(event | {"time": format_timestamp(seq / per_second)} if per_second else event)
    return events


def split_randomly(events, seed, max_size):
    rng, start = random.Random(seed), 0
    while start < len(events):
        yield events[start : (start := start + rng.randint(1, max_size))]
