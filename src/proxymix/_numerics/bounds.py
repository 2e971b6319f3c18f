"""The rectangular support of a target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxymix._utils.types import Floats, Mask

MAX_COORDINATE = 1e150
"""Samples from a wide prior are clipped to this, as squares of larger numbers overflow."""


@dataclass(frozen=True, eq=False)
class Box:
    """An open interval (`low`, `high`) per coordinate. It may be infinite, or `periodic`."""

    low: Floats
    high: Floats
    periodic: Mask

    @classmethod
    def unbounded(cls, dim: int) -> Box:
        """Return the whole space."""
        return cls(np.full(dim, -np.inf), np.full(dim, np.inf), np.zeros(dim, dtype=bool))

    def contains(self, x: Floats) -> Mask:
        """Return which rows of `x` (n, dim) are finite and strictly inside."""
        inside: Mask = np.logical_and.reduce((x > self.low) & (x < self.high), axis=-1)
        return inside

    def evaluate_inside(self, log_f: Callable[[Floats], Floats], x: Floats) -> Floats:
        """Return `log_f` at the rows of x (n, dim) that are inside, and −inf at the others."""
        values, inside = np.full(len(x), -np.inf), self.contains(x)
        values[inside] = log_f(x[inside])
        return values

    def clip_to_interior(self, x: Floats) -> Floats:
        """Move values that are on or beyond a bound to the nearest float inside it."""
        return x.clip(np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))

    def get_interior_point(self) -> Floats:
        """Return a point (dim,) at the midpoint of two bounds, 1 from a single bound, or at 0."""
        one_sided = np.where(self.low > -np.inf, self.low + 1, np.fmin(self.high - 1, 0.0))
        with np.errstate(invalid="ignore"):
            midpoint = self.low / 2 + self.high / 2
        return self.clip_to_interior(np.where(np.isfinite(midpoint), midpoint, one_sided))

    def wrap(self, x: Floats) -> Floats:
        """Return a copy of `x` with its periodic coordinates strictly inside their range."""
        wrapped = np.array(x, dtype=float)
        if self.periodic.any():
            angles, low = x[..., self.periodic], self.low[self.periodic]
            periods = self.high[self.periodic] - low
            wrapped[..., self.periodic] = angles - np.floor((angles - low) / periods) * periods
            wrapped = np.where(self.periodic, self.clip_to_interior(wrapped), wrapped)
        return wrapped
