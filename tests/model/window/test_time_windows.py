"""Windows that are measured in event time."""

import random

import pytest

from streamrare import InputError, Monitor, mine
from tests.streams import format_timestamp

HOUR, YEAR = 3600, 365 * 86_400


def summarize_hour_window(*seconds, **options):
    monitor = Monitor(window="1h", slide="1m", time_field="t", min_count=1, max_size=1, **options)
    monitor.update({"t": None if s is None else format_timestamp(s), "v": "x"} for s in seconds)
    return monitor.summary()


@pytest.mark.parametrize("seed", range(5))
def test_a_window_contains_the_events_since_its_start_even_out_of_order(seed):
    rng = random.Random(seed)
    times = [10 * n + rng.uniform(-100, 100) for n in range(2000)]
    start = max(times) // 60 * 60 - HOUR
    summary = summarize_hour_window(*times)
    assert summary.in_window == sum(time >= start for time in times)
    assert (summary.late, summary.future) == (0, 0)


def test_one_future_timestamp_does_not_move_the_watermark():
    summary = summarize_hour_window(*range(0, 1000, 10), YEAR, *range(1000, 2000, 10))
    assert (summary.in_window, summary.future) == (201, 1)


def test_an_event_with_a_future_timestamp_expires_with_adjacent_events():
    assert (
        summarize_hour_window(*range(0, 100, 10), YEAR, *range(100, 2 * HOUR + 1, 10)).in_window
        == 361
    )


def test_a_pause_is_accepted_once_its_events_outnumber_those_that_expire():
    assert summarize_hour_window(*range(0, 1000, 10), *range(YEAR, YEAR + 100, 10)).in_window == 110
    summary = summarize_hour_window(*range(0, 1000, 10), *range(YEAR, YEAR + 1000, 10))
    assert (summary.in_window, summary.future) == (100, 0)


def test_a_late_event_is_counted_and_expires_at_the_next_slide():
    before = [*range(HOUR * 5, HOUR * 5 + 30), 0]
    assert (summarize_hour_window(*before).in_window, summarize_hour_window(*before).late) == (
        31,
        1,
    )
    assert summarize_hour_window(*before, HOUR * 5 + 60).in_window == 31


def test_the_watermark_recovers_from_a_burst_of_future_timestamps():
    summary = summarize_hour_window(*range(100), *[YEAR] * 20, *range(100, 3 * HOUR + 1))
    assert summary.in_window == HOUR + 1


def test_events_without_a_time_are_counted_and_expire():
    summary = summarize_hour_window(*range(10), None, *range(10, 2 * HOUR + 1, 10))
    assert (summary.in_window, summary.unstamped) == (361, 1)


@pytest.mark.parametrize(
    "format_time",
    [format_timestamp, lambda s: 1_800_000_000 + s, lambda s: (1_800_000_000 + s) * 1000],
)
def test_the_time_field_is_inferred(format_time):
    rng = random.Random(0)
    events = [
        {"born": format_timestamp(-rng.randrange(50 * YEAR)), "seen_at": format_time(n), "v": "x"}
        for n in range(5000)
    ]
    [pattern] = mine("frequent", events, window="10m", min_count=100)
    assert pattern.count == 601


def test_a_time_window_without_times_is_an_error():
    with pytest.raises(InputError, match="no time field was found"):
        Monitor(window="1h").update([{"v": "x"}] * 1000)
    with pytest.raises(InputError, match="'when' holds no times"):
        mine("frequent", [{"v": "x"}], window="1h", time_field="when")


def test_a_jittered_timestamp_is_preferred_to_a_constant_date():
    rng, monitor = random.Random(0), Monitor(window="2m")
    times = (format_timestamp(n / 20 + rng.uniform(0, 60)) for n in range(12_000))
    monitor.update({"v": "2012-10-17", "timestamp": time} for time in times)
    assert (monitor.summary().time_field, monitor.roles()["v"].role) == ("timestamp", "category")
    assert monitor.summary().in_window < 3000


def test_expiring_all_events_at_once_does_not_grow_the_contingency_tables():
    def build_payment(n, second):
        return {"t": 1.7e9 + second, "bin": f"b{n % 40}", "country": f"c{n % 40 % 7}"}

    monitor = Monitor(window="1h", slide="1m", time_field="t")
    monitor.learn([build_payment(n, n / 100) for n in range(20_000)])
    tables = monitor.model.dependencies.tables
    capacities = len(tables.groups.rows), len(tables.cells.rows)
    monitor.learn([build_payment(n, 3 * HOUR + n) for n in range(2000)])
    assert monitor.summary().in_window == 2000
    assert (len(tables.groups.rows), len(tables.cells.rows)) == capacities
