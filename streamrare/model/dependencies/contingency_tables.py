"""Exact contingency tables of determinant x against dependent y, updated with every event.

The sparse tables of all dependencies share two hash tables. `a:b` stands for `a << 32 | b`, and x
is `code:code` of the determinant's two values, or of its one value twice.

    table    KEY   SUBKEY            WEIGHT   further columns
    groups   x     dependency id     n(x)     SQUARES, SINGLETONS, VISITS, LAST_SEQ, INLINE_CELL
    cells    x     dependency id:y   n(xy)

Most x have a single y, so a group stores one cell inline, and most events need one lookup.

Invariants: each non-zero n(xy) is either inline or in `cells`, never both; n(x) is their sum; and
a row is deleted when its WEIGHT reaches 0. An event is counted for a dependency only if it has
exactly one value in each of its fields.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamrare.common import hash_table
from streamrare.common.arrays import NONE, CodeArray, FloatArray, IntArray
from streamrare.common.hash_table import (
    KEY,
    SUBKEY,
    WEIGHT,
    HashTable,
    claim_slot,
    compute_home_slot,
    delete_slot,
    find_slot,
    has_capacity,
    prefetch_slots,
)
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.common.serialization import Stateful
from streamrare.model.dependencies.candidates import (
    CandidateDependency,
    CountingBatch,
    DependencySums,
)
from streamrare.model.dependencies.partitions import ERROR_SCALE, compute_group_error
from streamrare.model.novelty import estimate_new_value_probability, is_new_visit, update_novelty
from streamrare.model.windowed_stream import WindowedStream

SQUARES, SINGLETONS, VISITS, LAST_SEQ, INLINE_CELL = range(WEIGHT + 1, WEIGHT + 6)
"""Columns of a group: Σ n(xy)², the number of y with n(xy) = 1, its visits (never decremented),
its last event, and `y:n(xy)` for one y, which is unused while that count is 0."""
TOTAL_EVENTS, TOTAL_GROUPS, TOTAL_ERROR, TOTAL_SQUARES, TOTAL_MODAL = range(5)
"""A dependency's totals: events, distinct x, scaled error, Σ n(y)², and Σ over x of max n(xy)."""
LOW_32_BITS = (1 << 32) - 1

BACKFILL_CHUNK_SIZE = 4096
MAX_MINORITY_SHARE = 0.2
MIN_AGREEMENT = 0.5
"""A y is a violation only if n(xy) / n(x) is below MAX_MINORITY_SHARE, and if its x has a usual
value: two of its events agree on y with a probability above MIN_AGREEMENT."""


class ViolationCandidates(NamedTuple):
    """New events whose y is unusual for their x, as parallel arrays ordered by dependency."""

    seqs: IntArray
    dependency_ids: IntArray
    codes: IntArray
    """[candidate, 3]: the determinant's first code, its second or NONE, and the dependent's."""
    pair_counts: IntArray
    """n(xy) before the event."""
    determinant_counts: IntArray
    """n(x) before the event."""
    probabilities: FloatArray


def _allocate_violations(capacity: int) -> ViolationCandidates:
    seqs, ids, pair_counts, determinant_counts = np.empty((4, capacity), np.int64)
    codes, probabilities = np.empty((capacity, 3), np.int64), np.empty(capacity)
    return ViolationCandidates(seqs, ids, codes, pair_counts, determinant_counts, probabilities)


NO_VIOLATIONS = _allocate_violations(0)


class ContingencyState(NamedTuple):
    """The arrays of `ContingencyTables`, as kernels receive them."""

    groups: HashTable
    cells: HashTable
    novelty: FloatArray


class DependencyMeasures(NamedTuple):
    sums: DependencySums
    g3: float
    """The smallest fraction of events whose removal would make the dependency exact."""


class ContingencyTables(Stateful):
    """The contingency tables of a changing set of dependencies over one window."""

    dependencies: list[CandidateDependency | None]
    """[dependency id]; None for an id that is free for reuse."""
    groups: HashTable
    cells: HashTable
    novelty: FloatArray
    """[dependency id, whether the event starts a visit]: an array of `model.novelty`."""

    def __init__(self, stream: WindowedStream) -> None:
        self._stream = stream
        self.dependencies = []
        self.groups = hash_table.create_hash_table(INLINE_CELL + 1)
        self.cells = hash_table.create_hash_table(WEIGHT + 1)
        self.novelty = np.zeros((0, 2, 2))
        self._layout: tuple[list[str], IntArray] | None = None
        self._pending_removals: list[tuple[IntArray, CodeArray]] = []
        """The signed seqs and the columns of expired events that are not subtracted yet."""

    @property
    def entry_count(self) -> int:
        """The number of rows in both hash tables, before pending removals."""
        return int(self.groups.used_count[0] + self.cells.used_count[0])

    def set_dependencies(self, dependencies: Sequence[CandidateDependency]) -> None:
        """Count exactly `dependencies`: drop all others, and backfill new ones from the window."""
        self.flush_removals()
        retained = set(dependencies)
        self.dependencies = [old if old in retained else None for old in self.dependencies]
        is_free = np.array([old is None for old in self.dependencies], bool)
        if is_free.any():
            group_ids, cell_ids = self.groups.rows[:, SUBKEY], self.cells.rows[:, SUBKEY] >> 32
            self.groups = hash_table.filter_entries(self.groups, ~is_free[group_ids])
            self.cells = hash_table.filter_entries(self.cells, ~is_free[cell_ids])
        counted = set(self.dependencies)
        added = [dependency for dependency in dependencies if dependency not in counted]
        fresh_ids = range(len(is_free), len(is_free) + len(added))
        ids = [*np.flatnonzero(is_free).tolist(), *fresh_ids][: len(added)]
        self.dependencies += [None] * (max(ids, default=0) + 1 - len(self.dependencies))
        self.novelty = np.resize(self.novelty, (len(self.dependencies), 2, 2))
        self.novelty[ids] = 0
        for dependency_id, dependency in zip(ids, added, strict=True):
            self.dependencies[dependency_id] = dependency
        self._layout = None
        seqs = self._stream.window.get_seqs()
        fields, layouts = self._build_layout(ids)
        for start in range(0, len(seqs) if ids else 0, BACKFILL_CHUNK_SIZE):
            chunk = seqs[start : start + BACKFILL_CHUNK_SIZE]
            self._build_count_job(chunk, self._stream.get_columns(chunk, fields), layouts)()

    def remove_events(self, seqs: IntArray) -> None:
        """Queue the expired events `seqs` for the next count job or `flush_removals`."""
        fields, _ = self._get_layout()
        self._pending_removals.append((~seqs, self._stream.get_columns(seqs, fields)))

    def prepare_count_job(self, signed_seqs: IntArray) -> Callable[[], ViolationCandidates]:
        """Return a job that adds (`seq`) and subtracts (`~seq`) events, and returns violations.

        The job accesses only this object, so it may run on another thread.
        """
        fields, layouts = self._get_layout()
        columns = self._stream.get_columns(np.maximum(signed_seqs, ~signed_seqs), fields)
        if self._pending_removals:
            all_seqs, all_columns = zip(
                *self._pending_removals, (signed_seqs, columns), strict=True
            )
            signed_seqs, columns = np.concatenate(all_seqs), np.concatenate(all_columns, axis=1)
            self._pending_removals = []
        return self._build_count_job(signed_seqs, columns, layouts)

    def flush_removals(self) -> None:
        """Subtract the events that `remove_events` has queued."""
        if self._pending_removals:
            self.prepare_count_job(np.zeros(0, np.int64))()

    def compute_measures(self) -> dict[CandidateDependency, DependencyMeasures]:
        """Return each dependency's measures, in one pass over the tables and none over events."""
        self.flush_removals()
        code_counts = np.zeros(len(self._stream.dictionary.texts), np.int32)
        totals = _compute_totals(self.groups, self.cells, code_counts, len(self.dependencies))
        measures = {}
        for dependency, row in zip(self.dependencies, totals.tolist(), strict=True):
            if dependency:
                count, group_count, error, squares, modal_count = row
                sums = DependencySums(count, count - group_count, error / ERROR_SCALE, squares)
                g3 = 1 - modal_count / count if count else 0.0
                measures[dependency] = DependencyMeasures(sums, g3)
        return measures

    def _get_layout(self) -> tuple[list[str], IntArray]:
        if self._layout is None:
            self._layout = self._build_layout(
                [index for index, dependency in enumerate(self.dependencies) if dependency]
            )
        return self._layout

    def _build_layout(self, ids: list[int]) -> tuple[list[str], IntArray]:
        """Return the fields of the dependencies `ids`, and their layouts for `_count_events`."""
        dependencies = [dependency for index in ids if (dependency := self.dependencies[index])]
        fields = sorted({field for dependency in dependencies for field in dependency.fields})
        layouts = [
            [dependency_id, *map(fields.index, (determinant[0], determinant[-1], dependent))]
            for dependency_id, (determinant, dependent) in zip(ids, dependencies, strict=True)
        ]
        return fields, np.array(layouts, np.int64).reshape(-1, 4)

    def _build_count_job(
        self, signed_seqs: IntArray, columns: CodeArray, layouts: IntArray
    ) -> Callable[[], ViolationCandidates]:
        insert_count = int(np.count_nonzero(signed_seqs >= 0))
        out = _allocate_violations(insert_count * len(layouts))
        batch = CountingBatch(signed_seqs, columns, layouts, np.empty_like(signed_seqs))

        def run_job() -> ViolationCandidates:
            next_layout = out_count = 0
            while next_layout < len(layouts):
                state = ContingencyState(self.groups, self.cells, self.novelty)
                next_layout, out_count = _count_events(
                    state, batch, insert_count, next_layout, out, out_count
                )
                if next_layout < len(layouts):
                    self.groups = hash_table.reserve_capacity(self.groups, insert_count)
                    self.cells = hash_table.reserve_capacity(self.cells, insert_count)
            if not out_count:
                return NO_VIOLATIONS
            return ViolationCandidates._make([column[:out_count] for column in out])

        return run_job


@kernel
def _count_events(
    state: ContingencyState,
    batch: CountingBatch,
    insert_count: int,
    first_layout: int,
    out: ViolationCandidates,
    out_count: int,
) -> tuple[int, int]:
    """Count `batch` for each dependency from `first_layout` on, appending violations to `out`.

    A layout is (dependency id, column of x's first field, of x's last field, of y). Stops between
    dependencies if a hash table lacks capacity for `insert_count` rows, so that the caller can grow
    it. Returns the index of the next layout and the new `out_count`.
    """
    groups, cells, novelty = state
    signed_seqs, columns, layouts, home_slots = batch
    for layout_index in range(first_layout, len(layouts)):
        if not (has_capacity(groups, insert_count) and has_capacity(cells, insert_count)):
            return layout_index, out_count
        layout = layouts[layout_index]
        dependency_id = layout[0]
        x1s, x2s, ys = columns[layout[1]], columns[layout[2]], columns[layout[3]]
        dependency_novelty = novelty[dependency_id]
        for step in range(len(signed_seqs)):
            x = _pack_pair(x1s[step], x2s[step])
            home_slots[step] = compute_home_slot(groups, x, dependency_id)
        for step in range(len(signed_seqs)):
            prefetch_slots(groups, home_slots, step)
            seq, y = signed_seqs[step], ys[step]
            if x1s[step] | x2s[step] | y < 0:
                continue
            x = _pack_pair(x1s[step], x2s[step])
            slot = claim_slot(groups, x, dependency_id, home_slots[step])
            group = groups.rows[slot]
            sign = seq >> 63 | 1
            x_count = group[WEIGHT]
            xy_count = _add_to_cell(group, cells, y, sign)
            probability = (
                _evaluate_value(group, xy_count, seq, dependency_novelty) if seq >= 0 else 0.0
            )
            if probability:
                out.seqs[out_count], out.dependency_ids[out_count] = seq, dependency_id
                out.probabilities[out_count] = probability
                out.pair_counts[out_count], out.determinant_counts[out_count] = xy_count, x_count
                out.codes[out_count, 0], out.codes[out_count, 2] = x1s[step], y
                out.codes[out_count, 1] = NONE if layout[1] == layout[2] else x2s[step]
                out_count += 1
            group[WEIGHT] = x_count + sign
            group[SQUARES] += 2 * xy_count * sign + 1
            group[SINGLETONS] += (xy_count + sign == 1) - (xy_count == 1)
            if not group[WEIGHT]:
                delete_slot(groups, slot)
    return len(layouts), out_count


@kernel
def _add_to_cell(group: IntArray, cells: HashTable, y: int, sign: int) -> int:
    """Add `sign` to n(xy) for the row `group`, and return its previous value.

    A free inline cell is taken only by a y that is not in `cells`.
    """
    inline_count = group[INLINE_CELL] & LOW_32_BITS
    if not (inline_count and group[INLINE_CELL] >> 32 == y):
        subkey = _pack_pair(group[SUBKEY], y)
        if inline_count or (
            group[WEIGHT] and cells.rows[find_slot(cells, group[KEY], subkey), WEIGHT]
        ):
            slot = claim_slot(cells, group[KEY], subkey)
            cells.rows[slot, WEIGHT] += sign
            previous_count = cells.rows[slot, WEIGHT] - sign
            if not cells.rows[slot, WEIGHT]:
                delete_slot(cells, slot)
            return int(previous_count)
    group[INLINE_CELL] = _pack_pair(y, inline_count + sign)
    return int(inline_count)


@kernel
def _evaluate_value(group: IntArray, xy_count: int, seq: int, novelty: FloatArray) -> float:
    """Return the probability of event `seq`'s y if it is a violation, and otherwise 0.

    `group` and `xy_count` must not include the event yet. Updates the group's visits, and
    `novelty`, which is indexed by whether the event starts a visit.
    """
    x_count = group[WEIGHT]
    starts_visit = (x_count == 0) | is_new_visit(seq - group[LAST_SEQ], x_count)
    trial_count = min(group[VISITS], x_count) if starts_visit else x_count
    statistics = novelty[int(starts_visit)]
    has_single_y = group[SQUARES] == x_count * x_count
    probability = 0.0
    if (
        xy_count != x_count
        and xy_count < MAX_MINORITY_SHARE * x_count
        and group[SQUARES] > MIN_AGREEMENT * x_count * x_count
    ):
        exception_count = 0 if has_single_y else xy_count + max(group[SINGLETONS], 1)
        probability = estimate_new_value_probability(statistics, exception_count, trial_count)
    # An x that already has exceptions is no evidence about those that have none.
    if x_count and has_single_y:
        update_novelty(statistics, trial_count, not xy_count)
    group[VISITS] += starts_visit
    group[LAST_SEQ] = seq
    return probability


@kernel
def _pack_pair(high: int, low: int) -> int:
    """Pack two non-negative 32-bit integers into one word."""
    return high << 32 | low


@allocating_kernel
def _compute_totals(
    groups: HashTable, cells: HashTable, code_counts: CodeArray, dependency_count: int
) -> IntArray:
    """Return [dependency id, TOTAL_ column]. `code_counts` is a buffer, zero before and after."""
    totals = np.zeros((dependency_count, 5), np.int64)
    modal_counts = np.empty(len(groups.rows), np.int64)  # [group slot]: max n(xy) so far.
    entries = np.empty((groups.used_count[0] + cells.used_count[0], 3), np.int64)
    entry_count = 0
    for slot, group in enumerate(groups.rows):
        if group[WEIGHT]:
            count = modal_counts[slot] = group[INLINE_CELL] & LOW_32_BITS
            total = totals[group[SUBKEY]]
            total[TOTAL_EVENTS] += group[WEIGHT]
            total[TOTAL_GROUPS] += 1
            total[TOTAL_ERROR] += compute_group_error(group[WEIGHT], group[SQUARES])
            total[TOTAL_MODAL] += count
            entry = entries[entry_count]
            entry[0], entry[1], entry[2] = group[SUBKEY], group[INLINE_CELL] >> 32, count
            entry_count += count > 0
    for cell in cells.rows:
        if cell[WEIGHT]:
            dependency_id, count = cell[SUBKEY] >> 32, cell[WEIGHT]
            slot = find_slot(groups, cell[KEY], dependency_id)
            totals[dependency_id, TOTAL_MODAL] += max(0, count - modal_counts[slot])
            modal_counts[slot] = max(modal_counts[slot], count)
            entry = entries[entry_count]
            entry[0], entry[1], entry[2] = dependency_id, cell[SUBKEY] & LOW_32_BITS, count
            entry_count += 1
    _sum_squares(entries[:entry_count], code_counts, totals[:, TOTAL_SQUARES])
    return totals


@allocating_kernel
def _sum_squares(entries: IntArray, code_counts: CodeArray, out: IntArray) -> None:
    """Add Σ n(y)² to `out[dependency id]`, from unordered `entries` of (dependency id, y, n(xy)).

    Each dependency's entries form a linked list, which is traversed once to accumulate n(y) in
    `code_counts`, and once to zero it again.
    """
    heads, successors = np.empty(len(out), np.int64), np.empty(len(entries), np.int64)
    for dependency_id in range(len(out)):
        heads[dependency_id] = NONE
    for index in range(len(entries)):
        successors[index] = heads[entries[index, 0]]
        heads[entries[index, 0]] = index
    for dependency_id in range(len(out)):
        for sign in (1, -1):
            index = heads[dependency_id]
            while index != NONE:
                y, count = entries[index, 1], entries[index, 2]
                out[dependency_id] += count * (2 * code_counts[y] + count) * (sign > 0)
                code_counts[y] += sign * count
                index = successors[index]
