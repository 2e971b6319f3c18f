"""Bounds on the Kolmogorov distance between a mixture and a distribution, along one direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxymix._mixture import GaussianMixture
from proxymix._mixture.mixture import require_mixture
from proxymix._validation.arrays import as_direction
from proxymix._validation.frames import reorder_by_labels
from proxymix.characteristic._inversion import CDF_ACCURACY, TabulatedCDF, invert_cf
from proxymix.characteristic._source import CharacteristicFunction, check_source
from proxymix.characteristic._standardization import standardize_cf

_INVERSION_ERROR = 3 * CDF_ACCURACY  # allowed at each point, in addition to a cell's mass
# The gap is twice the error of a point, one cell between points, and the cells that are skipped.
_CELLS_PER_GAP, _SKIPPED_CELL_FRACTION = 3.5, 0.25
_MIN_GAP = 2e-5  # needs about `_MAX_CELLS` cells
_MAX_CELLS = 2**20
_ATOM_CELL_FRACTION = 0.6  # of an atom's mass that the low-pass filter leaves in one cell
_TAIL_LEVELS = np.array([0.001, 0.01, 0.99, 0.999])
_MIN_QUANTILE_SCALE = 1e-3  # fraction of the quantiles' range; for a quantile at the median


@dataclass(frozen=True)
class Distance:
    """Bounds on the Kolmogorov distance sup |F − G|, and the error in the tails.

    Attributes:
        lower: The lower bound.
        upper: The upper bound.
        tail_error: The largest relative error at the 0.001, 0.01, 0.99 and 0.999 quantiles: that
            of the distance from the median or, if smaller, that of the tail probability.
        atom: An approximate upper bound on the mass of any single point.
    """

    lower: float
    upper: float
    tail_error: float
    atom: float


def kolmogorov_bounds(
    source: CharacteristicFunction,
    mixture: GaussianMixture,
    direction: ArrayLike | None = None,
    *,
    gap: float = 1e-4,
) -> Distance:
    """Bound the Kolmogorov distance between the distributions of aᵀx under `source` and `mixture`.

    The CDF of `source` is inverted numerically on a grid. The bounds allow each value an error of
    one cell's mass, and use the monotonicity of both CDFs between grid points.

    Args:
        source: The reference distribution.
        mixture: A mixture of the same dimension.
        direction: The vector a, (dim,). The default is the first axis.
        gap: The target for `upper` − `lower`, from 2e-5 to 1. Atoms can make the gap larger.

    Returns:
        The bounds, the tail error and the largest atom.

    Raises:
        ValueError: If the dimensions differ, `direction` is zero, or `gap` is out of range.
        TargetError: If `source` returns invalid values, or is concentrated on one point.

    >>> gamma = CharacteristicFunction(lambda t: (1 - 1j * t) ** -3, dim=1)
    >>> bounds = kolmogorov_bounds(gamma, GaussianMixture([1], [3], [3]))
    >>> print(f"{bounds.lower:.4f} to {bounds.upper:.4f}")
    0.0770 to 0.0771
    """
    check_source(source)
    require_mixture(mixture, "mixture")
    if mixture.dim != source.dim:
        raise ValueError(f"`mixture` has dimension {mixture.dim}, and `source` has {source.dim}.")
    if mixture.names and source.names:
        mixture = mixture.marginal(source.names)
    direction = reorder_by_labels(direction, source.names or mixture.names, "direction")
    a = as_direction(np.eye(1, source.dim)[0] if direction is None else direction, source.dim)
    if not _MIN_GAP <= gap < 1:
        raise ValueError(f"`gap` must be between {_MIN_GAP} and 1; got {gap!r}.")
    cf = standardize_cf(lambda t: source(t * a), 1)
    max_cell_mass = (gap - 2 * _INVERSION_ERROR) / _CELLS_PER_GAP
    table = invert_cf(cf, np.ones(1), max_cell_mass, _MAX_CELLS)
    projected = mixture.affine(a / cf.factor[0], -cf.centre / cf.factor[0])
    bounds = _compute_bounds(table, projected, max_cell_mass * _SKIPPED_CELL_FRACTION)
    atom = float(table.cell_mass.max() / _ATOM_CELL_FRACTION)
    return Distance(*bounds, _compute_tail_error(table, projected), atom)


def _compute_bounds(table: TabulatedCDF, g: GaussianMixture, step: float) -> tuple[float, float]:
    """Return the lower and upper bound. Grid points are skipped until the CDF changes by `step`."""
    variation = np.abs(np.diff(table.cdf, prepend=0)).cumsum()
    crosses_step = np.diff(variation // step) > 0
    selected = np.append(True, crosses_step) | np.append(crosses_step, True)
    error = table.cell_mass + _INVERSION_ERROR
    min_cdf = np.maximum.accumulate(np.maximum(table.cdf - error, 0))[selected]
    max_cdf = np.minimum.accumulate(np.minimum(table.cdf + error, 1)[::-1])[::-1][selected]
    fitted = g.cdf(table.x[selected])
    lower = max(0, np.max(min_cdf - fitted), np.max(fitted - max_cdf))
    above = np.append(max_cdf, 1) - np.append(0, fitted)
    below = np.append(fitted, 1) - np.append(0, min_cdf)
    return float(lower), float(max(above.max(), below.max()))


def _compute_tail_error(table: TabulatedCDF, g: GaussianMixture) -> float:
    """Use the smaller error: a quantile is ambiguous in a gap, and its probability at an atom."""
    cdf = np.maximum.accumulate(table.cdf - table.error)
    median, quantiles = np.interp(0.5, cdf, table.x), np.interp(_TAIL_LEVELS, cdf, table.x)
    scales = np.abs(quantiles - median).clip(min=_MIN_QUANTILE_SCALE * np.ptp(quantiles))
    quantile_errors = np.abs(g.quantile(_TAIL_LEVELS) - quantiles) / scales
    tail_probabilities = np.minimum(_TAIL_LEVELS, 1 - _TAIL_LEVELS)
    probability_errors = np.abs(g.cdf(quantiles) - _TAIL_LEVELS) / tail_probabilities
    return float(np.minimum(quantile_errors, probability_errors).max())
