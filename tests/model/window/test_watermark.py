"""Events that the rest of the stream outvotes do not move the watermark."""

import random

import numpy as np
import pytest

from streamrare import Monitor, mine
from streamrare.common.serialization import copy_state
from streamrare.config.units import StreamSpan
from streamrare.model.window.watermark import MIN_TOLERANCE_SECONDS, Watermark
from tests.streams import format_timestamp, generate_payments, split_randomly

HOUR, DAY = 3600, 86_400


def build_watermark():
    return Watermark(StreamSpan(seconds=DAY), StreamSpan(seconds=DAY / 100))


def add_bursts(times, burst_size, offset):
    """Shift `burst_size` of every 600 times, after the first 3,000."""
    index = np.arange(len(times))
    return times + offset * ((index >= 3000) & (index % 600 < burst_size))


@pytest.mark.parametrize("burst_size", [1, 5, 60, 250])
@pytest.mark.parametrize("offset", [6 * HOUR, 2 * DAY, 365 * DAY, -2 * DAY])
def test_bursts_from_a_wrong_clock_do_not_move_it(burst_size, offset):
    true_times = np.arange(20_000) * 10.0
    watermark = build_watermark()
    watermarks = watermark.advance(add_bursts(true_times, burst_size, offset)).watermarks
    assert np.all(watermarks <= true_times)
    assert np.all(watermarks[5:] >= true_times[5:] - 10 * 2 * (burst_size + 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_scattered_minority_of_four_in_ten_does_not_move_it(seed):
    true_times = np.arange(20_000) * 2.0
    is_skewed = (np.random.default_rng(seed).random(len(true_times)) < 0.4) & (true_times > 2000)
    watermarks = build_watermark().advance(true_times + 2 * DAY * is_skewed).watermarks
    assert np.all(watermarks <= true_times)
    assert watermarks[-1] > true_times[-1] - 60


def test_a_clock_that_runs_fast_cannot_pull_it_ahead_in_small_steps():
    true_times = np.arange(50_000) * 1.0
    times = np.where(np.arange(len(true_times)) % 20 == 19, 2 * true_times, true_times)
    watermarks = build_watermark().advance(times).watermarks
    assert np.max(watermarks - true_times) <= 2 * MIN_TOLERANCE_SECONDS


def test_a_stuck_minority_cannot_stall_it_after_a_pause():
    times = np.append(np.arange(10_000) * 5.0, 7 * DAY + np.arange(5000) * 5.0)
    times[10_000::10] = 49_995
    assert build_watermark().advance(times).watermarks[-1] == times[-1]


def test_a_backfill_smaller_than_the_window_does_not_move_it_back():
    times = np.concatenate([30 * DAY + np.arange(10_000) * 2.0, np.arange(3000) * 2.0])
    assert np.all(np.diff(build_watermark().advance(times).watermarks[5:]) >= 0)


def test_it_reaches_the_end_of_days_that_are_shuffled():
    rng = np.random.default_rng(0)
    times = np.concatenate([DAY * (day + rng.random(3000)) for day in range(5)])
    assert build_watermark().advance(times).watermarks[-1] > 5 * DAY - 600


@pytest.mark.parametrize("step", [HOUR, DAY, 30 * DAY])
def test_it_follows_a_sparse_stream_within_a_few_events(step):
    times = np.arange(200.0) * step
    assert np.all(build_watermark().advance(times).watermarks[10:] >= times[5:-5])


@pytest.mark.parametrize("seed", range(5))
def test_batch_sizes_and_restarts_change_nothing(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(20, 8000) + 3 * DAY * (rng.random(8000) < 0.001))
    times = add_bursts(times, 40, 2 * DAY) - 9 * DAY * (rng.random(8000) < 0.02)
    times[rng.random(8000) < 0.05] = np.nan
    single_batch, restarted, traces, seq = build_watermark(), build_watermark(), [], 0
    expected = single_batch.advance(times)
    for batch in split_randomly(times, seed, 300):
        traces.append(restarted.advance(batch, seq))
        seq += len(batch)
        state, restarted = copy_state(restarted.dump_state()), build_watermark()
        restarted.load_state(state)
    np.testing.assert_equal(np.concatenate(traces, axis=1), np.array(expected))
    np.testing.assert_equal(restarted.dump_state(), single_batch.dump_state())


def generate_events(times):
    return [{"at": format_timestamp(time), "kind": "sale"} for time in times]


def count_last_day(events):
    [pattern] = mine("frequent", events, window="24h", only=["kind"], min_count=1)
    return pattern.count


def test_a_few_events_after_a_last_pause_end_the_window_of_a_whole_source():
    events = generate_events([*range(0, 30_000, 10), *range(3 * DAY, 3 * DAY + 200, 10)])
    assert count_last_day(events) == 20


def test_a_last_burst_like_earlier_ones_does_not_end_it():
    events = generate_events(add_bursts(np.arange(4220) * 10.0, 20, 2 * DAY))
    assert count_last_day(events) == 4220


def build_skewed_payments(offset, has_device):
    rng, events = random.Random(0), generate_payments(25_000, per_second=0.2)
    for seq, event in enumerate(events):
        is_skewed = seq >= 6000 and seq % 600 < 5
        event["device"] = "d99" if is_skewed and has_device else f"d{rng.randrange(30)}"
        event["time"] = format_timestamp(5 * seq + offset * is_skewed)
    return events


@pytest.mark.parametrize(
    ("offset", "has_device", "message"),
    [
        (2 * DAY, True, "device=d99 has a wrong clock: in 10 of its last 10 events, time is"),
        (2 * HOUR, True, "about 2h ahead of the rest of the stream"),
        (-2 * DAY, True, "about 2d behind the rest of the stream"),
        (2 * DAY, False, "A clock is wrong: in 10 of the last 1,000 events, time is about 2d"),
    ],
)
def test_a_skewed_source_raises_one_alert_and_expires_no_events_early(offset, has_device, message):
    monitor = Monitor(window="24h")
    alerts = monitor.update(build_skewed_payments(offset, has_device))
    [alert] = [a for a in alerts if a.evidence.get("change") == "clock skew"]
    assert message in alert.message
    assert alert.evidence["seconds"] == pytest.approx(offset, abs=60)
    assert monitor.summary().in_window == pytest.approx(DAY / 5, rel=0.02)


def test_late_events_with_nothing_in_common_raise_no_alert():
    alerts = Monitor(window="24h").update(build_skewed_payments(-2 * DAY, has_device=False))
    assert not [alert for alert in alerts if alert.evidence.get("change") == "clock skew"]


def find_skew_messages(monitor, times, devices=None):
    rng = random.Random(5)
    events = (
        {
            "at": format_timestamp(int(time)),
            "country": f"c{rng.randrange(8)}",
            "device": (devices or {}).get(index, f"d{rng.randrange(10)}"),
        }
        for index, time in enumerate(times)
    )
    return [a.message for a in monitor.update(events) if a.evidence.get("change") == "clock skew"]


def test_the_disorder_of_a_whole_stream_is_not_clock_skew():
    rng = random.Random(5)
    shuffled_days = [day * DAY + rng.randrange(DAY) for day in range(20) for _ in range(400)]
    assert find_skew_messages(Monitor(), shuffled_days) == []
    delayed = [5 * index - rng.expovariate(1 / 1800) for index in range(6000)]
    assert find_skew_messages(Monitor(window="2h", time_field="at"), delayed) == []


def test_a_burst_beyond_the_quorum_is_not_attributed_to_other_sources():
    devices = dict.fromkeys(range(4800, 6000), "bad")
    times = [20 * index + 2 * DAY * (index in devices) for index in range(9000)]
    messages = find_skew_messages(Monitor(window="24h", time_field="at"), times, devices)
    assert [message for message in messages if "device=bad" not in message] == []
