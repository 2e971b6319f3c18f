"""The modes that have been found, and the local searches that add to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._mode_search.bfgs import BFGSState, maximize_bfgs
from proxymix._mode_search.laplace import LaplaceApproximation, fit_laplace, measure_curvatures
from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._numerics import linalg
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/modes.py. Differences of log f are in nats.
NEGLIGIBLE_LOG_MASS = 10.0  # below the heaviest mode, plus dim / 2 for the error of Laplace's mass
DEFICIT_OFFSET = 5.0  # added to each deficit, so that their ratios are stable near a mode
MAX_CURVATURE_EXCESS = 8.0  # a log ratio of deficits, at which a mode's curvature stalls BFGS
MAX_LOG_CURVATURE_ERROR = 2.0
BASE_STEP_COUNT, STEPS_PER_DIM = 100, 10
BFGS_BUDGET_FRACTION = 0.75  # the rest is for the Laplace approximations
MIN_VALLEY_DEPTH, VALLEY_POSITIONS = 0.5, np.array([[0.2], [0.53], [0.85]])
SAME_OPTIMUM_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class ModeRegistry:
    """The results of the local searches so far.

    Attributes:
        negligible_optima: log f at the distinct local maxima that are too low to have any mass.
        truncated: Whether the budget stopped a search, so that a mode may have been lost.
    """

    domain: SearchDomain
    modes: tuple[LaplaceApproximation, ...] = ()
    negligible_optima: tuple[float, ...] = ()
    truncated: bool = False

    @cached_property
    def heaviest(self) -> LaplaceApproximation:
        return max(self.modes, key=lambda mode: mode.log_mass)

    @cached_property
    def min_log_mass(self) -> float:
        return self.heaviest.log_mass - NEGLIGIBLE_LOG_MASS - len(self.domain.scale) / 2

    @cached_property
    def major_modes(self) -> tuple[LaplaceApproximation, ...]:
        """The modes that may have mass. One above the heaviest may be the neck of a funnel."""
        level, floor = self.heaviest.log_density, self.min_log_mass
        return tuple(m for m in self.modes if m.log_mass > floor or m.log_density >= level)

    @cached_property
    def log_densities(self) -> Floats:
        """log f at each mode, (n_modes, 1)."""
        return np.array([[mode.log_density] for mode in self.modes])

    def predict_deficits(self, x: Floats) -> Floats:
        """Return how far each mode's Gaussian is below its maximum at x, (n_modes, n)."""
        z = np.array([self.domain.subtract(x, mode.x) @ mode.whitening.T for mode in self.modes])
        return np.asarray(0.5 * np.einsum("knd,knd->kn", z, z))

    def compare_deficits(self, x: Floats, values: Floats) -> Floats:
        """Return the log of the actual over the predicted deficit of log f, (n_modes, n)."""
        highest = self.log_densities.max()
        predicted = highest - self.log_densities + self.predict_deficits(x) + DEFICIT_OFFSET
        actual = (highest - values).clip(min=0) + DEFICIT_OFFSET
        return np.asarray(np.log(actual / predicted))

    def is_in_known_basin(self, x: Floats, values: Floats) -> Mask:
        """Return which points are within 2 sd of a mode, or near one and match its Gaussian."""
        if not self.modes:
            return np.zeros(len(x), dtype=bool)
        predicted, actual = self.predict_deficits(x), self.log_densities - values
        is_central = (predicted < 2) & (actual > -0.5) & (actual < 6)
        matches = (predicted < 15 + x.shape[1]) & (np.abs(actual - predicted) < 0.5 + predicted / 5)
        return np.asarray((is_central | matches).any(axis=0))

    def make_objective(self, evaluator: BudgetedEvaluator) -> Objective:
        has_gradient = evaluator.target.has_gradient and not np.any(self.domain.resolution)
        return Objective(self.domain, evaluator, evaluator.gradient if has_gradient else None)

    def search_from(self, x: Floats, values: Floats, evaluator: BudgetedEvaluator) -> ModeRegistry:
        """Return the registry after local searches from x (m, dim), as far as the budget allows."""
        objective = self.make_objective(evaluator.with_budget_fraction(BFGS_BUDGET_FRACTION))
        state = BFGSState.from_points(x, values, self._guess_curvatures(x, values))
        state, has_converged = run_within_budget(self._optimize(objective, state), state)
        steps = self._register(state, self.make_objective(evaluator))
        registry, has_finished = run_within_budget(steps, self)
        if not registry.modes:  # The budget ran out first, or noise in log f left no Hessian.
            best = state.values.argmax()
            widths = np.fmin(linalg.diagonal(state.curvatures[best]) ** -0.5, self.domain.scale)
            mode = LaplaceApproximation.from_widths(state.x[best], state.values[best], widths)
            registry = replace(registry, modes=(mode,))
        domain = self.domain.with_limits_around(np.array([m.x for m in registry.major_modes]))
        truncated = self.truncated or not (has_converged and has_finished)
        return replace(registry, domain=domain, truncated=truncated)

    def _guess_curvatures(self, x: Floats, values: Floats) -> Floats:
        """Return the mean curvature of the known modes, or that of a tenth of the prior."""
        default = np.diag((0.1 * self.domain.scale.clip(max=1e20)) ** -2)
        if not self.modes:
            return default
        is_flatter = self.compare_deficits(x, values).max(axis=0) < -MAX_CURVATURE_EXCESS
        known = np.mean([mode.curvature for mode in self.major_modes], axis=0)
        uses_default = is_flatter[:, None, None]
        curvatures: Floats = np.where(uses_default, default, known)
        return curvatures

    def _optimize(self, objective: Objective, state: BFGSState) -> Iterator[BFGSState]:
        """Run BFGS, and run it again with measured curvatures, since a wrong one can stall it."""
        if self.modes:
            yield (state := self._run_bfgs(objective, state, self.log_densities.max()))
        for x, value, curvature in zip(state.x, state.values, state.curvatures, strict=True):
            estimate = curvature.diagonal()
            measured = measure_curvatures(objective, x, value, estimate if self.modes else None)
            if np.abs(np.log(estimate / measured)).max() > MAX_LOG_CURVATURE_ERROR:
                curvature[:] = np.diag(measured)
        yield self._run_bfgs(objective, state, None)

    def _run_bfgs(self, objective: Objective, state: BFGSState, maximum: float | None) -> BFGSState:
        """Return the searches that converged outside the known basins."""
        is_known = np.zeros(len(state.x), dtype=bool)
        max_steps = BASE_STEP_COUNT + STEPS_PER_DIM * state.x.shape[1]
        for rows in islice(maximize_bfgs(objective, state, maximum), max_steps):
            is_known[rows] = self.is_in_known_basin(state.x[rows], state.values[rows])
            state.active[is_known] = False
        return state.take(~is_known)

    def _register(self, state: BFGSState, objective: Objective) -> Iterator[ModeRegistry]:
        """Yield the registry with each end of a search that is a new local maximum."""
        registry = self
        for row in np.argsort(-state.values):
            x, value = state.x[row], float(state.values[row])
            if registry.modes and not registry._is_separate(x, value, objective):
                continue
            if not registry.modes or registry._may_have_mass(x, value):
                mode = fit_laplace(objective, x, value, linalg.diagonal(state.curvatures[row]))
                if np.isfinite(mode.log_mass):
                    registry = replace(registry, modes=(*registry.modes, mode))
            elif not np.isclose(registry.negligible_optima, value, 0, SAME_OPTIMUM_TOLERANCE).any():
                registry = replace(registry, negligible_optima=(*registry.negligible_optima, value))
            yield registry

    def _may_have_mass(self, x: Floats, value: float) -> bool:
        """Return whether a mode this high would matter if it were as wide as the prior."""
        return bool(value + np.log(3 * self.domain.max_step(x)).sum() > self.min_log_mass + 3)

    def _is_separate(self, x: Floats, value: float, objective: Objective) -> bool:
        """Apply the hill-valley test (Ursem 1999) between x and the two nearest modes.

        It also rejects the end of a search that stalled on the slope of a known mode.
        """
        if self.is_in_known_basin(x[None], np.array([value]))[0]:
            return False
        for index in np.argsort(self.predict_deficits(x[None])[:, 0])[:2]:
            mode = self.modes[index]
            between = mode.x + VALLEY_POSITIONS * self.domain.subtract(x, mode.x)
            is_lower = value - mode.log_density < MIN_VALLEY_DEPTH
            if is_lower and objective(between).min() > value - MIN_VALLEY_DEPTH:
                return False
        return True
