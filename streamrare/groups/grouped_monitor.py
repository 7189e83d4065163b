"""One monitor per group, behind the interface of a single `Monitor`."""

from collections.abc import Iterator
from functools import partial
from heapq import nsmallest
from operator import attrgetter
from typing import Any, NoReturn

from msgspec.structs import replace

from streamrare.alerting.explain import Explanation
from streamrare.alerting.summary import Summary
from streamrare.common.errors import ConfigError, InputError
from streamrare.common.records import Alert, Batch, Event, Reject
from streamrare.common.serialization import check_keys, convert_value, load_part
from streamrare.groups.cache import GroupCache
from streamrare.groups.partitioner import GroupPartitioner, restore_source_position, split_position
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.model.windowed_stream import WindowedStream
from streamrare.stream_monitor import ProcessResult, StreamMonitor, assign_position


class GroupedMonitor(StreamMonitor):
    """The result of `Monitor(group_by=FIELD)`. Each group alerts as an independent monitor would.

    >>> from streamrare import Monitor
    >>> shops = Monitor(group_by="shop")
    >>> cards = [{"bin": f"b{n % 7}", "country": f"c{n % 7}"} for n in range(5000)]
    >>> shops.update([card | {"shop": "north"} for card in cards])
    []
    >>> anomaly = {"bin": "b1", "country": "c2"}
    >>> alerts = shops.update([anomaly | {"shop": "south"}, anomaly | {"shop": "north"}])
    >>> [(alert.group, alert.seq) for alert in alerts]
    [('north', 5001)]
    >>> shops.largest(5)
    [('north', 5001), ('south', 1)]
    >>> len(shops["north"].dependencies())
    2
    """

    def _build_components(self) -> None:
        self._partitioner, self._unassigned_count = GroupPartitioner(self.settings), 0
        self.cache = GroupCache(self._partitioner.settings, self.settings.group_memory << 20)
        self.preparer = self._partitioner.preparer

    @property
    def model(self) -> NoReturn:  # type: ignore[override]
        raise ConfigError(f"each {self._partitioner.field} has a separate model; use monitor[NAME]")

    @property
    def event_count(self) -> int:
        return self._partitioner.event_count

    @property
    def record_count(self) -> int:
        return self._partitioner.event_count

    @property
    def memory(self) -> int:
        return self.cache.memory_bytes + self._partitioner.key_index.memory_bytes

    def __len__(self) -> int:
        return len(self._partitioner.group_sizes)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self._partitioner.group_sizes)

    def __contains__(self, name: str) -> bool:
        return name in self._partitioner.group_sizes

    def __getitem__(self, name: str) -> StreamMonitor:
        """Return the current monitor of group `name`, for queries only, or raise KeyError."""
        if name not in self:
            raise KeyError(name)
        return self.cache.get_group(name, self.event_count).materialize_monitor()

    def largest(self, count: int) -> list[tuple[str, int]]:
        """Return (name, event count) for the `count` groups that have had the most events."""
        return nsmallest(
            count, self._partitioner.group_sizes.items(), key=lambda pair: (-pair[1], pair[0])
        )

    def get_cached_monitors(self) -> list[StreamMonitor]:
        """Return the monitors of the groups that are in memory and have a model."""
        return [entry.group.monitor for entry in self.cache.entries.values() if entry.group.monitor]

    def process(self, batch: Batch, *, suppress_alerts: bool = False) -> ProcessResult:
        """Process each event of `batch` in its group. Return the alerts and the rejects."""
        if batch is END_OF_INPUT and self.settings.basket_by:
            return self._process_group_batches(dict.fromkeys(self, batch), suppress_alerts)
        result = ProcessResult([], [])
        for partitioned in self._partitioner.partition_batch(batch, self._get_stream):
            self._unassigned_count += len(partitioned.rejects)
            alerts, rejects = self._process_group_batches(partitioned.batches, suppress_alerts)
            result.alerts.extend(alerts)
            result.rejects.extend(partitioned.rejects + rejects)
        return result

    def explain(self, event: Event) -> Explanation:
        """Explain `event` with the monitor of its group. Raise InputError if it is rejected."""
        partitioned = self._partitioner.preview_partition(Batch([event]))
        if partitioned.rejects:
            raise InputError(partitioned.rejects[0].reason)
        [(name, group_batch)] = partitioned.batches.items()
        monitor = self[name] if name in self else StreamMonitor(self._partitioner.settings)
        explanation = monitor.explain(group_batch.events[0])
        alerts = [
            assign_position(replace(alert, group=name), self.event_count, None)
            for alert in explanation.alerts
        ]
        return replace(explanation, alerts=alerts)

    def summary(self) -> Summary:
        """Return the total of the summaries of all groups."""
        total, partitioner = self.cache.build_summary(), self._partitioner
        limits = partitioner.limits.counts
        return replace(
            total,
            events=self.event_count - total.rejected,  # A group's rejects have consumed seqs.
            rejected=total.rejected + self._unassigned_count,
            unmatched_deletes=total.unmatched_deletes + partitioner.unmatched_retractions,
            limits={name: count + limits.get(name, 0) for name, count in total.limits.items()},
            memory=self.memory,
        )

    def dump_state(self) -> dict[str, Any]:
        return {
            "partitioner": self._partitioner.dump_state(),
            "cache": self.cache.dump_state(),
            "unassigned_count": self._unassigned_count,
            "masking": self.preparer.masker.dump_rules(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        check_keys(state, ("partitioner", "cache", "unassigned_count", "masking"))
        load_part(self._partitioner, state, "partitioner")
        load_part(self.cache, state, "cache")
        self._unassigned_count = convert_value(state, "unassigned_count", int)
        if not self.preparer.masker.verify_rules(convert_value(state, "masking", dict)):
            mask_name = partial(self.preparer.masker.mask_value, self._partitioner.field)
            self._partitioner.apply_masking(mask_name)
            self.cache.apply_masking(mask_name)

    def _rebuild_model(self) -> None:
        """Do nothing: each group applies new settings when it is loaded from the spill store."""

    def _get_stream(self, name: str) -> WindowedStream:
        return self.cache.get_group(name, self.event_count).get_stream()

    def _process_group_batches(
        self, batches: dict[str, Batch], suppress_alerts: bool
    ) -> ProcessResult:
        alerts: list[Alert] = []
        rejects: list[Reject] = []
        # Process cached groups first, or loading the others could evict them before their turn.
        for name in sorted(batches, key=lambda name: name not in self.cache.entries):
            result = self.cache.process(name, batches[name], suppress_alerts, self.event_count)
            alerts += (
                assign_position(replace(alert, group=name), *split_position(alert.source))
                for alert in result.alerts
            )
            rejects += map(restore_source_position, result.rejects)
        return ProcessResult(sorted(alerts, key=attrgetter("seq", "group")), rejects)
