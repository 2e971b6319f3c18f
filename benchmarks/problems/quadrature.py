"""Reference values of log Z by quadrature, for models that are linear in some parameters.

With data = coefficients @ basis(theta) + N(0, 1) noise and independent N(0, 1) coefficients, the
coefficients integrate in closed form. A coefficient with another prior sd is expressed by scaling
its basis vector. A Rayleigh amplitude with a uniform phase is a pair of such coefficients. The
remaining integral over theta has few dimensions, and the midpoint rule evaluates it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from .problem import LOG_2PI, Array, Function

BLOCK_SIZE = 1024  # points per call of an integrand, to bound its memory
PROPOSAL_DF = 6
ADAPTATION_ROUNDS, ADAPTATION_SIZE = 5, 1024
REPLICATE_COUNT, REPLICATE_SIZE = 8, 1024


def compute_normal_log_likelihood(residuals: Array) -> Array:
    """Return the standard normal log-density of `residuals`, summed over the last axis."""
    return -0.5 * (np.vecdot(residuals, residuals) + residuals.shape[-1] * LOG_2PI)


def compute_log_marginal(data: Array, *basis: Array) -> Array:
    """Return log p(data | theta). All arguments broadcast to (..., n_data)."""
    gram = [[np.vecdot(row, column) for column in basis] for row in basis]
    projections = [np.vecdot(row, data) for row in basis]
    return compute_normal_log_likelihood(data) + _compute_log_bayes_factor(gram, projections)


def _compute_log_bayes_factor(gram: list[list[Array]], projections: list[Array]) -> Array:
    """Return the log Bayes factor against zero coefficients, by Gaussian elimination.

    The entries are arrays that broadcast, so the cost of a step depends only on its own axes.
    """
    if not projections:
        return np.zeros(())
    pivot, rest = 1 + gram[0][0], range(1, len(gram))
    return (projections[0] ** 2 / pivot - np.log(pivot)) / 2 + _compute_log_bayes_factor(
        [[gram[i][j] - gram[i][0] / pivot * gram[0][j] for j in rest] for i in rest],
        [projections[i] - gram[i][0] / pivot * projections[0] for i in rest],
    )


def make_midpoints(prior: Any, cell_count: float) -> Array:
    """Return the medians of `cell_count` intervals of equal prior mass, as a column."""
    return prior.ppf((np.arange(round(cell_count))[:, None] + 0.5) / round(cell_count))


def integrate_sources(data: Array, background: Array, templates: Array, source_count: int) -> float:
    """Return log Z for exchangeable sources, each in one of m cells of equal prior mass.

    `templates` has shape (k, m, n_data): the k basis vectors of a source in each cell.
    `background` is one more basis vector. The cost is proportional to m ** source_count.
    """
    cell_count = templates.shape[1]
    vectors = np.vstack([*templates, background])
    gram, projections, norms = vectors @ vectors.T, vectors @ data, np.vecdot(vectors, vectors)
    offsets = cell_count * np.arange(len(templates))
    other_cells = np.ix_(*[np.arange(cell_count)] * (source_count - 1))
    log_sums = []
    for first_cell in range(cell_count):
        rows = [-1, *(cell + offset for cell in (first_cell, *other_cells) for offset in offsets)]
        block = [[norms[i] if i is j else gram[i, j] for j in rows] for i in rows]
        log_factors = _compute_log_bayes_factor(block, [projections[i] for i in rows])
        log_sums.append(log_factors.max() + np.log(np.exp(log_factors - log_factors.max()).sum()))
    log_mean = special.logsumexp(log_sums) - source_count * np.log(cell_count)
    return float(compute_normal_log_likelihood(data) + log_mean)


def integrate_adaptively(
    log_integrand: Function,
    prior: Sequence[Any],
    cell_counts: Sequence[int],
    level_count: int,
    refinement: float = 1,
    split_count: int = 2000,
) -> float:
    """Return the log of the prior mean of exp(`log_integrand`), by the midpoint rule.

    The grid starts with `cell_counts` intervals of equal prior mass per axis. At each of
    `level_count` levels, the `split_count` highest cells are halved along every axis.
    `refinement` multiplies the resolution, and `split_count` so that it covers the same volume.
    """
    dim = len(prior)
    shape = np.round(refinement * np.array(cell_counts)).astype(int)
    cells, corners = np.indices(shape).reshape(dim, -1).T, np.indices([2] * dim).reshape(dim, -1).T
    log_masses = []
    for level in range(level_count + 1):
        quantiles = (cells + 0.5) / shape
        points = np.column_stack([p.ppf(u) for p, u in zip(prior, quantiles.T, strict=True)])
        values = _evaluate_in_blocks(log_integrand, points) - np.log(shape).sum()
        count = round(split_count * refinement**dim) if level < level_count else 0
        highest, others = np.split(np.argsort(-values), [count])
        log_masses.append(values[others])
        cells, shape = (2 * cells[highest, None] + corners).reshape(-1, dim), 2 * shape
    return float(special.logsumexp(np.concatenate(log_masses)))


def integrate_mode(
    log_integrand: Function, mean: Array, sd: Array, rng: np.random.Generator, refinement: float = 1
) -> tuple[float, float]:
    """Return the log integral of one nearly normal mode, and its standard error.

    A Student t proposal starts at `mean` and `sd` and adapts to the mode's moments. The estimate
    comes from new scrambled Sobol points, whose number `refinement` multiplies.
    """
    dim, cov = len(mean), np.diag(sd**2)

    def sample_log_weights(count: int) -> tuple[Array, Array]:
        quantiles = stats.qmc.Sobol(dim + 1, rng=rng).random(count)
        scales = np.sqrt(PROPOSAL_DF / stats.chi2.ppf(quantiles[:, :1], PROPOSAL_DF))
        points = mean + scales * special.ndtri(quantiles[:, 1:]) @ np.linalg.cholesky(cov).T
        log_proposal = stats.multivariate_t.logpdf(points, mean, cov, PROPOSAL_DF)
        return points, log_integrand(points) - log_proposal

    for _ in range(ADAPTATION_ROUNDS):
        points, log_weights = sample_log_weights(ADAPTATION_SIZE)
        weights = special.softmax(np.minimum(log_weights, np.sort(log_weights)[-4 * dim]))
        mean, cov = weights @ points, np.cov(points.T, aweights=weights)
    replicates = range(round(REPLICATE_COUNT * refinement))
    log_sums = np.array(
        [special.logsumexp(sample_log_weights(REPLICATE_SIZE)[1]) for _ in replicates]
    )
    log_z = special.logsumexp(log_sums) - np.log(len(log_sums) * REPLICATE_SIZE)
    return float(log_z), float(stats.sem(log_sums))


def _evaluate_in_blocks(function: Function, points: Array) -> Array:
    starts = range(0, len(points), BLOCK_SIZE)
    return np.concatenate([function(points[start : start + BLOCK_SIZE]) for start in starts])
