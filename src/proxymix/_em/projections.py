"""Projection pursuit: directions in which whitened points are least Gaussian.

Whitened points `z` have shape (d, n), and projections of them (p, n).
"""

import numpy as np
from scipy.special import ndtr, xlogy

from proxymix._numerics import linalg
from proxymix._utils.types import Floats

MAX_NORMAL_SCORE = 5.0
"""A radius with a larger normal score, of probability 3e-7, is an outlier."""

# All empirical; check changes with `benchmarks.samples`.
_N_BINS, _BIN_WIDTH = 14, 0.6
_CURVATURE_ITER, _ICA_ITER, _POWER_ITER, _PCA_ITER = 4, 6, 4, 4
_ICA_LOW_KURTOSIS_AXES, _ICA_HIGH_KURTOSIS_AXES = 9, 3

_BIN_EDGES = np.r_[-np.inf, _BIN_WIDTH * (np.arange(1, _N_BINS) - _N_BINS / 2), np.inf]
_BIN_PROBABILITIES = np.diff(ndtr(_BIN_EDGES))
# Coefficients of the approximation of negentropy by Hyvärinen (1998).
_ODD_COEFFICIENT, _EVEN_COEFFICIENT = 36 / (8 * 3**0.5 - 9), 24 / (16 * 3**0.5 - 27)
_MIN_EXPONENT = -50.0  # Avoids subnormal numbers, which are slow.


def project_by_moments(z: Floats, weights: Floats, factor: Floats) -> Floats:
    """Return projections of `z` that are standard normal if `z` is.

    They are along the major axis of the covariance `factor`, the skewness, and the axes of minimum
    and maximum kurtosis. The last is the normal score of the radius, corrected for the smaller
    spread of points that were whitened by their own covariance.
    """
    dim, squares = len(z), np.einsum("dn,dn->n", z, z)
    radial = _score_radii(squares, dim) / max(1 - dim / weights.sum(), 0.25) ** 0.5
    if dim == 1:
        return np.vstack([z, radial])
    weighted = z * (weights * squares)
    principal, kurtosis = np.linalg.eigh([factor.T @ factor, weighted @ z.T])[1]
    skewness = weighted.sum(axis=1)
    skewness /= np.sqrt(skewness @ skewness) or 1.0
    axes = np.array([principal[:, -1], skewness, kurtosis[:, 0], kurtosis[:, -1]])
    return np.vstack([axes @ z, radial])


def project_by_variances(z: Floats, weights: Floats) -> Floats:
    """Return projections like `project_by_moments` in O(n d), for `z` scaled column by column.

    They are along the major axis, which shows correlations, the skewness, and the coordinates of
    minimum and maximum kurtosis. The first two are divided by the largest standard deviation that
    chance gives an axis, 1 + √(d / n) (Marchenko and Pastur, 1967), if they reach it.
    """
    dim, n, squares = len(z), weights.sum(), np.square(z)
    radii, kurtoses = squares.sum(axis=0), np.square(squares, out=squares) @ weights
    skewness = z @ (weights * radii)
    skewed = skewness @ z / (np.sqrt(skewness @ skewness) or 1.0)
    linear = np.array([project_on_major_axis(z, weights), skewed])
    linear /= np.sqrt(np.square(linear) @ weights / n).clip(1.0, 1 + (dim / n) ** 0.5)[:, None]
    return np.vstack([linear, z[[kurtoses.argmin(), kurtoses.argmax()]], _score_radii(radii, dim)])


def project_on_major_axis(z: Floats, weights: Floats) -> Floats:
    """Return the projection (n,) of centred points on their major axis, by the power method."""
    projection = np.cos(np.arange(len(z))) @ z  # Any start that favours no axis will do.
    for _ in range(_POWER_ITER):
        axis = z @ (weights * projection)
        projection = axis @ z / (np.sqrt(axis @ axis) or 1.0)
    return np.asarray(projection)


def project_by_pca(x: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return the coordinates (n, count) of points `x` (n, d) on about their `count` major axes.

    This is randomized subspace iteration (Halko and others, 2011).
    """
    offsets, axes = x - x.mean(axis=0), rng.standard_normal((x.shape[1], count))
    for _ in range(_PCA_ITER):
        axes = np.linalg.qr(offsets.T @ (offsets @ axes))[0]
    return np.asarray(offsets @ axes)


def _score_radii(squares: Floats, dim: int) -> Floats:
    """Return the normal scores of χ² variates (Wilson and Hilferty, 1931)."""
    roots = np.exp(np.log(squares / dim + linalg.TINY).astype(np.float32) / 3)  # cbrt is slower.
    return np.asarray((roots - 1 + 2 / (9 * dim)) * (4.5 * dim) ** 0.5, float)


def score_non_normality(projections: Floats, weights: Floats, dim: int) -> Floats:
    """Return the log-likelihood (p,) that a histogram gains over N(0, 1) in each projection.

    `projections` come from `project_by_moments`. The scores are corrected, by empirical formulas,
    for the choice of the kurtosis axes and for the approximate normality of the radius.
    """
    bins = np.clip(projections / _BIN_WIDTH + _N_BINS / 2, 0, _N_BINS - 1).astype(np.intp)
    counts, n = np.array([np.bincount(row, weights, _N_BINS) for row in bins]), weights.sum()
    scores: Floats = xlogy(counts, counts / (n * _BIN_PROBABILITIES)).sum(axis=1)
    scores[2:-1] -= 1.5 * dim**0.5 + dim / 5
    scores[-1] -= 0.03 * n / dim**2
    scores[-1] += weights @ (projections[-1] - MAX_NORMAL_SCORE).clip(min=0.0) ** 2
    return scores


def project_by_curvature(z: Floats, weights: Floats, skewed: Floats) -> Floats:
    """Return two projections of `z` whose squares best predict the other coordinates.

    This is a shifted power method on the third moments, with empirical shifts. It starts from the
    axes whose squares best predict the projection `skewed` (n,).
    """
    weighted = z * weights
    axes = np.linalg.eigh((weighted * skewed) @ z.T)[1][:, -2:]
    for _ in range(_CURVATURE_ITER):
        projections = axes.T @ z
        effects = weighted @ np.square(projections).T
        effects -= 0.7 * axes * (effects * axes).sum(axis=0)
        gradients = weighted @ (projections * (effects.T @ z)).T
        axes = gradients + 0.5 * axes * np.square(effects).sum(axis=0)
        axes /= np.sqrt(np.square(axes).sum(axis=0) + linalg.TINY)  # The squares may underflow.
    return np.asarray(axes.T @ z)


def project_by_ica(z: Floats, weights: Floats) -> Floats:
    """Return up to 12 independent components of `z`, each multiplied by its negentropy.

    This is symmetric FastICA (Hyvärinen, 1999), started from the axes of extreme kurtosis.
    `weights` (n,) sum to 1. Gaussian directions get a scale near 0, so clusters dominate distances.
    """
    weighted = z * weights
    axes = np.linalg.eigh((weighted * np.einsum("dn,dn->n", z, z)) @ z.T)[1]
    axes = np.delete(axes, slice(_ICA_LOW_KURTOSIS_AXES, -_ICA_HIGH_KURTOSIS_AXES), axis=1)
    for _ in range(_ICA_ITER):
        u = axes.T @ z
        kernel = np.exp((-0.5 * u * u).clip(min=_MIN_EXPONENT))
        odd, even = (u * kernel) @ weights, kernel @ weights - 0.5**0.5
        a, b = _ODD_COEFFICIENT * odd[:, None], _EVEN_COEFFICIENT * even[:, None]
        slope = a * u + b
        first_derivative = kernel * (a - slope * u)
        second_derivative = -u * first_derivative - kernel * (a * u + slope)
        updated = weighted @ first_derivative.T - axes * (second_derivative @ weights)
        left, _, right = np.linalg.svd(updated, full_matrices=False)
        axes = left @ right
    negentropies = _ODD_COEFFICIENT * odd**2 + _EVEN_COEFFICIENT * even**2
    return np.asarray((axes * negentropies).T @ z)
