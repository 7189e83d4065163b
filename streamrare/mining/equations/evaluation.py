"""Evaluate an equation on numeric columns, with a tolerance for rounding."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamrare.common.arrays import NONE, BoolArray, FloatArray, IntArray, pad_array
from streamrare.config.equations import Equation, Monomial, Polynomial
from streamrare.encoding.value_parsing import parse_number
from streamrare.model.windowed_stream import WindowedStream

type NumericColumns = Mapping[str, FloatArray]
"""Per field: one value per event, or NaN if the event has no number there."""

FLOAT64_RELATIVE_ERROR = 2e-14
FLOAT32_RELATIVE_ERROR = 2e-7
MAX_DECIMALS = 9
MIN_AGREEMENT_FRACTION = 0.98


class NumericColumnReader:
    """Reads window fields of any role as numbers, and caches the parsed value of each code."""

    def __init__(self, stream: WindowedStream) -> None:
        self._stream = stream
        self._number_by_code = np.zeros(0)
        self._hash_by_code = np.zeros(0, np.int64)

    def read_columns(self, seqs: IntArray, fields: Sequence[str]) -> dict[str, FloatArray]:
        """Return the NumericColumns of `fields` for the events `seqs`."""
        hashes, texts = self._stream.dictionary.hashes, self._stream.dictionary.texts
        table = self._stream.get_table(seqs, fields).T
        self._number_by_code = pad_array(self._number_by_code, len(hashes))
        self._hash_by_code = pad_array(self._hash_by_code, len(hashes), NONE)
        codes = table[table >= 0]
        # Codes are reused, so a cache entry is valid only while its code has the same hash.
        stale = np.unique(codes[self._hash_by_code[codes] != hashes[codes]])
        self._number_by_code[stale] = [parse_number(texts[code]) for code in stale.tolist()]
        self._hash_by_code[stale] = hashes[stale]
        numbers = np.full(table.shape, np.nan)
        numbers[table >= 0] = self._number_by_code[codes]
        return dict(zip(fields, numbers, strict=True))


class Tolerance(Struct, frozen=True, forbid_unknown_fields=True):
    """The allowed difference between the sides of an equation: the sum of these three parts."""

    absolute: float = 0.0
    rounding_errors: dict[str, float] = {}
    """Per field: its maximum rounding error, which is propagated through the equation."""
    relative: float = FLOAT64_RELATIVE_ERROR
    """A fraction of the summed magnitudes of the terms."""


class EquationResult(NamedTuple):
    """Parallel arrays, with one element per event."""

    left: FloatArray
    right: FloatArray
    allowed_error: FloatArray
    is_applicable: BoolArray
    """Whether the event has a number in every field of the equation."""
    is_satisfied: BoolArray


def evaluate_monomial(term: Monomial, columns: NumericColumns) -> FloatArray:
    """Return, per event, the product of the fields in `term`."""
    result = np.ones(len(next(iter(columns.values()))))
    for name in term:
        result = result * columns[name]
    return result


@np.errstate(over="ignore", invalid="ignore")
def evaluate_equation(
    equation: Equation, tolerance: Tolerance, columns: NumericColumns
) -> EquationResult:
    """Evaluate both sides of `equation` for each event, and compare them within `tolerance`."""
    left, left_magnitude = _evaluate_polynomial(equation.left, columns)
    right, right_magnitude = _evaluate_polynomial(equation.right, columns)
    allowed_error = tolerance.absolute + tolerance.relative * (left_magnitude + right_magnitude)
    for name, error in sorted(tolerance.rounding_errors.items()):
        perturbed = {**columns, name: columns[name] + error}
        perturbed_left = _evaluate_polynomial(equation.left, perturbed)[0]
        perturbed_right = _evaluate_polynomial(equation.right, perturbed)[0]
        allowed_error += np.abs((perturbed_left - perturbed_right) - (left - right))
    is_applicable = np.logical_and.reduce([np.isfinite(columns[name]) for name in equation.fields])
    is_satisfied = (np.abs(left - right) <= allowed_error) & np.isfinite(allowed_error)
    return EquationResult(left, right, allowed_error, is_applicable, is_satisfied)


def derive_tolerances(equation: Equation, columns: NumericColumns) -> tuple[Tolerance, Tolerance]:
    """Return (tight, loose): for rounding of the result only, and of every decimal field."""
    units = {name: infer_rounding_unit(columns[name]) for name in equation.fields}
    errors = {name: unit / 2 for name, unit in units.items() if 0 < unit < 1}
    # Small numbers with many decimals may have been stored as float32.
    has_many_decimals = any(unit < 1e-4 for unit in units.values())
    is_small = not any((np.abs(columns[name]) > 2**24).any() for name in units)
    relative = FLOAT32_RELATIVE_ERROR if has_many_decimals and is_small else FLOAT64_RELATIVE_ERROR
    if dependent := equation.dependent_field:
        errors[dependent] = units[dependent]
        return Tolerance(units[dependent] / 2), Tolerance(0.0, errors, relative)
    return Tolerance(), Tolerance(0.0, errors, relative)


def select_tolerance(equation: Equation, columns: NumericColumns) -> Tolerance:
    """Return the tight tolerance, unless `columns` show that the inputs were rounded too."""
    tight, loose = derive_tolerances(equation, columns)
    exact_count, tight_count, loose_count = (
        np.count_nonzero(evaluate_equation(equation, tolerance, columns).is_satisfied)
        for tolerance in (Tolerance(), tight, loose)
    )
    if exact_count >= MIN_AGREEMENT_FRACTION * loose_count or tight_count >= 0.999 * loose_count:
        return tight
    return loose


@np.errstate(over="ignore", invalid="ignore")
def infer_rounding_unit(values: FloatArray) -> float:
    """Return the power of ten that `values` are rounded to (0.01 for cents), or 0 if none."""
    values = np.unique(values[np.isfinite(values)])
    for decimals in range(MAX_DECIMALS + 1):
        scaled = values * 10.0**decimals
        noise = np.minimum(FLOAT32_RELATIVE_ERROR * np.abs(scaled), 0.001 if decimals else 1e-9)
        integer_count = np.count_nonzero(np.abs(scaled - np.rint(scaled)) <= noise)
        if integer_count >= MIN_AGREEMENT_FRACTION * len(scaled):
            return float(f"1e-{decimals}")
    return 0.0


def _evaluate_polynomial(
    polynomial: Polynomial, columns: NumericColumns
) -> tuple[FloatArray, FloatArray]:
    """Return (value, sum of |term|), computed elementwise so that batch size changes no digit."""
    total = magnitude = np.zeros_like(evaluate_monomial((), columns))
    for term in sorted(polynomial):
        term_value = polynomial[term] * evaluate_monomial(term, columns)
        total = total + term_value
        magnitude = magnitude + np.abs(term_value)
    return total, magnitude
