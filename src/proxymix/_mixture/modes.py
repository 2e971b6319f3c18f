"""The modes of a mixture, by multistart ascent. Lengths are in local standard deviations."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats

# All empirical.
_PAIR_BUDGET = 2048  # Pairs of components to start from, shared among the components.
_NEIGHBOUR_RANGE = 3, 16  # Limits on the neighbours per component.
_N_SAMPLED_STARTS = 1024
_MAX_ITERATIONS = 200
_MAX_TRUST_RADIUS = 0.5
_STEP_TOLERANCE = 1e-9
_RESOLUTION = (
    0.01  # Closer points are one mode, and the density must decrease within this distance.
)
_LOG_DENSITY_TOLERANCE = 1e-12
_BLOCK_FLOATS = 2**20


@dataclass(frozen=True, eq=False)
class Modes:
    """The local maxima of a density, highest first.

    Attributes:
        points: Their locations, (n, dim).
        log_densities: The log-density at each, (n,).
    """

    points: Floats
    log_densities: Floats


class _LocalQuadratic(NamedTuple):
    """The log-density's expansion at n points, along the eigenvectors of its Hessian."""

    axes: Floats
    """Columns of length one local standard deviation, (n, d, d)."""
    gradients: Floats
    """(n, d)."""
    curvatures: Floats
    """Minus the second derivatives, (n, d); one where a single component dominates."""


def find_modes(g: Components) -> Modes:
    """Return the distinct local maxima that are reached from the starting points."""
    precisions = linalg.to_covariance(g.inverse_factors.mT)
    starts = _make_starts(g, precisions)
    blocks = np.array_split(starts, 1 + len(starts) * g.dim * (g.size + g.dim) // _BLOCK_FLOATS)
    points = np.concatenate([_maximize(g, precisions, block) for block in blocks])
    points = points[np.argsort(-g.logpdf(points))]
    modes: list[Floats] = []
    while len(points):
        axes = _expand_log_density(g, precisions, points[:1]).axes[0]
        if not modes or _is_local_maximum(g, points[0], axes):
            modes.append(points[0])
        distances = np.linalg.norm(np.linalg.solve(axes, (points - points[0]).T), axis=0)
        points = points[distances > _RESOLUTION]
    return Modes(np.array(modes), g.logpdf(np.array(modes)))


def _make_starts(g: Components, precisions: Floats) -> Floats:
    """Return the means, samples, and precision-weighted averages of neighbouring means.

    A mixture can have more modes than components. All are precision-weighted averages of the
    means (Ray and Lindsay, 2005), so those of close pairs, triples and larger groups are tried.
    """
    n_neighbours = np.clip(_PAIR_BUDGET // g.size, *_NEIGHBOUR_RANGE)
    groups = set()
    for k in range(g.size):
        nearest = np.argsort(_compute_separations(g, k))[: n_neighbours + 1].tolist()
        groups |= {frozenset({k, other}) for other in nearest}
        groups |= {frozenset({k, *two}) for two in combinations(nearest[: n_neighbours // 2], 2)}
        groups |= {frozenset(nearest[:size]) for size in range(3, len(nearest) + 1)}
    averages = []
    for first, *others in sorted(map(sorted, groups)):
        score = linalg.matvec(precisions[others], g.means[others] - g.means[first]).sum(axis=0)
        precision = precisions[[first, *others]].sum(axis=0)
        inverse_factor = linalg.invert_lower(linalg.jittered_cholesky(precision))
        averages.append(g.means[first] + inverse_factor.T @ (inverse_factor @ score))
    uniform = Components(np.full(g.size, 1 / g.size), g.means, g.factors)
    u = sample_sobol(_N_SAMPLED_STARTS, g.dim + 2, np.random.default_rng(0))
    return np.concatenate([g.means, averages, uniform.map_from_uniform(u)])


def _compute_separations(g: Components, k: int) -> Floats:
    """Return each mean's squared distance from mean `k`, under the sum of their covariances."""
    factors = linalg.jittered_cholesky(g.covariances + g.covariances[k])
    return linalg.squared_mahalanobis(factors, g.means - g.means[k])


def _maximize(g: Components, precisions: Floats, starts: Floats) -> Floats:
    """Maximise the density from each start by saddle-free Newton steps in a trust region.

    If the EM step (Carreira-Perpiñán, 2000), which never decreases the density, is better, it is
    taken instead and the trust region shrinks.
    """
    x, radii = starts.copy(), np.full((len(starts), 1), _MAX_TRUST_RADIUS)
    active = np.arange(len(x))
    for _ in range(_MAX_ITERATIONS):
        axes, gradients, curvatures = _expand_log_density(g, precisions, x[active])
        limits = np.maximum(radii[active], np.abs(gradients))
        steps = (gradients / np.abs(curvatures).clip(min=linalg.EPS)).clip(-limits, limits)
        newton, em = (x[active] + linalg.matvec(axes, step) for step in (steps, gradients))
        accepted = (g.logpdf(newton) >= g.logpdf(em) - _LOG_DENSITY_TOLERANCE)[:, None]
        x[active] = np.where(accepted, newton, em)
        radii[active] *= np.where(accepted, 2, 0.25)
        radii = radii.clip(max=_MAX_TRUST_RADIUS)
        active = active[np.abs(steps).max(axis=1) > _STEP_TOLERANCE]
        if not len(active):
            break
    return x


def _expand_log_density(g: Components, precisions: Floats, x: Floats) -> _LocalQuadratic:
    """Return the gradient E s and Hessian Cov s − E Σ⁻¹, where the scores are sₖ = Σₖ⁻¹(μₖ − x).

    Expectations are over the responsibilities. E Σ⁻¹ defines the local standard deviations.
    """
    responsibilities = normalize_log_weights(g.log_terms(x))
    scores = (g.means[:, None] - x) @ precisions
    gradients = np.einsum("kn,kni->ni", responsibilities, scores)
    scores -= gradients
    scores *= np.sqrt(responsibilities)[:, :, None]
    factors = linalg.jittered_cholesky(np.tensordot(responsibilities.T, precisions, axes=1))
    whitening = linalg.invert_lower(factors)
    score_covariances = linalg.to_covariance(whitening @ scores.transpose(1, 2, 0))
    eigenvalues, eigenvectors = np.linalg.eigh(score_covariances)
    axes = whitening.mT @ eigenvectors
    return _LocalQuadratic(axes, linalg.matvec(axes.mT, gradients), 1 - eigenvalues)


def _is_local_maximum(g: Components, point: Floats, axes: Floats) -> bool:
    """Compare nearby values, since a flat maximum and a flat saddle have the same Hessian."""
    values = g.logpdf(point + _RESOLUTION * np.concatenate([[0 * point], axes.T, -axes.T]))
    return bool(values[0] > values[1:].max() + _LOG_DENSITY_TOLERANCE)
