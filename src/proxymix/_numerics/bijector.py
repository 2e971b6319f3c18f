"""Changes of variables under which a Gaussian can approximate a bounded or periodic density."""

from dataclasses import dataclass, replace

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats, Mask


@dataclass(frozen=True, eq=False)
class Bijector:
    """A coordinate-wise map that is the identity, with two exceptions.

    A periodic coordinate is shifted into `window`, which is one period wide and centred on the
    mass. An `unconstrained` coordinate is mapped to the real line by a log or logit, which suits a
    density concentrated at a bound, but distorts one that is only truncated by it.
    """

    box: Box
    window: Box
    unconstrained: Mask

    @classmethod
    def centred_on(cls, box: Box, centre: Floats) -> Bijector:
        """Return the bijector with its `window` around `centre` and no unconstrained coordinate."""
        half_period = (box.high - box.low) / 2
        low = np.where(box.periodic, centre - half_period, box.low)
        high = np.where(box.periodic, centre + half_period, box.high)
        return cls(box, Box(low, high, box.periodic), np.zeros(len(centre), dtype=bool))

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """Map points `x` (n, d) inside the box to columns (d, n) and log Jacobians (n,)."""
        y, log_jacobian = np.array(self.window.wrap(x).T, order="C"), np.zeros(len(x))
        for j in np.flatnonzero(self.unconstrained):
            low, high = self.window.low[j], self.window.high[j]
            log_above = np.log(y[j] - low) if low > -np.inf else 0.0
            log_below = np.log(high - y[j]) if high < np.inf else 0.0
            y[j] = log_above - log_below
            log_width = np.log(high - low) if high - low < np.inf else 0.0
            log_jacobian -= log_above + log_below - log_width
        return y, log_jacobian

    def inverse(self, y: Floats) -> Floats:
        """Map columns `y` (d, n) to points (n, d), not wrapped and possibly out of bounds."""
        x = y.copy()
        for j in np.flatnonzero(self.unconstrained):
            low, high = self.window.low[j], self.window.high[j]
            if high - low < np.inf:
                distance = (high - low) / (1 + np.exp(np.abs(y[j])))
                x[j] = np.where(y[j] < 0, low + distance, high - distance)
            else:
                x[j] = low + np.exp(y[j]) if low > -np.inf else high - np.exp(-y[j])
        return x.T


def make_unconstraining_bijector(x: Floats, box: Box) -> Bijector:
    """Return a bijector that removes every bound, with windows on the circular means of `x`."""
    centre, radius = np.zeros(x.shape[1]), (box.high - box.low)[box.periodic] / (2 * np.pi)
    centre[box.periodic] = radius * np.angle(np.exp(1j * x[:, box.periodic] / radius).sum(axis=0))
    bounded = (np.isfinite(box.low) | np.isfinite(box.high)) & ~box.periodic
    return replace(Bijector.centred_on(box, centre), unconstrained=bounded)


def map_to_box(z: Floats, bijector: Bijector) -> Floats:
    """Map `z` (n, d) to points (n, d) in the box; NaN outside the window or on overflow."""
    with np.errstate(over="ignore"):
        x = bijector.inverse(z.T)
    inside, points = bijector.window.contains(x), np.full(x.shape, np.nan)
    points[inside] = bijector.box.wrap(x[inside])
    return points
