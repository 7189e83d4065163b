"""Discover the dependencies of a set of events from scratch, with the kernels of `partitions`."""

import threading
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.common.executor import SERIAL_EXECUTOR, Executor
from streamrare.model.dependencies.candidates import (
    THRESHOLD_EPSILON,
    CandidateDependency,
    DependencySums,
)
from streamrare.model.dependencies.partitions import (
    ERROR_SCALE,
    ScreeningTable,
    StrippedPartition,
    build_sketch,
    count_squares,
    find_dependents,
    find_sparse_field_groups,
    refine_partition,
)
from streamrare.model.windowed_stream import WindowedStream

type ScreeningResults = list[tuple[CandidateDependency, DependencySums]]


class DependencyScreener:
    """Answers dependency queries over a copy of `fields` in the events `seqs`."""

    def __init__(
        self,
        stream: WindowedStream,
        fields: Sequence[str],
        seqs: IntArray,
        executor: Executor = SERIAL_EXECUTOR,
    ) -> None:
        self.executor = executor
        self.g3: dict[CandidateDependency, float] = {}
        """The g3 error of each dependency that a query has returned."""
        self._fields = fields
        self._field_indices = {field: index for index, field in enumerate(fields)}
        self._code_count = len(stream.dictionary.texts)
        self._thread_local = threading.local()
        rows = np.arange(len(seqs), dtype=np.int32)
        self._root_partition = StrippedPartition(rows, np.array([0, len(seqs)], np.int32))

        columns = stream.get_columns(seqs, fields)
        sketch = np.zeros(((len(fields) + 7) // 8, len(seqs)), np.uint64)
        wait_for_sketch = executor.submit(partial(build_sketch, columns, sketch))
        marginals = executor.map(
            lambda column: count_squares(column, rows, self._code_counts)[:2], columns
        )
        self._impurities = np.array(
            [DependencySums(count, 0, 0, squares).impurity for count, squares in marginals]
        )
        event_counts, squares = np.array(marginals, np.int64).reshape(-1, 2).T.copy()
        sparse_groups = find_sparse_field_groups(columns, event_counts)
        wait_for_sketch()
        self._table = ScreeningTable(columns, sketch, event_counts, squares, sparse_groups)

    def get_impurity(self, field: str) -> float:
        """Return `DependencySums.impurity` for `field` over all the events."""
        return float(self._impurities[self._field_indices[field]])

    def find_single_field_dependencies(
        self, determinants: Iterable[str], dependents: Sequence[str], min_strength: float
    ) -> dict[CandidateDependency, DependencySums]:
        """Return each x → y, x in `determinants`, y in `dependents`, with mu+ ≥ `min_strength`."""
        is_dependent = self._select_non_constant(dependents)

        def screen_field(x: str) -> ScreeningResults:
            partition = self._refine_partition(self._root_partition, x)
            return self._find_dependencies((x,), partition, is_dependent, min_strength)

        return dict(chain.from_iterable(self.executor.map(screen_field, determinants)))

    def find_two_field_dependencies(
        self,
        determinants: Sequence[str],
        dependents: Sequence[str],
        min_strength: float,
        simpler_dependencies: Iterable[CandidateDependency],
    ) -> dict[CandidateDependency, DependencySums]:
        """Return each such x, z → y, unless x → y or z → y is in `simpler_dependencies`."""
        indices = self._field_indices
        is_allowed = np.tile(self._select_non_constant(dependents), (len(self._fields), 1))
        for determinant, dependent in simpler_dependencies:
            is_allowed[indices[determinant[0]], indices[dependent]] = False

        def screen_pairs(x: str) -> ScreeningResults:
            results: ScreeningResults = []
            x_partition = self._refine_partition(self._root_partition, x)
            for z in sorted(z for z in determinants if z > x):
                partition = self._refine_partition(x_partition, z)
                is_dependent = is_allowed[indices[x]] & is_allowed[indices[z]]
                results += self._find_dependencies((x, z), partition, is_dependent, min_strength)
            return results

        return dict(chain.from_iterable(self.executor.map(screen_pairs, sorted(determinants)[:-1])))

    @property
    def _code_counts(self) -> CodeArray:
        """The current thread's buffer for the kernels."""
        if not hasattr(self._thread_local, "code_counts"):
            self._thread_local.code_counts = np.zeros(self._code_count, np.int32)
        return cast(CodeArray, self._thread_local.code_counts)

    def _select_non_constant(self, fields: Sequence[str]) -> BoolArray:
        """Return a mask over the field indices of those `fields` that have more than one value."""
        mask = np.zeros(len(self._fields), bool)
        mask[[self._field_indices[field] for field in fields]] = True
        return mask & (self._impurities > 0)

    def _refine_partition(self, partition: StrippedPartition, field: str) -> StrippedPartition:
        column = self._table.columns[self._field_indices[field]]
        return refine_partition(partition, column, self._code_counts)

    def _find_dependencies(
        self,
        determinant: tuple[str, ...],
        partition: StrippedPartition,
        is_dependent: BoolArray,
        min_strength: float,
    ) -> ScreeningResults:
        indices = np.array([self._field_indices[field] for field in determinant])
        threshold = min_strength - THRESHOLD_EPSILON
        rows = find_dependents(
            self._table, partition, indices, is_dependent, threshold, self._code_counts
        )
        results = []
        for y, event_count, repeat_count, error, squares, violation_count in rows.tolist():
            sums = DependencySums(event_count, repeat_count, error / ERROR_SCALE, squares)
            if sums.has_strength(min_strength):
                dependency = CandidateDependency(determinant, self._fields[y])
                self.g3[dependency] = 1 - (event_count - violation_count) / event_count
                results.append((dependency, sums))
        return results
