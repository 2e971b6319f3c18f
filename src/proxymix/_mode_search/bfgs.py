"""BFGS searches that advance together, so that their evaluations come in batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._numerics import linalg
from proxymix._utils.types import Floats, Ints, Mask

# All empirical, except Powell's. A search ends when both gains of log f are below these:
MIN_PREDICTED_GAIN, MIN_ACTUAL_GAIN = 0.02, 0.002
MAX_STEP_FACTOR = 2  # times the domain's `max_step`
MAX_FIRST_STEP = 1e3  # times the Newton step
MIN_CURVATURE_RATIO = 0.05  # of the rescaling in one update
POWELL_DAMPING = 0.1
ACTIVE_BOUND_DISTANCE = 1e-3  # of the domain's scale
MAX_LINE_STEPS, BACKTRACKING_RANGE = 16, (0.1, 0.5)
EXPANSION_RATIO = 0.62  # of the actual to the linear gain; a parabola's best step has 0.5
# On an exponential slope, a step this long gains this much, and its curvature is misleading:
STEEP_LENGTH, STEEP_GAIN, STEEP_LINE_GAIN = 8, 1e4, 1e3


@dataclass(frozen=True, eq=False)
class BFGSState:
    """Points (m, dim), their values (m,), and estimates (m, dim, dim) of −∇².

    `maximize_bfgs` updates the arrays in place, and advances the searches that are `active`.
    """

    x: Floats
    values: Floats
    curvatures: Floats
    active: Mask

    @classmethod
    def from_points(cls, x: Floats, values: Floats, curvatures: Floats) -> BFGSState:
        curvatures = np.array(np.broadcast_to(curvatures, (*x.shape, x.shape[1])))
        return cls(x.copy(), values.copy(), curvatures, np.ones(len(x), dtype=bool))

    def take(self, mask: Mask) -> BFGSState:
        """Return the searches selected by `mask`, all active again."""
        return self.from_points(self.x[mask], self.values[mask], self.curvatures[mask])


def maximize_bfgs(
    objective: Objective, state: BFGSState, expected_maximum: float | None = None
) -> Iterator[Ints]:
    """Yield the indices of the searches that moved, after each step. The caller may stop any.

    With `expected_maximum`, the first step aims at that value, as a longer one often ends in
    another basin.
    """
    domain, initial_curvatures = objective.domain, state.curvatures.copy()
    previous_x, previous_gradients = state.x.copy(), np.zeros_like(state.x)
    is_reset = np.ones(len(state.x), dtype=bool)
    while len(rows := np.flatnonzero(state.active)):
        x, values, is_first = state.x[rows], state.values[rows], is_reset[rows]
        gradients = objective.compute_gradients(x, values, linalg.diagonal(state.curvatures[rows]))
        curvatures = _update_curvatures(
            state.curvatures[rows], x - previous_x[rows], previous_gradients[rows] - gradients
        )
        curvatures[is_first] = initial_curvatures[rows[is_first]]
        steps = _compute_newton_steps(domain, x, gradients, curvatures)
        predicted = (steps * gradients).sum(axis=1)
        factors = np.ones(len(x))
        if expected_maximum is not None:
            aimed = (np.maximum(expected_maximum - values, 1.0) / predicted).clip(0, MAX_FIRST_STEP)
            factors[is_first] = aimed[is_first]
        max_factors = MAX_STEP_FACTOR / np.abs(steps / domain.max_step(x)).max(axis=1)
        factors = np.fmin(max_factors, factors)
        curvatures[is_first] /= factors[is_first, None, None].clip(1e-100, 1.0)
        previous_x[rows], previous_gradients[rows] = x, gradients
        state.curvatures[rows] = curvatures
        state.x[rows], state.values[rows], lengths = _search_lines(
            objective, x, values, steps * factors[:, None], predicted * factors
        )
        gains = state.values[rows] - values
        is_progressing = (gains > MIN_ACTUAL_GAIN) | (predicted > MIN_PREDICTED_GAIN)
        state.active[rows] = (gains > 0) & is_progressing
        is_steep = (lengths > STEEP_LENGTH) & (gains > STEEP_GAIN)
        is_reset[rows] = is_steep & (expected_maximum is not None)
        yield rows


def _update_curvatures(curvatures: Floats, steps: Floats, changes: Floats) -> Floats:
    """Return the BFGS update, damped as by Powell (1978), and scaled down where f has flattened."""
    expected = linalg.matvec(curvatures, steps)
    predicted = (steps * expected).sum(axis=1)[:, None]
    measured = (steps * changes).sum(axis=1)[:, None]
    scaling = np.sqrt((measured / predicted).clip(MIN_CURVATURE_RATIO, 1.0))
    curvatures = curvatures * scaling[:, None]
    expected, predicted = expected * scaling, predicted * scaling
    damped = (1 - POWELL_DAMPING) * predicted / (predicted - measured)
    weight = np.where(measured < POWELL_DAMPING * predicted, damped, 1.0)
    changes = weight * changes + (1 - weight) * expected
    added = changes / np.sqrt((steps * changes).sum(axis=1))[:, None]
    removed = expected / np.sqrt(predicted)
    updated = curvatures + added[:, None] * added[..., None] - removed[:, None] * removed[..., None]
    is_valid = np.isfinite(updated).all(axis=(1, 2)) & (linalg.diagonal(updated) > 0).all(axis=1)
    return np.asarray(np.where(is_valid[:, None, None], updated, curvatures))


def _compute_newton_steps(
    domain: SearchDomain, x: Floats, gradients: Floats, curvatures: Floats
) -> Floats:
    """Return projected Newton steps, in which a coordinate at an active bound moves alone."""
    low, high = domain.interior
    diagonal, identity = linalg.diagonal(curvatures), np.eye(x.shape[1], dtype=bool)
    distances = np.where(gradients > 0, high - x, x - low)
    free = distances > np.minimum(
        np.abs(gradients) / diagonal, ACTIVE_BOUND_DISTANCE * domain.scale
    )
    units = np.sqrt(diagonal)
    scaled = curvatures / units[:, None] / units[..., None] * (free[:, None] & free[..., None])
    scaled = np.where(identity, 1 + 1e-12, scaled)
    steps = np.linalg.solve(scaled, (gradients / units)[..., None])[..., 0] / units
    projected = domain.clip(x + steps) - x
    steps = np.where(free & (projected != 0), steps, projected)
    is_ascent = (steps * gradients).sum(axis=1) > 0
    return np.where(is_ascent[:, None], steps, domain.clip(x + gradients / diagonal) - x)


def _search_lines(
    objective: Objective, x: Floats, values: Floats, steps: Floats, predicted: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the best points, their values, and the last step lengths.

    A step is shortened until it gains, and doubled while it gains nearly the linear prediction.
    """
    best_x, best_values = x.copy(), values.copy()
    lengths, rows = np.ones(len(x)), np.flatnonzero(predicted > 0)
    for _ in range(MAX_LINE_STEPS):
        if not len(rows):
            break
        trial_x = objective.domain.clip(x[rows] + lengths[rows, None] * steps[rows])
        trial_values = objective(trial_x)
        gains = trial_values - values[rows]
        ratios = gains / (lengths[rows] * predicted[rows])
        had_gain, better = best_values[rows] > values[rows], trial_values > best_values[rows]
        best_x[rows[better]], best_values[rows[better]] = trial_x[better], trial_values[better]
        is_steep = had_gain & (gains > STEEP_LINE_GAIN)
        expand = better & (lengths[rows] >= 1) & ((ratios > EXPANSION_RATIO) | is_steep)
        lengths[rows] *= np.where(expand, 2.0, (0.5 / (1 - ratios)).clip(*BACKTRACKING_RANGE))
        rows = rows[expand | (~better & ~had_gain)]
    return best_x, best_values, lengths
