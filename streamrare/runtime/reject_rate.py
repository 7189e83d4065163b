"""Detects input whose latest records are mostly rejected, however many were accepted before."""

import logging
import math
import time
from collections import deque

log = logging.getLogger(__name__)

MIN_SAMPLE_RECORDS = 20
MIN_REJECTS = 3
LOG_INTERVAL_SECONDS = 60.0


class RejectRateTracker:
    """Tracks the shortest run of latest batches that has MIN_SAMPLE_RECORDS records."""

    def __init__(self) -> None:
        self.is_mostly_rejected = False
        self._batch_counts: deque[tuple[int, int]] = deque()
        """The (total, rejected) record counts of each batch, oldest first."""
        self._logged_at = -math.inf

    def add_batch(self, accepted_count: int, rejected_count: int) -> None:
        """Count a batch's records, and log an error while most recent records are rejected."""
        if not (accepted_count or rejected_count):
            return
        counts = self._batch_counts
        counts.append((accepted_count + rejected_count, rejected_count))
        total, rejected = map(sum, zip(*counts, strict=True))
        while total - counts[0][0] >= MIN_SAMPLE_RECORDS:
            oldest_total, oldest_rejected = counts.popleft()
            total, rejected = total - oldest_total, rejected - oldest_rejected
        self.is_mostly_rejected = rejected >= MIN_REJECTS and 2 * rejected > total
        if self.is_mostly_rejected and time.monotonic() - self._logged_at >= LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            message = "%d of the latest %d records were rejected, so most input is not monitored"
            log.error(message, rejected, total)
