"""The public `Monitor`, which is grouped if its settings have `group_by`."""

from typing import Any, Self, cast

from streamrare.config.settings import Settings
from streamrare.groups import GroupedMonitor
from streamrare.stream_monitor import StreamMonitor


class Monitor(StreamMonitor):
    """Learns what always holds in a window of events, and alerts on the exceptions.

    >>> monitor = Monitor(window=10_000)
    >>> cards = [{"bin": f"b{n % 7}", "country": f"c{n % 7}"} for n in range(5000)]
    >>> monitor.update(cards)
    []
    >>> print(monitor.update([{"bin": "b1", "country": "c2"}])[0].message)
    bin=b1 had country=c1 in 715 of 715 events; this one has country=c2

    Alerts depend on the events and their order alone: not on the sizes of the batches, nor on
    the queries in between.
    """

    def __new__(cls, settings: Settings | None = None, /, **options: Any) -> Self:
        is_grouped = options.get("group_by", settings and settings.group_by) is not None
        return cast(Self, super().__new__(_PublicGroupedMonitor if is_grouped else cls))


class _PublicGroupedMonitor(GroupedMonitor, Monitor):
    """A `GroupedMonitor` that is also an instance of `Monitor`."""
