"""`Monitor.update` with default settings, against HalfSpaceTrees on the same events as dicts.

Each input type has its own monitor, whose window is filled first. Calls of 50,000 events are then
interleaved with the baseline. Building the frames and dicts is not timed. Finally, the last monitor
processes 2,000 events with one call per event.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.half_space_trees import TreesBaseline
from streamrare import Monitor

WINDOW_SIZE = 100_000
ROUNDS = 4
EVENTS_PER_ROUND = 50_000
BASELINE_EVENTS_PER_ROUND = 4000
SINGLE_EVENT_CALLS_PER_ROUND = 500
TARGET = report.Target(30)
CONVERTERS: dict[str, Callable[[pl.DataFrame], Any]] = {
    "pandas": pl.DataFrame.to_pandas,
    "polars": pl.DataFrame.rechunk,
    "Arrow": pl.DataFrame.to_arrow,
    "dicts": pl.DataFrame.to_dicts,
}
CASES = {"flights": tuple(CONVERTERS), "logins": ("pandas", "dicts"), "bank": ("polars",)}
SLOW_CASES = {
    "readings": ("pandas", "dicts"),
    "traces": ("Arrow", "dicts"),
    "carts": ("Arrow", "dicts"),
}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    input_types = (CASES | SLOW_CASES)[case]
    window = context.scale_count(WINDOW_SIZE)
    count = context.scale_count(EVENTS_PER_ROUND)
    baseline_count = context.scale_count(BASELINE_EVENTS_PER_ROUND)
    baseline = TreesBaseline(dataset.get_frame(ROUNDS * baseline_count).to_dicts())
    run_baseline = partial(baseline.process_events, baseline_count)
    monitors = {input_type: Monitor() for input_type in input_types}
    for input_type, monitor in monitors.items():
        monitor.update(CONVERTERS[input_type](dataset.get_frame(window)))
    seconds = defaultdict[str, float](float)
    for frame in dataset.iter_frames(ROUNDS * count, window, chunk_size=count):
        seconds["baseline"] += context.time_call(run_baseline)
        for input_type, monitor in monitors.items():
            seconds[input_type] += context.time_call(monitor.update, CONVERTERS[input_type](frame))
    baseline_rate = ROUNDS * baseline_count / seconds["baseline"]
    for input_type in input_types:
        workload = f"`update` on {input_type}: {dataset}"
        rate = ROUNDS * count / seconds[input_type]
        target = TARGET if input_type != "dicts" and dataset.has_ten_fields else None
        yield report.compare_rates(workload, rate, baseline.NAME, baseline_rate, target)

    monitor = monitors[input_types[-1]]
    call_count = context.scale_count(SINGLE_EVENT_CALLS_PER_ROUND)
    frames = dataset.iter_frames(ROUNDS * call_count, monitor.event_count, chunk_size=call_count)
    batches = iter([frame.to_dicts() for frame in frames])
    round_seconds, baseline_seconds = context.time_interleaved(
        ROUNDS, lambda: [monitor.update([event]) for event in next(batches)], run_baseline
    )
    workload = f"`update` on one dict at a time: {dataset}"
    baseline_rate = baseline_count / baseline_seconds
    yield report.compare_rates(workload, call_count / round_seconds, baseline.NAME, baseline_rate)
