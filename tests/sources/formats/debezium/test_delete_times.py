"""A delete does not advance the watermark."""

import pytest

from streamrare import Monitor, Retraction

START_TIME = 1_798_881_243


@pytest.mark.parametrize("time", [None, 0, START_TIME])
def test_a_bulk_delete_does_not_move_or_stall_a_time_window(time):
    rows = [{"id": n, "at": START_TIME + 10 * n} for n in range(6000)]
    deletes = [Retraction({"id": n, "at": time}) for n in range(3000)]
    monitor, reference = (Monitor(key="id", window="6h", time_field="at") for _ in range(2))
    reference.update(rows)
    assert monitor.update([*rows[:-100], *deletes, *rows[-100:]]) == []
    summary = monitor.summary()
    assert summary.in_window == reference.summary().in_window
    assert (summary.late, summary.unstamped) == (0, 0)
