"""Statistics of each column of weighted draws, over the values that are finite."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from proxymix._estimators.draws import Draws
from proxymix._numerics.moments import weighted_moments
from proxymix._utils.types import Floats
from proxymix._validation.arrays import get_display_names


class ColumnStatistics(NamedTuple):
    """The statistics of a coordinate or a derived value; NaN if it is finite at no draw.

    Attributes:
        omitted_weight: The weight of the draws at which the value is not finite.
    """

    name: str
    mean: float
    sd: float
    quantiles: Floats
    omitted_weight: float


def compute_statistics(draws: Draws, levels: ArrayLike = ()) -> list[ColumnStatistics]:
    """Return the statistics of the coordinates and then of the derived values."""
    stacked = draws.stack_derived()
    names = get_display_names(stacked.names, stacked.points.shape[1])
    return [
        _summarize_column(name, values, draws.weights, np.asarray(levels, dtype=float))
        for name, values in zip(names, stacked.unwrap().T, strict=True)
    ]


def _summarize_column(
    name: str, values: Floats, weights: Floats, levels: Floats
) -> ColumnStatistics:
    is_finite = np.isfinite(values)
    omitted_weight = float(weights @ ~is_finite)
    values, weights = values[is_finite], weights[is_finite]
    if not weights.any():
        return ColumnStatistics(name, np.nan, np.nan, levels * np.nan, omitted_weight)
    mean, variance = (moment.item() for moment in weighted_moments(values[:, None], weights))
    quantiles = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    return ColumnStatistics(name, mean, variance**0.5, quantiles, omitted_weight)
