"""Read batches through outages, errors and topic changes, replacing the consumer as needed."""

import time
from collections.abc import Callable

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.sources.child_process import ChildProcessFailedError
from streamrare.sources.formats.parser import Parser
from streamrare.sources.kafka.batch_fetcher import (
    EMPTY_BATCH,
    BatchFetcher,
    FetchResult,
    stop_on_unexpected_errors,
)
from streamrare.sources.kafka.fetcher import ConsumerError, UnreadableBatchError
from streamrare.sources.kafka.metadata import MetadataPoller
from streamrare.sources.kafka.prefetch import PrefetchingBatchFetcher
from streamrare.sources.kafka.progress import OffsetTracker
from streamrare.sources.kafka.queues import FetchLimits, Offsets
from streamrare.sources.source import IDLE_SECONDS, ProblemReporter

PREFETCH_THRESHOLD_RECORDS = 20_000
"""Fetching moves to a child process once the lag plus the records per refresh reach this."""
SMALL_BATCH_RECORDS = 1000
LINGER_SECONDS = 0.01
"""The minimum interval after a small batch, since each batch has a fixed cost of 1-2 ms."""
MAX_ATTEMPTS = 3
"""The run stops after this many unreadable batches or child crashes with no progress between."""


class KafkaReader:
    """Returns batches, and advances `tracker` past them."""

    def __init__(
        self,
        poller: MetadataPoller,
        tracker: OffsetTracker,
        create_parser: Callable[[], Parser],
        report: ProblemReporter,
    ) -> None:
        self.blocked_reason: str | None = None
        """Why records cannot currently be parsed, if they cannot."""
        self._metadata_poller = poller
        self._offset_tracker = tracker
        self._create_parser = create_parser
        self._report_problem = report
        self._metadata = poller.metadata
        self._fetcher: BatchFetcher | PrefetchingBatchFetcher | None = None
        self._closed_at = 0.0
        self._records_since_refresh = 0
        self._should_prefetch = False
        self._linger_until = 0.0
        self._failed_attempts = 0

    def close(self) -> None:
        """Close the consumer. The next `read_batch` creates a new one."""
        fetcher, self._fetcher = self._fetcher, None
        self._closed_at = time.monotonic()
        if fetcher:
            fetcher.close()

    @property
    def lag(self) -> int:
        offsets = self._offset_tracker.offsets
        offset_ranges = self._metadata_poller.metadata.offset_ranges
        return sum(
            max(0, end - offsets.get(partition, start))
            for partition, (start, end) in offset_ranges.items()
        )

    def has_reached(self, stop_offsets: Offsets) -> bool:
        """Return whether every partition has been read up to `stop_offsets`."""
        offsets = self._offset_tracker.offsets
        return all(
            offsets.get(partition, 0) >= stop_offsets.get(partition, 0)
            for partition in self._metadata.offset_ranges
        )

    def read_batch(self, stop_offsets: Offsets | None) -> Batch:
        """Return the records that arrive within IDLE_SECONDS, all below any `stop_offsets`."""
        time.sleep(max(0.0, self._linger_until - time.monotonic()))
        self._apply_new_metadata()
        try:
            with stop_on_unexpected_errors(self._metadata_poller.location):
                if fetcher := self._fetcher or self._create_fetcher():
                    return self._fetch_batch(fetcher, stop_offsets)
        except (ConsumerError, ChildProcessFailedError) as error:
            self._handle_failure(error)
        time.sleep(IDLE_SECONDS)
        return EMPTY_BATCH

    def _fetch_batch(
        self, fetcher: BatchFetcher | PrefetchingBatchFetcher, stop_offsets: Offsets | None
    ) -> Batch:
        tracker = self._offset_tracker
        if stop_offsets is None:
            end_offsets = {
                partition: offset_range.end
                for partition, offset_range in self._metadata.offset_ranges.items()
            }
        else:
            end_offsets = tracker.initial_end_offsets
        result = fetcher.fetch_batch(FetchLimits(end_offsets, stop_offsets))
        has_advanced = not result.offsets.items() <= tracker.offsets.items()
        tracker.offsets |= result.offsets
        tracker.parser_state = result.parser_state
        tracker.merge_state = result.merge_state
        self.blocked_reason = result.blocked_reason
        if self._failed_attempts and (has_advanced or not self.lag):
            self._failed_attempts = 0
        self._records_since_refresh += len(result.batch.events)
        if 0 < len(result.batch.events) < SMALL_BATCH_RECORDS and stop_offsets is None:
            self._linger_until = time.monotonic() + LINGER_SECONDS
        return result.batch

    def _handle_failure(self, error: ConsumerError | ChildProcessFailedError) -> None:
        """Close the consumer, whose next poll might hang. Raise InputError after MAX_ATTEMPTS."""
        self.close()
        location = self._metadata_poller.location
        cause = (
            f"the fetching process {error}" if isinstance(error, ChildProcessFailedError) else error
        )
        if isinstance(error, UnreadableBatchError | ChildProcessFailedError):
            self._failed_attempts += 1
        if self._failed_attempts >= MAX_ATTEMPTS:
            raise InputError(
                f"{location}: reading failed {MAX_ATTEMPTS} times at the same offsets: {cause};"
                " no record was skipped"
            ) from None
        self._report_problem("consumer_rebuilt", f"{location}: reconnecting: {cause}")

    def _apply_new_metadata(self) -> None:
        """Adopt refreshed metadata.

        Close the consumer if the topics changed or prefetching is due.
        """
        old, new = self._metadata, self._metadata_poller.metadata
        if new is old:
            return
        self._should_prefetch |= (
            self._records_since_refresh + self.lag >= PREFETCH_THRESHOLD_RECORDS
        )
        self._metadata = new
        self._records_since_refresh = 0
        needs_prefetcher = self._should_prefetch and isinstance(self._fetcher, BatchFetcher)
        if (
            needs_prefetcher
            or new.topic_ids != old.topic_ids
            or new.offset_ranges.keys() != old.offset_ranges.keys()
        ):
            self.close()
            self._metadata_poller.request_refresh()
            self._offset_tracker.apply_metadata(new)

    def _create_fetcher(self) -> BatchFetcher | PrefetchingBatchFetcher | None:
        # Only metadata requested after the last read shows whether the offsets still exist.
        # Waiting for it also spaces out the attempts.
        metadata = self._metadata
        if metadata.requested_at > self._closed_at and metadata.offset_ranges:
            self._offset_tracker.apply_metadata(metadata)
            self._offset_tracker.clamp_offsets(metadata)
            offsets = {
                partition: self._offset_tracker.offsets[partition]
                for partition in metadata.offset_ranges
            }
            last_result = FetchResult(
                EMPTY_BATCH,
                offsets,
                self._offset_tracker.parser_state,
                self._offset_tracker.merge_state,
            )
            should_prefetch = self._should_prefetch or self.lag >= PREFETCH_THRESHOLD_RECORDS
            fetcher_type = PrefetchingBatchFetcher if should_prefetch else BatchFetcher
            self._fetcher = fetcher_type(self._metadata_poller, self._create_parser, last_result)
        return self._fetcher
