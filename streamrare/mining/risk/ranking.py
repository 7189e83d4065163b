"""Fit linear scores with a pairwise ranking loss, and compute their ROC curve."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from streamrare.common.arrays import BoolArray, FloatArray, IntArray

MIN_GRID_STEP = 0.02
"""Scores are binned on a grid, so that the loss over all pairs takes time linear in the rows."""
MAX_GRID_POINTS = 4000


class RocCurve(NamedTuple):
    """Per distinct score, in descending order: the counts of events at or above it."""

    thresholds: FloatArray
    true_positives: IntArray
    false_positives: IntArray

    @property
    def auc(self) -> float:
        """The fraction of (positive, negative) pairs that are ranked correctly; ties count half."""
        area = np.trapezoid(np.append(0, self.true_positives), np.append(0, self.false_positives))
        return float(area / self.true_positives[-1] / self.false_positives[-1])


def compute_roc_curve(scores: FloatArray, labels: BoolArray) -> RocCurve:
    """Return the ROC curve of `scores`. `labels` is True for positives."""
    distinct, ranks = np.unique(-scores, return_inverse=True)
    counts = (np.bincount(ranks[mask], minlength=len(distinct)) for mask in (labels, ~labels))
    return RocCurve(-distinct, *map(np.cumsum, counts))


def fit_ranking_weights(
    matrix: Any, labels: BoolArray, penalty: float, initial_weights: FloatArray | None = None
) -> FloatArray:
    """Return the weights w that minimize the pairwise loss plus `penalty` × |w|² / 2.

    `matrix` is sparse, with shape (events, features).
    """
    # Diagonal preconditioning: the loss has little curvature along the weights of rare features.
    frequencies = sum(np.asarray(matrix[mask].mean(axis=0)).ravel() for mask in (labels, ~labels))
    scales = 1 / np.sqrt(frequencies / 10 + penalty)

    def evaluate_objective(point: FloatArray) -> tuple[float, FloatArray]:
        weights = point * scales
        loss, score_gradient = compute_pairwise_loss(matrix @ weights, labels)
        gradient = matrix.T @ score_gradient + penalty * weights
        return loss + penalty * float(weights @ weights) / 2, gradient * scales

    start = np.zeros(matrix.shape[1]) if initial_weights is None else initial_weights / scales
    options = {"maxiter": 300, "ftol": 1e-8, "gtol": 1e-6}
    result = minimize(evaluate_objective, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(result.x * scales)


def compute_pairwise_loss(scores: FloatArray, labels: BoolArray) -> tuple[float, FloatArray]:
    """Return the mean of log(1 + exp(negative − positive)) over all pairs, and its gradient."""
    step = max(MIN_GRID_STEP, float(np.ptp(scores)) / MAX_GRID_POINTS)
    positions = (scores - scores.min()) / step
    grid_size = int(positions.max()) + 2
    bins = positions.astype(np.int64)
    fractions = positions - bins

    def build_histogram(mask: BoolArray) -> FloatArray:
        """Split each score linearly between its two adjacent grid points, and normalize."""
        lower = np.bincount(bins[mask], 1 - fractions[mask], grid_size)
        upper = np.bincount(bins[mask] + 1, fractions[mask], grid_size)
        return np.asarray((lower + upper) / mask.sum())

    positives, negatives = build_histogram(labels), build_histogram(~labels)
    margins = np.arange(1 - grid_size, grid_size) * step
    loss = positives @ np.convolve(np.logaddexp(0, -margins), negatives, "valid")
    grid = np.arange(grid_size)
    gradient = np.empty(len(scores))
    for mask, grid_gradient in (
        (labels, -np.convolve(expit(-margins), negatives, "valid")),
        (~labels, np.convolve(expit(margins), positives, "valid")),
    ):
        gradient[mask] = np.interp(positions[mask], grid, grid_gradient) / mask.sum()
    return float(loss), gradient
