"""The distribution of the effects given the hyperparameters, interpolated between nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxymix._hierarchy.forest import Forest
from proxymix._hierarchy.spline import Spline
from proxymix._hierarchy.variational import Gaussians
from proxymix._numerics import linalg
from proxymix._utils.types import Floats

# The skew map is v = u + a (√(u² + c²) − b), a sinh-arcsinh map (Jones and Pewsey 2009).
SKEW_WIDTH = 3.0  # c; empirical. Beyond it the map is nearly linear, so the tails stay Gaussian.
SKEW_OFFSET = 3.1553  # b = E √(u² + c²) for a standard normal u, which keeps the mean at 0
SKEW_GAIN = 1.15  # a per third derivative of log f, from E[v″] = third derivative / 3
MAX_SKEW = 0.9  # of |a|; at 1 the map is not invertible
MIN_SD_ULPS = 1e4  # a narrower density would depend on the rounding of its samples
TREND_RIDGE = 1e-3  # of the roughness; defines the trend where s is constant. Empirical.


@dataclass(frozen=True, eq=False)
class SkewedGaussians:
    """n distributions in which T y − c = v(u), for standard normal u.

    Attributes:
        whitenings: T, (n, dim, height), the inverse of a factor of the covariance.
        offsets: c, (n, dim).
        skews: The parameter a of each v, (n, dim).
    """

    forest: Forest
    whitenings: Floats
    offsets: Floats
    skews: Floats

    def map_from_normal(self, u: Floats) -> Floats:
        """Return y (n, dim). The fixed coordinates of u are returned as they are."""
        v = u + self.skews * (np.sqrt(u * u + SKEW_WIDTH**2) - SKEW_OFFSET)
        y = self.forest.solve(self.whitenings, v + self.offsets)
        return np.where(self.forest.is_fixed, u, y)

    def map_to_normal(self, y: Floats) -> tuple[Floats, Floats]:
        """Return u at the coordinates that are not fixed, and the log Jacobian (n,)."""
        forest, is_free = self.forest, ~self.forest.is_fixed
        skews, slopes = self.skews[:, is_free], forest.get_diagonal(self.whitenings)[:, is_free]
        w = (forest.multiply(self.whitenings, y) - self.offsets)[:, is_free] + skews * SKEW_OFFSET
        determinants = 1 - skews * skews
        roots = np.sqrt(w * w + SKEW_WIDTH**2 * determinants)
        log_jacobians = np.log(slopes * (1 - skews * w / roots) / determinants).sum(axis=1)
        return (w - skews * roots) / determinants, log_jacobians


@dataclass(frozen=True, eq=False)
class Conditional:
    """The interpolation of the Gaussians at `nodes` to other hyperparameters h (n, p).

    The log of each conditional sd s is a spline. Each entry of T and c is a linear trend over s,
    plus a spline. The error is then a fixed fraction of s, even in the neck of a funnel.
    """

    forest: Forest
    nodes: Gaussians
    spline: Spline

    def predict(self, h: Floats) -> SkewedGaussians:
        h, (trends, residuals) = self.spline.clip(h), self._decomposition
        weights = self.spline.compute_weights(h)
        slopes = np.exp(np.minimum(-weights @ self._log_sds, self._max_log_slopes))
        entries = np.tensordot(self.spline.compute_linear_basis(h), trends, 1) * slopes[..., None]
        entries += np.tensordot(weights, residuals, 1)
        whitenings = entries[..., 1:]
        whitenings[:, np.arange(slopes.shape[1]), self.forest.depths] = slopes
        skews = MAX_SKEW * np.tanh(weights @ self.nodes.skews * (SKEW_GAIN / MAX_SKEW))
        return SkewedGaussians(self.forest, whitenings, entries[..., 0], skews)

    def predict_gaussians(self, h: Floats) -> Gaussians:
        """Return the predictions without their skew, as starts for a fit."""
        predicted = self.predict(h)
        means = self.forest.solve(predicted.whitenings, predicted.offsets)
        means[:, self.forest.is_fixed] = h
        return Gaussians.from_factors(means, self.forest.invert(predicted.whitenings))

    @cached_property
    def _log_sds(self) -> Floats:
        return np.log(self.forest.get_diagonal(self.nodes.factors))

    @cached_property
    def _max_log_slopes(self) -> Floats:
        return np.asarray(-np.log(MIN_SD_ULPS * np.spacing(np.abs(self.nodes.means[0]))))

    @cached_property
    def _decomposition(self) -> tuple[Floats, Floats]:
        """The trends (p + 1, dim, height + 1) that leave the smoothest residuals, and those."""
        whitenings = self.forest.invert(self.nodes.factors)
        offsets = self.forest.multiply(whitenings, self.nodes.means)
        entries = np.concatenate([offsets[..., None], whitenings], axis=2).swapaxes(0, 1)
        roughness, basis = (
            self.spline.roughness,
            self.spline.compute_linear_basis(self.spline.nodes),
        )
        designs = basis * np.exp(-self._log_sds.T)[..., None]
        ridge = TREND_RIDGE * np.median(roughness.diagonal()) * np.eye(len(roughness))
        root = linalg.jittered_cholesky(roughness + ridge).T
        trends = np.linalg.pinv(root @ designs) @ (root @ entries)
        residuals = entries - designs @ trends
        return trends.swapaxes(0, 1).copy(), residuals.swapaxes(0, 1).copy()
