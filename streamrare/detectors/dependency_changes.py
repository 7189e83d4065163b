"""`change`: a dependency forms or breaks. Its first discovery in a young stream is no change."""

import math
from collections.abc import Iterator

from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    AlertContent,
    FindingBatch,
    FindingFamily,
    build_change_content,
    build_change_finding,
)
from streamrare.detectors.formatting import format_event_count
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.dependencies.contingency_tables import DependencyMeasures
from streamrare.model.model import ModelTick

DEPENDENCY_CHANGE = FindingFamily(
    label="dependency change", priority=140, allowance=0.5, min_strength=2.5
)
MIN_STABLE_EVENTS = 5000
"""A dependency must have held, or been absent, for this many events before a change counts."""
MIN_NON_MODAL_EVENTS = 500
# Where one value nearly fills a field, a few events can lower mu+ sharply.
MIN_VIOLATIONS, MIN_G3 = 20, 0.02
FORMED_STRENGTH = 3
BYTES_PER_ENTRY = 200


class DependencyChangeDetector(Detector):
    name = "dependency changes"
    families = (DEPENDENCY_CHANGE,)

    valid_dependencies: dict[CandidateDependency, tuple[int, float]]
    """By dependency that holds: the event since which it has, and its highest mu+."""
    varied_since_seqs: dict[str, int]
    """By field whose values vary and recur enough to show a dependency: the event since which."""

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self.valid_dependencies = {}
        self.varied_since_seqs = {}

    def process_tick(self, tick: ModelTick) -> Iterator[FindingBatch]:
        if (measures := tick.dependency_measures) is None:
            return
        previous = self.valid_dependencies
        self.valid_dependencies = {
            dependency: (valid.since_seq, max(valid.sums.mu, previous.get(dependency, (0, 0.0))[1]))
            for dependency, valid in self.model.dependencies.valid.items()
        }
        for dependency in sorted(self.valid_dependencies.keys() - previous.keys()):
            yield from self._report_formed(dependency, measures)
        for dependency in sorted(
            previous.keys() & measures.keys() - self.valid_dependencies.keys()
        ):
            yield from self._report_broken(dependency, measures[dependency], *previous[dependency])

    def review(self) -> None:
        stream, previous = self.stream, self.varied_since_seqs
        self.varied_since_seqs = {}
        for field, codes in stream.iter_values_by_field():
            counts = stream.window.counts[codes]
            is_varied = counts.sum() - counts.max() >= MIN_NON_MODAL_EVENTS
            is_categorical = stream.schema.get_assignment(field).role in ("category", "entity")
            if is_varied and is_categorical and 4 * len(counts) < counts.sum():
                self.varied_since_seqs[field] = previous.get(field, stream.window.end_seq)

    def estimate_memory_bytes(self) -> int:
        return BYTES_PER_ENTRY * (len(self.valid_dependencies) + len(self.varied_since_seqs))

    def _report_formed(
        self,
        dependency: CandidateDependency,
        measures: dict[CandidateDependency, DependencyMeasures],
    ) -> Iterator[FindingBatch]:
        """Report `dependency` if its fields had long varied enough to have shown it earlier."""
        end_seq = self.stream.window.end_seq
        since_seq = max(self.varied_since_seqs.get(field, end_seq) for field in dependency.fields)
        min_duration = max(MIN_STABLE_EVENTS, end_seq // 2)
        if len(dependency.determinant) == 1 and end_seq - since_seq >= min_duration:
            prefix = f"{dependency} has become a dependency: only"
            content = _build_content("formed", prefix, dependency, measures[dependency])
            yield build_change_finding(DEPENDENCY_CHANGE, end_seq - 1, content, FORMED_STRENGTH)

    def _report_broken(
        self,
        dependency: CandidateDependency,
        measures: DependencyMeasures,
        since_seq: int,
        max_mu: float,
    ) -> Iterator[FindingBatch]:
        """Report `dependency`, which had held from `since_seq` with a mu+ of up to `max_mu`."""
        end_seq, (sums, g3) = self.stream.window.end_seq, measures
        has_violations = g3 >= MIN_G3 and g3 * sums.event_count >= MIN_VIOLATIONS
        if has_violations and end_seq - since_seq >= MIN_STABLE_EVENTS:
            prefix = f"{dependency} no longer holds, after a mu+ of {max_mu:.2f}:"
            content = _build_content("broke", prefix, dependency, measures)
            # Its violations are no longer reported, so this is never a duplicate of them.
            content = content._replace(deduplication_keys=())
            has_one_field = len(dependency.determinant) == 1
            strength = 2 - math.log10(max(1 - max_mu, 1e-3)) if has_one_field else 1
            yield build_change_finding(DEPENDENCY_CHANGE, end_seq - 1, content, strength)


def _build_content(
    change: str, prefix: str, dependency: CandidateDependency, measures: DependencyMeasures
) -> AlertContent:
    sums, g3 = measures
    count, total = round(g3 * sums.event_count), sums.event_count
    message = f"{prefix} {count:,} of {format_event_count(total)} go against it (mu+ {sums.mu:.2f})"
    evidence = {"dependency": str(dependency), "count": count, "out_of": total, "mu": sums.mu}
    return build_change_content(change, message, evidence, dependency.fields)
