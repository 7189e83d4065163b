"""Builds the dashboard's model views over the windows of all partitions."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from streamrare.cluster.distributed_mining import dependencies
from streamrare.cluster.distributed_mining.count_distribution import count_frequent_items
from streamrare.cluster.distributed_mining.global_schema import ShardedWindow
from streamrare.cluster.distributed_mining.itemsets import mine_minimal_rare
from streamrare.cluster.distributed_mining.rules import search_rules
from streamrare.common.records import Dependency, Rule
from streamrare.config.settings import DEFAULT_MAX_SIZE
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.dependencies.tracker import get_declared_dependencies, to_dependency_records
from streamrare.model.rules.search import build_rule_thresholds
from streamrare.web import queries as q
from streamrare.web import views
from streamrare.web.schemas import DependencyRow, FieldRow, ItemsetRow, ModelView

MAX_FIELDS_FOR_PAIRS = 24


def build_dependencies_view(window: ShardedWindow) -> ModelView[DependencyRow]:
    """List the declared dependencies, valid or not, and then the other valid ones."""
    candidates = get_declared_dependencies(window.stream.settings)
    declared = to_dependency_records(dependencies.measure_dependencies(window.shards, candidates))
    discovered = [d for d in _find_valid_dependencies(window) if d not in declared]
    rows = [
        DependencyRow(**asdict(dependency), declared=dependency in declared)
        for dependency in (*declared, *discovered)
    ]
    return _build_view(window, rows[: views.MAX_ROWS], len(rows))


def build_fields_view(window: ShardedWindow) -> ModelView[FieldRow]:
    """List the fields, most frequent first. A sampled field's distinct count is an estimate."""
    rows = []
    for row in views.build_field_rows(window.stream):
        if sample_rate := window.sample_rates.get(row.name):
            note = f"inferred from {sample_rate:.1%} of its values, whose number is estimated"
            reason = f"{row.reason}; {note}"
            row = replace(row, reason=reason, distinct=round(row.distinct / sample_rate), top=[])
        rows.append(replace(row, count=window.value_counts_by_field.get(row.name, 0)))
    rows.sort(key=lambda field: -field.count)
    return _build_view(window, rows[: views.MAX_FIELDS], len(rows))


def build_rules_view(window: ShardedWindow) -> ModelView[Rule]:
    """List the top rare rules."""
    thresholds = build_rule_thresholds(window.stream.settings, _get_max_size(window))
    rules = search_rules(window, thresholds, _get_min_count(window))
    valid_dependencies = [
        CandidateDependency(d.if_fields, d.then_field) for d in _find_valid_dependencies(window)
    ]
    return _build_view(window, *views.select_top_rules(rules, valid_dependencies))


def build_border_view(window: ShardedWindow) -> ModelView[ItemsetRow]:
    """List the top minimal rare itemsets."""
    max_size, min_count = _get_max_size(window), _get_min_count(window)
    patterns = list(mine_minimal_rare(window, max_size, min_count, include_absent=False))
    item_counts = count_frequent_items(window.shards, min_count)
    rows = views.select_top_itemsets(patterns, item_counts, window.window_size)
    return _build_view(window, rows, len(patterns))


MERGED_VIEW_BUILDERS: dict[type[q.ModelQuery], Callable[[ShardedWindow], ModelView[Any]]] = {
    q.DependenciesQuery: build_dependencies_view,
    q.FieldsQuery: build_fields_view,
    q.RulesQuery: build_rules_view,
    q.BorderQuery: build_border_view,
}


def _find_valid_dependencies(window: ShardedWindow) -> list[Dependency]:
    has_few_fields = len(window.value_counts_by_field) <= MAX_FIELDS_FOR_PAIRS
    max_size = _get_max_size(window) if has_few_fields else 1
    return dependencies.mine_dependencies(window, max_size, window.stream.settings.min_strength)


def _get_max_size(window: ShardedWindow) -> int:
    return window.stream.settings.max_size or DEFAULT_MAX_SIZE


def _get_min_count(window: ShardedWindow) -> int:
    return window.stream.settings.compute_min_count(window.window_size)


def _build_view[Row](window: ShardedWindow, rows: list[Row], total: int) -> ModelView[Row]:
    return ModelView(None, window.event_count, window.window_size, rows, total)
