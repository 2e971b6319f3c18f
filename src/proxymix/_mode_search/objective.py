"""The region that the local searches cover, and the values and gradients of log f on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats

MIN_LOG_DENSITY = -1e250  # differences of lower values would overflow
UNKNOWN_SCALE = 1e30  # a larger `scale` means that the target gives no hint of its size
BOUND_MARGIN = 1e-10  # of `scale`
LIMIT_QUANTILE = 1e-3  # empirical
MIN_STEP_ULPS = 16
# Forward differences, in standard deviations: the usual step, and the growth that keeps rounding
# negligible where |log f| is large. No step exceeds a fraction of `max_step`. All empirical.
DIFFERENCE_STEP, ROUNDING_STEP, MAX_DIFFERENCE_FRACTION = 3e-3, 1e-6, 1e-3


@dataclass(frozen=True, eq=False)
class SearchDomain:
    """The bounds of a target, with the centre and the scale, (dim,) each, of its prior.

    Attributes:
        limits: The part of `box` in which jumps and importance samples stay. It begins at the
            prior's extreme quantiles, beyond which a likelihood is often undefined, and grows
            where the posterior approaches it.
        resolution: Where positive, log f is a step function, and differences take multiples of it.
    """

    box: Box
    centre: Floats
    scale: Floats
    limits: Box
    resolution: Floats | float = 0.0

    @cached_property
    def interior(self) -> tuple[Floats, Floats]:
        """The lowest and highest values that a search visits; infinite for an angle."""
        box = self.box
        margin = BOUND_MARGIN * np.where(self.scale < UNKNOWN_SCALE, self.scale, 0.0)
        low, high = box.clip_to_interior(np.array([box.low + margin, box.high - margin]))
        return np.where(box.periodic, -np.inf, low), np.where(box.periodic, np.inf, high)

    def with_limits_around(self, x: Floats, weights: Floats | None = None) -> SearchDomain:
        """Return the domain with `limits` twice as far from `centre` as the points x (n, dim).

        Of weighted points, only the extreme quantiles count.
        """
        if weights is not None:
            levels = [LIMIT_QUANTILE, 1 - LIMIT_QUANTILE]
            x = np.quantile(x, levels, axis=0, weights=weights, method="inverted_cdf")
        far = 2 * x[np.isfinite(x).all(axis=1)] - self.centre
        low = np.maximum(np.vstack([far, self.limits.low]).min(axis=0), self.box.low)
        high = np.minimum(np.vstack([far, self.limits.high]).max(axis=0), self.box.high)
        return replace(self, limits=Box(low, high, self.box.periodic))

    def max_step(self, x: Floats) -> Floats:
        """Return the longest useful step from x: `scale`, or more in the tail of the prior."""
        return np.maximum(self.scale, np.abs(self.subtract(x, self.centre)) / 2)

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.interior[0]), self.interior[1])

    def clip_to_limits(self, x: Floats) -> Floats:
        return self.clip(np.where(self.box.periodic, x, x.clip(self.limits.low, self.limits.high)))

    def subtract(self, x: Floats, origin: Floats) -> Floats:
        """Return x − origin, with the shortest difference for each angle."""
        difference, periodic = x - origin, self.box.periodic
        if periodic.any():
            periods = (self.box.high - self.box.low)[periodic]
            difference[..., periodic] -= periods * np.round(difference[..., periodic] / periods)
        return difference

    def adjust_steps(self, x: Floats, steps: Floats, n_steps: int = 1) -> Floats:
        """Return representable steps along the axes, reversed where `n_steps` cross a bound."""
        min_lengths = MIN_STEP_ULPS * np.spacing(np.abs(x))
        lengths = np.maximum(abs(steps), min_lengths)
        if np.any(resolution := self.resolution):
            multiples = np.round(lengths / np.where(resolution, resolution, np.inf)).clip(min=1)
            lengths = np.where(resolution, multiples * resolution, lengths)
        steps = np.copysign(lengths, steps)
        ends = x + n_steps * steps
        return np.asarray(x + np.where(ends == self.clip(ends), steps, -steps) - x)


@dataclass(frozen=True, eq=False)
class Objective:
    """A function of points (n, dim) to maximise on a domain, with its gradient if that is known."""

    domain: SearchDomain
    function: Callable[[Floats], Floats]
    gradient: Callable[[Floats], Floats] | None = None

    def __call__(self, x: Floats) -> Floats:
        """Return the values (...) at points x (..., dim)."""
        points = self.domain.box.wrap(x.reshape(-1, x.shape[-1]))
        values = self.function(points).reshape(x.shape[:-1])
        return np.where(values > MIN_LOG_DENSITY, values, -np.inf)

    def compute_gradients(self, x: Floats, values: Floats, curvatures: Floats) -> Floats:
        """Return the gradients (m, dim), by forward differences unless they are known.

        `curvatures` (m, dim) estimates the diagonal of −∇², which sizes the steps and removes
        their first-order error. That halves the cost of the central differences in `_numerics`.
        """
        if self.gradient:
            return self.gradient(self.domain.box.wrap(x))
        rounding_sizes = ROUNDING_STEP * np.sqrt(np.abs(values))
        steps = np.maximum(DIFFERENCE_STEP, rounding_sizes)[:, None] / np.sqrt(curvatures)
        steps = np.minimum(steps, MAX_DIFFERENCE_FRACTION * self.domain.max_step(x))
        steps, identity = self.domain.adjust_steps(x, steps), np.eye(x.shape[1])
        differences = self(x[:, None] + steps[:, None] * identity) - values[:, None]
        rows, axes = np.nonzero(differences == -np.inf)
        if len(rows):
            steps[rows, axes] *= -1
            differences[rows, axes] = self(x[rows] + steps[rows] * identity[axes]) - values[rows]
        gradients = differences / steps + 0.5 * curvatures * steps * (differences != 0)
        return np.where(np.isfinite(gradients), gradients, 0.0)
