"""Greedy mixture reduction: the pair of components with the lowest cost is merged repeatedly."""

import numpy as np

from proxymix._mixture.batch import MixtureBatch
from proxymix._mixture.merge_costs import (
    MIN_LOG_WEIGHT,
    Cost,
    Moments,
    compute_log_dets,
    compute_runnalls_cost,
    merge_moments,
)
from proxymix._mixture.scalar_merging import reduce_scalar_mixture
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Ints, Mask

_MAX_COMPONENTS = 15_000  # The cost matrix then takes 1.8 GB.
# The rest are empirical, and affect only speed and memory.
_MAX_SCALAR_COMPONENTS = 80
_BLOCK_FLOATS = 2**16
_MIN_BLOCK_SIZE = 16
_MAX_COST_FLOATS = 2**20  # A batch whose cost matrices are larger is split.


def reduce_components(
    components: Components, size: int, cost: Cost = compute_runnalls_cost
) -> Components:
    """Return at most `size` components, with the same total weight, mean and covariance."""
    if components.size <= size:
        return components
    return reduce_batch(MixtureBatch.repeat(components, 1), size, cost).get_mixture(0)


def reduce_batch(
    batch: MixtureBatch, size: int, cost: Cost = compute_runnalls_cost
) -> MixtureBatch:
    """Reduce every mixture of a batch to `size` components. `cov_factors` must be triangular."""
    k, count, dim = batch.means.shape
    if k > _MAX_COMPONENTS:
        raise ValueError(
            f"Merging compares every pair, and takes at most {_MAX_COMPONENTS:,} components, "
            f"not {k:,}; reduce earlier, or fit a mixture to draws from this one."
        )
    if count == 1 and dim <= 2 and k <= _MAX_SCALAR_COMPONENTS and cost is compute_runnalls_cost:
        return reduce_scalar_mixture(batch, size)
    if count > 1 and count * k * k > _MAX_COST_FLOATS:
        halves = zip(*(np.array_split(part, 2, axis=1) for part in batch), strict=True)
        reduced = [reduce_batch(MixtureBatch(*half), size, cost) for half in halves]
        return MixtureBatch(*map(np.hstack, zip(*reduced, strict=True)))
    labels = _find_clusters(_compute_moments(batch), size, cost)
    return _merge_clusters(batch, labels.reshape(count, k))


def _find_clusters(moments: Moments, size: int, cost: Cost) -> Ints:
    """Merge down to `size`, and return the index of the survivor that absorbed each component.

    The shape of the weights, and of the result, is (k,) or (s, k). A merge changes one row of the
    cost matrix, and each row's minimum is cached, so the total work is O(k²).
    """
    shape = moments.weights.shape
    mixtures = tuple(np.arange(count) for count in shape[:-1])
    costs = _compute_cost_matrix(moments, cost)
    labels: Ints = np.broadcast_to(np.arange(shape[-1]), shape).copy()
    row_minima, penalties = costs.min(axis=-1), np.zeros(shape)  # infinite once removed
    for n_remaining in reversed(range(shape[-1] - size)):
        first = *mixtures, row_minima.argmin(axis=-1)
        second = *mixtures, costs[first].argmin(axis=-1)
        np.copyto(labels, first[-1][..., None], where=labels == second[-1][..., None])
        if not n_remaining:
            break
        merged = merge_moments(moments.take(*first), moments.take(*second))
        for part, value in zip(moments, merged, strict=True):
            part[..., *first] = value
        penalties[second] = np.inf
        row = _compute_costs(merged.take(None), moments, cost) + penalties
        row[first] = np.inf
        first_costs: Floats = costs[first]
        second_costs: Floats = costs[second]
        is_stale: Mask = row_minima == np.minimum(first_costs, second_costs)
        is_stale &= (row_minima < row) & (penalties == 0)
        costs[first] = costs.mT[first] = row
        costs.mT[second] = row_minima[second] = np.inf
        np.minimum(row_minima, row, out=row_minima)
        row_minima[is_stale] = costs[is_stale].min(axis=-1)
    return labels


def _compute_moments(batch: MixtureBatch) -> Moments:
    """Return the moments with mixtures and components on the last axes, (s, k), or (k,) if s = 1.

    Without the axis of mixtures, indices are scalars, which NumPy handles several times faster.
    """
    log_weights, means, factors = (part[:, 0] if part.shape[1] == 1 else part for part in batch)
    weights = np.maximum(np.exp(log_weights), linalg.TINY)
    covariances = (linalg.to_covariance(factors) + linalg.TINY * np.eye(means.shape[-1])).T.copy()
    return Moments(weights.T.copy(), means.T.copy(), covariances, compute_log_dets(covariances))


def _compute_cost_matrix(moments: Moments, cost: Cost) -> Floats:
    """Return the costs (..., k, k): exactly symmetric, and infinite on the diagonal."""
    k = moments.weights.shape[-1]
    costs = np.empty((*moments.weights.shape, k))
    block_size = max(1, _BLOCK_FLOATS // moments.covariances.size)
    for start in range(0, k, block_size):
        rows, columns = slice(start, start + block_size), slice(start + block_size)
        block = _compute_costs(moments.take(rows, None), moments.take(None, columns), cost)
        costs[..., rows, columns], costs[..., columns, rows] = block, block.mT
        square = costs[..., rows, rows]
        np.minimum(square, square.mT, out=square)
    costs[..., np.arange(k), np.arange(k)] = np.inf
    return costs


def _compute_costs(a: Moments, others: Moments, cost: Cost) -> Floats:
    """Return the costs of merging `a` with `others`, in blocks that stay in cache."""
    k = others.weights.shape[-1]
    block_size = max(_MIN_BLOCK_SIZE, _BLOCK_FLOATS * k // others.covariances.size)
    if block_size >= k:
        return cost(a, others)
    blocks = [others.take(slice(start, start + block_size)) for start in range(0, k, block_size)]
    return np.concatenate([cost(a, block) for block in blocks], axis=-1)


def _merge_clusters(batch: MixtureBatch, labels: Ints) -> MixtureBatch:
    """Merge the components of each mixture that have equal `labels` (s, k)."""
    count, k = labels.shape
    keys = (labels + k * np.arange(count)[:, None]).ravel()
    mixtures, indices = np.divmod(keys.argsort(kind="stable"), k)
    sizes = np.bincount(keys)
    sizes = sizes[sizes > 0]
    starts = sizes.cumsum() - sizes
    merged = [part[indices[starts], mixtures[starts]] for part in batch]
    for size in set(sizes.tolist()) - {1}:
        clusters = np.flatnonzero(sizes == size)
        members = starts[clusters, None] + np.arange(size)
        index = indices[members], mixtures[members]
        values = _merge_factors(*(part[index] for part in batch))
        for part, value in zip(merged, values, strict=True):
            part[clusters] = value
    return MixtureBatch(*(p.reshape(count, -1, *p.shape[1:]).swapaxes(0, 1) for p in merged))


def _merge_factors(log_weights: Floats, means: Floats, factors: Floats) -> tuple[Floats, ...]:
    """Merge along axis 1 by the Cholesky factors, so that small variances keep their digits."""
    log_weights = np.maximum(log_weights, MIN_LOG_WEIGHT)
    log_maxima = log_weights.max(axis=1)
    weights = np.exp(log_weights - log_maxima[:, None])
    totals = weights.sum(axis=1)
    weights /= totals[:, None]
    mean = np.vecmat(weights, means)
    roots = np.concatenate([factors, (means - mean[:, None])[..., None]], axis=-1)
    roots *= np.sqrt(weights)[..., None, None]
    root = roots.swapaxes(1, 2).reshape(*mean.shape, -1)
    return log_maxima + np.log(totals), mean, linalg.triangularise(root)
