"""Time and memory of a monitor with default settings, by window size.

Each window size has its own process, which receives Arrow tables of 10,000 events. The window is
filled, and then timed while it slides by its size, or by 200,000 events if that is more, so that
reviews are included. The sizes are interleaved in 20 rounds.

Memory is the process's highest RSS after any table while the window slides. `idle` is its RSS
before the first event, with the kernels, pyarrow and polars loaded. `marginal` is the additional
memory per additional event, relative to the window that is ten times smaller.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import pairwise

import pyarrow as pa

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.processes import MemoryUsage, create_process_executor, get_memory_usage
from benchmarks.report import format_mebibytes
from streamrare import Monitor

BATCH_SIZE = 10_000
MIN_TIMED_EVENTS = 200_000
ROUNDS = 20
TIME_TARGET = report.Target(1.5, is_upper_bound=True)
MEMORY_TARGET = report.Target(10, is_upper_bound=True)
BUDGET_BYTES_PER_EVENT = 200
MIN_WINDOW_FOR_BUDGET = 1_000_000
CASES = dict.fromkeys(("flights", "logins"), (1000, 10_000, 100_000, 1_000_000))
SLOW_CASES = dict.fromkeys(("flights-10m", "logins-10m"), (1_000_000, 10_000_000))


class MonitorProcess:
    """A monitor in a child process, with its time and memory since its window became full."""

    def __init__(
        self, context: BenchmarkContext, dataset: Dataset, window: int, exit_stack: ExitStack
    ) -> None:
        self.window = window
        self.resident_bytes = self.peak_bytes = 0
        self._context = context
        self._dataset = dataset
        self._executor = exit_stack.enter_context(create_process_executor())
        self._sent_count = 0
        self._seconds = 0.0
        table = dataset.get_frame(3000).to_arrow()
        self.idle_bytes = self._executor.submit(_load_kernels, table).result()
        self.send_events(window)
        self._seconds = 0.0
        self.resident_bytes = 0

    @property
    def seconds_per_event(self) -> float:
        return self._seconds / (self._sent_count - self.window)

    def send_events(self, count: int) -> None:
        for frame in self._dataset.iter_frames(count, self._sent_count, chunk_size=BATCH_SIZE):
            arguments = self._context, self.window, frame.to_arrow()
            seconds, memory = self._executor.submit(_measure_update, *arguments).result()
            self._seconds += seconds
            self.resident_bytes = max(self.resident_bytes, memory.resident_bytes)
            self.peak_bytes = memory.peak_bytes
        self._sent_count += count


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case.partition("-")[0])
    min_event_count = context.scale_count(MIN_TIMED_EVENTS)
    with ExitStack() as exit_stack:
        monitors = [
            MonitorProcess(context, dataset, context.scale_count(window), exit_stack)
            for window in (CASES | SLOW_CASES)[case]
        ]
        for _ in range(ROUNDS):
            for monitor in monitors:
                monitor.send_events(max(monitor.window, min_event_count) // ROUNDS)
    for small, large in pairwise(monitors):
        label = f"a window of {large.window:,}: {dataset}"
        baseline = f"{small.window:,}"
        times = large.seconds_per_event, baseline, small.seconds_per_event
        yield report.compare_cost(f"Time per event, {label}", *times, TIME_TARGET)
        yield report.ResultRow(
            f"Memory, {label} (cost)",
            format_mebibytes(large.resident_bytes),
            f"{baseline}: {format_mebibytes(small.resident_bytes)}",
            large.resident_bytes / small.resident_bytes,
            MEMORY_TARGET,
        ).with_note(
            f"idle {format_mebibytes(large.idle_bytes)}, peak {format_mebibytes(large.peak_bytes)}"
        )
        if large.window >= context.scale_count(MIN_WINDOW_FOR_BUDGET):
            used_bytes = large.resident_bytes - large.idle_bytes
            added_bytes = used_bytes - (small.resident_bytes - small.idle_bytes)
            added_events = large.window - small.window
            yield _build_budget_row(f"over idle, {label}", used_bytes / large.window)
            yield _build_budget_row(f"marginal, {label}", added_bytes / added_events)


def _build_budget_row(label: str, bytes_per_event: float) -> report.ResultRow:
    return report.ResultRow(
        f"Bytes per event, {label} (cost)",
        f"{bytes_per_event:.0f} bytes",
        f"budget: {BUDGET_BYTES_PER_EVENT} bytes",
        bytes_per_event / BUDGET_BYTES_PER_EVENT,
        report.Target(1, is_upper_bound=True),
    )


def _load_kernels(table: pa.Table) -> int:
    """Run a throwaway monitor on `table`, and return the RSS in bytes."""
    import river.drift  # noqa: F401 (a monitor imports it lazily)

    Monitor(window=1000).update(table)
    return get_memory_usage().resident_bytes


@cache
def _get_monitor(window: int) -> Monitor:
    return Monitor(window=window)


def _measure_update(
    context: BenchmarkContext, window: int, table: pa.Table
) -> tuple[float, MemoryUsage]:
    return context.time_call(_get_monitor(window).update, table), get_memory_usage()
