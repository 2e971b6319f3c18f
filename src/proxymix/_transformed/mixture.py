"""A Gaussian mixture behind one monotone map per coordinate."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxymix._mixture import GaussianMixture, Quality
from proxymix._mixture.mixture import require_mixture, restore_point_shape
from proxymix._numerics.qmc import UNIFORM_MARGIN
from proxymix._transformed.maps import CoordinateMap, apply_maps, invert_maps
from proxymix._transformed.moments import compute_moments
from proxymix._utils.types import Floats, Mask, Seed
from proxymix._validation.arrays import (
    Dims,
    Names,
    as_finite_array,
    as_points,
    as_quantile_levels,
    as_vector,
    complement_dims,
    get_display_names,
    resolve_dims,
    select_by_name,
    select_names,
)


@dataclass(frozen=True, eq=False, repr=False)
class TransformedMixture:
    """The distribution of x, where zⱼ = Tⱼ(xⱼ) has a Gaussian mixture and each Tⱼ is monotone.

    Get one from a fit's `transformed_mixture`. It has no mass outside its bounds, is periodic in
    an angle, and can have skewed or polynomial tails. Each method takes the same arguments as that
    of `GaussianMixture`, and all but `mean` and `cov` are exact.

    Attributes:
        latent: The mixture of z.
        maps: The map T of each coordinate.
    """

    latent: GaussianMixture
    maps: tuple[CoordinateMap, ...]

    def __post_init__(self) -> None:
        require_mixture(self.latent, "latent")
        vars(self).update(maps=tuple(self.maps))
        if [type(each) for each in self.maps] != [CoordinateMap] * self.dim:
            raise ValueError(
                f"`maps` must hold one CoordinateMap for each of {self.dim} coordinates."
            )

    @classmethod
    def from_mixture(cls, mixture: GaussianMixture) -> TransformedMixture:
        """Return the same distribution as `mixture`, with identity maps."""
        return cls(mixture, (CoordinateMap(),) * mixture.dim)

    def __repr__(self) -> str:
        return repr(self.latent).replace("GaussianMixture", "TransformedMixture", 1)

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.latent.dim

    @property
    def n_components(self) -> int:
        """The number of Gaussian components."""
        return self.latent.n_components

    @property
    def names(self) -> Names:
        """The names of the coordinates, or None."""
        return self.latent.names

    @property
    def quality(self) -> Quality | None:
        """The diagnostics of the fit that this mixture came from."""
        return self.latent.quality

    @property
    def low(self) -> Floats:
        """The lower bounds, (dim,)."""
        return np.array([each.support[0] for each in self.maps])

    @property
    def high(self) -> Floats:
        """The upper bounds, (dim,)."""
        return np.array([each.support[1] for each in self.maps])

    @property
    def periodic(self) -> Mask:
        """Which coordinates wrap around their bounds, (dim,)."""
        return np.array([each.periodic_range is not None for each in self.maps])

    def mean(self) -> Floats:
        """Return the mean (dim,), by quadrature. An angle's is over the period of its map."""
        return compute_moments(self.latent.components, self.maps)[0]

    def cov(self) -> Floats:
        """Return the covariance (dim, dim), as for `mean`. An infinite variance is only large."""
        return compute_moments(self.latent.components, self.maps)[1]

    def rename(self, names: Iterable[str] | None) -> TransformedMixture:
        """Return the mixture with `dim` new coordinate names, or with none."""
        return TransformedMixture(self.latent.rename(names), self.maps)

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log-density (n,) at points `x` (n, dim); −inf on and outside the bounds."""
        points, shape = as_points(x, self.dim, self.names, "x")
        z, log_jacobians = apply_maps(self.maps, points)
        inside = np.isfinite(z).all(axis=1)
        values: Floats = np.full(len(z), -np.inf)
        values[inside] = self.latent.components.logpdf(z[inside])
        values[inside] += log_jacobians[inside].sum(axis=1)
        return values.reshape(shape)[()]

    def pdf(self, x: ArrayLike) -> Floats:
        """Return the density (n,) at points `x` (n, dim)."""
        return np.exp(self.logpdf(x))

    def sample(self, n: int, rng: Seed | None = None) -> Floats:
        """Return `n` independent samples, (n, dim), strictly inside the bounds."""
        return invert_maps(self.maps, self.latent.sample(n, rng))

    def marginal(self, dims: Dims) -> TransformedMixture:
        """Return the distribution of the coordinates `dims`, in the order given."""
        kept = resolve_dims(dims, self.dim, self.names)
        return TransformedMixture(self.latent.marginal(kept), tuple(self.maps[j] for j in kept))

    def condition(self, dims: Dims, values: ArrayLike) -> TransformedMixture:
        """Return the distribution of the other coordinates, given that `dims` equal `values`.

        Raises:
            ValueError: If a value is on or outside its bounds. An angle is wrapped instead.
        """
        known = resolve_dims(dims, self.dim, self.names)
        free = complement_dims(known, self.dim)
        values = select_by_name(values, select_names(self.names, known), "values")
        given = as_vector(values, len(known), "values")
        z = apply_maps(tuple(self.maps[j] for j in known), given[None])[0][0]
        for j, value in zip(known[np.isinf(z)], given[np.isinf(z)], strict=True):
            raise ValueError(
                f"`values` has {get_display_names(self.names, self.dim)[j]} = {value}, which is on "
                f"or outside its bounds {self.maps[j].support}, where the density is zero."
            )
        conditional = self.latent.condition(known, z)
        return TransformedMixture(conditional, tuple(self.maps[j] for j in free))

    def cdf(self, x: ArrayLike) -> Floats:
        """Return P(X ≤ x), (n,), at `x` (n,). Raises `ValueError` unless `dim` is 1."""
        return self._compute_tails(x)[0]

    def sf(self, x: ArrayLike) -> Floats:
        """Return P(X > x), as for `cdf`. It stays accurate where 1 − cdf rounds to zero."""
        return self._compute_tails(x)[1]

    def quantile(self, q: ArrayLike) -> Floats:
        """Return the inverse of `cdf`, (n,), at `q` (n,) strictly between 0 and 1."""
        levels, shape = self.latent.parse_univariate(q, "q")
        levels = as_quantile_levels(levels)
        if self.periodic[0]:
            start = self.latent.cdf(self.maps[0].forward(self.low)[0])
            levels = ((levels + start) % 1).clip(UNIFORM_MARGIN)
        return self.maps[0].inverse(self.latent.quantile(levels)).reshape(shape)[()]

    def to_uniform(self, x: ArrayLike) -> Floats:
        """Return the Rosenblatt transform of points `x` (n, dim) inside the bounds.

        An angle's probability accumulates from `maps[j].low`, where its density is low.
        """
        points, shape = as_points(x, self.dim, self.names, "x")
        z = apply_maps(self.maps, as_finite_array(points, "x"))[0]
        for point in points[np.isinf(z).any(axis=1)]:
            raise ValueError(
                f"`x` has the point {point.tolist()}, which is on or outside the bounds "
                f"{[each.support for each in self.maps]}."
            )
        return restore_point_shape(self.latent.to_uniform(z), shape, x)

    def from_uniform(self, u: ArrayLike) -> Floats:
        """Invert `to_uniform`. This is a `prior_transform` for a nested sampler."""
        z = self.latent.from_uniform(u)
        return invert_maps(self.maps, z.reshape(-1, self.dim)).reshape(z.shape)[()]

    def _compute_tails(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """Return P(X ≤ x) and P(X > x)."""
        values, shape = self.latent.parse_univariate(x, "x")
        low, high = self.maps[0].support
        z = self.maps[0].forward(values.clip(low, high))[0]
        lower, upper = self.latent.cdf(z), self.latent.sf(z)
        if self.periodic[0]:
            start = self.maps[0].forward(self.low)[0]
            lower = np.where(
                z < start, lower + self.latent.sf(start), lower - self.latent.cdf(start)
            )
            upper = np.where(
                z < start, upper - self.latent.sf(start), upper + self.latent.cdf(start)
            )
        lower = np.select([values <= low, values >= high], [0.0, 1.0], lower)
        upper = np.select([values <= low, values >= high], [1.0, 0.0], upper)
        return lower.clip(0, 1).reshape(shape)[()], upper.clip(0, 1).reshape(shape)[()]
