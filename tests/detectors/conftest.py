"""A monitor that has learned the first 20,000 normal events."""

import pytest

from streamrare import Monitor
from tests.detectors.normal_stream import NORMAL_EVENTS


@pytest.fixture(scope="module")
def snapshot():
    monitor = Monitor()
    assert monitor.update(NORMAL_EVENTS[:20_000]) == []
    return monitor.snapshot()


@pytest.fixture
def monitor(snapshot):
    return Monitor.restore(snapshot)
