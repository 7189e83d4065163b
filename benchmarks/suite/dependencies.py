"""The dependencies of 100,000 events of ten fields, against Desbordante's Tane.

Both search for minimal dependencies with a mu+ of at least 0.9, on exact values. Tane uses one
core. Nulls are replaced with a string, since Tane treats null as a value and streamrare skips the
row. Each row notes how many of Tane's dependencies streamrare reports. Tane also lists those
implied by a key, which streamrare omits; streamrare also computes pdep and g3.

For batch discovery, `search` starts with the table loaded and encoded on both sides. `with loading`
starts from the same CSV file, which Tane reads several times faster than a data frame.

Incremental maintenance is the mean of 100 slides of 1%, against Tane's search without loading. It
covers adding and removing events, computing every strength after each slide, and screening for new
dependencies. This is less work than Tane's in two ways: a new dependency is found only by the next
screening, once or twice per window, and two-field determinants are not tracked if they are implied
by others or are near-keys. `a full monitor` adds event encoding and every detector.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import desbordante
import polars as pl

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from streamrare import Monitor, mine
from streamrare.common.records import Batch, Dependency
from streamrare.config.settings import Settings
from streamrare.encoding.tables.data_frames import to_events
from streamrare.model.dependencies.screening import DependencyScreener
from streamrare.model.dependencies.tracker import (
    MAX_SCREENED_FIELDS,
    DependencyTracker,
    discover_dependencies,
    select_eligible_fields,
    to_dependency_records,
)
from streamrare.model.windowed_stream import EventsAppended, EventsExpired, Tick, WindowedStream

WINDOW_SIZE = 100_000
SLIDE_COUNT = 100
MIN_STRENGTH = 0.9
ROUNDS = 2
DISCOVERY_TARGET = report.Target(2)
MAINTENANCE_TARGET = report.Target(100)
DETERMINANT_SIZES = {1: "one-field", 2: "one- and two-field"}
CASES = ("flights", "logins")
SLOW_CASES = ("bank", "readings")


class TaneBaseline:
    """Tane on the CSV file at `path`, with determinants of up to `max_size` fields."""

    def __init__(self, path: Path, max_size: int) -> None:
        self.path = path
        self.max_size = max_size
        self.load_table()

    def load_table(self) -> None:
        self._tane = desbordante.afd.algorithms.Tane()
        self._tane.load_data(table=(str(self.path), ",", True))

    def run_search(self) -> None:
        max_error = 1 - MIN_STRENGTH
        self._tane.execute(error=max_error, afd_error_measure="mu_plus", max_lhs=self.max_size)

    def describe_overlap(self, dependencies: list[Dependency]) -> str:
        """Describe how many results of the last search are among `dependencies`."""
        actual = {(frozenset(fd.if_fields), fd.then_field) for fd in dependencies}
        name_tuples = (fd.to_name_tuple() for fd in self._tane.get_fds())
        expected = {(frozenset(determinant), dependent) for determinant, dependent in name_tuples}
        return f"{len(actual)} found, {len(actual & expected)} of Tane's {len(expected)}"


class TimedTracker:
    """Maintains only the dependencies of a window, without the rest of a monitor."""

    def __init__(self, context: BenchmarkContext, settings: Settings, max_size: int) -> None:
        self.stream = WindowedStream(settings)
        self.dependencies: list[Dependency] = []
        self._context = context
        self._tracker = DependencyTracker(self.stream, max_size)

    def time_slide(self, frame: pl.DataFrame) -> float:
        """Process `frame`, and return the seconds spent on dependencies."""
        changes = self.stream.process_batch(Batch(to_events(frame)))
        seconds = sum(self._context.time_call(self._apply_change, change) for change in changes)
        return seconds + self._context.time_call(self._refresh_dependencies)

    def _apply_change(self, change: object) -> None:
        match change:
            case EventsAppended(appended):
                self._tracker.tables.prepare_count_job(appended.signed_seqs)()
            case EventsExpired(seqs):
                self._tracker.tables.remove_events(seqs)
            case Tick(is_reviewed=True):
                fields = select_eligible_fields(self.stream, MAX_SCREENED_FIELDS)
                screener = DependencyScreener(self.stream, fields, self.stream.window.get_seqs())
                self._tracker.select_candidates(screener, fields)

    def _refresh_dependencies(self) -> None:
        measures = self._tracker.refresh_validity()
        self.dependencies = to_dependency_records(
            (candidate, measures[candidate]) for candidate in self._tracker.valid
        )


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    slide = context.scale_count(WINDOW_SIZE // SLIDE_COUNT)
    window = SLIDE_COUNT * slide
    table = dataset.get_frame(2 * window).cast(pl.String).fill_null("NA")
    path = context.temp_directory / "window.csv"
    table[window:].write_csv(path)
    settings = Settings(window=window, slide=slide, exact_values=True, min_strength=MIN_STRENGTH)
    frames = list(table[window:].iter_slices(slide))
    slides_per_round = SLIDE_COUNT // ROUNDS
    for max_size, size_label in DETERMINANT_SIZES.items():
        tane = TaneBaseline(path, max_size)
        tracker = TimedTracker(context, settings, max_size)
        label = f"{size_label} determinants, {window:,} events: {dataset}"
        tracker.time_slide(table[:window])
        slide_times, tane_times = [], []
        for index, frame in enumerate(frames):
            slide_times.append(tracker.time_slide(frame))
            if index % slides_per_round == slides_per_round // 2:
                tane_times.append(context.time_call(tane.run_search))
        workload = f"Dependencies maintained over a 1% slide, {label}"
        row = report.compare_speed(
            workload, fmean(slide_times), "Tane", fmean(tane_times), MAINTENANCE_TARGET
        )
        yield row.with_note(tane.describe_overlap(tracker.dependencies))
        yield from _measure_discovery(context, tane, tracker.stream, label)

    monitor = Monitor(settings)  # Its determinant size is the largest, as is the last `tane`'s.
    monitor.update(table[:window])
    run_monitor = partial(_update_monitor, monitor, frames)
    seconds, tane_seconds = context.time_interleaved(1, run_monitor, tane.run_search)
    workload = f"Dependencies maintained by a full monitor, {label}"
    yield report.compare_speed(workload, seconds / SLIDE_COUNT, "Tane", tane_seconds)


def _measure_discovery(
    context: BenchmarkContext, tane: TaneBaseline, stream: WindowedStream, label: str
) -> Iterator[report.ResultRow]:
    run_search = partial(discover_dependencies, stream, MIN_STRENGTH, tane.max_size)
    options = {"exact_values": True, "min_strength": MIN_STRENGTH, "max_size": tane.max_size}
    mine_file = partial(mine, "dependencies", tane.path, **options)
    dependencies = mine_file()  # Loads the kernels.
    search_seconds, total_seconds, tane_load_seconds, tane_seconds = context.time_interleaved(
        ROUNDS, run_search, mine_file, tane.load_table, tane.run_search
    )
    workload = f"Dependency discovery, search, {label}"
    row = report.compare_speed(workload, search_seconds, "Tane", tane_seconds, DISCOVERY_TARGET)
    yield row.with_note(tane.describe_overlap(dependencies))
    workload = f"Dependency discovery, with loading, {label}"
    tane_seconds += tane_load_seconds
    yield report.compare_speed(workload, total_seconds, "Tane", tane_seconds, DISCOVERY_TARGET)


def _update_monitor(monitor: Monitor, frames: list[pl.DataFrame]) -> None:
    for frame in frames:
        monitor.update(frame)
        monitor.dependencies(screen=False)
