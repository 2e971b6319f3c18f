"""The variance floor of each column, which keeps the density of a collapsed component finite."""

import numpy as np

from proxymix._utils.types import Floats

_RIDGE_FRACTION = 1e-6  # Of the squared spacing. Empirical.
_MIN_SPACING = 1e-140  # Below it, the ridge comes near to underflow.
_SAMPLE_ROWS_RANGE, _SAMPLE_VALUES = (100, 1000), 20_000  # Sorting more would slow a small fit.


def compute_ridge(x: Floats) -> Floats:
    """Return variances (d,) far below the squared spacing of the values in each column of `x`.

    A fraction of the column's variance would widen a narrow cluster that is far from the others.
    A constant column has no spacing, so its value sets the scale.

    Raises:
        ValueError: If a spacing is below 1e-140.
    """
    n_sampled = np.clip(_SAMPLE_VALUES // x.shape[1], *_SAMPLE_ROWS_RANGE)
    spacings = _compute_median_spacings(x[:: 1 + len(x) // n_sampled])
    for column in np.flatnonzero(np.isnan(spacings)):
        values = np.unique(x[:, [column]])
        spacing = _compute_median_spacings(values[:, None])[0]
        spacings[column] = np.nan_to_num(spacing, nan=abs(values[0]) or 1.0)
    if spacings.min() < _MIN_SPACING:
        raise ValueError(
            f"The values in column {spacings.argmin()} are {spacings.min():.1g} apart; expected at "
            f"least {_MIN_SPACING}, or their squares underflow; rescale the column."
        )
    return _RIDGE_FRACTION * spacings**2


def _compute_median_spacings(x: Floats) -> Floats:
    """Return the median difference of each column's sorted distinct values; NaN if constant."""
    gaps = np.full(x.shape, np.nan)
    ordered = np.sort(x, axis=0).astype(float, copy=False)
    gaps[1:] = np.diff(ordered, axis=0)
    gaps[gaps == 0] = np.nan
    middle = (np.isfinite(gaps).sum(axis=0) - 1).clip(min=0) // 2
    return np.asarray(np.sort(gaps, axis=0)[middle, np.arange(x.shape[1])])
