"""The data behind a density plot: a mixture, weighted draws, or both."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from proxymix._mixture import GaussianMixture
from proxymix._target_fit import Draws, TargetFit
from proxymix._target_fit.boundary import (
    Boundary,
    centre_mixture,
    find_boundaries,
    smooth_mixture,
    wrap_points,
)
from proxymix._utils.types import Floats
from proxymix._validation.arrays import (
    Dims,
    as_finite_array,
    as_points,
    check_count,
    get_display_names,
    resolve_dims,
)

# An axis spans these quantiles, and this fraction of that range on each side. Chosen by eye.
_RANGE_LEVELS, _MARGIN = (0.001, 0.999), 0.06
_MAX_SCATTER_POINTS = 2000


@dataclass(frozen=True, eq=False)
class PlotData:
    """A mixture and draws on the same coordinates, of which one may be None.

    Periodic coordinates are unwrapped, and the mixture is smoothed, as `boundaries` specify.
    Derived values are further coordinates of the draws, which the mixture does not have.
    """

    mixture: GaussianMixture | None
    draws: Draws | None
    names: tuple[str, ...]
    boundaries: list[Boundary]

    @classmethod
    def from_source(cls, source: Any, samples: ArrayLike | None) -> Self:
        """Read a mixture, a fit, an update or draws. `samples` replace the source's draws."""
        draws = source if isinstance(source, Draws) else getattr(source, "mixture_draws", None)
        mixture = getattr(source, "mixture", source)
        if isinstance(mixture, GaussianMixture):
            names, dim = mixture.names, mixture.dim
        elif draws is not None:
            mixture, names, dim = None, draws.names, draws.points.shape[1]
        else:
            raise TypeError(
                f"`source` must be a mixture, a fit or a fit's draws, not {type(source).__name__}."
            )
        boundaries = [Boundary()] * dim
        if isinstance(source, TargetFit):
            boundaries = find_boundaries(source)
            mixture = smooth_mixture(centre_mixture(source.mixture, boundaries), boundaries)
        if samples is not None:
            points = as_finite_array(as_points(samples, dim, names, "samples")[0], "samples")
            n = check_count(len(points), 1, "len(samples)")
            starts = np.array([boundary.low for boundary in boundaries])
            draws = Draws(
                wrap_points(points, starts, boundaries), np.full(n, 1 / n), np.zeros(n), names
            )
        elif draws is not None:
            derived = getattr(source, "draws", source).derived
            stacked = replace(draws, names=names, derived=derived).stack_derived()
            names, dim = stacked.names, dim + len(derived)
            draws = Draws(stacked.unwrap(), draws.weights, draws.log_density, names)
            boundaries = boundaries + [Boundary()] * len(derived)
        return cls(mixture, draws, get_display_names(names, dim), boundaries)

    def select_dims(self, dims: Dims, expected_count: int | None = None) -> PlotData:
        """Return the marginal data on `dims`, without the draws that are not finite there."""
        indices = resolve_dims(dims, len(self.names), self.names)
        if expected_count not in (None, len(indices)):
            raise ValueError(
                f"This plot shows {expected_count} of the coordinates, but got {dims!r}."
            )
        names, draws = tuple(self.names[j] for j in indices), self.draws
        if draws is not None:
            points = draws.points[:, indices]
            if not (is_finite := np.isfinite(points).all(axis=1)).any():
                raise ValueError(f"No draw is finite on {list(names)}; omit that from `dims`.")
            draws = replace(draws, points=points, names=names).take(is_finite)
        mixture = None
        if self.mixture is not None and indices.max() < self.mixture.dim:
            mixture = self.mixture.marginal(indices)
        return PlotData(mixture, draws, names, [self.boundaries[j] for j in indices])

    def locate_truths(self, truths: Any, fixed: Collection[str]) -> Floats:
        """Return a value for each coordinate, in its displayed period; NaN if it has none."""
        if hasattr(truths, "keys"):
            truths = dict(truths)
            if unknown := [key for key in truths if key not in (*self.names, *fixed)]:
                raise ValueError(f"`truths` has {unknown}, but the names are {list(self.names)}.")
            truths = [truths.get(name) for name in self.names]
        values = np.array(truths, dtype=float)
        if values.shape != (len(self.names),):
            raise ValueError(f"`truths` must have one number for each of {list(self.names)}.")
        starts = np.array([boundary.low for boundary in self.boundaries])
        return wrap_points(values[None], starts, self.boundaries).ravel()

    def make_grid(self, n: int) -> Floats:
        """Return, in one dimension, n evenly spaced points and n quantiles for narrow peaks."""
        quantiles = np.empty(0)
        if self.mixture is not None:
            quantiles = self.mixture.quantile(np.linspace(*_RANGE_LEVELS, n))
        ends = np.empty(0) if self.draws is None else self.draws.quantile(_RANGE_LEVELS)[:, 0]
        low, high = min([*quantiles, *ends]), max([*quantiles, *ends])
        margin = _MARGIN * (high - low or abs(high) or 1)
        grid = np.r_[np.linspace(low - margin, high + margin, n), quantiles]
        limits = self.boundaries[0].low, self.boundaries[0].high
        if self.mixture is None and self.draws is not None and high > low:
            limits = self.draws.points.min(), self.draws.points.max()  # No bin straddles a bound.
        return np.unique(grid.clip(*limits))

    def resample_points(self) -> Floats:
        """Return equally weighted points, (n, dim), few enough for a scatter plot."""
        if self.draws is None:
            return np.empty((0, len(self.names)))
        return self.draws.resample(min(round(self.draws.ess), _MAX_SCATTER_POINTS), rng=0)
