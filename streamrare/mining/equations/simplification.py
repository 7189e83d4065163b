"""Rewrite a fitted polynomial as a readable equation with short coefficients."""

import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.config.equations import Equation, Monomial, Polynomial, build_equation
from streamrare.mining.equations.eigen import build_design_matrix
from streamrare.mining.equations.evaluation import (
    NumericColumns,
    derive_tolerances,
    evaluate_equation,
)

MAX_SIGNIFICANT_DIGITS = 14
REFIT_ITERATIONS = 6
MIN_INLIER_FRACTION = 0.85
MAX_ERROR_GROWTH = 1.1
"""A shorter coefficient is accepted if the residual norm grows by no more than this factor."""


def simplify_polynomial(
    polynomial: Polynomial, columns: NumericColumns, weights: FloatArray | None
) -> Equation | None:
    """Solve `polynomial` = 0 for the field that gives the simplest equation.

    `weights` are the row weights of an approximate fit. If None, rows are weighted by their
    rounding precision, and the result is None unless most rows agree to within rounding.
    """

    def count_violations(equation: Equation) -> int:
        """The true dependent field was rounded last, so it has the fewest violations."""
        tight, _ = derive_tolerances(equation, columns)
        return int(np.sum(~evaluate_equation(equation, tight, columns).is_satisfied))

    def rank_equation(equation: Equation) -> tuple[float, ...]:
        coefficients = [value for term, value in equation.right.items() if term]
        is_imprecise = weights is None and count_violations(equation) > min_violations + 2
        negative_count = sum(value < 0 for value in coefficients)
        digit_count = sum(len(f"{abs(value):.15g}") for value in coefficients)
        magnitude = np.median(np.abs(columns[equation.dependent_field or equation.fields[0]]))
        return is_imprecise, negative_count, digit_count, -magnitude

    candidates = [
        equation
        for pivot in _find_pivots(polynomial)
        if (equation := _round_coefficients(polynomial, pivot, columns, weights))
    ]
    min_violations = min(map(count_violations, candidates), default=0)
    return min(candidates, key=rank_equation, default=None)


def _find_pivots(polynomial: Polynomial) -> list[Monomial]:
    """Return the fields that can be isolated on the left side, or else the leading term."""
    names = [name for term in polynomial for name in term]
    isolated = [term for term in polynomial if len(term) == 1 and names.count(term[0]) == 1]
    return [*isolated] or sorted(polynomial, key=lambda term: (-len(term), term))[:1]


def _round_coefficients(
    polynomial: Polynomial, pivot: Monomial, columns: NumericColumns, weights: FloatArray | None
) -> Equation | None:
    """Solve for `pivot`. Round each coefficient in turn to the fewest digits; refit the rest."""
    terms = sorted(polynomial.keys() - {pivot}, key=lambda term: (-len(term), term))
    matrix = build_design_matrix([pivot, *terms], columns)
    if weights is None:
        estimate = {term: -polynomial[term] / polynomial[pivot] for term in terms}
        equation = _arrange_sides(pivot, estimate)
        weights = _compute_rounding_weights(equation, matrix, [*estimate.values()], columns)
        if np.mean(weights > 0) < MIN_INLIER_FRACTION:
            return None
    matrix = matrix * weights[:, None]
    target, matrix = matrix[:, 0], matrix[:, 1:]
    noise = 1e-14 * float(np.linalg.norm(target))
    max_residual = MAX_ERROR_GROWTH * _solve_least_squares(matrix, target)[1] + noise
    right = {}
    for index, term in enumerate(terms):
        exact = float(_solve_least_squares(matrix[:, index:], target)[0][0])
        rounded = (float(f"{exact:.{digits}g}") for digits in range(1, MAX_SIGNIFICANT_DIGITS + 1))
        column, later_columns = matrix[:, index], matrix[:, index + 1 :]
        acceptable = (
            value
            for value in (0.0, *rounded)
            if _solve_least_squares(later_columns, target - value * column)[1] <= max_residual
        )
        right[term] = next(acceptable, exact)
        target = target - right[term] * column
    return _arrange_sides(pivot, {term: value for term, value in right.items() if value})


def _compute_rounding_weights(
    equation: Equation, matrix: FloatArray, coefficients: list[float], columns: NumericColumns
) -> FloatArray:
    """Return 1 / (allowed rounding error) per row, or 0 for an outlier of the reweighted fit.

    Column 0 of `matrix` is the target, and `coefficients` are the initial estimate for the rest.
    """
    loose = derive_tolerances(equation, columns)[1]
    max_errors = evaluate_equation(equation, loose, columns).allowed_error
    max_errors = np.maximum(max_errors, max(np.median(max_errors) / 100, 1e-100))
    errors = np.abs(matrix[:, 0] - matrix[:, 1:] @ coefficients)
    for _ in range(REFIT_ITERATIONS):
        weighted = matrix / np.maximum(max_errors, errors)[:, None]
        solution = _solve_least_squares(weighted[:, 1:], weighted[:, 0])[0]
        errors = np.abs(matrix[:, 0] - matrix[:, 1:] @ solution)
    return np.where(errors <= 1.5 * max_errors, 1 / max_errors, 0)


def _solve_least_squares(matrix: FloatArray, target: FloatArray) -> tuple[FloatArray, float]:
    """Return the coefficients and the residual norm."""
    scales = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    coefficients = np.linalg.lstsq(matrix / scales, target, rcond=1e-15)[0] / scales
    return coefficients, float(np.linalg.norm(target - matrix @ coefficients))


def _arrange_sides(pivot: Monomial, right: Polynomial) -> Equation:
    """Build `pivot` = `right`. If `pivot` is a product, negative terms move to the left side."""
    moved = {t: -c for t, c in right.items() if t and c < 0} if len(pivot) > 1 else {}
    return build_equation({pivot: 1.0} | moved, {t: c for t, c in right.items() if t not in moved})
