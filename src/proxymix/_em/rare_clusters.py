"""Components for clusters that are too rare to appear in a subsample of a large table.

The rows of such a cluster are outliers to the other components. A mixture is fitted to the
outliers alone, and joined to the fit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from proxymix._em.data import Dataset
from proxymix._em.merging import merge_best_pair
from proxymix._em.model_selection import (
    COLLAPSE_PENALTY,
    MAX_COMPONENTS,
    ROUGH_TOL,
    ModelSearch,
    select_component_count,
)
from proxymix._em.solver import EMResult
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats

_OUTLIER_MARGIN = math.log(100)  # About 1 Gaussian table in 100 has a row so far past the cutoff.
# All empirical; check changes with `benchmarks.samples`.
_MARGIN_PER_DIM = 0.15  # Errors in the covariances widen the tail of the log-density.
_MAX_RARE_WEIGHT = 0.005  # Relative to the largest weight.
_MAX_OUTLIER_ROWS, _MAX_INLIER_ROWS = 2000, 10_000


def propose_rare_components(
    search: ModelSearch, result: EMResult, size: int | None
) -> Components | None:
    """Return a start with components for the outliers of `result`, if that lowers the BIC.

    `result` is a fit to all of `search.data`. For a given `size`, other components are merged.
    """
    g, n = result.components, search.data.total_weight
    is_rare = g.weights < _MAX_RARE_WEIGHT * g.weights.max()
    common = g.take(np.flatnonzero(~is_rare))
    cutoff = _compute_outlier_cutoff(common, n)
    margin = _OUTLIER_MARGIN + _MARGIN_PER_DIM * g.dim
    if not is_rare.any() and result.min_log_density > cutoff - margin:
        return None
    data = search.sample_completion(result)
    log_densities = common.logpdf(data.x)
    is_outlier = log_densities < cutoff
    outliers = Dataset(np.asarray(data.x[is_outlier], float), data.counts[is_outlier])
    capacity = int(min(len(outliers), outliers.total_weight) / max(search.model.min_rows, 2))
    max_gain = outliers.counts @ (cutoff - log_densities[is_outlier])
    if not capacity and max_gain < COLLAPSE_PENALTY * n:
        return None
    sample = data.subsample(_MAX_INLIER_ROWS, search.rng)
    weights = sample.counts * (common.logpdf(sample.x) >= cutoff)
    inliers = Dataset(sample.x, weights * (n - outliers.total_weight) / weights.sum())
    outlier_search = replace(
        search, data=outliers.subsample(_MAX_OUTLIER_ROWS, search.rng), tol=ROUGH_TOL
    )

    def iter_candidates() -> Iterator[tuple[int, Components]]:
        yield 0, g
        # A rare component whose rows are mostly outliers may span several clusters: refit it.
        outlier_mass = normalize_log_weights(g.log_terms(outliers.x)) @ outliers.counts
        kept = g.take(np.flatnonzero(~is_rare | (outlier_mass < n * g.weights / 2)))
        max_count = size - 1 if size else MAX_COMPONENTS - kept.size
        for count in range(1, min(max_count, max(capacity, 1)) + 1):
            if size and kept.size + count > size:
                kept, _ = merge_best_pair(kept, inliers)
            if kept.size + count == (size or kept.size + count):
                rare = outlier_search.fit_size(count).components
                yield count, _join_mixtures(kept, rare, outliers.total_weight / n, search)

    def estimate_bic(candidate: Components) -> float:
        log_likelihood = sum(d.counts @ candidate.logpdf(d.x) for d in (inliers, outliers))
        return search.compute_robust_bic(EMResult(candidate, (float(log_likelihood),)))

    max_failures = 1 + int(is_rare.sum())  # A refit needs more components than it replaces.
    best, _ = select_component_count(iter_candidates(), estimate_bic, max_failures)
    return None if best is g else best


def _compute_outlier_cutoff(g: Components, n: float) -> float:
    """Return a log-density below which each component expects at most one of `n` rows."""
    tail_probabilities: Floats = np.minimum(1 / (n * g.weights), 1.0)
    return float((g.log_peaks - chdtri(g.dim, tail_probabilities) / 2).min())


def _join_mixtures(
    common: Components, rare: Components, rare_weight: float, search: ModelSearch
) -> Components:
    weights = np.r_[
        (1 - rare_weight) * common.weights / common.weights.sum(), rare_weight * rare.weights
    ]
    covariances = search.model.constrain(weights, np.r_[common.covariances, rare.covariances])
    factors = linalg.jittered_cholesky(covariances)
    return Components(weights, np.r_[common.means, rare.means], factors)
