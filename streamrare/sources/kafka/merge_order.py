"""The k-way merge of partitions by time, in which outliers do not affect other records.

Each partition has a sort key, `(event time, record timestamp, tie count)`, that its next record
updates. The partition with the lowest key goes next. A time is an outlier if the records after it
contradict it, and then leaves the key as it was: such a record directly follows its predecessor.

A key depends only on the previous key and on the record's look-ahead, which is a fixed range of
the partition. So the order does not depend on how the records were fetched or batched.
"""

import math
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, FloatArray, IntArray
from streamrare.common.jit import kernel

LOOKAHEAD_RECORDS = 1000
LOOKAHEAD_BYTES = 1 << 20
"""A record's look-ahead is the records after it, up to the first that reaches either limit."""
NO_TIME = -1e18
"""Earlier than any time. It is finite because keys are saved as JSON."""
EVENT_TIME, TIMESTAMP, TIE_COUNT = range(3)
INITIAL_KEY = (NO_TIME, NO_TIME, 0.0)


class MergeRecords(NamedTuple):
    """The queued records of all partitions, concatenated."""

    event_times: FloatArray
    """NaN for a record without one."""
    timestamps: FloatArray
    cumulative_sizes: IntArray
    """Element `i` is the total size in bytes of the records before `i`. It has one extra."""


class MergePartitions(NamedTuple):
    """By partition: its range of `MergeRecords`, and its sort key."""

    heads: IntArray
    """The index of the next record."""
    stops: IntArray
    """The index after the last record that may be returned."""
    ends: IntArray
    """The index after the last record that may be used as look-ahead."""
    is_complete: BoolArray
    """Whether the partition has no records beyond `ends`."""
    keys: FloatArray
    """Shape (partitions, 3): the key of the last record that was returned."""


def merge_partitions(
    records: MergeRecords, partitions: MergePartitions, max_records: int, max_bytes: int
) -> IntArray:
    """Return indices of `records` in merged order, and advance `partitions` past them.

    The merge stops at `max_records`, at `max_bytes`, or where a partition lacks look-ahead.
    """
    order, head_keys = np.empty(max_records, np.int64), np.empty_like(partitions.keys)
    return order[: _fill_merge_order(records, partitions, head_keys, max_bytes, order)]


@kernel
def _fill_merge_order(
    records: MergeRecords,
    partitions: MergePartitions,
    head_keys: FloatArray,
    max_bytes: int,
    order: IntArray,
) -> int:
    """Fill `order`, and return how much of it is used. `head_keys` is scratch space."""
    for partition in range(len(head_keys)):
        if not _compute_head_key(records, partitions, partition, head_keys[partition]):
            return 0
    byte_count = 0
    for record_count in range(len(order)):
        first = _find_lowest_key(head_keys)
        index = partitions.heads[first]
        if index == partitions.stops[first]:
            return record_count
        order[record_count] = index
        partitions.heads[first] += 1
        for column in range(3):
            partitions.keys[first, column] = head_keys[first, column]
        byte_count += records.cumulative_sizes[index + 1] - records.cumulative_sizes[index]
        has_key = _compute_head_key(records, partitions, first, head_keys[first])
        if byte_count >= max_bytes or not has_key:
            return record_count + 1
    return len(order)


@kernel
def _find_lowest_key(keys: FloatArray) -> int:
    """Return the first row of `keys` that is lexicographically lowest."""
    lowest = 0
    for row in range(1, len(keys)):
        for column in range(3):
            if keys[row, column] != keys[lowest, column]:
                if keys[row, column] < keys[lowest, column]:
                    lowest = row
                break
    return lowest


@kernel
def _compute_head_key(
    records: MergeRecords, partitions: MergePartitions, partition: int, key: FloatArray
) -> bool:
    """Set `key` for the next record of `partition`. Return False if it needs more look-ahead."""
    head, previous = partitions.heads[partition], partitions.keys[partition]
    if head == partitions.stops[partition]:
        key[EVENT_TIME] = key[TIMESTAMP] = key[TIE_COUNT] = math.inf
        return True
    end = _find_lookahead_end(records.cumulative_sizes, head, partitions.ends[partition])
    is_truncated = end > partitions.ends[partition]
    if is_truncated and not partitions.is_complete[partition]:
        return False
    end = min(end, partitions.ends[partition])
    timestamp = _filter_time(records.timestamps[head:end], previous[TIMESTAMP])
    event_time = _filter_time(records.event_times[head:end], previous[EVENT_TIME])
    if math.isnan(event_time):
        # Use the timestamp, unless a partition with event times merely ends in a few without.
        is_untimed_tail = is_truncated and previous[EVENT_TIME] != previous[TIMESTAMP]
        event_time = previous[EVENT_TIME] if is_untimed_tail else timestamp
    is_tie = event_time == previous[EVENT_TIME] and timestamp == previous[TIMESTAMP]
    key[EVENT_TIME] = event_time
    key[TIMESTAMP] = timestamp
    key[TIE_COUNT] = previous[TIE_COUNT] + 1 if is_tie else 0  # Tied partitions alternate.
    return True


@kernel
def _find_lookahead_end(cumulative_sizes: IntArray, head: int, queue_end: int) -> int:
    """Return the index after the look-ahead of `head`, or more than `queue_end` if it is beyond."""
    byte_limit = cumulative_sizes[head + 1] + LOOKAHEAD_BYTES
    low, high = head + 1, min(head + 1 + LOOKAHEAD_RECORDS, queue_end + 1)
    while low < high:
        middle = (low + high) // 2
        if cumulative_sizes[middle] >= byte_limit:
            high = middle
        else:
            low = middle + 1
    return low


@kernel
def _filter_time(times: FloatArray, previous: float) -> float:
    """Return `times[0]`, or `previous` if that time is missing, late or an outlier.

    `times[1:]` is the look-ahead, and `previous` the result for the preceding record. The result
    is NaN if all of `times` are.
    """
    time = times[0]
    timed_count = before_previous_count = before_time_count = 0
    for index in range(len(times)):
        timed_count += not math.isnan(times[index])
        before_previous_count += times[index] < previous
        before_time_count += times[index] < time
    if not timed_count:
        return math.nan
    if 2 * before_previous_count > timed_count:  # Then `previous` was itself an outlier.
        previous, before_previous_count = NO_TIME, 0
    if math.isnan(time) or time <= previous:
        return previous
    # Accepting `time` makes the records in [previous, time) late. It is an outlier if, in any
    # prefix of `times`, those outnumber the records that are consistent with it.
    contradicting_count, balance = before_time_count - before_previous_count, 0
    for other in times:
        if balance >= contradicting_count:
            break
        if other >= time:
            balance += 1
        elif other >= previous:
            balance -= 1
            contradicting_count -= 1
            if balance < 0:
                return previous
    return float(time)
