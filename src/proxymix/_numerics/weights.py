"""Sums, normalisation and effective sample size of weights."""

import numpy as np

from proxymix._utils.types import Floats, Ints


def logsumexp(a: Floats) -> Floats:
    """Return log Σ exp(a) over the first axis; many times faster than SciPy's on small arrays."""
    maxima = np.max(a, axis=0, initial=np.finfo(float).min)
    with np.errstate(divide="ignore", over="ignore"):
        total: Floats = np.log(np.exp(a - maxima).sum(axis=0)) + maxima
    return total


def normalize_log_weights(log_weights: Floats) -> Floats:
    """Return exp(`log_weights`), scaled to sum to one over the first axis."""
    weights: Floats = np.exp(log_weights - log_weights.max(axis=0))
    weights /= weights.sum(axis=0)
    return weights


def effective_sample_size(weights: Floats) -> float:
    """Return Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights))


def resample_systematic(weights: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Return `size` sorted row indices, each repeated in proportion to its normalised weight."""
    levels = (np.arange(size) + rng.random()) / max(size, 1)
    return np.searchsorted(np.cumsum(weights)[:-1], levels, side="right")
