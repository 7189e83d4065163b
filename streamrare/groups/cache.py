"""An LRU cache of the groups in memory, which evicts to a spill store."""

import gc
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamrare.alerting.summary import Summary, update_total_summary
from streamrare.common.records import Batch
from streamrare.common.serialization import check_keys, convert_value
from streamrare.config.settings import Settings
from streamrare.groups.lazy_monitor import LazyMonitor
from streamrare.groups.spill_store import SpillStore, TemporarySpillStore
from streamrare.stream_monitor import ProcessResult, StreamMonitor

MAX_IDLE_EVENTS = 2_000_000
"""A group is evicted after this many events of other groups without an access."""
MAX_GARBAGE_BYTES = 64 << 20
"""Monitors have reference cycles, so a garbage collection runs after evicting this much."""


@dataclass
class CacheEntry:
    group: LazyMonitor
    counted_summary: Summary
    """The group's summary as it is currently included in the total."""
    memory_bytes: int = 0
    last_access_seq: int = 0


class GroupCache:
    """Keeps groups in memory up to `max_bytes`. Eviction is lossless, so it changes no result."""

    def __init__(self, settings: Settings, max_bytes: int) -> None:
        self.spill_store: SpillStore = TemporarySpillStore()
        self.spill_ids: dict[str, int] = {}
        """By group: the id of its snapshot in the spill store, if that is up to date."""
        self.entries: OrderedDict[str, CacheEntry] = OrderedDict()
        """Least recently used first."""
        self.memory_bytes = self._garbage_bytes = 0
        self._settings, self._max_bytes = settings, max_bytes
        self._empty_summary = self._total_summary = StreamMonitor(settings).summary()
        self._stale_summary_names: set[str] = set()
        self._unmasked_spill_ids: set[int] = set()
        """The ids of the snapshots that were saved under earlier masking rules."""

    def process(self, name: str, batch: Batch, suppress_alerts: bool, seq: int) -> ProcessResult:
        """Process `batch` in group `name`, creating it if necessary, and record a use at `seq`."""
        entry = self._load_entry(name)
        result = entry.group.process(batch, suppress_alerts)
        if name in self.spill_ids:
            self.spill_store.delete(self.spill_ids.pop(name))
        entry.last_access_seq = seq
        self._stale_summary_names.add(name)
        self._evict_entries(entry, seq)
        return result

    def get_group(self, name: str, seq: int) -> LazyMonitor:
        """Return the group `name`, loading it if necessary, and record a use at `seq`."""
        entry = self._load_entry(name)
        entry.last_access_seq = seq
        self._evict_entries(entry, seq)
        return entry.group

    def build_summary(self) -> Summary:
        """Return the total of the summaries of all groups, including the spilled ones."""
        for name in list(self._stale_summary_names):
            self._update_total_summary(name)
        return self._total_summary

    def dump_state(self) -> dict[str, Any]:
        """Return spill ids if the store is durable, writing only changed groups; else snapshots."""
        self._mask_spilled_snapshots()
        if self.spill_store.is_durable:
            for name in self.entries:
                self._spill_group(name)
            return {
                "spill_ids": self.spill_ids,
                "snapshots": {},
                "total_summary": self.build_summary(),
            }
        snapshots = {name: self._get_snapshot(name) for name in {**self.spill_ids, **self.entries}}
        return {"spill_ids": {}, "snapshots": snapshots, "total_summary": self.build_summary()}

    def load_state(self, state: dict[str, Any]) -> None:
        """Load `state`, with every group in the spill store."""
        check_keys(state, ("spill_ids", "snapshots", "total_summary"))
        self.spill_ids = convert_value(state, "spill_ids", dict[str, int])
        for name, snapshot in convert_value(state, "snapshots", dict[str, bytes]).items():
            self.spill_ids[name] = self.spill_store.put(snapshot)
        self._total_summary = convert_value(state, "total_summary", Summary)

    def apply_masking(self, mask_name: Callable[[str], str]) -> None:
        """Rename the loaded groups with `mask_name`. The next `dump_state` masks their data."""
        self.spill_ids = {mask_name(name): spill_id for name, spill_id in self.spill_ids.items()}
        self._unmasked_spill_ids = set(self.spill_ids.values())

    def _mask_spilled_snapshots(self) -> None:
        for name, spill_id in self.spill_ids.items():
            if spill_id in self._unmasked_spill_ids:
                group = LazyMonitor.restore(self.spill_store.get(spill_id), self._settings)
                self.spill_ids[name] = self.spill_store.put(group.snapshot())
                self.spill_store.delete(spill_id)
        self._unmasked_spill_ids.clear()

    def _load_entry(self, name: str) -> CacheEntry:
        if name not in self.entries:
            if (spill_id := self.spill_ids.get(name)) is None:
                group = LazyMonitor(self._settings)
            else:
                group = LazyMonitor.restore(self.spill_store.get(spill_id), self._settings)
            self.entries[name] = CacheEntry(group, group.build_summary(self._empty_summary))
        self.entries.move_to_end(name)
        return self.entries[name]

    def _evict_entries(self, accessed_entry: CacheEntry, seq: int) -> None:
        """Update the size of `accessed_entry`, then evict idle groups and those over budget."""
        self.memory_bytes -= accessed_entry.memory_bytes
        accessed_entry.memory_bytes = accessed_entry.group.memory_bytes
        self.memory_bytes += accessed_entry.memory_bytes
        while len(self.entries) > 1:
            name, entry = next(iter(self.entries.items()))
            if (
                self.memory_bytes <= self._max_bytes
                and seq - entry.last_access_seq < MAX_IDLE_EVENTS
            ):
                break
            self._update_total_summary(name)
            self._spill_group(name)
            del self.entries[name]
            self.memory_bytes -= entry.memory_bytes
            self._garbage_bytes += entry.memory_bytes
        if self._garbage_bytes > MAX_GARBAGE_BYTES:
            self._garbage_bytes = 0
            gc.collect()

    def _spill_group(self, name: str) -> None:
        if name not in self.spill_ids:
            self.spill_ids[name] = self.spill_store.put(self._get_snapshot(name))

    def _get_snapshot(self, name: str) -> bytes:
        if name in self.spill_ids:
            return self.spill_store.get(self.spill_ids[name])
        return self.entries[name].group.snapshot()

    def _update_total_summary(self, name: str) -> None:
        entry = self.entries[name]
        current = entry.group.build_summary(self._empty_summary)
        previous, entry.counted_summary = entry.counted_summary, current
        self._total_summary = update_total_summary(self._total_summary, previous, current)
        self._stale_summary_names.discard(name)
