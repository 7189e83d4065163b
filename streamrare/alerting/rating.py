"""Rate findings in bulk, and select the few that must pass through the stages one by one."""

import math
from collections.abc import Callable, Container, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamrare.alerting.floods import build_flood_content
from streamrare.alerting.rate_estimator import FLOOD_BEGINS, NO_FLOOD, FindingRateEstimator
from streamrare.alerting.severity import WARNING_RATE
from streamrare.detectors.findings import (
    AlertContent,
    FindingBatch,
    FindingFamily,
    SuppressionReason,
)
from streamrare.detectors.hashes import compute_unordered_hash, is_member
from streamrare.detectors.registry import FAMILIES
from streamrare.model.windowed_stream import WindowedStream

# Parallel arrays, in the order of priority.
_PRIORITIES = np.array(sorted(FAMILIES))
_LABEL_HASHES = np.array([FAMILIES[priority].label_hash for priority in _PRIORITIES])
_ALLOWED_RATES = np.array([FAMILIES[priority].allowed_rate for priority in _PRIORITIES])
_MIN_STRENGTHS = np.array([FAMILIES[priority].min_strength for priority in _PRIORITIES])
_FLOOD_WARM_UP_EVENTS = np.maximum(1.2 / _ALLOWED_RATES, 2000)
"""A shape can flood once it has been monitored for the allowed interval between two warnings."""
FLOOD_STRENGTH = 8.0
MAX_FLOOD_WEAKNESS = 5
"""A finding this many times too probable to be a warning cannot start a flood either."""


class RatedFinding(NamedTuple):
    seq: int
    family: FindingFamily
    shape_hash: int
    cause_hash: int
    strength: float
    rate: float
    """How often its shape has such findings, scaled so that WARNING_RATE is the allowance of its
    family. It is infinite if the window already has the finding's cause."""
    flood_state: int
    build_content: Callable[[], AlertContent | None]

    @property
    def flood_hash(self) -> int:
        """The cause hash of a flood of its shape."""
        return compute_unordered_hash(("flood", self.family.label_hash, self.shape_hash))

    @property
    def sort_key(self) -> tuple[float, ...]:
        """Orders findings by event, and within an event by their claim to be its alert."""
        is_ordinary = self.flood_state != FLOOD_BEGINS
        # Fields break a tie before values do, since a masked value's hash depends on the key.
        tie_breakers = self.rate, -self.strength, self.shape_hash, self.cause_hash
        return self.seq, is_ordinary, self.family.priority, *tie_breakers


class RatedFindingBatch:
    """Rates the findings of `batches` in order, and records them in `estimator`."""

    def __init__(
        self,
        stream: WindowedStream,
        estimator: FindingRateEstimator,
        batches: Sequence[FindingBatch],
    ) -> None:
        self._stream, self._batches = stream, batches
        columns = map(np.concatenate, zip(*(batch[:-1] for batch in batches), strict=True))
        self._priorities, self._seqs, self._shapes, self._causes, self._strengths, since = columns
        self._is_new = ~np.isnan(self._strengths)
        new = np.flatnonzero(self._is_new)
        new = new[np.lexsort((self._causes[new], -self._strengths[new], self._seqs[new]))]
        self._new_indices = new
        families, strengths = _PRIORITIES.searchsorted(self._priorities[new]), self._strengths[new]
        weakness = 10 ** (_MIN_STRENGTHS[families] - strengths)
        warm_ups = np.where(weakness < MAX_FLOOD_WEAKNESS, _FLOOD_WARM_UP_EVENTS[families], np.inf)
        keys = self._shapes[new] ^ _LABEL_HASHES[families]
        self._estimates = estimator.rate_findings(
            keys, self._seqs[new], strengths, since[new], warm_ups
        )
        relative_rates = self._estimates.rates / _ALLOWED_RATES[families]
        self._rates = np.full(len(self._seqs), np.inf)
        self._rates[new] = WARNING_RATE * np.maximum(relative_rates, weakness)
        self._flood_states = np.full(len(self._seqs), NO_FLOOD)
        self._flood_states[new] = self._estimates.flood_states

    def select_candidates(
        self, max_rate: float, reported_causes: Container[int], warm_up_events: float
    ) -> tuple[list[RatedFinding], dict[SuppressionReason, int]]:
        """Return all findings of the events that need the stages, and counts of the others.

        An event needs them if a finding has at most `max_rate`, is part of a flood, or repeats a
        cause that is among `reported_causes` or is about to be reported.
        """
        offsets = self._seqs - self._seqs.min()
        is_event_selected = np.zeros(offsets.max() + 1, bool)
        is_event_selected[offsets[(self._rates <= max_rate) | (self._flood_states != NO_FLOOD)]] = (
            True
        )
        known = np.flatnonzero(~self._is_new)
        is_event_selected[offsets[known[is_member(self._causes[known], reported_causes)]]] = True
        if new_causes := set(self._causes[is_event_selected[offsets] & self._is_new].tolist()):
            is_event_selected[offsets[known[is_member(self._causes[known], new_causes)]]] = True
        is_selected = is_event_selected[offsets]
        routine_seqs = self._seqs[~is_selected & self._is_new]
        warm_up_count = int(np.count_nonzero(routine_seqs < warm_up_events))
        counts: dict[SuppressionReason, int] = {
            "warm-up": warm_up_count,
            "routine": len(routine_seqs) - warm_up_count,
            "seen before": len(known) - int(np.count_nonzero(is_selected[known])),
        }
        findings = map(self._build_finding, np.flatnonzero(is_selected).tolist())
        return sorted(findings, key=attrgetter("sort_key")), counts

    def _build_finding(self, index: int) -> RatedFinding:
        strength = self._strengths.item(index)
        finding = RatedFinding(
            self._seqs.item(index),
            FAMILIES[self._priorities.item(index)],
            self._shapes.item(index),
            self._causes.item(index),
            0.0 if math.isnan(strength) else strength,
            self._rates.item(index),
            self._flood_states.item(index),
            partial(self._build_content, index),
        )
        if finding.flood_state != FLOOD_BEGINS:
            return finding
        return finding._replace(
            cause_hash=finding.flood_hash,
            strength=FLOOD_STRENGTH,
            build_content=partial(self._build_flood_content, index),
        )

    def _build_content(self, index: int) -> AlertContent | None:
        for batch in self._batches:
            if index < len(batch.seqs):
                break
            index -= len(batch.seqs)
        return batch.build_content(index)

    def _build_flood_content(self, index: int) -> AlertContent | None:
        if (latest := self._build_content(index)) is None:
            return None
        estimate_index = np.flatnonzero(self._new_indices == index)[0]
        seqs = self._estimates.flood_seqs[estimate_index].astype(np.int64)
        baseline_count = float(self._estimates.baseline_counts[estimate_index])
        return build_flood_content(self._stream, latest, seqs[seqs >= 0], baseline_count)
