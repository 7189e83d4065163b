"""Finds the path to the event time in a sample of a topic's decoded messages."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from math import log2
from typing import Any
from zlib import crc32

import numpy as np

from streamrare.encoding.role_inference import PLAUSIBLE_EPOCH_RANGE, FieldSample, is_time_field
from streamrare.encoding.value_parsing import parse_timestamps
from streamrare.sources.formats.parser import ParseOptions

type KeyPath = tuple[str, ...]
"""The keys that lead from a message to a value in nested objects."""
type TextsByPath = dict[KeyPath, list[str]]

MAX_PATH_LENGTH = 8
MAX_KEY_LENGTH = 256
MAX_VALUES_PER_MESSAGE = 1000
"""These three bound the cost of a sample, whose messages have passed no size check yet."""
MIN_PRESENCE = 0.9
"""The fraction of messages that must have a field for it to be detected as the time."""
MAX_CONSTANT_SPREAD_SECONDS = 60.0
_COMMIT_TIMES = ("source.ts_ms", "__source_ts_ms")
"""In a change event, and in a row that Debezium has flattened."""


def find_time_path(samples: Sequence[Sequence[Any]], options: ParseOptions) -> KeyPath | None:
    """Return the path to merge by, or None if the messages have no event time.

    `samples` has consecutive decoded messages of each of some partitions. An update carries its
    row's old times, so changes are merged by commit time, and keyed rows by no other field.
    """
    samples = [[message for message in sample if isinstance(message, dict)] for sample in samples]
    partitions = list(map(_collect_columns, samples))
    counts: Counter[KeyPath] = Counter()
    for columns in partitions:
        counts.update({path: len(texts) for path, texts in columns.items()})
    names = list(_COMMIT_TIMES) if options.key or options.format == "debezium" else []
    if options.time_field and not options.key:
        names += [options.time_field]
        names += [f"after.{options.time_field}"] if options.format == "debezium" else []
    paths_by_name = {".".join(path): path for path in sorted(counts)}
    for name in names:
        if path := paths_by_name.get(name) or paths_by_name.get(f"payload.{name}"):
            return path
    if options.key:
        return None
    if options.time_field:
        return tuple(names[-1].split("."))
    min_count = MIN_PRESENCE * sum(map(len, samples))
    return _detect_time_path([path for path in counts if counts[path] >= min_count], partitions)


def _detect_time_path(paths: list[KeyPath], partitions: list[TextsByPath]) -> KeyPath | None:
    """Return the finest of `paths` that holds advancing times, with the model's tie-breaks."""
    texts = {path: [columns[path] for columns in partitions if path in columns] for path in paths}

    def rank_path(path: KeyPath) -> tuple[int, int, str]:
        name, distinct_count = ".".join(path), len(set().union(*texts[path]))
        return -round(log2(distinct_count)), len(name), name

    paths = sorted(paths, key=rank_path)
    for path in paths:
        advancing = [column for column in texts[path] if is_time_field(_build_sample(column))]
        if 2 * sum(map(len, advancing)) >= sum(map(len, texts[path])):
            return path
    # In a busy topic, the whole sample may fall within one tick of the time field.
    times = {path: _get_common_time(texts[path]) for path in paths}
    return max(filter(times.__getitem__, paths), key=times.__getitem__, default=None)


def _get_common_time(columns: list[list[str]]) -> float:
    """Return the time that nearly all of `columns` are close to, or 0 if there is none."""
    low, high = np.quantile(np.concatenate(list(map(parse_timestamps, columns))), (0.05, 0.95))
    is_plausible = PLAUSIBLE_EPOCH_RANGE[0] < low < PLAUSIBLE_EPOCH_RANGE[1]
    return float(low) if is_plausible and high - low <= MAX_CONSTANT_SPREAD_SECONDS else 0.0


def _build_sample(texts: list[str]) -> FieldSample:
    """Return the values of one field, given in order of arrival, in the form that roles use."""
    last_indices = {text: index for index, text in enumerate(texts)}
    distinct = sorted(last_indices, key=lambda text: crc32(text.encode(errors="replace")))
    code_by_text = {text: code for code, text in enumerate(distinct)}
    codes = np.array([code_by_text[text] for text in texts])
    latest = np.array([last_indices[text] for text in distinct])
    return FieldSample(np.arange(len(distinct)), distinct, np.bincount(codes), latest, codes)


def _collect_columns(messages: Sequence[dict[str, Any]]) -> TextsByPath:
    columns = defaultdict(list)
    for message in messages:
        for path, text in islice(_walk_values(message, ()), MAX_VALUES_PER_MESSAGE):
            columns[path].append(text)
    return dict(columns)


def _walk_values(record: dict[str, Any], parent: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and text of each string or number in `record` that is outside any array."""
    for key, value in record.items():
        if len(key) > MAX_KEY_LENGTH:
            continue
        if type(value) in (str, int, float):
            yield (*parent, key), str(value)
        elif isinstance(value, dict) and len(parent) + 1 < MAX_PATH_LENGTH:
            yield from _walk_values(value, (*parent, key))
