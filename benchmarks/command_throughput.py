"""The throughput of a command, excluding start-up, against that of HalfSpaceTrees."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.half_space_trees import TreesBaseline
from benchmarks.processes import run_streamrare

BASELINE_EVENT_COUNT = 4000


def measure_command_throughput(
    context: BenchmarkContext,
    command: str,
    dataset: Dataset,
    write_file: Callable[[int], Path],
    event_count: int,
    rounds: int,
) -> report.ResultRow:
    """Time `command` on a file of `event_count` events, and subtract the time of its first tenth.

    The baseline runs before and after each run on the whole file.
    """
    event_count = context.scale_count(event_count)
    prefix_count = event_count // 10
    baseline_count = context.scale_count(BASELINE_EVENT_COUNT)
    prefix_path, full_path = write_file(prefix_count), write_file(event_count)
    baseline = TreesBaseline(dataset.get_frame(2 * rounds * baseline_count).to_dicts())
    run_baseline = partial(baseline.process_events, baseline_count)
    run_streamrare(command, write_file(min(prefix_count, 5000)))  # Compiles the kernels.
    prefix_seconds, seconds_before, full_seconds, seconds_after = context.time_interleaved(
        rounds,
        partial(run_streamrare, command, prefix_path),
        run_baseline,
        partial(run_streamrare, command, full_path),
        run_baseline,
    )
    workload = f"`{command}`, {event_count:,} events of {full_path.suffix}: {dataset}"
    rate = (event_count - prefix_count) / (full_seconds - prefix_seconds)
    baseline_rate = 2 * baseline_count / (seconds_before + seconds_after)
    return report.compare_rates(workload, rate, baseline.NAME, baseline_rate)
