"""Rejected records are logged and skipped. Input that is mostly unreadable is an error."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from streamrare.common.errors import InputError
from streamrare.common.records import Reject
from streamrare.sources.source import log

MAX_LOGGED_REJECTS = 20
MIN_UNREADABLE_TO_STOP = 1000
"""Below this many unreadable records, readability is checked only at the end of the input."""


class RejectLog:
    """Counts and logs the rejects of one run. `previous_count` is the count of earlier runs."""

    def __init__(self, previous_count: int = 0) -> None:
        self.rejected_count = previous_count
        self._run_count = self._unreadable_count = 0
        self._first_reject: Reject | None = None
        self._first_unreadable: Reject | None = None

    def add(self, rejects: Sequence[Reject], accepted_count: int) -> None:
        """Count `rejects`, and log them at a decreasing rate after MAX_LOGGED_REJECTS.

        `accepted_count` is the total of accepted records. Raises InputError if most are unreadable.
        """
        for reject in rejects:
            self.rejected_count += 1
            self._run_count += 1
            count = self._run_count
            self._first_reject = self._first_reject or _redact(reject)
            if reject.is_unreadable:
                self._unreadable_count += 1
                self._first_unreadable = self._first_unreadable or _redact(reject)
            if count <= MAX_LOGGED_REJECTS:
                log.warning("skipped %s", _redact(reject))
            elif count % 10 ** min(int(math.log10(count)), 4) == 0:
                latest = _redact(reject)
                log.warning("skipped %s records so far, the latest %s", f"{count:,}", latest)
        if self._unreadable_count >= MIN_UNREADABLE_TO_STOP:
            self.require_readable(accepted_count)

    def close(self, accepted_count: int) -> None:
        """Raise InputError if most records were unreadable, or if all were rejected."""
        self.require_readable(accepted_count)
        if self._first_reject is not None and not accepted_count:
            raise InputError(
                f"all {self._run_count:,} records were rejected, the first {self._first_reject}"
            )
        if self._run_count > MAX_LOGGED_REJECTS:
            log.warning("skipped %s records in all", f"{self.rejected_count:,}")

    def require_readable(self, accepted_count: int) -> None:
        """Raise InputError if most records are unreadable.

        The `accepted_count` records, and those rejected by a limit or a policy, count as readable.
        """
        first, total_count = self._first_unreadable, accepted_count + self._run_count
        if first is not None and 2 * self._unreadable_count > total_count:
            advice = "" if "; " in first.reason else "; check the format"
            raise InputError(
                f"{self._unreadable_count:,} of {total_count:,} records are unreadable, the"
                f" first {first}{advice}"
            )


def _redact(reject: Reject) -> Reject:
    from streamrare.encoding.masking.rejects import redact_text  # Its patterns would slow --help.

    return replace(reject, reason=redact_text(reject.reason), raw=b"")
