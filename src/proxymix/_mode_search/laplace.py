"""The Gaussian that matches log f at a point, from finite differences with adaptive steps."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxymix._mode_search.objective import MIN_STEP_ULPS, UNKNOWN_SCALE, Objective
from proxymix._numerics.linalg import TINY
from proxymix._utils.types import Floats

# All empirical. The second difference of log f that a step should give:
SECOND_DIFFERENCE, NEWTON_SECOND_DIFFERENCE, MIN_RELATIVE_DIFFERENCE = 0.004, 0.3, 1e-11
MAX_STEP_ATTEMPTS, STEP_TOLERANCE = 24, 4  # a step within this factor of the ideal one is kept
MAX_STEP_FRACTION, INITIAL_STEP_FRACTION, NEWTON_STEP_FRACTION = 0.1, 1e-3, 0.01  # of `max_step`
MAX_PRIOR_STRETCH = 30
RIDGE_WIDTH_RATIO = 2.5  # of the width from the Hessian to the measured one
WIDTH_PROBE_DISTANCE = 1.5  # standard deviations
MAX_WIDTH_ATTEMPTS, WIDTH_TOLERANCE, MAX_WIDTH_FACTOR, WIDTH_DAMPING = 10, 0.3, 5, 0.6
MAX_ASYMMETRY = 4  # between the decreases on two sides, for their mean to set the width
NEWTON_MULTIPLES = (1, 2, 3)


@dataclass(frozen=True, eq=False)
class LaplaceApproximation:
    """log f is `log_density` at x, and decreases by about |whitening (x' − x)|² / 2 at x'.

    Attributes:
        cov_factor: The inverse of `whitening`.
        on_ridge: Whether log f has almost no curvature in some direction.
    """

    x: Floats
    log_density: float
    cov_factor: Floats
    whitening: Floats
    on_ridge: bool = False

    @classmethod
    def from_widths(cls, x: Floats, log_density: float, widths: Floats) -> LaplaceApproximation:
        return cls(x, log_density, np.diag(widths), np.diag(1 / widths))

    @cached_property
    def log_mass(self) -> float:
        log_det = float(np.linalg.slogdet(self.cov_factor)[1])
        return self.log_density + log_det + len(self.x) / 2 * math.log(2 * math.pi)

    @cached_property
    def curvature(self) -> Floats:
        return np.asarray(self.whitening.T @ self.whitening)


def fit_laplace(
    objective: Objective, x: Floats, value: float, curvatures: Floats
) -> LaplaceApproximation:
    """Return Laplace's approximation at x, with each axis scaled to the measured width of log f.

    `curvatures` (dim,) estimates the diagonal of −∇² log f.
    """
    max_step = objective.domain.max_step(x)
    initial = np.minimum(np.sqrt(SECOND_DIFFERENCE / curvatures), MAX_STEP_FRACTION * max_step)
    steps, first, second = _measure_axis_differences(objective, x, value, initial)
    hessian, gradients = (
        _measure_cross_differences(objective, x, value, steps, first),
        first + second / 2,
    )
    gradients *= gradients**2 > np.abs(second)  # At a bound or a kink, the gradient sets the width.
    diagonal, min_diagonal = np.abs(second) + gradients**2, (steps / max_step) ** 2 / 2
    np.fill_diagonal(hessian, np.maximum(diagonal, min_diagonal))
    units = np.sqrt(hessian.diagonal()) + TINY
    hessian = np.nan_to_num(hessian / units / units[:, None]).clip(-1, 1)
    # The metric determines the axes of flat directions, so use the prior's where that is stable.
    contraction = units / np.abs(steps) * max_step
    stretch = np.nan_to_num(contraction / np.median(contraction), nan=1.0)
    stretch = stretch.clip(1 / MAX_PRIOR_STRETCH, MAX_PRIOR_STRETCH)
    eigenvalues, axes = np.linalg.eigh(hessian * stretch * stretch[:, None])
    units /= stretch * steps  # signed, as a step is reversed at an upper bound
    predicted, directions = np.maximum(np.abs(eigenvalues), 1e-14) ** -0.5, axes / units[:, None]
    widths = _measure_widths(objective, x, value, directions, predicted)
    on_ridge = bool((predicted > RIDGE_WIDTH_RATIO * widths).any() or eigenvalues[0] < 0)
    return LaplaceApproximation(x, value, directions * widths, (axes / widths).T * units, on_ridge)


def measure_curvatures(
    objective: Objective, x: Floats, value: float, estimate: Floats | None
) -> Floats:
    """Return the diagonal (dim,) of −∇² log f, raised so that no Newton step exceeds `max_step`."""
    max_step = objective.domain.max_step(x)
    is_known = max_step < UNKNOWN_SCALE
    scales = np.where(is_known, max_step, np.abs(x).clip(min=1.0))
    initial = INITIAL_STEP_FRACTION * scales
    if estimate is not None:
        initial = np.minimum(np.sqrt(SECOND_DIFFERENCE / estimate), MAX_STEP_FRACTION * max_step)
    steps, first, second = _measure_axis_differences(objective, x, value, initial)
    magnitudes = np.maximum(abs(steps), abs(x))
    longest = np.where(is_known, max_step, 10 * magnitudes)
    return np.abs(second) / steps**2 + np.abs(first / steps) / longest + max_step**-2


def take_newton_step(
    objective: Objective, x: Floats, value: float, curvatures: Floats
) -> tuple[Floats, float]:
    """Return the best of a few multiples of the Newton step from x, and log f there.

    A mode may dominate log f only far from its centre, in a region that a gradient step leaves at
    once. The Hessian there still points to it: if log f decreases as the power p of the distance,
    the mode is p − 1 Newton steps away.
    """
    initial = np.minimum(curvatures**-0.5, NEWTON_STEP_FRACTION * objective.domain.max_step(x))
    steps, first, second = _measure_axis_differences(
        objective, x, value, initial, NEWTON_SECOND_DIFFERENCE
    )
    hessian = _measure_cross_differences(objective, x, value, steps, first) + np.diag(second)
    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(hessian).clip(-1e100, 1e100))
    step = axes / np.abs(eigenvalues).clip(min=1e-9) @ axes.T @ (first + second / 2)
    ends = objective.domain.clip_to_limits(
        x + np.outer(NEWTON_MULTIPLES, np.nan_to_num(step) * steps)
    )
    values = objective(ends)
    return ends[values.argmax()], float(values.max())


def _measure_axis_differences(
    objective: Objective, x: Floats, value: float, steps: Floats, ideal: float = SECOND_DIFFERENCE
) -> tuple[Floats, Floats, Floats]:
    """Return steps along the axes, and the first and negated second differences of log f.

    Each step is resized until its second difference is near `ideal`.
    """
    ideal = max(ideal, MIN_RELATIVE_DIFFERENCE * abs(value))
    longest, shortest = (
        MAX_STEP_FRACTION * objective.domain.max_step(x),
        MIN_STEP_ULPS * np.spacing(np.abs(x)),
    )
    steps, first, second = steps.copy(), np.zeros(len(x)), np.zeros(len(x))
    pending, proposed = np.arange(len(x)), steps.copy()
    for attempt in range(MAX_STEP_ATTEMPTS):
        steps[pending] = objective.domain.adjust_steps(x, proposed, 2)[pending]
        moves = np.diag(steps)[pending]
        once, twice = objective(np.array([x + moves, x + 2 * moves])) - value
        first[pending], second[pending] = once, 2 * once - twice
        factors = np.sqrt(ideal / np.abs(second)).clip(1e-2, 1e2 if attempt < 2 else 30)
        max_factors = (1e3 * ideal / np.abs(first)).clip(min=1)
        factors = np.minimum(factors, max_factors)
        # A step that left the support is reversed, and every other time shortened too.
        factors = np.where(np.isfinite(second), factors, -1.0 if attempt % 2 == 0 else -0.05)
        proposed = (steps * factors).clip(-longest, longest)
        is_close = (proposed / steps > 1 / STEP_TOLERANCE) & (proposed / steps < STEP_TOLERANCE)
        pending = pending[~(is_close | (np.abs(proposed) < shortest))[pending]]
        if not len(pending):
            break
    is_finite = np.isfinite(second)
    return steps, np.where(is_finite, first, 0.0), np.where(is_finite, second, 1.0)


def _measure_cross_differences(
    objective: Objective, x: Floats, value: float, steps: Floats, first: Floats
) -> Floats:
    """Return the off-diagonal part of −∇² log f, in units of `steps`."""
    moves = np.diag(steps)
    if objective.gradient:
        gradients = objective.gradient(objective.domain.box.wrap(np.vstack([x, x + moves])))
        cross = (gradients[0] - gradients[1:]) * steps
        return np.asarray((cross + cross.T) / 2)
    i, j = np.triu_indices(len(x), 1)
    cross = np.zeros_like(moves)
    cross[i, j] = cross[j, i] = first[i] + first[j] + value - objective(x + moves[i] + moves[j])
    return np.where(np.isfinite(cross), cross, 0.0)


def _measure_widths(
    objective: Objective, x: Floats, value: float, axes: Floats, widths: Floats
) -> Floats:
    """Return the standard deviations along the columns of `axes`, on the side that is wider."""
    widest = 1 / np.linalg.norm(axes / objective.domain.max_step(x)[:, None], axis=0)
    widths, pending = np.minimum(widths, widest), np.arange(len(x))
    for attempt in range(MAX_WIDTH_ATTEMPTS):
        moves = WIDTH_PROBE_DISTANCE * (axes * widths).T[pending]
        ends = np.array([x + moves, x - moves])
        decreases = value - objective(ends)
        is_outside = (objective.domain.clip(ends) != ends).any(axis=2)
        decreases = np.where(is_outside, decreases[::-1], decreases)
        smaller = decreases.min(axis=0)
        is_symmetric = decreases.max(axis=0) < MAX_ASYMMETRY * smaller
        decrease = np.where(is_symmetric, decreases.mean(axis=0), smaller).clip(min=1e-3)
        factors = (WIDTH_PROBE_DISTANCE / np.sqrt(2 * decrease)).clip(
            1 / MAX_WIDTH_FACTOR, MAX_WIDTH_FACTOR
        )
        factors **= WIDTH_DAMPING if attempt else 1
        factors[is_outside.all(axis=0)] = 1.0  # In a corner, only the Hessian gives a width.
        resized = np.minimum(widths[pending] * factors, widest[pending])
        has_changed = np.abs(np.log(resized / widths[pending])) > WIDTH_TOLERANCE
        pending = pending[has_changed]
        widths[pending] = resized[has_changed]
        if not len(pending):
            break
    return np.asarray(widths)
