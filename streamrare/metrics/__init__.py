"""Prometheus metrics and health checks.

A `LoopCollector` takes snapshots in the loop's thread, and a `MetricsExporter` serves the latest
from any thread. `LoopMetrics` joins the two. For several loops, publish `MetricsSnapshot.merge`.
"""

import time

from streamrare.metrics.collector import LoopCollector
from streamrare.metrics.duty_cycle import DutyCycleLimiter
from streamrare.metrics.exporter import CONTENT_TYPE, MetricsExporter
from streamrare.metrics.samples import MetricsSnapshot
from streamrare.observer import LocalRunView, StepResult
from streamrare.storage.outbox import TimeSource

__all__ = ["CONTENT_TYPE", "LoopCollector", "LoopMetrics", "MetricsExporter", "MetricsSnapshot"]


class LoopMetrics(MetricsExporter):
    """An observer that publishes a snapshot periodically, and whenever the status changes."""

    def __init__(self, clock: TimeSource = time.monotonic) -> None:
        super().__init__(clock)
        self._collector = LoopCollector(clock)
        self._limiter = DutyCycleLimiter(
            clock, duty_cycle=0.005, min_pause_seconds=0.05, max_pause_seconds=1.0
        )

    def __call__(self, run: LocalRunView, step: StepResult) -> None:
        self._collector(run, step)
        self._collector.advance_model_collectors(run)
        if self._limiter.is_due or self._collector.status != self.status:
            with self._limiter.measure_run():
                self.publish(self._collector.collect_snapshot(run))
