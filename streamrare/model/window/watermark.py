"""The watermark: the latest event time that the majority of a stream agrees with.

A time within the *tolerance* ahead of the watermark advances it. A time further ahead is either
the end of a pause or a wrong clock, so it opens a *vote*: each following event counts for the jump
if it is also ahead, and against it otherwise. The jump is accepted when its lead reaches a quorum
that grows with the number of events that it would expire, and rejected when its lead is zero.
"""

import math
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.jit import kernel
from streamrare.common.serialization import Stateful
from streamrare.config.units import StreamSpan

DEFAULT_HORIZON_SECONDS = 86_400.0
"""Seconds. Replaces the window's length for a window that is not measured in time."""
MIN_TOLERANCE_SECONDS = 300.0
SPREAD_FACTOR = 64
"""The spread of a stream's times is this multiple of the lower quartile of their gaps."""
GAP_LEARNING_RATE = 0.02
MIN_QUORUM, LARGE_QUORUM, MAX_QUORUM = 5, 1000, 50_000
MAX_PENDING_EVENTS = 4 * MAX_QUORUM
MAX_BEHIND_LEAD = 1000
MIN_RESET_QUORUM = 100
MAX_SKEWED_EVENTS = 256
IGNORED_TIME = -math.inf
"""The time of an event that need not have one, and so counts as neither late nor untimed."""

# Indices of `Watermark.estimates`: the watermark; the decayed count of events within a horizon of
# it; the lower quartile of the gaps between consecutive times; the previous time; the earliest
# time that the open vote is about; and the stream's first time.
CURRENT_TIME, VOLUME, TYPICAL_GAP, PREVIOUS_TIME, JUMP_TIME, FIRST_TIME = range(6)
# Indices of `Watermark.counters`. A lead is the events for something minus those against it, and
# is never negative: for the jump, for "the stream is behind the watermark", and for "it is late".
JUMP_LEAD, BEHIND_LEAD, LATE_LEAD, PEAK_LEAD, MAX_REJECTED_LEAD, PENDING = range(6)
UNTIMED_RUN, LATE_TOTAL, FUTURE_TOTAL, UNTIMED_TOTAL = range(6, 10)


class WatermarkTrace(NamedTuple):
    """By event: the state of the watermark directly after it."""

    watermarks: FloatArray
    pending_counts: IntArray
    """How many of the latest events belong to an open vote, and so have unconfirmed times."""


class _WatermarkState(NamedTuple):
    horizon_seconds: float
    max_tolerance_seconds: float
    estimates: FloatArray
    counters: IntArray
    times: FloatArray
    """The times of the open vote's events, followed by those of the new events."""
    offsets: FloatArray
    """Parallel to `times`. Output: seconds from the watermark for a skewed event, else 0."""


class Watermark(Stateful):
    """Tracks the watermark of a stream whose window has length `window` and step `slide`."""

    estimates: FloatArray
    counters: IntArray
    pending_times: FloatArray
    skewed_seqs: IntArray
    """The latest events whose times were rejected as ahead, or were far behind, in order."""
    skewed_offsets: FloatArray
    """Parallel to `skewed_seqs`: the event's time minus the watermark, in seconds."""

    def __init__(self, window: StreamSpan, slide: StreamSpan) -> None:
        self.horizon_seconds = window.seconds or DEFAULT_HORIZON_SECONDS
        self.max_tolerance_seconds = max(self.horizon_seconds / 10, slide.seconds or 0)
        self.reset()

    def reset(self) -> None:
        """Discard all state, as before the first event."""
        self.estimates = np.array([-math.inf, 0, 1, math.nan, math.inf, math.nan])
        self.counters = np.zeros(UNTIMED_TOTAL + 1, np.int64)
        self.pending_times = np.zeros(0)
        self.skewed_seqs, self.skewed_offsets = np.zeros(0, np.int64), np.zeros(0)

    @property
    def current_time(self) -> float:
        """Seconds since the epoch, or minus infinity before the first accepted time."""
        return float(self.estimates[CURRENT_TIME])

    @current_time.setter
    def current_time(self, time: float) -> None:
        self.estimates[CURRENT_TIME] = time

    @property
    def first_time(self) -> float:
        """The time of the first event that had one, or NaN."""
        return float(self.estimates[FIRST_TIME])

    @property
    def spread_seconds(self) -> float:
        """The seconds by which the stream's ordinary times may differ."""
        return _get_spread(self._build_state(np.zeros(0)))

    @property
    def pending_count(self) -> int:
        """The number of latest events that belong to the open vote."""
        return len(self.pending_times)

    @property
    def irregular_counts(self) -> tuple[int, int, int]:
        """The numbers of events that were late, rejected as ahead, and without a time."""
        late, future, untimed = self.counters[LATE_TOTAL:].tolist()
        return late, future, untimed

    @property
    def untimed_run_length(self) -> int:
        """The number of consecutive latest events without a time, or 0 if none had one yet."""
        return int(self.counters[UNTIMED_RUN]) if math.isfinite(self.current_time) else 0

    def advance(self, times: FloatArray, first_seq: int = 0) -> WatermarkTrace:
        """Process the `times` of consecutive events, NaN for none, from event `first_seq` on."""
        state, pending_count = self._build_state(times), self.pending_count
        trace = WatermarkTrace(np.empty_like(times), np.empty(len(times), np.int64))
        if _advance_watermark(state, trace):
            indices = np.flatnonzero(state.offsets)
            seqs = np.append(self.skewed_seqs, indices + first_seq - pending_count)
            offsets = np.append(self.skewed_offsets, state.offsets[indices])
            latest = np.argsort(seqs, kind="stable")[-MAX_SKEWED_EVENTS:]
            self.skewed_seqs, self.skewed_offsets = seqs[latest], offsets[latest]
        self._store_pending_times(state)
        return trace

    def flush(self) -> None:
        """Close the open vote at the end of the input, where no more events can oppose it.

        Trailing events are taken for the end of a pause, unless they resemble a rejected burst.
        """
        state = self._build_state(np.zeros(0))
        _flush_vote(state)
        self._store_pending_times(state)

    def _build_state(self, new_times: FloatArray) -> _WatermarkState:
        times = np.concatenate((self.pending_times, new_times))
        arrays = self.estimates, self.counters, times, np.zeros(len(times))
        return _WatermarkState(
            float(self.horizon_seconds), float(self.max_tolerance_seconds), *arrays
        )

    def _store_pending_times(self, state: _WatermarkState) -> None:
        self.pending_times = state.times[len(state.times) - self.counters.item(PENDING) :].copy()


@kernel
def _advance_watermark(state: _WatermarkState, trace: WatermarkTrace) -> bool:
    """Process the last `len(trace)` of `state.times`. Return whether any event is skewed."""
    counters, first_index = state.counters, len(state.times) - len(trace.watermarks)
    for index in range(first_index, len(state.times)):
        time = state.times[index]
        if time == IGNORED_TIME:
            state.times[index] = math.nan
        elif math.isnan(time):
            counters[UNTIMED_RUN] += 1
            counters[UNTIMED_TOTAL] += 1
        else:
            counters[UNTIMED_RUN] = 0
            if math.isnan(state.estimates[FIRST_TIME]):
                state.estimates[FIRST_TIME] = time
            _update_typical_gap(state.estimates, time)
            _count_behind(state, index)
        _cast_vote(state, index)
        while counters[JUMP_LEAD] >= MIN_QUORUM and counters[JUMP_LEAD] >= _get_quorum(state):
            _accept_jump(state, index)
        trace.watermarks[index - first_index] = state.estimates[CURRENT_TIME]
        trace.pending_counts[index - first_index] = counters[PENDING]
    for offset in state.offsets:  # noqa: SIM110 (numba has no generator expressions)
        if offset:
            return True
    return False


@kernel
def _flush_vote(state: _WatermarkState) -> None:
    """Accept the open jump if its lead is more than twice that of any rejected jump.

    A jump beyond the maximum tolerance also needs a lead of MIN_QUORUM.
    """
    estimates, counters = state.estimates, state.counters
    while counters[JUMP_LEAD] > 2 * counters[MAX_REJECTED_LEAD]:
        is_far = estimates[JUMP_TIME] - estimates[CURRENT_TIME] > state.max_tolerance_seconds
        if is_far and counters[JUMP_LEAD] < MIN_QUORUM:
            break
        _accept_jump(state, len(state.times) - 1)


@kernel
def _update_typical_gap(estimates: FloatArray, time: float) -> None:
    """Step the running estimate of the lower quartile toward the gap before `time`."""
    is_larger = abs(time - estimates[PREVIOUS_TIME]) > estimates[TYPICAL_GAP]
    factor = 1 + GAP_LEARNING_RATE if is_larger else 1 - 3 * GAP_LEARNING_RATE
    estimates[TYPICAL_GAP] = max(
        estimates[TYPICAL_GAP] * factor, MIN_TOLERANCE_SECONDS / SPREAD_FACTOR
    )
    estimates[PREVIOUS_TIME] = time


@kernel
def _get_spread(state: _WatermarkState) -> float:
    """Return the seconds by which ordinary times may differ: at least MIN_TOLERANCE_SECONDS."""
    return float(max(SPREAD_FACTOR * state.estimates[TYPICAL_GAP], MIN_TOLERANCE_SECONDS))


@kernel
def _is_ahead(state: _WatermarkState, time: float) -> bool:
    """Return whether `time` is beyond the tolerance: the spread, or the time of a few events."""
    step = time - state.estimates[CURRENT_TIME]
    if not step > min(_get_spread(state), state.max_tolerance_seconds):
        return False
    expired_count = state.estimates[VOLUME] * step / state.horizon_seconds
    return bool(step > state.max_tolerance_seconds or expired_count > MIN_QUORUM)


@kernel
def _count_behind(state: _WatermarkState, index: int) -> None:
    """Count how far event `index` is behind. Reset a watermark that late events outnumber."""
    estimates, counters, spread = state.estimates, state.counters, _get_spread(state)
    lag = estimates[CURRENT_TIME] - state.times[index]
    is_late = lag > state.horizon_seconds
    counters[LATE_TOTAL] += is_late
    counters[LATE_LEAD] = max(counters[LATE_LEAD] + (1 if is_late else -1), 0)
    behind_lead = counters[BEHIND_LEAD] + (1 if lag > spread else -1)
    counters[BEHIND_LEAD] = min(max(behind_lead, 0), MAX_BEHIND_LEAD)
    if lag > max(spread, state.max_tolerance_seconds):
        state.offsets[index] = -lag
    if counters[LATE_LEAD] >= max(estimates[VOLUME], MIN_RESET_QUORUM):
        estimates[CURRENT_TIME], estimates[VOLUME] = state.times[index], counters[LATE_LEAD]
        counters[LATE_LEAD] = counters[BEHIND_LEAD] = 0


@kernel
def _cast_vote(state: _WatermarkState, index: int) -> None:
    """Count event `index` in the vote, or advance the watermark to it if it is not ahead."""
    estimates, counters, time = state.estimates, state.counters, state.times[index]
    if _is_ahead(state, time):
        counters[JUMP_LEAD] += 1
        counters[PEAK_LEAD] = max(counters[PEAK_LEAD], counters[JUMP_LEAD])
        estimates[JUMP_TIME] = min(estimates[JUMP_TIME], time)
    elif not math.isnan(time):
        counters[JUMP_LEAD] = max(counters[JUMP_LEAD] - 1, 0)
        # While most events are behind, a fast clock must not pull it further in small steps.
        if time > estimates[CURRENT_TIME] and not counters[BEHIND_LEAD]:
            _move_forward(state, time)
        estimates[VOLUME] += time >= estimates[CURRENT_TIME] - state.horizon_seconds
    if counters[PENDING] or counters[JUMP_LEAD]:
        counters[PENDING] += 1
        if not counters[JUMP_LEAD] or counters[PENDING] > MAX_PENDING_EVENTS:
            _reject_jump(state, index)


@kernel
def _move_forward(state: _WatermarkState, time: float) -> None:
    """Set the watermark to `time`, and decay VOLUME by the elapsed share of the horizon."""
    state.estimates[VOLUME] *= max(
        1 - (time - state.estimates[CURRENT_TIME]) / state.horizon_seconds, 0
    )
    state.estimates[CURRENT_TIME] = time


@kernel
def _get_quorum(state: _WatermarkState) -> float:
    """Return the lead that the open vote needs: the events that it would expire, if few."""
    expired_share = min(
        (state.estimates[JUMP_TIME] - state.estimates[CURRENT_TIME]) / state.horizon_seconds, 1
    )
    expired_count = state.estimates[VOLUME] * expired_share
    return float(min(expired_count, max(expired_count / 10, LARGE_QUORUM), MAX_QUORUM))


@kernel
def _accept_jump(state: _WatermarkState, last_index: int) -> None:
    """Advance to the earliest time that is ahead, and count the vote's events again from there."""
    first_index = last_index + 1 - state.counters[PENDING]
    _move_forward(state, max(state.estimates[JUMP_TIME], state.estimates[CURRENT_TIME]))
    state.counters[BEHIND_LEAD] = 0
    _close_vote(state)
    for index in range(first_index, last_index + 1):
        _cast_vote(state, index)


@kernel
def _reject_jump(state: _WatermarkState, last_index: int) -> None:
    """Close the vote that ends at `last_index`, and record its events that are ahead as skewed."""
    counters = state.counters
    for index in range(last_index + 1 - counters[PENDING], last_index + 1):
        if _is_ahead(state, state.times[index]):
            counters[FUTURE_TOTAL] += 1
            state.offsets[index] = state.times[index] - state.estimates[CURRENT_TIME]
    counters[MAX_REJECTED_LEAD] = max(counters[MAX_REJECTED_LEAD], counters[PEAK_LEAD])
    _close_vote(state)


@kernel
def _close_vote(state: _WatermarkState) -> None:
    """Reset the state of the open vote."""
    state.counters[JUMP_LEAD] = state.counters[PEAK_LEAD] = state.counters[PENDING] = 0
    state.estimates[JUMP_TIME] = math.inf
