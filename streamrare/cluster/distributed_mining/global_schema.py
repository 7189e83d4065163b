"""Gives all shards the same watermark, field roles and bins, so that their counts can be summed.

The roles come from the review that a single process would run, on the summed counts of each
field's values. A high-cardinality field is sampled by lowest hash, which selects the same values
in every shard.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamrare.cluster.distributed_mining.shards import Shard, ShardSet, sum_counts_by_key
from streamrare.common.arrays import IntArray
from streamrare.common.errors import InputError
from streamrare.config.settings import FieldSettings, Settings
from streamrare.encoding.role_inference import RoleAssignment
from streamrare.encoding.schema import NON_ITEM_ROLES
from streamrare.model.windowed_stream import WindowedStream

MAX_SAMPLED_VALUES = 50_000
MAX_HASH = np.iinfo(np.int64).max


class FieldValueSample(NamedTuple):
    """The values of one field in one shard whose hashes are at most `max_hash`."""

    texts: list[str]
    hashes: IntArray
    counts: IntArray
    last_seqs: IntArray
    max_hash: int
    total_count: int
    """The number of occurrences of all the field's values, sampled or not."""


class ShardSummary(NamedTuple):
    event_count: int
    window_size: int
    assignments: dict[str, RoleAssignment]
    time_field: str | None
    has_baskets: bool
    samples_by_field: dict[str, FieldValueSample]


class ShardedWindow(NamedTuple):
    """Synchronized shards, and their global schema and totals."""

    shards: ShardSet
    stream: WindowedStream
    """Has the role assignments and the value counts, but no events."""
    event_count: int
    window_size: int
    value_counts_by_field: dict[str, int]
    """By field: the number of occurrences of its values."""
    sample_rates: dict[str, float]
    """By sampled field: the fraction of its distinct values that `stream` has."""

    @property
    def field_settings(self) -> dict[str, FieldSettings]:
        """The `fields` table under which one process would count as the shards do."""
        configured = self.stream.settings.fields
        return configured | {
            name: _to_field_settings(assignment, configured.get(name, FieldSettings()))
            for name, assignment in self.stream.schema.assignments.items()
        }


def synchronize_shards(shards: ShardSet, settings: Settings) -> ShardedWindow:
    """Infer one schema for all `shards`, and apply it and their highest watermark to each."""
    watermark = max(shards.map_shards(_get_watermark), default=-math.inf)
    summaries = shards.map_shards(_summarize_shard, watermark)
    summaries = [summary for summary in summaries if summary.window_size]
    stream = WindowedStream(settings)
    window_size = sum(summary.window_size for summary in summaries)
    totals, sample_rates = _merge_value_counts(stream, summaries)
    if summaries:
        _review_merged_schema(stream, summaries, window_size)
    event_count = sum(summary.event_count for summary in summaries)
    window = ShardedWindow(shards, stream, event_count, window_size, totals, sample_rates)
    shards.map_shards(_apply_field_settings, window.field_settings)
    return window


def _get_watermark(shard: Shard) -> float:
    return shard.stream.watermark.current_time


def _summarize_shard(shard: Shard, watermark: float) -> ShardSummary:
    """Expire the events of `shard` as of the global `watermark`, and sample its values."""
    stream = shard.stream
    if math.isfinite(stream.watermark.current_time):
        stream.watermark.current_time = watermark
    stream.finish()
    window, dictionary = stream.window, stream.dictionary
    samples = {}
    for name, codes in stream.iter_values_by_field():
        sampled_codes = codes[np.argsort(dictionary.hashes[codes])[:MAX_SAMPLED_VALUES]]
        hashes = dictionary.hashes[sampled_codes]
        texts = [dictionary.texts[code] for code in sampled_codes.tolist()]
        max_hash = int(hashes[-1]) if len(sampled_codes) < len(codes) else MAX_HASH
        total = int(window.counts[codes].sum())
        samples[name] = FieldValueSample(
            texts,
            hashes,
            window.counts[sampled_codes],
            window.last_seqs[sampled_codes],
            max_hash,
            total,
        )
    schema, has_baskets = stream.schema, dictionary.saw_baskets
    return ShardSummary(
        window.end_seq, window.size, schema.assignments, schema.time_field, has_baskets, samples
    )


def _apply_field_settings(shard: Shard, fields: Mapping[str, FieldSettings]) -> None:
    previous = shard.stream
    shard.stream = WindowedStream(replace(previous.settings, fields=dict(fields)))
    shard.stream.load_state(previous.dump_state())
    shard.stream.apply_settings()


def _to_field_settings(assignment: RoleAssignment, configured: FieldSettings) -> FieldSettings:
    if assignment.bin_edges:
        return replace(configured, role="number", bins=assignment.bin_edges)
    # Not `ignored`, which in a config also drops the values.
    return replace(
        configured, role="clock" if assignment.role in NON_ITEM_ROLES else assignment.role
    )


def _merge_value_counts(
    stream: WindowedStream, summaries: Sequence[ShardSummary]
) -> tuple[dict[str, int], dict[str, float]]:
    """Add the shards' value counts to the empty `stream`, as if the shards were consecutive.

    Return the `value_counts_by_field` and `sample_rates` of `ShardedWindow`.
    """
    dictionary, window = stream.dictionary, stream.window
    totals, sample_rates = {}, {}
    starts = np.cumsum([0, *(summary.event_count for summary in summaries)]).tolist()
    for name in sorted({name for summary in summaries for name in summary.samples_by_field}):
        parts = [
            (summary.samples_by_field[name], start)
            for summary, start in zip(summaries, starts, strict=False)
            if name in summary.samples_by_field
        ]
        hashes, counts = sum_counts_by_key(
            [sample.hashes for sample, _ in parts], [sample.counts for sample, _ in parts]
        )
        texts, last_seqs = np.empty(len(hashes), object), np.empty(len(hashes), np.int64)
        for sample, start in parts:
            indices = np.searchsorted(hashes, sample.hashes)
            texts[indices] = sample.texts
            last_seqs[indices] = sample.last_seqs + start
        max_hash = min(sample.max_hash for sample, _ in parts)
        in_sample = hashes <= max_hash
        codes = dictionary.encode_values(name, texts[in_sample].tolist())
        stream.schema.classify_new_codes()
        window.ensure_code_capacity(len(stream.schema.item_by_code))
        window.counts[codes] = counts[in_sample]
        window.last_seqs[codes] = last_seqs[in_sample]
        totals[name] = sum(sample.total_count for sample, _ in parts)
        if max_hash < MAX_HASH:
            sample_rates[name] = max_hash / MAX_HASH
    return totals, sample_rates


def _review_merged_schema(
    stream: WindowedStream, summaries: Sequence[ShardSummary], window_size: int
) -> None:
    """Assign the roles of `stream` from its merged counts.

    Shards may overlap in time, so the time field and the `clock` roles are put to their vote.
    """
    schema, window = stream.schema, stream.window
    time_field_votes, clock_votes = Counter[str | None](), Counter[str]()
    for summary in summaries:
        time_field_votes[summary.time_field] += summary.window_size
        for name, sample in summary.samples_by_field.items():
            is_clock = summary.assignments[name].role == "clock"
            clock_votes[name] += sample.total_count if is_clock else -sample.total_count
    time_fields = sorted(filter(None, time_field_votes))
    if stream.settings.window_span.seconds and len(time_fields) > 1:
        names = " and ".join(time_fields)
        raise InputError(f"the shards have different time fields, {names}; set time_field")
    [(schema.time_field, _)] = time_field_votes.most_common(1)
    schema.is_time_field_fixed = True
    stream.dictionary.saw_baskets = any(summary.has_baskets for summary in summaries)
    # A single process would read the first shard first, so its roles take precedence.
    assignments = [pair for summary in reversed(summaries) for pair in summary.assignments.items()]
    schema.assignments = {
        name: assignment for name, assignment in assignments if assignment.role != "clock"
    }
    schema.review_roles(window.counts, window.last_seqs, np.zeros(0, np.int32), window_size)
    schema.assignments |= {
        name: assignment
        for name, assignment in assignments
        if assignment.role == "clock" and clock_votes[name] > 0
    }
    window.ensure_code_capacity(len(schema.item_by_code))
