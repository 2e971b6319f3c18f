"""Weighted means and covariances, centred before anything is squared."""

import numpy as np

from proxymix._utils.types import Floats


def weighted_mean(x: Floats, weights: Floats | None = None) -> Floats:
    """Return the mean (d,) of the rows of `x` (n, d). `weights` (n,) need not sum to one."""
    normalized = _normalize_weights(len(x), weights)
    first_pass = normalized @ x
    mean: Floats = first_pass + normalized @ (x - first_pass)
    return mean


def weighted_moments(x: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the mean (d,) and covariance (d, d) of the rows, dividing by the total weight."""
    mean = weighted_mean(x, weights)
    offsets = x - mean
    covariance = (offsets.T * _normalize_weights(len(x), weights)) @ offsets
    return mean, (covariance + covariance.T) / 2


def _normalize_weights(n: int, weights: Floats | None) -> Floats:
    return np.full(n, 1 / n) if weights is None else weights / weights.sum()
