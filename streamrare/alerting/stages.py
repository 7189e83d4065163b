"""The stages through which a rated finding passes on its way to becoming a warning.

Each stage returns the reason to suppress the finding, or None to pass it to the next one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from streamrare.alerting.deduplication import AlertDecision, Deduplicator
from streamrare.alerting.rate_estimator import FLOOD_BEGINS, IN_FLOOD, FindingRateEstimator
from streamrare.alerting.rating import RatedFinding
from streamrare.alerting.severity import WARNING_RATE
from streamrare.detectors.findings import AlertContent, SuppressionReason
from streamrare.model.model import Model


@dataclass(frozen=True)
class StageContext:
    model: Model
    rate_estimator: FindingRateEstimator
    deduplicator: Deduplicator
    max_rate: float
    """The highest scaled rate of a warning."""


@dataclass
class AlertCandidate:
    """A finding, and what the stages have established about it so far."""

    finding: RatedFinding
    rate: float
    event_alert: AlertDecision | None
    """The warning that the same event has already raised."""
    content: AlertContent | None = None


type Stage = Callable[[StageContext, AlertCandidate], SuppressionReason | None]


def suppress_flood(context: StageContext, candidate: AlertCandidate) -> SuppressionReason | None:
    """Suppress a finding whose shape is flooding, as a duplicate of the flood's alert."""
    finding, deduplicator = candidate.finding, context.deduplicator
    if finding.flood_state != IN_FLOOD:
        return None
    deduplicator.record_duplicate(deduplicator.find_fingerprint([finding.flood_hash]), finding.seq)
    return "flood"


def suppress_known(context: StageContext, candidate: AlertCandidate) -> SuppressionReason | None:
    """Suppress a finding whose cause the window already has."""
    if not math.isinf(candidate.rate):
        return None
    if fingerprint := context.deduplicator.find_fingerprint([candidate.finding.cause_hash]):
        return _record_duplicate(context, fingerprint, candidate.finding.seq)
    return "seen before"


def check_shape_rate(context: StageContext, candidate: AlertCandidate) -> SuppressionReason | None:
    """Suppress a finding that is common for its shape."""
    finding = candidate.finding
    if finding.flood_state == FLOOD_BEGINS:
        # Some shapes flood all the time, so a flood is rated among the floods of its shape.
        candidate.rate = _estimate_scaled_rate(context, finding.cause_hash, finding)
        context.rate_estimator.record_finding(finding.cause_hash, finding.seq, finding.strength)
    return "routine" if candidate.rate > context.max_rate else None


def suppress_duplicate_cause(
    context: StageContext, candidate: AlertCandidate
) -> SuppressionReason | None:
    """Suppress a finding whose cause has been reported recently."""
    finding = candidate.finding
    if fingerprint := context.deduplicator.find_fingerprint([finding.cause_hash], finding.seq):
        return _record_duplicate(context, fingerprint, finding.seq)
    return None


def merge_into_event_alert(
    context: StageContext, candidate: AlertCandidate
) -> SuppressionReason | None:
    """Mention a finding in the warning of its event, since an event raises at most one."""
    if (alert := candidate.event_alert) is None:
        return None
    if (content := candidate.finding.build_content()) is None:
        return "explained"
    context.deduplicator.register_keys(alert.fingerprint, [candidate.finding.cause_hash])
    merged = alert.content.add_mention(content, context.model.dependencies.valid)
    candidate.event_alert = alert._replace(content=merged)
    return "same cause"


def check_family_rate(context: StageContext, candidate: AlertCandidate) -> SuppressionReason | None:
    """Suppress a finding that is common for its family, which may have many quiet shapes."""
    finding = candidate.finding
    family_rate = _estimate_scaled_rate(context, finding.family.label_hash, finding)
    candidate.rate = max(candidate.rate, family_rate)
    if candidate.rate <= context.max_rate:
        return None
    context.rate_estimator.record_finding(finding.family.label_hash, finding.seq, finding.strength)
    return "routine"


def build_content(_: StageContext, candidate: AlertCandidate) -> SuppressionReason | None:
    """Build the finding's content, at which point its detector may withdraw it."""
    candidate.content = candidate.finding.build_content()
    return None if candidate.content else "explained"


def suppress_duplicate_subject(
    context: StageContext, candidate: AlertCandidate
) -> SuppressionReason | None:
    """Suppress a finding that shares a deduplication key with a recent alert."""
    assert candidate.content is not None
    finding, keys = candidate.finding, candidate.content.deduplication_keys
    if not (fingerprint := context.deduplicator.find_fingerprint(keys, finding.seq)):
        return None
    context.deduplicator.register_keys(fingerprint, [finding.cause_hash, *keys])
    return _record_duplicate(context, fingerprint, finding.seq)


STAGES: tuple[Stage, ...] = (
    suppress_flood,
    suppress_known,
    check_shape_rate,
    suppress_duplicate_cause,
    merge_into_event_alert,
    check_family_rate,
    build_content,
    suppress_duplicate_subject,
)


def _estimate_scaled_rate(context: StageContext, key: int, finding: RatedFinding) -> float:
    """Return the rate of findings like `finding` under `key`, scaled by its family's allowance."""
    rate = context.rate_estimator.estimate_rate(key, finding.seq, finding.strength)
    return WARNING_RATE * rate / finding.family.allowed_rate


def _record_duplicate(context: StageContext, fingerprint: int, seq: int) -> SuppressionReason:
    context.deduplicator.record_duplicate(fingerprint, seq)
    is_same_event = context.deduplicator.reported_alerts[fingerprint].reported_seq == seq
    return "same cause" if is_same_event else "repeat"
