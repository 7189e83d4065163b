"""`streamrare watch` on whole public files, gzipped, with all their fields and including start-up.

HalfSpaceTrees processes 2,000 of the same events as dicts, before and after, without start-up.
"""

import csv
import gzip
import json
from collections.abc import Iterator
from functools import partial

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.half_space_trees import TreesBaseline
from benchmarks.processes import CommandResult, run_streamrare

BASELINE_EVENT_COUNT = 2000
CASES = {
    "flights": "csv",
    "online_retail": "csv",
    "zeek_dns": "jsonl",
    "apache_access": "jsonl",
    "cloudtrail": "jsonl",
}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    path = context.get_dataset_path(f"streams/{case}.{CASES[case]}")
    with gzip.open(path, "rt") as file:
        lines = file.readlines()
    is_csv = CASES[case] == "csv"
    event_count = len(lines) - 1 if is_csv else len(lines)
    head = lines[: 2 * BASELINE_EVENT_COUNT]
    baseline = TreesBaseline(csv.DictReader(head) if is_csv else map(json.loads, head))
    if case == next(iter(CASES)):
        run_streamrare("watch", Dataset(context, "logins").write_jsonl(5000))  # Compiles kernels.
    results: list[CommandResult] = []
    run_baseline = partial(baseline.process_events, BASELINE_EVENT_COUNT)
    seconds_before, seconds, seconds_after = context.time_interleaved(
        1, run_baseline, lambda: results.append(run_streamrare("watch", path)), run_baseline
    )
    alert_count, peak_bytes = results[0]
    workload = f"`watch` with start-up, {event_count:,} events: {path.name}"
    baseline_rate = 2 * BASELINE_EVENT_COUNT / (seconds_before + seconds_after)
    row = report.compare_rates(workload, event_count / seconds, baseline.NAME, baseline_rate)
    peak = report.format_mebibytes(peak_bytes)
    yield row.with_note(f"{report.format_duration(seconds)}, alerts: {alert_count}, peak {peak}")
