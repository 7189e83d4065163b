"""A value that has left the window is not called new."""

import pytest

from streamrare import Monitor
from tests.streams import format_timestamp, split_randomly

WINDOW = 4000


def generate_events(count=14_000):
    events = [
        {"at": format_timestamp(n), "region": f"r{n % 2}", "plan": "basic"} for n in range(count)
    ]
    for index in range(10, 410, 4):
        events[index] |= {"region": "north", "coupon": "spring"}
    return events


def get_last_alert(monitor, **fields):
    event = {"at": format_timestamp(monitor.event_count), "region": "r0", "plan": "basic"} | fields
    [alert] = monitor.update([event])
    return alert


@pytest.mark.parametrize("max_batch_size", [300, 20_000])
def test_a_returning_value_has_its_earlier_count_and_last_event(max_batch_size):
    monitor = Monitor(window=WINDOW, sensitivity=3)
    for batch in split_randomly(generate_events(), 0, max_batch_size):
        monitor.learn(batch)
    alert = get_last_alert(Monitor.restore(monitor.snapshot()), region="north")
    assert alert.message.startswith(
        "region=north is back after 100 earlier events, the last at 2027-01-01T00:06:46Z: region"
    )
    assert alert.message.endswith("all 4,000 times in the window")
    assert (alert.evidence["earlier_count"], alert.evidence["last_seen"]["seq"]) == (100, 406)


def test_a_value_that_never_occurred_is_new():
    monitor = Monitor(window=WINDOW, sensitivity=3)
    monitor.learn(generate_events())
    alert = get_last_alert(monitor, region="south")
    assert alert.message.startswith("region=south is new: ")
    assert (alert.evidence["earlier_count"], alert.evidence["counted_since"]) == (0, 0)


def test_a_returning_field_is_not_called_new():
    monitor = Monitor(window=WINDOW, sensitivity=3)
    monitor.learn(generate_events())
    message = get_last_alert(monitor, coupon="spring").message
    assert message.startswith("coupon is back: none of the 4,000 events in the window had it")


def test_a_change_of_masking_discards_the_hashes_and_says_since_when_it_counts():
    monitor = Monitor(window=WINDOW, sensitivity=3)
    monitor.learn(generate_events())
    settings = Monitor(window=WINDOW, sensitivity=3, fields={"coupon": {"mask": True}}).settings
    alert = get_last_alert(Monitor.restore(monitor.snapshot(), settings), region="north")
    assert alert.message.startswith("region=north is new since event 10,000: ")
