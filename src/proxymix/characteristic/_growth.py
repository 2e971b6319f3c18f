"""Greedy addition of components until a mixture matches the projected CDFs."""

from dataclasses import replace

import numpy as np

from proxymix._mixture.reduction import reduce_components
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats
from proxymix.characteristic._least_squares import minimize_residuals
from proxymix.characteristic._projections import ProjectedCDFs

# All empirical; check changes with benchmarks/characteristic.py.
# The (rtol, max_iter) of each stage's least-squares fit.
_GAUSSIAN_STOP, _GROWTH_STOP, _RESTART_STOP = (1e-6, 100), (0.05, 40), (0.02, 40)
_FINAL_STOP, _FIXED_COUNT_FINAL_STOP = (0.01, 40), (1e-4, 200)
_BATCH_DIVISOR = 6  # between two fits, the mixture grows by one component and a sixth
_N_CANDIDATES = 48
_LOCAL_CANDIDATE_FRACTION = 0.7  # the others are rescaled copies of a component
_INTERVAL_SDS, _MIN_SD_RATIO = 3, 1e-12  # of a local candidate; the ratio is to its parent's sd
_MIN_WEIGHT, _MAX_WEIGHT = 1e-9, 0.5  # of a new component
_PERTURBATION_RATIO = 3  # a new component may change the residuals by this times their norm
_MAX_RESTARTS, _RESTART_EXTRA_COMPONENTS = 4, 2
_NEGLIGIBLE_RESIDUAL = 1e-3  # no restart is needed below this


def grow_to_tolerance(
    projections: ProjectedCDFs,
    max_components: int,
    rng: np.random.Generator,
    start: Components | None = None,
) -> Components:
    """Add components to `start` until every node is within tolerance, or `max_components`."""
    if start is None:
        g, residuals = _fit_gaussian(projections)
    else:
        g, residuals = minimize_residuals(start, projections, *_GROWTH_STOP)
    while np.abs(residuals).max() > 1 and g.size < max_components:
        count = min(_compute_batch_size(g), max_components - g.size)
        g, residuals = _add_components(count, g, residuals, projections, rng)
    return minimize_residuals(g, projections, *_FINAL_STOP)[0]


def grow_to_count(projections: ProjectedCDFs, count: int, rng: np.random.Generator) -> Components:
    """Fit `count` components, with less weight on the tails than `grow_to_tolerance` gives them.

    To escape local optima, each restart adds components and reduces the mixture again.
    """
    projections = replace(projections, tolerances=projections.tolerances**0.5)
    g, residuals = _add_components(count - 1, *_fit_gaussian(projections), projections, rng)
    for _ in range(_MAX_RESTARTS if count > 1 else 0):
        if np.abs(residuals).max() < _NEGLIGIBLE_RESIDUAL:
            break
        larger, _ = _add_components(_RESTART_EXTRA_COMPONENTS, g, residuals, projections, rng)
        restart = minimize_residuals(reduce_components(larger, count), projections, *_RESTART_STOP)
        g, residuals = min((g, residuals), restart, key=lambda fit: np.linalg.norm(fit[1]))
    return minimize_residuals(g, projections, *_FIXED_COUNT_FINAL_STOP)[0]


def _fit_gaussian(projections: ProjectedCDFs) -> tuple[Components, Floats]:
    dim = projections.directions.shape[1]
    standard_normal = Components(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None])
    return minimize_residuals(standard_normal, projections, *_GAUSSIAN_STOP)


def _compute_batch_size(g: Components) -> int:
    return 1 + g.size // _BATCH_DIVISOR


def _add_components(
    count: int,
    g: Components,
    residuals: Floats,
    projections: ProjectedCDFs,
    rng: np.random.Generator,
) -> tuple[Components, Floats]:
    """Add `count` components in batches, and refit after each batch."""
    final_size = g.size + count
    while g.size < final_size:
        for _ in range(min(_compute_batch_size(g), final_size - g.size)):
            g, residuals = _add_best_candidate(g, residuals, projections, rng)
        g, residuals = minimize_residuals(g, projections, *_GROWTH_STOP)
    return g, residuals


def _add_best_candidate(
    g: Components, residuals: Floats, projections: ProjectedCDFs, rng: np.random.Generator
) -> tuple[Components, Floats]:
    """Add the candidate that reduces the loss most. Return the residuals at its optimal weight.

    The candidate starts with more than that weight, which moves the next least-squares fit away
    from the current local optimum.
    """
    candidates = _propose_candidates(g, residuals, projections, rng)
    changes = projections.compute_component_residuals(candidates) - residuals[:, None]
    gradients = np.einsum("mcn,mn->c", changes, residuals)
    curvatures = np.einsum("mcn,mcn->c", changes, changes)
    weights = np.clip(-gradients / curvatures, _MIN_WEIGHT, _MAX_WEIGHT)
    best = np.argmin(weights * (2 * gradients + weights * curvatures))
    weight = _PERTURBATION_RATIO * np.sqrt(np.vdot(residuals, residuals) / curvatures[best])
    weight = np.clip(weight, weights[best], _MAX_WEIGHT)
    larger = Components(
        np.append(g.weights * (1 - weight), weight),
        np.concatenate([g.means, candidates.means[[best]]]),
        np.concatenate([g.factors, candidates.factors[[best]]]),
    )
    return larger, residuals + weights[best] * changes[:, best]


def _propose_candidates(
    g: Components, residuals: Floats, projections: ProjectedCDFs, rng: np.random.Generator
) -> Components:
    """Return rescaled copies of components, and copies fitted into intervals of large residual."""
    n = _N_CANDIDATES
    directions, low, high = _sample_intervals(residuals, projections, rng)
    # Each interval's parent is drawn from the components that have mass near it (Gumbel-max).
    loadings = np.einsum("ci,kij->ckj", directions, g.factors)
    sds = np.linalg.norm(loadings, axis=2)
    offsets = (low + high)[:, None] / 2 - directions @ g.means.T
    tail_widths = sds + np.abs(offsets) ** 3 / sds**2
    log_odds = g.log_weights - np.log(tail_widths)
    parents = np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1)
    sd, offset, loading = (each[np.arange(n), parents] for each in (sds, offsets, loadings))
    means, factors, unit = g.means[parents], g.factors[parents], loading / sd[:, None]

    local_fraction = 0 if projections.centred else _LOCAL_CANDIDATE_FRACTION
    is_local = (high > low) & (rng.random(n) < local_fraction)
    shift_per_sd = linalg.matvec(factors, unit) * is_local[:, None]
    sd_change = np.maximum((high - low) / (_INTERVAL_SDS * sd), _MIN_SD_RATIO) - 1
    factors = factors + (sd_change[:, None] * shift_per_sd)[:, :, None] * unit[:, None]
    factors *= np.where(is_local, 1, np.exp(rng.normal(size=n)))[:, None, None]
    means = means + (offset / sd)[:, None] * shift_per_sd
    return Components(np.ones(n), means, linalg.triangularise(factors))


def _sample_intervals(
    residuals: Floats, projections: ProjectedCDFs, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Return directions and interval limits, near nodes drawn by their squared residuals."""
    n, n_nodes, odds = _N_CANDIDATES, residuals.shape[1], residuals.ravel() ** 2 + linalg.EPS
    rows, nodes = np.unravel_index(rng.choice(odds.size, n, p=odds / odds.sum()), residuals.shape)
    half_widths = (n_nodes / 2) ** rng.random(n)  # log-uniform, in nodes
    ends = np.rint(nodes + half_widths * (rng.random(n) + np.array([[-1.5], [0.5]]))).astype(int)
    low, high = projections.nodes[rows, ends.clip(0, n_nodes - 1)]
    return projections.directions[rows], low, high
