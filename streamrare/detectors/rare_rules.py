"""`rare_rule`: a rare item has begun to occur, nearly always, with other items."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, IntArray
from streamrare.detectors.base import Detector
from streamrare.detectors.field_statistics import PRESENCE
from streamrare.detectors.findings import AlertContent, FindingBatch, FindingFamily
from streamrare.detectors.formatting import (
    describe_first_and_last,
    format_estimate,
    format_event_count,
    format_items,
    format_occurrence,
)
from streamrare.detectors.hashes import combine_hashes
from streamrare.model.model import ModelUpdate
from streamrare.model.rules.search import (
    ANTECEDENT,
    CONSEQUENT,
    CONSEQUENT_COUNT,
    COVERAGE,
    SEQ,
    SUPPORT,
    VISITS,
    WINDOW_SIZE,
    RuleVerifier,
)

TWO_ITEM_RULE = FindingFamily(label="rule", priority=110, allowance=1.5, min_strength=3.05)
LONGER_RULE = FindingFamily(label="longer rule", priority=120, allowance=0.3, min_strength=3.4)


class RareRuleDetector(Detector):
    name = "rare rules"
    families = (TWO_ITEM_RULE, LONGER_RULE)

    def process_events(self, update: ModelUpdate) -> Iterator[FindingBatch]:
        rules, dictionary = update.rule_candidates, self.stream.dictionary
        if not len(rules):
            return
        items = rules[:, CONSEQUENT:]
        field_ids = np.where(items == NONE, NONE, dictionary.field_ids[items])
        # Sparse fields may simply occur together, so lift is measured among their events alone.
        presence = self.context.field_statistics.by_id[field_ids, PRESENCE]
        base_counts = rules[:, WINDOW_SIZE] * np.where(field_ids == NONE, 1, presence).min(axis=1)
        lifts = rules[:, SUPPORT] / rules[:, COVERAGE] * base_counts / rules[:, CONSEQUENT_COUNT]
        # A burst, such as the lines of one invoice, is one visit. An old rule is no stronger.
        visit_counts = np.minimum(rules[:, VISITS], self.model.settings.min_rule_count)
        strengths = np.sqrt(visit_counts * np.log10(np.maximum(lifts, 1)))
        strengths[self._has_related_fields(field_ids)] = 0
        has_two_items = (items != NONE).sum(axis=1) == 2
        yield FindingBatch.from_columns(
            np.where(has_two_items, TWO_ITEM_RULE.priority, LONGER_RULE.priority),
            rules[:, SEQ],
            combine_hashes(dictionary.field_hashes, field_ids),
            combine_hashes(dictionary.hashes, items),
            strengths,
            partial(self._build_content, rules),
        )

    def _has_related_fields(self, field_ids: IntArray) -> BoolArray:
        """Return, by row of `field_ids`, whether a dependency or habit relates any two of them.

        The search has excluded only the fields that are related to the rule's rare item.
        """
        related = self.model.related_fields
        indices = np.where(field_ids == NONE, NONE, related.matrix_indices[field_ids])
        is_related = related.is_related[indices[:, :, None], indices[:, None, :]]
        return np.asarray(is_related.any(axis=(1, 2)))

    def _build_content(self, rules: IntArray, index: int) -> AlertContent | None:
        """Describe row `index` of `rules`, or return None if it fails the exact verification."""
        window, dictionary, candidate = self.stream.window, self.stream.dictionary, rules[index]
        seq, support, coverage = candidate[[SEQ, SUPPORT, COVERAGE]].tolist()
        verify = RuleVerifier(self.stream, self.model.rules.thresholds, seq)
        if (rule := verify(candidate.tolist())) is None:
            return None

        def count_events(codes: list[int]) -> int:
            return len(window.find_events_with_items(codes, seq))

        codes = [code for code in candidate[CONSEQUENT:].tolist() if code != NONE]
        # All that the same antecedent implies over the same events is one rule.
        is_sibling = (rules[:, [SEQ, SUPPORT]] == (seq, support)).all(axis=1)
        is_sibling &= (rules[:, ANTECEDENT:] == candidate[ANTECEDENT:]).all(axis=1)
        consequent_codes = {
            sibling[CONSEQUENT]
            for sibling in rules[is_sibling].tolist()
            if count_events([*codes, sibling[CONSEQUENT]]) == support and verify(sibling)
        }
        consequent = dictionary.decode_items(consequent_codes)
        expected = coverage * candidate[CONSEQUENT_COUNT] / candidate[WINDOW_SIZE]
        occurrences = describe_first_and_last(window, window.find_events_with_items(codes, seq))
        message = (
            f"{format_items(rule.antecedent)} → {format_items(consequent)}, in {support:,} of"
            f" {format_event_count(coverage)} since {format_occurrence(occurrences['first_seen'])};"
            f" chance would give {format_estimate(expected)}"
        )
        evidence = {
            "if": rule.antecedent,
            "then": consequent,
            "count": support,
            "out_of": coverage,
            "expected": float(f"{expected:.3g}"),
            "confidence": rule.confidence,
            "improvement": rule.improvement,
            "p_value": rule.p_value,
            **occurrences,
        }
        # A later rule over the same events will contain one of the rarest items.
        rarest = [c for c in {*codes, *consequent_codes} if count_events([c]) <= 2 * support]
        keys = tuple(sorted(dictionary.hashes[rarest].tolist()))
        items = (*rule.antecedent, *consequent)
        fields = tuple(item.field for item in items)
        return AlertContent("rare_rule", message, items, evidence, fields, keys)
