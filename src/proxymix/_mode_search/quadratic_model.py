"""A Bayesian regression of log f on a quadratic, from scattered points around the highest one.

The coordinates z are whitened by the previous estimate of the curvature, so the prior is centred on
the identity. That determines the model from fewer points than it has coefficients, as the least
change in the Frobenius norm does in NEWUOA (Powell 2006).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from proxymix._utils.types import Floats, Ints

# All empirical; check changes with benchmarks/budget.py.
POINTS_PER_COEFFICIENT, EXTRA_POINT_COUNT = 2.1, 4  # only the nearest points are used
MIN_RADIUS, MIN_REMAINDER = 1e-6, 1e-4
# Prior standard deviations: of the gradient per unit of radius, and of the overall curvature.
GRADIENT_SD, TRACE_SD = 30.0, 1.5
# The remainders of points at similar directions and log radii are correlated.
CORRELATION_LENGTH, INDEPENDENT_VARIANCE = 0.8, 0.025
# log10 of the remainder relative to the quadratic term at the median radius, and its prior:
LOG_ROUGHNESS_GRID, TYPICAL_LOG_ROUGHNESS, ROUGHNESS_PENALTY = np.linspace(-8, 2, 41), -1.2, 0.5
SELECTION_NOISE = 0.05  # of a candidate's variance


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """log f(z) − log f(0) = gradient·z − z·curvature·z / 2, with a remainder of roughness |z|³.

    Attributes:
        covariance: That of the coefficients of `compute_features`, of which the gradient's are
            first.
    """

    gradient: Floats
    curvature: Floats
    covariance: Floats
    roughness: float

    @property
    def curvature_variance(self) -> float:
        """The expected squared error of the curvature along one direction."""
        dim = len(self.gradient)
        return float(self.covariance.diagonal()[dim:].sum() / dim)

    def select_informative(self, z: Floats, origin: Floats, count: int) -> Ints:
        """Return rows of z (n, dim), each in turn the least known relative to `origin`."""
        features = compute_features(z) - compute_features(origin[None])
        covariance, rows = features @ self.covariance @ features.T, []
        for _ in range(count):
            rows.append(row := covariance.diagonal().argmax())
            variance = (1 + SELECTION_NOISE) * covariance[row, row]
            covariance = covariance - np.outer(covariance[row], covariance[row] / variance)
        return np.unique(rows)


def compute_features(z: Floats) -> Floats:
    """Return the linear and quadratic terms. The latter's coefficients have the Frobenius norm."""
    i, j = np.triu_indices(z.shape[1])
    return np.hstack([z, z[:, i] * z[:, j] * np.where(i == j, -0.5, -(0.5**0.5))])


def to_curvature(coefficients: Floats, dim: int) -> Floats:
    """Return −∇², (dim, dim), of the function with these `coefficients` of `compute_features`."""
    (i, j), curvature = np.triu_indices(dim), np.zeros((dim, dim))
    curvature[i, j] = curvature[j, i] = coefficients[dim:] * np.where(i == j, 1, 0.5**0.5)
    return curvature


def fit_quadratic(z: Floats, differences: Floats, curvature_sd: float) -> QuadraticModel:
    """Return the posterior of the model, at the roughness that the points make most probable.

    Args:
        z: (n, dim), of which at least one must have a finite difference and a nonzero radius.
        differences: (n,), log f(z) − log f(0).
        curvature_sd: The prior standard deviation of an entry of the curvature.
    """
    dim, radii = z.shape[1], np.linalg.norm(z, axis=1)
    i, j = np.triu_indices(dim)
    rows = np.flatnonzero((radii > MIN_RADIUS) & np.isfinite(differences))
    n_points = int(POINTS_PER_COEFFICIENT * (dim + len(i))) + EXTRA_POINT_COUNT
    rows = rows[np.argsort(radii[rows])[:n_points]]
    z, differences, radii = z[rows], differences[rows], radii[rows]
    radius, is_diagonal = np.median(radii), np.concatenate([np.zeros(dim), i == j])
    prior_sds = np.repeat([GRADIENT_SD * (radius + 1), curvature_sd], [dim, len(i)])
    prior_factor = np.diag(prior_sds) + TRACE_SD * np.outer(is_diagonal, is_diagonal) / dim**0.5
    table = np.column_stack([compute_features(z) @ prior_factor, differences + radii**2 / 2])
    table = _whiten_remainders(table, z, radii, differences)

    left, singular_values, right = np.linalg.svd(table[:, :-1], full_matrices=False)
    projections = left.T @ table[:, -1]
    unexplained = np.square(table[:, -1] - left @ projections).sum()
    noises = (10**LOG_ROUGHNESS_GRID / radius) ** 2
    variances = singular_values**2 + noises[:, None]
    deviances = (np.log(variances) + projections**2 / variances).sum(axis=1)
    deviances += (len(z) - len(projections)) * np.log(noises) + unexplained / noises
    deviances += ROUGHNESS_PENALTY * np.abs(LOG_ROUGHNESS_GRID - TYPICAL_LOG_ROUGHNESS)
    best = deviances.argmin()

    gains = prior_factor @ right.T * singular_values
    coefficients = gains @ (projections / variances[best])
    covariance = prior_factor @ prior_factor - gains / variances[best] @ gains.T
    curvature = np.eye(dim) + to_curvature(coefficients, dim)
    return QuadraticModel(coefficients[:dim], curvature, covariance, noises[best] ** 0.5)


def _whiten_remainders(table: Floats, z: Floats, radii: Floats, differences: Floats) -> Floats:
    """Return the rows of `table`, transformed to have independent and equal remainders."""
    sizes = radii * np.maximum(radii**2, -differences) + MIN_REMAINDER
    positions = np.column_stack([z / radii[:, None], np.log(radii)]) / CORRELATION_LENGTH
    correlations = np.exp(-cdist(positions, positions, "sqeuclidean") / 2)
    factor = np.linalg.cholesky(correlations + INDEPENDENT_VARIANCE * np.eye(len(z)))
    whitened: Floats = solve_triangular(factor, table / sizes[:, None], lower=True)
    return whitened
