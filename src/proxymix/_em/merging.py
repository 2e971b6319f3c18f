"""Merging of the two components whose merger loses the least likelihood."""

from itertools import batched

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.splitting import replace_components
from proxymix._mixture.merge_costs import Moments, compute_runnalls_cost, merge_moments
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Ints

_MAX_LOG_RATIO = 60.0  # Keeps ratios of densities clear of overflow and underflow in float32.
_BLOCK_ROWS, _MAX_PAIR_FLOATS = 4096, 2**18  # The arrays of one block fit in the cache.


def merge_best_pair(
    g: Components, data: Dataset, first: Ints | None = None
) -> tuple[Components, float]:
    """Return `g` with one pair merged, and the log-likelihood that `data` loses.

    Each component in `first`, by default all, is tried with its nearest by Runnalls's (2007) cost.
    """
    first = np.arange(g.size) if first is None else first
    second, merged = _merge_with_nearest(g, first)
    losses = np.zeros(len(first))
    for start in range(0, len(data), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        losses -= _compute_log_ratios(g, first, second, merged, data.x[rows]) @ data.counts[rows]
    best = np.argmin(losses, keepdims=True)
    pair = np.r_[first[best], second[best]]
    return replace_components(g, pair, merged.take(best)), float(losses.min())


def _compute_log_ratios(
    g: Components, first: Ints, second: Ints, merged: Components, x: Floats
) -> Floats:
    """Return the change of log g at `x` (n, d) if a pair is replaced by its merger, (pairs, n)."""
    log_terms = g.log_terms(x)
    log_terms = np.concatenate([log_terms, merged.log_terms(x)]) - log_terms.max(axis=0)
    terms = np.exp(log_terms.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO, out=log_terms), dtype=np.float32)
    is_kept = np.ones((len(first) + 1, g.size), np.float32)
    is_kept[np.arange(len(first)), [first, second]] = 0.0
    sums = is_kept @ terms[: g.size]
    return np.asarray(np.log((sums[:-1] + terms[g.size :]) / sums[-1]))


def _merge_with_nearest(g: Components, first: Ints) -> tuple[Ints, Components]:
    """Return the nearest component to each in `first`, and the merger of each pair."""
    weights = np.maximum(g.weights, linalg.TINY)
    if g.is_packed:  # Each column is a separate mixture in one dimension.
        variances = g.variances.T
        moments = Moments(weights[None], g.means.T[None], variances[None, None], np.log(variances))
    else:
        moments = Moments(weights, g.means.T, g.covariances.T, 2 * g.log_dets)
    chunks = batched(first.tolist(), 1 + _MAX_PAIR_FLOATS // g.factors.size, strict=False)
    others = moments.take(None, slice(None))
    costs = np.concatenate(
        [compute_runnalls_cost(moments.take(list(chunk), None), others) for chunk in chunks],
        axis=-2,
    )
    costs = costs.reshape(-1, len(first), g.size).sum(axis=0)
    costs[np.arange(len(first)), first] = np.inf
    second = costs.argmin(axis=1)
    pairs = merge_moments(moments.take(first), moments.take(second))
    factors = linalg.jittered_cholesky(pairs.covariances.T.reshape(-1, *g.factors.shape[1:]))
    return second, Components(pairs.weights.ravel(), pairs.means.T.reshape(-1, g.dim), factors)
