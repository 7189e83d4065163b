"""The delivery half of a run: silences, sinks, backpressure and acknowledgements.

`ProcessingLoop` feeds it from a monitor. A cluster's driver feeds it from its workers.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from streamrare.common.records import Alert, Reject
from streamrare.config.run import RunConfig
from streamrare.config.silences import Silence
from streamrare.delivery import SinkDispatcher, SinkStats, find_matching_silence, mask_silences
from streamrare.observer import SourceStatus, StepResult
from streamrare.runtime.signals import ControlFlags
from streamrare.storage.outbox import Outbox

log = logging.getLogger(__name__)

BACKLOG_THRESHOLD_RECORDS = 10_000
MAX_PENDING_CURSORS = 10_000
"""If a failing sink exceeds this, dropping the oldest cursor only delays an acknowledgement."""
POLL_INTERVAL_SECONDS = 0.1


class Upstream(SourceStatus, Protocol):
    """The origin of the records: a `Source`, or a cluster's pool of workers."""

    def acknowledge(self, cursor: Any, /) -> None:
        """Record that every sink has the records raised by the input up to `cursor`."""


def build_dispatcher(config: RunConfig, outbox: Outbox) -> SinkDispatcher:
    """Create the sinks of `config`, without starting them. Raise ConfigError for an invalid one."""
    assert config.name is not None
    return SinkDispatcher(
        outbox,
        config.all_sinks,
        monitor_name=config.name,
        min_severity=config.min_severity,
        kafka=config.kafka,
        may_resume=bool(config.state or config.kafka.group),
    )


class DeliveryStage:
    """Delivers the records of `outbox`, and then acknowledges their input to `upstream`.

    For each batch the caller applies `split_silenced` and `select_records`, commits the records
    to the outbox, and calls `dispatch`.
    """

    def __init__(
        self, config: RunConfig, upstream: Upstream, outbox: Outbox, dispatcher: SinkDispatcher
    ) -> None:
        self.apply_config(config)
        self.dispatcher = dispatcher
        self._upstream = upstream
        self._outbox = outbox
        self._pending_cursors: deque[tuple[int, Any]] = deque(maxlen=MAX_PENDING_CURSORS)
        """Pairs of an outbox entry number, and the cursor to acknowledge once it is delivered."""
        self._is_started = False

    def apply_config(self, config: RunConfig) -> None:
        self.config = config
        self.configured_silences = mask_silences(config.silences, config)
        self._has_reject_sink = any(sink.records == "rejects" for sink in config.sinks)

    def get_stats(self) -> dict[str, SinkStats]:
        return self.dispatcher.get_stats()

    def prepare_silences(self, silences: Iterable[Silence]) -> tuple[Silence, ...]:
        """Return the unexpired ones of `silences` with their values masked, ready to be stored."""
        now = time.time()
        return mask_silences((s for s in silences if not s.is_expired(now)), self.config)

    def split_silenced(
        self, alerts: Iterable[Alert], stored_silences: Sequence[Silence]
    ) -> tuple[list[Alert], list[Alert]]:
        """Split `alerts` into (unsilenced, silenced) by the configured and `stored_silences`."""
        silences, now = (*self.configured_silences, *stored_silences), time.time()
        unsilenced: list[Alert] = []
        silenced: list[Alert] = []
        for alert in alerts:
            (silenced if find_matching_silence(silences, alert, now) else unsilenced).append(alert)
        return unsilenced, silenced

    def select_records(
        self, alerts: Sequence[Alert], rejects: Sequence[Reject]
    ) -> list[Alert | Reject]:
        """Return the records for the outbox: `alerts`, and `rejects` if a sink takes them."""
        return [*alerts, *rejects] if self._has_reject_sink else [*alerts]

    def dispatch(self, cursor: Any, *, has_new_records: bool) -> None:
        """Wake the sinks after a commit, and acknowledge `cursor` once its records are delivered.

        Raise the error of any sink that has failed permanently.
        """
        if has_new_records:
            self.dispatcher.wake()
        self.dispatcher.raise_if_failed()
        last_number = self._outbox.get_last_number()
        if self._pending_cursors and self._pending_cursors[-1][0] == last_number:
            self._pending_cursors.pop()
        self._pending_cursors.append((last_number, cursor))
        self._acknowledge_delivered()

    def run_steps[T](
        self,
        batches: Iterable[T],
        process: Callable[[T], StepResult],
        wait_for_capacity: Callable[[float], bool],
        *,
        is_unbounded: bool,
    ) -> Iterator[StepResult]:
        """Yield `process(batch)` for each of `batches`, and empty steps under backpressure.

        `wait_for_capacity(timeout)` returns whether another batch's records can be committed.
        Only an unbounded input has a backlog, whose alerts rate-limited sinks send as a digest.
        """
        is_behind = is_unbounded
        for batch in batches:
            self.dispatcher.set_behind(is_behind)
            # A standby instance must not open the sinks, which would fence the leader.
            if self._upstream.ready and not self._is_started:
                self._is_started = True
                self.dispatcher.start()
            yield from self._wait_while_full(wait_for_capacity)
            step = process(batch)
            is_behind = is_unbounded and _is_behind(self._upstream, is_behind)
            yield step

    def drain(self, flags: ControlFlags) -> dict[str, int]:
        """Wait for the sinks at the end of a run, and return the undelivered count of each.

        Progress restarts `drain_timeout`, unless `flags` requests a stop.
        """
        config, dispatcher = self.config, self.dispatcher
        if not self._upstream.ready and not self._is_started:
            return dispatcher.drain(0, flush_digests=False)
        dispatcher.start()
        # Standard output never times out: it cannot be down, but its reader may be a pager.
        stdout_labels = {sink.label for sink in config.all_sinks if sink.kind == "stdout"}
        flush_digests = not (flags.should_stop and config.state)
        deadline = time.monotonic() + config.drain_timeout
        previous_counts = None
        while not dispatcher.wait_until_drained(POLL_INTERVAL_SECONDS, flush_digests=flush_digests):
            counts = {label: stats.depth + stats.held for label, stats in self.get_stats().items()}
            is_active = counts != previous_counts or any(map(counts.get, stdout_labels))
            previous_counts = counts
            if is_active and not flags.should_stop:
                deadline = time.monotonic() + config.drain_timeout
            if time.monotonic() >= deadline:
                break
        self._acknowledge_delivered()
        dispatcher.raise_if_failed()
        if not (config.state or config.kafka.group):  # No later run raises these alerts again.
            dispatcher.log_undelivered_alerts()
        return dispatcher.drain(0, flush_digests=flush_digests)

    def _acknowledge_delivered(self) -> None:
        delivered_number, cursor = self.dispatcher.get_delivered_position(), None
        while self._pending_cursors and self._pending_cursors[0][0] <= delivered_number:
            _, cursor = self._pending_cursors.popleft()
        if cursor is not None:
            self._upstream.acknowledge(cursor)

    def _wait_while_full(self, wait_for_capacity: Callable[[float], bool]) -> Iterator[StepResult]:
        """Yield empty steps, so that signals are handled and health checks see no hung loop."""
        next_log_time = time.monotonic() + 1
        while self._is_started and not wait_for_capacity(POLL_INTERVAL_SECONDS):
            self.dispatcher.raise_if_failed()
            yield StepResult()
            if time.monotonic() >= next_log_time:
                next_log_time += 60
                stats = self.get_stats()
                log.error(
                    "the outbox is full, so no events are read and no sink gets new alerts until "
                    "%s catches up or is removed%s",
                    max(stats, key=lambda label: stats[label].depth, default="the driver"),
                    "" if self.config.state else "; with --state, far more alerts can wait on disk",
                )


def _is_behind(source: SourceStatus, was_behind: bool) -> bool:
    """A backlog starts with an outage or a large lag, and lasts until the lag is 0."""
    if (lag := source.lag) is None:
        return False
    return not source.ready or lag > (0 if was_behind else BACKLOG_THRESHOLD_RECORDS)
