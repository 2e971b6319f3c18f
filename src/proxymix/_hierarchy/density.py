"""The target on unconstrained coordinates."""

from dataclasses import dataclass, replace

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._mode_search.objective import MIN_LOG_DENSITY
from proxymix._numerics.bijector import Bijector, make_unconstraining_bijector
from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats, Mask

MAX_LOG_EXCURSION = 25.0  # of a log or logit beyond the design; bounds the ratios that log f forms


@dataclass(frozen=True, eq=False)
class UnconstrainedDensity:
    """The log-density of y = `bijector`(x), for points y (..., dim).

    It is −inf where x is outside `limits`, as a likelihood is often undefined there.
    """

    evaluator: BudgetedEvaluator
    bijector: Bijector
    limits: Box

    @classmethod
    def from_samples(
        cls, evaluator: BudgetedEvaluator, x: Floats, limits: Box
    ) -> UnconstrainedDensity:
        """Return the density with a log or logit of each bounded coordinate of samples x."""
        bijector = make_unconstraining_bijector(x, evaluator.target.box)
        y = bijector.forward(x)[0]
        margin = np.where(bijector.unconstrained, MAX_LOG_EXCURSION, np.inf)
        ends = bijector.inverse(np.column_stack([y.min(axis=1) - margin, y.max(axis=1) + margin]))
        low, high = np.fmax(ends[0], limits.low), np.fmin(ends[1], limits.high)
        return cls(evaluator, bijector, Box(low, high, limits.periodic))

    def without_transforms(self, axes: Mask) -> UnconstrainedDensity:
        unconstrained = self.bijector.unconstrained & ~axes
        return replace(self, bijector=replace(self.bijector, unconstrained=unconstrained))

    def get_limits(self, axes: Mask) -> Box:
        """Return the range of y in the coordinates `axes`; that of an angle is unbounded."""
        low, high = self.unconstrain(np.array([self.limits.low, self.limits.high]))
        is_periodic = self.limits.periodic
        low, high = np.where(is_periodic, -np.inf, low), np.where(is_periodic, np.inf, high)
        return Box(low[axes], high[axes], is_periodic[axes])

    def unconstrain(self, x: Floats) -> Floats:
        """Return y (n, dim) for x (n, dim)."""
        return self.bijector.forward(x)[0].T

    def constrain(self, y: Floats) -> Floats:
        """Return x (n, dim) for y (..., dim), with the leading axes flattened."""
        return self.bijector.box.wrap(self.bijector.inverse(y.reshape(-1, y.shape[-1]).T))

    def __call__(self, y: Floats) -> Floats:
        x = self.constrain(y)
        values = self.limits.evaluate_inside(self.evaluator, x) - self.bijector.forward(x)[1]
        return np.where(values > MIN_LOG_DENSITY, values, -np.inf).reshape(y.shape[:-1])

    def compute_gradients(self, y: Floats) -> Floats:
        """Return the gradients (..., dim), which the target must have; NaN outside `limits`."""
        x = self.constrain(y)
        gradients, is_inside = np.full(x.shape, np.nan), self.limits.contains(x)
        gradients[is_inside] = self.evaluator.gradient(x[is_inside])
        slopes, log_slope_gradients = self.differentiate_inverse(x)
        result: Floats = gradients * slopes + log_slope_gradients
        return result.reshape(y.shape)

    def differentiate_inverse(self, x: Floats) -> tuple[Floats, Floats]:
        """Return dx/dy and d log(dx/dy)/dy at x (n, dim)."""
        box, is_mapped = self.bijector.box, self.bijector.unconstrained
        from_low, from_high = 1 / (x - box.low), 1 / (box.high - x)
        slopes = np.where(is_mapped, 1 / (from_low + from_high), 1.0)
        return slopes, np.where(is_mapped, (from_low - from_high) * slopes, 0.0)
