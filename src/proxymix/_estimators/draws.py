"""Weighted draws from a target."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._numerics.moments import weighted_mean, weighted_moments
from proxymix._numerics.weights import effective_sample_size, resample_systematic
from proxymix._target import NamedPoints, Outputs, get_column
from proxymix._utils.types import Floats, Ints, Mask, Seed
from proxymix._validation.arrays import (
    Names,
    as_quantile_levels,
    as_vector,
    check_sample_count,
    get_display_names,
)

type PeriodicRanges = tuple[tuple[int, float, float], ...]
"""(index, low, high) for each periodic coordinate."""

# An angle whose variance, in squared periods, exceeds 90% of a uniform's has no meaningful centre.
# Empirical: 2,000 uniform draws stay above it.
_MAX_CENTRED_VARIANCE = 0.9 / 12
_AFFINE_TOLERANCE = 1e-6  # of a column's range; above the rounding error of float32 models


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Importance-weighted draws from a target. All of them lie in its support.

    Unlike the mixture, they have the target's true tails, so use them for rare events.
    `mean`, `cov` and `quantile` describe a periodic coordinate over the period that is centred on
    its mean, so a quantile can lie beyond that coordinate's bounds.
    `draws[name]` is the column, (n,), of a coordinate, a derived value or a fixed parameter.

    Attributes:
        points: (n, dim), in no particular order. Fixed and derived values are not among them.
        weights: (n,), summing to one.
        log_density: (n,), the target's log-density at each point, including its prior. It has no
            Jacobian for the target's `with_outputs`.
        names: The names of the coordinates, or None.
        periodic_ranges: (index, low, high) for each periodic coordinate.
        log_likelihood: (n,), or None if the target is not a prior times a likelihood.
        derived: The column, (n,), of each derived value, by name. It may contain NaN.
        fixed: The value of each fixed parameter, by name.
        discrete: The indices of the coordinates that have a discrete prior.
        axes: The dimensions and coordinate labels of a model's arrays, for ArviZ; or None.
        argument_names: The columns of the array that a user's function gets, if they are not
            those of `points`: as for the likelihood, a prior's list adds its fixed entries.
    """

    points: Floats
    weights: Floats
    log_density: Floats
    names: Names
    periodic_ranges: PeriodicRanges = ()
    log_likelihood: Floats | None = None
    derived: Mapping[str, Floats] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    discrete: tuple[int, ...] = ()
    axes: Mapping[str, Any] | None = None
    argument_names: Names = None

    __iter__ = None  # `len` counts the draws, but the keys are names.

    def __post_init__(self) -> None:
        arrays = self.points, self.weights, self.log_density, self.log_likelihood
        for array in (*arrays, *self.derived.values()):
            if array is not None:
                array.flags.writeable = False

    def __getitem__(self, name: str) -> Floats:
        return get_column(self.to_dict(), name)

    def __contains__(self, name: object) -> bool:
        return name in self.to_dict()

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        return f"Draws(n={len(self)}, dim={self.points.shape[1]}, ess={self.ess:.0f})"

    @property
    def ess(self) -> float:
        """The effective sample size: the equivalent number of independent, unweighted draws."""
        return effective_sample_size(self.weights)

    @cached_property
    def centred_ranges(self) -> PeriodicRanges:
        """`periodic_ranges`, each shifted to be centred on its coordinate's circular mean."""
        return tuple(
            (j, *_centre_range(self.points[:, j], self.weights, low, high))
            for j, low, high in self.periodic_ranges
        )

    def to_dict(self) -> dict[str, Floats]:
        """Return every column, (n,), by name: the coordinates, derived values and fixed ones."""
        names = get_display_names(self.names, self.points.shape[1])
        columns = dict(zip(names, self.points.T, strict=True))
        for j in self.discrete:  # Integers can index an array.
            if ((integers := self.points[:, j].astype(int)) == self.points[:, j]).all():
                columns[names[j]] = integers
        fixed = {name: np.broadcast_to(value, len(self)) for name, value in self.fixed.items()}
        return {**columns, **self.derived, **fixed}

    def to_named_points(self) -> NamedPoints:
        """Return the argument for a user's function: an array that also maps names to columns."""
        columns, points = self.to_dict(), self.points
        if self.argument_names:
            points = np.column_stack([columns[name] for name in self.argument_names])
        return NamedPoints(points, columns)

    def add_derived(self, functions: Mapping[str, Callable[[Any], ArrayLike]]) -> Draws:
        """Return the draws with a derived column for each of `functions`, by name.

        Each function is called once, as by `expectation`, and also gets the columns before its own.

        Raises:
            TypeError: If `functions` is not a dict of functions by name.
            ValueError: If a name is in use, or a function does not return one number per draw.
        """
        if not isinstance(functions, Mapping) or not all(
            isinstance(name, str) and callable(function) for name, function in functions.items()
        ):
            raise TypeError(f"`functions` must be a dict of functions by name; got {functions!r}.")
        draws = self
        for name, function in functions.items():
            if name in draws:
                raise ValueError(f"The draws already have a column {name!r}; choose another name.")
            column = np.array(function(draws.to_named_points()))
            if column.shape != (len(self),) or column.dtype.kind not in "biuf":
                raise ValueError(
                    f"The function for {name!r} returned shape {column.shape} and type "
                    f"{column.dtype}, expected ({len(self)},): one real number for each draw."
                )
            draws = replace(draws, derived={**draws.derived, name: column.astype(float)})
        return draws

    def stack_derived(self) -> Draws:
        """Return the draws with their derived values as further coordinates, for statistics."""
        if not self.derived:
            return self
        names = (*get_display_names(self.names, self.points.shape[1]), *self.derived)
        points = np.column_stack([self.points, *self.derived.values()])
        return replace(self, points=points, names=names, derived={})

    def take(self, rows: Ints | Mask) -> Draws:
        """Return the draws at `rows`, with their weights renormalised."""
        return replace(
            self,
            points=self.points[rows],
            weights=self.weights[rows] / self.weights[rows].sum(),
            log_density=self.log_density[rows],
            log_likelihood=None if self.log_likelihood is None else self.log_likelihood[rows],
            derived={name: column[rows] for name, column in self.derived.items()},
        )

    def unwrap(self) -> Floats:
        """Return a copy of `points` with each periodic coordinate moved into its centred range."""
        points = self.points.copy()
        for j, low, high in self.centred_ranges:
            points[:, j] -= (high - low) * ((points[:, j] - low) // (high - low))
        return points

    def map_to_outputs(self, outputs: Outputs) -> Draws:
        """Return the draws of a target's `outputs`. A rescaled angle stays periodic."""
        points = outputs(self.points)
        ranges = tuple(
            periodic_range
            for j, low, high in self.periodic_ranges
            for periodic_range in _map_range(self.points[:, j], points, low, high)
        )
        return replace(
            self,
            points=points,
            names=outputs.names,
            periodic_ranges=ranges,
            fixed={name: value for name, value in self.fixed.items() if name not in outputs.names},
            discrete=tuple(
                k
                for k, column in enumerate(points.T)
                if any((column == self.points[:, j]).all() for j in self.discrete)
            ),
            axes=outputs.axes,
            argument_names=None,
        )

    def mean(self) -> Floats:
        """Return the weighted mean, (dim,)."""
        return weighted_mean(self.unwrap(), self.weights)

    def cov(self) -> Floats:
        """Return the weighted covariance, (dim, dim)."""
        return weighted_moments(self.unwrap(), self.weights)[1]

    def quantile(self, q: ArrayLike) -> Floats:
        """Return each coordinate's quantiles: (dim,) for one level `q`, and (m, dim) for m levels.

        Raises:
            ValueError: If a level is not strictly between 0 and 1.
        """
        points, levels = self.unwrap(), as_quantile_levels(q)
        return np.quantile(points, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def expectation(self, function: Callable[[Any], ArrayLike]) -> tuple[float, float]:
        """Estimate the expectation of a function of the parameters.

        Args:
            function: Maps the draws `p` to (n,). `p` is an array, (n, dim), and `p[name]` is any
                column. Return booleans for a probability.

        Returns:
            The estimate and its standard error. If an event occurs at all of the draws or at none,
            the error is 1 / `ess`, the smallest probability that the draws resolve.

        Raises:
            ValueError: If `function` returns another shape, or a value that is not finite.
        """
        values = as_vector(
            np.asarray(function(self.to_named_points()), dtype=float), len(self), "function(points)"
        )
        mean = float(self.weights @ values)
        if np.isin(values, (0, 1)).all() and not np.ptp(values):
            return float(values[0]), 1 / self.ess
        return mean, float(np.linalg.norm(self.weights * (values - mean)))

    def resample(self, n: int, rng: Seed | None = None) -> Floats:
        """Return `n` equally weighted draws, (n, dim), by systematic resampling, in random order.

        Rows repeat, and often if `n` exceeds `ess`. `rng` is a seed or a generator.

        Raises:
            ValueError: If `n` is negative, or the result would exceed the limit on array size.
        """
        generator, n = np.random.default_rng(rng), check_sample_count(n, self.points.shape[1])
        rows = resample_systematic(self.weights, n, generator)
        return self.points.take(generator.permutation(rows), axis=0)


def list_periodic_ranges(low: Floats, high: Floats, periodic: Mask) -> PeriodicRanges:
    """Return (index, low, high) for each periodic coordinate. All three arrays are (dim,)."""
    return tuple((int(j), float(low[j]), float(high[j])) for j in np.flatnonzero(periodic))


def _centre_range(x: Floats, weights: Floats, low: float, high: float) -> tuple[float, float]:
    """Return the period over which the angles `x` have the least variance.

    Its centre is their Fréchet mean, which lies in [low, high). Unlike the direction of the mean
    resultant, it keeps the ends of the period away from two opposite modes.
    """
    period, order = high - low, np.argsort(x)
    turns, weights = (x[order] - low) / period, weights[order]
    # The moments after the i + 1 smallest angles are moved up by one period.
    means = weights @ turns + np.cumsum(weights)
    variances = weights @ turns**2 + np.cumsum(weights * (2 * turns + 1)) - means**2
    if variances.min() > _MAX_CENTRED_VARIANCE:
        return low, high
    start = float(low + period * (means[variances.argmin()] % 1 - 0.5))
    return start, start + period


def _map_range(
    x: Floats, columns: Floats, low: float, high: float
) -> Iterator[tuple[int, float, float]]:
    """Yield the index and the image of (low, high) for each column that is affine in `x`."""
    first, last = x.argmin(), x.argmax()
    with np.errstate(all="ignore"):  # outputs may be infinite
        slopes = (columns[last] - columns[first]) / (x[last] - x[first])
        errors = np.abs(columns - columns[first] - np.outer(x - x[first], slopes)).max(axis=0)
        is_affine = errors < _AFFINE_TOLERANCE * np.abs(columns[last] - columns[first])
    for j in np.flatnonzero(is_affine):
        ends = columns[first, j] + slopes[j] * (np.array([low, high]) - x[first])
        yield int(j), float(ends.min()), float(ends.max())
