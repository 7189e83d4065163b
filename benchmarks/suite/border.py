"""Maintaining the border over a 1% slide, against mining the window again with pyfim's FP-growth.

Both use exact values, 0.1% support, up to three items and a window of 100,000. The time per slide
is the mean of 100. It covers adding and removing events, evaluating each new event, and expanding
the itemsets that became frequent. Encoding is excluded on both sides; streamrare's is in a note.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

import fim
import polars as pl

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from streamrare.common.records import Batch
from streamrare.config.settings import Settings
from streamrare.model.itemsets.border import Border
from streamrare.model.windowed_stream import EventsAppended, EventsExpired, Tick, WindowedStream

SLIDE_SIZE = 1000
SLIDES_PER_WINDOW = 100
WARM_UP_SLIDES = 20
SLIDES_PER_BASELINE_RUN = 25
MIN_SUPPORT = 0.001
MAX_ITEMSET_SIZE = 3
CASES = ("flights", "retail", "mushroom")
SLOW_CASES = ("bank", "groceries", "carts")


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    slide = context.scale_count(SLIDE_SIZE)
    window = SLIDES_PER_WINDOW * slide
    events = _to_events(dataset.get_frame(2 * window + WARM_UP_SLIDES * slide))
    settings = Settings(window=window, slide=slide, min_support=MIN_SUPPORT, exact_values=True)
    min_count = settings.compute_min_count(window)
    stream = WindowedStream(settings)
    list(stream.process_batch(Batch(events[:window])))
    border = Border(stream, MAX_ITEMSET_SIZE)
    border.restructure(min_count)

    def apply_change(change: object) -> None:
        match change:
            case EventsAppended(appended):
                border.add_events(appended)
            case EventsExpired(seqs):
                border.remove_events(seqs)
            case Tick():
                border.restructure(min_count)
                border.build_bitmaps()

    baskets = _encode_baskets(events[-window:])
    run_baseline = partial(fim.fpgrowth, baskets, supp=-min_count, zmax=MAX_ITEMSET_SIZE)
    border_times, total_times, baseline_times = [], [], []
    for index, start in enumerate(range(window, len(events), slide)):
        start_time = context.get_time()
        changes = stream.process_batch(Batch(events[start : start + slide]))
        border_times.append(sum(context.time_call(apply_change, change) for change in changes))
        total_times.append(context.get_time() - start_time)
        if index % SLIDES_PER_BASELINE_RUN == WARM_UP_SLIDES:
            baseline_times.append(context.time_call(run_baseline))
    border_size = len(border.collect_minimal_rare())
    workload = f"A border of {border_size:,} maintained over a 1% slide: {dataset}"
    total = report.format_duration(fmean(total_times[WARM_UP_SLIDES:]))
    listing = report.format_duration(context.time_call(border.collect_minimal_rare))
    seconds = fmean(border_times[WARM_UP_SLIDES:])
    row = report.compare_speed(workload, seconds, "pyfim", fmean(baseline_times))
    yield row.with_note(f"{total} with encoding, {listing} to list it")


def _to_events(frame: pl.DataFrame) -> list[Any]:
    if frame.columns == ["item"]:
        return frame["item"].to_list()
    return frame.cast(pl.String).fill_null("NA").to_dicts()


def _encode_baskets(events: list[Any]) -> list[list[int]]:
    """Encode items as integers. Add an empty row, or pyfim drops an item that is in every row."""
    codes: dict[Any, int] = {}
    baskets = (event.items() if isinstance(event, dict) else event for event in events)
    return [[], *([codes.setdefault(item, len(codes)) for item in basket] for basket in baskets)]
