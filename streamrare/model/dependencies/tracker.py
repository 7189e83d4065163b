"""Choose which candidate dependencies to count, and decide which of them currently hold."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streamrare.common.executor import Executor, open_executor
from streamrare.common.records import Dependency
from streamrare.common.serialization import Stateful
from streamrare.config.settings import Settings
from streamrare.encoding.schema import NON_ITEM_ROLES
from streamrare.model.dependencies.candidates import CandidateDependency, DependencySums
from streamrare.model.dependencies.contingency_tables import ContingencyTables, DependencyMeasures
from streamrare.model.dependencies.screening import DependencyScreener
from streamrare.model.windowed_stream import WindowedStream

MAX_SCREENED_FIELDS = 128
MAX_PAIRED_FIELDS = 24
MAX_DETERMINANT_SIZE = 2
MAX_DEPENDENCIES = 256
MAX_TWO_FIELD_DEPENDENCIES = 32
GROUPS_PER_EVENT, SPARE_GROUPS = 4, 50_000
"""These limit the total number of distinct determinant values over all counted dependencies."""
MIN_PAIR_SCREENING_EVENTS, MAX_PAIR_SCREENING_EVENTS = 100, 20_000
"""Two-field determinants are screened on this many recent events, then counted on the window."""
MIN_REPEATS = 30
"""The minimum `repeat_count` for a discovered dependency to be counted."""
STRENGTH_MARGIN = 0.05
"""A candidate is counted this far below `min_strength`, and stays valid twice as far below it."""
NOVELTY_DECAY = 0.9
"""The factor applied to the novelty statistics at each review."""

type SumsByDependency = dict[CandidateDependency, DependencySums]


def select_eligible_fields(stream: WindowedStream, max_count: int | None = None) -> list[str]:
    """Return up to `max_count` fields that can be in a counted dependency, most frequent first."""
    totals = stream.count_values_by_field()
    assignments = {
        field: stream.schema.get_assignment(field) for field, total in totals.items() if total > 1
    }
    fields = (
        field
        for field, assignment in assignments.items()
        if assignment.has_repeats and assignment.role not in NON_ITEM_ROLES
    )
    return sorted(fields, key=lambda field: (-totals[field], field))[:max_count]


def select_static_fields(stream: WindowedStream) -> list[str]:
    """Return the eligible fields of a window that is mined as a table.

    These include fields with an inferred "clock" role, which any sorted numeric column gets.
    """
    clock_fields = set(stream.schema.list_fields_with_role("clock"))
    clock_fields -= {stream.schema.time_field, *stream.settings.fields}
    return [*select_eligible_fields(stream), *sorted(clock_fields)]


def discover_dependencies(
    stream: WindowedStream, min_strength: float, max_size: int
) -> list[Dependency]:
    """Return the window's minimal dependencies with mu+ ≥ `min_strength`.

    `max_size` is the maximum number of determinant fields, 1 or 2.
    """
    fields = select_static_fields(stream)
    with open_executor(stream.window.size) as executor:
        screener = DependencyScreener(stream, fields, stream.window.get_seqs(), executor)
        results = screener.find_single_field_dependencies(fields, fields, min_strength)
        if max_size > 1:
            results |= screener.find_two_field_dependencies(fields, fields, min_strength, results)
    return to_dependency_records(
        (dependency, DependencyMeasures(sums, screener.g3[dependency]))
        for dependency, sums in results.items()
    )


def get_declared_dependencies(settings: Settings) -> list[CandidateDependency]:
    """Return the dependencies that `settings` declares, normalised, sorted and distinct."""
    return sorted(
        {
            CandidateDependency(tuple(sorted(declared.determinant)), declared.dependent)
            for declared in settings.dependencies
        }
    )


def to_dependency_records(
    measures: Iterable[tuple[CandidateDependency, DependencyMeasures]],
) -> list[Dependency]:
    """Convert `measures` to public records, ordered by determinant size and then by strength."""
    records = [
        Dependency(determinant, dependent, sums.pdep, sums.mu, g3, sums.event_count)
        for (determinant, dependent), (sums, g3) in measures
    ]
    return sorted(records, key=lambda d: (len(d.if_fields), -d.mu, d.if_fields, d.then_field))


class ValidDependency(NamedTuple):
    """When a dependency became valid, and its sums at the last refresh."""

    since_seq: int
    sums: DependencySums


class DependencyTracker(Stateful):
    """The declared and discovered dependencies of a window.

    Their counts are exact after every event. `select_candidates` changes which are counted, and
    `refresh_validity` which are valid.
    """

    tables: ContingencyTables
    valid: dict[CandidateDependency, ValidDependency]
    last_refresh_seq: int

    def __init__(self, stream: WindowedStream, max_size: int) -> None:
        self._stream = stream
        self._max_size = max_size
        self._min_strength = stream.settings.min_strength
        self.declared = get_declared_dependencies(stream.settings)
        self.tables = ContingencyTables(stream)
        self.tables.set_dependencies(self.declared)
        self.valid = {}
        self.last_refresh_seq = 0

    def select_candidates(self, screener: DependencyScreener, fields: Sequence[str]) -> None:
        """Count the dependencies among `fields` that are near `min_strength`, and drop others."""
        threshold = max(self._min_strength - STRENGTH_MARGIN, STRENGTH_MARGIN)
        single_field = screener.find_single_field_dependencies(fields, fields, threshold)
        retained = {
            dependency: valid.sums
            for dependency, valid in self.valid.items()
            if _is_minimal(dependency, single_field, fields)
        }
        two_field = self._screen_two_field_candidates(fields, single_field, screener.executor)
        candidates = {
            dependency: sums
            for dependency, sums in (retained | single_field | two_field).items()
            if sums.repeat_count >= MIN_REPEATS
            and not _is_derived_trivially(dependency, self._stream.settings)
        }
        selected = _select_within_limits(candidates, self._stream.window.size)
        omitted = (single_field.keys() & candidates) - set(selected)
        is_truncated = bool(omitted) or len(fields) == MAX_SCREENED_FIELDS
        self._stream.limits.record_hit("dependencies", is_truncated)
        self.tables.set_dependencies(list(dict.fromkeys([*self.declared, *selected])))
        self.tables.novelty *= NOVELTY_DECAY

    def _screen_two_field_candidates(
        self, fields: Sequence[str], single_field: SumsByDependency, executor: Executor
    ) -> SumsByDependency:
        window = self._stream.window
        if self._max_size < 2 or window.size < MIN_PAIR_SCREENING_EVENTS:
            return {}
        recent_seqs = window.get_seqs(window.end_seq - MAX_PAIR_SCREENING_EVENTS)
        screener = DependencyScreener(self._stream, fields, recent_seqs, executor)
        results = screener.find_two_field_dependencies(
            fields[:MAX_PAIRED_FIELDS], fields, self._min_strength, single_field
        )
        # A determinant that is nearly a key costs the most memory and can evaluate few events.
        two_field = {
            dependency: sums
            for dependency, sums in results.items()
            if 2 * sums.repeat_count >= sums.event_count
        }
        return _drop_implied(two_field, single_field, self._min_strength)

    def is_refresh_due(self) -> bool:
        """Return whether enough events have arrived to amortise a scan of the tables."""
        return self._stream.window.end_seq - self.last_refresh_seq >= self.tables.entry_count

    def refresh_validity(self) -> dict[CandidateDependency, DependencyMeasures]:
        """Recompute `valid`, and return the measures of every counted dependency."""
        self.last_refresh_seq = self._stream.window.end_seq
        measures, previous = self.tables.compute_measures(), self.valid
        self.valid = {}
        for dependency, (sums, _) in measures.items():
            if dependency in previous:
                since_seq, margin = previous[dependency].since_seq, 2 * STRENGTH_MARGIN
            else:
                since_seq, margin = self.last_refresh_seq, 0.0
            if sums.has_strength(self._min_strength - margin):
                self.valid[dependency] = ValidDependency(since_seq, sums)
        return measures


def _select_within_limits(
    candidates: SumsByDependency, window_size: int
) -> list[CandidateDependency]:
    """Select greedily within the limits: single-field first, then by the events they predict."""
    selected: list[CandidateDependency] = []
    group_capacity = SPARE_GROUPS + GROUPS_PER_EVENT * window_size
    two_field_count = 0
    for dependency in sorted(
        candidates, key=lambda d: (len(d.fields), -candidates[d].repeat_count * candidates[d].mu, d)
    ):
        group_count = candidates[dependency].event_count - candidates[dependency].repeat_count
        is_two_field = len(dependency.determinant) > 1
        if (
            group_count <= group_capacity
            and two_field_count + is_two_field <= MAX_TWO_FIELD_DEPENDENCIES
            and len(selected) < MAX_DEPENDENCIES
        ):
            selected.append(dependency)
            group_capacity -= group_count
            two_field_count += is_two_field
    return selected


def _drop_implied(
    two_field: SumsByDependency, single_field: SumsByDependency, min_strength: float
) -> SumsByDependency:
    """Drop x, z → y, weakest first, where it follows from a retained x, z → w and from w → y."""
    retained = dict(two_field)
    for dependency in sorted(two_field, key=lambda d: (two_field[d].mu, d)):
        intermediates = (
            determinant[0]
            for (determinant, dependent), sums in single_field.items()
            if dependent == dependency.dependent and sums.has_strength(min_strength)
        )
        if any(CandidateDependency(dependency.determinant, w) in retained for w in intermediates):
            del retained[dependency]
    return retained


def _is_derived_trivially(dependency: CandidateDependency, settings: Settings) -> bool:
    """Return whether `dependency` links a derived field with its input, one as the dependent.

    Such a dependency is an artefact: a rolling sum, for example, equals its only amount.
    """
    pairs = ((field, definition.of) for field, definition in settings.derived.items())
    return any(
        dependency.dependent in pair and set(pair) <= set(dependency.fields) for pair in pairs
    )


def _is_minimal(
    dependency: CandidateDependency, single_field: SumsByDependency, fields: Sequence[str]
) -> bool:
    """Return whether `dependency` is within `fields`, and extends none of `single_field`."""
    if not set(dependency.fields) <= set(fields):
        return False
    determinant, dependent = dependency
    return len(determinant) == 1 or not any(
        CandidateDependency((field,), dependent) in single_field for field in determinant
    )
