"""Local minimisation with a check of the result. Points are in the unit cube.

The fitter's `maximize_bfgs` finds the same minima in benchmarks/optima.py, but it is designed for
batches of searches: one at a time, it took up to 2.5 times the CPU of L-BFGS-B.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from proxymix._numerics.finite_difference import estimate_derivatives
from proxymix._numerics.linalg import EPS
from proxymix._optimization.objective import CubeObjective, compute_min_distance, reflect_into_cube
from proxymix._utils.types import Floats

VALUE_TOLERANCE = 1e-6
"""Values are equal if they differ by less than this fraction of their scale over the box."""

# All empirical; check changes with benchmarks/optima.py. Lengths are in the unit cube.
ROUNDING_FACTOR = 100  # A change of fewer rounding errors than this is not significant.
_MIN_STENCIL, _MAX_STENCIL = 1e-5, 0.1  # Limits on the step of a second difference.
_STENCIL_FACTOR = 30  # Its ratio to the step of a first difference.
_RESOLUTION = 1e-4  # A search that comes this close to a known minimum stops.
_STEP_TOLERANCE = 0.01  # A step below this many stencils ends a local search.
_MAX_MODEL_ERROR = 0.1  # As a fraction of the change that the quadratic model predicts.
_BOUND_DISTANCE = 1e-3  # Closer than this to a bound, the stencil is too coarse.
_LOG_GRID = np.append(_BOUND_DISTANCE ** np.geomspace(1, 100, 30), 0)  # Distances from a bound.


@dataclass(frozen=True, eq=False)
class Minimum:
    """A minimum at `point` of the cube of `objective`, with its derivatives in that cube."""

    objective: CubeObjective
    point: Floats
    x: Floats
    """The point in the user's coordinates."""
    value: float
    gradient: Floats
    hessian: Floats


def find_local_minimum(
    f: CubeObjective, start: Floats, value: float, radius: float, value_scale: float, known: Floats
) -> Minimum | None:
    """Return the minimum reached from `start`, or None if it is one of `known` (n, dim).

    If `f` is linear, a minimum close to a bound, but not on it, is refined on a log scale.
    """
    minimum = _minimize_locally(f, start, value, radius, value_scale, known)
    while f.is_linear and minimum and (log_start := _find_log_scale_start(minimum)):
        minimum = _minimize_locally(*log_start, _BOUND_DISTANCE, value_scale, known[:0])
    return minimum


def _find_log_scale_start(minimum: Minimum) -> tuple[CubeObjective, Floats, float] | None:
    """Find a linear axis on which a point close to a bound is lower than the bound itself.

    Return the objective with that axis on a log scale, and the lowest such point and its value.
    """
    f, point = minimum.objective, minimum.point
    is_near_bound = np.minimum(point, 1 - point) < _BOUND_DISTANCE
    for axis in np.flatnonzero(np.isnan(f.log_origins) & is_near_bound):
        bound, sign = (f.box.low[axis], 1) if point[axis] < 0.5 else (f.box.high[axis], -1)
        distances = np.unique((_LOG_GRID * f.widths[axis]).clip(min=compute_min_distance(bound)))
        x = np.tile(minimum.x, (len(distances) + 1, 1))
        x[:-1, axis] = bound + sign * distances
        values = np.append(f.evaluate(f.box.clip_to_interior(x[:-1])), minimum.value)
        best = values.argmin()
        if values[best] + ROUNDING_FACTOR * EPS * abs(values[best]) < values[0]:
            log_scaled = f.with_log_scale(np.where(np.arange(f.dim) == axis, bound, f.log_origins))
            return log_scaled, log_scaled.to_cube(x[best]), values[best]
    return None


def _minimize_locally(
    f: CubeObjective, start: Floats, value: float, radius: float, value_scale: float, known: Floats
) -> Minimum | None:
    """Run L-BFGS-B with a first step of `radius`, then Nelder-Mead if that is not enough.

    Nelder-Mead handles the cases with no smooth convex minimum: kinks, discontinuities and saddles.
    """
    step = np.sqrt(f.estimate_rounding(value, value_scale))
    stencil = min(max(_MIN_STENCIL, _STENCIL_FACTOR * step), _MAX_STENCIL)
    point, value = _run_lbfgs(f, start, value, radius, step, _STEP_TOLERANCE * stencil, known)
    if _is_near(point, known):
        return None
    minimum = _estimate_quadratic(f, point, value, stencil, value_scale)
    if (refined := _take_newton_step(f, minimum, stencil)) is not None:
        return refined
    point, value = _run_nelder_mead(f, point, radius, step, value_scale)
    if _is_near(point, known):
        return None
    return _estimate_quadratic(f, point, value, stencil, value_scale)


def _is_near(point: Floats, known: Floats) -> bool:
    return bool((np.abs(known - point).max(axis=1) < _RESOLUTION).any())


def _run_lbfgs(
    f: CubeObjective,
    start: Floats,
    value: float,
    radius: float,
    step: float,
    step_tolerance: float,
    known: Floats,
) -> tuple[Floats, float]:
    """Run L-BFGS-B, rescaled so that `radius` and the first gradient have length one."""
    from scipy.optimize import minimize

    def evaluate_with_gradient(point: Floats) -> tuple[float, Floats]:
        steps = np.where(point + step < 1, step, -step)
        values = f(np.vstack([point, point + np.diag(steps)]))
        if np.isinf(values).any():
            return np.inf, np.zeros(f.dim)
        return values[0], (values[1:] - values[0]) / steps

    initial = evaluate_with_gradient(start)
    value_unit = radius * float(np.hypot.reduce(np.abs(initial[1])))
    iterates = [(start, value)]

    def evaluate_scaled(v: Floats) -> tuple[float, Floats]:
        trial_value, gradient = evaluate_with_gradient(start + radius * v) if v.any() else initial
        return min((trial_value - value) / value_unit, 1e3), gradient * (radius / value_unit)

    def check_iterate(intermediate_result: Any) -> None:
        point = start + radius * intermediate_result.x
        iterates.append((point, value + value_unit * intermediate_result.fun))
        if np.abs(point - iterates[-2][0]).max() < step_tolerance or _is_near(point, known):
            raise StopIteration

    if value_unit > 0:
        options: Any = {
            "method": "L-BFGS-B",
            "bounds": np.column_stack([-start, 1 - start]) / radius,
            "options": {"ftol": 0, "gtol": 0, "maxls": 10, "maxcor": 10 + f.dim},
        }
        minimize(evaluate_scaled, np.zeros(f.dim), jac=True, callback=check_iterate, **options)
    end = iterates[-1][0].clip(0, 1)
    return end, f(end[None])[0]


def _estimate_quadratic(
    f: CubeObjective, point: Floats, value: float, stencil: float, value_scale: float
) -> Minimum:
    """Take central differences away from the bounds. An infeasible point gets a high value."""

    def evaluate_change(points: Floats) -> Floats:
        return np.nan_to_num(f(points) - value, posinf=value_scale)

    centre = point.clip(stencil, 1 - stencil)
    _, (gradient,), (hessian,) = estimate_derivatives(evaluate_change, centre[None], stencil)
    gradient += hessian @ (point - centre)
    return Minimum(f, point, f.to_user(point), value, gradient, hessian)


def _take_newton_step(f: CubeObjective, minimum: Minimum, stencil: float) -> Minimum | None:
    """Take a Newton step; return None unless the model is convex, local and accurate."""
    point, gradient, hessian = minimum.point, minimum.gradient, minimum.hessian
    free = np.where(gradient > 0, point, 1 - point) > _STEP_TOLERANCE * stencil
    curvatures, axes = np.linalg.eigh(hessian[np.ix_(free, free)])
    if (curvatures <= 0).any():
        return None
    steps = np.zeros((3, f.dim))
    steps[:, free] = -axes @ (gradient[free] @ axes / curvatures)
    if np.abs(steps).max() > 3 * stencil:
        return None
    steps[1:, free] += np.outer([0.25, -0.25], stencil * axes.sum(axis=1))
    points = (point + steps).clip(0, 1)
    steps, values = points - point, f(points)
    predicted = steps @ gradient + np.vecdot(steps @ hessian, steps) / 2
    if np.abs(values - minimum.value - predicted).max() > _MAX_MODEL_ERROR * np.ptp(predicted):
        return None
    if values[0] > minimum.value:
        return minimum
    gradient = gradient + hessian @ steps[0]
    return Minimum(f, points[0], f.to_user(points[0]), values[0], gradient, hessian)


def _run_nelder_mead(
    f: CubeObjective, point: Floats, radius: float, step: float, value_scale: float
) -> tuple[Floats, float]:
    """Run Nelder-Mead, restarting until it stops moving, as a simplex can collapse early.

    It continues below `step` if its values still differ. Points are reflected in the bounds, as
    clipping would flatten the simplex.
    """
    from scipy.optimize import minimize

    def evaluate(u: Floats) -> float:
        return float(f(reflect_into_cube(u)[None])[0])

    size = radius / 10
    while True:
        simplex = point + size * np.vstack([np.zeros(f.dim), np.eye(f.dim)])
        tolerances = {"xatol": step, "fatol": np.inf, "adaptive": f.dim > 2}
        options: Any = {"initial_simplex": simplex, **tolerances}
        result = minimize(evaluate, point, method="Nelder-Mead", options=options)
        distance = np.abs(reflect_into_cube(result.x) - point).max()
        point, value = reflect_into_cube(result.x), float(result.fun)
        values = result.final_simplex[1]
        if distance >= 100 * step:
            size = -np.sign(size) * min(distance, abs(size))
        elif step > 1e3 * EPS and value + VALUE_TOLERANCE * value_scale < values.max() < np.inf:
            size, step = step, step / 1e3
        else:
            return point, value
