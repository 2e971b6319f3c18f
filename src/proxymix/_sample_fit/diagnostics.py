"""Warnings about a mixture that was fitted to samples."""

from collections.abc import Iterator

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.model import CovarianceModel
from proxymix._em.point_masses import PointMass
from proxymix._numerics.components import Components
from proxymix._sample_fit.data import get_column_names
from proxymix._validation.arrays import Names

_MIN_RIDGE_FRACTION = 0.01  # For a column to be named as the cause of a collapse. Empirical.
_MAX_UNFITTED_FRACTION = 0.005  # Of the rows; half of the smallest point mass that is detected.


def diagnose_components(
    g: Components,
    data: Dataset,
    model: CovarianceModel,
    point_masses: tuple[PointMass, ...],
    names: Names,
) -> Iterator[str]:
    """Yield a message if components have collapsed, and one if a point mass is not fitted."""
    if n_collapsed := model.find_collapsed(g, data.total_weight).sum():
        index = np.flatnonzero(model.compute_ridge_fractions(g).max(axis=0) > _MIN_RIDGE_FRACTION)
        columns = f"the columns {get_column_names(index, names)}" if len(index) else "some columns"
        yield (
            f"{n_collapsed} of {g.size} components collapsed: their rows are too few, or are "
            f"constant or linearly dependent in {columns}, so the density there is arbitrary. "
            "Drop such columns, or use fewer components or simpler covariances."
        )

    def compute_unfitted_fraction(point_mass: PointMass) -> float:
        fitted = g.weights[point_mass.find_components(g, model.ridge)].sum()
        return point_mass.compute_fraction(data) - float(fitted)

    worst = max(point_masses, key=compute_unfitted_fraction, default=None)
    if worst and compute_unfitted_fraction(worst) > _MAX_UNFITTED_FRACTION:
        yield (
            f"The column {get_column_names([worst.column], names)[0]!r} is exactly {worst.value:g} "
            f"in {worst.compute_fraction(data):.0%} of the rows, and the mixture does not "
            "reproduce that point mass. Fit the other rows separately, or use more components, "
            "with full covariances, on fewer columns that have point masses."
        )
