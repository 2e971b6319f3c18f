"""The placement of nodes, in rounds, until the splines predict the Gaussians at new ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from proxymix._hierarchy.conditional import Conditional
from proxymix._hierarchy.forest import Forest
from proxymix._hierarchy.marginal import SAMPLE_COUNT, Marginal
from proxymix._hierarchy.spline import Spline
from proxymix._hierarchy.variational import Gaussians, VariationalProblem
from proxymix._numerics.bounds import Box
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/hierarchy.py. KL divergences:
NODE_TOLERANCE = 0.01  # of the last Newton step at a node
ERROR_TOLERANCE, MAX_ERROR = 0.02, 0.2  # the mean at new nodes: to stop, and at the node limit
MAX_NODE_ERROR = 5.0  # with more, a prediction has simply failed
MASS_ERROR_WEIGHT = 0.1  # the importance samples can correct the marginal, but not the conditional
MAX_MASS_CHANGE = 0.1  # of the log of the integral, in the last round
MAX_NODES_PER_DIM, MAX_NODE_COUNT = 100, 500
ROUND_GROWTH = 0.4  # new nodes over all the earlier ones
CANDIDATE_TAIL = 0.5
DENSITY_EXPONENT = 0.15  # the spacing of the nodes is proportional to the density to minus this
MAX_DEFICIT = 10.0  # nats below the highest node, plus the number of hyperparameters
MAX_LOG_RATIO = 7.0  # of the mixture to the marginal density, at a node


@dataclass(frozen=True, eq=False)
class Approximation:
    """The target as exp(`log_mass`) × `marginal`(h) × `conditional`(effects | h)."""

    forest: Forest
    nodes: Gaussians
    marginal: Marginal
    log_mass: float

    @cached_property
    def conditional(self) -> Conditional:
        spline = Spline(self.nodes.means[:, self.forest.is_fixed], self.marginal.widths)
        return Conditional(self.forest, self.nodes, spline)

    def predict_log_masses(self, h: Floats) -> Floats:
        """Return the marginal log-density, from a spline through its ratio to the mixture."""
        spline = self.conditional.spline
        ratios = self.nodes.log_masses - self._evaluate_mixture(spline.nodes)
        predicted = spline.compute_weights(spline.clip(h)) @ ratios.clip(min=-MAX_LOG_RATIO)
        log_ratios: Floats = predicted.clip(-2 * MAX_LOG_RATIO, ratios.max() + 1)
        return self._evaluate_mixture(h) + log_ratios

    def measure_errors(self, gaussians: Gaussians) -> Floats:
        """Return roughly the KL divergence of the prediction from each of `gaussians`."""
        forest, h = self.forest, gaussians.means[:, self.forest.is_fixed]
        predicted, whitenings = (
            self.conditional.predict_gaussians(h),
            forest.invert(gaussians.factors),
        )
        shifts = forest.multiply(whitenings, predicted.means - gaussians.means)
        changes = (forest.compose(whitenings, predicted.factors) - forest.identity) * forest.pattern
        errors = np.square(shifts).sum(axis=1) / 2 + np.square(changes).sum(axis=(1, 2))
        mass_errors = gaussians.log_masses - self.predict_log_masses(h)
        return np.fmin(errors + MASS_ERROR_WEIGHT * mass_errors**2, MAX_NODE_ERROR)

    def choose_positions(self, count: int, limits: Box, rng: np.random.Generator) -> Floats:
        """Return values of h, (count, p), in the largest gaps between the nodes in `limits`."""
        h, spline = self._sample_candidates(rng), self.conditional.spline
        h = h[limits.contains(h)]
        log_p = self.predict_log_masses(h) if len(spline.nodes) > 1 else self.marginal.logpdf(h)
        deficits = log_p.max() - log_p
        priorities = np.exp(-2 * DENSITY_EXPONENT * deficits) * (
            deficits < MAX_DEFICIT + h.shape[1]
        )
        return h[
            select_farthest(h / spline.scales, spline.nodes / spline.scales, priorities, count)
        ]

    def add_nodes(self, nodes: Gaussians, rng: np.random.Generator) -> Approximation:
        """Return the approximation with more nodes, and the mixture fitted to their spline."""
        extended, h = replace(self, nodes=self.nodes.append(nodes)), self._sample_candidates(rng)
        log_weights = extended.predict_log_masses(h) - self.marginal.logpdf(h, CANDIDATE_TAIL)
        marginal = Marginal.from_points(h, normalize_log_weights(log_weights), rng)
        log_mass = float(logsumexp(log_weights) - np.log(len(h)))
        return replace(extended, marginal=marginal, log_mass=log_mass)

    def _evaluate_mixture(self, h: Floats) -> Floats:
        return self.log_mass + self.marginal.logpdf(h, CANDIDATE_TAIL)

    def _sample_candidates(self, rng: np.random.Generator) -> Floats:
        uniforms = sample_sobol(SAMPLE_COUNT, self.marginal.dim + 2, rng)
        return self.marginal.map_from_uniform(uniforms, CANDIDATE_TAIL)


def select_nodes(
    problem: VariationalProblem, mode: Gaussians, curvature: Floats, rng: np.random.Generator
) -> Approximation | None:
    """Return the approximation around `mode`, or None if its splines never become accurate.

    Args:
        curvature: An estimate (p, p) of −∇² of the marginal log-density.
    """
    is_fixed, dim = problem.forest.is_fixed, len(curvature)
    limits = problem.density.get_limits(is_fixed)
    marginal = Marginal.from_moments(mode.means[0, is_fixed], np.linalg.inv(curvature))
    log_mass = float(mode.log_masses[0] - marginal.logpdf(mode.means[:, is_fixed])[0])
    current, error = Approximation(problem.forest, mode, marginal, log_mass), MAX_NODE_ERROR
    while (count := len(current.nodes.means)) < min(MAX_NODES_PER_DIM * dim, MAX_NODE_COUNT):
        size = max(count_component_parameters(dim) + 2, int(ROUND_GROWTH * count))
        h, means = current.choose_positions(size, limits, rng), np.repeat(mode.means, size, axis=0)
        means[:, is_fixed] = h
        start = Gaussians.from_factors(means, mode.factors)
        new = problem.fit(
            current.conditional.predict_gaussians(h) if count > 1 else start, NODE_TOLERANCE
        )
        if count > 1:
            log_masses = np.maximum(new.log_masses, current.predict_log_masses(h))
            error = float(normalize_log_weights(log_masses) @ current.measure_errors(new))
        if (is_valid := problem.has_converged(new)).sum() < (1 if count > 1 else dim + 1):
            return None
        previous, current = current, current.add_nodes(new.take(is_valid), rng)
        if error < ERROR_TOLERANCE and abs(current.log_mass - previous.log_mass) < MAX_MASS_CHANGE:
            break
    return current if error < MAX_ERROR else None


def select_farthest(points: Floats, taken: Floats, priorities: Floats, count: int) -> list[int]:
    """Return rows of `points`, each maximising priority × squared distance to all before it."""
    distances, rows = cdist(points, taken, "sqeuclidean").min(axis=1), []
    for _ in range(count):
        rows.append(int((priorities * distances).argmax()))
        distances = np.minimum(distances, np.square(points - points[rows[-1]]).sum(axis=1))
    return rows
