"""Fit and verify an equation for one set of fields, on a sample of events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.config.equations import Equation, Polynomial, subtract_sides
from streamrare.mining.equations import eigen
from streamrare.mining.equations.evaluation import (
    MIN_AGREEMENT_FRACTION,
    NumericColumns,
    Tolerance,
    evaluate_equation,
    evaluate_monomial,
    infer_rounding_unit,
    select_tolerance,
)
from streamrare.mining.equations.simplification import simplify_polynomial

MAX_FITTED_ROWS = 300
MAX_NON_MODE_ROWS = 60
MAX_MAGNITUDE = 1e20
"""Above this, and below its inverse, the squares of monomials overflow."""
MIN_EXPLAINED_EXCEPTIONS = 5
MAX_SHUFFLED_AGREEMENT = 0.5
"""An equation that holds more often than this on shuffled columns is a coincidence."""
MAX_COUNT_RANGE = 100
"""Integers with a narrower range than this are counts, which have no rounding error."""


class FittedEquation(NamedTuple):
    equation: Equation
    tolerance: Tolerance


class EquationFitter:
    """Fits equations to the non-constant `columns`, whose extreme values it overwrites."""

    def __init__(self, columns: dict[str, FloatArray], max_degree: int) -> None:
        self.columns = {}
        self._modes = {}
        self._max_degree = max_degree
        for name, column in columns.items():
            column[np.abs(column) > MAX_MAGNITUDE] = np.nan
            column[np.abs(column) < 1 / MAX_MAGNITUDE] = 0
            values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
            if len(values) > 1:
                self.columns[name] = column
                self._modes[name] = float(values[counts.argmax()])
        self._is_non_mode = {name: columns[name] != mode for name, mode in self._modes.items()}
        self._is_present = {name: np.isfinite(column) for name, column in self.columns.items()}

    def fit_equation(
        self, fields: Sequence[str], max_eigenvalue: float | None
    ) -> FittedEquation | None:
        """Return the lowest-degree equation that uses all `fields`, if there is one.

        It must hold to within rounding if `max_eigenvalue` is None, and else approximately.
        """
        _, sample = self._select_rows(fields)
        has_lower_degree_fit = False
        early_stop = eigen.EARLY_STOP_EIGENVALUE + 10 * (max_eigenvalue or 0)
        for degree in range(1, self._max_degree + 1):
            terms = eigen.list_monomials(sample, degree)
            # With too few distinct rows per term, some polynomial always fits.
            if len(sample[fields[0]]) < 2 * len(terms) or len(terms) <= len(fields):
                break
            fit = eigen.fit_polynomial(terms, sample, early_stop)
            if fit is None or {name for term in fit.polynomial for name in term} != {*fields}:
                continue
            if max_eigenvalue is None:
                fitted = self._verify_exact(fit.polynomial, fields)
            else:
                fitted = self._verify_approximate(fit, fields, max_eigenvalue)
            # The square of an approximate relation has a smaller residual, but is redundant.
            if fitted and (fitted.equation.dependent_field or not has_lower_degree_fit):
                return fitted
            has_lower_degree_fit = max_eigenvalue is not None
        return None

    def add_missing_terms(self, fitted: FittedEquation, max_size: int) -> FittedEquation:
        """Add terms, up to `max_size` fields, that explain most exceptions: a rare discount."""
        equation = fitted.equation
        if len(equation.fields) >= max_size:
            return fitted
        result = evaluate_equation(*fitted, self.columns)
        exceptions = np.flatnonzero(result.is_applicable & ~result.is_satisfied)
        residuals = (result.left - result.right)[exceptions]
        for name in (name for name in self.columns if name not in equation.fields):
            is_non_mode = self._is_present[name][exceptions] & self._is_non_mode[name][exceptions]
            if is_non_mode.sum() < max(MIN_EXPLAINED_EXCEPTIONS, len(exceptions) / 2):
                continue
            fields = sorted([*equation.fields, name])
            mode = self._modes[name]
            columns = {field: self.columns[field] for field in fields}
            sample = _take_rows(columns, exceptions[is_non_mode])
            for term in eigen.list_monomials(columns, self._max_degree):
                # Test whether residual = coefficient × (value − mode) × term.
                with np.errstate(divide="ignore", invalid="ignore"):
                    regressor = (sample[name] - mode) * evaluate_monomial(term, sample)
                    ratios = residuals[is_non_mode] / regressor
                    coefficient = float(np.median(ratios))
                    if not np.median(np.abs(ratios / coefficient - 1)) < 0.02:
                        continue
                polynomial = subtract_sides(equation)
                polynomial[term] = polynomial.get(term, 0) + coefficient * mode
                polynomial[tuple(sorted((*term, name)))] = -coefficient
                extended = self._verify_exact({t: c for t, c in polynomial.items() if c}, fields)
                if extended:
                    is_satisfied = evaluate_equation(*extended, self.columns).is_satisfied
                    if is_satisfied[exceptions].mean() > 0.5:
                        return self.add_missing_terms(extended, max_size)
        return fitted

    def _select_rows(self, fields: Sequence[str]) -> tuple[IntArray, NumericColumns]:
        """Return the rows that have all `fields`, and a sample of distinct ones to fit."""
        rows = np.flatnonzero(np.logical_and.reduce([self._is_present[name] for name in fields]))
        # Oversample non-mode values, so that a field that is nearly always 0 affects the fit.
        non_mode_rows = (
            sample_evenly(rows[self._is_non_mode[name][rows]], MAX_NON_MODE_ROWS) for name in fields
        )
        sampled_rows = np.concatenate([sample_evenly(rows, MAX_FITTED_ROWS), *non_mode_rows])
        table = np.array([self.columns[name][sampled_rows] for name in fields])
        table = table[:, np.lexsort(table)]
        table = table[:, (np.diff(table, prepend=np.nan) != 0).any(axis=0)]
        return rows, dict(zip(fields, table, strict=True))

    def _verify_exact(self, polynomial: Polynomial, fields: Sequence[str]) -> FittedEquation | None:
        """Return `polynomial` as an equation if it holds within rounding, and not when shuffled."""
        rows, sample = self._select_rows(fields)
        equation = simplify_polynomial(polynomial, sample, None)
        if equation is None or equation.fields != list(fields):
            return None
        columns = {name: self.columns[name][rows] for name in fields}
        tolerance = select_tolerance(equation, columns)
        if equation.dependent_field and _is_count_column(columns[equation.dependent_field]):
            tolerance = Tolerance()
        relative = max(tolerance.relative, _estimate_coefficient_error(equation))
        fitted = FittedEquation(equation, replace(tolerance, relative=relative))
        is_valid = (
            _compute_agreement(fitted, columns) >= MIN_AGREEMENT_FRACTION
            and _compute_agreement(fitted, sample) >= eigen.INLIER_FRACTION
            and not _is_coincidental(fitted, columns)
        )
        return fitted if is_valid else None

    def _verify_approximate(
        self, fit: eigen.PolynomialFit, fields: Sequence[str], max_eigenvalue: float
    ) -> FittedEquation | None:
        """Return `fit` as an equation if it is within `max_eigenvalue`, and not when shuffled."""
        rows, sample = self._select_rows(fields)
        sample = _take_rows(sample, fit.inlier_rows)
        equation = simplify_polynomial(fit.polynomial, sample, fit.weights)
        if equation is None or equation.fields != list(fields):
            return None
        columns = {name: self.columns[name][rows] for name in fields}
        result = evaluate_equation(equation, Tolerance(), columns)
        errors = np.abs(result.left - result.right)
        max_error = 4 * float(np.quantile(errors, eigen.INLIER_FRACTION))
        inliers = _take_rows(columns, np.flatnonzero(errors <= max_error))
        fitted = FittedEquation(equation, Tolerance(max_error))
        is_close = eigen.compute_eigenvalue(subtract_sides(equation), inliers) <= max_eigenvalue
        return fitted if is_close and not _is_coincidental(fitted, columns) else None


def sample_evenly(rows: IntArray, max_count: int) -> IntArray:
    """Return up to `max_count` of `rows`, stratified, with golden-ratio jitter against aliasing."""
    if len(rows) <= max_count:
        return rows
    positions = np.arange(max_count) + np.arange(max_count) * 0.6180339887 % 1
    sample: IntArray = rows[(positions * len(rows) / max_count).astype(np.int64)]
    return sample


def _take_rows(columns: NumericColumns, rows: IntArray) -> NumericColumns:
    return {name: column[rows] for name, column in columns.items()}


def _compute_agreement(fitted: FittedEquation, columns: NumericColumns) -> float:
    return float(evaluate_equation(*fitted, columns).is_satisfied.mean())


def _is_coincidental(fitted: FittedEquation, columns: NumericColumns) -> bool:
    return _compute_agreement(fitted, eigen.shuffle_columns(columns)) > MAX_SHUFFLED_AGREEMENT


def _estimate_coefficient_error(equation: Equation) -> float:
    """Return the largest relative error of a possibly truncated coefficient, such as 0.07621.

    Its further digits would show only in values larger than those seen so far.
    """
    texts = (f"{abs(value):.14e}" for term, value in subtract_sides(equation).items() if term)
    significands = (int(text.partition("e")[0].replace(".", "").rstrip("0")) for text in texts)
    return max((0.5 / digits for digits in significands if digits >= 100), default=0.0)


def _is_count_column(values: FloatArray) -> bool:
    low, high = np.quantile(values, (0.01, 0.99))
    return bool(high - low < MAX_COUNT_RANGE and infer_rounding_unit(values) == 1)
