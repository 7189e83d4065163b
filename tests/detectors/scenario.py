"""A stream that triggers every finding family of every registered detector."""

import random

from streamrare import Retraction
from tests import streams

OPTIONS = {
    "window": 16_000,
    "dependencies": [{"if": ["terminal"], "then": "site"}],
    "beliefs": [
        {"name": "settled", "per": "ref", "if": {"step": "hold"}, "then": {"step": "settle"}}
        | {"never": {"step": "void"}, "min_gap": "2s", "max_gap": "1m", "timeout": "2m"}
    ],
    "relations": [
        {"equation": "gross = amount + fee"},
        {"discover": True, "among": ["amount", "fee"]},
    ],
    "queries": [
        {"name": "common", "method": "frequent", "every": 3000}
        | {"parameters": {"min_support": 0.015, "max_size": 1}}
    ],
}
EVENT_COUNT = 44_000


def generate_events():
    rng, events = random.Random(1), streams.generate_payments(EVENT_COUNT, per_second=5)
    for event in events:
        user = rng.randrange(300)
        event |= {"user": f"u{user}", "city": f"k{(user + rng.randrange(2)) % 30}"}
        event |= {"site": f"s{len(event['terminal'])}", "shift": rng.choice("xyz")}
        lane_index = "xyz".index(event["shift"]) + len(event["method"]) + rng.randrange(2)
        event["lane"] = "abc"[lane_index % 3]
        event["till"] = f"d{(int(event['country'][1]) + 'xyz'.index(event['shift'])) % 3}"
    events[9000] |= {"bin": "b1", "country": "c2", "till": None}
    events[10_000] |= {"realm": "test"}
    events[11_000] |= {"amount": 90_000}
    events[12_000] |= {"channel": "pos", "method": "wallet", "lane": None}
    events[13_000] |= {"user": "u0", "city": "k15"}
    events[14_000] |= {"terminal": "t1", "site": "s4"}
    events[15_000] |= {"shift": "x", "method": "tap", "lane": "c", "till": None}
    events[21_000] |= {"bin": "b0", "country": "c0", "shift": "x", "till": "d1"}
    events[22_000] |= {"bin": "b2", "country": "c99", "till": None}
    events[22_500] |= {"user": "u-new", "city": "k-new", "bin": "b-new", "agent": "a-new"}
    events[22_800] |= {"override": "yes"}
    events[35_000] |= {"realm": "test"}
    for seq in range(23_000, 24_000, 120):
        events[seq] |= {"terminal": "t999", "agent": "a299", "site": "s4"}
    for seq in range(26_000, 28_000, 7):
        events[seq]["agent"] = "a250"
    for event in events[30_000:]:
        event["country"] = f"c{rng.randrange(8)}" if rng.random() < 0.5 else event["country"]
    shop_rng = random.Random(2)
    for seq, event in enumerate(events):
        shop = shop_rng.randrange(seq >= 8000, 10)
        is_wrong = shop_rng.random() < (0.05 if seq >= 37_000 else 0.01)
        event |= {"shop": f"p{shop}", "zone": f"z{(shop + is_wrong) % 5}"}
    for event in events[42_000:]:
        event["time"] = "unknown"
    for event in events[40_500:]:
        del event["realm"]
    for seq in range(100, EVENT_COUNT - 600, 230):
        gap, step = rng.choice([3, 60, 60, 60, 400]), rng.choice(["settle"] * 5 + ["void", None])
        events[seq] |= {"ref": f"r{seq}", "step": "hold"}
        events[seq + rng.choice([1, 5])] |= {"ref": f"r{seq}"}
        events[seq + gap] |= {"ref": f"r{seq}", "step": step}
    for event in events[::5]:
        event["fee"] = round(0.03 * event["amount"], 2)
        event["gross"] = round(event["amount"] + event["fee"], 2)
    for seq in (*range(7000, EVENT_COUNT, 4005), *range(33_000, 33_500, 5)):
        events[seq][rng.choice(["fee", "gross"])] += 1
    for seq in range(17_010, 19_000, 50):
        events[seq] |= {"device": "d7", "time": streams.format_timestamp(seq / 5 + 7200)}
    for seq in range(500, EVENT_COUNT, 997):
        events[seq] = Retraction(events[seq - 300])
    return events
