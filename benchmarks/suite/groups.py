"""Many groups against one model of the same events, with the same window, in elapsed time.

The events are generated payments of ten fields, each in a random group. A case is named
GROUPSxEVENTS or GROUPSxEVENTSxWINDOW, where EVENTS is the number of events per group.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.watch_progress import measure_watch
from streamrare.config.run import RunConfig

CASES = ("10x100000", "1000x1000", "10000x100")
SLOW_CASES = ("1000x4000x1000", "10000x290")


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    group_count, group_size, *window_sizes = map(int, case.split("x"))
    window = window_sizes[0] if window_sizes else RunConfig().window
    group_count = context.scale_count(group_count)
    path = context.temp_directory / "events.jsonl"
    _generate_payments(group_count * group_size, group_count).write_ndjson(path)
    options = {"window": window, "to": (str(context.temp_directory / "alerts.jsonl"),)}
    ungrouped, _ = measure_watch(path, **options)
    grouped, peak_bytes = measure_watch(path, group_by="tenant", **options)
    workload = f"`watch` on {group_count:,} groups of {group_size:,} events, a window of {window:,}"
    row = report.compare_rates(
        workload, grouped.compute_rate(), "one model", ungrouped.compute_rate()
    )
    yield row.with_note(f"peak {report.format_mebibytes(peak_bytes)}")
    yield report.compare_rates(
        f"{workload}, the last third",
        grouped.compute_rate(skip_fraction=2 / 3),
        "one model",
        ungrouped.compute_rate(skip_fraction=2 / 3),
    )


def _generate_payments(count: int, group_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    tenant, card_bin, channel = (rng.integers(n, size=count) for n in (group_count, 40, 3))
    cardinalities = {"terminal": 300, "agent": 100, "currency": 3, "status": 4}
    codes = pl.select(
        tenant=tenant,
        bin=card_bin,
        country=card_bin % 8,
        channel=channel,
        method=channel + rng.integers(2, size=count),
        **{name: (n * rng.random(count) ** 2).astype(int) for name, n in cardinalities.items()},
    )
    amounts = rng.lognormal(3.3, 0.8, count).astype(int)
    return codes.select(("v" + pl.all().cast(pl.String)).name.keep(), amount=amounts)
