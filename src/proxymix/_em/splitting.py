"""Splitting of components whose rows are not Gaussian."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.initialization import compute_component_moments, init_from_responsibilities
from proxymix._em.model import CovarianceModel, pool_covariances
from proxymix._em.projections import (
    MAX_NORMAL_SCORE,
    project_by_curvature,
    project_by_moments,
    project_by_variances,
    project_on_major_axis,
    score_non_normality,
)
from proxymix._em.solver import run_em
from proxymix._numerics import linalg, quadratic
from proxymix._numerics.components import Components, exponentiate_in_place
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._utils.types import Floats, Ints

_GOLDEN_RATIO = (1 + 5**0.5) / 2

# All empirical; check changes with `benchmarks.samples` and `benchmarks.evidence`.
_MIN_RESPONSIBILITY = 0.01
# A large component keeps a sample of the rows with small responsibilities, with larger weights.
_THINNED_ROWS, _MAX_THINNED_RESPONSIBILITY = 2000, 0.5
_SHRUNK_ROWS_PER_ENTRY = 10  # Of a covariance. With more rows, shrinkage is negligible.
_TRIAL_ITER = 3
_CUT_STEEPNESS, _MAX_Z_SCORE, _WHITENED_RIDGE = 1.5, 4.0, 1e-6
_LINEAR_CUT_BIAS = 0.32  # The apparent gain per row of a soft cut through Gaussian points.
_GAIN_OFFSET = 0.01  # Added to the gain per row, so that weight ranks Gaussian components.
_MAX_CUT_ROWS, _MAX_CUT_ROWS_PER_DIM, _MIN_CUT_ROWS_PER_DIM = 500, 100, 5
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class ComponentData:
    """The rows of one component.

    Attributes:
        index: The component's index.
        data: Its rows, weighted by its responsibilities.
        z: The rows, whitened by the component, (d, n).
        projections: `project_by_moments` of `z`.
        non_normality: The largest score of a projection. Gaussian rows score about 7.
        log_likelihood: That of the rows under the component alone.
    """

    index: int
    data: Dataset
    z: Floats
    projections: Floats
    non_normality: float
    log_likelihood: float


class _Cut(NamedTuple):
    """A soft partition: its `gain` per row, one side's `responsibilities` (n,), both Gaussians."""

    gain: float
    responsibilities: Floats
    pair: Components


class Splitter:
    """The splits of `g` on complete `data`. Each is computed once, when it is first needed.

    Attributes:
        ranked: The components that have enough rows to be split, the least Gaussian first.
    """

    def __init__(self, g: Components, data: Dataset, model: CovarianceModel) -> None:
        self.data, self.ranked = data, _rank_components(g, data, model)
        self.split_component = cache(partial(_split_component, g, model))


def _rank_components(g: Components, data: Dataset, model: CovarianceModel) -> list[ComponentData]:
    responsibilities = _compute_responsibilities(g, data.x)
    levels = (np.arange(len(data)) * _GOLDEN_RATIO % 1).astype(np.float32)  # Evenly spread.
    scales, ranked, is_wide = _compute_pooled_sds(g), [], g.dim >= quadratic.MIN_TRIANGULAR_DIM
    counts = g.weights * data.total_weight / model.sample_fraction
    is_shrunk = model.sample_fraction < 1 and model.covariance == "full"
    max_shrunk_rows = _SHRUNK_ROWS_PER_ENTRY * g.dim * (g.dim + 1)
    for k in np.flatnonzero(counts >= 2 * model.min_rows).tolist():
        rate = min(float(g.weights[k]) * len(data) / _THINNED_ROWS, 1) * _MAX_THINNED_RESPONSIBILITY
        index = np.flatnonzero(responsibilities[k] > np.maximum(rate * levels, _MIN_RESPONSIBILITY))
        if len(index) < 2:
            continue
        x = data.x.take(index, axis=0)
        weights = data.counts[index] * np.maximum(responsibilities[k].take(index), rate)
        source, j = g, k
        if is_shrunk and 2 * model.min_rows < weights.sum() < max_shrunk_rows:
            # Shrinkage would make the rows look non-Gaussian, so use their own covariance.
            source, j = init_from_responsibilities(x, weights[None, None], model)[0], 0
        offsets = np.subtract(x.T, source.means[j, :, None], order="K" if is_wide else "C")
        z = linalg.multiply(source.inverse_factors[j], offsets)
        if model.is_diagonal:
            projections = project_by_variances(z, weights)
        else:
            projections = project_by_moments(z, weights, source.factors[j] / scales[:, None])
        score = float(score_non_normality(projections, weights, g.dim).max())
        log_densities = normal_logpdf(np.einsum("dn,dn->n", z, z), source.log_dets[j], g.dim)
        ranked.append(
            ComponentData(k, Dataset(x, weights), z, projections, score, weights @ log_densities)
        )
    return sorted(ranked, key=lambda component: -component.non_normality)


def _split_component(
    g: Components, model: CovarianceModel, component: ComponentData
) -> tuple[Components, float]:
    """Return `g` with `component` replaced by a pair, which comes last, and the gain on its rows.

    A few steps of EM refine the best soft cut and, if there are outliers, a cut that isolates them.
    """
    data, radius = component.data.to_float32(), component.projections[-1]
    rows = slice(None, None, 1 + len(data) // (2 * _count_cut_rows(g.dim)))
    z, projections = component.z[:, rows], component.projections[:, rows]
    cut = _find_best_cut(z, data.counts[rows], projections, model.is_diagonal)
    starts = _init_pair(data.x[rows], data.counts[rows], cut.responsibilities, model)
    if radius.max() > MAX_NORMAL_SCORE:
        is_outlier = radius > (MAX_NORMAL_SCORE + radius.max()) / 2
        starts += _init_pair(data.x, data.counts, is_outlier.astype(float), model)
    best = max(
        (run_em(start, data, model, max_iter=_TRIAL_ITER) for start in starts),
        key=lambda trial: (
            not model.find_collapsed(trial.components, data.total_weight).any(),
            trial.log_likelihood,
        ),
    )
    split = replace_components(g, np.array([component.index]), best.components)
    return split, best.log_likelihood - component.log_likelihood


def split_components(g: Components, x: Floats, count: int) -> Components:
    """Split the `count` components that gain most on independent draws `x` (n, d), without EM."""
    blocks = np.array_split(x, 1 + len(x) // _BLOCK_ROWS)
    labels = np.concatenate([g.log_terms(block).argmax(axis=0) for block in blocks])
    max_rows, scales = _count_cut_rows(g.dim), _compute_pooled_sds(g)
    cuts = []
    for k in range(g.size):
        z = g.inverse_factors[k] @ (x[np.flatnonzero(labels == k)[:max_rows]] - g.means[k]).T
        cuts.append(_cut_draws(z, g.factors[k] / scales[:, None]))
    priorities = g.weights * (np.array([cut.gain for cut in cuts]) + _GAIN_OFFSET)
    selected = np.argsort(-priorities)[:count]
    pairs = Components(
        np.concatenate([g.weights[k] * cuts[k].pair.weights for k in selected]),
        np.concatenate([g.means[k] + cuts[k].pair.means @ g.factors[k].T for k in selected]),
        np.concatenate([g.factors[k] @ cuts[k].pair.factors for k in selected]),
    )
    return replace_components(g, selected, pairs)


def replace_components(g: Components, index: Ints, new: Components) -> Components:
    """Remove the components at `index`, and append `new`, scaled to their total weight."""
    kept = np.delete(np.arange(g.size), index)
    return Components(
        np.r_[g.weights[kept], new.weights / new.weights.sum() * g.weights[index].sum()],
        np.concatenate([g.means[kept], new.means]),
        np.concatenate([g.factors[kept], new.factors]),
    )


def _compute_responsibilities(g: Components, x: Floats) -> Floats:
    """Return the responsibilities (k, n) in single precision, which is faster to exponentiate."""
    responsibilities: Any = np.empty((g.size, len(x)), np.float32)
    kernel = g.make_kernel(g.log_peaks, len(x))
    with quadratic.kernel_context():
        for rows, block in quadratic.iter_blocks(kernel, x):
            terms = kernel.compute_exponents(block)
            terms -= terms.max(axis=0)
            terms = terms.astype(np.float32)
            np.divide(terms, exponentiate_in_place(terms)[0], out=responsibilities[:, rows])
    return np.asarray(responsibilities)


def _count_cut_rows(dim: int) -> int:
    return _MAX_CUT_ROWS + _MAX_CUT_ROWS_PER_DIM * dim


def _init_pair(
    x: Floats, weights: Floats, side: Floats, model: CovarianceModel
) -> list[Components]:
    return init_from_responsibilities(x, np.array([[side, 1 - side]]) * weights, model)


def _compute_pooled_sds(g: Components) -> Floats:
    return np.sqrt(linalg.diagonal(pool_covariances(g.weights, g.covariances)))


def _cut_draws(z: Floats, factor: Floats) -> _Cut:
    """Cut unweighted, whitened draws (d, n). If they are too few, offset two copies by 0.3 sd."""
    (dim, n), identity = z.shape, np.eye(len(z))
    if n < _MIN_CUT_ROWS_PER_DIM * (dim + 1):
        means, factors = np.outer([0.3, -0.3], identity[0]), np.array([identity, identity])
        return _Cut(-_GAIN_OFFSET, np.full(n, 0.5), Components(np.full(2, 0.5), means, factors))
    clipped = (z - z.mean(axis=1, keepdims=True)).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    return _find_best_cut(z, np.ones(n), project_by_moments(clipped, np.ones(n), factor))


def _find_best_cut(
    z: Floats, weights: Floats, projections: Floats, is_diagonal: bool = False
) -> _Cut:
    """Cut whitened points `z` (d, n) at the mean of the projection that gains most in an M-step."""
    dim, weights = len(z), weights / weights.sum()
    if dim > 1:
        clipped = (z - (z @ weights)[:, None]).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        if is_diagonal:  # Clusters that differ in their variances make the squares correlated.
            squares = np.square(clipped, out=clipped)
            curved = project_on_major_axis(squares - (squares @ weights)[:, None], weights)
        else:
            curved = project_by_curvature(clipped, weights, projections[1])
        projections = np.vstack([curved, projections])
    projections = projections - (projections @ weights)[:, None]
    projections /= np.sqrt(np.square(projections) @ weights)[:, None] + linalg.TINY
    sides = 0.5 + 0.5 * np.tanh(_CUT_STEEPNESS * projections)
    responsibilities = np.vstack([sides, 1 - sides, np.ones(len(weights))]) * weights
    mass, means, covariances = compute_component_moments(z.T, responsibilities, is_diagonal)
    factors = linalg.jittered_cholesky(
        covariances + _WHITENED_RIDGE * linalg.get_identity(covariances)
    )
    entropies = mass * linalg.log_det(factors)
    biases = np.r_[np.full(len(sides) - 1, _LINEAR_CUT_BIAS), 0.2 + 0.1 / dim]  # Radial is last.
    gains = entropies[-1] - entropies[:-1].reshape(2, -1).sum(axis=0) - biases
    best = int(gains.argmax())
    pair = [best, best + len(sides)]
    return _Cut(
        max(float(gains[best]), 0.0),
        sides[best],
        Components(mass[pair], means[pair], factors[pair]),
    )
