"""The policy for failed checks from the config: never routine, but deduplicated."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from streamrare.alerting.deduplication import AlertDecision, Deduplicator
from streamrare.alerting.severity import CRITICAL_MARGIN
from streamrare.common.serialization import Stateful
from streamrare.detectors.findings import AlertContent, DeclaredFinding, SuppressionReason
from streamrare.detectors.formatting import format_event_count
from streamrare.detectors.hashes import compute_unordered_hash

FLOOD_WINDOW_EVENTS = 1000
MAX_LISTED_FINDINGS = 100
FLOOD_REPEAT_INTERVAL_EVENTS = 100_000
"""A flood that lasts this long is reported again, since a failed check never becomes normal."""


class FloodState(Struct, forbid_unknown_fields=True):
    recent_seqs: list[int]
    """The events of a shape's latest findings: at most one more than its `flood_above`."""
    flood_count: int = 0
    """The findings of its current flood, or 0."""
    start_seq: int = 0
    reported_seq: int = 0


class DeclaredAlertPolicy(Stateful):
    deduplicator: Deduplicator
    """Separate from that of the learned alerts, so that neither evicts the other's entries."""
    flood_states: dict[str, FloodState]
    """By shape."""

    def __init__(
        self,
        suppress_finding: Callable[[DeclaredFinding, SuppressionReason], None],
        warning_surprise: float,
        sends_reminders: bool,
    ) -> None:
        self._suppress_finding = suppress_finding
        self._sends_reminders = sends_reminders
        self._surprise_by_severity = {
            "info": 0.0,
            "warning": round(warning_surprise, 3),
            "critical": round(warning_surprise + CRITICAL_MARGIN, 3),
        }
        self.deduplicator = Deduplicator()
        self.flood_states = {}

    def decide_alerts(self, findings: list[DeclaredFinding]) -> Iterator[AlertDecision]:
        """Yield the alerts that `findings` raise, in the order of their events."""
        get_seq = attrgetter("seq")
        for _, event_findings in groupby(sorted(findings, key=get_seq), key=get_seq):
            remaining = deque(event_findings)
            while remaining:
                yield from self._decide_finding(remaining.popleft(), remaining)

    def process_tick(self, end_seq: int) -> None:
        self.deduplicator.evict_oldest()
        self.flood_states = {
            shape: state
            for shape, state in self.flood_states.items()
            if end_seq - state.recent_seqs[-1] < FLOOD_WINDOW_EVENTS
        }

    def _decide_finding(
        self, finding: DeclaredFinding, remaining: Iterable[DeclaredFinding]
    ) -> Iterator[AlertDecision]:
        """Report or suppress `finding`. `remaining` are the later findings of its event."""
        seq, fingerprint = finding.seq, _compute_fingerprint(finding)
        reason: SuppressionReason = "repeat"
        if self._is_new(finding):
            if (flood := self._update_flood_state(finding)) is None:
                yield self._report_alert(
                    finding, fingerprint, finding.build_content(), finding.shape
                )
                return
            reason, fingerprint = "flood", compute_unordered_hash(("flood", finding.shape))
            if seq - flood.reported_seq >= FLOOD_REPEAT_INTERVAL_EVENTS:
                flood.reported_seq = seq
                others = [f for f in remaining if f.shape == finding.shape and self._is_new(f)]
                content = _build_flood_content(finding, others, flood)
                yield self._report_alert(finding, fingerprint, content, f"flood of {finding.shape}")
                return
        self.deduplicator.record_duplicate(fingerprint, seq)
        self._suppress_finding(finding, reason)
        if self._sends_reminders:
            yield from self.deduplicator.generate_reminder(fingerprint, seq)

    def _is_new(self, finding: DeclaredFinding) -> bool:
        return not self.deduplicator.find_fingerprint([_compute_fingerprint(finding)], finding.seq)

    def _update_flood_state(self, finding: DeclaredFinding) -> FloodState | None:
        """Count `finding` for its shape, and return the shape's state if it is flooding."""
        if (threshold := finding.flood_above) is None:
            return None
        state = self.flood_states.setdefault(finding.shape, FloodState([]))
        seqs = state.recent_seqs
        seqs.append(finding.seq)
        while len(seqs) > threshold + 1 or finding.seq - seqs[0] >= FLOOD_WINDOW_EVENTS:
            del seqs[0]
        if state.flood_count:
            # Hysteresis: a rate near the threshold must not start one flood after another.
            state.flood_count = state.flood_count + 1 if len(seqs) > max(threshold // 2, 1) else 0
        elif len(seqs) > threshold:
            state.flood_count, state.start_seq = len(seqs), seqs[0]
            state.reported_seq = -FLOOD_REPEAT_INTERVAL_EVENTS
        return state if state.flood_count else None

    def _report_alert(
        self, finding: DeclaredFinding, fingerprint: int, content: AlertContent, shape: str
    ) -> AlertDecision:
        surprise = self._surprise_by_severity[finding.severity]
        alert = AlertDecision(finding.seq, fingerprint, finding.severity, surprise, content, shape)
        return self.deduplicator.record_alert(alert, [fingerprint])


def _compute_fingerprint(finding: DeclaredFinding) -> int:
    return compute_unordered_hash((finding.shape, finding.cause_hash))


def _build_flood_content(
    finding: DeclaredFinding, others: list[DeclaredFinding], flood: FloodState
) -> AlertContent:
    """Describe `flood` at `finding`, and list the `others` of its event, which get no alert."""
    latest = finding.build_content()
    count, event_count = flood.flood_count + len(others), finding.seq - flood.start_seq + 1
    message = (
        f"A flood: {count:,} findings of {finding.shape} in the last"
        f" {format_event_count(event_count)}. More are counted, and not told, until it eases."
        f" The latest: {latest.message}"
    )
    evidence = {
        "change": "flood",
        "count": count,
        "out_of": event_count,
        "latest": {"kind": latest.kind, "items": latest.items, **latest.evidence},
        "others": [other.build_content().items for other in others[:MAX_LISTED_FINDINGS]],
    }
    return AlertContent("change", message, (), evidence, latest.fields)
