"""The choice of one coordinate's map by the BIC of the distribution that it makes normal."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from proxymix._numerics.linalg import TINY
from proxymix._transformed.logistic_beta import MAX_SHAPE, MIN_SHAPE, compute_logits, compute_logpdf
from proxymix._transformed.maps import CoordinateMap
from proxymix._transformed.soft_bounds import remove_bounds
from proxymix._utils.types import Floats

type Bounds = tuple[float, float]

UNBOUNDED: Bounds = -math.inf, math.inf
LOG_MARGIN = 1e6  # Times the distance from a bound: the map is then a log or a logit.

# All empirical; check changes with `benchmarks.transformed`.
_BIN_WIDTH = 0.04  # In normal scores. Binning changes the log-likelihood by about 1e-4 per row.
_NARROW_MARGIN, _DISTANT_BOUND = 0.1, 4.0  # In standard deviations.
_MAX_TIED_FRACTION = 0.25  # With more equal values, a sharp peak would fit the tie.
_MIN_MISSING_ROWS = 3.0  # A Poisson count with this mean is zero with probability 0.05.
_TAIL_LEVELS = 0.1, 0.25  # The quantiles through which a tail is extrapolated.
_MIN_ROWS = 20  # Fewer do not determine a shape.
_INITIAL_SHAPE, _STEP, _MAX_ITER = 3.0, 1e-6, 60
_MAX_LOG_SCALE = 12.0  # Relative to the standard deviation.

# A design has a row for each free parameter, which marks the shapes (a, b) that it sets. A shape
# that none sets is `MAX_SHAPE`.
_SYMMETRIC, _LEFT_TAIL, _RIGHT_TAIL, _BOTH_TAILS = [[1, 1]], [[1, 0]], [[0, 1]], [[1, 0], [0, 1]]


class MapFit(NamedTuple):
    """A map, and the BIC of the distribution that it takes to the standard normal."""

    map: CoordinateMap
    bic: float
    n_parameters: int
    """Those of its shapes."""


@dataclass(frozen=True, eq=False)
class Column:
    """The `values` (n,) of a coordinate, and their `counts`."""

    values: Floats
    counts: Floats

    @property
    def total(self) -> float:
        """The number of rows."""
        return float(self.counts.sum())

    @property
    def penalty(self) -> float:
        """The BIC's penalty for one parameter."""
        return math.log(max(self.total, 2.0))

    def average(self, terms: Floats) -> float:
        """Return the weighted mean of `terms` (n,)."""
        return float(self.counts @ terms) / self.total

    def compute_moments(self) -> tuple[float, float]:
        """Return the mean, and a positive standard deviation."""
        mean = self.average(self.values)
        return mean, math.sqrt(self.average((self.values - mean) ** 2)) or abs(mean) or 1.0

    def compute_quantiles(self, levels: ArrayLike) -> Floats:
        """Return the weighted quantiles."""
        q = np.asarray(levels, dtype=float)
        return np.quantile(self.values, q, weights=self.counts, method="inverted_cdf")


def rank_maps(values: Floats, weights: Floats, bounds: Bounds | None = None) -> list[MapFit]:
    """Return maps that take one column to the standard normal distribution, lowest BIC first.

    Args:
        values: (n,), finite and strictly inside `bounds`.
        weights: (n,), summing to the effective number of rows.
        bounds: The support, whose ends may be infinite. None tries a bound at 0 for positive
            data, and also one at 1 for data in the unit interval.
    """
    column = Column(*_bin_values(values, weights))
    supports = [bounds] if bounds else _list_natural_bounds(column, values)
    fits = [fit for support in supports for fit in _fit_candidates(column, support)]
    # Each inferred bound counts as one parameter.
    return sorted(fits, key=lambda fit: fit.bic + column.penalty * fit.map.n_bounds)


def _list_natural_bounds(column: Column, values: Floats) -> list[Bounds]:
    """Return the real line, and each combination of the bounds 0 and 1 that cut off a tail."""
    lows, highs = [-math.inf], [math.inf]
    if values.min() > 0 and _is_cut_off(column):
        lows.append(0.0)
    if (
        values.min() > 0
        and values.max() < 1
        and _is_cut_off(replace(column, values=1 - column.values))
    ):
        highs.append(1.0)
    return list(itertools.product(lows, highs))


def _is_cut_off(positive: Column) -> bool:
    """Return whether an exponential lower tail would have had rows below zero.

    Otherwise the values may be positive by chance, and a bound would give new ones zero density.
    """
    (outer_level, inner_level), (outer, inner) = (
        _TAIL_LEVELS,
        positive.compute_quantiles(_TAIL_LEVELS),
    )
    expected_at_outer = outer_level * positive.total
    decay = math.log(inner_level / outer_level) * outer
    return bool(decay < (inner - outer) * math.log(expected_at_outer / _MIN_MISSING_ROWS))


def _bin_values(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the weight of bins that are equally wide in normal scores."""
    distinct, index = np.unique(values[weights > 0], return_inverse=True)
    counts = np.bincount(index, weights[weights > 0])
    levels = (np.cumsum(counts) - counts / 2) / counts.sum()
    scores = ndtri(levels.clip(TINY, np.nextafter(1, 0)))
    starts = np.unique(scores // _BIN_WIDTH, return_index=True)[1]
    totals = np.add.reduceat(counts, starts)
    offsets = distinct - np.repeat(distinct[starts], np.diff(starts, append=len(distinct)))
    return distinct[starts] + np.add.reduceat(counts * offsets, starts) / totals, totals


def _fit_candidates(column: Column, bounds: Bounds) -> Iterator[MapFit]:
    for margin, is_log in _list_margins(column, bounds):
        y, log_jacobians = remove_bounds(column.values, *bounds, margin)
        unbounded = replace(column, values=y)
        # One unit of BIC for a log settles ties in favour of the identity.
        offset = is_log - 2 * float(column.counts @ log_jacobians)
        for design, heavy_tails in _list_families(unbounded, is_log):
            fitted, log_likelihood = _maximize_likelihood(unbounded, design, heavy_tails)
            bic = offset + column.penalty * len(design) - 2 * log_likelihood
            fitted = replace(fitted, low=bounds[0], high=bounds[1], margin=margin)
            yield MapFit(fitted, bic, len(design))


def _list_margins(column: Column, bounds: Bounds) -> list[tuple[float, bool]]:
    """Return each margin to try, and whether it makes the map a log or a logit."""
    if bounds == UNBOUNDED:
        return [(1.0, False)]
    values, sd = column.values, column.compute_moments()[1]
    distances = np.minimum(values - bounds[0], bounds[1] - values)
    is_distant = distances.min() > _DISTANT_BOUND * sd
    margin = _NARROW_MARGIN * sd if is_distant else sd
    return [(margin, False), (LOG_MARGIN * (column.average(distances) + sd), True)]


def _list_families(column: Column, is_log: bool) -> Iterator[tuple[list[list[int]], bool]]:
    """Yield the design of the shapes, and `heavy_tails`, of each family that could be chosen."""
    yield [], False
    if column.total < _MIN_ROWS or column.counts.max() > _MAX_TIED_FRACTION * column.total:
        return
    mean, sd = column.compute_moments()
    scores = (column.values - mean) / sd
    skewness, excess_kurtosis = column.average(scores**3), column.average(scores**4) - 3
    # The terms of the Jarque-Bera statistic approximate twice the gain in log-likelihood.
    is_skewed = column.total * skewness**2 / 6 > column.penalty / 2
    is_peaked = column.total * max(excess_kurtosis, 0) ** 2 / 24 > column.penalty / 2
    if is_skewed:
        yield _LEFT_TAIL if skewness < 0 else _RIGHT_TAIL, False
    for heavy_tails in (False,) if is_log else (False, True):
        if is_peaked:
            yield _SYMMETRIC, heavy_tails
        if is_peaked and is_skewed:
            yield _BOTH_TAILS, heavy_tails


def _maximize_likelihood(
    column: Column, design: list[list[int]], heavy_tails: bool
) -> tuple[CoordinateMap, float]:
    """Return the best unbounded map of a family, and its log-likelihood."""
    from scipy.optimize import minimize  # Slow to import.

    mean, sd = column.compute_moments()
    if not design:
        entropy = math.log(sd * math.sqrt(2 * math.pi * math.e))
        return CoordinateMap(location=mean, scale=sd), -column.total * entropy
    low, median, high = column.compute_quantiles(ndtr([-1, 0, 1])).tolist()
    spread = (high - low) / 2 or sd
    standardized = (column.values - median) / spread

    def decode_shapes(parameters: Floats) -> Floats:
        """A shape's parameter is 1 / √shape, in which the normal limit is a regular point."""
        inverse_roots: Floats = parameters[..., 2:] @ np.array(design)
        return np.asarray(inverse_roots.clip(min=MAX_SHAPE**-0.5) ** -2)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        """Evaluate the forward differences in one vectorised call."""
        shifted = parameters + _STEP * np.eye(len(parameters) + 1, len(parameters), -1)
        locations, log_scales, (a, b) = (
            shifted[:, :1],
            shifted[:, 1:2],
            decode_shapes(shifted).T[:, :, None],
        )
        v = (standardized - locations) / np.exp(log_scales)
        t, log_slopes = compute_logits(v, a, b, heavy_tails)
        losses = (log_scales - compute_logpdf(t, a, b) - log_slopes) @ column.counts / column.total
        return losses[0], (losses[1:] - losses[0]) / _STEP

    start = np.array([0.0, 0.0] + [_INITIAL_SHAPE**-0.5] * len(design))
    limits = [(-math.inf, math.inf), (-_MAX_LOG_SCALE, _MAX_LOG_SCALE)]
    limits += [(MAX_SHAPE**-0.5, MIN_SHAPE**-0.5)] * len(design)
    result = minimize(
        compute_loss,
        start,
        method="L-BFGS-B",
        jac=True,
        bounds=limits,
        options={"maxiter": _MAX_ITER, "ftol": 1e-8},
    )
    a, b = decode_shapes(result.x).tolist()
    location, scale = median + spread * result.x.item(0), spread * math.exp(result.x[1])
    fitted = CoordinateMap(location=location, scale=scale, shapes=(a, b), heavy_tails=heavy_tails)
    return fitted, -column.total * (float(result.fun) + math.log(spread))
