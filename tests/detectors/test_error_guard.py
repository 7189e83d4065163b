"""An exception in one detector stops neither the others nor the run."""

import pytest

from streamrare import Monitor
from streamrare.detectors.field_statistics import FieldStatistics
from streamrare.detectors.new_values import NewValueDetector
from streamrare.detectors.rare_itemsets import RareItemsetDetector
from streamrare.detectors.sequences import SequenceDetector
from tests.streams import generate_payments

pytestmark = pytest.mark.detector_errors
BELIEF = {"name": "paid", "per": "bin", "if": {"step": "a"}, "then": {"step": "b"}}


def raise_error(*_):
    raise KeyError(" ".join(["event", "text"]))


@pytest.mark.parametrize(
    ("owner", "attribute", "name"),
    [
        (RareItemsetDetector, "process_events", "rare itemsets"),
        (FieldStatistics, "review", "field statistics"),
        (SequenceDetector, "process_events", "sequences"),
    ],
)
def test_the_other_detectors_continue(monkeypatch, caplog, owner, attribute, name):
    monkeypatch.setattr(owner, attribute, raise_error)
    monitor, events = Monitor(beliefs=[BELIEF]), generate_payments(6000)
    alerts = monitor.update([*events, events[0] | {"bin": "b1", "country": "c2"}])
    assert (alerts[-1].seq, alerts[-1].kind) == (6000, "violation")
    assert list(Monitor.restore(monitor.snapshot()).summary().detector_errors) == [name]
    [message] = [message for message in caplog.messages if "detector" in message]
    assert f"the {name} detector raised KeyError" in message
    assert "event text" not in message


def test_a_finding_whose_message_fails_is_still_an_alert(monkeypatch):
    monkeypatch.setattr(NewValueDetector, "_build_single_content", raise_error)
    events = generate_payments(6000)
    alert = Monitor().update([*events, events[0] | {"realm": "test"}])[-1]
    assert (alert.seq, alert.evidence["change"]) == (6000, "detector failed")
