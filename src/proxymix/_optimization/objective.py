"""The user's objective as a function on the unit cube."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._evaluation.evaluator import Evaluator
from proxymix._numerics.bounds import Box
from proxymix._numerics.linalg import EPS, TINY
from proxymix._target import Target
from proxymix._target.user_function import UserFunction
from proxymix._utils.types import Floats


class ObjectiveEvaluator(Evaluator):
    """Evaluates and counts the negated objective as a log-density, and records the best point."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._function = UserFunction(
            target.function, "objective", (), target.vectorized, is_objective=True
        )
        self.best_x, self.best_value = np.empty(0), np.inf

    def __call__(self, x: Floats) -> Floats:
        self.n_evals += len(x)
        values = self._function(x)
        best = values.argmin()
        if values[best] < self.best_value:
            self.best_x, self.best_value = x[best], values[best]
        return -values


@dataclass(frozen=True, eq=False)
class CubeObjective:
    """The objective at points of the unit cube, within a `budget` on `evaluator`.

    Attributes:
        log_origins: For each axis, NaN if it is linear, or else the bound from which the distance
            is on a log scale, (dim,).
        min_distances: The distance from that bound at the cube's lower face, (dim,).
    """

    evaluator: ObjectiveEvaluator
    budget: BudgetedEvaluator
    box: Box
    log_origins: Floats
    min_distances: Floats

    @property
    def dim(self) -> int:
        return len(self.widths)

    @cached_property
    def widths(self) -> Floats:
        return self.box.high - self.box.low

    @cached_property
    def is_linear(self) -> bool:
        return bool(np.isnan(self.log_origins).all())

    @cached_property
    def _log_ranges(self) -> Floats:
        return np.log(self.widths) - np.log(self.min_distances)

    def __call__(self, u: Floats) -> Floats:
        """Return the values (n,) at points `u` (n, dim) of the cube; +inf where infeasible."""
        return self.evaluate(self.to_user(u))

    def evaluate(self, x: Floats) -> Floats:
        """Return the values (n,) at points `x` (n, dim) in the user's coordinates."""
        return -self.budget(x)

    def with_budget_fraction(self, fraction: float) -> CubeObjective:
        """Return the objective with only `fraction` of the remaining evaluations."""
        return replace(self, budget=self.budget.with_budget_fraction(fraction))

    def with_log_scale(self, origins: Floats, min_distances: Floats | float = 0.0) -> CubeObjective:
        """Return the objective on a log scale of the distances from `origins`, where not NaN."""
        min_distances = compute_min_distance(origins).clip(min=min_distances)
        return replace(self, log_origins=origins.copy(), min_distances=min_distances)

    def to_user(self, u: Floats) -> Floats:
        """Map points of the unit cube to the user's coordinates, strictly inside the bounds."""
        x = self.box.low + u * self.widths
        if not self.is_linear:
            signs = np.where(self.log_origins == self.box.low, 1.0, -1.0)
            distances = np.exp(np.log(self.min_distances) + u * self._log_ranges)
            x = np.where(np.isnan(self.log_origins), x, self.log_origins + signs * distances)
        return self.box.clip_to_interior(x)

    def to_cube(self, x: Floats) -> Floats:
        """Invert `to_user`."""
        u = (x - self.box.low) / self.widths
        if not self.is_linear:
            log_ratios = np.log(np.abs(x - self.log_origins)) - np.log(self.min_distances)
            u = np.where(np.isnan(self.log_origins), u, (log_ratios / self._log_ranges).clip(0, 1))
        return u

    def compute_jacobian(self, u: Floats) -> Floats:
        """Return the diagonal (dim,) of the Jacobian of `to_user`."""
        log_scaled = (self.to_user(u) - self.log_origins) * self._log_ranges
        return np.where(np.isnan(self.log_origins), self.widths, log_scaled)

    def estimate_rounding(self, value: float, value_scale: float) -> float:
        """Return the rounding error of `value`, relative to the `value_scale` over the box."""
        offset = np.max(np.abs(self.box.low) / self.widths)
        return EPS * float(1 + abs(value) / value_scale + offset)


def compute_min_distance(bounds: Floats) -> Floats:
    """Return the smallest distance from each of `bounds` that floats can represent."""
    return np.spacing(np.abs(bounds)).clip(min=TINY)


def reflect_into_cube(u: Floats) -> Floats:
    """Map any point into the unit cube by reflection in its faces."""
    return np.abs((u + 1) % 2 - 1)
