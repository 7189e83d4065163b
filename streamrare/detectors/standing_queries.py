"""`change`: a pattern has entered the result of a `[[queries]]` entry."""

import heapq
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, Self

import msgspec
import numpy as np

from streamrare.common.arrays import IntArray
from streamrare.common.errors import LimitError, StreamrareError
from streamrare.config.checks import QuerySettings
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    AlertContent,
    DeclaredFinding,
    DetectorResult,
    SuppressedCount,
    build_change_content,
)
from streamrare.detectors.hashes import build_state_key, compute_json_hash
from streamrare.encoding.masking.settings import mask_settings
from streamrare.mining.method import SETTINGS_PARAMETERS
from streamrare.mining.pipeline import get_method, parse_query_parameters, run_method
from streamrare.mining.search.selectors import warn_about_unknown_selectors
from streamrare.model.model import ModelTick

MAX_RESULTS = 100_000
MAX_KNOWN_PATTERNS = 2 * MAX_RESULTS
RETENTION_RUNS, RETENTION_EVENTS = 10, 100_000
"""A pattern is forgotten once it has been out of the result for both."""
MAX_INDIVIDUAL_ALERTS = 3
MAX_LISTED_PATTERNS = 10
BULK_COOLDOWN_EVENTS = 10_000
"""Many new patterns within this many events of the last such result are reported as a count."""
FLOOD_ABOVE, BULK_FLOOD_ABOVE = 20, 3
"""In 1,000 events, which matters only to a query that runs more often than that."""
MAX_PATTERN_LENGTH = 600
FIRST_COLUMN = re.compile(r"^ *([\d,]+(?: of [\d,]+)?)  (.*)", re.DOTALL)
RANKING_SIGNS = {"p_value": -1} | dict.fromkeys(
    ("lift", "confidence", "bond", "mu", "weight", "count"), 1
)
"""The measures by which new patterns are ranked, in order, with -1 where lower is better."""


class StandingQueryDetector(Detector):
    """Runs one query. Its first result is the baseline, and raises nothing."""

    name = "standingquery"

    known_hashes: IntArray
    """The patterns that have been in the result."""
    last_seen_seqs: IntArray
    """Parallel to `known_hashes`."""
    last_attempt_seq: int
    last_result_seq: int
    """0 before the baseline."""
    last_bulk_seq: int
    is_failing: bool
    field_plan_hashes: dict[str, int]
    """By field, as of the last result: a hash of how its values map to items."""

    def __init__(self, context: DetectorContext, query: QuerySettings) -> None:
        super().__init__(context)
        self._query = query
        self._parameters = parse_query_parameters(query, self.model.settings)
        self._label = f'query "{query.name}"'
        self.known_hashes = np.zeros(0, np.int64)
        self.last_seen_seqs = np.zeros(0, np.int64)
        self.last_attempt_seq = self.last_result_seq = 0
        self.last_bulk_seq = -BULK_COOLDOWN_EVENTS
        self.is_failing = False
        self.field_plan_hashes = {}

    @classmethod
    def create_instances(cls, context: DetectorContext) -> dict[str, Self]:
        detectors = (cls(context, query) for query in mask_settings(context.model.settings).queries)
        return {detector._build_state_key(): detector for detector in detectors}

    def process_tick(self, tick: ModelTick) -> Iterator[DetectorResult]:
        end_seq, interval = self.stream.window.end_seq, self._query.every
        if end_seq // interval <= self.last_attempt_seq // interval:
            return
        if not self.last_attempt_seq:
            warn_about_unknown_selectors(self._parameters, self.stream)
        self.last_attempt_seq = end_seq
        try:
            yield from self._diff_results(end_seq)
            self.is_failing = False
        except StreamrareError as error:
            yield SuppressedCount("repeat", 1) if self.is_failing else self._report_error(error)
            self.is_failing = True

    def estimate_memory_bytes(self) -> int:
        return self.known_hashes.nbytes + self.last_seen_seqs.nbytes

    def _build_state_key(self) -> str:
        """Return a key of all that the result depends on, apart from the events."""
        settings, query, method = self.model.settings, self._query, get_method(self._query.method)
        parameters = method.defaults | self._parameters.to_dict()
        names = [name for name in SETTINGS_PARAMETERS if name in method.parameter_names]
        inherited = {name: getattr(settings, name) for name in names}
        if parameters.keys() & {"min_count", "min_support"}:
            inherited |= {"min_count": None, "min_support": None}
        beliefs = mask_settings(settings).beliefs if query.method == "unexpected-sequences" else ()
        definition = inherited | parameters, settings.window_span, beliefs
        return build_state_key("query", query.name, query.method, definition)

    def _report_error(self, error: StreamrareError) -> DeclaredFinding:
        message = f"The {self._label} gave no result, and will be tried again: {error}"
        content = build_change_content("query failed", message, {"query": self._query.name}, ())
        last_seq, shape = self.stream.window.end_seq - 1, f"{self._label}: failed"
        return DeclaredFinding(last_seq, shape, 0, "warning", None, lambda: content)

    def _diff_results(self, end_seq: int) -> Iterator[DetectorResult]:
        """Run the query, and report the patterns that no earlier result had."""
        last_seen = dict(zip(self.known_hashes.tolist(), self.last_seen_seqs.tolist(), strict=True))
        plan_hashes = {
            field: compute_json_hash(assignment.role in ("clock", "ignored"), assignment.bin_edges)
            for field, assignment in self.stream.schema.assignments.items()
        }
        changed_fields = {
            field
            for field, previous_hash in self.field_plan_hashes.items()
            if plan_hashes.get(field, previous_hash) != previous_hash
        }
        new_patterns, returned_count, rebinned_count = {}, 0, 0
        for pattern_hash, pattern in self._mine_patterns():
            if pattern_hash in last_seen:
                returned_count += last_seen[pattern_hash] < self.last_result_seq
            elif changed_fields and any(item.field in changed_fields for item in pattern.items):
                rebinned_count += 1
            elif self.last_result_seq:
                new_patterns[pattern_hash] = pattern
            last_seen[pattern_hash] = end_seq
        self._store_known_patterns(last_seen, end_seq)
        self.last_result_seq, self.field_plan_hashes = end_seq, plan_hashes
        yield SuppressedCount("repeat", returned_count)
        yield SuppressedCount("explained", rebinned_count)
        yield from self._build_findings(new_patterns, end_seq - 1)

    def _mine_patterns(self) -> Iterator[tuple[int, Any]]:
        """Yield each pattern of the result with its hash. Raise LimitError for too many."""
        records = run_method(self._query.method, self.stream, self._parameters)
        patterns = (p for record in records for p in getattr(record, "patterns", [record]))
        yield from ((compute_json_hash(*p.identity), p) for p in islice(patterns, MAX_RESULTS))
        if next(patterns, None) is not None:
            raise LimitError(f"it has more than {MAX_RESULTS:,} patterns; make it stricter")

    def _store_known_patterns(self, last_seen: dict[int, int], end_seq: int) -> None:
        hashes = np.fromiter(last_seen, np.int64, len(last_seen))
        seqs = np.fromiter(last_seen.values(), np.int64, len(last_seen))
        retention = max(RETENTION_RUNS * self._query.every, RETENTION_EVENTS)
        indices = np.lexsort((hashes, -seqs))[:MAX_KNOWN_PATTERNS]
        indices = indices[seqs[indices] >= end_seq - retention]
        self.known_hashes, self.last_seen_seqs = hashes[indices], seqs[indices]

    def _build_findings(self, patterns: dict[int, Any], seq: int) -> Iterator[DetectorResult]:
        """Report each of the new `patterns`, or if there are many, the best few and a count."""
        ranked = heapq.nlargest(
            MAX_LISTED_PATTERNS, patterns, key=lambda h: (_compute_ranking_key(patterns[h]), h)
        )
        reported, severity = ranked, self._query.severity
        if is_bulk := len(patterns) > MAX_INDIVIDUAL_ALERTS + 1:
            is_cooling_down = seq - self.last_bulk_seq < BULK_COOLDOWN_EVENTS
            reported = [] if is_cooling_down else ranked[:MAX_INDIVIDUAL_ALERTS]
            self.last_bulk_seq = seq
        for cause_hash in reported:
            build = partial(self._build_pattern_content, patterns[cause_hash])
            yield DeclaredFinding(seq, self._label, cause_hash, severity, FLOOD_ABOVE, build)
        if is_bulk:
            best = [patterns[pattern_hash] for pattern_hash in ranked]
            build = partial(self._build_bulk_content, len(patterns), len(reported), best)
            shape = f"{self._label}: many entered"
            yield DeclaredFinding(seq, shape, ranked[0], severity, BULK_FLOOD_ABOVE, build)
            yield SuppressedCount("flood", len(patterns) - len(reported))

    def _build_pattern_content(self, pattern: Any) -> AlertContent:
        message = f"New in the {self._label}: {_format_pattern(pattern)}"
        evidence = self._build_evidence() | {"pattern": msgspec.to_builtins(pattern)}
        items = tuple(pattern.items)
        fields = tuple(item.field for item in items)
        return build_change_content("entered", message, evidence, fields)._replace(items=items)

    def _build_bulk_content(self, count: int, reported_count: int, best: list[Any]) -> AlertContent:
        prefix = f"Beside the {reported_count} just told, the" if reported_count else "The"
        message = (
            f"{count:,} patterns are new in the {self._label}."
            f" {prefix} most notable is {_format_pattern(best[reported_count])}"
        )
        evidence = self._build_evidence() | {"count": count, "notable": msgspec.to_builtins(best)}
        return build_change_content("many entered", message, evidence, ())

    def _build_evidence(self) -> dict[str, Any]:
        query = self._query
        return {"query": query.name, "method": query.method, "in_window": self.stream.window.size}


def _compute_ranking_key(pattern: Any) -> list[float]:
    return [sign * (getattr(pattern, name, 0) or 0) for name, sign in RANKING_SIGNS.items()]


def _format_pattern(pattern: Any) -> str:
    """Format `pattern` as `mine` does, but with its leading count or seq moved to the end."""
    label = "at event" if hasattr(pattern, "seq") else "count"
    text = FIRST_COLUMN.sub(rf"\2, {label} \1", str(pattern))
    text = re.sub("  +", " ", text).strip()
    return text if len(text) <= MAX_PATTERN_LENGTH else f"{text[: MAX_PATTERN_LENGTH - 1]}…"
