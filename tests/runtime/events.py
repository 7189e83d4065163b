"""Generated payments with the dependency bin -> country, and helpers to compare their alerts."""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import count, islice

from streamrare.monitor import Monitor

START_TIME = datetime(2026, 12, 1, tzinfo=UTC)
WARM_UP_EVENTS = 12_000
"""After this many events without a violation, a violation raises a warning."""


def generate_payments(violation_rate=0.01, start=START_TIME):
    """Yield payments endlessly, one per second. `violation_rate` of them have a wrong country."""
    rng = random.Random(0)
    for seq in count():
        card_bin = rng.randrange(40)
        shift = rng.randrange(1, 8) if rng.random() < violation_rate else 0
        yield {
            "time": f"{start + timedelta(seconds=seq):%Y-%m-%dT%H:%M:%S}Z",
            "bin": f"b{card_bin}",
            "country": f"c{(card_bin + shift) % 8}",
            "channel": rng.choice(["pos", "web", "app"]),
            "amount": rng.randrange(1, 200) / 2,
        }


def take_events(event_count, events=None):
    """Return the next `event_count` of `events`, by default of new generated payments."""
    return list(islice(events or generate_payments(), event_count))


def build_incident_events(start=START_TIME):
    """Return events of which only the last violates the dependency and raises a warning."""
    events = take_events(WARM_UP_EVENTS + 1, generate_payments(violation_rate=0, start=start))
    events[-1] |= {"bin": "b1", "country": "c2"}
    return events


def append_events(path, events):
    """Append `events` to `path` as JSON lines, and return `path`."""
    with path.open("a") as file:
        file.writelines(f"{json.dumps(event)}\n" for event in events)
    return path


def read_json_lines(path):
    """Parse the complete JSON lines of `path`. A missing file has none."""
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def summarize_alerts(alerts):
    """Reduce JSON `alerts` to sorted (seq, severity, message), which no source affects."""
    return sorted((alert["seq"], alert["severity"], alert["message"]) for alert in alerts)


def compute_expected_alerts(events, history=(), **options):
    """Return the sorted (seq, severity, message) of an uninterrupted monitor's alerts."""
    monitor = Monitor(**{"min_severity": "info"} | options)
    monitor.learn(history)
    alerts = monitor.update(events)
    assert alerts, "the events raise no alert, so a comparison would be vacuous"
    return sorted((alert.seq, alert.severity, alert.message) for alert in alerts)
