"""Fit the polynomial that is closest to zero on the data, relative to independent columns.

After Jaroszewicz: with S the moment matrix of the monomials on the data and S0 that on shuffled
columns (the background), its coefficients are the eigenvector of the smallest λ in S·v = λ·S0·v.
"""

from functools import cache, lru_cache
from itertools import combinations_with_replacement
from math import prod
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.config.equations import Monomial, Polynomial
from streamrare.mining.equations.evaluation import NumericColumns, evaluate_monomial

REWEIGHTING_ITERATIONS = 12
EARLY_STOP_EIGENVALUE = 0.02
"""A fit whose λ is above this after four iterations is abandoned."""
MAX_EIGENVALUE_GROWTH = 4
"""A term is eliminated if λ grows by no more than this factor without it."""
RIDGE = 1e-13
INLIER_FRACTION = 0.9
"""The fraction of rows, those with the smallest residuals, that are assumed to be inliers."""


class PolynomialFit(NamedTuple):
    polynomial: Polynomial
    inlier_rows: IntArray
    weights: FloatArray
    """Parallel to `inlier_rows`."""


def list_monomials(columns: NumericColumns, degree: int) -> list[Monomial]:
    """List the monomials up to `degree`, omitting powers that would make S0 singular.

    A field with k distinct values has only k linearly independent powers.
    """
    cardinalities = {name: len(np.unique(column)) for name, column in columns.items()}
    names = sorted(columns)
    terms = (term for n in range(degree + 1) for term in combinations_with_replacement(names, n))
    return [term for term in terms if all(term.count(name) < cardinalities[name] for name in term)]


def build_design_matrix(terms: list[Monomial], columns: NumericColumns) -> FloatArray:
    """Return the values of `terms`, with shape (rows, terms)."""
    return np.array([evaluate_monomial(term, columns) for term in terms]).T


def shuffle_columns(columns: NumericColumns) -> dict[str, FloatArray]:
    """Permute each column independently and deterministically."""
    return {
        name: column[_get_permutation(len(column), seed)]
        for seed, (name, column) in enumerate(sorted(columns.items()))
    }


def fit_polynomial(
    terms: list[Monomial], columns: NumericColumns, early_stop_eigenvalue: float
) -> PolynomialFit | None:
    """Fit the polynomial with the smallest λ, without redundant `terms`; None on an early stop.

    Rows are reweighted as in Tyler's scatter estimator, so that all have the same leverage: large
    values do not dominate, and the weights of outliers converge to zero.
    """
    data = build_design_matrix(terms, columns)
    background = build_design_matrix(terms, shuffle_columns(columns))
    # Whiten the background: in `basis`, S0 is the identity.
    basis = np.diag(1 / _compute_geometric_means(background))
    for _ in range(3):
        basis = basis @ np.linalg.inv(_compute_r_factor(_normalize_rows(background @ basis)))
    rows = weighted_rows = _normalize_rows(data @ basis)
    for iteration in range(REWEIGHTING_ITERATIONS):
        values, vectors = np.linalg.eigh(weighted_rows.T @ weighted_rows)
        if iteration == 3 and values[0] > early_stop_eigenvalue * values.mean():
            return None
        leverage = (rows @ vectors) ** 2 @ (1 / np.maximum(values, RIDGE * values[-1]))
        weighted_rows = rows / np.sqrt(leverage)[:, None]
    residuals = np.abs(rows @ vectors[:, 0])
    inliers = np.flatnonzero(residuals <= 4 * np.quantile(residuals, INLIER_FRACTION) + 1e-10)
    weights = 1 / np.linalg.norm(data[inliers] @ basis, axis=1)
    background /= np.linalg.norm(background @ basis, axis=1)[:, None]
    scales = np.linalg.norm(background, axis=0)
    if not scales.all():
        return None  # A product of sparse fields is zero in every background row.
    powers = np.array([max(map(term.count, term), default=1) for term in terms])
    data = data[inliers] * weights[:, None]
    indices, coefficients = _eliminate_terms(data / scales, background / scales, powers)
    polynomial = {
        terms[index]: float(coefficient / scales[index])
        for index, coefficient in zip(indices, coefficients, strict=True)
        if coefficient
    }
    return PolynomialFit(polynomial, inliers, weights)


def compute_eigenvalue(polynomial: Polynomial, columns: NumericColumns) -> float:
    """Return λ: the mean square of `polynomial`, over its exact value for independent columns."""
    terms = list(polynomial)
    coefficients = np.array(list(polynomial.values()))

    @cache
    def compute_moment(name: str, power: int) -> float:
        return float(np.mean(columns[name] ** power))

    def compute_independent_mean(term: Monomial) -> float:
        return prod(compute_moment(name, term.count(name)) for name in sorted({*term}))

    def compute_mean_square(sample: NumericColumns) -> float:
        return float(np.mean((build_design_matrix(terms, sample) @ coefficients) ** 2))

    moments = np.array([[compute_independent_mean(a + b) for a in terms] for b in terms])
    background = float(coefficients @ moments @ coefficients)
    # With a large offset, as in timestamps, the moments cancel catastrophically: use a shuffle.
    if not background > 1e-9 * np.abs(coefficients) @ np.abs(moments) @ np.abs(coefficients):
        background = compute_mean_square(shuffle_columns(columns))
    return compute_mean_square(columns) / max(background, 1e-300)


def _eliminate_terms(
    data: FloatArray, background: FloatArray, powers: IntArray
) -> tuple[list[int], FloatArray]:
    """Eliminate terms backward: the highest of `powers` first, then the smallest growth of λ.

    Returns the remaining column indices and their coefficients.
    """
    data = _compute_r_factor(data, ridge=0)
    background = _compute_r_factor(background)

    def solve_subsets(subsets: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return λ and the coefficients for each row of term indices in `subsets`."""
        bases = np.linalg.inv(np.linalg.qr(background[:, subsets].swapaxes(0, 1), "r"))
        _, singular_values, vectors = np.linalg.svd(data[:, subsets].swapaxes(0, 1) @ bases, False)
        return singular_values[:, -1] ** 2, np.einsum("cij,cj->ci", bases, vectors[:, -1])

    remaining = np.arange(len(powers))
    [min_eigenvalue], [coefficients] = solve_subsets(remaining[None])
    while len(remaining) > 2:
        subsets = np.array([remaining[remaining != term] for term in remaining])
        eigenvalues, solutions = solve_subsets(subsets)
        is_required = eigenvalues > MAX_EIGENVALUE_GROWTH * min_eigenvalue + 1e-22
        if is_required.all():
            break
        best = np.lexsort((eigenvalues, -powers[remaining], is_required))[0]
        remaining, coefficients = subsets[best], solutions[best]
    return remaining.tolist(), coefficients


def _compute_geometric_means(matrix: FloatArray) -> FloatArray:
    """Return, per column, the geometric mean of the nonzero magnitudes."""
    logs = np.log(np.abs(matrix), out=np.zeros_like(matrix), where=matrix != 0)
    means: FloatArray = np.exp(logs.sum(axis=0) / np.maximum(np.count_nonzero(matrix, axis=0), 1))
    return means


def _compute_r_factor(matrix: FloatArray, ridge: float = RIDGE) -> FloatArray:
    """Return R of the QR decomposition, which unlike S does not square the condition number."""
    return np.asarray(np.linalg.qr(np.vstack([matrix, ridge * np.eye(matrix.shape[1])]), "r"))


def _normalize_rows(matrix: FloatArray) -> FloatArray:
    norms: FloatArray = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return matrix / norms[:, None]


@lru_cache(64)
def _get_permutation(length: int, seed: int) -> IntArray:
    return np.random.RandomState(seed).permutation(length)
