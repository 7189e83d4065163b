"""The driver of a cluster run: the delivery half of the loop, fed by the workers."""

import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import asdict, replace

from streamrare.alerting.summary import Summary, update_total_summary
from streamrare.cluster.configs import build_driver_config
from streamrare.cluster.run_context import RunContext
from streamrare.cluster.worker_pool import PollResult, WorkerPool
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from streamrare.config.silences import Silence
from streamrare.delivery import SinkStats
from streamrare.monitor import Monitor
from streamrare.observer import StepResult
from streamrare.runtime.delivery_stage import DeliveryStage, build_dispatcher
from streamrare.runtime.loop import MAX_LATEST_REJECTS
from streamrare.storage.outbox import MemoryOutbox


class ClusterDriver:
    """Delivers the records of the workers in `pool` to the sinks that are not Kafka topics.

    Its outbox is in memory, as a worker keeps each record until the driver acknowledges it. It is
    also the `RunView` that observers receive, with totals over the workers.
    """

    def __init__(self, location: str, pool: WorkerPool, context: RunContext) -> None:
        config = build_driver_config(context.config)
        self.source = pool
        self.source_location = location
        self.stored_silences = context.driver_state.silences
        self._context = context
        self._empty_summary = Monitor(config.monitor_settings).summary()
        self._outbox = MemoryOutbox()
        dispatcher = build_dispatcher(config, self._outbox)
        self.delivery = DeliveryStage(config, pool, self._outbox, dispatcher)

    def close(self) -> None:
        self.delivery.dispatcher.close()

    def iter_steps(self) -> Iterator[StepResult]:
        """Poll the workers and deliver their records, until every worker has finished."""
        return self.delivery.run_steps(
            self.source.iter_polls(),
            self._deliver_records,
            self._wait_for_capacity,
            is_unbounded=self.config.is_unbounded(self.source_location),
        )

    def _deliver_records(self, poll: PollResult) -> StepResult:
        delivery, start_time = self.delivery, time.perf_counter()
        alerts, silenced = delivery.split_silenced(poll.alerts, self.stored_silences)
        records = delivery.select_records(alerts, poll.rejects)
        self._outbox.append(records)
        duration = time.perf_counter() - start_time
        delivery.dispatch(poll.offsets, has_new_records=bool(records))
        return StepResult(Batch(()), alerts, silenced, poll.rejects, duration)

    def _wait_for_capacity(self, timeout: float) -> bool:
        """There is no backpressure during a stop, when the workers hand over their last records."""
        return self.source.is_stopping or self._outbox.wait_for_capacity(timeout)

    # The remaining members implement `RunView`, which documents them.

    @property
    def config(self) -> RunConfig:
        return self._context.config

    @property
    def event_count(self) -> int:
        return sum(status.summary.events for status in self.source.get_worker_statuses())

    @property
    def silenced_count(self) -> int:
        return sum(status.silenced_count for status in self.source.get_worker_statuses())

    @property
    def latest_rejects(self) -> list[str]:
        statuses = self.source.get_worker_statuses()
        return [text for status in statuses for text in status.latest_rejects][-MAX_LATEST_REJECTS:]

    @property
    def silences(self) -> tuple[Silence, ...]:
        return (*self.delivery.configured_silences, *self.stored_silences)

    def save_silences(self, silences: Sequence[Silence]) -> None:
        silences = self.delivery.prepare_silences(silences)
        if silences != self.stored_silences:
            self._context.save_silences(silences)
            self.stored_silences = silences

    def build_summary(self) -> Summary:
        summaries = [status.summary for status in self.source.get_worker_statuses()]
        total = self._empty_summary
        for summary in summaries:
            total = update_total_summary(total, self._empty_summary, summary)
        return replace(
            total,
            memory=sum(summary.memory for summary in summaries),
            dependencies=max((summary.dependencies for summary in summaries), default=0),
        )

    def get_sink_stats(self) -> dict[str, SinkStats]:
        totals = self.delivery.get_stats()
        for status in self.source.get_worker_statuses():
            for label, stats in status.sink_stats.items():
                totals[label] = _add_sink_stats(totals.get(label, SinkStats()), stats)
        return totals

    def get_max_watermark(self) -> float | None:
        watermarks = (status.event_time for status in self.source.get_worker_statuses())
        return max(filter(None, watermarks), default=None)

    def get_oldest_event_time(self) -> None:
        """Workers do not report it."""

    def put_values(self, values: Mapping[str, object]) -> None:
        """The driver stores no values."""

    def get_values[T](self, prefix: str, value_type: type[T]) -> list[T]:
        return []


def _add_sink_stats(first: SinkStats, second: SinkStats) -> SinkStats:
    counts = {
        name: value + getattr(second, name)
        for name, value in asdict(first).items()
        if isinstance(value, int)
    }
    return SinkStats(**counts, error=first.error or second.error)
