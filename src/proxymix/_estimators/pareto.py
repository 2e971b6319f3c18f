"""Diagnostics of the upper tail of importance weights."""

import math
import sys

import numpy as np

from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats

MIN_TAIL_SIZE = 5  # Vehtari et al. (2024), as are the next two
PRIOR_K, PRIOR_SAMPLE_SIZE = 0.5, 10
TIE_TOLERANCE = 1e-10  # log weights this close differ by rounding only
MAX_PARETO_K = 0.5  # above it, the variance is infinite
HILL_SAMPLE_SIZE = 10  # empirical
MIN_INFLUENTIAL_WEIGHT = 0.002  # empirical; a fraction of the sum


def pareto_k(log_weights: Floats) -> float:
    """Return the shape k of a generalised Pareto distribution fitted to the largest weights.

    Moments of order 1/k and above are infinite. The tail size and the prior on k follow Vehtari et
    al. (2024). The result is −inf if fewer than `MIN_TAIL_SIZE` weights exceed the threshold.
    """
    log_weights = log_weights[log_weights > -np.inf]
    tail_size = math.ceil(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    if tail_size < MIN_TAIL_SIZE:
        return -np.inf
    log_tail = np.sort(np.partition(log_weights, -tail_size - 1)[-tail_size - 1 :])
    log_ratios = (log_tail - log_tail[-1]).clip(min=math.log(sys.float_info.min) / 2)
    weights = np.exp(log_ratios)
    excesses = (weights - weights[0])[log_tail - log_tail[0] > TIE_TOLERANCE]
    if (n := len(excesses)) < MIN_TAIL_SIZE:
        return -np.inf
    k = _fit_pareto_shape(excesses.clip(min=math.sqrt(sys.float_info.min)))
    return (n * k + PRIOR_SAMPLE_SIZE * PRIOR_K) / (n + PRIOR_SAMPLE_SIZE)


def has_infinite_variance(k: float, weights: Floats) -> bool:
    """Return True if the Pareto shape `k` and the Hill (1975) estimate both exceed 0.5.

    `k` is independent of the tail's scale, so it can be large for nearly equal weights; the Hill
    estimate is not. `weights` has shape (n,) and sums to 1. The result is False if their maximum
    is below `MIN_INFLUENTIAL_WEIGHT`.
    """
    if k <= MAX_PARETO_K or weights.max() < MIN_INFLUENTIAL_WEIGHT:
        return False
    largest = np.partition(weights, -HILL_SAMPLE_SIZE - 1)[-HILL_SAMPLE_SIZE - 1 :]
    log_largest = np.log(largest.clip(min=sys.float_info.min))
    return bool(log_largest[1:].mean() - log_largest[0] > MAX_PARETO_K)


def _fit_pareto_shape(excesses: Floats) -> float:
    """Return k from sorted `excesses`, by Zhang and Stephens' (2009) mean of θ = −k/σ on a grid."""
    n = len(excesses)
    grid_size = 30 + int(np.sqrt(n))
    quartile = excesses[int(n / 4 + 0.5) - 1]
    offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    theta = 1 / excesses[-1] + offsets / (3 * quartile)
    theta = theta[theta != 0]
    shapes = np.log1p(-theta[:, None] * excesses).mean(axis=1)
    log_profile = n * (np.log(-theta / shapes) - shapes - 1)
    return float(np.log1p(-(normalize_log_weights(log_profile) @ theta) * excesses).mean())
