"""Run a monitor over the start of a source, and summarize its model as a Profile."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamrare.api import read_batches
from streamrare.common.records import Batch, Event
from streamrare.config.commands import ProfileConfig
from streamrare.config.parsing import parse_config
from streamrare.encoding.bins import format_bin_labels
from streamrare.encoding.value_parsing import format_time
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.monitor import Monitor
from streamrare.profiling import statistics
from streamrare.profiling.advice import build_advice
from streamrare.profiling.records import (
    DependencyProfile,
    FieldProfile,
    Missing,
    Profile,
    WindowProfile,
)
from streamrare.profiling.starter_config import render_starter_config
from streamrare.sources.rejects import RejectLog

EXAMPLE_COUNT = 3


def profile(data: str | os.PathLike[str] | Iterable[Event] | Any, **options: Any) -> Profile:
    """Profile `data`: a path, a Kafka URL, a data frame or events. `options` are config keys.

    >>> events = [{"id": f"e{n}", "bin": f"b{n % 7}", "country": f"c{n % 7}"} for n in range(500)]
    >>> [(field.name, field.role) for field in profile(events).fields]
    [('bin', 'category'), ('country', 'category'), ('id', 'ignored')]
    """
    config = parse_config(ProfileConfig, options)
    return profile_batches(read_batches(data, config), config)


def profile_batches(batches: Iterable[Batch], config: ProfileConfig) -> Profile:
    """Profile the first `config.limit` records of `batches`, or all if the limit is 0."""
    profiler = _Profiler(config)
    is_whole = all(map(profiler.process_batch, batches))
    profiler.process_batch(END_OF_INPUT)
    return profiler.build_profile(is_whole)


class _Profiler:
    def __init__(self, config: ProfileConfig) -> None:
        self._config = config
        self._monitor = Monitor(config, group_by=None)
        self._stream = self._monitor.model.stream
        self._reject_log = RejectLog()
        self._alert_counts: Counter[str] = Counter()
        self._seen_fields: set[str] = set()

    def process_batch(self, batch: Batch) -> bool:
        """Process `batch` up to the limit. Return whether all of it was within the limit."""
        remaining_count = self._config.limit - self._monitor.record_count
        is_within_limit = not self._config.limit or len(batch.events) <= remaining_count
        if not is_within_limit:
            batch = replace(batch, events=batch.events[:remaining_count])
        alerts, rejects = self._monitor.process(batch)
        self._reject_log.add(rejects, self._monitor.record_count)
        for alert in alerts:
            self._alert_counts.update({item.field for item in alert.items})
        dictionary = self._stream.dictionary
        self._seen_fields.update(
            dictionary.list_fields_with_cardinality(1),
            dictionary.dropped_fields.names & {*dictionary.fields},
        )
        return is_within_limit

    def build_profile(self, is_whole: bool) -> Profile:
        """Summarize the final window. `is_whole` is False if reading stopped at the limit."""
        monitor, stream = self._monitor, self._stream
        self._reject_log.close(monitor.record_count)
        monitor.model.rebuild()  # The last review may be half a window old.
        summary = monitor.summary()
        occurrences = dict(statistics.iter_field_occurrences(stream))
        fields = [self._profile_field(name, occurrences[name]) for name in sorted(occurrences)]
        fields += [
            FieldProfile(name=name, role="ignored", reason="set in the config; never stored")
            for name in self._config.dropped_fields & self._seen_fields
        ]
        dependencies, coverage = self._profile_dependencies()
        result = Profile(
            events=summary.events,
            is_whole=is_whole,
            rejected=summary.rejected,
            alerts=sum(summary.by_severity.values()),
            warm_up=round(summary.warm_up, 4),
            window=self._profile_window(),
            judged=coverage,
            fields=sorted(fields, key=lambda field: field.name),
            dependencies=dependencies,
            missing=list(self._find_missing_fields()),
        )
        result = replace(result, advice=build_advice(stream, self._config, result, occurrences))
        return replace(result, config=render_starter_config(result, self._config))

    def _profile_field(self, name: str, occurrences: statistics.FieldOccurrences) -> FieldProfile:
        dictionary = self._stream.dictionary
        masker = dictionary.masker
        assignment = self._stream.schema.get_assignment(name)
        counts = dictionary.count_codes(occurrences.codes)
        has_history = statistics.take_recent(statistics.flag_keys_with_history(occurrences.codes))
        is_discrete = assignment.role in ("category", "entity")
        return FieldProfile(
            name=name,
            role=assignment.role,
            reason=assignment.reason,
            present=round(len(np.unique(occurrences.seqs)) / self._stream.window.size, 6),
            distinct=len(counts),
            known=statistics.compute_fraction(has_history) if is_discrete else None,
            examples=tuple(dictionary.texts[code] for code in islice(counts, EXAMPLE_COUNT)),
            bins=tuple(format_bin_labels(assignment.bin_edges)) if assignment.bin_edges else (),
            masked=tuple(sorted(masker.labels_by_field.get(name, ()))) if masker else (),
            alerts=self._alert_counts[name],
        )

    def _profile_dependencies(self) -> tuple[list[DependencyProfile], float]:
        """Return the tracked dependencies, most useful first, and their combined coverage."""
        profiles = []
        is_covered = statistics.take_recent(np.zeros(self._stream.window.size, bool))
        for dependency in self._monitor.dependencies(screen=False):
            fields = dependency.if_fields, dependency.then_field
            flags = statistics.take_recent(statistics.flag_checkable_events(self._stream, *fields))
            is_covered |= flags
            coverage = statistics.compute_fraction(flags)
            profiles.append(DependencyProfile(*fields, round(dependency.mu, 4), coverage))
        profiles.sort(key=lambda entry: (len(entry.if_fields), -entry.mu * entry.judged))
        return profiles, statistics.compute_fraction(is_covered)

    def _profile_window(self) -> WindowProfile:
        window = self._stream.window
        times = window.times[window.get_row_indices(window.get_seqs())]
        times = np.sort(times[np.isfinite(times)])
        start = end = np.nan
        if len(times):
            # Exclude outlying timestamps, such as one from another year.
            low, high = np.quantile(times, (0.01, 0.99), method="nearest")
            times = times[(low - (high - low) <= times) & (times <= high + (high - low))]
            start, end = times[[0, -1]].tolist()
        return WindowProfile(
            setting=str(self._config.window_span),
            events=window.size,
            is_full=window.oldest_seq > 0 or window.size == self._config.window_span.events,
            time_field=self._stream.schema.time_field,
            start=format_time(start),
            end=format_time(end),
            seconds=end - start if len(times) else None,
        )

    def _find_missing_fields(self) -> Iterator[Missing]:
        """Yield the configured fields that no event had, except parents of masked fields."""
        config = self._config
        seen_fields = sorted(self._seen_fields)
        configured = {*config.referenced_fields, *config.fields, config.group_by}
        configured |= {silence.field for silence in config.silences}
        for name in sorted(filter(None, configured - self._seen_fields)):
            has_children = any(field.startswith(f"{name}.") for field in seen_fields)
            if not (has_children and name in config.mask_overrides):
                yield Missing(name, _find_closest_name(name, seen_fields))


def _find_closest_name(name: str, candidates: list[str]) -> str | None:
    """Match `name` case-insensitively: exactly, else as a nested field, else by similarity."""
    name = name.casefold()
    originals = {candidate.casefold(): candidate for candidate in candidates}
    nested = [candidate for candidate in originals if f".{candidate}".endswith(f".{name}")]
    matches = sorted(nested, key=len) or get_close_matches(name, originals, 1, cutoff=0.5)
    return originals[matches[0]] if matches else None
