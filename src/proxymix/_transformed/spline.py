"""The monotone rational-quadratic spline of Gregory and Delbourgo (1982)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxymix._utils.types import Floats


@dataclass(frozen=True, eq=False)
class MonotoneSpline:
    """An increasing function with the given `values` and `slopes` at `knots`, and linear beyond.

    It has a continuous derivative, and an inverse in closed form.
    """

    knots: Floats
    values: Floats
    slopes: Floats

    def forward(self, t: Floats) -> tuple[Floats, Floats]:
        """Return the function and the log of its derivative."""
        inside = t.clip(self.knots[0], self.knots[-1])
        knot, value, width, height, left, excess = self._select_segments(self.knots, inside)
        u = (inside - knot) / width
        denominator = 1 + excess * u * (1 - u)
        z = value + height * u * (u + left * (1 - u)) / denominator
        derivative = height / width * (left + u * (2 - 2 * left + excess * u)) / denominator**2
        return z + derivative * (t - inside), np.log(derivative)

    def inverse(self, z: Floats) -> Floats:
        """Return the argument at which the function equals `z`."""
        inside = z.clip(self.values[0], self.values[-1])
        knot, value, width, height, left, excess = self._select_segments(self.values, inside)
        fraction = (inside - value) / height
        linear = left - fraction * excess
        u = 2 * fraction / (linear + np.sqrt(linear**2 + 4 * (1 - linear) * fraction))
        return np.asarray(
            knot + width * u + (z - inside) / self.slopes[np.where(z < inside, 0, -1)]
        )

    @cached_property
    def _segments(self) -> Floats:
        """One column per segment. `left` and `right` are its end slopes over its mean slope."""
        widths, heights = np.diff(self.knots), np.diff(self.values)
        left, right = self.slopes[:-1] * widths / heights, self.slopes[1:] * widths / heights
        return np.array(
            [self.knots[:-1], self.values[:-1], widths, heights, left, left + right - 2]
        )

    def _select_segments(self, edges: Floats, positions: Floats) -> Floats:
        return self._segments.take(edges[1:-1].searchsorted(positions), axis=1)
