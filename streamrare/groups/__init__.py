"""An independent monitor for each value of one field."""

from streamrare.groups.grouped_monitor import GroupedMonitor

__all__ = ["GroupedMonitor"]
