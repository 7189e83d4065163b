"""The dispatcher, which runs one thread for each sink."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from streamrare.common.records import SEVERITIES, Alert, Severity
from streamrare.config.kafka import KafkaSettings
from streamrare.config.sinks import SinkSettings, validate_distinct_sinks
from streamrare.delivery.sink_sender import SinkSender, format_record
from streamrare.delivery.sink_state import SinkStats
from streamrare.delivery.sinks import SinkContext, build_sink
from streamrare.storage.outbox import Outbox, TimeSource

log = logging.getLogger(__name__)


class SinkThread(threading.Thread):
    """Calls `sender.run_once` until it is stopped or a fatal exception is stored in `error`.

    It first joins `predecessors`, the previous threads of the same sink, and calls `on_step` after
    each step.
    """

    def __init__(
        self, sender: SinkSender, predecessors: list[SinkThread], on_step: Callable[[], None]
    ) -> None:
        super().__init__(name=sender.settings.label, daemon=True)
        self.sender = sender
        self.error: Exception | None = None
        self._predecessors = predecessors
        self._on_step = on_step
        self._wake_event = threading.Event()
        self._should_stop = False

    def wake(self) -> None:
        """End the wait between two steps."""
        self._wake_event.set()

    def stop(self) -> None:
        """Ask the thread to end after its current step, without waiting for it."""
        self._should_stop = True
        self.wake()

    def run(self) -> None:
        try:
            self._join_predecessors()
            while not self._should_stop:
                delay_seconds = self.sender.run_once()
                self._on_step()
                self._wake_event.wait(delay_seconds)
                self._wake_event.clear()
        except Exception as error:
            self.error = error
            with suppress(Exception):  # If the outbox was at fault, it may fail again.
                self._on_step()
        finally:
            self.sender.close()

    def _join_predecessors(self) -> None:
        """Let the sink's previous threads finish their sends, so that two never write at once."""
        while self._predecessors:
            if (predecessor := self._predecessors.pop()).is_alive():
                predecessor.join()
        self.sender.load_progress()


class SinkDispatcher:
    """Drains an outbox into `sinks`, each in its own thread and at its own rate.

    `monitor_name` identifies the monitor to Kafka and Alertmanager. It must be equal for an
    instance and its replacement, and differ between monitors. `min_severity` applies to sinks
    without their own. `may_resume` means that this run may continue an earlier one, whose last
    alerts must then not be repeated.

    `get_stats` and `get_delivered_position` are thread-safe. Only the thread of the processing loop
    may call the other methods.
    """

    def __init__(
        self,
        outbox: Outbox,
        sinks: Sequence[SinkSettings],
        *,
        monitor_name: str,
        min_severity: Severity = "warning",
        kafka: KafkaSettings | None = None,
        clock: TimeSource = time.time,
        may_resume: bool = True,
    ) -> None:
        self._context = SinkContext(
            outbox, monitor_name, kafka or KafkaSettings(), clock, may_resume
        )
        self._outbox = outbox
        self._min_severity = min_severity
        self._threads: dict[str, SinkThread] = {}
        self._retired_threads: list[SinkThread] = []
        self._progress_condition = threading.Condition()
        self._last_backlog_number: float = 0
        self._trimmed_position = 0
        self._is_started = False
        self.reconfigure(sinks)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the threads of the sinks. Those of later reconfigurations start at once."""
        self._is_started = True
        for thread in self._threads.values():
            if thread.ident is None:
                thread.start()

    def wake(self) -> None:
        """Notify the sinks of new entries. Call it after each append to the outbox."""
        for thread in self._threads.values():
            thread.wake()
        if not self._threads:
            self._handle_progress()

    def raise_if_failed(self) -> None:
        """Raise, in the caller's thread, the fatal error of any sink."""
        for thread in self._threads.values():
            if thread.error:
                raise thread.error

    def set_behind(self, is_behind: bool) -> None:
        """Set whether the entries appended from now on come from a backlog of input."""
        if is_behind != (self._last_backlog_number == math.inf):
            self._last_backlog_number = math.inf if is_behind else self._outbox.get_last_number()
            for thread in self._threads.values():
                thread.sender.last_backlog_number = self._last_backlog_number
            self.wake()

    def get_delivered_position(self) -> int:
        """Return the outbox number up to which no record awaits a send, a digest or a retry."""
        positions = [thread.sender.settled_position for thread in self._threads.values()]
        return min(positions, default=self._outbox.get_last_number())

    def get_stats(self) -> dict[str, SinkStats]:
        """Return the statistics of each sink, by label."""
        return {label: thread.sender.get_stats() for label, thread in self._threads.items()}

    def reconfigure(
        self, sinks: Sequence[SinkSettings], min_severity: Severity | None = None
    ) -> None:
        """Switch to `sinks` without waiting for any thread. A ConfigError changes nothing."""
        validate_distinct_sinks(sinks)
        min_severity = min_severity or self._min_severity
        # The lock prevents trimming until the new sinks have their positions.
        with self._progress_condition:
            threads = {sink.label: self._get_or_create_thread(sink, min_severity) for sink in sinks}
            previous_threads, self._threads = self._threads, threads
        self._min_severity = min_severity
        senders = [thread.sender for thread in threads.values()]
        for sender in senders:
            sender.logs_digested_alerts = not any(
                _receives_all_alerts_of(other.settings, sender.settings) for other in senders
            )
        self._retired_threads = [thread for thread in self._retired_threads if thread.is_alive()]
        for label, thread in previous_threads.items():
            if threads.get(label) is not thread:
                thread.stop()
                self._retired_threads.append(thread)
            if label not in threads and (count := thread.sender.count_undelivered()):
                log.warning("sink %s was removed with %d records undelivered", label, count)
        if self._is_started:
            self.start()

    def drain(self, timeout: float | None, *, flush_digests: bool = True) -> dict[str, int]:
        """Call `wait_until_drained`, and return the counts of undelivered records by label."""
        self.wait_until_drained(timeout, flush_digests=flush_digests)
        counts = {
            label: thread.sender.count_undelivered() for label, thread in self._threads.items()
        }
        return {label: count for label, count in counts.items() if count}

    def log_undelivered_alerts(self) -> None:
        """Log, once each, the alerts that a sink other than stdout has not received."""
        alerts = {
            record.id: record
            for thread in self._threads.values()
            if thread.sender.settings.kind != "stdout"
            for record in thread.sender.iter_undelivered()
            if isinstance(record, Alert)
        }
        for alert in alerts.values():
            log.error("not delivered: %s", format_record(alert))

    def wait_until_drained(self, timeout: float | None, *, flush_digests: bool = True) -> bool:
        """Return whether every sink is drained, or has a fatal error, within `timeout` seconds.

        Call it after the last append, and again to wait longer. With `flush_digests=False`,
        rate-limited alerts stay in the sinks' stored progress for the next run.
        """
        threads, last_number = self._threads.values(), self._outbox.get_last_number()
        if flush_digests:
            self.set_behind(False)
            for thread in threads:
                thread.sender.is_closing = True
        self.wake()

        def has_finished(thread: SinkThread) -> bool:
            if thread.error:
                return True
            if flush_digests:
                return thread.sender.settled_position >= last_number
            return not thread.sender.get_stats().depth

        with self._progress_condition:
            return self._progress_condition.wait_for(
                lambda: all(map(has_finished, threads)), timeout
            )

    def close(self, timeout: float = 2.0) -> None:
        """Stop the threads. A thread that still blocks after `timeout` seconds is abandoned."""
        threads = [*self._threads.values(), *self._retired_threads]
        for thread in threads:
            thread.stop()
        deadline = time.monotonic() + timeout
        for thread in threads:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def _get_or_create_thread(self, settings: SinkSettings, min_severity: Severity) -> SinkThread:
        if settings.records == "alerts":
            settings = replace(settings, min_severity=settings.min_severity or min_severity)
        current = self._threads.get(settings.label)
        if current and current.sender.settings == settings:
            return current
        sink = build_sink(settings, self._context)
        sender = SinkSender(settings, sink, self._outbox, self._context.clock)
        sender.last_backlog_number = self._last_backlog_number
        predecessors = [
            thread
            for thread in (*self._threads.values(), *self._retired_threads)
            if thread.name == settings.label or thread.sender.settings.to == settings.to
        ]
        return SinkThread(sender, predecessors, self._handle_progress)

    def _handle_progress(self) -> None:
        """Notify waiting threads, and trim the entries that every sink has received."""
        with self._progress_condition:
            self._progress_condition.notify_all()
            # Unsettled entries stay, since a corrected URL is a new sink with an empty state.
            if (position := self.get_delivered_position()) > self._trimmed_position:
                self._outbox.trim(position)
                self._trimmed_position = position


def _receives_all_alerts_of(sink: SinkSettings, other: SinkSettings) -> bool:
    """Return whether `sink` receives individually every alert that is meant for `other`."""
    sink_rank, other_rank = (SEVERITIES.index(s.min_severity or "info") for s in (sink, other))
    return sink.records == "alerts" and not sink.messages_per_hour and sink_rank <= other_rank
