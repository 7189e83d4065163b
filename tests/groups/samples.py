"""Tenants whose payments follow different rules."""

import random
from collections import defaultdict

from msgspec import UNSET
from msgspec.structs import replace

from streamrare import Monitor

TENANT_WEIGHTS = {"north": 50, "south": 35, "west": 12, "tiny": 0.3, None: 3}


def generate_tenant_events(event_count, seed=0):
    rng, events = random.Random(seed), []
    for tenant in rng.choices(list(TENANT_WEIGHTS), list(TENANT_WEIGHTS.values()), k=event_count):
        card_bin, is_anomaly = rng.randrange(12), rng.random() < 0.002
        country = (card_bin + list(TENANT_WEIGHTS).index(tenant) + is_anomaly) % 6
        event = {"bin": f"b{card_bin}", "country": f"c{country}", "amount": rng.randrange(400) / 4}
        events.append(event | {"tenant": tenant, f"only_{tenant}": rng.randrange(2)})
    return events


def run_independent_monitors(events, **options):
    """Run a monitor per tenant. Return the alerts, with seqs in `events`, and the monitors."""
    seqs = defaultdict(list)
    for seq, event in enumerate(events):
        seqs[event["tenant"] or "(none)"].append(seq)
    monitors, alerts = {name: Monitor(**options) for name in seqs}, []
    for name, group_seqs in seqs.items():
        group_alerts = monitors[name].update([events[seq] | {"tenant": None} for seq in group_seqs])
        alerts += [replace(alert, seq=group_seqs[alert.seq], group=name) for alert in group_alerts]
    assert len({alert.group for alert in alerts} - {UNSET}) > 1
    return clear_ids(sorted(alerts, key=lambda alert: alert.seq)), monitors


def clear_ids(alerts):
    return [replace(alert, id="") for alert in alerts]
