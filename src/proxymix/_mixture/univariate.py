"""Tail probabilities and quantiles of a mixture in one dimension."""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from proxymix._numerics.components import Components
from proxymix._utils.types import Floats

# Of the smallest standard deviation. A Newton step of this length leaves about its square.
_RELATIVE_TOLERANCE = 1e-8


def compute_cdf(g: Components, x: Floats) -> Floats:
    """Return Σ w Φ((x − μ) / σ)."""
    total = np.zeros(x.shape)
    with np.errstate(over="ignore"):
        for weight, mean, sd in zip(g.weights, g.means.flat, g.factors.flat, strict=True):
            total += weight * ndtr((x - mean) / sd)
    return np.minimum(total, 1.0)


def compute_sf(g: Components, x: Floats) -> Floats:
    """Return the upper tail directly, as 1 − cdf loses all its digits far from the mean."""
    return compute_cdf(Components(g.weights, -g.means, g.factors), -x)


def find_quantiles(log_weights: Floats, means: Floats, sds: Floats, q: Floats) -> Floats:
    """Return the quantiles (...) at levels `q` (...) of mixtures given by arrays (k, ...).

    The arguments broadcast. Each root is found from its nearer tail.
    """
    parts = np.broadcast_arrays(log_weights, means, sds, ndtri(q))
    log_weights, means, sds, scores = (part.reshape(len(part), -1) for part in parts)
    return invert_normal_scores(log_weights, means, sds, scores[0]).reshape(parts[0].shape[1:])


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def invert_normal_scores(log_weights: Floats, means: Floats, sds: Floats, scores: Floats) -> Floats:
    """Solve Φ⁻¹(F(x)) = `scores` (n,) for mixtures given by arrays (k, n).

    The left side is linear for one component, so Newton's method converges in a few steps. It is
    safeguarded by bisection between the components' own quantiles. SciPy's vectorised root finder
    takes 20 times as long for one root.
    """
    signs = np.where(scores > 0, -1.0, 1.0)
    means, scores = signs * means, signs * scores
    quantiles = means + sds * scores
    low, high = quantiles.min(axis=0), quantiles.max(axis=0)
    x = np.vecdot(np.exp(log_weights), quantiles, axis=0).clip(low, high)
    roots, index = np.empty_like(x), np.arange(len(x))
    log_peaks, tolerance = log_weights - np.log(sds), _RELATIVE_TOLERANCE * sds.min(axis=0)
    last_step = 2 * (high - low)
    while len(index):
        deviates = (x - means) / sds
        actual = ndtri_exp(np.minimum(np.logaddexp.reduce(log_weights + log_ndtr(deviates)), 0.0))
        slopes = np.exp(log_peaks + (actual**2 - deviates**2) / 2).sum(axis=0)
        is_below = actual < scores
        low, high = np.where(is_below, x, low), np.where(is_below, high, x)
        newton, midpoint = x + (scores - actual) / slopes, (low + high) / 2
        is_safe = (newton >= low) & (newton <= high) & (np.abs(newton - x) < last_step / 2)
        previous, x = x, np.where(is_safe, newton, midpoint)
        last_step = np.abs(x - previous)
        roots[index] = x
        is_active = last_step > np.where(is_safe, tolerance, _RELATIVE_TOLERANCE * tolerance)
        if not is_active.all():
            state = index, x, low, high, last_step, tolerance, scores
            index, x, low, high, last_step, tolerance, scores = (a[is_active] for a in state)
            parts = log_weights, log_peaks, means, sds
            log_weights, log_peaks, means, sds = (a[:, is_active] for a in parts)
    return np.asarray(signs * roots)
