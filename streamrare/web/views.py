"""Builds the API's views of one model, each truncated to its top rows."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import asdict

from streamrare.common.arrays import IntArray
from streamrare.common.records import Item, Pattern, Rule
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.dependencies.tracker import to_dependency_records
from streamrare.model.rules.search import iter_rule_search_steps
from streamrare.model.windowed_stream import WindowedStream
from streamrare.stream_monitor import StreamMonitor
from streamrare.web.schemas import DependencyRow, FieldRow, ItemsetRow, ModelView

MAX_ROWS = 500
MAX_FIELDS = 2000
MAX_SEARCHED_RULES = 20_000
"""A real window can have ten times as many. Rules of the most frequent rare items come first."""
TOP_VALUE_COUNT = 5


def build_dependencies_view(monitor: StreamMonitor, group: str | None) -> ModelView[DependencyRow]:
    """List the valid dependencies, and the declared ones even if they are not valid."""
    tracker = monitor.model.dependencies
    declared = {(dependency.determinant, dependency.dependent) for dependency in tracker.declared}
    included = {*tracker.valid, *tracker.declared}
    measures = tracker.tables.compute_measures()
    rows = [
        DependencyRow(**asdict(record), declared=(record.if_fields, record.then_field) in declared)
        for record in to_dependency_records(p for p in measures.items() if p[0] in included)
    ]
    return _build_view(monitor, group, rows[:MAX_ROWS], len(rows))


def build_fields_view(monitor: StreamMonitor, group: str | None) -> ModelView[FieldRow]:
    """List the fields by descending value count."""
    rows = sorted(build_field_rows(monitor.model.stream), key=lambda row: -row.count)
    return _build_view(monitor, group, rows[:MAX_FIELDS], len(rows))


def build_field_rows(stream: WindowedStream) -> list[FieldRow]:
    """Return a row for each field in the window or the schema, sorted by name."""
    codes_by_field = dict(stream.iter_values_by_field())
    rows = []
    for name in sorted({*codes_by_field, *stream.schema.assignments}):
        assignment = stream.schema.get_assignment(name)
        codes = codes_by_field.get(name, np.zeros(0, np.int64))
        counts = stream.window.counts[codes]
        top_values = []
        if assignment.role in ("category", "entity"):
            order = np.lexsort((stream.dictionary.hashes[codes], -counts))
            top_counts = _get_item_counts(stream, codes[order[:TOP_VALUE_COUNT]])
            top_values = [(item.value, count) for item, count in top_counts.items()]
        role, reason, edges = assignment.role, assignment.reason, assignment.bin_edges
        rows.append(FieldRow(name, role, reason, int(counts.sum()), len(codes), top_values, edges))
    return rows


def build_rules_view(
    monitor: StreamMonitor, group: str | None, timeout_seconds: float = math.inf
) -> ModelView[Rule]:
    """List the most significant rare rules that `timeout_seconds` of CPU time can find."""
    model = monitor.model
    min_frequent_count = monitor.settings.compute_min_count(model.stream.window.size)
    steps = iter_rule_search_steps(model.stream, model.rules.thresholds, min_frequent_count)
    rules, is_complete = _collect_rules_until_timeout(steps, timeout_seconds)
    rows, total = select_top_rules(rules, model.dependencies.valid)
    return _build_view(monitor, group, rows, total, is_complete)


def select_top_rules(
    rules: list[Rule], dependencies: Iterable[CandidateDependency]
) -> tuple[list[Rule], int]:
    """Return the most significant `rules` that no dependency implies, and their total count."""
    determinants: dict[str, list[set[str]]] = {}
    for dependency in dependencies:
        determinants.setdefault(dependency.dependent, []).append(set(dependency.determinant))

    def is_implied(rule: Rule) -> bool:
        antecedent_fields = {item.field for item in rule.antecedent}
        candidates = determinants.get(rule.consequent[0].field, ())
        return any(determinant <= antecedent_fields for determinant in candidates)

    rules = [rule for rule in rules if not is_implied(rule)]
    top_rules = heapq.nsmallest(MAX_ROWS, rules, lambda r: (r.p_value, -r.count, r.antecedent))
    return top_rules, len(rules)


def build_border_view(monitor: StreamMonitor, group: str | None) -> ModelView[ItemsetRow]:
    """List the minimal rare itemsets, in the order of `select_top_itemsets`."""
    stream = monitor.model.stream
    patterns = monitor.border()
    frequent_codes = stream.rank_items(monitor.settings.compute_min_count(stream.window.size))
    item_counts = _get_item_counts(stream, frequent_codes)
    rows = select_top_itemsets(patterns, item_counts, stream.window.size)
    return _build_view(monitor, group, rows, len(patterns))


def select_top_itemsets(
    patterns: list[Pattern], item_counts: dict[Item, int], window_size: int
) -> list[ItemsetRow]:
    """Return the combinations with the lowest lift, then the top single items.

    Single items are ordered by the number of rare values in their field, then by count.
    `item_counts` must include every item of a combination.
    """

    def compute_expected_count(items: Iterable[Item]) -> float:
        return window_size * math.prod(item_counts[item] / window_size for item in items)

    combinations = (
        ItemsetRow(pattern.items, pattern.count, compute_expected_count(pattern.items))
        for pattern in patterns
        if len(pattern.items) > 1
    )
    rows = heapq.nsmallest(MAX_ROWS, combinations, lambda r: (r.count / (r.expected or 1), r.items))
    singletons = [pattern for pattern in patterns if len(pattern.items) == 1]
    rare_value_counts = Counter(pattern.items[0].field for pattern in singletons)
    top_singletons = heapq.nsmallest(
        MAX_ROWS, singletons, lambda p: (rare_value_counts[p.items[0].field], p.count, p.items)
    )
    return rows + [ItemsetRow(pattern.items, pattern.count, None) for pattern in top_singletons]


def _collect_rules_until_timeout(
    steps: Iterator[Rule | None], timeout_seconds: float
) -> tuple[list[Rule], bool]:
    """Return the rules and whether they are complete. The first step may compile, so is untimed."""
    rules: list[Rule] = []
    deadline = math.inf
    for rule in steps:
        if time.thread_time() >= deadline or (rule and len(rules) == MAX_SEARCHED_RULES):
            return rules, False
        deadline = min(deadline, time.thread_time() + timeout_seconds)
        if rule:
            rules.append(rule)
    return rules, True


def _get_item_counts(stream: WindowedStream, codes: IntArray) -> dict[Item, int]:
    return {
        stream.dictionary.decode_item(code): int(stream.window.counts[code])
        for code in codes.tolist()
    }


def _build_view[Row](
    monitor: StreamMonitor, group: str | None, rows: list[Row], total: int, is_complete: bool = True
) -> ModelView[Row]:
    window_size = monitor.model.stream.window.size
    return ModelView(group, monitor.event_count, window_size, rows, total, is_complete)
