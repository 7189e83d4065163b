"""Infer the role of a field from its values, never from its name."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.config.settings import Role, TimeUnit
from streamrare.encoding import bins
from streamrare.encoding.masking.masker import count_words
from streamrare.encoding.masking.secret_patterns import is_card_number
from streamrare.encoding.value_parsing import infer_time_unit, parse_numbers, parse_times_in_unit

# With fewer occurrences than this, every field except a time field is a category.
MIN_OCCURRENCES = 64
MAX_NUMERIC_CATEGORIES = 24
MAX_CATEGORY_CARDINALITY = 200
# Bounds the values parsed per field, so that a review is cheap relative to ingestion.
MAX_SAMPLED_VALUES = 1000
# Whole numbers are read as times only between 2001 and 2100, in any unit.
PLAUSIBLE_EPOCH_RANGE = (1e9, 4.1e9)
_ZERO_PADDED_PATTERN = re.compile(r"^0\d", re.MULTILINE)


class RoleAssignment(Struct, frozen=True, forbid_unknown_fields=True):
    """The role of one field, and the reason that is shown to the user."""

    role: Role
    reason: str
    bin_edges: tuple[float, ...] = ()
    has_repeats: bool = True
    """Whether its exact values repeat enough to take part in dependencies."""


@dataclass
class FieldSample:
    """The values of one field in the window.

    A value index identifies one of the distinct values, which are ordered by hash. `codes`,
    `counts` and `last_seqs` are indexed by it; `all_texts` is indexed by code.
    """

    codes: IntArray
    all_texts: list[str]
    counts: IntArray
    last_seqs: IntArray
    recent_values: IntArray
    """The value indices of the latest events, in arrival order."""

    @cached_property
    def occurrence_count(self) -> int:
        return int(self.counts.sum())

    @property
    def repeat_fraction(self) -> float:
        """The fraction of occurrences that repeat a value."""
        return 1 - len(self.codes) / self.occurrence_count

    def get_texts(self, indices: IntArray) -> list[str]:
        """Return the texts of the values at `indices`."""
        return list(map(self.all_texts.__getitem__, self.codes[indices].tolist()))

    @cached_property
    def uniform_sample(self) -> IntArray:
        """Value indices sampled uniformly: a prefix, since hash order is pseudorandom."""
        return np.arange(min(len(self.codes), MAX_SAMPLED_VALUES))

    @cached_property
    def weighted_sample(self) -> IntArray:
        """Value indices sampled in proportion to their counts."""
        size = min(self.occurrence_count, MAX_SAMPLED_VALUES)
        points = np.linspace(0, self.occurrence_count, size, endpoint=False)
        return np.searchsorted(np.cumsum(self.counts), points, side="right")

    def get_numbers(self, indices: IntArray) -> FloatArray:
        """Return the values at `indices` as numbers, with NaN for those that are not numeric."""
        cache = self._number_cache
        if len(unparsed := indices[np.isinf(cache[indices])]):
            unparsed = np.unique(unparsed)
            texts = self.get_texts(unparsed)
            numbers = parse_numbers(texts)
            for index in (numbers >= 1e14).nonzero()[0]:
                if is_card_number(texts[index]):  # Not numeric, consistently with its mask.
                    numbers[index] = np.nan
            cache[unparsed] = numbers
        return cache[indices]

    @cached_property
    def _number_cache(self) -> FloatArray:
        """By value index: the parsed number, or infinity if it is not parsed yet."""
        return np.full(len(self.codes), np.inf)

    @cached_property
    def times(self) -> FloatArray:
        """Up to 200 distinct values parsed as times, ordered by their last occurrence."""
        indices = self.uniform_sample[:200]
        texts = self.get_texts(indices[np.argsort(self.last_seqs[indices], kind="stable")])
        return parse_times_in_unit(texts, self.time_unit)

    @cached_property
    def time_unit(self) -> TimeUnit:
        """The unit to parse with. Day counts are ambiguous, so need a configured time field."""
        is_compact = infer_time_unit(self.get_texts(self.uniform_sample[:5])) == "yyyymmdd"
        return "yyyymmdd" if is_compact else "epoch"

    @cached_property
    def has_time_values(self) -> bool:
        return _has_time_values(self)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether 90% of the distinct values are numbers, however frequent `NA` or `-` is."""
        return bool(np.isfinite(self.get_numbers(self.uniform_sample[:100])).mean() >= 0.9)

    @cached_property
    def sampled_numbers(self) -> FloatArray:
        """The numeric values of `weighted_sample`."""
        numbers = self.get_numbers(self.weighted_sample)
        return numbers[np.isfinite(numbers)]


def infer_role(sample: FieldSample, previous: RoleAssignment | None) -> RoleAssignment:
    """Infer a role from `sample`. Thresholds favor the `previous` role, to prevent flapping."""
    previous_role = previous.role if previous else None
    cardinality = len(sample.codes)
    if is_time_field(sample):
        return RoleAssignment("clock", "its times advance with the stream")
    if sample.occurrence_count < MIN_OCCURRENCES:
        return RoleAssignment("category", "too few values yet to tell")
    if _is_increasing_counter(sample) or (previous_role == "clock" and _is_nearly_constant(sample)):
        return RoleAssignment("clock", "its values advance with the stream")
    has_repeats = sample.repeat_fraction >= (0.02 if previous_role == "ignored" else 0.01)
    if (
        cardinality > MAX_NUMERIC_CATEGORIES
        and sample.is_numeric
        and _is_quantity(sample, previous_role)
    ):
        return RoleAssignment(
            "number", "a quantity", choose_bin_edges(sample, previous), has_repeats
        )
    if not has_repeats:
        return RoleAssignment("ignored", "nearly every value is unique")
    if (
        cardinality > MAX_CATEGORY_CARDINALITY
        and sample.repeat_fraction < 0.5
        and _is_free_text(sample)
    ):
        return RoleAssignment("ignored", "free text")
    if cardinality > MAX_CATEGORY_CARDINALITY * (0.75 if previous_role == "entity" else 1):
        return RoleAssignment("entity", f"{cardinality:,} values that recur")
    return RoleAssignment(
        "category", "one value" if cardinality == 1 else f"{cardinality:,} values"
    )


def choose_bin_edges(sample: FieldSample, previous: RoleAssignment | None) -> tuple[float, ...]:
    """Return the `previous` bin edges if they still fit `sample`, and otherwise new ones."""
    numbers = sample.sampled_numbers
    if previous and previous.bin_edges and len(numbers):
        # Edges from a small sample underestimate the tails, so they are always recomputed.
        is_large_sample = sample.occurrence_count > 8 * MAX_SAMPLED_VALUES
        if is_large_sample and not bins.are_edges_stale(previous.bin_edges, numbers):
            return previous.bin_edges
    return bins.compute_bin_edges(numbers)


def _has_time_values(sample: FieldSample) -> bool:
    """Return whether the values parse as plausible times, in any order."""
    low, high = PLAUSIBLE_EPOCH_RANGE
    first_texts = sample.get_texts(sample.uniform_sample[:5])
    first_times = parse_times_in_unit(first_texts, sample.time_unit).tolist()
    if 2 * sum(map(math.isnan, first_times)) > len(first_times):
        return False
    is_number = sample.time_unit == "epoch" and math.isfinite(
        sample.get_numbers(sample.uniform_sample[:1])[0]
    )
    if is_number and not any(low < time < high for time in first_times):
        return False
    times = sample.times
    if is_number:
        # Phone and account numbers look like epoch times, but lie years apart or never change.
        steps = np.abs(np.diff(times))
        are_close = np.median(steps) < 7 * 86_400 if len(steps) else sample.occurrence_count == 1
        return bool(are_close and low < np.median(times) < high)
    return bool(np.isfinite(times).mean() >= 0.9)


def is_time_field(sample: FieldSample) -> bool:
    """Return whether the values are times that increase with their last occurrence."""
    if not sample.has_time_values:
        return False
    if len(sample.times) < 2:
        return sample.occurrence_count < 16
    third = max(1, len(sample.times) // 3)
    return bool(np.mean(sample.times[-third:, None] > sample.times[:third]) >= 0.9)


def _is_increasing_counter(sample: FieldSample) -> bool:
    """Return whether the values are a counter: cyclic day numbers, or serial numbers."""
    if len(sample.codes) < 2:
        return False
    if np.isfinite(sample.get_numbers(sample.uniform_sample[:20])).mean() < 0.5:
        return False
    steps = np.diff(sample.get_numbers(sample.recent_values[-MAX_SAMPLED_VALUES:]))
    steps = steps[np.isfinite(steps) & (steps != 0)]
    # Unlike a round robin (0 1 2 0 1 2), a counter has long runs or rarely repeats a value.
    is_not_round_robin = (
        len(steps) < min(len(sample.recent_values), MAX_SAMPLED_VALUES) / 4
        or sample.repeat_fraction < 0.5
    )
    if len(steps) >= 8:
        return bool(is_not_round_robin and np.mean(steps > 0) >= 0.85)
    recency_order = np.argsort(sample.last_seqs)
    is_contiguous = (
        np.diff(sample.last_seqs[recency_order]) <= 1.05 * sample.counts[recency_order][1:]
    )
    is_unit_step = np.diff(sample.get_numbers(recency_order[-MAX_SAMPLED_VALUES:])) == 1
    return bool(is_contiguous.all() and is_unit_step.mean() >= 0.75 and np.all(steps != -1))


def _is_nearly_constant(sample: FieldSample) -> bool:
    recent = sample.recent_values[-MAX_SAMPLED_VALUES:]
    return bool(np.count_nonzero(np.diff(recent)) < 8 and sample.is_numeric)


def _is_quantity(sample: FieldSample, previous_role: Role | None) -> bool:
    """Distinguish quantities from numeric identifiers, such as zip codes and flight numbers."""
    numbers = sample.get_numbers(sample.uniform_sample)
    numeric_indices = np.flatnonzero(np.isfinite(numbers))
    numeric_indices = numeric_indices[np.argsort(numbers[numeric_indices])]
    numbers, counts = numbers[numeric_indices], sample.counts[numeric_indices]
    if np.mean(numbers != np.round(numbers)) > 0.05 or np.mean(numbers < 0) > 0.02:
        return True
    if _ZERO_PADDED_PATTERN.search("\n".join(sample.get_texts(numeric_indices))):
        return False
    hysteresis = {"number": -0.1, None: 0.0}.get(previous_role, 0.1)
    # The log counts of adjacent quantities are autocorrelated; those of identifiers are not.
    weights = np.log(counts) - np.log(counts).mean()
    if weights[1:] @ weights[:-1] > (0.6 + hysteresis) * (weights @ weights):
        return True
    digits = np.floor(np.log10(np.maximum(numbers, 1))).astype(int)
    if digits.min() >= 2 and np.bincount(digits).max() >= 0.85 * len(digits):
        return False
    low, median, high = np.quantile(numbers, (0.05, 0.5, 0.95))
    is_long_tailed = high - median > (3.2 + 5 * hysteresis) * (median - low)
    is_sparse = len(sample.codes) < (0.1 - hysteresis / 2) * (high - low)
    return bool(is_long_tailed or (is_sparse and sample.repeat_fraction > 0.5))


def _is_free_text(sample: FieldSample) -> bool:
    return bool(np.mean(list(map(count_words, sample.get_texts(sample.uniform_sample[:100])))) >= 5)
