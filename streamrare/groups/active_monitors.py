"""Queries over the monitors that are in memory: a single monitor, or those of cached groups."""

import math

from streamrare.groups import GroupedMonitor
from streamrare.stream_monitor import StreamMonitor


def get_max_watermark(monitor: StreamMonitor) -> float | None:
    """Return the highest watermark of the active monitors, or None if none has one."""
    times = (active.model.stream.watermark.current_time for active in get_active_monitors(monitor))
    return max(map(float, filter(math.isfinite, times)), default=None)


def get_oldest_event_time(monitor: StreamMonitor) -> float | None:
    """Return the earliest time of the active windows' oldest events, or None if none has one."""
    windows = (active.model.stream.window for active in get_active_monitors(monitor))
    times = (window.get_event_time(window.oldest_seq) for window in windows if window.size)
    return min(map(float, filter(math.isfinite, times)), default=None)


def get_active_monitors(monitor: StreamMonitor) -> list[StreamMonitor]:
    """Return the cached group monitors of a grouped `monitor`, or else `monitor` itself."""
    return monitor.get_cached_monitors() if isinstance(monitor, GroupedMonitor) else [monitor]
