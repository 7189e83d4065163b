"""`violation`: an event breaks an equation between its amounts, declared or discovered."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from streamrare.common.errors import LimitError
from streamrare.common.records import SEVERITIES
from streamrare.config.checks import Relation
from streamrare.config.equations import Equation, parse_equation
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    AlertContent,
    DeclaredFinding,
    DetectorResult,
    SuppressedCount,
    build_change_content,
)
from streamrare.detectors.formatting import format_event_count, format_item, format_list
from streamrare.detectors.hashes import build_state_key, compute_unordered_hash
from streamrare.mining.equations.discovery import discover_equations
from streamrare.mining.equations.evaluation import (
    EquationResult,
    NumericColumnReader,
    Tolerance,
    evaluate_equation,
    select_tolerance,
)
from streamrare.model.model import ModelTick, ModelUpdate

log = logging.getLogger("streamrare")

MAX_FIT_EVENTS = 5000
SUFFICIENT_FIT_EVENTS = 1000
FIRST_SEARCH_SEQ = 500
MIN_TURNOVER_EVENTS = 5000
MAX_SEARCH_INTERVAL_EVENTS = 100_000
MIN_SUPPORTING_EVENTS = 200
"""A discovered equation is monitored once it has held this often."""
MIN_RETAINED_SHARE = 0.9
MAX_DISCOVERED_EQUATIONS = 100

_parse_cached = lru_cache(1024)(parse_equation)


class RelationState(Struct, forbid_unknown_fields=True):
    """The state of one `[[relations]]` entry."""

    tolerances: dict[str, Tolerance]
    """By the text of each equation that is monitored."""
    fitted_event_count: int = 0
    next_search_seq: int = FIRST_SEARCH_SEQ


class EquationViolation(NamedTuple):
    relation: Relation
    equation: Equation
    tolerance: Tolerance
    evaluation: EquationResult
    row_index: int
    amounts_text: str


class RelationDetector(Detector):
    """Checks all `[[relations]]` together, so that one wrong amount makes one finding."""

    name = "relations"

    states: dict[str, RelationState]
    """By the state key of an entry."""

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self._reader = NumericColumnReader(self.stream)
        self._relations: dict[str, Relation] = {}
        # The most severe go first, and of equal ones the declared before the discovered.
        for relation in sorted(
            self.model.settings.relations, key=lambda r: (-SEVERITIES.index(r.severity), r.discover)
        ):
            definition = relation.equation, relation.tolerance, relation.among, relation.degree
            self._relations.setdefault(build_state_key(*definition), relation)
        self.states = {}

    @classmethod
    def create_instances(cls, context: DetectorContext) -> dict[str, Self]:
        return {"relations": cls(context)}

    def process_events(self, update: ModelUpdate) -> Iterator[DetectorResult]:
        if self.states.keys() != self._relations.keys():
            self._sync_states(update.appended.append_result.first_seq)
        seqs = self.context.get_new_seqs(update)
        violations_by_seq: defaultdict[int, list[EquationViolation]] = defaultdict(list)
        for key, relation in self._relations.items():
            for text, tolerance in self.states[key].tolerances.items():
                equation = _parse_cached(text)
                columns = self._reader.read_columns(seqs, equation.fields)
                result = evaluate_equation(equation, tolerance, columns)
                for row in np.flatnonzero(result.is_applicable & ~result.is_satisfied).tolist():
                    amounts = repr([column.item(row) for column in columns.values()])
                    violations_by_seq[seqs.item(row)].append(
                        EquationViolation(relation, equation, tolerance, result, row, amounts)
                    )
        for seq, violations in violations_by_seq.items():
            for first, *others in _group_by_shared_fields(violations):
                yield DeclaredFinding(
                    seq,
                    f"relation {first.equation.text}",
                    compute_unordered_hash([first.amounts_text]),
                    first.relation.severity,
                    first.relation.flood_above,
                    partial(self._build_content, seq, first, others),
                )
                yield SuppressedCount("same cause", len(others))

    def process_tick(self, tick: ModelTick) -> Iterator[DeclaredFinding]:
        end_seq = self.stream.window.end_seq
        for key, relation in self._relations.items():
            state = self.states[key]
            if not relation.discover:
                if tick.is_reviewed or state.fitted_event_count < SUFFICIENT_FIT_EVENTS:
                    self._fit_tolerance(relation, state, end_seq)
            elif end_seq >= state.next_search_seq:
                turnover = max(self.stream.window.size, MIN_TURNOVER_EVENTS)
                state.next_search_seq = end_seq + min(end_seq, turnover, MAX_SEARCH_INTERVAL_EVENTS)
                try:
                    self._discover_equations(relation, state)
                except LimitError as error:
                    message = f"No relations are discovered: {error}"
                    build_content = partial(build_change_content, "limit", message, {}, ())
                    shape = "relations: limit"
                    yield DeclaredFinding(end_seq - 1, shape, 0, "warning", None, build_content)

    def _sync_states(self, end_seq: int) -> None:
        """Drop the states of removed entries, and fit new ones to the events before `end_seq`."""
        previous, self.states = self.states, {}
        for key, relation in self._relations.items():
            self.states[key] = previous.get(key, RelationState({}))
            if key not in previous and not relation.discover:
                self._fit_tolerance(relation, self.states[key], end_seq)

    def _fit_tolerance(self, relation: Relation, state: RelationState, end_seq: int) -> None:
        """Learn from the events before `end_seq` how the fields of `relation` are rounded."""
        text = relation.equation or ""
        if relation.tolerance is not None:
            state.tolerances = {text: Tolerance(relation.tolerance)}
            state.fitted_event_count = SUFFICIENT_FIT_EVENTS
            return
        equation = _parse_cached(text)
        seqs = self.stream.window.get_seqs_as_of(end_seq - 1)[-MAX_FIT_EVENTS:]
        columns = self._reader.read_columns(seqs, equation.fields)
        event_count = int(evaluate_equation(equation, Tolerance(), columns).is_applicable.sum())
        if event_count >= min(state.fitted_event_count, SUFFICIENT_FIT_EVENTS):
            state.tolerances = {text: select_tolerance(equation, columns)}
            state.fitted_event_count = event_count

    def _discover_equations(self, relation: Relation, state: RelationState) -> None:
        """Search again. An old equation stays while it mostly holds and no new one covers it."""
        end_seq, previous = self.stream.window.end_seq, state.tolerances
        results = discover_equations(self.stream, self._reader, relation.among, relation.degree)
        # Two rates in one window satisfy a product of two equations, which predicts no field.
        tolerances = {
            equation.text: tolerance
            for equation, tolerance in results
            if equation.dependent_field
            if self._count_support(equation, tolerance, end_seq)[0] >= MIN_SUPPORTING_EVENTS
        }
        new_field_sets = [{*_parse_cached(text).fields} for text in tolerances]
        for text, tolerance in previous.items():
            equation = _parse_cached(text)
            count, total = self._count_support(equation, tolerance, end_seq)
            is_covered = any(fields.issuperset(equation.fields) for fields in new_field_sets)
            if total and count >= MIN_RETAINED_SHARE * total and not is_covered:
                tolerances[text] = tolerance
        texts = sorted(tolerances, key=lambda t: (len(_parse_cached(t).fields), len(t), t))
        state.tolerances = {text: tolerances[text] for text in texts[:MAX_DISCOVERED_EQUATIONS]}
        for text in sorted(previous.keys() ^ state.tolerances.keys()):
            log.info("%s %s", "no longer watching" if text in previous else "watching", text)

    def _count_support(self, equation: Equation, tolerance: Tolerance, seq: int) -> tuple[int, int]:
        """Return how often `equation` held, and applied, in the window just before event `seq`."""
        window = self.stream.window
        seqs = window.get_seqs_as_of(min(seq, window.end_seq - 1))
        columns = self._reader.read_columns(seqs[seqs < seq], equation.fields)
        result = evaluate_equation(equation, tolerance, columns)
        return int(result.is_satisfied.sum()), int(result.is_applicable.sum())

    def _build_content(
        self, seq: int, violation: EquationViolation, others: list[EquationViolation]
    ) -> AlertContent:
        equation, row_index = violation.equation, violation.row_index
        left, right, max_error = (column.item(row_index) for column in violation.evaluation[:3])
        actual, expected = _format_number(left, max_error), _format_number(right, max_error)
        count, total = self._count_support(equation, violation.tolerance, seq)
        codes = self.stream.get_table(np.array([seq]), equation.fields)[0].tolist()
        items = self.stream.dictionary.decode_items(codes)
        dependents = (format_item(item) for item in items if item.field == equation.dependent_field)
        message = (
            f"{equation.text} held in {count:,} of {format_event_count(total)};"
            f" this one has {next(dependents, f'{actual} on the left')}, expected {expected}"
        )
        also_broken = list(dict.fromkeys(o.equation.text for o in others if o.equation != equation))
        if also_broken:
            message += f". It also breaks {format_list(also_broken)}"
        evidence = {
            "scope": "relation",
            "equation": equation.text,
            "field": equation.dependent_field,
            "actual": actual,
            "expected": expected,
            "tolerance": float(f"{max_error:.3g}"),
            "count": count,
            "out_of": total,
            "also_breaks": also_broken,
        }
        return AlertContent("violation", message, items, evidence, tuple(equation.fields))


def _group_by_shared_fields(violations: list[EquationViolation]) -> list[list[EquationViolation]]:
    """Group the `violations` of one event, since one wrong amount breaks all its equations."""
    groups: list[list[EquationViolation]] = []
    for violation in violations:
        fields = {*violation.equation.fields}
        related = (g for g in groups if any(fields.intersection(v.equation.fields) for v in g))
        if group := next(related, None):
            group.append(violation)
        else:
            groups.append([violation])
    return groups


def _format_number(number: float, max_error: float) -> str:
    """Format `number` with no more decimals than are significant at `max_error`."""
    if 0 < max_error < math.inf:
        number = round(number, max(0, math.ceil(-math.log10(2 * max_error) - 1e-3)))
    return f"{number + 0:.15g}"
