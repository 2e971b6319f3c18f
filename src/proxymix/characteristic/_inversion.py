"""The CDF of a one-dimensional projection, from its characteristic function.

The integral of Gil-Pelaez (1951) is summed by FFT in frequency bands (Davies, 1973). The first
band gives a coarse grid over all the mass. Each later band refines only the interval that is still
unresolved, so heavy tails and narrow peaks each add a few bands.
"""

from dataclasses import dataclass

import numpy as np

from proxymix._utils.types import Floats
from proxymix.characteristic._source import Complexes
from proxymix.characteristic._standardization import StandardizedCF, find_low_frequencies

CDF_ACCURACY = 1e-6
"""The target error of a resolved CDF, and the mass outside its grid."""

# All empirical; check changes with benchmarks/characteristic.py.
_MIN_CELLS = 1024
_OVERSAMPLING = 4  # spline knots per cell, for interpolating one band onto the next grid
_MARGIN_CELLS, _MARGIN_DIVISOR = 16, 8  # an unresolved interval grows by 16 cells and an eighth
_DEFAULT_ZOOM, _ZOOM_RANGE, _ZOOM_SAFETY = 4, (2, 16), 1.1  # ratios of successive cell widths
_MIN_USEFUL_ZOOM = 1.5
_FILTER_CUTOFF, _FILTER_ORDER = 2.15, 8  # radians per cell; the gain at π is 1e-9
_ERROR_ORDER = 8  # of the finite difference that estimates the error
_NEIGHBOURHOOD_CELLS = 7


@dataclass(frozen=True, eq=False)
class TabulatedCDF:
    """A CDF at increasing points `x`. All arrays have shape (n,).

    Attributes:
        error: An estimate of the error in `cdf`, from its high-order differences.
        cell_mass: The largest mass of a neighbouring cell, which also bounds unresolved detail.
    """

    x: Floats
    cdf: Floats
    error: Floats
    cell_mass: Floats


def invert_cf(
    cf: StandardizedCF, direction: Floats, max_cell_mass: float, max_cells: int
) -> TabulatedCDF:
    """Tabulate the CDF of `direction`ᵀz until it is smooth and no cell exceeds `max_cell_mass`.

    Refinement also stops at the resolution of `cf`, or if a band needs more than `max_cells`.
    """
    from scipy.fft import next_fast_len

    (low,) = find_low_frequencies(cf, direction[None], lambda phi: 1 - phi.real, CDF_ACCURACY)
    start, span, n_cells = -4 / low, 8 / low, _MIN_CELLS
    coarse_cdf, width, interval = np.full(2, 0.5), np.inf, (0, 1)
    table = np.empty((4, 0))
    while True:
        terms = _compute_band_terms(cf, direction, start, span, n_cells, width)
        width = span / n_cells
        cdf = _interpolate_spline(coarse_cdf, interval, n_cells) + _sum_band(terms, n_cells)
        x, _, error, cell_mass = grid = _tabulate_grid(start + width * np.arange(n_cells), cdf)
        table = np.hstack([table[:, table[0] < x[0]], grid, table[:, table[0] > x[-1]]])
        unresolved = np.flatnonzero((error > CDF_ACCURACY) | (cell_mass > max_cell_mass))
        if not len(unresolved) or width < cf.compute_resolution(direction):
            return TabulatedCDF(*table)
        first, last = int(unresolved[0]), int(unresolved[-1])
        margin = _MARGIN_CELLS + (last - first) // _MARGIN_DIVISOR
        first, last = max(first - margin, 0), min(last + margin, n_cells - 1)
        zoom: float = _DEFAULT_ZOOM
        if error.max() < CDF_ACCURACY:
            zoom = np.clip(_ZOOM_SAFETY * cell_mass.max() / max_cell_mass, *_ZOOM_RANGE)
        next_cells = np.clip(zoom * (last - first), _MIN_CELLS, max_cells)
        if next_cells < _MIN_USEFUL_ZOOM * (last - first):
            return TabulatedCDF(*table)
        n_knots = _OVERSAMPLING * n_cells
        coarse_cdf = _interpolate_spline(coarse_cdf, interval, n_knots) + _sum_band(terms, n_knots)
        interval = _OVERSAMPLING * first, _OVERSAMPLING * last
        start, span = x[first], (last - first) * width
        n_cells = 2 * next_fast_len(int(next_cells) // 2)


def _compute_band_terms(
    cf: StandardizedCF,
    direction: Floats,
    start: float,
    span: float,
    n_cells: int,
    previous_width: float,
) -> Complexes:
    """Return the Fourier terms that `n_cells` cells add to a grid of `previous_width`."""
    orders = np.arange(n_cells // 2) + 0.5
    t = 2 * np.pi / span * orders
    gain = _compute_low_pass_gain(t * span / n_cells) - _compute_low_pass_gain(t * previous_width)
    phase_factors = np.exp(-1j * t * start)
    return np.asarray(cf(t[:, None] * direction) * phase_factors * (gain / orders))


def _compute_low_pass_gain(radians_per_cell: Floats) -> Floats:
    # Clipping avoids overflow; the gain is already 1e-62 there.
    return np.exp(-((np.minimum(radians_per_cell, 4) / _FILTER_CUTOFF) ** _FILTER_ORDER))


def _sum_band(terms: Complexes, n: int) -> Floats:
    """Return a band's contribution to the CDF at n equally spaced points of its span."""
    phase_factors = np.exp(-1j * np.pi / n * np.arange(n))
    return np.asarray((np.fft.fft(terms, n) * phase_factors).imag / -np.pi)


def _interpolate_spline(values: Floats, interval: tuple[int, int], n: int) -> Floats:
    """Interpolate `values` at n equally spaced points between two of their indices."""
    from scipy.ndimage import map_coordinates

    positions = np.linspace(*interval, n, endpoint=False)
    return np.asarray(map_coordinates(values, [positions], order=5, mode="mirror"))


def _tabulate_grid(x: Floats, cdf: Floats) -> Floats:
    """Return the fields of a `TabulatedCDF`, (4, n), for a uniform grid."""
    from scipy.ndimage import maximum_filter1d

    ripple = np.pad(np.abs(np.diff(cdf, _ERROR_ORDER)) / _ERROR_ORDER, _ERROR_ORDER // 2)
    cell_mass = maximum_filter1d(np.abs(np.diff(cdf, append=cdf[-1])), _NEIGHBOURHOOD_CELLS)
    error = np.minimum(maximum_filter1d(ripple, _NEIGHBOURHOOD_CELLS), cell_mass)
    return np.array([x, cdf, error, cell_mass])
