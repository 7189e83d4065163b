"""What a detector gets from being registered, and what it can read from its context."""

import re
import subprocess
import sys

import numpy as np
import pytest

from streamrare import InputError, Monitor, Retraction
from streamrare.common.arrays import NONE
from streamrare.detectors import registry
from streamrare.detectors.base import Detector
from tests.manual import ROOT
from tests.streams import generate_payments


class EventCountingDetector(Detector):
    name = "event count"

    event_count: int

    def __init__(self, context):
        super().__init__(context)
        self.event_count = 0

    def process_events(self, update):
        self.event_count += len(self.context.get_new_seqs(update))
        return ()

    def estimate_memory_bytes(self):
        return 1000 * self.event_count


def register_detector(monkeypatch):
    monkeypatch.setattr(registry, "DETECTORS", (*registry.DETECTORS, EventCountingDetector))


def get_detector(monitor):
    return monitor.detectors.instances[EventCountingDetector.name][""]


def test_its_state_is_stored_and_its_memory_is_counted(monkeypatch):
    plain = Monitor()
    register_detector(monkeypatch)
    extended = Monitor()
    for monitor in plain, extended:
        monitor.update(generate_payments(2000))
    assert get_detector(Monitor.restore(extended.snapshot())).event_count == 2000
    assert extended.memory - plain.memory == 2_000_000


def test_it_starts_empty_from_an_older_snapshot_and_is_never_dropped_in_silence(monkeypatch):
    monitor = Monitor()
    monitor.update(generate_payments(100))
    with monkeypatch.context() as patch:
        register_detector(patch)
        extended = Monitor.restore(monitor.snapshot())
    assert (extended.event_count, get_detector(extended).event_count) == (100, 0)
    with pytest.raises(InputError, match="unknown detector 'event count'"):
        Monitor.restore(extended.snapshot())


def test_the_context_reads_one_value_of_a_field_for_each_event(monkeypatch):
    register_detector(monkeypatch)
    monitor = Monitor(fields={"amount": {"bins": [10]}})
    first = {"card": "a", "amount": 4.5}
    events = [first, {"card": ["a", "b"], "amount": "NA"}, {"card": "a"}, Retraction({"card": "z"})]
    monitor.update(events)
    context, seqs = get_detector(monitor).context, np.arange(4)
    hashes = context.read_hashes(seqs, "card")
    assert hashes[0] == hashes[2] != hashes[1] == hashes[3] == NONE
    np.testing.assert_equal(context.read_numbers(seqs, "amount"), [4.5, np.nan, np.nan, np.nan])


def test_the_example_in_the_manual_raises_its_alert():
    """It runs in a new process, since the table of families is built on import."""
    manual = (ROOT / "docs" / "architecture.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    script = f"""{example}
from streamrare.detectors import registry
registry.DETECTORS += (StuckValueDetector,)
registry.FAMILIES[STUCK.priority] = STUCK
from streamrare import Monitor
from tests.streams import generate_payments
events = generate_payments(6000)
events[5000:5060] = [event | {{"terminal": "t0"}} for event in events[5000:5060]]
print(*(alert.message for alert in Monitor().update(events)))
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert result.stdout == "terminal=t0 is in all of the last 50 events\n"
