"""Detection of point masses, such as exact zeros, in columns that are otherwise continuous."""

from typing import NamedTuple

import numpy as np

from proxymix._em.data import Dataset
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Mask

# A point mass fills 10 of 1,000 sampled rows, and is 5 times as frequent as the adjacent values.
# Empirical: ties from rounding must not qualify.
_SAMPLE_ROWS, _MIN_COUNT, _MIN_COUNT_RATIO = 1000, 10, 5
_MAX_POINT_MASSES = 4  # Each of the 2⁴ combinations needs components of its own.
_MAX_RIDGE_MULTIPLE = 100  # Mean squared distance of a component from its point mass. Empirical.


class PointMass(NamedTuple):
    """A `value` that many rows have in one `column`."""

    column: int
    value: float

    def find_components(self, g: Components, ridge: Floats) -> Mask:
        """Mark the components (k,) that are concentrated on the value, to the scale of `ridge`."""
        mean_squares = (g.means[:, self.column] - self.value) ** 2 + g.variances[:, self.column]
        return np.asarray(mean_squares < _MAX_RIDGE_MULTIPLE * ridge[self.column])

    def compute_fraction(self, data: Dataset) -> float:
        """Return the weighted fraction of the rows that have the value."""
        return float(data.counts[data.x[:, self.column] == self.value].sum() / data.total_weight)


def find_point_masses(data: Dataset) -> tuple[PointMass, ...]:
    """Find the values that are far more frequent than the adjacent ones, except in binary data."""
    ordered, point_masses = np.sort(_sample_rows(data), axis=0), []
    has_ties = (ordered[_MIN_COUNT - 1 :] == ordered[: 1 - _MIN_COUNT]).any(axis=0)
    for column in np.flatnonzero(has_ties).tolist():
        observed = ordered[~np.isnan(ordered[:, column]), column]
        values, counts = np.unique(observed, return_counts=True)
        is_nearly_constant = counts.max() > len(observed) - _MIN_COUNT
        if len(values) > 2 or (is_nearly_constant and _has_three_values(data.x[:, column])):
            padded = np.pad(counts, 1)
            adjacent_counts = np.maximum(padded[:-2], padded[2:])
            frequent = values[counts >= _MIN_COUNT_RATIO * (adjacent_counts + 1)]
            point_masses += [PointMass(column, float(value)) for value in frequent]
    return tuple(point_masses)


def limit_point_masses(point_masses: tuple[PointMass, ...]) -> tuple[PointMass, ...]:
    """Return `point_masses`, or none if they are too many to model."""
    return point_masses if len(point_masses) <= _MAX_POINT_MASSES else ()


def _has_three_values(values: Floats) -> bool:
    return bool(((values > np.nanmin(values)) & (values < np.nanmax(values))).any())


def _sample_rows(data: Dataset) -> Floats:
    """Return evenly spaced rows. A count repeats its row, and an importance weight does not."""
    n = int(min(_SAMPLE_ROWS, data.total_weight))
    positions = (np.arange(n) + 0.5) * (data.total_weight / n)
    if data.weights is None:
        return data.x[positions.astype(np.intp)]
    index = np.searchsorted(np.cumsum(data.weights), positions)
    return data.x[index if data.has_counts else np.unique(index)]
