"""The state machine that sends the outbox to one sink. It has no thread and never sleeps."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import msgspec
from msgspec.structs import replace

from streamrare.common.records import SEVERITIES, Alert, Reject
from streamrare.config.sinks import SinkSettings
from streamrare.delivery.digest import MAX_DIGEST_BYTES, Digest, build_digest
from streamrare.delivery.errors import RefusedError, SinkDownError, SinkMisconfiguredError
from streamrare.delivery.json_format import count_fitting, to_json
from streamrare.delivery.rate_limit import RateLimiter
from streamrare.delivery.retries import ExponentialBackoff, RetryQueue
from streamrare.delivery.sink_state import SinkState, SinkStats
from streamrare.delivery.sinks.base import MAX_BATCH_RECORDS, Sink, SinkMessage
from streamrare.storage.outbox import Outbox, OutboxEntry, OutboxRecord, SinkProgress, TimeSource

log = logging.getLogger(__name__)

IDLE_POLL_SECONDS = 1.0
"""How often an idle sender checks for digests and resends that are due."""
BACKLOG_AGE_SECONDS = 300.0
"""Alerts that have waited this long in the outbox are a backlog."""


class _PendingSend(NamedTuple):
    """The next messages to send, and the position and rate limiter to store once they are sent."""

    messages: Sequence[SinkMessage]
    position: int
    rate_limiter: RateLimiter
    is_retry: bool = False
    """Whether its records are in the retry queue."""

    @property
    def records(self) -> Sequence[OutboxRecord]:
        if isinstance(self.messages[0], Digest):
            return self.messages[0].alerts
        return cast(Sequence[OutboxRecord], self.messages)


class SinkSender:
    """Sends the matching entries of `outbox` to `sink`, with rate limiting, retries and backoff.

    One thread calls `load_progress`, `run_once` and `close`. Other threads may call the getters and
    set `last_backlog_number`, `is_closing` and `logs_digested_alerts`.
    """

    def __init__(
        self, settings: SinkSettings, sink: Sink, outbox: Outbox, clock: TimeSource
    ) -> None:
        self.settings = settings
        self.last_backlog_number: float = 0
        """Entries up to this number come from a backlog of input."""
        self.is_closing = False
        """Whether the last entry is appended, so that no alert should wait for the rate limit."""
        self.logs_digested_alerts = False
        """Whether to log the alerts that a digest's text omits, as no other sink receives them."""
        self._log = logging.LoggerAdapter(log, {"sink": settings.label})
        self._sink = sink
        self._outbox = outbox
        self._clock = clock
        self._severities = SEVERITIES[SEVERITIES.index(settings.min_severity or "info") :]
        self._backoff = ExponentialBackoff(settings.backoff, settings.max_backoff)
        self._probe_backoff = ExponentialBackoff(settings.backoff, settings.max_backoff)
        self._stats = SinkStats()
        self._refusal_reason: str | None = None
        self._pending_send: _PendingSend | None = None
        self._is_open = self._has_reset_backoff = False
        self.load_progress()

    def load_progress(self) -> None:
        """Resume from the stored progress. A new sink starts at the oldest untrimmed entry."""
        progress = self._outbox.load_progress(self.settings.label)
        state = msgspec.convert(progress.state or {}, SinkState)
        last_number = self._outbox.get_last_number()
        next_entries = self._outbox.read(progress.position, 1)
        self.position = next_entries[0].number - 1 if next_entries else last_number
        limiter = replace(state.rate_limiter, per_hour=self.settings.messages_per_hour)
        destination = self.settings.checksum
        self._state = SinkState(
            destination=destination,
            # A named sink may now have another destination, to which its state does not apply.
            sink_state=state.sink_state if state.destination == destination else None,
            rate_limiter=limiter,
            last_idle_position=state.last_idle_position if limiter.pending_count else self.position,
            refused=state.refused,
        )
        self._retries = RetryQueue(state.refused)

    @property
    def settled_position(self) -> int:
        """The outbox number up to which no record awaits a send, a digest or a retry."""
        return self._state.settled_position

    def run_once(self) -> float:
        """Do one step, and return the seconds to wait before the next unless an entry arrives."""
        now = self._clock()
        if self.is_closing and not self._has_reset_backoff:
            self._has_reset_backoff = True
            self._backoff.reset_delay()
            self._probe_backoff.reset_delay()
        delay = self._backoff.get_remaining_seconds(now)
        # A retry repeats its message exactly, since the last attempt may have arrived. After a
        # long outage, however, the message is merged into a digest with the later alerts.
        if self._pending_send is None or (
            not delay and self._backoff.get_outage_seconds(now) > BACKLOG_AGE_SECONDS
        ):
            pending = self._prepare_send(now)
            self._pending_send = pending if pending.messages else None
            if not pending.messages and pending.position > self.position:
                self._save_progress(
                    pending.position, replace(self._state, rate_limiter=pending.rate_limiter)
                )
                return 0.0
        return delay or self._attempt_send()

    def close(self) -> None:
        """Close the sink. The next send reopens it."""
        self._is_open = False
        self._sink.close()

    def get_stats(self) -> SinkStats:
        """Return a copy of the sink's statistics."""
        position, state = self.position, self._state  # The reverse of `_save_progress`'s order.
        stats, refusal_reason = self._stats, self._refusal_reason
        return replace(
            stats,
            depth=max(self._outbox.get_last_number() - position, 0) + len(state.refused),
            held=state.rate_limiter.pending_count,
            error=stats.error or refusal_reason,
            is_rejecting=stats.is_rejecting or refusal_reason is not None,
            outage_seconds=int(self._backoff.get_outage_seconds(self._clock())),
        )

    def count_undelivered(self) -> int:
        """Return the number of records for this sink that it has not received."""
        limiter = self._state.rate_limiter
        # A limiter that was migrated from format 3 may count more alerts than it contains.
        counted_only = limiter.pending_count - len(limiter.pending_alerts)
        return counted_only + sum(1 for _ in self.iter_undelivered())

    def iter_undelivered(self) -> Iterator[OutboxRecord]:
        """Yield the records for this sink that it has not received."""
        position, state = self.position, self._state
        yield from (refused.record for refused in state.refused)
        yield from state.rate_limiter.pending_alerts
        while entries := self._outbox.read(position, MAX_BATCH_RECORDS):
            yield from (entry.record for entry in self._filter_entries(entries))
            position = entries[-1].number

    def _prepare_send(self, now: float) -> _PendingSend:
        """Select due retries, else new entries, else a refused record to probe the sink with."""
        if records := self._retries.select_due_records():
            return self._prepare_retry(records)
        limiter = self._state.rate_limiter
        if self._retries.is_full:
            pending = _PendingSend([], self.position, limiter)
        elif limiter.per_hour or limiter.pending_count:
            pending = self._prepare_rate_limited_send(limiter, now)
        else:
            entries = self._outbox.read(self.position, self._sink.max_batch_size)
            records = [entry.record for entry in self._filter_entries(entries)]
            pending = _PendingSend(records, self.position + len(entries), limiter)
        is_idle = not pending.messages and pending.position == self.position
        if is_idle and self._retries and not self._probe_backoff.get_remaining_seconds(now):
            self._probe_backoff.record_failure(now, 0.0)  # An acceptance resets it.
            return self._prepare_retry([self._retries.select_probe_record()])
        return pending

    def _prepare_retry(self, records: Sequence[OutboxRecord]) -> _PendingSend:
        """Return a send of the first queued `records`: a digest, if the sink has a rate limit."""
        limiter = self._state.rate_limiter
        messages: Sequence[SinkMessage] = records[: self._sink.max_batch_size]
        if limiter.per_hour:
            alerts = cast(Sequence[Alert], records[: count_fitting(records, MAX_DIGEST_BYTES)])
            messages = [build_digest(alerts, "after a refusal")] if len(alerts) > 1 else records[:1]
        return _PendingSend(messages, self.position, limiter, is_retry=True)

    def _prepare_rate_limited_send(self, limiter: RateLimiter, now: float) -> _PendingSend:
        """Move new alerts into `limiter`, up to the size of a digest, and dequeue one message."""
        entries = self._outbox.read(self.position, MAX_BATCH_RECORDS)
        position = self.position + len(entries)
        matching_entries = self._filter_entries(entries)
        alerts = [cast(Alert, entry.record) for entry in matching_entries]
        enqueue_count = 0
        if alerts:
            fitting_count = count_fitting([*limiter.pending_alerts, *alerts], MAX_DIGEST_BYTES)
            enqueue_count = max(max(fitting_count, 1) - len(limiter.pending_alerts), 0)
        is_full = enqueue_count < len(alerts)
        if is_full:
            position = matching_entries[enqueue_count].number - 1
        is_backlog = any(
            entry.number <= self.last_backlog_number or now - entry.added_at > BACKLOG_AGE_SECONDS
            for entry in matching_entries[:enqueue_count]
        )
        limiter = limiter.enqueue(alerts[:enqueue_count], now, is_backlog=is_backlog)
        if len(entries) == MAX_BATCH_RECORDS and not is_full:
            # More entries may follow, and the alert with the highest priority must go first.
            return _PendingSend([], position, limiter)
        message, limiter = limiter.dequeue(
            now,
            is_behind=position < self.last_backlog_number,
            is_closing=self.is_closing,
            is_full=is_full or self._is_blocking_outbox(),
        )
        return _PendingSend([message] if message else [], position, limiter)

    def _is_blocking_outbox(self) -> bool:
        """Return whether the outbox is full and cannot be trimmed until a digest is sent."""
        if self._outbox.wait_for_capacity(0):
            return False
        return any(
            entry.number > self._state.last_idle_position for entry in self._outbox.read(0, 1)
        )

    def _filter_entries(self, entries: Sequence[OutboxEntry]) -> list[OutboxEntry]:
        if self.settings.records == "rejects":
            return [entry for entry in entries if isinstance(entry.record, Reject)]
        return [
            entry
            for entry in entries
            if isinstance(entry.record, Alert) and entry.record.severity in self._severities
        ]

    def _attempt_send(self) -> float:
        """Open the sink, or run its maintenance and send. Return the delay in seconds."""
        try:
            if not self._is_open:
                self._open_sink()
                return 0.0
            self._sink.run_maintenance()
            pending = self._pending_send
            if pending:
                self._send(pending)
                self._stats.attempts += 1
        except SinkDownError as error:
            return self._handle_outage(error)
        if self._stats.error:
            self._log.info("sink %s works again", self.settings.label)
        self._stats.error, self._stats.is_rejecting = None, False
        self._backoff.record_success()
        if pending:
            return 0.0
        if self._retries:
            return min(self._probe_backoff.get_remaining_seconds(self._clock()), IDLE_POLL_SECONDS)
        return IDLE_POLL_SECONDS

    def _open_sink(self) -> None:
        position = self._sink.open(SinkProgress(self.position, self._state.sink_state))
        self._is_open = True
        if position > self.position:
            self._pending_send = None
        self._save_progress(position, replace(self._state, sink_state=self._sink.dump_state()))

    def _send(self, pending: _PendingSend) -> None:
        self._sink.has_queued_retries = bool(self._retries)
        queue_length = len(self._retries)
        try:
            written_count = self._sink.send(pending.messages, pending.position)
        except RefusedError as error:
            self._handle_refusal(pending, str(error))
        else:
            self._handle_acceptance(pending, written_count)
        self._pending_send = None
        if not pending.is_retry or len(self._retries) != queue_length:
            state = replace(
                self._state, sink_state=self._sink.dump_state(), rate_limiter=pending.rate_limiter
            )
            self._save_progress(pending.position, state)

    def _handle_acceptance(self, pending: _PendingSend, written_count: int) -> None:
        """Count `pending` as delivered. The sink already had all but `written_count` messages."""
        first_message = pending.messages[0]
        if isinstance(first_message, Digest):
            self._stats.digested += first_message.count
            for alert in first_message.alerts if self.logs_digested_alerts else ():
                if alert not in first_message.top:
                    self._log.info("digest %s contains %s", first_message.id, format_record(alert))
        else:
            self._stats.delivered += written_count
            self._stats.duplicates += len(pending.messages) - written_count
        self._retries.record_acceptance(pending.records)
        self._probe_backoff.record_success()
        if not self._retries:
            self._refusal_reason = None

    def _handle_refusal(self, pending: _PendingSend, reason: str) -> None:
        """Queue the records of `pending`, which the sink refused for `reason`, for a retry."""
        self._stats.failures += 1
        label, records = self.settings.label, pending.records
        if not pending.is_retry:
            self._retries.add_records(records, self._state.last_idle_position)
        is_probe = not self._retries.select_due_records()
        if invalid_record := self._retries.record_refusal(records):
            self._stats.refused += 1
            message = "sink %s accepts other records, but answers %s to this one; dropped: %s"
            self._log.error(message, label, reason, format_record(invalid_record))
            self._refusal_reason = self._refusal_reason if self._retries else None
        elif len(records) == 1:
            if is_probe or self._refusal_reason is None:
                message = "sink %s: %s; refused records kept for a retry: %d"
                self._log.warning(message, label, reason, len(self._retries))
            if self._refusal_reason is None and not is_probe:
                self._probe_backoff.record_failure(self._clock(), 0.0)
            self._refusal_reason = reason

    def _save_progress(self, position: int, state: SinkState) -> None:
        state = replace(state, refused=self._retries.dump_state())
        if not state.rate_limiter.pending_count:
            state = replace(state, last_idle_position=position)
        progress = SinkProgress(position, msgspec.to_builtins(state), state.settled_position)
        self._outbox.save_progress(self.settings.label, progress)
        # In this order, another thread never sees alerts as neither in the outbox nor pending.
        self._state = state
        self.position = position

    def _handle_outage(self, error: SinkDownError) -> float:
        """Close the sink after `error`, and return the backoff delay in seconds."""
        self.close()
        now = self._clock()
        self._backoff.record_failure(now, error.retry_after)
        delay = self._backoff.get_remaining_seconds(now)
        self._stats.attempts += 1
        self._stats.failures += 1
        self._stats.error = str(error)
        self._stats.is_rejecting = isinstance(error, SinkMisconfiguredError)
        self._log.warning("sink %s: %s; next try in %.1f s", self.settings.label, error, delay)
        return delay


def format_record(record: OutboxRecord) -> str:
    """Return `record` for a log line: an alert in full, or the position and reason of a reject."""
    return f"alert {to_json(record).decode()}" if isinstance(record, Alert) else f"reject {record}"
