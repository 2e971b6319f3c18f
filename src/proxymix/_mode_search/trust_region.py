"""A local search that needs no gradients, and fits each step's model to all its evaluations.

It takes about 0.6 times the evaluations of BFGS with finite differences, and ends with a curvature
at no further cost. Its evaluations come a few at a time, and each step costs far more CPU.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proxymix._mode_search.laplace import LaplaceApproximation
from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._mode_search.quadratic_model import QuadraticModel, fit_quadratic
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/budget.py. Gains are in nats, and lengths are in the
# standard deviations of the current model unless they are said to be in the domain's scale.
MAX_WIDTH, MIN_UNVERIFIED_WIDTH = 1.3, 0.25  # in the domain's scale
MIN_CURVATURE_RATIO = 0.35  # between two steps
# The prior on the change of the curvature is widened to verify a maximum.
CURVATURE_SD, VERIFICATION_SD, VERIFICATION_GAIN = 0.4, 1.2, 0.6
MAX_CURVATURE_VARIANCE, MAX_LOG_WIDENING, MAX_STALE_STEPS = 0.13, 0.15, 7
MIN_STEP_GAIN, MIN_MASS_GAP = 0.1, 2.0
# The trust radius, by the ratio of the actual to the predicted gain:
INITIAL_RADIUS_FRACTION, MIN_RADIUS = 0.5, 0.25
POOR_RATIO, GOOD_RATIO, CONTRACTION, EXPANSION = 0.1, 0.65, 0.3, 2.2
# The points that improve the model after each step:
PROBES_PER_DIM, CANDIDATES_PER_DIM, MIN_CANDIDATES = 0.38, 8, 40
PROBE_STEP_FRACTION, MAX_PROBE_ROUGHNESS = 0.2, 0.04
MIN_PROBE_RADIUS, PROBE_RADIUS_RATIO = 0.03, 1.4
MAX_DECREASE_RATIO = 10.0  # of the actual to the expected; above it, the model is narrowed


@dataclass(eq=False)
class EvaluatedPoints:
    """Points x (n, dim) and their values, to which each call of `evaluate` adds."""

    objective: Objective
    x: Floats
    values: Floats

    def evaluate(self, x: Floats) -> Floats:
        values = self.objective(x)
        self.x, self.values = np.vstack([self.x, x]), np.concatenate([self.values, values])
        return values

    def get_highest(self) -> tuple[Floats, float]:
        return self.x[self.values.argmax()], float(self.values.max())


class Iterate(NamedTuple):
    """The Gaussian of a `model` around the highest point so far.

    Attributes:
        model_whitening: Maps offsets from that point to the coordinates of `model`.
        gradient: In the whitened coordinates of `laplace`.
        mass_error: The expected error of the log mass.
        log_widening: The log of the largest factor by which `model` widened an axis.
        min_width: That of the narrowest axis, in the domain's scale.
    """

    laplace: LaplaceApproximation
    model: QuadraticModel
    model_whitening: Floats
    gradient: Floats
    mass_error: float
    log_widening: float
    min_width: float

    @property
    def min_log_mass(self) -> float:
        return self.laplace.log_mass - self.mass_error

    @property
    def gradient_norm(self) -> float:
        return float(np.linalg.norm(self.gradient))

    def predict_gain(self, step: Floats) -> float:
        return float(self.gradient @ step - step @ step / 2)

    def is_maximum(self, gain: float, radius: float) -> bool:
        """Return whether the curvature is certain, and a step within `radius` has little `gain`."""
        return (
            gain * max(1, self.gradient_norm / radius) + self.mass_error < VERIFICATION_GAIN
            and self.model.curvature_variance < MAX_CURVATURE_VARIANCE
            and self.log_widening < MAX_LOG_WIDENING
        )


def search_by_trust_region(
    points: EvaluatedPoints, steps: Floats, rng: np.random.Generator
) -> Iterator[LaplaceApproximation]:
    """Yield a Gaussian for the mass above the highest of `points`, after each step.

    That is the latest, unless an earlier one had far more mass, as when the search has entered the
    neck of a funnel. `steps` (dim,) are those of the first differences along the axes.
    """
    factor, radius = _measure_axes(points, steps)
    iterates, is_verifying = list[Iterate](), False
    while True:
        latest = _fit_iterate(points, factor, VERIFICATION_SD if is_verifying else CURVATURE_SD)
        iterates.append(latest)
        best = max(iterates, key=lambda each: each.min_log_mass)
        yield (best if best.min_log_mass > latest.min_log_mass + MIN_MASS_GAP else latest).laplace

        step = _compute_step(points.objective.domain, latest, radius)
        gain = latest.predict_gain(step)
        is_verified = is_verifying and latest.is_maximum(gain, radius)
        is_verifying = gain < VERIFICATION_GAIN
        # Only a Gaussian that is much narrower than the prior can hide a ridge from later samples.
        is_wide = is_verifying and len(iterates) > 1 and latest.min_width > MIN_UNVERIFIED_WIDTH
        if is_verified or is_wide or all(best is not each for each in iterates[-MAX_STALE_STEPS:]):
            return
        radius, probe_radius = _take_step(points, latest, step, radius)
        decrease = _evaluate_probes(points, latest, probe_radius, rng)
        factor = _narrow_factor(latest, decrease, radius, probe_radius)


def _fit_iterate(points: EvaluatedPoints, factor: Floats, curvature_sd: float) -> Iterate:
    """Fit a model whose prior is centred on the covariance with this `factor`."""
    (x, value), whitening = points.get_highest(), np.linalg.inv(factor)
    model = fit_quadratic((points.x - x) @ whitening.T, points.values - value, curvature_sd)
    change, widths = _update_axes(factor / points.objective.domain.scale[:, None], model.curvature)
    factor = factor @ change
    gradient_covariance = change.T @ model.covariance[: len(x), : len(x)] @ change
    return Iterate(
        laplace=LaplaceApproximation(x, value, factor, np.linalg.inv(factor)),
        model=model,
        model_whitening=whitening,
        gradient=change.T @ model.gradient,
        mass_error=float(gradient_covariance.trace()) / 2,
        log_widening=math.log(np.linalg.norm(change, 2)),
        min_width=float(widths.min()),
    )


def _take_step(
    points: EvaluatedPoints, iterate: Iterate, step: Floats, radius: float
) -> tuple[float, float]:
    """Evaluate `step` if it has enough gain. Return the new trust and probe radii."""
    laplace, gain, length = iterate.laplace, iterate.predict_gain(step), float(np.linalg.norm(step))
    probe_radius = max(math.sqrt(len(step)), PROBE_STEP_FRACTION * length)
    if gain > MIN_STEP_GAIN:
        end = points.objective.domain.clip(laplace.x + laplace.cov_factor @ step)
        ratio = (points.evaluate(end[None])[0] - laplace.log_density) / gain
        if ratio > GOOD_RATIO:
            radius = max(radius, EXPANSION * length)
        elif ratio < POOR_RATIO:
            radius = max(CONTRACTION * length, MIN_RADIUS)
            probe_radius = min(probe_radius, PROBE_RADIUS_RATIO * radius)
    probe_radius = min(probe_radius, MAX_PROBE_ROUGHNESS / iterate.model.roughness)
    return radius, max(probe_radius, MIN_PROBE_RADIUS)


def _narrow_factor(iterate: Iterate, decrease: float, radius: float, probe_radius: float) -> Floats:
    """Return the covariance factor, narrowed if the `decrease` at the probes was far too large."""
    factor, gradient_norm = iterate.laplace.cov_factor, min(iterate.gradient_norm, 2 * radius + 2)
    expected = probe_radius * (probe_radius / 2 + gradient_norm) + MIN_STEP_GAIN
    if decrease > MAX_DECREASE_RATIO * expected:
        return factor / math.sqrt(decrease / expected if decrease < np.inf else EXPANSION**2)
    return factor


def _measure_axes(points: EvaluatedPoints, steps: Floats) -> tuple[Floats, float]:
    """Return a diagonal factor of the covariance, and the first trust radius."""
    (x, value), domain = points.get_highest(), points.objective.domain
    steps = domain.adjust_steps(x, steps, 2)
    # At a bound, both steps are inward.
    multiples = np.where(domain.clip(x - steps) == x - steps, -1.0, 2.0)
    moves = np.vstack([np.diag(steps), np.diag(multiples * steps)])
    first, other = (points.evaluate(x + moves) - value).reshape(2, -1)
    second = 2 * (other - multiples * first) / (multiples * (multiples - 1))
    gradients = np.nan_to_num(np.abs((first - second / 2) / steps), nan=0.0, posinf=0.0)
    curvatures = np.where(np.isfinite(second), np.abs(second), 1.0) / steps**2
    curvatures = np.maximum(curvatures, gradients / domain.scale / 2) + (2 * domain.scale) ** -2
    radius = 1 + INITIAL_RADIUS_FRACTION * np.linalg.norm(gradients / np.sqrt(curvatures))
    return np.diag(curvatures**-0.5), float(radius)


def _update_axes(scaled_factor: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    """Return the matrix that whitens `curvature`, and the widths in the domain's scale."""
    eigenvalues, axes = np.linalg.eigh(curvature)
    change = axes / np.sqrt(np.maximum(eigenvalues, MIN_CURVATURE_RATIO))
    _, widths, rotation = np.linalg.svd(scaled_factor @ change)
    return change @ rotation.T * np.minimum(1, MAX_WIDTH / widths), widths


def _compute_step(domain: SearchDomain, iterate: Iterate, radius: float) -> Floats:
    """Return the whitened Newton step, shortened to `radius` and projected into the domain."""
    from scipy.optimize import lsq_linear

    laplace, step = iterate.laplace, iterate.gradient / max(1.0, iterate.gradient_norm / radius)
    end = laplace.x + laplace.cov_factor @ step
    if (domain.clip(end) == end).all():
        return step
    low, high = (np.array(domain.interior) - laplace.x) / domain.scale
    whitening = laplace.whitening * domain.scale
    return np.asarray(whitening @ lsq_linear(whitening, step, (low, high), method="bvls").x)


def _evaluate_probes(
    points: EvaluatedPoints, iterate: Iterate, radius: float, rng: np.random.Generator
) -> float:
    """Evaluate the most informative points at `radius` from the highest.

    Return the median decrease of log f.
    """
    (x, value), domain = points.get_highest(), points.objective.domain
    origin, whitening = iterate.laplace.x, iterate.model_whitening
    directions = rng.standard_normal((MIN_CANDIDATES + CANDIDATES_PER_DIM * len(x), len(x)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    candidates = x + directions @ (radius * iterate.laplace.cov_factor).T
    candidates = domain.clip(2 * domain.clip(candidates) - candidates)  # reflected at the bounds
    count = max(1, round(PROBES_PER_DIM * len(x)))
    z, highest_z = (candidates - origin) @ whitening.T, whitening @ (x - origin)
    rows = iterate.model.select_informative(z, highest_z, count)
    return value - float(np.median(points.evaluate(candidates[rows])))
