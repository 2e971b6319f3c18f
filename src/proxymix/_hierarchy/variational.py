"""Gaussian approximations of the target, given the fixed coordinates of a forest.

They maximise the evidence lower bound (ELBO), whose expectation is taken by a three-point
Gauss-Hermite rule along each whitened axis. All the axes of one depth move at once, so a Newton
step costs 2 × height + 1 gradients in any dimension. Unlike a mode, the optimum is not drawn into
the neck of a funnel.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from proxymix._hierarchy.density import UnconstrainedDensity
from proxymix._hierarchy.forest import Forest
from proxymix._utils.types import Floats, Ints, Mask

ABSCISSA = math.sqrt(3)  # of the Gauss-Hermite rule
# All empirical. Forward differences in standard deviations, and their growth with √|log f|:
DIFFERENCE_STEP, ROUNDING_STEP = 1e-4, 1e-6
MIN_PIVOT = 1e-3  # a standard deviation grows by at most 1 / √MIN_PIVOT in one step
MAX_STEP_COUNT, MAX_MEAN_SQUARED_GRADIENT = 60, 0.1
DAMPING_OFFSET, DAMPING_GROWTH, DAMPING_DECAY = 0.5, 6.0, 10.0
MAX_OUTSIDE_DAMPING = 1e6  # a start whose points are still outside the support has failed
RELATIVE_TOLERANCE = 3e-3  # of the deficit
QUADRATIC_TOLERANCE = 2e-3  # nats


@dataclass(frozen=True, eq=False)
class Gaussians:
    """n Gaussians y = mean + L u, in which the fixed coordinates equal those of the mean.

    Attributes:
        means: (n, dim).
        factors: L, (n, dim, height). The entry of a fixed coordinate only scales its derivatives.
        skews: The third derivative of log f along each axis u, (n, dim).
        log_masses: The ELBO, (n,), which approximates the marginal log-density of the fixed
            coordinates; −inf before a fit, or if it failed.
        gradients: The expected gradient of log f along each axis, (n, dim). For the fixed
            coordinates, it is the gradient of `log_masses`.
    """

    means: Floats
    factors: Floats
    skews: Floats
    log_masses: Floats
    gradients: Floats

    @classmethod
    def from_factors(cls, means: Floats, factors: Floats) -> Gaussians:
        factors = np.array(np.broadcast_to(factors, (*means.shape, factors.shape[-1])))
        log_masses = np.full(len(means), -np.inf)
        return cls(means.copy(), factors, np.zeros(means.shape), log_masses, np.zeros(means.shape))

    def take(self, rows: Ints | Mask) -> Gaussians:
        return Gaussians(*(array[rows] for array in self._get_arrays()))

    def put(self, rows: Ints, other: Gaussians) -> None:
        for array, values in zip(self._get_arrays(), other._get_arrays(), strict=True):
            array[rows] = values

    def append(self, other: Gaussians) -> Gaussians:
        pairs = zip(self._get_arrays(), other._get_arrays(), strict=True)
        return Gaussians(*map(np.concatenate, pairs))

    def _get_arrays(self) -> list[Floats]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True, eq=False)
class VariationalProblem:
    """The fit of `Gaussians` with the sparsity of `forest` to `density`."""

    density: UnconstrainedDensity
    forest: Forest

    def fit(self, start: Gaussians, tolerance: float, reference: float = -np.inf) -> Gaussians:
        """Take Levenberg-Marquardt steps from each start, until their KL is below `tolerance`.

        The tolerance grows with the deficit of the ELBO below `reference`. The gradients of the
        fixed coordinates are those before the last step.
        """
        best, trials = Gaussians.from_factors(start.means, start.factors), start
        rows, dampings = np.arange(len(best.means)), np.zeros(len(best.means))
        precisions = np.tile(self.forest.identity, (len(rows), 1, 1))
        for _ in range(MAX_STEP_COUNT):
            measured, trial_precisions = self._measure(trials)
            is_better = measured.log_masses > best.log_masses[rows]
            best.put(rows[is_better], measured.take(is_better))
            precisions[rows[is_better]] = trial_precisions[is_better]
            dampings = np.where(
                is_better, dampings / DAMPING_DECAY, DAMPING_GROWTH * dampings + DAMPING_OFFSET
            )
            trials, sizes = self._take_step(best.take(rows), precisions[rows], dampings)
            deficits = np.fmax(reference - best.log_masses[rows], 0)
            sizes *= (1 + is_better * dampings) ** 2
            is_done = ~(sizes > tolerance + RELATIVE_TOLERANCE * deficits)
            is_outside = best.log_masses[rows] == -np.inf  # The start is too wide for the support.
            shrinkages = 1 + is_outside[:, None, None] * DAMPING_GROWTH * dampings[:, None, None]
            trials.factors[:] /= np.where(self.forest.pattern, shrinkages, 1)
            is_done[is_outside] = dampings[is_outside] > MAX_OUTSIDE_DAMPING
            is_done |= self._is_exact(trials, ~is_done & (dampings == 0))
            best.put(rows[is_done & is_better], trials.take(is_done & is_better))
            rows, trials, dampings = rows[~is_done], trials.take(~is_done), dampings[~is_done]
            if not len(rows):
                break
        return best

    def has_converged(self, gaussians: Gaussians) -> Mask:
        """Return which results of `fit` are near their optimum, and did not stall far from it."""
        squares = np.square(gaussians.gradients[:, ~self.forest.is_fixed])
        return (gaussians.log_masses > -np.inf) & (squares.mean(axis=1) < MAX_MEAN_SQUARED_GRADIENT)

    def differentiate(self, points: Floats, factors: Floats) -> tuple[Floats, Floats]:
        """Return log f at `points` (n, m, dim), and its gradients along the axes of `factors`."""
        values = self.density(points)
        if self.density.evaluator.target.has_gradient:
            gradients = self.density.compute_gradients(points)
            return values, self.forest.multiply_transposed(factors[:, None], gradients)
        steps = np.maximum(DIFFERENCE_STEP, ROUNDING_STEP * np.sqrt(np.abs(values)))
        gradients, identity = np.full(points.shape, np.nan), np.eye(points.shape[-1])
        for i in np.flatnonzero(np.isfinite(values).all(axis=1)):
            axes = self.forest.multiply(factors[i], identity)
            moved = self.density(points[i, :, None] + steps[i, :, None, None] * axes)
            gradients[i] = (moved - values[i, :, None]) / steps[i, :, None]
        return values, gradients

    def _measure(self, gaussians: Gaussians) -> tuple[Gaussians, Floats]:
        """Return the Gaussians with their expectations, and the whitened −∇² of log f."""
        forest, factors = self.forest, gaussians.factors
        values, gradients = self.differentiate(self._make_points(gaussians), factors)
        third_derivatives = _differentiate_twice(gradients)
        expected_gradients = gradients[:, 0] + third_derivatives.sum(axis=1) / 2
        elbos = self._compute_elbos(values, factors)
        elbos[~np.isfinite(expected_gradients.sum(axis=1))] = -np.inf
        skews = forest.get_diagonal(third_derivatives.mT) * ~forest.is_fixed
        upper, lower = np.split(gradients[:, 1:], 2, axis=1)
        precisions = np.where(forest.pattern, (lower - upper).mT / (2 * ABSCISSA), forest.identity)
        return Gaussians(gaussians.means, factors, skews, elbos, expected_gradients), precisions

    def _make_points(self, gaussians: Gaussians) -> Floats:
        """Return the mean, and two opposite points for each depth, (n, 2 height + 1, dim)."""
        means = gaussians.means[:, None]
        offsets = ABSCISSA * (gaussians.factors * self.forest.pattern).mT
        return np.concatenate([means, means + offsets, means - offsets], axis=1)

    def _compute_elbos(self, values: Floats, factors: Floats) -> Floats:
        log_sds = np.log(self.forest.get_diagonal(factors)[:, ~self.forest.is_fixed])
        entropies = (log_sds + math.log(2 * math.pi * math.e) / 2).sum(axis=1)
        return np.asarray(values[:, 0] + _differentiate_twice(values).sum(axis=1) / 2 + entropies)

    def _is_exact(self, trials: Gaussians, is_tested: Mask) -> Mask:
        """Return which trials have no skew and the ELBO that a quadratic log f predicts.

        That takes no gradients, and saves those of a second step in a linear Gaussian model.
        """
        is_exact = is_tested & (np.square(trials.skews).sum(axis=1) < QUADRATIC_TOLERANCE)
        if len((tested := trials.take(is_exact)).means):
            elbos = self._compute_elbos(self.density(self._make_points(tested)), tested.factors)
            is_exact[is_exact] = np.abs(elbos - tested.log_masses) < QUADRATIC_TOLERANCE
        return is_exact

    def _take_step(
        self, gaussians: Gaussians, precisions: Floats, dampings: Floats
    ) -> tuple[Gaussians, Floats]:
        """Return the Gaussians after a natural-gradient step, and roughly its KL divergence.

        Their `log_masses` are those of a quadratic log f, if the step is not damped.
        """
        forest, lengths = self.forest, 1 / (1 + dampings[:, None])
        changes = lengths[..., None] * (precisions - forest.identity)
        updates = forest.factor_inverse(forest.identity + changes, MIN_PIVOT)
        factors = forest.compose(gaussians.factors, updates)
        gradients = lengths * gaussians.gradients * ~forest.is_fixed
        shifts = forest.multiply_transposed(updates, gradients)
        means = gaussians.means + forest.multiply(factors, shifts)
        mean_gains = np.square(shifts).sum(axis=1) / 2
        scale_gains = forest.get_diagonal(changes) / 2 + np.log(forest.get_diagonal(updates))
        log_masses = gaussians.log_masses + mean_gains + scale_gains.sum(axis=1)
        sizes = mean_gains + np.square(updates - forest.identity).sum(axis=(1, 2))
        remaining = gaussians.gradients - gradients
        return Gaussians(means, factors, gaussians.skews, log_masses, remaining), sizes


def _differentiate_twice(values: Floats) -> Floats:
    """Return second differences (n, height, ...) from values at the points of `_make_points`."""
    upper, lower = np.split(values[:, 1:], 2, axis=1)
    return np.asarray((upper + lower - 2 * values[:, :1]) / ABSCISSA**2)
