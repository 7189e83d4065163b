"""Derives a run's health status from its progress.

Liveness fails only if a restart could help. Restarting a standby, or a run whose brokers or sinks
are down, fixes nothing and may lose the in-memory outbox, so such a run only fails readiness.
"""

from collections.abc import Iterable
from typing import Any, Literal

from streamrare.delivery import SinkStats
from streamrare.observer import LocalRunView, StepResult
from streamrare.sources.file.source import FileSource
from streamrare.sources.file.stalls import FILE_MISSING, FILE_UNREADABLE, INCOMPLETE_RECORD

SLOW_SECONDS = 60.0
DEAD_SECONDS = 300.0
"""Longer than any legitimate pause, such as compiling the kernels on a throttled core."""

SINK_OUTAGE_SECONDS = 60
"""Shorter outages, such as a restart of the receiver, do not fail the readiness probe."""

type HealthStatus = Literal[
    "hung",
    "stalled",
    "slow",
    "blocked",
    "disconnected",
    "rejecting_input",
    "sink_failing",
    "incomplete_input",
    "standby",
    "starting",
    "running",
]

STATUS_REASONS: dict[HealthStatus, str | None] = {
    "hung": f"the loop has not completed a step for {DEAD_SECONDS:.0f} s",
    "stalled": f"records are waiting, but none has been read for {DEAD_SECONDS:.0f} s",
    "slow": f"no progress has been made for {SLOW_SECONDS:.0f} s",
    "blocked": "the outbox is full, so no events are read until the sinks catch up",
    "disconnected": "the source cannot be read; retrying",
    "rejecting_input": "most of the latest records were rejected; the log has the reasons",
    "sink_failing": "a sink is down or rejects what it is sent; its records are kept for a retry",
    "incomplete_input": "buffered lines are waiting for the rest of a record; the log has the line",
    "standby": "standing by: another instance leads the group",
    "starting": "starting: loading state, compiling, or joining the group",
    "running": None,
}
"""The readiness error of each status, from worst to best."""
DEAD_STATUSES: tuple[HealthStatus, ...] = ("hung", "stalled")
"""The statuses that fail the liveness probe."""
CONSUMING_STATUSES: tuple[HealthStatus, ...] = (
    "rejecting_input",
    "sink_failing",
    "incomplete_input",
    "running",
)
"""The statuses in which the loop reads records from its source."""


def get_worst_status(statuses: Iterable[HealthStatus]) -> HealthStatus:
    return min(statuses, key=list(STATUS_REASONS).index, default="starting")


def get_delivery_status(sinks: Iterable[SinkStats]) -> HealthStatus:
    """Return `sink_failing` if any of `sinks` rejects its records or has a lasting outage."""
    is_failing = any(s.is_rejecting or s.outage_seconds >= SINK_OUTAGE_SECONDS for s in sinks)
    return "sink_failing" if is_failing else "running"


def degrade_stale_status(status: HealthStatus, age_seconds: float) -> HealthStatus:
    """Return the current status of a run that last reported `status` `age_seconds` ago."""
    if age_seconds < SLOW_SECONDS:
        return status
    return "hung" if age_seconds >= DEAD_SECONDS else get_worst_status([status, "slow"])


class HealthTracker:
    """Detects a loop that completes steps but reads nothing while its source has lag."""

    def __init__(self) -> None:
        self._cursor: Any = None
        self._stalled_since: float | None = None

    def update(self, run: LocalRunView, step: StepResult, now: float) -> HealthStatus:
        """Record `step`, and return the status of `run`."""
        batch = step.batch
        status = _get_instantaneous_status(run)
        # Tombstones and transaction markers advance the cursor without any record.
        has_progress = batch.events or batch.rejects or batch.cursor != self._cursor
        self._cursor = batch.cursor
        # A file's lag may be a partial line, which only its writer can complete.
        expects_progress = not isinstance(run.source, FileSource) and status in CONSUMING_STATUSES
        if has_progress or not (expects_progress and run.source.lag):
            self._stalled_since = None
        elif self._stalled_since is None:
            self._stalled_since = now
        elif (seconds := now - self._stalled_since) >= SLOW_SECONDS:
            return "stalled" if seconds >= DEAD_SECONDS else "slow"
        return status


def _get_instantaneous_status(run: LocalRunView) -> HealthStatus:
    if run.is_outbox_full:
        return "blocked"
    problems = run.source.active_problems
    if not run.source.ready:
        return get_worst_status(
            "standby" if problem == "standing_by" else "disconnected" for problem in problems
        )
    if FILE_MISSING in problems or FILE_UNREADABLE in problems:
        return "disconnected"
    if run.is_mostly_rejected:
        return "rejecting_input"
    input_status: HealthStatus = "incomplete_input" if INCOMPLETE_RECORD in problems else "running"
    return get_worst_status([input_status, get_delivery_status(run.get_sink_stats().values())])
