"""Detection of erroneous cells, from the functional dependencies that hold in the window."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import log
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, FloatArray, IntArray
from streamrare.common.records import Item
from streamrare.model.dependencies.blame import find_faulty_fields
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.dependencies.screening import DependencyScreener
from streamrare.model.dependencies.tracker import (
    MAX_PAIRED_FIELDS,
    get_declared_dependencies,
    select_static_fields,
)
from streamrare.model.windowed_stream import WindowedStream

MIN_CANDIDATE_STRENGTH = 0.25
"""The minimum mu+ of a candidate that may hold once values with no majority are excluded."""
MAJORITY_FRACTION = 2 / 3
"""The fraction of a determinant value's events that its majority value must have."""
MIN_MAJORITY_COUNTS = {1: 3, 2: 10}
"""By determinant size. Among all pairs of fields, a few events agree at random."""
MIN_RANDOM_ERROR_FRACTION = 0.8
"""A dependency's exceptions are errors if this fraction of them is consistent with noise."""
MAX_SECOND_VALUE_PROBABILITY = 1e-4
"""Otherwise an exception is an error only if a valid second value is less probable than this."""


class CellViolation(msgspec.Struct, frozen=True):
    """An erroneous cell, and the strongest violated dependency that implicates it."""

    seq: int
    field: str
    value: str
    expected: str | None
    """None when the cell is the determinant, which matches none of its event's dependents."""
    given: tuple[Item, ...] = msgspec.field(name="if")
    usual: Item
    """The majority value among the events with all of `given`."""
    found: Item
    """The value of this event."""
    usual_count: int
    count: int
    """The number of events with `given` and `found`, including this one."""
    out_of: int
    """The number of events with `given` and one value in the dependent field."""

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.seq, self.field

    @property
    def items(self) -> tuple[Item, ...]:
        return (*self.given, self.found)

    def __str__(self) -> str:
        determinant = ", ".join(map(str, self.given))
        return (
            f"{self.seq:>9,}  {self.field}: {determinant} has {self.usual}"
            f" in {self.usual_count:,} of {self.out_of:,} events; this one has {self.found}"
        )


class _DependencyCrosstab(NamedTuple):
    """A dependency's events, grouped into entries with equal determinant and dependent values."""

    seqs: IntArray
    entry_by_event: IntArray
    """Parallel to `seqs`. The remaining arrays are indexed by entry."""
    codes: CodeArray
    """[entry, field]: the value codes, with the dependent last."""
    counts: IntArray
    determinant_counts: IntArray
    mode_entries: IntArray
    """The largest entry with the same determinant."""

    @property
    def is_majority(self) -> BoolArray:
        return self.counts >= MAJORITY_FRACTION * self.determinant_counts

    @property
    def is_supported_majority(self) -> BoolArray:
        return self.is_majority & (self.counts >= MIN_MAJORITY_COUNTS[self.codes.shape[1] - 1])

    @property
    def is_exception(self) -> BoolArray:
        return self.is_majority[self.mode_entries] & ~self.is_majority


class _BrokenDependency(NamedTuple):
    dependency: CandidateDependency
    codes: list[int]
    expected_code: int
    expected_count: int
    observed_count: int
    determinant_count: int

    @property
    def weight(self) -> float:
        return log(self.expected_count / self.observed_count)


def mine_violations(
    stream: WindowedStream, min_strength: float, max_size: int | None
) -> Iterator[CellViolation]:
    """Yield the erroneous cells of the window, in the order of their events."""
    declared = get_declared_dependencies(stream.settings)
    broken_by_seq: dict[int, list[_BrokenDependency]] = defaultdict(list)
    first_seq = stream.window.oldest_seq
    end_seq = stream.window.end_seq
    satisfied_counts: dict[str, CodeArray] = defaultdict(
        lambda: np.zeros(end_seq - first_seq, np.int32)
    )
    for dependency in sorted(
        {*declared, *_find_strong_dependencies(stream, min_strength, max_size)}
    ):
        crosstab = _build_crosstab(stream, dependency)
        is_error = crosstab.is_exception if dependency in declared else _flag_errors(crosstab)
        for row in np.flatnonzero(is_error[crosstab.entry_by_event]).tolist():
            broken_by_seq[int(crosstab.seqs[row])].append(
                _build_broken_dependency(dependency, crosstab, crosstab.entry_by_event[row])
            )
        for field in dependency.fields:
            satisfied_counts[field][crosstab.seqs - first_seq] += crosstab.is_supported_majority[
                crosstab.entry_by_event
            ]
    for seq, broken in sorted(broken_by_seq.items()):
        # A cell that satisfies other dependencies is less likely to be the cause.
        weighted = (
            (
                violation.dependency,
                violation.weight
                / (1 + satisfied_counts[violation.dependency.dependent][seq - first_seq]),
            )
            for violation in broken
        )
        for field in sorted(find_faulty_fields(weighted)):
            yield _build_violation(stream, seq, field, broken)


def _find_strong_dependencies(
    stream: WindowedStream, min_strength: float, max_size: int | None
) -> list[CandidateDependency]:
    """Return the minimal dependencies that reach `min_strength` and have enough repeated values."""
    fields = select_static_fields(stream)
    if len(fields) < 2:
        return []
    screener = DependencyScreener(stream, fields, stream.window.get_seqs())
    candidates = screener.find_single_field_dependencies(
        fields, fields, min(MIN_CANDIDATE_STRENGTH, min_strength)
    )
    is_majority_value = _flag_majority_values(stream, candidates)
    dependencies = [
        dependency
        for dependency, sums in candidates.items()
        if sums.has_strength(min_strength)
        or _is_strong_on_majority_values(stream, dependency, is_majority_value, min_strength)
    ]
    if max_size == 1:
        return dependencies
    two_field = screener.find_two_field_dependencies(
        fields[:MAX_PAIRED_FIELDS], fields, min_strength, simpler_dependencies=dependencies
    )
    return dependencies + [
        dependency
        for dependency, sums in two_field.items()
        if 2 * sums.repeat_count >= sums.event_count
    ]


def _flag_majority_values(
    stream: WindowedStream, dependencies: Iterable[CandidateDependency]
) -> BoolArray:
    """Return a mask over codes: whether each is a majority value in any of `dependencies`."""
    flags = np.zeros(len(stream.dictionary.texts), bool)
    for dependency in dependencies:
        crosstab = _build_crosstab(stream, dependency)
        flags[crosstab.codes[crosstab.is_supported_majority, -1]] = True
    return flags


def _is_strong_on_majority_values(
    stream: WindowedStream,
    dependency: CandidateDependency,
    is_majority_value: BoolArray,
    min_strength: float,
) -> bool:
    """Return whether `dependency` holds without the few events whose value is never a majority.

    When one value dominates a field, a few typos are most of its variation, so mu+ is low.
    """
    crosstab = _build_crosstab(stream, dependency)
    has_majority_value = is_majority_value[crosstab.codes[crosstab.entry_by_event, -1]]
    if not min_strength <= has_majority_value.mean() < 1:
        return False
    screener = DependencyScreener(stream, dependency.fields, crosstab.seqs[has_majority_value])
    return bool(
        screener.find_single_field_dependencies(
            dependency.determinant, [dependency.dependent], min_strength
        )
    )


def _build_crosstab(stream: WindowedStream, dependency: CandidateDependency) -> _DependencyCrosstab:
    seqs = stream.window.get_seqs()
    codes = stream.get_table(seqs, dependency.fields)
    complete = (codes >= 0).all(axis=1)
    seqs, codes = seqs[complete], codes[complete]
    _, group_by_event = np.unique(
        codes[:, 0].astype(np.int64) << 32 | codes[:, -2], return_inverse=True
    )
    _, first, entry_by_event, counts = np.unique(
        group_by_event << 32 | codes[:, -1],
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    groups = group_by_event[first]
    mode_by_group = np.lexsort((counts, groups))[np.cumsum(np.bincount(groups)) - 1]
    determinant_counts = np.bincount(group_by_event)[groups]
    return _DependencyCrosstab(
        seqs, entry_by_event, codes[first], counts, determinant_counts, mode_by_group[groups]
    )


def _flag_errors(crosstab: _DependencyCrosstab) -> BoolArray:
    """Return for each entry whether it is an error rather than a valid second value.

    Errors are scattered at random, whereas a valid second value recurs for its determinant.
    """
    is_exception: BoolArray = (
        crosstab.is_exception & crosstab.is_supported_majority[crosstab.mode_entries]
    )
    expected_counts = _estimate_random_exception_counts(crosstab, is_exception)
    is_noise: BoolArray = is_exception & (
        crosstab.counts <= 1 + expected_counts + 4 * np.sqrt(expected_counts)
    )
    if is_noise.sum() >= MIN_RANDOM_ERROR_FRACTION * is_exception.sum():
        return is_exception & (is_noise | (crosstab.counts <= 2))
    # The α of model/novelty.py, from the exceptions that are known to be valid values.
    alpha = (is_exception & ~is_noise).sum() / (
        1 + np.log(crosstab.determinant_counts[crosstab.is_majority]).sum()
    )
    is_improbable: BoolArray = (crosstab.counts == 1) & (
        alpha / crosstab.determinant_counts < MAX_SECOND_VALUE_PROBABILITY
    )
    return is_exception & is_improbable


def _estimate_random_exception_counts(
    crosstab: _DependencyCrosstab, is_exception: BoolArray
) -> FloatArray:
    """Return each exception's expected count, at the rate at which other groups have its value."""
    dependents = crosstab.codes[:, -1]

    def sum_other_entries(amounts: IntArray) -> FloatArray:
        totals: FloatArray = np.bincount(dependents, amounts).astype(np.float64)
        return totals[dependents] - amounts

    majority_counts = sum_other_entries(crosstab.determinant_counts * crosstab.is_majority)
    exposure = len(crosstab.seqs) - crosstab.determinant_counts - majority_counts + 1
    rate_estimate = (
        crosstab.determinant_counts * sum_other_entries(crosstab.counts * is_exception) / exposure
    )
    # A few large exceptions must not justify each other: noise would affect the other groups too.
    coverage_estimate = -np.log(
        1 - sum_other_entries(crosstab.determinant_counts * is_exception) / exposure
    )
    return np.minimum(rate_estimate, coverage_estimate)


def _build_broken_dependency(
    dependency: CandidateDependency, crosstab: _DependencyCrosstab, entry: int
) -> _BrokenDependency:
    mode_entry = crosstab.mode_entries[entry]
    numbers = (
        crosstab.codes[mode_entry, -1],
        crosstab.counts[mode_entry],
        crosstab.counts[entry],
        crosstab.determinant_counts[entry],
    )
    return _BrokenDependency(dependency, crosstab.codes[entry].tolist(), *map(int, numbers))


def _build_violation(
    stream: WindowedStream, seq: int, field: str, broken: list[_BrokenDependency]
) -> CellViolation:
    """Build the violation of `field`, preferring a dependency that gives its expected value."""
    involved = (violation for violation in broken if field in violation.dependency.fields)
    cited = max(
        involved, key=lambda violation: (violation.dependency.dependent == field, violation.weight)
    )
    *determinant, observed = items = [stream.dictionary.decode_item(code) for code in cited.codes]
    expected = stream.dictionary.decode_item(cited.expected_code)
    return CellViolation(
        seq,
        field,
        items[cited.dependency.fields.index(field)].value,
        expected.value if expected.field == field else None,
        tuple(determinant),
        expected,
        observed,
        cited.expected_count,
        cited.observed_count,
        cited.determinant_count,
    )
