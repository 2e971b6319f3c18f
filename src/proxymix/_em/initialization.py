"""Starts for EM, from k-means in coordinates that have no units."""

import math

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.model import CovarianceModel, pool_covariances
from proxymix._em.projections import project_by_ica, project_by_pca
from proxymix._numerics import linalg, quadratic
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Ints

# All empirical; check changes with `benchmarks.samples`.
_SCALE_QUANTILES = np.linspace(0.02, 0.98, 17)
_MAX_KMEANS_ITER, _MIN_PCA_DIM, _EXTRA_PCA_AXES = 8, 40, 2
_KMEANS_TOL = 0.01  # The fraction of labels that change in an iteration.
_MAX_AGREEMENT = 0.85  # Partitions that agree on more of the rows are duplicates.
_MIN_VARIANCE_FRACTION = 1e-8  # Of the squared mean; a smaller one loses half its digits to it.


def standardize_columns(x: Floats) -> Floats:
    """Centre `x` (n, d), and divide each column by the range that its values occupy.

    The range excludes gaps and far tails. A standard deviation would shrink exactly those columns
    in which the clusters are far apart.
    """
    offsets = x - x[len(x) // 2]
    ordered = np.sort(offsets, axis=0)
    gaps = np.diff(ordered[(_SCALE_QUANTILES * len(x)).astype(np.intp)], axis=0)
    counts = (gaps > 0).sum(axis=0)
    mean_logs = np.log(np.where(gaps > 0, gaps, 1.0)).sum(axis=0) / np.maximum(counts, 1)
    ranges = ordered[-1] - ordered[0]
    scales = np.where(counts > 0, counts * np.exp(mean_logs), np.where(ranges > 0, ranges, np.inf))
    return np.asarray(offsets / scales)


def compute_component_moments(
    x: Floats, responsibilities: Floats, is_packed: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Return the masses (k,), means and covariances of `x` (n, d) for `responsibilities` (k, n)."""
    mass, offsets = np.maximum(responsibilities.sum(axis=1), linalg.TINY), x - x[0]
    fractions = responsibilities / mass[:, None]
    shifts = fractions @ offsets
    if not is_packed:
        return mass, x[0] + shifts, quadratic.compute_moments(shifts, offsets, fractions)[2]
    variances = fractions @ np.square(offsets) - np.square(shifts)
    for k in np.flatnonzero((variances < _MIN_VARIANCE_FRACTION * np.square(shifts)).any(axis=1)):
        rows = np.flatnonzero(fractions[k])
        variances[k] = fractions[k, rows] @ np.square(offsets[rows] - shifts[k])
    return mass, x[0] + shifts, variances[:, None]


def init_from_responsibilities(
    x: Floats, responsibilities: Floats, model: CovarianceModel
) -> list[Components]:
    """Return a mixture for each of s sets of weighted `responsibilities` (s, k, n).

    Each component gets one pseudo-row of the pooled covariance, so that none starts collapsed.
    Its diagonal alone would blur clusters that are narrow along an oblique direction.
    """
    n_starts, size, n = responsibilities.shape
    moments = compute_component_moments(x, responsibilities.reshape(-1, n), model.is_diagonal)
    starts, ridge = [], model.ridge * linalg.get_identity(moments[2])
    for i in range(n_starts):
        mass, means, covariances = (moment[i * size : (i + 1) * size] for moment in moments)
        weights = mass / mass.sum()
        prior = pool_covariances(weights, covariances) / (1 + mass[:, None, None])
        covariances = model.constrain(weights, covariances + prior + ridge)
        starts.append(Components(weights, means, linalg.jittered_cholesky(covariances)))
    return starts


def init_from_labels(
    data: Dataset, labels: Ints, size: int, model: CovarianceModel
) -> list[Components]:
    """Return a mixture for each distinct partition in `labels` (s, n), the best first."""
    members = (labels[:, None, :] == np.arange(size)[:, None]).astype(float)
    flat = members.reshape(-1, len(data))
    overlaps = (flat @ flat.T).reshape(2 * members.shape[:2])
    agreements = overlaps.max(axis=3).sum(axis=1) / len(data)
    distinct = np.flatnonzero(~np.tril(agreements == 1, -1).any(axis=1))
    mixtures = init_from_responsibilities(data.x, members[distinct] * data.counts, model)
    starts = dict(zip(distinct, mixtures, strict=True))
    kept: list[np.intp] = []
    for i in sorted(starts, key=lambda i: score_start(starts[i]), reverse=True):
        if all(agreements[i, j] < _MAX_AGREEMENT for j in kept):
            kept.append(i)
    return [starts[i] for i in kept]


def score_start(start: Components) -> float:
    """Return the classification log-likelihood per row of a partition, up to a constant."""
    return float(start.weights @ start.log_peaks)


def run_kmeans(
    z: Floats, weights: Floats, size: int, n_starts: int, rng: np.random.Generator
) -> Ints:
    """Return labels (n_starts, n) from simultaneous runs of Lloyd's algorithm on `z` (n, d).

    SciPy's k-means takes no `weights` (n,).
    """
    homogeneous = np.vstack([z.T, np.ones(len(z))])
    centres = z[select_kmeans_plusplus(z, weights, size, n_starts, rng)]
    weighted, previous = (homogeneous * weights).T, np.zeros((n_starts, size, len(z)), dtype=bool)
    for _ in range(_MAX_KMEANS_ITER):
        planes = np.concatenate([centres, -0.5 * np.vecdot(centres, centres)[..., None]], axis=2)
        scores = (planes.reshape(n_starts * size, -1) @ homogeneous).reshape(previous.shape)
        members = scores == scores.max(axis=1, keepdims=True)
        if np.count_nonzero(members & ~previous) <= _KMEANS_TOL * n_starts * len(z):
            break
        sums = (members.reshape(n_starts * size, -1).astype(float) @ weighted).reshape(planes.shape)
        np.divide(sums[..., :-1], sums[..., -1:], out=centres, where=sums[..., -1:] > 0)
        previous = members
    return np.asarray(members.argmax(axis=1))


def select_kmeans_plusplus(
    z: Floats, weights: Floats, size: int, n_starts: int, rng: np.random.Generator
) -> Ints:
    """Select rows (n_starts, size) of `z` by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    n, n_trials, runs = len(z), 2 + int(math.log(size)), np.arange(n_starts)
    squares = np.vecdot(z, z)
    left, right = np.c_[-2 * z, squares, np.ones(n)], np.vstack([z.T, np.ones(n), squares])
    selected, nearest = np.empty((n_starts, size), dtype=np.intp), np.full((n_starts, n), np.inf)
    for k in range(size):
        odds = np.abs(nearest) + linalg.TINY if k else np.ones((n_starts, n))
        cdf = np.cumsum(odds * weights, axis=1)
        cdf = cdf / cdf[:, -1:] + runs[:, None]
        draws = rng.random((n_starts, n_trials if k else 1)) + runs[:, None]
        candidates = np.searchsorted(cdf.ravel(), draws) % n
        distances = (left[candidates.ravel()] @ right).reshape(n_starts, -1, n)
        np.minimum(distances, nearest[:, None], out=distances)
        best = (distances @ weights).argmin(axis=1)
        selected[:, k], nearest = candidates[runs, best], distances[runs, best]
    return selected


def init_by_kmeans(
    data: Dataset, size: int, model: CovarianceModel, n_starts: int, rng: np.random.Generator
) -> list[Components]:
    """Return at most `n_starts` starts from k-means on the standardized columns, the best first.

    In many dimensions noise dominates the distances. The means span at most `size` major axes
    (Vempala and Wang, 2004), so the other axes are dropped.
    """
    z = standardize_columns(data.x.take(model.clustering_columns, axis=1))
    if z.shape[1] >= _MIN_PCA_DIM + 2 * size:
        z = project_by_pca(z, size + _EXTRA_PCA_AXES, rng)
    labels = run_kmeans(z, np.array(data.counts), size, n_starts, rng)
    return init_from_labels(data, labels, size, model)


def init_by_ica(
    data: Dataset, size: int, model: CovarianceModel, rng: np.random.Generator
) -> list[Components]:
    """Return a start from k-means on the independent components, which no linear map changes.

    The list is empty for diagonal covariances, and in up to two dimensions, where splitting
    finds the right axes.
    """
    columns, weights = model.clustering_columns, data.counts / data.total_weight
    if model.is_diagonal or len(columns) <= 2:
        return []
    x, unconstrained = data.x[:, columns], CovarianceModel("full", model.ridge[columns])
    (gaussian,) = init_from_responsibilities(x, data.counts[None, None], unconstrained)
    z = project_by_ica(gaussian.inverse_factors[0] @ (x - gaussian.means).T, weights)
    return init_from_labels(data, run_kmeans(z.T, weights, size, 1, rng), size, model)
