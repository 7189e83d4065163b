"""Plaintext values in a saved model are masked when it is loaded under rules that cover them."""

import pickle
import random
import re

import msgspec
import pytest

from streamrare import ConfigError, Monitor, RareDetector, mine
from streamrare.common.hashing import compute_hash
from streamrare.encoding.masking.key_files import MASK_KEY_ENV_VAR
from streamrare.mining.risk.scorecard import RiskScore
from streamrare.storage.disk_store import DiskStore
from tests.delivery.harness import Receiver
from tests.encoding.masking.conftest import read_state_bytes
from tests.encoding.masking.samples import KEY
from tests.runtime.events import read_json_lines

OTHER_KEY = "some other key, long enough"
PLAINTEXT = re.compile(rb"hunter\d+|tenant-\d")


def build_login(user, password=None):
    password = f"hunter{user % 40 if password is None else password}"
    return {"user": f"u{user}", "password": {"S": password}, "tenant": f"tenant-{user % 2}"}


def generate_logins(count):
    """Users below 100 stop after a third of the events, so only their habits remain."""
    generator = random.Random(1)
    users = (generator.randrange(0 if seq < count / 3 else 100, 300) for seq in range(count))
    return list(map(build_login, users))


LOGINS = generate_logins(18_000)
UNMASKED = {"password": {"mask": False}}


def test_habits_are_masked_and_still_hold():
    monitor = Monitor(window=5000, fields=UNMASKED)
    monitor.update([*LOGINS, build_login(200, password=1)])
    later_events = [build_login(7), build_login(8, password=9)]
    expected = [(alert.seq, alert.kind) for alert in monitor.copy().update(later_events)]
    resumed = Monitor.restore(monitor.snapshot(), Monitor(window=5000).settings)
    snapshot = resumed.snapshot()
    assert b"hunter" not in snapshot
    assert (
        compute_hash("hunter7", compute_hash("password.S")).to_bytes(8, "little")[3:]
        not in snapshot
    )
    assert [(alert.seq, alert.kind) for alert in resumed.update(later_events)] == expected
    assert [seq for seq, _ in expected] == [len(LOGINS) + 2]


@pytest.mark.parametrize("options", [{}, {"group_by": "tenant"}], ids=["one", "groups"])
def test_no_byte_of_a_state_keeps_a_value_that_is_now_masked(harness, options):
    small_group_event = build_login(1) | {"tenant": "tenant-9"}
    harness.append_events([small_group_event, *LOGINS, build_login(200, password=1)])
    options = options | {"window": 5000, "drain_timeout": 0.1}
    with Receiver(default_response=503) as receiver:
        options["sinks"] = [{"to": receiver.url, "budget": 0}]
        undelivered_count = sum(harness.run(fields=UNMASKED, **options).undelivered.values())
        store = DiskStore(harness.state)
        alert = read_json_lines(harness.output)[-1]
        store.put_values({"recent alert warning 1": [1, {"alert": alert}]})
        store.close()
        assert "hunter" in alert["message"]
        harness.append_events([build_login(201)])
        receiver.default_response = 200
        result = harness.run(
            fields={"tenant": {"mask": True}},
            **options | {"drain_timeout": 20},
        )
    assert not PLAINTEXT.findall(read_state_bytes(harness))
    assert len(set(receiver.idempotency_keys)) >= undelivered_count > 0
    assert (result.undelivered, result.summary.events) == ({}, len(LOGINS) + 3)
    assert not PLAINTEXT.findall(receiver.requests[-1].body)


def test_groups_keep_their_models_when_their_field_is_masked():
    groups = Monitor(group_by="tenant")
    groups.update(LOGINS[:100])
    settings = Monitor(group_by="tenant", fields={"tenant": {"mask": True}}).settings
    resumed = Monitor.restore(groups.snapshot(), settings)
    resumed.update(LOGINS[:100])
    assert [size for _, size in resumed.largest(5)] == [2 * size for _, size in groups.largest(5)]
    assert sum(resumed[name].event_count for name in resumed) == 200


@pytest.mark.parametrize("options", [{}, {"group_by": "tenant"}], ids=["one", "groups"])
def test_a_snapshot_with_masks_is_rejected_under_another_key(monkeypatch, options):
    masked, plain = Monitor(**options), Monitor(fields=UNMASKED, **options)
    for monitor in masked, plain:
        monitor.update(LOGINS[:10])
    snapshots = Monitor.restore(masked.snapshot()).snapshot(), plain.snapshot()
    monkeypatch.setenv(MASK_KEY_ENV_VAR, OTHER_KEY)
    with pytest.raises(ConfigError, match=f"masked with another key.*set {MASK_KEY_ENV_VAR}"):
        Monitor.restore(snapshots[0])
    assert Monitor.restore(snapshots[1]).event_count == 10


def test_a_risk_score_with_masked_items_is_rejected_under_another_key(monkeypatch):
    events = [login | {"fraud": login["password"]["S"] == "hunter3"} for login in LOGINS[:900]]
    [fitted] = mine("risk-score", events, label="fraud")
    risk = RiskScore.from_json(msgspec.json.encode(fitted))
    assert risk.apply(events[:5]) == fitted.apply(events[:5])
    monkeypatch.setenv(MASK_KEY_ENV_VAR, OTHER_KEY)
    with pytest.raises(ConfigError, match="masked with another key"):
        risk.apply(events[:5])


def test_a_pickled_detector_has_no_secret_and_needs_its_key(monkeypatch):
    detector = RareDetector()
    detector.learn_many(LOGINS[:2000])
    for login in LOGINS[2000:2010]:
        detector.learn_one(login)
    data = pickle.dumps(detector)
    unkeyed_hash = compute_hash("hunter7", compute_hash("password.S")).to_bytes(8, "little")
    assert not [secret for secret in (b"hunter", KEY.encode(), unkeyed_hash) if secret in data]
    assert pickle.loads(data).score_one(LOGINS[0]) == detector.score_one(LOGINS[0])
    monkeypatch.setenv(MASK_KEY_ENV_VAR, OTHER_KEY)
    with pytest.raises(ConfigError, match="masked with another key"):
        pickle.loads(data)


def test_a_pickled_detector_without_masks_needs_no_key(monkeypatch):
    detector = RareDetector(fields=UNMASKED)
    detector.learn_many(LOGINS[:500])
    data = pickle.dumps(detector)
    monkeypatch.setenv(MASK_KEY_ENV_VAR, OTHER_KEY)
    assert pickle.loads(data).score_one(LOGINS[0]) == detector.score_one(LOGINS[0])
