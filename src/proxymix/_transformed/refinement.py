"""Joint optimisation of the components and the maps, on draws with known log-density.

With r = log f − log g, the KL divergence is E_f[r] = E_f[r + e⁻ʳ − 1]. The terms of the second form
and their gradients vanish where g = f. Its sampling error therefore falls with the divergence,
whereas maximum likelihood stops at about n_parameters / 2 ESS.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from proxymix._em import compute_sufficient_statistics
from proxymix._numerics import linalg
from proxymix._numerics.components import Components, exponentiate_in_place
from proxymix._numerics.weights import effective_sample_size, logsumexp
from proxymix._transformed.joint_selection import Candidate
from proxymix._transformed.logistic_beta import MAX_SHAPE, MIN_SHAPE
from proxymix._transformed.maps import CoordinateMap, apply_maps
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with `benchmarks.transformed`.
_ITERATION_SCHEDULE = 2, 4, 8, 16, 16, 32, 32, 32, 32
_MAX_FLOPS = 10**9  # Summed over the iterations; about a second.
_MAX_RADIUS = 0.3  # For a step in the parameters of a map.
_STEP = 1e-5  # For the derivatives of a map by its parameters, which have no units.
_MAP_DAMPING = 1e-3  # Added to their Fisher information, so that a step stays nearly linear.
_MIN_COMPONENT_ROWS = 10  # A lighter component takes steps as if it had so many effective rows.
_MAX_LOG_CHANGE = 3.0  # Of a standard deviation in one round.
_MARGIN_RANGE = 0.01, 8.0  # Nearer to a bound, in margins, a map is a log; farther, the identity.


class DensitySample(NamedTuple):
    """Draws `x` (n, dim) with `weights` that sum to one, and the normalised `log_f` at each."""

    x: Floats
    weights: Floats
    log_f: Floats

    def take(self, rows: Mask) -> DensitySample:
        """Return some of the rows, with their weights renormalised."""
        weights = self.weights[rows]
        return DensitySample(self.x[rows], weights / weights.sum(), self.log_f[rows])

    def reweight(self, log_g: Floats) -> Floats:
        """Return the weights w g / f, which estimate integrals under g. Each is at most 1."""
        return np.exp(np.fmin(np.log(self.weights) + log_g - self.log_f, 0.0))

    def compute_kl_terms(self, log_g: Floats) -> Floats:
        """Return the terms w (r + e⁻ʳ − 1), whose sum estimates KL(f‖g)."""
        log_ratios = np.maximum(self.log_f - log_g, np.log(self.weights))
        return self.weights * (log_ratios - 1) + self.reweight(log_g)


def iterate_refinement(start: Candidate, sample: DensitySample) -> Iterator[Candidate]:
    """Yield candidates with a decreasing loss on `sample`, after increasingly many iterations.

    Each round linearises the maps within a trust region, which shrinks if that was inaccurate.
    """
    current, radius = start, _MAX_RADIUS
    loss = sample.compute_kl_terms(start.logpdf(sample.x)).sum()
    flops = len(sample.x) * start.components.size * (len(start.maps) + 6) ** 2
    n_rounds = 1 + np.searchsorted(np.cumsum(_ITERATION_SCHEDULE), _MAX_FLOPS / flops)
    for max_iter in _ITERATION_SCHEDULE[:n_rounds]:
        trial, predicted = _run_round(current, sample, max_iter, radius)
        actual = sample.compute_kl_terms(trial.logpdf(sample.x)).sum()
        radius = min(radius * (1.5 if actual < (loss + predicted) / 2 else 0.4), _MAX_RADIUS)
        if actual < loss:
            current, loss = trial, actual
            yield current


def _run_round(
    start: Candidate, sample: DensitySample, max_iter: int, radius: float
) -> tuple[Candidate, float]:
    """Run L-BFGS on the linearised loss. Return the candidate, and the loss that it predicts."""
    from scipy.optimize import Bounds, minimize  # Slow to import.

    problem = _LinearizedProblem(start, sample)
    origin = np.zeros(problem.size)
    # L-BFGS takes a first step of length 1; the scaling makes it the natural-gradient step.
    scale = float(np.linalg.norm(problem.compute_loss(origin)[1])) + linalg.EPS
    limits = problem.compute_limits(radius) / scale

    def compute_scaled_loss(parameters: Floats) -> tuple[float, Floats]:
        loss, gradient = problem.compute_loss(scale * parameters)
        return loss / scale**2, gradient / scale

    result = minimize(
        compute_scaled_loss,
        origin,
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(-limits, limits),
        options={"maxiter": max_iter, "maxfun": 2 * max_iter},
    )
    return problem.decode(scale * result.x), float(result.fun) * scale**2


class _LinearizedProblem:
    """The loss near `start`, with the maps linear in parameters whose Fisher information is 1.

    The parameters are those of the components, and then those of each map that has any.
    """

    def __init__(self, start: Candidate, sample: DensitySample) -> None:
        (g, maps), x = start, sample.x
        self._maps, self._sample = maps, sample
        self._z, log_jacobians = apply_maps(maps, x)
        self._log_jacobian = log_jacobians.sum(axis=1)
        min_weight = _MIN_COMPONENT_ROWS / effective_sample_size(sample.weights)
        self._components = _ComponentParameters(g, 1 / np.sqrt(g.weights + min_weight))
        columns = [j for j in range(g.dim) if _list_free_parameters(maps[j], x[:, j]).any()]
        self._tangents = {
            j: _MapTangent.at(maps[j], x[:, j], sample.weights, score)
            for j, score in zip(columns, _compute_scores(g, self._z, columns), strict=True)
        }
        sizes = [self._components.size, *(len(each.shifts) for each in self._tangents.values())]
        self.size, self._splits = sum(sizes), np.cumsum(sizes[:-1], dtype=int)

    def compute_limits(self, radius: float) -> Floats:
        """Return the largest magnitude of each parameter that keeps its map within `radius`."""
        lengths = [np.linalg.norm(each.directions, axis=1) for each in self._tangents.values()]
        return np.concatenate(
            [np.full(self._components.size, np.inf), *(radius / each for each in lengths)]
        )

    def compute_loss(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient."""
        changes, *steps = np.split(parameters, self._splits)
        g, (z, log_jacobian) = self._components.decode(changes), self._move_points(steps)
        log_g = g.logpdf(z) + log_jacobian
        residuals = self._sample.reweight(log_g) - self._sample.weights
        gradients = [self._components.compute_gradient(g, z, residuals)]
        scores = _compute_scores(g, z, list(self._tangents))
        for tangent, score in zip(self._tangents.values(), scores, strict=True):
            gradients.append(tangent.shifts @ (score * residuals) + tangent.log_slopes @ residuals)
        return float(self._sample.compute_kl_terms(log_g).sum()), np.concatenate(gradients)

    def decode(self, parameters: Floats) -> Candidate:
        """Return the candidate with exact maps that is nearest to the linearised one."""
        changes, *steps = np.split(parameters, self._splits)
        maps = list(self._maps)
        for (j, tangent), step in zip(self._tangents.items(), steps, strict=True):
            maps[j] = _move_map(maps[j], step @ tangent.directions)
        linear, exact = self._move_points(steps)[0], apply_maps(tuple(maps), self._sample.x)[0]
        g = _match_scales(self._components.decode(changes), linear, exact, self._sample.weights)
        return Candidate(g, tuple(maps))

    def _move_points(self, steps: list[Floats]) -> tuple[Floats, Floats]:
        z, log_jacobian = self._z.copy(), self._log_jacobian.copy()
        for (j, tangent), step in zip(self._tangents.items(), steps, strict=True):
            z[:, j] += step @ tangent.shifts
            log_jacobian += step @ tangent.log_slopes
        return z, log_jacobian


@dataclass(frozen=True, eq=False)
class _ComponentParameters:
    """Changes to `origin`: of each log weight, whitened mean and whitened Cholesky factor."""

    origin: Components
    step_sizes: Floats

    @property
    def size(self) -> int:
        return self.origin.size * (1 + self.origin.dim + self.origin.dim**2)

    def decode(self, parameters: Floats) -> Components:
        g = self.origin
        changes = parameters.reshape(g.size, -1) * self.step_sizes[:, None]
        log_weights, shifts = g.log_weights + changes[:, 0], changes[:, 1 : 1 + g.dim]
        matrices = changes[:, 1 + g.dim :].reshape(g.factors.shape)
        log_scales = (linalg.diagonal(matrices) / math.sqrt(2)).clip(
            -_MAX_LOG_CHANGE, _MAX_LOG_CHANGE
        )
        matrices = np.tril(matrices, -1) + np.exp(log_scales)[:, None] * np.eye(g.dim)
        means = g.means + linalg.matvec(g.factors, shifts)
        return Components.from_log_weights(
            log_weights - logsumexp(log_weights), means, g.factors @ matrices
        )

    def compute_gradient(self, g: Components, z: Floats, weights: Floats) -> Floats:
        """Return the gradient of Σ `weights` log g(z) at the parameters that decode to `g`."""
        statistics, identity = compute_sufficient_statistics(g, z, weights), np.eye(g.dim)
        inverses, mass = g.inverse_factors, statistics.mass
        pullback = (inverses @ self.origin.factors).mT
        shifts = linalg.matvec(pullback, linalg.matvec(inverses, statistics.first))
        matrices = pullback @ (
            inverses @ statistics.second @ inverses.mT - mass[:, None, None] * identity
        )
        log_scales = linalg.diagonal(matrices) / linalg.diagonal(pullback) / math.sqrt(2)
        matrices = np.tril(matrices, -1) + log_scales[:, None] * identity
        parts = mass - g.weights * mass.sum(), shifts, matrices.reshape(g.size, -1)
        return (np.column_stack(parts) * self.step_sizes[:, None]).ravel()


class _MapTangent(NamedTuple):
    """For p `directions` (p, 5) of a map's parameters, the derivatives (p, n) of z and log z′."""

    directions: Floats
    shifts: Floats
    log_slopes: Floats

    @classmethod
    def at(cls, origin: CoordinateMap, x: Floats, weights: Floats, score: Floats) -> _MapTangent:
        """`score` is ∂ log g / ∂z. Affine changes of z are removed, as the components make them."""
        directions = np.eye(5)[_list_free_parameters(origin, x)]
        values = np.array(origin.forward(x))
        moved = np.array([_move_map(origin, _STEP * each).forward(x) for each in directions])
        shifts, log_slopes = (moved - values).swapaxes(0, 1) / _STEP
        centred = values[0] - weights @ values[0]
        slopes = (shifts @ (weights * centred) / (weights @ centred**2))[:, None]
        shifts, log_slopes = (
            shifts - (shifts @ weights)[:, None] - slopes * centred,
            log_slopes - slopes,
        )
        scores = shifts * score + log_slopes
        eigenvalues, axes = np.linalg.eigh((scores * weights) @ scores.T)
        whitening = (axes / np.sqrt(eigenvalues + _MAP_DAMPING)).T
        return cls(whitening @ directions, whitening @ shifts, whitening @ log_slopes)


def _list_free_parameters(each: CoordinateMap, x: Floats) -> Mask:
    """Mark which of the margin, location, scale and two shapes change the shape of the map."""
    distances = np.minimum(np.abs(x - each.low), np.abs(each.high - x)) / each.margin
    has_margin = distances.min() < _MARGIN_RANGE[1] and distances.max() > _MARGIN_RANGE[0]
    if each.shapes is None:
        return np.array([has_margin, False, False, False, False])
    return np.array(
        [has_margin, True, True, *(MIN_SHAPE * 1.01 < s < MAX_SHAPE / 1.01 for s in each.shapes)]
    )


def _move_map(origin: CoordinateMap, step: Floats) -> CoordinateMap:
    """Change the log margin, standardised location, log scale and 1 / √shapes by `step` (5,)."""
    margin, location, scale, *changes = step.tolist()
    shapes = origin.shapes
    if shapes is not None:
        a, b = (
            max(max(s**-0.5 + c, MAX_SHAPE**-0.5) ** -2, MIN_SHAPE)
            for s, c in zip(shapes, changes, strict=True)
        )
        shapes = a, b
    return replace(
        origin,
        margin=origin.margin * math.exp(margin),
        location=origin.location + origin.scale * location,
        scale=origin.scale * math.exp(scale),
        shapes=shapes,
    )


def _compute_scores(g: Components, z: Floats, columns: list[int]) -> Floats:
    """Return the derivatives (len(columns), n) of log g at `z` by the given coordinates."""
    scores = np.empty((len(columns), len(z)))
    if columns:
        responsibilities = g.log_terms(z) - g.log_peaks.max()
        responsibilities /= exponentiate_in_place(responsibilities)[0]
        precisions, offsets = g.inverse_factors.mT @ g.inverse_factors, z - g.means[0]
        intercepts = linalg.matvec(precisions, g.means - g.means[0])
        for score, j in zip(scores, columns, strict=True):
            terms = intercepts[:, j, None] - precisions[:, j] @ offsets.T
            np.einsum("kn,kn->n", responsibilities, terms, out=score)
    return scores


def _match_scales(g: Components, old: Floats, new: Floats, weights: Floats) -> Components:
    """Shift and rescale `g` as the columns of `old` (n, dim) must be to match those of `new`."""
    old_mean, new_mean = weights @ old, weights @ new
    ratios = np.sqrt((weights @ (new - new_mean) ** 2) / (weights @ (old - old_mean) ** 2))
    means = new_mean + (g.means - old_mean) * ratios
    return Components.from_log_weights(g.log_weights, means, g.factors * ratios[:, None])
