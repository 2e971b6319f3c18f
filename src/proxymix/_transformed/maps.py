"""The monotone map of one coordinate to the real line."""

import math
from dataclasses import dataclass

import numpy as np

from proxymix._transformed import logistic_beta
from proxymix._transformed.soft_bounds import remove_bounds, restore_bounds
from proxymix._utils.types import Floats


@dataclass(frozen=True)
class CoordinateMap:
    """An increasing bijection from (`low`, `high`) to the real line. The default is the identity.

    It removes the bounds, standardises the result, and takes its normal score under a
    logistic-beta distribution. It can therefore make any of these distributions standard normal:
    log-normal, gamma, Weibull, F, beta, logistic, Laplace, log-gamma and Student t.

    Attributes:
        margin: The distance from a bound within which the map is logarithmic.
        location: Subtracted after the bounds are removed.
        scale: Divides the difference.
        shapes: The parameters (a, b) of the logistic-beta distribution. None omits that step.
        heavy_tails: Whether that distribution is applied to asinh, which gives polynomial tails.
        periodic_range: The range of an angle; None for any other coordinate. An angle's map is
            periodic, and (`low`, `high`) is the period over which it increases.
    """

    low: float = -math.inf
    high: float = math.inf
    margin: float = 1.0
    location: float = 0.0
    scale: float = 1.0
    shapes: tuple[float, float] | None = None
    heavy_tails: bool = False
    periodic_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        positive = self.margin, self.scale, *(self.shapes or ())
        is_finite = all(0 < value < math.inf for value in positive) and math.isfinite(self.location)
        if not (is_finite and self.low < self.high):
            raise ValueError(
                "A map needs `low` < `high`, a finite `location`, and a positive `margin`, `scale` "
                f"and `shapes`; got {self}."
            )

    @property
    def n_bounds(self) -> int:
        """The number of finite bounds."""
        return math.isfinite(self.low) + math.isfinite(self.high)

    @property
    def is_bounded(self) -> bool:
        """Whether either bound is finite."""
        return self.n_bounds > 0

    @property
    def is_affine(self) -> bool:
        """Whether the map only shifts and rescales."""
        return self.shapes is None and not self.is_bounded

    @property
    def support(self) -> tuple[float, float]:
        """The range of x."""
        return self.periodic_range or (self.low, self.high)

    @np.errstate(over="ignore", invalid="ignore")
    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """Return z and log dz/dx, shaped like `x`. On or beyond a bound, z is infinite."""
        if self.periodic_range is not None:
            x = wrap_angles(x, self.low, self.high)
        y, log_jacobian = remove_bounds(x, self.low, self.high, self.margin)
        z, log_jacobian = (y - self.location) / self.scale, log_jacobian - math.log(self.scale)
        if self.shapes is None:
            return z, log_jacobian
        t, log_slope = logistic_beta.compute_logits(z, *self.shapes, self.heavy_tails)
        z, log_spline_slope = logistic_beta.tabulate_normal_scores(*self.shapes).forward(t)
        return z, log_jacobian + log_slope + log_spline_slope

    @np.errstate(over="ignore")
    def inverse(self, z: Floats) -> Floats:
        """Return x, shaped like `z`, finite and strictly between the bounds."""
        if self.shapes is not None:
            t = logistic_beta.tabulate_normal_scores(*self.shapes).inverse(z)
            offset, slope = logistic_beta.get_affine_coefficients(*self.shapes, self.heavy_tails)
            z = ((np.sinh(t / 2) if self.heavy_tails else t) - offset) / slope
        x = restore_bounds(self.location + self.scale * z, self.low, self.high, self.margin)
        return (wrap_angles if self.periodic_range else _clip_to_interior)(x, *self.support)


def wrap_angles(x: Floats, low: float, high: float) -> Floats:
    """Shift `x` by whole periods to lie strictly between `low` and `high`."""
    return _clip_to_interior(x - (high - low) * np.floor((x - low) / (high - low)), low, high)


def _clip_to_interior(x: Floats, low: float, high: float) -> Floats:
    return x.clip(math.nextafter(low, math.inf), math.nextafter(high, -math.inf))


def apply_maps(maps: tuple[CoordinateMap, ...], x: Floats) -> tuple[Floats, Floats]:
    """Map each column of `x` (n, dim). Return z (n, dim) and the log Jacobians (n, dim)."""
    z, log_jacobians = np.empty(x.shape), np.empty(x.shape)
    for j, coordinate_map in enumerate(maps):
        z[:, j], log_jacobians[:, j] = coordinate_map.forward(x[:, j])
    return z, log_jacobians


def invert_maps(maps: tuple[CoordinateMap, ...], z: Floats) -> Floats:
    """Return the points (n, dim) that `maps` take to `z` (n, dim)."""
    return np.column_stack([each.inverse(z[:, j]) for j, each in enumerate(maps)])
