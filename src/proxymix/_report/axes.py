"""The axes of a report's plots: their ranges, boundary corrections, histograms and dots."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._report.encoding import Json
from proxymix._target_fit import Draws
from proxymix._target_fit.boundary import Boundary
from proxymix._utils.types import Floats
from proxymix._validation.arrays import get_display_names

# An axis spans these quantiles, and this fraction of that range on each side. Chosen by eye.
_RANGE_LEVELS, _MARGIN = (0.005, 0.995), 0.17
_N_BINS = 32
_N_DOTS = 1500
_DOT_RESOLUTION = 1000  # A dot's position is an integer, in these steps of its axis.


def make_mixture_axes(
    mixture: GaussianMixture, draws: Draws | None, boundaries: Sequence[Boundary]
) -> list[Json]:
    """Return an axis for each coordinate of `mixture`. Any `draws` are on the same coordinates."""
    quantiles = np.column_stack(
        [mixture.marginal([j]).quantile(_RANGE_LEVELS) for j in range(mixture.dim)]
    )
    if draws is not None:
        quantiles = np.vstack([quantiles, draws.quantile(_RANGE_LEVELS)])
    limits = np.transpose([(boundary.low, boundary.high) for boundary in boundaries])
    axes = _make_axes(_pad_ranges(quantiles).clip(*limits), mixture.names, draws)
    for j, (axis, boundary) in enumerate(zip(axes, boundaries, strict=True)):
        fields = {key: value for key, value in asdict(boundary).items() if np.isfinite(value).all()}
        axis.update(fields, coordinate=j)
    return axes


def make_draw_axes(draws: Draws) -> list[Json]:
    """Return an axis, without a mixture, for each coordinate that is finite at every draw."""
    is_finite = np.isfinite(draws.points).all(axis=0)
    names = tuple(np.compress(is_finite, get_display_names(draws.names, len(is_finite))).tolist())
    draws = Draws(draws.unwrap()[:, is_finite], draws.weights, draws.log_density, names)
    ranges, low, high = _pad_ranges(draws.quantile(_RANGE_LEVELS)), *_find_extremes(draws.points)
    return _make_axes(np.where(high > low, ranges.clip(low, high), ranges), names, draws)


def _find_extremes(values: Floats) -> tuple[Floats, Floats]:
    return values.min(axis=0), values.max(axis=0)


def _pad_ranges(values: Floats) -> Floats:
    """Return limits (2, dim) that enclose `values`, (m, dim), with a positive margin."""
    low, high = _find_extremes(values)
    margin = _MARGIN * np.select([high > low, low != 0], [high - low, abs(low)], 1.0)
    return np.array([low - margin, high + margin])


def _make_axes(ranges: Floats, names: tuple[str, ...] | None, draws: Draws | None) -> list[Json]:
    """Return named axes over `ranges`, (2, dim), with a histogram and dots for any `draws`."""
    pairs = zip(get_display_names(names, ranges.shape[1]), ranges.T.tolist(), strict=True)
    axes: list[Json] = [{"name": name, "range": limits} for name, limits in pairs]
    if draws is None:
        return axes
    # Stratified resampling: unlike systematic resampling, it cannot alias with the order of rows.
    levels = (np.arange(_N_DOTS) + np.random.default_rng(0).random(_N_DOTS)) / _N_DOTS
    rows = np.searchsorted(np.cumsum(draws.weights)[:-1], levels)
    positions = (draws.unwrap() - ranges[0]) / (ranges[1] - ranges[0])
    for axis, x in zip(axes, positions.T, strict=True):
        masses, _ = np.histogram(x, _N_BINS, (0, 1), weights=draws.weights)
        axis["histogram"] = masses.round(5).tolist()
        axis["dots"] = np.rint(_DOT_RESOLUTION * x[rows].clip(-1, 2)).astype(int).tolist()
    return axes
