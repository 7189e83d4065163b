"""Runs `watch` in a new process, and times it from an observer to exclude start-up."""

import time
from typing import Any, NamedTuple

from benchmarks.processes import call_in_new_process, get_memory_usage
from streamrare import Monitor
from streamrare.cli.interpreter import tune_interpreter
from streamrare.config.run import RunConfig
from streamrare.observer import StepResult
from streamrare.runtime.application import run_watch
from streamrare.runtime.loop import ProcessingLoop


class ProgressRecorder:
    """A loop observer that samples (event count, time) after each batch."""

    def __init__(self) -> None:
        self._samples: list[tuple[int, float]] = []

    def record_count(self, event_count: int) -> None:
        if event_count > (self._samples[-1][0] if self._samples else 0):
            self._samples.append((event_count, time.perf_counter()))

    def __call__(self, loop: ProcessingLoop, _: StepResult) -> None:
        self.record_count(loop.store.monitor.event_count)

    def compute_rate(self, skip_fraction: float = 0) -> float:
        """Return events per second, from the first sample past `skip_fraction` of the events."""
        end_count, end_time = self._samples[-1]
        start_count, start_time = next(
            (sample for sample in self._samples[:-1] if sample[0] > skip_fraction * end_count),
            self._samples[0],
        )
        return (end_count - start_count) / (end_time - start_time)


class WatchResult(NamedTuple):
    progress: ProgressRecorder
    peak_bytes: int


def measure_watch(location: object, **options: Any) -> WatchResult:
    """Run `watch` on `location` in a new process. `options` are fields of RunConfig."""
    return call_in_new_process(_run_recorded_watch, str(location), RunConfig(**options))


def warm_up_process() -> None:
    """Tune the interpreter as the command does, and load the kernels."""
    tune_interpreter()
    Monitor().update([{"a": n % 7, "b": n % 7, "c": n / 3} for n in range(5000)])


def _run_recorded_watch(location: str, config: RunConfig) -> WatchResult:
    warm_up_process()
    progress = ProgressRecorder()
    run_watch(location, config, observers=[progress])
    return WatchResult(progress, get_memory_usage().peak_bytes)
