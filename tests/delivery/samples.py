"""Factories of alerts and rejects. `bounds` are the arguments of `range`."""

import json

from streamrare.common.records import Alert, Item, Reject


def make_alert(number=0, **changes):
    fields = {
        "id": f"id{number}",
        "fingerprint": f"cause{number}",
        "kind": "violation",
        "severity": "warning",
        "surprise": 5.0,
        "seq": number,
        "time": "2027-01-02T09:14:03Z",
        "source": {"topic": "payments", "partition": 3, "offset": 88121},
        "message": "card_bin=411111 had country=US in 2,310 of 2,310 events; this one has RO",
        "items": (Item("card_bin", "411111"), Item("country", "RO")),
        "evidence": {"count": 0, "out_of": 2310, "expected": "US"},
    }
    return Alert(**fields | changes)


def make_alerts(*bounds, **changes):
    return [make_alert(number, **changes) for number in range(*bounds)]


def make_ids(*bounds):
    return [record.id for record in make_alerts(*bounds)]


def make_reject(raw=b'{"amount": '):
    return Reject({"file": "events.jsonl", "line": 214}, "broken JSON", raw)


def read_alert_ids(*paths):
    return [json.loads(line)["id"] for path in paths for line in path.read_bytes().splitlines()]
