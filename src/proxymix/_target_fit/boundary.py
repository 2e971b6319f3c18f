"""Boundary correction for displaying a fitted mixture.

A mixture imitates a sharp edge with narrow components, and overshoots there as a Fourier series
does. On a coordinate with such an edge, the mixture is smoothed over that ringing, and is then
reflected at the edge or wrapped around the period.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from proxymix._mixture import GaussianMixture
from proxymix._numerics import linalg
from proxymix._utils.types import Floats

if TYPE_CHECKING:
    from proxymix._target_fit.result import TargetFit

# The maximum bandwidth is this multiple of the narrowest interval with this much of the weight.
# Empirical: it cuts the error at a bound from 30-40% to about 5%.
_BANDWIDTH_FACTOR, _RESOLVED_MASS = 3, 0.025
# An end of a coordinate's range is a sharp edge if this much of the weight is within one bandwidth
# of it. Empirical: a flat edge has about 0.08, and a density that falls linearly to zero 0.004.
_MIN_EDGE_MASS = 0.012
# Smoothing may lower the mean log-density over a twentieth of the draws by at most this much,
# so that a real peak keeps its height to about 10%. Empirical: removing the ringing costs less.
_MAX_SMOOTHING_LOSS, _WINDOW_FRACTION = 0.1, 0.05
_RINGING_BANDWIDTHS = 3  # The ringing extends this far from an edge. Empirical.
_N_QUANTILES = 2000  # They stand for the draws, and match the default effective sample size.


@dataclass(frozen=True)
class Boundary:
    """The boundary correction of one coordinate. The default makes none.

    Attributes:
        low: The lower limit of the displayed range.
        high: The upper limit of the displayed range.
        period: The period, or 0 if the coordinate is not periodic.
        bandwidth: The sd of the Gaussian kernel that smooths the mixture.
        images: Pairs (sign, offset). The density at x is the sum of those at offset + sign * x.
    """

    low: float = -np.inf
    high: float = np.inf
    period: float = 0.0
    bandwidth: float = 0.0
    images: tuple[tuple[int, float], ...] = ((1, 0.0),)


def find_boundaries(fit: "TargetFit") -> list[Boundary]:
    """Return the boundary correction for each coordinate of `fit.mixture`."""
    draws = fit.mixture_draws
    centred = {j: (low, high) for j, low, high in draws.centred_ranges}
    quantiles = draws.quantile((np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES)
    lag = round(_RESOLVED_MASS * _N_QUANTILES)
    bandwidths = _BANDWIDTH_FACTOR * (quantiles[lag:] - quantiles[:-lag]).min(axis=0)
    boundaries = []
    for j, (x, bandwidth) in enumerate(zip(draws.points.T, bandwidths.tolist(), strict=True)):
        limits, edges = [float(fit.low[j]), float(fit.high[j])], []
        for side, end in enumerate([float(x.min()), float(x.max())]):
            if draws.weights @ (np.abs(x - end) < bandwidth) > _MIN_EDGE_MASS:
                if abs(limits[side] - end) > bandwidth:  # The density is zero beyond `end`.
                    limits[side] = end
                edges.append(limits[side])
        period, images = 0.0, [(-1, 2 * edge) for edge in edges]
        if j in centred:
            limits, period = list(centred[j]), float(fit.high[j] - fit.low[j])
            images = [(1, -period), (1, period)]
        boundary = Boundary(limits[0], limits[1], period, images=((1, 0.0), *images))
        if edges:
            marginal = centre_mixture(fit.mixture.marginal([j]), [boundary])
            boundary = _select_bandwidth(marginal, boundary, bandwidth, quantiles[:, j])
        boundaries.append(boundary)
    return boundaries


def _select_bandwidth(
    marginal: GaussianMixture, boundary: Boundary, max_bandwidth: float, x: Floats
) -> Boundary:
    """Halve the bandwidth until it no longer blurs a real peak of the sorted draws `x`, (n,)."""
    unsmoothed = evaluate_log_density(marginal, [boundary], x)
    size = round(_WINDOW_FRACTION * len(x))
    # Overlapping windows find a peak wherever it is, but near an edge they would find the ringing.
    distances = np.minimum(x[: 1 - size] - boundary.low, boundary.high - x[size - 1 :])
    # A periodic coordinate rings where its bounds cut it, which is inside the displayed range.
    is_checked = (distances > _RINGING_BANDWIDTHS * max_bandwidth) & (boundary.period == 0)
    is_checked[::size] = True
    for divisor in (1, 2, 4, 8):
        candidate = replace(boundary, bandwidth=max_bandwidth / divisor)
        smoothed = evaluate_log_density(smooth_mixture(marginal, [candidate]), [candidate], x)
        losses = sliding_window_view(unsmoothed - smoothed, size).mean(axis=1)
        if losses[is_checked].max() < _MAX_SMOOTHING_LOSS:
            return candidate
    return boundary


def evaluate_log_density(
    mixture: GaussianMixture, boundaries: Sequence[Boundary], x: Floats
) -> Floats:
    """Return the log-density at `x`, (..., dim), reflected or wrapped at `boundaries`."""
    images = itertools.product(*(boundary.images for boundary in boundaries))
    terms = (mixture.logpdf(offsets + signs * x) for signs, offsets in map(np.transpose, images))
    return reduce(np.logaddexp, terms)


def wrap_points(x: Floats, starts: Floats, boundaries: Sequence[Boundary]) -> Floats:
    """Move the periodic coordinates of `x`, (n, dim), into the periods that begin at `starts`."""
    wrapped = x.copy()
    for j, boundary in enumerate(boundaries):
        if boundary.period:
            wrapped[:, j] -= boundary.period * ((x[:, j] - starts[j]) // boundary.period)
    return wrapped


def centre_mixture(mixture: GaussianMixture, boundaries: Sequence[Boundary]) -> GaussianMixture:
    """Shift each component by whole periods into the displayed range."""
    starts = np.array([boundary.low for boundary in boundaries])
    means = wrap_points(mixture.means, starts, boundaries)
    return GaussianMixture.from_components(replace(mixture.components, means=means), mixture.names)


def smooth_mixture(mixture: GaussianMixture, boundaries: Sequence[Boundary]) -> GaussianMixture:
    """Convolve `mixture` with the kernel of each coordinate's boundary correction."""
    kernel_factor = np.diag([boundary.bandwidth for boundary in boundaries])
    joined = linalg.concatenate_factors(mixture.components.factors, kernel_factor)
    smoothed = replace(mixture.components, factors=linalg.triangularise(joined))
    return GaussianMixture.from_components(smoothed, mixture.names)
