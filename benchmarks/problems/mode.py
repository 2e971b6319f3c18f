"""One skewed, curved and rotated mode in the unit cube."""

from dataclasses import dataclass

import numpy as np

from .problem import LOG_2PI, Array


@dataclass(frozen=True, eq=False)
class Mode:
    """The distribution of anchor + rotation @ (axes × (y + curvatures × y₀² − pivot)).

    Here y = sinh(arcsinh(z) + skews), for a standard normal z. Along `periodic_axis` the mode wraps
    around the cube, up to 1.5 periods from `anchor`. It is truncated there and at the other bounds.
    """

    anchor: Array
    rotation: Array
    axes: Array
    pivot: Array
    skews: Array
    curvatures: Array
    periodic_axis: int | None
    traits: str

    @property
    def log_peak(self) -> float:
        """The log-density at the peak, ignoring the skew."""
        return -float(np.log(self.axes).sum() + 0.5 * len(self.axes) * LOG_2PI)

    def map_from_normal(self, z: Array) -> Array:
        """Map standard normal points into the cube, and drop those that are truncated."""
        y = _apply_skew(z, self.skews)[0]
        y += self.curvatures * y[:, :1] ** 2 - self.pivot
        u: Array = self.anchor + y @ (self.rotation * self.axes).T
        if self.periodic_axis is not None:
            u = u[np.abs(u[:, self.periodic_axis] - self.anchor[self.periodic_axis]) < 1.5]
            u[:, self.periodic_axis] %= 1
        return u[np.flatnonzero(np.abs(u - 0.5).max(axis=1) < 0.5)]

    def log_density(self, u: Array) -> Array:
        """Return the log-density at points of the cube; its mass is the untruncated fraction."""
        offset, whitening = u - self.anchor, self.rotation / self.axes
        if self.periodic_axis is None:
            return self._log_unwrapped_density(offset @ whitening)
        offset[:, self.periodic_axis] -= np.round(offset[:, self.periodic_axis])
        nearest = offset @ whitening
        images = [
            self._log_unwrapped_density(nearest + n_periods * whitening[self.periodic_axis])
            for n_periods in (-1, 0, 1)
        ]
        return np.asarray(np.logaddexp.reduce(images))

    def _log_unwrapped_density(self, whitened: Array) -> Array:
        y = whitened + self.pivot
        z, derivative = _apply_skew(y - self.curvatures * y[:, :1] ** 2, -self.skews)
        return np.asarray(self.log_peak + np.log(derivative.prod(axis=1)) - 0.5 * np.vecdot(z, z))


def _apply_skew(z: Array, skews: Array) -> tuple[Array, Array]:
    """Return sinh(arcsinh(z) + skews) and its derivative. Negating `skews` inverts it."""
    hypotenuse = np.sqrt(1 + z * z)
    return np.cosh(skews) * z + np.sinh(skews) * hypotenuse, np.cosh(skews) + np.sinh(
        skews
    ) * z / hypotenuse
