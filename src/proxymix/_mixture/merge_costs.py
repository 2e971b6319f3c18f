"""The cost of replacing two components by one with the same weight, mean and covariance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from proxymix._numerics import linalg
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._utils.types import Floats

MIN_LOG_WEIGHT = -1e300
"""Replaces −∞, so that the difference of two log weights is never NaN."""

# Vectorised elimination beats LAPACK up to this dimension, from this many matrices. Empirical.
_MAX_ELIMINATION_DIM, _MIN_ELIMINATION_COUNT = 6, 64


class Moments(NamedTuple):
    """Weights (...), means (d, ...), covariances (d, d, ...) and their log determinants (...).

    The coordinates come first, so that NumPy's inner loops run over the many components.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    log_dets: Floats

    def take(self, *index: Any) -> Moments:
        """Return the components at `index`."""
        key = ..., *index
        return Moments(
            self.weights[key], self.means[key], self.covariances[key], self.log_dets[key]
        )


type Cost = Callable[[Moments, Moments], Floats]


def merge_moments(a: Moments, b: Moments) -> Moments:
    """Return mean μₐ + βδ and covariance αSₐ + βS_b + αβ δδᵀ, where δ = μ_b − μₐ, α + β = 1."""
    weights = a.weights + b.weights
    alpha, beta = a.weights / weights, b.weights / weights
    differences = b.means - a.means
    shifts = beta * differences
    covariances = shifts[:, None] * differences
    covariances += a.covariances
    covariances *= alpha
    covariances += beta * b.covariances
    return Moments(weights, a.means + shifts, covariances, compute_log_dets(covariances))


def compute_runnalls_cost(a: Moments, b: Moments) -> Floats:
    """Return ½ (w log|S| − wₐ log|Sₐ| − w_b log|S_b|), a bound on a merge's KL divergence."""
    log_dets = merge_moments(a, b).log_dets
    return (a.weights * (log_dets - a.log_dets) + b.weights * (log_dets - b.log_dets)) / 2


def compute_cauchy_schwarz_cost(a: Moments, b: Moments) -> Floats:
    """Return the pair's weight times the Cauchy-Schwarz divergence of the pair from its merge."""
    merged = merge_moments(a, b)
    log_a, log_b = np.log(a.weights / merged.weights), np.log(b.weights / merged.weights)
    overlap = _compute_log_overlap
    squares = np.logaddexp(2 * log_a + overlap(a, a), 2 * log_b + overlap(b, b))
    pair = np.logaddexp(squares, np.log(2) + log_a + log_b + overlap(a, b))
    cross = np.logaddexp(log_a + overlap(a, merged), log_b + overlap(b, merged))
    divergences: Floats = (pair + overlap(merged, merged)) / 2 - cross
    return merged.weights * divergences


COSTS: dict[str, Cost] = {
    "kl": compute_runnalls_cost,
    "cauchy_schwarz": compute_cauchy_schwarz_cost,
}


def compute_log_dets(covariances: Floats) -> Floats:
    """Return the log determinants of matrices (d, d, ...), finite even if numerically singular."""
    dim = len(covariances)
    if dim > _MAX_ELIMINATION_DIM or covariances.size < _MIN_ELIMINATION_COUNT * dim**2:
        return 2 * linalg.log_det(linalg.jittered_cholesky(covariances.T)).T
    total = np.zeros(covariances.shape[2:])
    floors = [linalg.EPS * row[i] + linalg.TINY for i, row in enumerate(covariances)]
    for floor in floors:
        pivots, column = np.maximum(covariances[0, 0], floor), covariances[0, 1:]
        total += np.log(pivots)
        covariances = covariances[1:, 1:] - column[:, None] * (column / pivots)
    return total


def _compute_log_overlap(a: Moments, b: Moments) -> Floats:
    """Return log N(μₐ; μ_b, Sₐ + S_b)."""
    factors = linalg.jittered_cholesky((a.covariances + b.covariances).T)
    distances = linalg.squared_mahalanobis(factors, (b.means - a.means).T)
    return normal_logpdf(distances, linalg.log_det(factors), len(a.means)).T
