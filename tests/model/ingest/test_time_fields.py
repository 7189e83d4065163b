"""The unit of a numeric time field, and input that is sorted newest first."""

import random
from datetime import timedelta

import pytest

from streamrare import InputError, Monitor, mine, profile
from tests.streams import START, format_timestamp, generate_payments

EPOCH_DAY, SPREADSHEET_DAY = 20_819, 46_388  # Both are START, 2027-01-01.


@pytest.mark.parametrize(
    "format_day",
    [
        lambda day: f"{START + timedelta(days=day):%Y%m%d}",
        lambda day: int(f"{START + timedelta(days=day):%Y%m%d%H}"),
        lambda day: f"{START + timedelta(days=day):%Y%m%d%H%M}",
        lambda day: EPOCH_DAY + day,
        lambda day: SPREADSHEET_DAY + day,
        lambda day: f"{SPREADSHEET_DAY + day}.0",
    ],
)
@pytest.mark.parametrize("first_value", [None, 0])
def test_numeric_dates_slide_the_window(format_day, first_value):
    events = [{"day": format_day(index // 20), "kind": "sale"} for index in range(1200)]
    events[0]["day"] = first_value
    window = profile(events, window="7d", time_field="day").window
    assert (window.events, window.end) == (160, "2027-03-01T00:00:00Z")


def test_a_spreadsheet_fraction_is_the_time_of_day():
    events = [{"at": SPREADSHEET_DAY + second / 86_400} for second in range(0, 33_244, 3)]
    assert profile(events, time_field="at").window.end == "2027-01-01T09:14:03Z"


def test_compact_dates_are_inferred_as_the_time_field():
    events = [{"day": f"{START + timedelta(days=n // 20):%Y%m%d}", "n": n % 3} for n in range(600)]
    assert profile(events).window.time_field == "day"


@pytest.mark.parametrize(("start", "options"), [(0, {}), (36_000, {"time_unit": "epoch"})])
def test_the_unit_stays_seconds_through_the_range_of_day_numbers(start, options):
    monitor = Monitor(window="1h", slide="1m", time_field="t", **options)
    for seconds in range(start, start + 30_000, 6000):
        monitor.update({"t": t, "kind": "sale"} for t in range(seconds, seconds + 6000, 10))
        assert monitor.summary().in_window == 366


def test_an_inferred_day_unit_is_logged_with_the_setting_that_overrides_it(caplog):
    Monitor(time_field="day").update([{"day": EPOCH_DAY}] * 100)
    [message] = caplog.messages
    assert "2027-01-01" in message
    assert "time_unit" in message


@pytest.mark.parametrize("options", [{}, {"window": "24h"}, {"time_field": "time"}])
@pytest.mark.parametrize("per_second", [0.01, 5])
def test_newest_first_input_raises_before_any_alert(options, per_second):
    monitor = Monitor(**options)
    with pytest.raises(InputError, match="newest first: time goes from 2027"):
        monitor.update(reversed(generate_payments(3000, per_second=per_second)))
    assert monitor.event_count < 1000


@pytest.mark.parametrize("options", [{}, {"window": "1h", "time_field": "at"}])
@pytest.mark.parametrize("page_size", [8, 100])
def test_ascending_pages_that_are_each_newest_first_are_accepted(options, page_size):
    times = [
        3600 * page - 3600 * row // page_size for page in range(60) for row in range(page_size)
    ]
    monitor = Monitor(**options)
    monitor.update({"at": format_timestamp(time), "kind": "sale"} for time in times)
    assert monitor.event_count == len(times)


def test_a_newest_first_group_is_warned_of_and_does_not_stop_the_others(caplog):
    monitor = Monitor(group_by="shop")
    monitor.update(
        {"at": format_timestamp(sign * 10 * index), "shop": shop}
        for index in range(3000)
        for shop, sign in (("north", 1), ("south", -1))
    )
    assert monitor.largest(2) == [("north", 3000), ("south", 3000)]
    assert any("newest first" in message for message in caplog.messages)


def test_descending_days_with_ascending_times_raise():
    times = [86_400 * (30 - index // 50) + 600 * (index % 50) for index in range(1500)]
    with pytest.raises(InputError, match="newest first"):
        Monitor().update({"at": format_timestamp(time), "kind": "sale"} for time in times)


def test_mining_a_whole_source_accepts_any_order_but_its_last_window_does_not():
    events = generate_payments(500, per_second=0.01)
    expected = mine("frequent", events, min_count=100, only=["channel"])
    assert mine("frequent", events[::-1], min_count=100, only=["channel"]) == expected
    with pytest.raises(InputError, match="newest first"):
        mine("frequent", events[::-1], window=100)


def test_a_descending_field_is_accepted_beside_an_ascending_one_or_with_a_role():
    events = [
        {"at": format_timestamp(60 * n), "due": format_timestamp(-60 * n)} for n in range(500)
    ]
    assert profile(events).window.time_field == "at"
    undated = [{"due": event["due"]} for event in events]
    assert profile(undated, fields={"due": {"role": "category"}}).window.time_field is None


@pytest.mark.parametrize("seed", range(10))
def test_unordered_times_are_not_detected_as_newest_first(seed):
    rng, monitor = random.Random(seed), Monitor()
    monitor.update({"born": format_timestamp(rng.randrange(10**8))} for _ in range(600))
    assert monitor.event_count == 600
