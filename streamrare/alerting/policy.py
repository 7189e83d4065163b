"""Turn the results of the detectors into alert decisions, event by event."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from streamrare.alerting.declared_policy import DeclaredAlertPolicy
from streamrare.alerting.deduplication import AlertDecision, Deduplicator
from streamrare.alerting.rate_estimator import FLOOD_BEGINS, IN_FLOOD, FindingRateEstimator
from streamrare.alerting.rating import RatedFinding, RatedFindingBatch
from streamrare.alerting.severity import WARNING_RATE, SeverityClassifier
from streamrare.alerting.stages import STAGES, AlertCandidate, StageContext
from streamrare.common.records import Severity
from streamrare.common.serialization import Stateful
from streamrare.detectors.findings import (
    AlertContent,
    DeclaredFinding,
    DetectorResult,
    FindingBatch,
    SuppressedCount,
    SuppressionReason,
)
from streamrare.detectors.hashes import compute_unordered_hash
from streamrare.model.model import Model

type SuppressionListener = Callable[[RatedFinding | DeclaredFinding, SuppressionReason], None]


class AlertPolicy(Stateful):
    rate_estimator: FindingRateEstimator
    deduplicator: Deduplicator
    severity_classifier: SeverityClassifier
    declared_policy: DeclaredAlertPolicy
    suppressed_counts: dict[str, int]
    """By reason: the findings that raised no warning."""

    def __init__(self, model: Model) -> None:
        self._stream = model.stream
        self._reports_info = model.settings.min_severity == "info"
        self.rate_estimator = FindingRateEstimator()
        self.deduplicator = Deduplicator()
        self.severity_classifier = SeverityClassifier(model.settings.sensitivity)
        self.declared_policy = DeclaredAlertPolicy(
            self._suppress_finding, self.severity_classifier.warning_surprise, self._reports_info
        )
        self.suppressed_counts = {}
        max_rate = WARNING_RATE * model.settings.sensitivity
        self._context = StageContext(model, self.rate_estimator, self.deduplicator, max_rate)
        self.on_suppress: SuppressionListener | None = None
        """If set, it is called for each finding that is suppressed."""

    @property
    def warm_up_events(self) -> float:
        """Before this many events, only very strong findings are rare enough to be warnings."""
        return 1 / self._context.max_rate

    def decide_alerts(self, results: Sequence[DetectorResult]) -> Iterator[AlertDecision]:
        """Return the alerts that `results` raise, in the order of their events."""
        batches, declared = [], []
        for result in results:
            match result:
                case FindingBatch():
                    batches.append(result)
                case DeclaredFinding():
                    declared.append(result)
                case SuppressedCount(reason, count):
                    self.count_suppressed(reason, count)
        learned_alerts = self._decide_batches(batches)
        if not declared:
            return learned_alerts
        declared_alerts = self.declared_policy.decide_alerts(declared)
        return heapq.merge(learned_alerts, declared_alerts, key=attrgetter("seq"))

    def process_tick(self, is_reviewed: bool) -> None:
        end_seq = self._stream.window.end_seq
        self.severity_classifier.advance_time(end_seq, self._stream.watermark.current_time)
        self.declared_policy.process_tick(end_seq)
        if is_reviewed:
            self.rate_estimator.evict_idle_shapes(end_seq)
            self.deduplicator.evict_oldest()

    def count_suppressed(self, reason: SuppressionReason, count: int = 1) -> None:
        if count:
            self.suppressed_counts[reason] = self.suppressed_counts.get(reason, 0) + int(count)

    def _decide_batches(self, batches: Sequence[FindingBatch]) -> Iterator[AlertDecision]:
        if not batches:
            return
        rated = RatedFindingBatch(self._stream, self.rate_estimator, batches)
        needs_all = self._reports_info or self.on_suppress
        findings, counts = rated.select_candidates(
            math.inf if needs_all else self._context.max_rate,
            self.deduplicator.fingerprints_by_key,
            self.warm_up_events,
        )
        for reason, count in counts.items():
            self.count_suppressed(reason, count)
        for _, event_findings in groupby(findings, key=attrgetter("seq")):
            yield from self._decide_event(list(event_findings))

    def _decide_event(self, findings: list[RatedFinding]) -> Iterator[AlertDecision]:
        """Pass the `findings` of one event through the stages. They raise at most one warning."""
        alert: AlertDecision | None = None
        routine: dict[int, AlertCandidate] = {}
        for finding in findings:
            if finding.cause_hash in routine:
                self._suppress_finding(finding, "same cause")
                continue
            candidate = AlertCandidate(finding, finding.rate, alert)
            reason = next(filter(None, (stage(self._context, candidate) for stage in STAGES)), None)
            alert = candidate.event_alert if reason else self._report_warning(candidate)
            if reason == "routine":
                routine[finding.cause_hash] = candidate
                reason = "warm-up" if finding.seq < self.warm_up_events else "routine"
            if reason:
                self._suppress_finding(finding, reason)
        if self._reports_info:
            yield from self._generate_reminders(findings)
            alert = alert or _select_info_alert(routine.values())
        if alert:
            yield alert

    def _report_warning(self, candidate: AlertCandidate) -> AlertDecision:
        """Record `candidate`, which has passed every stage, and return its alert."""
        finding, content = candidate.finding, candidate.content
        assert content is not None
        self.rate_estimator.record_finding(finding.family.label_hash, finding.seq, finding.strength)
        severity = self.severity_classifier.classify_warning(_compute_surprise(candidate.rate))
        keys = [finding.cause_hash, *content.deduplication_keys]
        return self.deduplicator.record_alert(_build_decision(candidate, content, severity), keys)

    def _generate_reminders(self, findings: list[RatedFinding]) -> Iterator[AlertDecision]:
        for finding in findings:
            key = finding.flood_hash if finding.flood_state == IN_FLOOD else finding.cause_hash
            fingerprint = self.deduplicator.find_fingerprint([key])
            yield from self.deduplicator.generate_reminder(fingerprint, finding.seq)

    def _suppress_finding(
        self, finding: RatedFinding | DeclaredFinding, reason: SuppressionReason
    ) -> None:
        self.count_suppressed(reason)
        if self.on_suppress is not None:
            self.on_suppress(finding, reason)


def _select_info_alert(candidates: Iterable[AlertCandidate]) -> AlertDecision | None:
    """Return an `info` alert for the rarest of an event's routine `candidates`."""
    for candidate in sorted(candidates, key=attrgetter("rate")):
        if content := candidate.finding.build_content():
            return _build_decision(candidate, content, "info")
    return None


def _build_decision(
    candidate: AlertCandidate, content: AlertContent, severity: Severity
) -> AlertDecision:
    finding = candidate.finding
    fingerprint = compute_unordered_hash((content.kind, finding.cause_hash))
    prefix = "flood of " if finding.flood_state == FLOOD_BEGINS else ""
    shape = f"{prefix}{finding.family.label}: {', '.join(dict.fromkeys(content.fields))}"
    surprise = _compute_surprise(candidate.rate)
    return AlertDecision(finding.seq, fingerprint, severity, surprise, content, shape)


def _compute_surprise(rate: float) -> float:
    return round(max(0.0, -math.log10(rate)), 3)
