"""Point masses in continuous columns, such as exact zeros: their components and their draws."""

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.discrete import find_level_spacing
from proxymix._em.initialization import init_by_kmeans
from proxymix._em.model import CovarianceModel
from proxymix._em.point_masses import PointMass, find_point_masses
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Mask

# A point-mass component has an sd of a few √ridge, and adjacent values are about 1,000 apart.
_SNAP_DISTANCE = 50  # in √ridge


def find_mixed_point_masses(data: Dataset) -> tuple[PointMass, ...]:
    """Find the point masses of the columns that are not discrete."""
    return tuple(
        mass
        for mass in find_point_masses(data)
        if not find_level_spacing((column := data.x[:, mass.column])[~np.isnan(column)])
    )


def init_by_point_masses(
    data: Dataset, size: int, model: CovarianceModel, n_starts: int, rng: np.random.Generator
) -> list[Components]:
    """Stratify the rows by the point masses that they lie on, and run k-means in each stratum.

    The most frequent combinations get a stratum each, and the other rows share the last one.
    Components are allocated to strata in proportion to their rows.
    """
    if not model.point_masses:
        return init_by_kmeans(data, size, model, n_starts, rng)
    is_on_mass = np.column_stack([data.x[:, j] == value for j, value in model.point_masses])
    patterns, labels, counts = np.unique(
        is_on_mass, axis=0, return_inverse=True, return_counts=True
    )
    order = np.argsort(-counts * patterns.any(axis=1))
    remaining_counts = len(data) - counts[order].cumsum()
    has_enough_rows = np.minimum(counts[order], remaining_counts) >= 2 * model.min_rows
    last = min(int(has_enough_rows.sum()), size - 1)
    strata = np.argsort(order)[labels].clip(max=last)

    row_counts, sizes = np.bincount(strata), np.ones(last + 1, dtype=np.intp)
    for _ in range(size - len(sizes)):
        sizes[np.argmax(row_counts / sizes)] += 1
    parts = [
        init_by_kmeans(Dataset(data.x[strata == stratum]), count, model, 1, rng)[0]
        for stratum, count in enumerate(sizes.tolist())
    ]
    weights = np.concatenate([g.weights for g in parts]) * np.repeat(row_counts / len(data), sizes)
    means, factors = np.vstack([g.means for g in parts]), np.vstack([g.factors for g in parts])
    return [Components(weights, means, factors)]


def snap_to_point_masses(imputed: Floats, is_missing: Mask, model: CovarianceModel) -> None:
    """Set the draws from point-mass components in `imputed` (n, d) to the exact value, in place."""
    for column, value in model.point_masses:
        is_close = np.abs(imputed[:, column] - value) < _SNAP_DISTANCE * model.ridge[column] ** 0.5
        imputed[is_close & is_missing[:, column], column] = value
