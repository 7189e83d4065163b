"""The model: a windowed stream and every count structure over it, updated in lockstep.

Counts change with every event. Structure, meaning which itemsets, dependencies and habits are
counted, changes only at ticks. The model reports what it observes; detectors decide what matters.
"""

import logging
from collections.abc import Iterator
from typing import Literal, NamedTuple

from streamrare.common.arrays import BoolArray, IntArray
from streamrare.common.errors import LimitError
from streamrare.common.executor import SERIAL_EXECUTOR, Executor, open_executor
from streamrare.common.records import Batch, Reject
from streamrare.common.serialization import Stateful
from streamrare.config.settings import DEFAULT_MAX_SIZE, Settings
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.dependencies.contingency_tables import DependencyMeasures, ViolationCandidates
from streamrare.model.dependencies.related_fields import RelatedFields, build_related_fields
from streamrare.model.dependencies.screening import DependencyScreener
from streamrare.model.dependencies.tracker import (
    MAX_SCREENED_FIELDS,
    MIN_REPEATS,
    DependencyTracker,
    select_eligible_fields,
)
from streamrare.model.entities.habit_records import HabitDeviations
from streamrare.model.entities.habit_tracker import HabitTracker
from streamrare.model.itemsets.border import Border
from streamrare.model.itemsets.deficits import ItemsetDeficits
from streamrare.model.memory_budget import estimate_table_bytes, trim_heap
from streamrare.model.rules.search import build_rule_thresholds
from streamrare.model.rules.tracker import RuleTracker
from streamrare.model.value_history import ReturningValues, ValueHistory
from streamrare.model.windowed_stream import EventsAppended, EventsExpired, Tick, WindowedStream

log = logging.getLogger("streamrare")

MAX_LIVE_CELLS = 1 << 22
BYTES_PER_COUNTER = 20
MIN_LIVE_THRESHOLD = 16
"""The live border's minimum frequent count. In a window that is still filling, 1% may be one
event, which would make every itemset frequent."""
RULE_RETENTION_EVENTS = 500_000
SMALL_WINDOW_EVENTS, LARGE_WINDOW_EVENTS = 20_000, 250_000

type ReviewStep = Literal["links", "habits"]
"""These strings are stored in snapshots. "links" selects the candidate dependencies."""


class ModelUpdate(NamedTuple):
    """A run of new events, and what each component observed while counting them."""

    appended: EventsAppended
    deficits: ItemsetDeficits
    violations: ViolationCandidates
    rule_candidates: IntArray
    """[candidate, column], with the columns of `rules.search`."""
    habit_deviations: HabitDeviations
    is_habitual: BoolArray
    """[habit dependency, inserted event]: whether the value is usual for the event's entity."""
    returning_values: ReturningValues


class ModelTick(NamedTuple):
    """A notification that the model's structure has just been updated."""

    is_reviewed: bool
    """Whether this tick completed a review of field roles, dependencies and habits."""
    dependency_measures: dict[CandidateDependency, DependencyMeasures] | None
    """The measures of every counted dependency, if this tick refreshed them."""


class Model(Stateful):
    """All learned counts of one stream, or of one group of it."""

    stream: WindowedStream
    border: Border
    dependencies: DependencyTracker
    rules: RuleTracker
    habits: HabitTracker
    value_history: ValueHistory
    min_frequent_count: int
    """The minimum support of a frequent itemset, as of the last tick."""
    pending_review_steps: list[ReviewStep]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.max_size = settings.max_size or DEFAULT_MAX_SIZE
        self.stream = WindowedStream(settings)
        max_cells = min(MAX_LIVE_CELLS, self.stream.budget.component_bytes // BYTES_PER_COUNTER)
        self.border = Border(self.stream, self.max_size, max_cells)
        self.dependencies = DependencyTracker(self.stream, self.max_size)
        self.rules = RuleTracker(self.stream, build_rule_thresholds(settings, self.max_size))
        self.habits = HabitTracker(self.stream)
        self.value_history = ValueHistory(self.stream)
        self.min_frequent_count = 1
        self.pending_review_steps = []

    def process_batch(self, batch: Batch) -> Iterator[ModelUpdate | ModelTick | Reject]:
        """Count `batch`, yielding its updates, ticks and rejected events in order.

        The model matches a yielded result only until the generator is resumed.
        """
        with open_executor(len(batch.events)) as executor:
            for change in self.stream.process_batch(batch):
                match change:
                    case EventsAppended():
                        yield self._add_events(change, executor)
                    case EventsExpired(seqs) if len(seqs):
                        self.dependencies.tables.remove_events(seqs)
                        self.border.remove_events(seqs)
                    case Tick():
                        yield self._process_tick(change, executor)
                    case Reject():
                        yield change
        self.dependencies.tables.flush_removals()

    @property
    def limit_counts(self) -> dict[str, int]:
        """How often each limit has been hit, by its name in `limits.LIMIT_DESCRIPTIONS`."""
        return self.stream.limits.get_totals()

    @property
    def memory_bytes(self) -> int:
        """The model's size, estimated from its entry counts."""
        return self.stream.memory_bytes + self.stream.budget.structure_bytes

    @property
    def related_fields(self) -> RelatedFields:
        """The pairs of fields that a habit or a counted dependency connects."""
        dependencies = (*self.habits.dependencies, *self.dependencies.tables.dependencies)
        return build_related_fields(self.stream.dictionary, dependencies)

    def rebuild(self) -> None:
        """Derive all structure from the window again, as is needed after a change of settings."""
        self.stream.apply_settings()
        self.habits.apply_settings()
        self._process_tick(Tick(is_reviewed=True, is_relabelled=True), SERIAL_EXECUTOR)

    def compute_exact_border(self) -> Border:
        """Return the current window's border, as a copy so that later alerts are unaffected."""
        border = self.border.copy()
        if border.max_size < self.max_size:
            border.clear(self.max_size)
        border.restructure(self.settings.compute_min_count(self.stream.window.size))
        return border

    def _add_events(self, appended: EventsAppended, executor: Executor) -> ModelUpdate:
        """Update every component. They only read the stream, so they can run concurrently."""
        result, related_fields = appended.append_result, self.related_fields
        seqs = result.signed_seqs
        get_violations = executor.submit(self.dependencies.tables.prepare_count_job(seqs))
        rules = self.rules.add_events(result, self.min_frequent_count, related_fields)
        deficits = self.border.add_events(result)
        deviations, is_habitual = self.habits.add_events(seqs[seqs >= 0])
        returning_values = self.value_history.add_events(result)
        return ModelUpdate(
            appended, deficits, get_violations(), rules, deviations, is_habitual, returning_values
        )

    def _process_tick(self, tick: Tick, executor: Executor) -> ModelTick:
        window = self.stream.window
        self.min_frequent_count = self.settings.compute_min_count(window.size)
        if tick.is_relabelled:
            self.rules.search_schedule[:] = 0
        self._update_border(should_rebuild=tick.is_relabelled, should_retry_size=tick.is_reviewed)
        if tick.is_reviewed:
            self.pending_review_steps = ["links", "habits"]
            self.value_history.review_fields()
        steps = self._pop_review_steps(tick)
        if steps and window.end_seq > MIN_REPEATS:
            self._run_review_steps(steps, executor)
            if window.size >= LARGE_WINDOW_EVENTS:
                trim_heap()
        self.habits.evict_over_capacity()
        self.stream.budget.structure_bytes = self._estimate_structure_bytes()
        should_refresh = "links" in steps or self.dependencies.is_refresh_due()
        measures = self.dependencies.refresh_validity() if should_refresh else None
        return ModelTick("habits" in steps, measures)

    def _pop_review_steps(self, tick: Tick) -> list[ReviewStep]:
        """Return the steps to run now. To bound pauses, a large window runs one per later tick."""
        pending = self.pending_review_steps
        if tick.is_relabelled or self.stream.window.size < SMALL_WINDOW_EVENTS:
            count = len(pending)
        else:
            count = 0 if tick.is_reviewed else 1
        self.pending_review_steps = pending[count:]
        return pending[:count]

    def _estimate_structure_bytes(self) -> int:
        tables = self.dependencies.tables
        return (
            sum(map(estimate_table_bytes, (tables.groups, tables.cells, self.rules.known_rules)))
            + BYTES_PER_COUNTER * self.border.used_cell_count
            + self.habits.memory_bytes
            + self.value_history.memory_bytes
        )

    def _run_review_steps(self, steps: list[ReviewStep], executor: Executor) -> None:
        window = self.stream.window
        fields = select_eligible_fields(self.stream, MAX_SCREENED_FIELDS)
        screener = DependencyScreener(self.stream, fields, window.get_seqs(), executor)
        if "links" in steps:
            self.dependencies.select_candidates(screener, fields)
        if "habits" in steps:
            self.habits.select_dependencies(screener, fields)
            row_count = window.stored_rows.stop - window.stored_rows.start
            self.rules.evict_before(window.end_seq - max(row_count, RULE_RETENTION_EVENTS))

    def _update_border(self, should_rebuild: bool, should_retry_size: bool) -> None:
        """Restructure the border, and try to restore its `max_size` if that had been lowered."""
        border, previous_size = self.border, self.border.max_size
        if should_rebuild:
            border.clear(min(previous_size, self.max_size))
        self._fit_border_to_limit()
        if should_rebuild or should_retry_size:
            while border.max_size < self.max_size and border.can_increase_size():
                target_size = border.max_size + 1
                border.clear(target_size)
                self._fit_border_to_limit()
                if border.max_size < target_size:
                    break
        border.build_bitmaps()
        if border.max_size < min(previous_size, self.max_size):
            self.stream.limits.record_hit("pattern_size", 1)
            log.warning(
                "too many frequent itemsets: alerts now cover patterns of up to %d items;"
                " raise min_support or ignore some fields to restore max_size=%d",
                border.max_size,
                self.max_size,
            )

    def _fit_border_to_limit(self) -> None:
        """Restructure the border, lowering its `max_size` until it is within its cell limit."""
        min_count = self.settings.min_count or max(self.min_frequent_count, MIN_LIVE_THRESHOLD)
        while True:
            try:
                return self.border.restructure(min_count)
            except LimitError:
                self.border.clear(self.border.max_size - 1)
