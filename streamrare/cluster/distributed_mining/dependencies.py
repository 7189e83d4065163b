"""Mines approximate functional dependencies x → y over all shards.

A candidate's global error is at least the sum of its errors in the shards, which prunes most
candidates. For the rest, the counts n(xy) are summed by the hashes of x and y.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamrare.cluster.distributed_mining.global_schema import ShardedWindow
from streamrare.cluster.distributed_mining.shards import Shard, ShardSet, sum_counts_by_key
from streamrare.common.arrays import IntArray
from streamrare.common.errors import LimitError
from streamrare.common.records import Dependency
from streamrare.model.dependencies.candidates import CandidateDependency, DependencySums
from streamrare.model.dependencies.contingency_tables import DependencyMeasures
from streamrare.model.dependencies.partitions import ERROR_SCALE
from streamrare.model.dependencies.tracker import select_static_fields, to_dependency_records

MAX_CANDIDATES = 200_000
MAX_CELLS_PER_SLICE = 2_000_000
ROUNDING_TOLERANCE = 1e-6
"""Allows for errors being rounded differently in each shard and globally."""
HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class ContingencyCells(NamedTuple):
    """The nonzero cells n(xy) of a contingency table, grouped by x."""

    xs: IntArray
    ys: IntArray
    counts: IntArray


class ContingencyTotals(NamedTuple):
    """Sums over the determinant values x of a contingency table."""

    event_count: int = 0
    group_count: int = 0
    error: int = 0
    majority_count: int = 0
    """The number of events that have the most frequent y of their x."""


def mine_dependencies(
    window: ShardedWindow, max_size: int, min_strength: float
) -> list[Dependency]:
    """Return the minimal dependencies whose mu+ is at least `min_strength`.

    Determinants have one field if `max_size` is 1, and otherwise one or two.
    """
    fields = sorted(select_static_fields(window.stream))
    valid: dict[CandidateDependency, DependencyMeasures] = {}
    for size in (1,) if max_size == 1 else (1, 2):
        if len(fields) ** (size + 1) // size > MAX_CANDIDATES:
            remedy = "ignore some, or set max_size to 1" if size > 1 else "ignore some"
            raise LimitError(f"{len(fields)} fields give too many candidates; {remedy}")
        candidates = [
            CandidateDependency(xs, y)
            for xs in combinations(fields, size)
            for y in fields
            if y not in xs and not any(CandidateDependency((x,), y) in valid for x in xs)
        ]
        for candidate, measures in measure_dependencies(window.shards, candidates, min_strength):
            if measures.sums.has_strength(min_strength):
                valid[candidate] = measures
    return to_dependency_records(valid.items())


def measure_dependencies(
    shards: ShardSet, candidates: Sequence[CandidateDependency], min_strength: float = 0.0
) -> Iterator[tuple[CandidateDependency, DependencyMeasures]]:
    """Yield the exact measures of the `candidates` whose mu+ may reach `min_strength`."""
    local_sums = shards.map_shards(_sum_local_cells, candidates)
    for candidate, *parts in zip(candidates, *local_sums, strict=True):
        totals, squares, cell_counts = zip(*parts, strict=True)
        event_count, _, error, _ = map(sum, zip(*totals, strict=True))
        repeat_count = event_count - max(total.group_count for total in totals)
        upper_bound = DependencySums(event_count, repeat_count, error / ERROR_SCALE, sum(squares))
        if not min_strength or upper_bound.has_strength(min_strength - ROUNDING_TOLERANCE):
            slice_count = sum(cell_counts) // MAX_CELLS_PER_SLICE + 1
            yield candidate, _measure_dependency(shards, candidate, slice_count)


def _measure_dependency(
    shards: ShardSet, candidate: CandidateDependency, slice_count: int
) -> DependencyMeasures:
    """Merge the shards' contingency tables, in `slice_count` slices of x to bound memory."""
    totals = []
    ys, counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
    for slice_index in range(slice_count):
        parts = shards.map_shards(_count_hashed_cells, candidate, slice_index, slice_count)
        cells = _merge_cells(ContingencyCells(*map(np.concatenate, zip(*parts, strict=True))))
        totals.append(_sum_cells(cells))
        ys, counts = sum_counts_by_key([ys, cells.ys], [counts, cells.counts])
    event_count, group_count, error, majority_count = map(sum, zip(*totals, strict=True))
    sums = DependencySums(
        event_count,
        event_count - group_count,
        error / ERROR_SCALE,
        sum(n * n for n in counts.tolist()),
    )
    return DependencyMeasures(sums, 1 - majority_count / event_count if event_count else 0.0)


def _find_run_starts(*columns: IntArray) -> IntArray:
    """Return the start index of each run of equal rows of `columns`."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(is_start)


def _merge_cells(cells: ContingencyCells) -> ContingencyCells:
    order = np.lexsort((cells.ys, cells.xs))
    xs, ys, counts = (column[order] for column in cells)
    starts = _find_run_starts(xs, ys)
    return ContingencyCells(xs[starts], ys[starts], np.add.reduceat(counts, starts))


def _sum_cells(cells: ContingencyCells) -> ContingencyTotals:
    """Sum `cells`, rounding the error of each x as the single-process tables do."""
    starts, counts = _find_run_starts(cells.xs), cells.counts
    x_counts, squares = np.add.reduceat(counts, starts), np.add.reduceat(counts**2, starts)
    errors = ((x_counts - squares / x_counts) * ERROR_SCALE).astype(np.int64)
    max_counts = np.maximum.reduceat(counts, starts)
    return ContingencyTotals(
        int(x_counts.sum()), len(starts), int(errors.sum()), int(max_counts.sum())
    )


def _count_cells(
    shard: Shard, candidates: Sequence[CandidateDependency]
) -> Iterator[ContingencyCells]:
    """Yield the cells of each of `candidates` in `shard`, with x as a hash and y as a code."""
    stream = shard.stream
    fields = sorted({name for candidate in candidates for name in candidate.fields})
    table = stream.get_table(stream.window.get_seqs(), fields)
    columns = dict(zip(fields, table.T.copy(), strict=True))
    hashes = stream.dictionary.hashes
    for determinant, same_determinant in groupby(candidates, attrgetter("determinant")):
        rows = np.flatnonzero(np.all([columns[name] >= 0 for name in determinant], axis=0))
        determinant_hashes = np.zeros(len(rows), np.int64)
        for name in determinant:
            determinant_hashes = determinant_hashes * HASH_MULTIPLIER + hashes[columns[name][rows]]
        xs, groups = np.unique(determinant_hashes, return_inverse=True)
        for candidate in same_determinant:
            ys = columns[candidate.dependent][rows]
            keys, counts = np.unique((groups << 32 | ys)[ys >= 0], return_counts=True)
            yield ContingencyCells(xs[keys >> 32], keys & 0xFFFFFFFF, counts)


def _sum_local_cells(
    shard: Shard, candidates: Sequence[CandidateDependency]
) -> list[tuple[ContingencyTotals, int, int]]:
    """Return, for each of `candidates` in `shard`: its totals, Σ n(y)², and its cell count."""
    results = []
    for cells in _count_cells(shard, candidates):
        _, y_counts = sum_counts_by_key([cells.ys], [cells.counts])
        results.append((_sum_cells(cells), int((y_counts**2).sum()), len(cells.xs)))
    return results


def _count_hashed_cells(
    shard: Shard, candidate: CandidateDependency, slice_index: int, slice_count: int
) -> ContingencyCells:
    """Return the cells of `candidate` whose x is in one slice, with both x and y as hashes."""
    [(xs, ys, counts)] = _count_cells(shard, [candidate])
    in_slice = xs % slice_count == slice_index
    y_hashes = shard.stream.dictionary.hashes[ys[in_slice]]
    return ContingencyCells(xs[in_slice], y_hashes, counts[in_slice])
